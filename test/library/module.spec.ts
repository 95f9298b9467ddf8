import { join } from 'node:path';
import { describe, expect, it } from '@jest/globals';
import { Injectable, Module } from '@nestjs/common';
import { LockService, LockUsageError, RedisLockModule } from 'nestjs-locked';
import { bootApp, connect, type LockSetup, logged, startRedis, useRedis } from '../support/apps.js';
import { contend, hold, rejection, until, untilWaiting } from '../support/waiting.js';
import { collect, isTaken } from './probes.js';

const PASSWORD = 'p@ss/word';
const redis = useRedis();

/** Holds a key in one replica, queues for it in another, and gives the Redis keys that `observer` saw meanwhile. */
async function handOver(setup: () => LockSetup, observer): Promise<string[]> {
  const [one, two] = [await bootApp(setup()), await bootApp(setup())];
  const holder = await hold(one.locks, 'k');
  const next = contend(two.locks, 'k');
  await untilWaiting(one.locks, 'k', 1);
  const keys = await observer.keys('*:k');
  expect(await collect(two.locks.list('k'))).toMatchObject([{ key: 'k', holders: [{ fence: holder.lock.fence }] }]);
  await holder.release();
  expect((await next.entered).fence).toBeGreaterThan(holder.lock.fence);
  expect(await next.release()).toBe('done');
  await Promise.all([one.close(), two.close()]);
  expect(logged).toEqual([]);
  return keys;
}

const bothKeys = (prefix: string) => Array(2).fill(expect.stringMatching(`^${prefix}\\{`));

describe('connection', () => {
  it.each([
    ['a URL', (port) => `redis://127.0.0.1:${port}`, 0],
    ['a URL with a database', (port) => `redis://127.0.0.1:${port}/3`, 3],
    ['a URL with a query', (port) => `redis://127.0.0.1:${port}?db=4&family=4`, 4],
    ['a URL without a scheme', (port) => `//127.0.0.1:${port}/5`, 5],
    ['host:port', (port) => `127.0.0.1:${port}`, 0],
    ['options', (port) => ({ host: '127.0.0.1', port, db: 6 }), 6],
    ['options with text for numbers', (port) => ({ host: '127.0.0.1', port: String(port), db: '7' }), 7],
  ])('may be %s', async (_, connection: any, db) => {
    const keys = await handOver(() => ({ connection: connection(redis.server.port) }), connect(redis.url, { db }));
    expect(keys).toEqual(bothKeys('lock:'));
  });

  it('may be a URL with a password or a user, or the path of a socket', async () => {
    const config = [`requirepass ${PASSWORD}`, 'user app on >secret ~* &* +@all', 'unixsocket redis.sock'];
    const { port, url, folder } = await startRedis({ config });
    const password = encodeURIComponent(PASSWORD);
    const observer = connect(url, { password: PASSWORD });
    for (const connection of [
      `redis://:${password}@127.0.0.1:${port}`,
      `redis://app:secret@127.0.0.1:${port}`,
      `${join(folder, 'redis.sock')}?password=${password}`,
    ]) {
      expect(await handOver(() => ({ connection }), observer)).toEqual(bothKeys('lock:'));
    }
  });

  it.each([
    [{}, 'lock:'],
    [{ keyPrefix: 'app:', db: 2 }, 'app:lock:'],
    [{ stringNumbers: true, enableOfflineQueue: false, enableAutoPipelining: true }, 'lock:'],
  ])("may be the app's client with %j, which is left as it was", async (options: any, prefix) => {
    const connection = connect(redis.url, options);
    await until(() => connection.status === 'ready');
    const state = async () => [{ ...connection.options }, connection.eventNames(), await connection.client('ID')];
    const before = await state();
    expect(await handOver(() => ({ connection }), connect(redis.url, { db: options.db }))).toEqual(bothKeys(prefix));
    expect(await state()).toEqual(before);
  });

  it("does not connect the app's lazy client", async () => {
    const connection = connect(redis.url, { lazyConnect: true });
    expect(await handOver(() => ({ connection }), connect(redis.url))).toEqual(bothKeys('lock:'));
    expect(connection.status).toBe('wait');
  });
});

describe('forRootAsync', () => {
  @Injectable()
  class Settings {
    readonly url = redis.url;

    async create() {
      return { connection: this.url, prefix: 'async:' };
    }
  }
  @Module({ providers: [Settings], exports: [Settings] })
  class SettingsModule {}
  const imports = [SettingsModule];

  it.each([
    ['useFactory', { imports, inject: [Settings], useFactory: (settings: Settings) => settings.create() }],
    ['useClass', { useClass: Settings }],
    ['useExisting', { imports, useExisting: Settings }],
  ])('takes its options from %s', async (_, recipe) => {
    expect(await handOver(() => RedisLockModule.forRootAsync(recipe), connect(redis.url))).toEqual(bothKeys('async:'));
  });

  it('stops the boot when the factory gives a bad option', async () => {
    const setup = RedisLockModule.forRootAsync({ useFactory: () => ({ connection: redis.url, maxWaiters: -1 }) });
    await expect(bootApp(setup)).rejects.toThrow(/maxWaiters/);
  });
});

describe('the module', () => {
  it.each([
    ['forRoot', () => RedisLockModule.forRoot({ connection: redis.url })],
    ['forRootAsync', () => RedisLockModule.forRootAsync({ useFactory: () => ({ connection: redis.url }) })],
    ['forTesting', () => RedisLockModule.forTesting()],
  ])('from %s is global', async (_, setup) => {
    @Module({ providers: [{ provide: 'injected', inject: [LockService], useFactory: (locks) => locks }] })
    class FeatureModule {}
    const { app, locks } = await bootApp(setup(), { imports: [FeatureModule] });
    expect(app.get('injected')).toBe(locks);
  });

  it('keeps apps with different prefixes apart, even when one prefix is a pattern for the other', async () => {
    const one = await bootApp({ connection: redis.url, prefix: 'a*' });
    const two = await bootApp({ connection: redis.url, prefix: 'ab' });
    await hold(one.locks, 'mine');
    await hold(two.locks, 'theirs');
    expect(await isTaken(two.locks, 'mine')).toBe(false);
    expect(await collect(one.locks.list())).toMatchObject([{ key: 'mine' }]);
  });

  it('from forTesting never connects, and gives each app a store of its own', async () => {
    const server = await startRedis();
    const setup = RedisLockModule.forTesting({ connection: server.url, prefix: 'test:' } as object);
    const [one, two] = [await bootApp(setup), await bootApp(setup)];
    await hold(one.locks, 'k');
    expect([await isTaken(one.locks, 'k'), await isTaken(two.locks, 'k')]).toEqual([true, false]);
    expect(await connect(server.url).info('clients')).toMatch(/^connected_clients:1\b/m);
  });

  it('applies its defaults to every lock, unless a call says otherwise', async () => {
    const defaults = { wait: 0, lease: 60_000, maxHold: 500, reentrant: false };
    const { locks } = await bootApp({ connection: redis.url, defaults });
    const nested = (options) => locks.withLock('k', () => locks.withLock('k', () => 'entered', options), options);
    expect(await rejection(nested({ wait: undefined, reentrant: undefined }))).toMatchObject({ code: 'LOCK_BUSY' });
    expect(await nested({ reentrant: true })).toBe('entered');
    const [unlimited, limited] = [await hold(locks, 'a', { maxHold: Infinity }), await hold(locks, 'b')];
    expect((await locks.inspect('b'))?.holders[0].expiresIn).toBeGreaterThan(50_000);
    await until(() => limited.lock.signal.aborted);
    expect(await unlimited.release()).toBe('done');
    await expect(contend(locks, 'c', { minHold: 501 }).entered).rejects.toBeInstanceOf(LockUsageError);
  });
});
