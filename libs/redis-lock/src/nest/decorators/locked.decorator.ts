import { defer, isObservable, type Observable, tap } from 'rxjs';
import { type LockBusyError, type LockUnavailableError, LockUsageError } from '../../errors.js';
import { entryPointFingerprint, onceOf } from '../../features/once/once-options.js';
import { type Features, runLocked } from '../../features/run.js';
import { compileMethodKeys } from '../../keys/method-keys.js';
import { keyList } from '../../keys/values.js';
import type { OnBusy, Work } from '../../core/interface.js';
import type { Locker } from '../../core/locker.js';
import type { LockedOptions, LockedOptionsFactory } from '../../options.js';
import { checkLockOptions, checkOnceKey, lockSettings } from '../../settings/lock-settings.js';
import { lockedStream, substituting } from './locked-stream.js';
import { injectLocker, lockerOf } from '../module/locker-lookup.js';
import { checkOnceMethod } from './once-method.js';
import { isStreamed } from '../http/streamed-body.js';
import { decoratedMethod, disguise, type Method, returnsObservable } from './wrapping.js';

/** A template such as `'stock:<productId>'`, several, or a function of the method's arguments. */
export type LockKey = string | readonly string[] | ((this: any, ...args: any[]) => string | readonly string[]);

/** A decorator that compiles only on a method that returns a promise or an observable. */
export type LockedDecorator = <M extends (...args: any[]) => PromiseLike<unknown> | Observable<unknown>>(
  target: object,
  property: string | symbol,
  descriptor: TypedPropertyDescriptor<M>,
) => void;

/** On the prototype and not on the method, so that no other decorator can lose it by wrapping. */
const LOCKED = Symbol.for('nestjs-locked:locked');

/** Whether `@Locked` has been applied to the method so far, and so is below the decorator that asks. */
export function isLocked(target: object, property: string | symbol): boolean {
  return Reflect.hasOwnMetadata(LOCKED, target, property);
}

/** Gives a fallback function the method's `this` and arguments. */
export function bound<E, Word extends string>(
  fallback: Word | Method | undefined,
  self: unknown,
  args: unknown[],
): Word | ((error: E) => unknown) | undefined {
  return typeof fallback === 'function' ? (error) => fallback.call(self, error, ...args) : fallback;
}

/** Runs the method only while it holds the lock on `key`, across all instances of the app. */
export function Locked(key: LockKey, options: LockedOptions | LockedOptionsFactory = {}): LockedDecorator {
  const fixed = typeof options === 'function' ? {} : options;
  checkLockOptions('@Locked', fixed);
  checkOnceKey('@Locked', key, fixed);

  return (target, property, descriptor: PropertyDescriptor) => {
    const methodName = `${target.constructor.name}.${String(property)}`;
    const where = `@Locked on ${methodName}`;
    const method = decoratedMethod(target, descriptor, where);
    // The prototype still has the method as written, unless a decorator below this one replaced it there.
    const original = decoratedMethod(target, Object.getOwnPropertyDescriptor(target, property) ?? descriptor, where);

    const name = typeof key === 'function' ? methodName : [key].flat().join(', ');
    const fromTemplates = typeof key === 'function' ? undefined : compileMethodKeys(key, [original, method], where);
    const observable = fixed.observable ?? returnsObservable(target, property);
    if (fixed.once) checkOnceMethod(target, property, where, observable);
    const defaultFingerprint = entryPointFingerprint(methodName);
    let warnedOfStream = false;

    function optionsOf(locker: Locker, self: unknown, args: unknown[]): LockedOptions {
      if (typeof options !== 'function') return options;
      try {
        const chosen = options.apply(self, args);
        checkLockOptions("@Locked's options function", chosen);
        if (chosen.once) checkOnceMethod(target, property, where, observable);
        return chosen;
      } catch (error) {
        throw locker.log.report(error);
      }
    }

    function featuresOf({ once, onUnavailable }: LockedOptions, self: unknown, args: unknown[]): Features | undefined {
      if (!once && !onUnavailable) return undefined;
      const fallback = bound<LockUnavailableError, 'skip' | 'run'>(onUnavailable, self, args);
      return {
        once: once ? onceOf(once, defaultFingerprint, self, args) : undefined,
        onUnavailable: observable ? substituting(fallback) : fallback,
      };
    }

    function run(
      locker: Locker,
      chosen: LockedOptions,
      self: unknown,
      args: unknown[],
      work: Work,
      onBusy?: OnBusy,
      signal?: AbortSignal,
    ): Promise<unknown> {
      try {
        const keys = fromTemplates ? fromTemplates(self, args) : keyList((key as Method).apply(self, args));
        const settings = lockSettings(locker.defaults, chosen, name);
        return runLocked(locker, { keys, settings, work, onBusy, signal }, featuresOf(chosen, self, args));
      } catch (error) {
        return Promise.reject(locker.log.report(error));
      }
    }

    function warnOfStream(locker: Locker, result: unknown): void {
      if (warnedOfStream || !isStreamed(result)) return;
      warnedOfStream = true;
      locker.log.warn(
        `${where}: the method returned a StreamableFile, whose body is made after the release. ` +
          'If that needs the lock, use @LockedRequest on the route, which holds it until the body is sent.',
      );
    }

    // An async function, since tracing decorators look for one.
    async function lockedPromise(this: unknown, ...args: unknown[]): Promise<unknown> {
      const locker = lockerOf(this, where);
      const chosen = optionsOf(locker, this, args);
      const busy = bound<LockBusyError, 'skip'>(chosen.onBusy, this, args);
      const result = await run(locker, chosen, this, args, () => method.apply(this, args), busy);
      warnOfStream(locker, result);
      return result;
    }

    function lockedObservable(this: unknown, ...args: unknown[]): Observable<unknown> {
      const source = async (): Promise<Observable<unknown>> => {
        const locker = lockerOf(this, where);
        // A decorator below this one may have made the method async.
        const result: unknown = await method.apply(this, args);
        if (isObservable(result)) return result.pipe(tap((value) => warnOfStream(locker, value)));
        const error = new LockUsageError(
          `${where}: the method is declared as "observable", but did not return an Observable.`,
        );
        throw locker.log.report(error);
      };
      return defer(() => {
        const locker = lockerOf(this, where);
        const chosen = optionsOf(locker, this, args);
        return lockedStream(
          (...rest) => run(locker, chosen, this, args, ...rest),
          source,
          bound<LockBusyError, 'skip'>(chosen.onBusy, this, args),
          chosen.onUnavailable === 'run',
        );
      });
    }

    descriptor.value = disguise(observable ? lockedObservable : lockedPromise, method);
    Reflect.defineMetadata(LOCKED, true, target, property);
    injectLocker(target);
  };
}
