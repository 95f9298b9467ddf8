// The only file that knows how the library is put together. load.ts bundles it with a copy of the source.
import { Locker } from '../../../libs/redis-lock/src/core/locker.js';
import { assertLocksHeld, currentLock, LockService, outsideLocks } from '../../../libs/redis-lock/src/index.js';
import { watchDeadlocks } from '../../../libs/redis-lock/src/features/deadlocks/deadlocks.js';
import {
  type IdempotentRequest,
  runIdempotent,
} from '../../../libs/redis-lock/src/features/idempotency/run-idempotent.js';
import { lockSettings } from '../../../libs/redis-lock/src/settings/lock-settings.js';
import { LockLog } from '../../../libs/redis-lock/src/log.js';
import { refTo } from '../../../libs/redis-lock/src/nest/module/locker-lookup.js';
import { moduleSettings } from '../../../libs/redis-lock/src/settings/module-settings.js';
import { bucketOf, KeyLayout } from '../../../libs/redis-lock/src/store/redis/key-layout.js';
import { RedisStore } from '../../../libs/redis-lock/src/store/redis/redis.store.js';
import type { Plan, Terms } from '../workload/plan.js';
import type { SimulatedProcess } from '../world/process.js';

/** The library, as one process has it. */
export interface App {
  readonly locks: LockService;
  readonly currentLock: typeof currentLock;
  readonly assertLocksHeld: typeof assertLocksHeld;
  readonly outsideLocks: typeof outsideLocks;
  /** What `@Idempotent` does for one request. */
  runIdempotent(
    request: Omit<IdempotentRequest, 'settings' | 'signal'> & { terms: Terms },
  ): ReturnType<typeof runIdempotent>;
  /** What the gauges read. */
  readonly activity: Locker['activity'];
  /** What leads to all that the library keeps. */
  readonly memory: object;
  close(): Promise<void>;
}

export const layout: KeyLayout = new KeyLayout('lock:');

export function namesOf(key: string): [lock: string, queue: string, mark: string, result: string] {
  const { lock, queue, mark, result } = layout.buckets[bucketOf(key)];
  return [lock + key, queue + key, mark, result + key];
}

export function boot(process: SimulatedProcess, { replicas, drainTimeout, maxWaiters, onDeadlock }: Plan): App {
  const warn = (message: string): void => void process.warnings.push(message);
  const store = new RedisStore(process.transport, { layout, processId: process.id, replicas }, process, warn);
  const locker = new Locker(store, moduleSettings({ replicas, drainTimeout, maxWaiters }), new LockLog(), process);
  watchDeadlocks(locker, onDeadlock);
  void store.open();
  return {
    locks: new LockService(refTo(locker)),
    currentLock,
    assertLocksHeld,
    outsideLocks,
    runIdempotent({ terms, ...request }) {
      const settings = lockSettings(locker.defaults, terms);
      return runIdempotent(locker, { ...request, settings, signal: new AbortController().signal });
    },
    activity: () => locker.activity(),
    memory: locker,
    close: () => locker.close(),
  };
}
