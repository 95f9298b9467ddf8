// What `@LockedRequest` leaves on a route for the interceptor, and what the interceptor leaves for the route's handler.
import { AsyncLocalStorage } from 'node:async_hooks';
import { type ExecutionContext, HttpStatus } from '@nestjs/common';
import { type DiscoveryService, MetadataScanner } from '@nestjs/core';
import { isObservable } from 'rxjs';
import type { HeldLock, RunningCall } from '../../core/interface.js';
import type { Recorder } from '../../features/once/once-options.js';
import { lazyResultError } from '../../lazy-results.js';
import type { LockLog } from '../../log.js';
import type { LockedRequestOptions } from '../../options.js';
import { processWide } from '../../process-wide.js';
import { checkOnceRoute } from '../decorators/once-method.js';
import { describeForSwagger, LOCK_RESPONSES, type RouteDescription } from './swagger.js';
import { disguise, type Method } from '../decorators/wrapping.js';

export const BINDING = Symbol.for('nestjs-locked:request-binding');
/** The guard of a handler. A wrapper that copies its metadata still leads to it. */
export const GUARD = Symbol.for('nestjs-locked:handler-guard');

export interface RequestBinding {
  keys(context: ExecutionContext): string[];
  /** `undefined` for a function key. */
  readonly name: string | undefined;
  /** The headers that the templates read. */
  readonly headers: readonly string[];
  /** Those that are known without a request: none, if a function gives them. */
  readonly options: LockedRequestOptions;
  optionsOf(context: ExecutionContext): LockedRequestOptions;
}

/** The handler is to run, under this call. */
interface Running {
  readonly call: RunningCall;
  readonly lock: HeldLock;
  readonly mayRunUnlocked: boolean;
  readonly record: Recorder | undefined;
  readonly log: LockLog;
}

export type LockedRequestScope = (Running | { replay(): unknown }) & {
  readonly context: ExecutionContext;
  /** Identifies the handler that the lock was taken for. */
  readonly guard: unknown;
};

export const requestScope: AsyncLocalStorage<LockedRequestScope> = processWide(
  'request',
  () => new AsyncLocalStorage(),
);

/**
 * Ties the request's lock to the handler itself. An interceptor cannot see a handler end, or start late, once a timeout
 * further in has answered for it.
 */
function guardHandler(handler: Method): Method {
  function guarded(this: unknown, ...args: unknown[]): unknown {
    const scope = requestScope.getStore();
    if (scope?.guard !== guarded) return handler.apply(this, args);
    if ('replay' in scope) return scope.replay();
    const { call, lock, record, log } = scope;
    if (!scope.mayRunUnlocked) lock.assertHeld();
    call.retain();
    // Outside the scope, so that what the handler goes on to call is never taken for the handler.
    const handle = (): unknown => requestScope.run(undefined!, () => handler.apply(this, args));
    if (record) return record(handle).finally(() => call.leave());
    return new Promise((resolve) => resolve(handle()))
      .finally(() => call.leave())
      .then((result) => {
        const lazy = !isObservable(result) && lazyResultError(result, call.key);
        return lazy ? Promise.reject(log.report(lazy)) : result;
      });
  }
  Reflect.defineMetadata(GUARD, guarded, disguise(guarded, handler));
  return guarded;
}

/** The names of the class's handlers that have a lock, inherited ones too, each with its binding. */
export function lockedHandlersOf(type: Function): [name: string, binding: RequestBinding][] {
  return new MetadataScanner().getAllMethodNames(type.prototype).flatMap((name) => {
    const method: Method = type.prototype[name];
    const binding: RequestBinding | undefined =
      Reflect.getMetadata(BINDING, method) ?? Reflect.getMetadata(BINDING, type);
    // Only a method with metadata can be a handler.
    return binding && Reflect.getOwnMetadataKeys(method).length > 0 ? [[name, binding]] : [];
  });
}

function descriptionOf({ headers, options }: RequestBinding): RouteDescription {
  const responses: RouteDescription['responses'] = { ...LOCK_RESPONSES };
  if (options.onBusy) delete responses[HttpStatus.CONFLICT];
  if (!options.once) delete responses[HttpStatus.UNPROCESSABLE_ENTITY];
  return { responses, headers: headers.map((name) => ({ name, required: true, schema: { type: 'string' } })) };
}

function guardHandlersOf(type: Function): void {
  const { prototype } = type;
  for (const [name, binding] of lockedHandlersOf(type)) {
    const method: Method = prototype[name];
    if (Reflect.getOwnMetadata(GUARD, method) === method) continue;
    // A subclass may have added the route since the decorator ran.
    if (binding.options.once) checkOnceRoute(type, name);
    Object.defineProperty(prototype, name, { value: guardHandler(method), writable: true, configurable: true });
    describeForSwagger(type, name, descriptionOf(binding));
  }
}

/**
 * Guards an app's locked handlers, inherited ones too. It is done as the app boots: when every subclass is known and
 * every other decorator has wrapped what it will, and before Nest's router reads the handlers.
 */
export function guardHandlers(discovery: DiscoveryService): void {
  // Resolvers and gateways are providers.
  for (const { metatype } of [...discovery.getControllers(), ...discovery.getProviders()]) {
    if (metatype?.prototype) guardHandlersOf(metatype);
  }
}
