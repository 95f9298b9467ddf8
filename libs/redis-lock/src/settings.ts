// Checks what users pass as options, and turns it into the complete settings that the rest of the library runs on.
import { inspect } from 'node:util';
import { LockUsageError } from './errors.js';
import type { LockDefaults, LockOptions, RedisLockModuleOptions } from './options.js';

/** The limit of a shared request: more holders than any key will have. */
export const UNLIMITED = 1_000_000_000;

/** Keeps an expiry time within the band of scores that the Redis script gives to holders. */
const LONGEST_MS = 1_000_000_000_000;

/** Everything that one call needs to know about its lock. */
export interface LockSettings extends Required<LockDefaults> {
  minHold: number;
  /** How many holders the key may have, this one included: 1, `permits` or `UNLIMITED`. */
  limit: number;
  name: string;
}

export interface ModuleSettings extends Required<Omit<RedisLockModuleOptions, 'defaults'>> {
  defaults: LockSettings;
}

type Rule = readonly [expected: string, accepts: (value: unknown) => boolean];
type Rules = Readonly<Record<string, Rule>>;

const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

const whole = (least: number, most: number, unit: string = ''): Rule => [
  `a whole number${unit} from ${least} to ${most.toExponential()}`,
  (value) => Number.isInteger(value) && (value as number) >= least && (value as number) <= most,
];
const duration = (least: number): Rule => whole(least, LONGEST_MS, ' of milliseconds');
const orInfinity = ([expected, accepts]: Rule): Rule => [
  `${expected}, or Infinity`,
  (value) => value === Infinity || accepts(value),
];
const flag: Rule = ['true or false', (value) => typeof value === 'boolean'];

const timing = { lease: duration(100), maxHold: orInfinity(duration(1)), fair: flag } satisfies Rules;
const wait = orInfinity(duration(0));
const defaults = { wait, ...timing, reentrant: flag } satisfies Rules;
const kind = {
  minHold: duration(0),
  mode: [`'exclusive' or 'shared'`, (value) => value === 'exclusive' || value === 'shared'],
  permits: whole(1, UNLIMITED),
  name: ['a string that is not empty', (value) => typeof value === 'string' && value !== ''],
} satisfies Rules;
const signal: Rule = ['an AbortSignal', (value) => isObject(value) && typeof value.aborted === 'boolean'];
const onBusy: Rule = [`'skip' or a function`, (value) => value === 'skip' || typeof value === 'function'];
const reentrant: Rule = ['false, since a handle never re-enters', (value) => value === false];

const LOCK_RULES = {
  withLock: { ...defaults, ...kind, signal, onBusy },
  acquire: { wait, ...timing, reentrant, ...kind, signal },
  tryAcquire: { wait: ['0, since it tries once', (value) => value === 0], ...timing, reentrant, ...kind, signal },
  '@Locked': { ...defaults, ...kind, onBusy, observable: flag },
  '@LockedRequest': { ...defaults, ...kind, onBusy },
} satisfies Record<string, Rules>;

const MODULE_RULES: Rules = {
  connection: [
    'a URL, ioredis options or an ioredis client',
    (value) => isObject(value) || (typeof value === 'string' && value.trim() !== ''),
  ],
  prefix: ['a string without braces', (value) => typeof value === 'string' && !/[{}]/.test(value)],
  defaults: ['an object', isObject],
  replicas: whole(0, 100),
  maxWaiters: orInfinity(whole(1, UNLIMITED)),
  drainTimeout: orInfinity(duration(0)),
};

function check(where: string, options: unknown, rules: Rules): asserts options is Record<string, unknown> {
  if (!isObject(options)) throw new LockUsageError(`${where}: the options must be an object.`);
  for (const name in options) {
    const value = options[name];
    if (!Object.hasOwn(rules, name)) {
      throw new LockUsageError(`${where} has no option "${name}". It has: ${Object.keys(rules).join(', ')}.`);
    }
    if (value === undefined || rules[name][1](value)) continue;
    // A connection may hold a password.
    const got = name === 'connection' ? '' : `, not ${inspect(value, { depth: 0 })}`;
    throw new LockUsageError(`${where}: "${name}" must be ${rules[name][0]}${got}.`);
  }
}

function checkHolds(minHold: number, maxHold: number): void {
  if (minHold > maxHold) throw new LockUsageError(`"minHold" (${minHold}) cannot exceed "maxHold" (${maxHold}).`);
}

/** Throws a `LockUsageError` that names the option, unless these options make sense for `caller`. */
export function checkLockOptions(caller: keyof typeof LOCK_RULES, options: LockOptions): void {
  const { mode, permits, minHold = 0, maxHold = Infinity }: LockOptions = options ?? {};
  check(caller, options, LOCK_RULES[caller]);
  if (mode !== undefined && permits !== undefined) {
    throw new LockUsageError(`${caller}: "mode" and "permits" cannot be used together. Choose one.`);
  }
  checkHolds(minHold, maxHold);
}

/** Lays checked options over an app's defaults. */
export function lockSettings(base: LockSettings, options: LockOptions, name: string = base.name): LockSettings {
  const settings: LockSettings = {
    wait: options.wait ?? base.wait,
    lease: options.lease ?? base.lease,
    maxHold: options.maxHold ?? base.maxHold,
    fair: options.fair ?? base.fair,
    reentrant: options.reentrant ?? base.reentrant,
    minHold: options.minHold ?? 0,
    limit: options.permits ?? (options.mode === 'shared' ? UNLIMITED : 1),
    name: options.name ?? name,
  };
  checkHolds(settings.minHold, settings.maxHold);
  return settings;
}

const BUILT_IN: LockSettings = {
  wait: 10_000,
  lease: 10_000,
  maxHold: Infinity,
  fair: false,
  reentrant: true,
  minHold: 0,
  limit: 1,
  name: 'unnamed',
};

/** Module options often come from the environment, where every value is text. */
function parseText(options: unknown, names: string[]): unknown {
  if (!isObject(options)) return options;
  const parsed = { ...options };
  for (const name of names) {
    const text = typeof parsed[name] === 'string' ? parsed[name].trim() : '';
    if (/^(\d+|Infinity)$/.test(text)) parsed[name] = Number(text);
    if (/^(true|false)$/i.test(text)) parsed[name] = text.toLowerCase() === 'true';
  }
  return parsed;
}

/** Checks the module's options and fills in the rest. */
export function moduleSettings(given: RedisLockModuleOptions = {}): ModuleSettings {
  const parsed = parseText(given, ['replicas', 'maxWaiters', 'drainTimeout']);
  check('RedisLockModule', parsed, MODULE_RULES);
  const lockDefaults = parseText(parsed.defaults ?? {}, Object.keys(defaults));
  check('RedisLockModule defaults', lockDefaults, defaults);
  const options: RedisLockModuleOptions = parsed;
  return {
    connection: options.connection ?? 'redis://127.0.0.1:6379',
    prefix: options.prefix ?? 'lock:',
    defaults: lockSettings(BUILT_IN, lockDefaults),
    replicas: options.replicas ?? 0,
    maxWaiters: options.maxWaiters ?? 10_000,
    drainTimeout: options.drainTimeout ?? 10_000,
  };
}
