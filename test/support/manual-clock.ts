// An environment whose time moves only when the test moves it, so a test can assert exact times on any machine.
// Promises and sockets go on as usual.
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Environment, Timer } from '../../libs/redis-lock/src/time/environment.js';
import { afterInput, defer, outside } from '../../libs/redis-lock/src/time/outside.js';

/** `until` gives up after this many timers, since a timer that sets itself again would keep it going for ever. */
const MOST_TIMERS = 10_000;

export interface PendingTimer extends Timer {
  /** The time on the clock at which the timer fires. */
  readonly at: number;
  readonly callback: () => void;
  keepsAlive: boolean;
}

export class ManualClock implements Environment {
  /** The timers that have neither fired nor been cancelled. */
  readonly timers = new Set<PendingTimer>();
  /** What `random` returns. A random pause is as short as it can be with 0, and as long as it can be with 1. */
  chance: number;
  private time = 0;
  private readonly waitingForInput = new Set<() => void>();

  constructor({ chance = 0 } = {}) {
    this.chance = chance;
  }

  // ---- What the library calls

  now = (): number => this.time;
  random = (): number => this.chance;
  defer = defer;

  setTimer = (ms: number, callback: () => void): PendingTimer => {
    const timer: PendingTimer = {
      at: this.time + ms,
      callback,
      keepsAlive: false,
      cancel: () => void this.timers.delete(timer),
      keepAlive: (needed) => void (timer.keepsAlive = needed),
    };
    this.timers.add(timer);
    return timer;
  };

  /** The action runs in the next turn of the event loop, unless `advanceSync` has run it before. */
  afterInput = (action: () => void): void => {
    const runOnce = (): void => {
      if (this.waitingForInput.delete(runOnce)) action();
    };
    this.waitingForInput.add(runOnce);
    afterInput(runOnce);
  };

  // ---- What a test reads

  /** In how many ms each timer fires, soonest first. */
  get due(): number[] {
    return [...this.timers].map(({ at }) => at - this.time).toSorted((a, b) => a - b);
  }

  get keepsProcessAlive(): boolean {
    return [...this.timers].some(({ keepsAlive }) => keepsAlive);
  }

  // ---- How a test moves the time

  /** Fires each timer of the next `ms` at its time, and lets promises run after each. It stops early once `isDone` is true. */
  async advance(ms: number, isDone = (): boolean => false): Promise<void> {
    const end = this.time + ms;
    do {
      await this.settle();
      if (isDone()) return;
    } while (this.fireNextTimer(end));
    this.time = Math.max(this.time, end);
  }

  /** Like `advance`, but no promise runs and no socket is read meanwhile. So a real server cannot answer between two timers. */
  advanceSync(ms: number): void {
    const end = this.time + ms;
    while (this.fireNextTimer(end)) for (const action of this.waitingForInput) outside(action);
    this.time = Math.max(this.time, end);
  }

  /** Calls `advanceSync`, and then lets the promises and the deferred actions run that the timers have led to. */
  async advanceSyncAndSettle(ms = 0): Promise<void> {
    this.advanceSync(ms);
    await this.settle();
  }

  /** Moves the time from timer to timer until the promise has settled. */
  async until<T>(promise: Promise<T>): Promise<T> {
    let isSettled = false;
    const note = (): unknown => (isSettled = true);
    promise.then(note, note);
    await this.settle();
    for (let fired = 0; !isSettled; fired++) {
      if (fired > MOST_TIMERS || !this.fireNextTimer(Infinity)) throw new Error('No timer settles the promise.');
      await this.settle();
    }
    return promise;
  }

  /** Moves the time and fires no timer, as a blocked event loop does. Overdue timers fire when the clock next advances. */
  block(ms: number): void {
    this.time += ms;
  }

  /** Fires the soonest timer if it is due by `end`, and returns whether it was. Timers of one time fire in the order of setting. */
  private fireNextTimer(end: number): boolean {
    let next: PendingTimer | undefined;
    for (const timer of this.timers) if (!next || timer.at < next.at) next = timer;
    if (!next || next.at > end) return false;
    this.timers.delete(next);
    this.time = Math.max(this.time, next.at);
    outside(next.callback);
    return true;
  }

  /** Waits until all has run that needs neither a timer nor a socket. */
  private async settle(): Promise<void> {
    do await nextTurn();
    while (this.waitingForInput.size > 0);
  }
}
