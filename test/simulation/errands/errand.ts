// An errand is a short, fixed sequence of calls (a `Story`) on keys that no other call uses. It runs while the episode's faults
// strike, and asserts its own outcomes. It suits a feature whose promise can be checked without knowing the other calls.
import type { LockService } from '../../../libs/redis-lock/src/index.js';
import type { App } from '../product/parts.js';
import { codeOf, sleep } from '../workload/caller.js';
import { type Action, MANY_WAITERS } from '../workload/plan.js';
import type { SimulatedProcess } from '../world/process.js';
import { Topic } from '../world/topic.js';
import type { World } from '../world/world.js';

export const ERRAND_BEGINS = new Topic<Errand>();

/** Every key of an errand starts with this. */
export const ERRAND_KEYS = 'errand:';

/** Connections and leases have recovered from a fault this long after its end, at the latest. */
const AFTERMATH_MS = 5000;

const CAUSED_BY_FAULTS = ['LOCK_BUSY', 'LOCK_UNAVAILABLE', 'LOCK_LOST'];

export type Story = (errand: Errand) => Promise<unknown>;

export class Errand {
  readonly app: App;
  readonly locks: LockService;
  /** A key that no other errand has. */
  readonly key: string;
  readonly beganAt: number;
  endedAt = Infinity;

  constructor(
    readonly world: World,
    readonly process: SimulatedProcess,
    readonly name: string,
  ) {
    this.app = process.app;
    this.locks = process.app.locks;
    this.key = ERRAND_KEYS + name.replaceAll(' ', '-');
    this.beganAt = world.now;
  }

  /** Whether nothing has happened so far that excuses a failure or a delay. */
  get isCalm(): boolean {
    const { troubledUntil, server, store, plan } = this.world;
    const disturbedAt = Math.max(troubledUntil, server.straysUntil || -Infinity, store.caughtUpAt);
    const isServing = this.process.state === 'running' && plan.maxWaiters === MANY_WAITERS;
    return isServing && disturbedAt + AFTERMATH_MS < this.beganAt;
  }

  /** Asserts what must hold under any fault. `promise` says it in words, for the report of a violation. */
  always(holds: unknown, promise: string): void {
    if (!holds) this.world.violation('errands', `In ${this.name}, this does not hold: ${promise}.`);
  }

  /** Asserts what must hold unless a fault excuses it. */
  whenCalm(holds: unknown, promise: string): void {
    this.always(holds || !this.isCalm, promise);
  }

  async refuses(what: string, attempt: () => unknown, code: string = 'LOCK_USAGE'): Promise<void> {
    const error = await errorOf(attempt);
    this.always(codeOf(error) === code, `${what} is refused with ${code}, and not with ${String(error)}`);
  }

  /** Resolves to the call's result, or to `undefined` after an error that a fault explains. */
  async unlessFaulted<T>(call: Promise<T>): Promise<T | undefined> {
    try {
      return await call;
    } catch (error) {
      const isExplained = CAUSED_BY_FAULTS.includes(codeOf(error) ?? '') && !this.isCalm;
      this.always(isExplained, `no call fails without a cause, but one has: ${String(error)}`);
      return undefined;
    }
  }

  /** Returns a list to which each later event about the key on that diagnostics channel adds the value of its `field`. */
  heard(channel: string, key: string, field: string): unknown[] {
    const values: unknown[] = [];
    this.world.listen<Record<string, unknown>>(channel, (event) => event.key === key && values.push(event[field]));
    return values;
  }

  sleep(ms: number): Promise<void> {
    return sleep(this.process, ms);
  }
}

/** Resolves to what `attempt` throws or rejects with, if anything. */
export async function errorOf(attempt: () => unknown): Promise<unknown> {
  try {
    await attempt();
    return undefined;
  } catch (error) {
    return error;
  }
}

export const runErrand =
  (title: string, story: Story): Action =>
  async ({ world, process }) => {
    const errand = new Errand(world, process, world.nameFor(title));
    world.history.tell(process.name, `${errand.name} begins`);
    world.emit(ERRAND_BEGINS, errand);
    await process.query(errand.unlessFaulted(story(errand)));
    errand.endedAt = world.now;
    world.history.tell(process.name, `${errand.name} ends`);
  };
