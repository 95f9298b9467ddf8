// Instances that share one memory store and a clock which only the test moves. A test can make any command fail or come
// late, and sees what was sent and when. That shows what real servers cannot: exact times, and what is never sent.
import 'reflect-metadata';
import { afterEach, beforeEach } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { LockService } from 'nestjs-locked';
import { Locker } from '../../../libs/redis-lock/src/core/locker.js';
import { watchDeadlocks } from '../../../libs/redis-lock/src/features/deadlocks/deadlocks.js';
import { LockLog } from '../../../libs/redis-lock/src/log.js';
import { refTo } from '../../../libs/redis-lock/src/nest/module/locker-lookup.js';
import { moduleSettings } from '../../../libs/redis-lock/src/settings/module-settings.js';
import { MemoryStore } from '../../../libs/redis-lock/src/store/memory/memory.store.js';
import { Table } from '../../../libs/redis-lock/src/store/memory/table.js';
import type { Outages } from '../../../libs/redis-lock/src/store/outages.js';
import { type Notice, StoreFailure, WAKE } from '../../../libs/redis-lock/src/store/protocol.js';
import type { Environment } from '../../../libs/redis-lock/src/time/environment.js';
import { defer } from '../../../libs/redis-lock/src/time/outside.js';
import type { ModuleOptions } from '../../support/apps.js';
import { ManualClock, type PendingTimer } from '../../support/manual-clock.js';

let clock = new ManualClock();
let table: Table;
const instances: Instance[] = [];

/** The first line of each warning and error of this test. */
export const lines: string[] = [];
const note = (line: string) => void lines.push(line);

/** Milliseconds since the test began. */
export const now = (): number => clock.now();
export const advance = (ms: number, isDone?: () => boolean): Promise<void> => clock.advance(ms, isDone);
export const block = (ms: number): void => clock.block(ms);
export const pause = (ms: number): Promise<void> => new Promise((resolve) => clock.setTimer(ms, resolve));

/** The shared clock as one instance sees it. The instance has its own random numbers, and its timers are added to `timers`. */
function instanceEnvironment(timers: WeakSet<PendingTimer>): Environment {
  let seed = instances.length + 1;
  const { now, setTimer, afterInput } = clock;
  return {
    now,
    setTimer(ms, callback) {
      const timer = setTimer(ms, callback);
      timers.add(timer);
      return timer;
    },
    defer,
    afterInput,
    random: () => (seed = (seed * 48_271) % 2_147_483_647) / 2_147_483_647,
  };
}

export interface Followed {
  /** When the promise settled, if it has. */
  at?: number;
  value?: any;
  error?: any;
}

/** Returns an object that is filled in when the promise settles. */
export function follow(promise: Promise<unknown>): Followed {
  const followed: Followed = {};
  promise.then(
    (value) => Object.assign(followed, { at: now(), value }),
    (error) => Object.assign(followed, { at: now(), error }),
  );
  return followed;
}

/** Moves the clock until the promise has settled, for a minute at most. */
export async function ending(promise: Promise<unknown>): Promise<Followed> {
  const followed = follow(promise);
  await advance(60_000, () => followed.at !== undefined);
  return followed;
}

type Answered = (reply: any, since: number) => void;
/** Decides what becomes of a command. `run` carries the command out in the store, and `answered` replies to its sender. */
export type Fault = (run: (answered: Answered) => void, answered: Answered) => void;

export const CAUSE = new Error('staged');
const failure = (uncertain: boolean, permanent = false) => new StoreFailure('it is down', CAUSE, uncertain, permanent);
const failWith =
  (reply: StoreFailure): Fault =>
  (_, answered) =>
    defer(() => answered(reply, now()));

/** The command has not run, and another attempt may work. */
export const FAILS: Fault = failWith(failure(false));
/** The command has not run, and no other attempt will, as with a wrong password. */
export const REFUSED: Fault = failWith(failure(false, true));
/** The command has not run, but its sender cannot know that. */
export const REQUEST_LOST: Fault = failWith(failure(true));
export const REPLY_LOST: Fault = (run, answered) => run(() => answered(failure(true), now()));
export const SILENT: Fault = () => {};

export function replyAfter(ms: number): Fault {
  return (run, answered) => run((reply, since) => clock.setTimer(ms, () => answered(reply, since)));
}

export function runAfter(ms: number): Fault {
  return (run, answered) => clock.setTimer(ms, () => run(answered));
}

/** The command runs, and its reply gets these fields. A test can so stage a reply that only Redis or PostgreSQL would give. */
export function replyWith(fields: object): Fault {
  return (run, answered) => run((reply, since) => answered({ ...reply, ...fields }, since));
}

export class StagedStore extends MemoryStore {
  /** Each command, with its key and the time `at` which it was sent. */
  readonly sent: any[] = [];
  /** Whether messages are lost: those of a grant, an eviction or a stored result. */
  isDeaf = false;
  /** The keys whose server has an outage, and those whose server has only gone quiet. */
  readonly down = new Set<string>();
  readonly quiet = new Set<string>();
  readonly watches = new Set<{ keys: readonly string[]; began: (key: string, failure: StoreFailure) => void }>();
  private faults: { verb: string; fault: Fault; times: number; key?: string }[] = [];

  override readonly outages: Outages = {
    current: (key) => (this.down.has(key) ? failure(false) : undefined),
    isQuiet: (key) => this.quiet.has(key),
    watch: (keys, began) => {
      const watch = { keys, began };
      this.watches.add(watch);
      return () => void this.watches.delete(watch);
    },
  };

  /** Applies the fault to the next commands with this verb. Of several faults, the earliest that is left applies. */
  on(verb: string, fault: Fault, { times = Infinity, key }: { times?: number; key?: string } = {}): void {
    this.faults.push({ verb, fault, times, key });
  }

  heal(): void {
    this.faults = [];
  }

  beginOutage(key: string): void {
    this.down.add(key);
    for (const { keys, began } of this.watches) if (keys.includes(key)) began(key, failure(false));
  }

  /** Does what a store does when its connection is back. */
  reconnect(): void {
    this.listener.notifyAll(WAKE);
  }

  /** Delivers a notice to the claim of the first command, as if it came late or a second time. */
  repeatNotice(notice: Notice): void {
    this.listener.notify(this.sent[0].claim, notice);
  }

  /** The stage, such as `asking` or `ended`, that the core reports for the claim that sent the first command. */
  stageOfFirst(): string {
    return this.listener.stageOf(this.sent[0].claim);
  }

  timesOf(verb: string, key?: string): number[] {
    return this.sent.filter((each) => each.verb === verb && (!key || each.key === key)).map(({ at }) => at);
  }

  /** The verbs that were sent since the last call of this method. */
  takeVerbs(): string[] {
    return this.sent.splice(0).map(({ verb }) => verb);
  }

  protected override run(key: string, command: any, answered: Answered): void {
    this.sent.push({ ...command, key, at: now() });
    const run = (reply: Answered) => super.run(key, command, reply);
    const planned = this.faults.find((each) => each.verb === command.verb && (each.key ?? key) === key && each.times);
    if (!planned) return run(answered);
    planned.times--;
    planned.fault(run, answered);
  }

  protected override deliver(key: string, claim: number, news: any, since: number): void {
    if (!this.isDeaf) super.deliver(key, claim, news, since);
  }
}

export interface Instance {
  readonly locks: LockService;
  readonly store: StagedStore;
  /** A test calls the locker directly where an app's lifecycle hooks or its clock would. */
  readonly locker: Locker;
  readonly timerCount: () => number;
  readonly keepsProcessAlive: () => boolean;
}

/** Starts another instance of the app on the shared store. */
export function start(options: ModuleOptions = {}): Instance {
  const timers = new WeakSet<PendingTimer>();
  const env = instanceEnvironment(timers);
  const store = new StagedStore(env, table);
  const settings = moduleSettings(options);
  const locker = new Locker(store, settings, new LockLog(), env);
  watchDeadlocks(locker, settings.onDeadlock);
  const own = () => [...clock.timers].filter((timer) => timers.has(timer));
  instances.push({
    locks: new LockService(refTo(locker)),
    store,
    locker,
    timerCount: () => own().length,
    keepsProcessAlive: () => own().some(({ keepsAlive }) => keepsAlive),
  });
  return instances.at(-1)!;
}

/** Makes the store lose a key, and tell nobody. */
export const wipe = (key: string): void => void table.states.delete(key);

export const nothing = (): void => {};
export const forEver = (): Promise<never> => new Promise(nothing);

beforeEach(() => {
  Logger.overrideLogger({ log: nothing, warn: note, error: note });
  clock = new ManualClock();
  lines.length = 0;
  instances.length = 0;
  table = new Table(clock);
});

// An instance needs no closing, since nothing happens in it once its timers are gone.
afterEach(() => advance(0));
