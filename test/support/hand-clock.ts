// An environment whose time moves only when the test says so. A test can then state when something happens, on any machine.
import { setImmediate } from 'node:timers';
import type { Environment, Timer } from '../../libs/redis-lock/src/time/environment.js';

interface SetTimer {
  readonly at: number;
  readonly ring: () => void;
  keepsAlive: boolean;
}

export class HandClock implements Environment {
  /** What `random` returns. With 1, a random pause is as long as it can be. */
  chance = 1;
  private time = 0;
  private readonly timers = new Set<SetTimer>();
  private deferred = 0;

  now = (): number => this.time;
  random = (): number => this.chance;

  setTimer(ms: number, ring: () => void): Timer {
    const timer: SetTimer = { at: this.time + ms, ring, keepsAlive: false };
    this.timers.add(timer);
    return { cancel: () => void this.timers.delete(timer), keepAlive: (needed) => void (timer.keepsAlive = needed) };
  }

  defer(action: () => void): void {
    this.deferred++;
    setImmediate(() => (this.deferred--, action()));
  }

  afterInput(action: () => void): void {
    this.defer(() => this.defer(action));
  }

  /** In how many ms each timer rings, soonest first. */
  get due(): number[] {
    return [...this.timers].map(({ at }) => at - this.time).toSorted((a, b) => a - b);
  }

  get keepsProcessAlive(): boolean {
    return [...this.timers].some(({ keepsAlive }) => keepsAlive);
  }

  async advance(ms: number): Promise<void> {
    const end = this.time + ms;
    await this.settle();
    while (this.due[0] <= end - this.time) await this.ringNext();
    this.time = end;
  }

  /** Moves the time from timer to timer until the promise has settled. */
  async until<T>(promise: Promise<T>): Promise<T> {
    let isSettled = false;
    const note = (): unknown => (isSettled = true);
    promise.then(note, note);
    await this.settle();
    for (let rings = 0; !isSettled; rings++) {
      if (this.timers.size === 0 || rings > 10_000) throw new Error('No timer settles the promise.');
      await this.ringNext();
    }
    return promise;
  }

  private async ringNext(): Promise<void> {
    const next = [...this.timers].reduce((first, each) => (each.at < first.at ? each : first));
    this.timers.delete(next);
    this.time = Math.max(this.time, next.at);
    next.ring();
    await this.settle();
  }

  private async settle(): Promise<void> {
    do await new Promise((resolve) => setImmediate(resolve));
    while (this.deferred > 0);
  }
}
