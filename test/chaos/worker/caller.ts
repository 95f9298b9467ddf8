// Makes lock calls through the public API, and records what a user of that API can see.
import { setTimeout as sleep } from 'node:timers/promises';
import type { HeldLock, LockError, LockHandle, LockLostError, LockOptions } from 'nestjs-locked';
import { now, SHARED } from '../history/events.js';
import type { Journal } from '../history/journal.js';
import type { Loan, LoanOutcome, WorkerSetup } from './messages.js';
import { RunClient } from './run-client.js';

const WITNESS_EVERY = 10;
const DETACHED_FOR = 15;
const BORROWED_LEASE = 800;

export type Options = Pick<LockOptions, 'fair' | 'mode' | 'permits' | 'minHold' | 'maxHold'> & {
  wait: number;
  lease: number;
  weight?: number;
  once?: { keepFor: number };
  signal?: AbortSignal;
};

/** The part of the public API that the workload uses. */
export interface Locks {
  withLock(keys: string[], work: (lock: HeldLock) => Promise<unknown>, options: Options): Promise<unknown>;
  acquire(key: string, options: Options): Promise<LockHandle>;
  extend(token: string, ttl: number): Promise<boolean>;
  resume(token: string, options: { lease: number }): Promise<LockHandle>;
  currentLock(key: string): HeldLock;
  close(): Promise<void>;
}

export interface Job {
  kind: string;
  keys: string[];
  options: Options;
  /** How long the work lasts, unless it learns that its lock is lost. */
  duration: number;
  /** Leaves out the fenced update, so that the work can end within a tick. */
  readOnly?: boolean;
  /** Uses `acquire` and `release()` in place of `withLock`. */
  handle?: boolean;
  /** The handle is detached with this `ttl` in the middle of the work, and resumed. */
  detachFor?: number;
  /** Calls that the work makes side by side. */
  nested?: Job[];
}

const limitOf = ({ mode, permits = 1 }: Options): number => (mode === 'shared' ? SHARED : permits);

export class Caller {
  /** Cuts all work short. */
  stopping = false;
  private readonly parent: RunClient = new RunClient();
  private lastCall = 0;

  constructor(
    private readonly locks: Locks,
    private readonly lockError: typeof LockError,
    private readonly journal: Journal,
    private readonly setup: WorkerSetup,
  ) {}

  /** Never rejects: the outcome goes into the history. */
  async run(job: Job, outer?: string): Promise<void> {
    const { worker, process, release } = this.setup;
    const { kind, keys, options } = job;
    const { wait, lease, weight, fair, minHold, maxHold, signal } = options;
    const call = `${process}#${++this.lastCall}`;
    const terms = {
      limit: limitOf(options),
      weight,
      wait,
      lease,
      fair,
      minHold,
      maxHold,
      keepFor: options.once?.keepFor,
    };
    this.journal.record({ type: 'asked', call, worker, process, release, kind, keys, ...terms, outer });
    let outcome = 'ok';
    try {
      if (job.handle) await this.throughHandle(call, job);
      else {
        const result = await this.locks.withLock(keys, (lock) => this.work(call, job, lock).then(() => call), options);
        if (options.once && result !== call) this.journal.record({ type: 'copied', call, of: String(result) });
      }
    } catch (error) {
      if (error instanceof this.lockError) outcome = error.code;
      else outcome = signal?.aborted && error === signal.reason ? 'cancelled' : String(error);
    }
    this.journal.record({ type: 'ended', call, outcome });
  }

  private async throughHandle(call: string, job: Job): Promise<void> {
    let handle = await this.locks.acquire(job.keys[0], job.options);
    await this.work(call, job, handle, async () =>
      job.detachFor ? (handle = await this.handOver(call, handle, job)) : handle,
    );
    await handle.release();
    // `release()` never rejects, so the signal is all that tells of a loss.
    handle.signal.throwIfAborted();
  }

  /** It stays one hold in the history, so whoever gets in while it is detached is caught, if it is then resumed. */
  private async handOver(
    call: string,
    handle: LockHandle,
    { detachFor, options: { lease } }: Job,
  ): Promise<LockHandle> {
    const ownToken = await handle.detach(detachFor!);
    await sleep(DETACHED_FOR);
    const loan = await this.parent.lend(ownToken, handle.fence, detachFor!);
    if (loan.problem) throw new Error(`A worker of another release failed with this call's token: ${loan.problem}`);
    const token = loan.token ?? ownToken;
    await this.locks.extend(token, detachFor!);
    const racers = await Promise.allSettled([1, 2].map(() => this.locks.resume(token, { lease })));
    const winners = racers.flatMap((racer) => (racer.status === 'fulfilled' ? racer.value : []));
    if (winners.length === 0) throw (racers[0] as PromiseRejectedResult).reason;
    if (winners.length > 1) throw new Error('A token was resumed twice.');
    if (winners[0].fence !== handle.fence) throw new Error('A token was resumed with another fence.');
    if (loan.token) this.journal.record({ type: 'lent', call });
    return winners[0];
  }

  /** Uses the token of another worker's call, and returns a new token for the same hold. Never rejects. */
  async borrow({ token, fence, ttl }: Loan): Promise<LoanOutcome> {
    try {
      await this.locks.extend(token, ttl);
      const handle = await this.locks.resume(token, { lease: BORROWED_LEASE });
      const next = await handle.detach(ttl);
      return handle.fence === fence ? { token: next } : { problem: `its fence was ${handle.fence}, not ${fence}` };
    } catch (error) {
      const isExpected = error instanceof this.lockError && ['LOCK_LOST', 'LOCK_UNAVAILABLE'].includes(error.code);
      return isExpected ? {} : { problem: String(error) };
    }
  }

  /** Writes even when it knows that its lock is lost, as a process does that is paused just after it checked. */
  private async work(call: string, job: Job, lock: HeldLock, midway?: () => Promise<HeldLock>): Promise<void> {
    const fences = job.keys.map((key, index) => (index === 0 ? lock : this.locks.currentLock(key)).fence);
    this.journal.record({ type: 'entered', call, fences });
    const end = now() + job.duration;
    let isHeld = this.witness(call, lock);

    if (job.nested) await Promise.all(job.nested.map((nested) => this.run(nested, call)));
    const updated = limitOf(job.options) === 1 && !job.readOnly ? job.keys : [];
    const writes = await Promise.all(updated.map((key, index) => this.parent.beginIncrement(call, key, fences[index])));
    try {
      if (isHeld && midway) lock = await midway();
    } catch (error) {
      this.journal.record({ type: 'left', call });
      throw error;
    }
    while (isHeld && !this.stopping && now() < end) {
      await sleep(Math.min(WITNESS_EVERY, Math.max(1, end - now())));
      isHeld = this.witness(call, lock);
    }
    await Promise.all(writes.map((write) => write()));

    if (isHeld) this.witness(call, lock);
    this.journal.record({ type: 'left', call });
  }

  /** The clock is read between two checks, so the lock was held at that time wherever the process is paused. */
  private witness(call: string, lock: HeldLock): boolean {
    let at: number;
    try {
      lock.assertHeld();
      at = now();
      lock.assertHeld();
    } catch (error) {
      const { reason } = error as LockLostError;
      this.journal.record({ type: 'lost', call, reason, aborted: lock.signal.aborted });
      return false;
    }
    this.journal.record({ type: 'held', call }, at);
    return true;
  }
}
