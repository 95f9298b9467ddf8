// What `@LockedRequest` leaves on a route for the interceptor, and what the interceptor leaves for the route's handler.
import { AsyncLocalStorage } from 'node:async_hooks';
import type { ExecutionContext } from '@nestjs/common';
import { isObservable } from 'rxjs';
import type { Call } from '../locking/call.js';
import { lazyResultError } from '../locking/lazy-results.js';
import type { LockedRequestOptions } from '../options.js';
import { processWide } from '../process-wide.js';
import { disguise, type Method } from './wrapping.js';

export const BINDING = Symbol.for('nestjs-locked:request-binding');
export const GUARD = Symbol.for('nestjs-locked:handler-guard');

export interface RequestBinding {
  keys(context: ExecutionContext): string[];
  /** `undefined` for a function key. */
  readonly name: string | undefined;
  readonly options: LockedRequestOptions;
}

export interface LockedRequestScope {
  readonly context: ExecutionContext;
  readonly call: Call;
  /** Identifies the handler that the lock was taken for. */
  readonly guard: unknown;
}

export const requestScope: AsyncLocalStorage<LockedRequestScope> = processWide(
  'request',
  () => new AsyncLocalStorage(),
);

/**
 * Ties the request's lock to the handler itself. An interceptor cannot see a handler end, or start late, once a timeout
 * further in has answered for it.
 */
export function guardHandler(handler: Method): Method {
  const guard = {};
  function guarded(this: unknown, ...args: unknown[]): unknown {
    const scope = requestScope.getStore();
    if (scope?.guard !== guard) return handler.apply(this, args);
    const { call } = scope;
    call.assertHeld();
    call.retain();
    // Outside the scope, so that what the handler goes on to call is never taken for the handler.
    const running = new Promise((resolve) => resolve(requestScope.run(undefined!, () => handler.apply(this, args))));
    return running
      .finally(() => call.leave())
      .then((result) => {
        const lazy = !isObservable(result) && lazyResultError(result, call.key);
        return lazy ? Promise.reject(lazy) : result;
      });
  }
  const wrapper = disguise(guarded, handler);
  Reflect.defineMetadata(GUARD, guard, wrapper);
  return wrapper;
}
