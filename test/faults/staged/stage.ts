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
import { afterInput, defer, outside } from '../../../libs/redis-lock/src/time/outside.js';
import type { ModuleOptions } from '../../support/apps.js';

interface PendingTimer {
  readonly at: number;
  readonly ring: () => void;
  readonly owner: object | undefined;
  keepsAlive: boolean;
}

let time = 0;
let timers: PendingTimer[] = [];
let table: Table;
const instances: Instance[] = [];

/** The first line of each warning and error of this test. */
export const lines: string[] = [];
const note = (line: string) => void lines.push(line);

/** Milliseconds since the test began. */
export const now = (): number => time;

function environmentOf(owner?: object): Environment {
  let seed = instances.length + 1;
  return {
    now,
    setTimer(ms, ring) {
      const timer = { at: time + ms, ring, owner, keepsAlive: false };
      timers.push(timer);
      return {
        cancel: () => void (timers = timers.filter((each) => each !== timer)),
        keepAlive: (needed) => void (timer.keepsAlive = needed),
      };
    },
    defer,
    afterInput,
    random: () => (seed = (seed * 48_271) % 2_147_483_647) / 2_147_483_647,
  };
}

const serverTime = environmentOf();
const nextTurn = () => new Promise((resolve) => setImmediate(resolve));

/** Moves the clock from timer to timer, until `ms` have passed or `isDone` says so. */
export async function advance(ms: number, isDone = () => false): Promise<void> {
  const end = time + ms;
  for (;;) {
    for (let turn = 0; turn < 3; turn++) await nextTurn();
    if (isDone()) return;
    const next = timers.reduce((soonest, each) => (each.at < soonest.at ? each : soonest), timers[0]);
    if (!next || next.at > end) break;
    timers = timers.filter((each) => each !== next);
    time = Math.max(time, next.at);
    outside(next.ring);
  }
  time = Math.max(time, end);
}

/** Moves the clock and rings no timer, as a blocked event loop does. */
export const block = (ms: number): void => void (time += ms);

export const pause = (ms: number): Promise<void> => new Promise((resolve) => serverTime.setTimer(ms, resolve));

export interface Followed {
  /** When the promise settled, if it has. */
  at?: number;
  value?: any;
  error?: any;
}

export function follow(promise: Promise<unknown>): Followed {
  const followed: Followed = {};
  promise.then(
    (value) => Object.assign(followed, { at: time, value }),
    (error) => Object.assign(followed, { at: time, error }),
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
/** What becomes of a command. `run` carries it out. */
export type Fault = (run: (answered: Answered) => void, answered: Answered) => void;

export const CAUSE = new Error('staged');
const failure = (uncertain: boolean, permanent = false) => new StoreFailure('it is down', CAUSE, uncertain, permanent);
const failWith =
  (reply: StoreFailure): Fault =>
  (_, answered) =>
    defer(() => answered(reply, time));

/** The command has not run, and another attempt may work. */
export const FAILS: Fault = failWith(failure(false));
/** The command has not run, and no other attempt will, as with a wrong password. */
export const REFUSED: Fault = failWith(failure(false, true));
/** The command has not run, but its sender cannot know that. */
export const REQUEST_LOST: Fault = failWith(failure(true));
export const REPLY_LOST: Fault = (run, answered) => run(() => answered(failure(true), time));
export const SILENT: Fault = () => {};

export function replyAfter(ms: number): Fault {
  return (run, answered) => run((reply, since) => serverTime.setTimer(ms, () => answered(reply, since)));
}

export function runAfter(ms: number): Fault {
  return (run, answered) => serverTime.setTimer(ms, () => run(answered));
}

/** The command runs, and its reply has these fields, as that of another kind of store can. */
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

  /** What the core says about the claim of the first command. */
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
    this.sent.push({ ...command, key, at: time });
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
  /** What the app's hooks and clock would call. */
  readonly locker: Locker;
  readonly timerCount: () => number;
  readonly keepsProcessAlive: () => boolean;
}

export function start(options: ModuleOptions = {}): Instance {
  const owner = {};
  const env = environmentOf(owner);
  const store = new StagedStore(env, table);
  const settings = moduleSettings(options);
  const locker = new Locker(store, settings, new LockLog(), env);
  watchDeadlocks(locker, settings.onDeadlock);
  const own = () => timers.filter((timer) => timer.owner === owner);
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
  [time, timers, lines.length, instances.length] = [0, [], 0, 0];
  table = new Table(serverTime);
});

// An instance needs no closing, since nothing happens in it once its timers are gone.
afterEach(() => advance(0));
