// Compiled, never run, by `npm run test:types`. An expected error that goes away is an error too.
import type { ExecutionContext } from '@nestjs/common';
import type { Cluster, Redis } from 'ioredis';
import { currentLock, Locked, LockedRequest, RedisLockModule } from 'nestjs-locked';
import type { HeldLock, LockBusyError, LockHandle, LockService, LockState } from 'nestjs-locked';
import { type Observable, of } from 'rxjs';

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function typeOf<Actual>(value: Actual): { is<Expected>(proof: Same<Actual, Expected>): void };
declare const locks: LockService;
declare const client: Redis | Cluster;

export async function results(): Promise<void> {
  typeOf(await locks.withLock('k', () => 1 + 1)).is<number>(true);
  typeOf(await locks.withLock(['a', 'b'], async (lock) => lock, { wait: 0 })).is<HeldLock>(true);
  typeOf(await locks.withLock('k', async () => 1 + 1, { onBusy: 'skip' })).is<number | undefined>(true);
  typeOf(await locks.withLock('k', () => 1 + 1, { onBusy: (error) => error.message })).is<number | string>(true);
  typeOf(await locks.withLock('k', () => 1 + 1, { onBusy: async (error) => error })).is<number | LockBusyError>(true);
  typeOf(await locks.acquire('k')).is<LockHandle>(true);
  typeOf(await locks.tryAcquire('k')).is<LockHandle | null>(true);
  typeOf(await locks.inspect('k')).is<LockState | null>(true);
  typeOf(locks.list()).is<AsyncIterable<LockState>>(true);
  typeOf(await locks.forceRelease('k')).is<boolean>(true);
  typeOf(currentLock('k')).is<HeldLock>(true);

  await using handle = await locks.acquire('k');
  // @ts-expect-error A fence is read-only.
  handle.fence = 1;
  const health = await locks.health();
  if (!health.available) typeOf(health.reason).is<string>(true);
}

export async function options(maybe: 'skip' | undefined): Promise<number> {
  // @ts-expect-error There is no such option.
  await locks.withLock('k', () => {}, { ttl: 5 });
  // @ts-expect-error There is no such mode.
  await locks.withLock('k', () => {}, { mode: 'read' });
  // @ts-expect-error Only a decorator can return an Observable.
  await locks.withLock('k', () => {}, { observable: true });
  await locks.acquire(['a', 'b']);
  // @ts-expect-error A handle has no fallback.
  await locks.acquire('k', { onBusy: 'skip' });
  // @ts-expect-error A call that may be skipped may give undefined.
  return locks.withLock('k', () => 1, { onBusy: maybe });
}

export class Methods {
  @Locked('k:<id>')
  async promised(id: string): Promise<string> {
    return id;
  }

  @Locked(['a:<0>', 'b:<0>'], { mode: 'shared' })
  observed(id: string): Observable<string> {
    return of(id);
  }

  @Locked('k:<0>')
  async generic<T>(value: T): Promise<T> {
    return value;
  }

  @Locked((id: string) => `k:${id}`, { onBusy: (error, id: string) => error.code + id })
  async fewerParameters(id: string, count: number): Promise<string> {
    return id.repeat(count);
  }

  @Locked('k', { wait: 0, onBusy: 'skip' })
  async skipped(): Promise<void> {}

  // @ts-expect-error A synchronous method would start to return a promise.
  @Locked('k')
  synchronous(): number {
    return 1;
  }

  // @ts-expect-error Its callers would not know to wait.
  @Locked('k')
  nothing(): void {}

  // @ts-expect-error A generator's body runs after the call.
  @Locked('k')
  async *generator(): AsyncGenerator<number> {
    yield 1;
  }

  // @ts-expect-error A key is text.
  @Locked((id: string) => ({ id }))
  async objectKey(id: string): Promise<string> {
    return id;
  }

  // @ts-expect-error Only service calls take a signal.
  @Locked('k', { signal: AbortSignal.abort() })
  async cancellable(): Promise<void> {}
}

@LockedRequest('k:<params.id>')
export class Routes {
  @LockedRequest((context) => context.getType(), {
    onBusy: (_error, context) => typeOf(context).is<ExecutionContext>(true),
  })
  synchronous(): number {
    return 1;
  }
}

export const modules = [
  RedisLockModule.forRoot(),
  RedisLockModule.forRoot({ connection: client, defaults: { wait: Infinity } }),
  RedisLockModule.forRoot({ connection: { sentinels: [{ host: 'sentinel', port: 26_379 }], name: 'main' } }),
  RedisLockModule.forRoot({ connection: process.env.REDIS_URL }),
  RedisLockModule.forRootAsync({ inject: ['url'], useFactory: async (url: string) => ({ connection: url }) }),
  RedisLockModule.forTesting({ defaults: { wait: 0 } }),
  // @ts-expect-error Permits belong to one lock, not to all.
  RedisLockModule.forRoot({ defaults: { permits: 2 } }),
];

export async function outagesAndRepeats(): Promise<void> {
  const sum = (): number => 1 + 1;
  const why = (error: Error): string => error.message;
  typeOf(await locks.withLock('k', sum, { once: true })).is<number>(true);
  typeOf(await locks.withLock('k', sum, { once: { revive: Number } })).is<number>(true);
  typeOf(await locks.withLock('k', sum, { onUnavailable: 'run' })).is<number>(true);
  typeOf(await locks.withLock('k', sum, { onUnavailable: 'skip' })).is<number | undefined>(true);
  typeOf(await locks.withLock('k', sum, { onUnavailable: why })).is<number | string>(true);
  typeOf(await locks.withLock('k', sum, { onUnavailable: why, onBusy: () => null })).is<number | string | null>(true);
  typeOf(await locks.withLock('k', sum, { onUnavailable: why, onBusy: 'skip' })).is<number | string | undefined>(true);
  typeOf(await locks.acquire('k', { onUnavailable: 'skip' })).is<LockHandle | null>(true);
  typeOf(await locks.acquire('k', { onUnavailable: why })).is<LockHandle | string>(true);
  typeOf(await locks.tryAcquire('k', { onUnavailable: why })).is<LockHandle | string | null>(true);
  typeOf(await locks.forget('k')).is<boolean>(true);
  // @ts-expect-error A copy must be of the result's type.
  await locks.withLock('k', sum, { once: { revive: String } });
  // @ts-expect-error A handle has no work to run.
  await locks.acquire('k', { onUnavailable: 'run' });
  // @ts-expect-error A handle has no result.
  await locks.acquire('k', { once: true });
  // @ts-expect-error A default would reach locks that are there for safety.
  RedisLockModule.forRoot({ defaults: { onUnavailable: 'run' } });
  // @ts-expect-error The kind of method is chosen when the class is defined.
  Locked('k', () => ({ observable: true }));
  LockedRequest('k', (context) => ({ label: context.getHandler().name }));
}
