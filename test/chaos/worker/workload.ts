// What the callers in a worker ask for. Kinds share keys, so that each meets the others.
import { randomUUID } from 'node:crypto';
import type { Random } from '../random.js';
import type { Job, Options } from './caller.js';

const ACCOUNTS = ['account:1', 'account:2', 'account:3', 'account:4', 'account:5', 'account:6'];
export const KEYS: string[] = [...ACCOUNTS, 'hot', 'catalog', 'pool', 'cron'];

/** Faults last from far less than these leases to more than most. The longest exceeds a pushed grant's first term. */
const LEASES = [300, 300, 800, 800, 2500];
const WAITS = [0, 300, 1000, 3000];

type Plan = Omit<Job, 'kind'>;

/** Most work is brief, so that keys change hands often. Some outlasts its lease, and so depends on renewals. */
function plan(random: Random, keys: string[], options: Partial<Options> = {}): Plan {
  const { lease = random.pick(LEASES) } = options;
  const duration = random.percent(4) ? random.between(100, 1200) : random.between(0, 15);
  return { keys, duration, options: { wait: random.pick(WAITS), lease, ...options } };
}

const onAccount = (random: Random, options?: Partial<Options>): Plan => plan(random, [random.pick(ACCOUNTS)], options);

/** Each gives the calls that its caller makes at once. The caller waits for them all, rests, and asks again. */
type Kinds = Record<string, (random: Random) => Plan[]>;

/** What the first release can do too. */
const RELEASED: Kinds = {
  exclusive: (random) => [onAccount(random)],
  fair: (random) => [onAccount(random, { fair: true })],
  // Equal options and brief work let a process pass the key among its own callers.
  hot: (random) =>
    Array.from({ length: 6 }, () => ({
      ...plan(random, ['hot'], { wait: 1500, lease: 400 }),
      duration: random.percent(1) ? 600 : 0,
      readOnly: random.percent(50),
    })),
  shared: (random) => [1, 2].map(() => plan(random, ['catalog'], random.percent(85) ? { mode: 'shared' } : {})),
  permits: (random) => [1, 2].map(() => plan(random, ['pool'], { permits: random.pick([1, 2, 3, 3, 3, 3, 3, 3]) })),
  'several keys': (random) => {
    const keys = random.shuffled([...ACCOUNTS, 'hot', 'catalog']).slice(0, random.between(2, 3));
    return [plan(random, keys, { fair: random.percent(50) })];
  },
  minHold: (random) => [plan(random, ['cron'], { minHold: 150, wait: random.pick([0, 0, 0, 200]) })],
  maxHold: (random) => [{ ...onAccount(random, { maxHold: 30 }), duration: random.between(0, 50) }],
  're-entry': (random) => {
    const outer = onAccount(random);
    const nested = [1, 2].map(() => ({
      ...plan(random, outer.keys),
      kind: 're-entry',
      duration: random.between(0, 5),
    }));
    return [{ ...outer, nested }];
  },
  handle: (random) => [
    { ...(random.percent(70) ? onAccount(random) : plan(random, ['pool'], { permits: 3 })), handle: true },
  ],
  cancelled: (random) => [onAccount(random, { signal: AbortSignal.timeout(random.between(1, 100)) })],
  'one-off key': (random) => [{ ...plan(random, [`once:${randomUUID()}`]), readOnly: true }],
};

/** Kinds with options that the first release does not have. Its workers do not ask for them. */
const ADDED: Kinds = {
  weights: (random) => [plan(random, ['pool'], { permits: 3, weight: random.pick([2, 2, 3]) })],
  once: (random) => [1, 2].map(() => plan(random, [random.pick(ACCOUNTS.slice(0, 2))], { once: { keepFor: 1000 } })),
  token: (random) => [
    {
      ...(random.percent(70) ? onAccount(random) : plan(random, ['pool'], { permits: 3, weight: 2 })),
      handle: true,
      detachFor: random.pick([20, 300, 800]),
    },
  ],
};

/** Kinds that only some scenarios ask for. */
const SPECIAL: Kinds = {
  // All that the toy lock can do. Holders are nearly always at work, so most freezes catch one.
  toy: (random) => [
    { ...plan(random, [random.pick(ACCOUNTS.slice(0, 3))], { wait: 1000, lease: 300 }), duration: 200 },
  ],
};

export const WORKLOAD: Kinds = { ...RELEASED, ...ADDED, ...SPECIAL };
export const FIRST_RELEASE_KINDS: string[] = Object.keys(RELEASED);
export const EVERY_KIND: string[] = Object.keys({ ...RELEASED, ...ADDED });
