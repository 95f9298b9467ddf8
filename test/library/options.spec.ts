import { inspect } from 'node:util';
import { describe, expect, it, jest } from '@jest/globals';
import { Locked, LockedRequest, LockUsageError, RedisLockModule } from 'nestjs-locked';
import { bootApp, useRedis } from '../support/apps.js';
import { rejection } from '../support/waiting.js';
import { thrownBy } from './probes.js';

const redis = useRedis();

function expectToName(error, names: string[]): void {
  expect(error).toBeInstanceOf(LockUsageError);
  for (const name of names) expect(error.message).toContain(name);
}

const defineWith = (decorator, options) => () => {
  class Subject {
    @decorator('k', options)
    async method() {}
  }
  return Subject;
};

describe('lock options', () => {
  it.each<any>([
    { wait: -1 },
    { wait: 1.5 },
    { wait: NaN },
    { wait: '5 seconds' },
    { wait: null },
    { lease: 99 },
    { lease: 1e12 + 1 },
    { lease: Infinity },
    { maxHold: -1 },
    { minHold: -1 },
    { minHold: Infinity },
    { fair: 'yes' },
    { mode: 'read' },
    { permits: 0 },
    { permits: 2.5 },
    { reentrant: 0 },
    { signal: {} },
    { onBusy: 'ignore' },
    { name: 7 },
    { observable: 'yes' },
    { ttl: 1000 },
    { constructor: 1 },
    { mode: 'shared', permits: 2 },
    { mode: 'exclusive', permits: 1 },
    { minHold: 2000, maxHold: 1000 },
  ])('%p is an error that names it, from a decorator as the class is defined', async (options) => {
    const { locks } = await bootApp(RedisLockModule.forTesting());
    const body = jest.fn();
    expectToName(thrownBy(defineWith(Locked, options)), Object.keys(options));
    expectToName(thrownBy(defineWith(LockedRequest, options)), Object.keys(options));
    expectToName(await rejection(locks.withLock('k', body, options)), Object.keys(options));
    expectToName(await rejection(locks.acquire('k', options)), Object.keys(options));
    expect(body).not.toHaveBeenCalled();
  });

  it('are refused where they have no meaning', async () => {
    const { locks } = await bootApp(RedisLockModule.forTesting());
    const { signal } = new AbortController();
    expectToName(thrownBy(defineWith(Locked, { signal })), ['signal']);
    expectToName(thrownBy(defineWith(LockedRequest, { signal })), ['signal']);
    expectToName(thrownBy(defineWith(LockedRequest, { observable: true })), ['observable']);
    expectToName(await rejection(locks.withLock('k', () => {}, { observable: true } as object)), ['observable']);
    expectToName(await rejection(locks.acquire('k', { onBusy: 'skip' } as object)), ['onBusy']);
    expectToName(await rejection(locks.acquire('k', { reentrant: true } as object)), ['reentrant']);
    expectToName(await rejection(locks.tryAcquire('k', { wait: 50 } as object)), ['wait']);
  });

  it('may be undefined, or at their limits', async () => {
    const { locks } = await bootApp({ connection: redis.url });
    const cases = [{ lease: undefined, mode: undefined, permits: 1 }, { minHold: 0 }, { lease: 1e12, wait: 0 }];
    for (const options of cases) expect(await locks.withLock('k', () => 'ran', options)).toBe('ran');
    expect(defineWith(Locked, { lease: 100, minHold: 50, maxHold: 50 })).not.toThrow();
  });

  it('are not mistaken for a missing function', async () => {
    const { locks } = await bootApp(RedisLockModule.forTesting());
    await expect(locks.withLock('k', { wait: 0 } as any)).rejects.toBeInstanceOf(LockUsageError);
  });
});

describe('module options', () => {
  it.each<[any, string]>([
    [{ prefix: 'a{b}:' }, 'prefix'],
    [{ prefix: 'a}' }, 'prefix'],
    [{ prefix: 7 }, 'prefix'],
    [{ replicas: -1 }, 'replicas'],
    [{ maxWaiters: 1.5 }, 'maxWaiters'],
    [{ drainTimeout: 'soon' }, 'drainTimeout'],
    [{ drainTimeout: '' }, 'drainTimeout'],
    ...['5x', 'x5', '-5', '5.5', '0x10'].map((text): [any, string] => [{ maxWaiters: text }, 'maxWaiters']),
    ...['untrue', 'falsey', '1'].map((text): [any, string] => [{ leaders: text }, 'leaders']),
    [{ host: 'redis' }, 'host'],
    [{ defaults: { lease: 99 } }, 'lease'],
    [{ defaults: { permits: 2 } }, 'permits'],
    [{ defaults: 5 }, 'defaults'],
  ])('%j stop the boot with an error that names %s', async (options, name) => {
    expectToName(await rejection(bootApp({ connection: redis.url, ...options })), [name]);
  });

  it.each([[true], [[]], [() => {}]])('do not take %p for a connection', async (connection: any) => {
    // In memory, so that a missed check cannot fall back to the default address.
    const boot = async () => bootApp(RedisLockModule.forTesting({ connection } as object));
    expectToName(await rejection(boot()), ['connection']);
  });

  it.each([
    ['a URL of another scheme', (port) => `http://:hunter2@127.0.0.1:${port}`],
    ['a URL that cannot be read', (port) => `redis://:hunter2@127.0.0.1:${port}x`],
    ["another client's options", (port) => ({ url: `redis://:hunter2@127.0.0.1:${port}`, host: '127.0.0.1', port })],
  ])('do not take %s for a connection, and keep its password out of the error', async (_, connection) => {
    const error = await rejection(bootApp({ connection: connection(redis.server.port) }));
    expectToName(error, ['connection']);
    expect(inspect(error)).not.toContain('hunter2');
  });

  it.each(['x5', '5x', 'untrue'])(
    'show the text %j as it was given, if it is neither a number nor a boolean',
    async (text) => {
      expect((await rejection(bootApp({ connection: redis.url, maxWaiters: text as never }))).message).toContain(text);
    },
  );

  it('take booleans as text', async () => {
    const { locks } = await bootApp(
      RedisLockModule.forTesting({ defaults: { wait: '0', reentrant: 'false' } as object }),
    );
    const nested = locks.withLock('k', () => locks.withLock('k', () => {}));
    await expect(nested).rejects.toMatchObject({ code: 'LOCK_BUSY' });
  });

  it('take numbers as text, as they come from the environment', async () => {
    const options: object = { maxWaiters: '5', drainTimeout: '50', replicas: '0', defaults: { lease: '60000' } };
    const { locks } = await bootApp({ connection: redis.url, ...options });
    const state = await locks.withLock('k', () => locks.inspect('k'));
    expect(state?.holders[0].expiresIn).toBeGreaterThan(50_000);
    expect(state?.holders[0].expiresIn).toBeLessThanOrEqual(60_000);
  });
});
