import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Environment, Timer } from '../../libs/redis-lock/src/time/environment.js';

interface Pending {
  readonly due: number;
  readonly callback: () => void;
  keepsAlive: boolean;
}

/** An environment whose time passes only when the test says so. Sockets and promises go on as usual. */
export class SteppedClock implements Environment {
  readonly timers = new Set<Pending>();
  /** What `random` returns. */
  chance = 0;
  private time = 0;

  now = (): number => this.time;
  random = (): number => this.chance;
  defer = (action: () => void): void => queueMicrotask(() => process.nextTick(action));
  afterInput = (action: () => void): void => action();

  setTimer(ms: number, callback: () => void): Timer {
    const pending: Pending = { due: this.time + ms, callback, keepsAlive: false };
    this.timers.add(pending);
    return { cancel: () => this.timers.delete(pending), keepAlive: (needed) => (pending.keepsAlive = needed) };
  }

  get keepsProcessAlive(): boolean {
    return [...this.timers].some(({ keepsAlive }) => keepsAlive);
  }

  /** Runs each timer that comes due, at its time. */
  advance(ms: number): void {
    const end = this.time + ms;
    for (;;) {
      const [next] = [...this.timers].sort((a, b) => a.due - b.due);
      if (!next || next.due > end) break;
      this.timers.delete(next);
      this.time = Math.max(this.time, next.due);
      next.callback();
    }
    this.time = end;
  }

  /** The same, and then the promises and the deferred actions that it has led to run too. */
  async pass(ms = 0): Promise<void> {
    this.advance(ms);
    await nextTurn();
  }

  /** Time passes in which the process does not run. The timers that were due run at the next `advance`. */
  freeze(ms: number): void {
    this.time += ms;
  }
}
