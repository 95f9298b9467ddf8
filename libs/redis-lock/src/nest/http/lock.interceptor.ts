import { AsyncResource } from 'node:async_hooks';
import {
  type CallHandler,
  type ExecutionContext,
  HttpStatus,
  Inject,
  Injectable,
  type NestInterceptor,
} from '@nestjs/common';
import { ContextIdFactory, DiscoveryService, ModuleRef, ModulesContainer } from '@nestjs/core';
import { type Observable, tap } from 'rxjs';
import { type LockBusyError, LockKeyError, type LockUnavailableError, LockUsageError } from '../../errors.js';
import type { HeldLock, RunningCall } from '../../core/interface.js';
import type { Locker } from '../../core/locker.js';
import { onceOf, type Recorder, type Surroundings } from '../../features/once/once-options.js';
import { type Features, runLocked } from '../../features/run.js';
import type { LockedRequestOptions } from '../../options.js';
import { lockSettings } from '../../settings/lock-settings.js';
import { lockedStream, type StreamRunner, substituting } from '../decorators/locked-stream.js';
import { injectLocker, lockerOf, testSessions } from '../module/locker-lookup.js';
import { abortAtHangUp, rawResponse, suggestRetry } from './raw-response.js';
import { BINDING, GUARD, guardHandlers, type RequestBinding, requestScope } from './request-binding.js';
import { requestFingerprint } from './request-fingerprint.js';
import { holdWhileSent, isStreamed } from './streamed-body.js';

function orReport<T>(locker: Locker, action: () => T): T {
  try {
    return action();
  } catch (error) {
    throw locker.log.report(error);
  }
}

/** Takes the lock that `@LockedRequest` describes, after guards and before pipes. Other routes pass through. */
@Injectable()
export class LockInterceptor implements NestInterceptor {
  /** @internal */
  constructor(
    @Inject(ModuleRef) private readonly moduleRef: ModuleRef,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    // Under useTestLocks the app may have no RedisLockModule to do it.
    if (testSessions.length > 0) guardHandlers(new DiscoveryService(modules));
  }

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const handler = context.getHandler();
    const binding: RequestBinding | undefined =
      Reflect.getMetadata(BINDING, handler) ?? Reflect.getMetadata(BINDING, context.getClass());
    // Bound to both the controller and the route, the interceptor runs twice.
    if (!binding || requestScope.getStore()?.context === context) return next.handle();

    const locker = lockerOf(this, '@LockedRequest');
    const guard: unknown = Reflect.getMetadata(GUARD, handler);
    if (!guard) {
      const message = `@LockedRequest cannot tell when ${context.getClass().name}.${handler.name} ends, because a factory or a constructor made it. Use @Locked there.`;
      throw locker.log.report(new LockUsageError(message));
    }
    const options = orReport(locker, () => binding.optionsOf(context));
    const mayRunUnlocked = options.onUnavailable === 'run';
    const response = rawResponse(context);
    let record: Recorder | undefined;

    const source = (lock: HeldLock, call: RunningCall): Observable<unknown> => {
      const scope = new AsyncResource('nestjs-locked');
      const holdForBody = (result: unknown): void => {
        const lost = mayRunUnlocked ? undefined : lock.signal;
        if (response && isStreamed(result)) holdWhileSent(result, response, { call, lost, scope });
      };
      const running = { context, guard, call, lock, mayRunUnlocked, record, log: locker.log };
      return requestScope.run(running, () => next.handle()).pipe(tap(holdForBody));
    };
    const surroundings: Surroundings = {
      prepare: (recorder) => (record = recorder),
      replay: substituting((method: () => unknown, isStored: boolean) => {
        const replay = (): unknown => {
          if (isStored && response && !response.headersSent) response.setHeader('Idempotent-Replayed', 'true');
          return method();
        };
        return requestScope.run({ context, guard, replay }, () => next.handle());
      }),
    };
    const runner = this.runner(locker, binding, options, context, surroundings);
    return lockedStream(runner, source, (error) => this.busy(options, context, error), mayRunUnlocked);
  }

  private features(options: LockedRequestOptions, context: ExecutionContext, surroundings: Surroundings): Features {
    const { once } = options;
    return {
      once: once
        ? { ...onceOf(once, () => requestFingerprint(context), undefined, [context]), surroundings }
        : undefined,
      onUnavailable: substituting(this.fallback(options, context)),
    };
  }

  private fallback({ onUnavailable }: LockedRequestOptions, context: ExecutionContext): Features['onUnavailable'] {
    // A skipped route must still emit a value, since Nest answers an empty stream with a 500.
    if (onUnavailable === 'skip') return () => undefined;
    if (typeof onUnavailable !== 'function') return onUnavailable;
    return async (error: LockUnavailableError) => onUnavailable.call(await this.controller(context), error, context);
  }

  private controller(context: ExecutionContext): Promise<unknown> {
    const contextId = ContextIdFactory.getByRequest(context.getArgByIndex(0));
    return this.moduleRef.resolve(context.getClass(), contextId, { strict: false });
  }

  private runner(
    locker: Locker,
    binding: RequestBinding,
    options: LockedRequestOptions,
    context: ExecutionContext,
    surroundings: Surroundings,
  ): StreamRunner {
    return async (work, onBusy, unsubscribed) => {
      const waiting = new AbortController();
      unsubscribed.addEventListener('abort', () => waiting.abort());
      const stopWatching = abortAtHangUp(rawResponse(context), waiting);

      let running: Promise<unknown>;
      try {
        const name = binding.name ?? `${context.getClass().name}.${context.getHandler().name}`;
        const settings = lockSettings(locker.defaults, options, name);
        const request = { keys: binding.keys(context), settings, work, onBusy, signal: waiting.signal };
        running = runLocked(locker, request, this.features(options, context, surroundings));
      } catch (error) {
        // A key that the request does not give is the client's mistake, and like any other 400 is not logged.
        running = Promise.reject(
          error instanceof LockKeyError
            ? new LockKeyError(error.message, HttpStatus.BAD_REQUEST)
            : locker.log.report(error),
        );
      }
      return running.finally(stopWatching);
    };
  }

  private async busy(options: LockedRequestOptions, context: ExecutionContext, error: LockBusyError): Promise<unknown> {
    if (options.onBusy === 'skip') return undefined;
    try {
      if (!options.onBusy) throw error;
      return await options.onBusy.call(await this.controller(context), error, context);
    } catch (refusal) {
      suggestRetry(rawResponse(context));
      throw refusal;
    }
  }
}

injectLocker(LockInterceptor.prototype);
