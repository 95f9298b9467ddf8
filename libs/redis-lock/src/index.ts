export { LockRpcExceptionFilter } from './decorators/lock-rpc-exception.filter.js';
export { LockInterceptor } from './decorators/lock.interceptor.js';
export { LockedRequest, type RequestLockKey } from './decorators/locked-request.decorator.js';
export { Locked, type LockedDecorator, type LockKey } from './decorators/locked.decorator.js';
export {
  LockBusyError,
  LockError,
  type LockErrorCode,
  LockKeyError,
  LockLostError,
  LockUnavailableError,
  LockUsageError,
  type LossReason,
} from './errors.js';
export type { LockEvent, LockLostEvent, LockReleasedEvent } from './events.js';
export { type LockHealth, LockService } from './lock.service.js';
export { currentLock } from './locking/call-chain.js';
export type { HeldLock, LockHandle } from './locking/held-lock.js';
export type {
  AcquireOptions,
  LockDefaults,
  LockedOptions,
  LockedRequestOptions,
  LockOptions,
  RedisLockModuleOptions,
  TryAcquireOptions,
  WithLockOptions,
} from './options.js';
export {
  RedisLockModule,
  type RedisLockModuleAsyncOptions,
  type RedisLockOptionsFactory,
} from './redis-lock.module.js';
export type { LockHolder, LockState } from './store/lock-store.js';
