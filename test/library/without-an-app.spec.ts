import { inspect } from 'node:util';
import { describe, expect, it } from '@jest/globals';
import { createLocks, Locked, LockUsageError } from 'nestjs-locked';
import { bootApp, connect, logged, startRedis, useRedis } from '../support/apps.js';
import { hold } from '../support/waiting.js';
import { isTaken, letMistakesHappen } from './probes.js';

const redis = useRedis();

describe('createLocks', () => {
  it("shares an app's locks, takes the module's options, and ends with `await using`", async () => {
    const app = await bootApp({ connection: redis.url, prefix: 'shared:' });
    await hold(app.locks, 'theirs');
    const locks = createLocks({ connection: redis.url, prefix: 'shared:', defaults: { wait: 0 } });
    {
      await using _ = locks;
      await expect(locks.acquire('theirs')).rejects.toMatchObject({ code: 'LOCK_BUSY' });
      expect(await locks.withLock('mine', () => isTaken(app.locks, 'mine'), { wait: 10_000 })).toBe(true);
    }
    await expect(locks.acquire('mine')).rejects.toMatchObject({ code: 'LOCK_UNAVAILABLE' });
    await expect(locks.close()).resolves.toBeUndefined();
  });

  it('aborts `closing` and waits for its holders as it closes', async () => {
    const locks = createLocks({ connection: redis.url });
    const holder = await hold(locks, 'k');
    const closed = locks.close();
    await letMistakesHappen();
    expect([locks.closing.aborted, await holder.release()]).toEqual([true, 'done']);
    await closed;
  });

  it('connects at its first call, and serves no @Locked method', async () => {
    // prettier-ignore
    class Stock {
      @Locked('k') async deduct() {}
    }
    const { url } = await startRedis();
    await using locks = createLocks({ connection: url });
    await expect(new Stock().deduct()).rejects.toBeInstanceOf(LockUsageError);
    expect(await connect(url).info('clients')).toMatch(/^connected_clients:1\b/m);
    expect(await locks.withLock('k', () => 'ran')).toBe('ran');
  });

  it('refuses a bad option at once', () => {
    expect(() => createLocks({ connection: redis.url, maxWaiters: 0 })).toThrow(LockUsageError);
  });
});

it("locks in memory with connection: 'memory://', and warns once", async () => {
  const { locks } = await bootApp({ connection: 'memory://' });
  await hold(locks, 'k');
  expect(await isTaken(locks, 'k')).toBe(true);
  expect(logged).toEqual([{ level: 'warn', text: expect.stringContaining('one process only') }]);
});

it('shows nothing of the library, and no password, when a service is printed', async () => {
  // prettier-ignore
  class Stock {
    @Locked('k') async deduct() {}
  }
  const { port } = await startRedis({ config: ['requirepass made-up-secret'] });
  const connection = `redis://:made-up-secret@127.0.0.1:${port}`;
  const { app, locks } = await bootApp({ connection }, { providers: [Stock] });
  await app.get(Stock).deduct();
  await using standalone = createLocks({ connection });
  const printed = inspect([app.get(Stock), locks, standalone], { depth: null, showHidden: true, getters: true });
  expect(printed).toContain('Stock');
  expect(printed).not.toMatch(/made-up-secret|Locker|Store/);
});
