import { describe, expect, it, jest } from '@jest/globals';
import { Locked, LockUsageError, RedisLockModule } from 'nestjs-locked';
import { useTestLocks } from 'nestjs-locked/testing';
import { afterTest, bootApp, connect, logged, useRedis } from '../support/apps.js';
import { rejection } from '../support/waiting.js';

const redis = useRedis();
const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];

/** What is left of `total` a moment after it began to run out. */
function expectNearly(left: number | undefined, total: number): void {
  expect(left).toBeGreaterThan(total - MINUTE);
  expect(left).toBeLessThanOrEqual(total + 1);
}

const expiresIn = async (locks, key: string) => (await locks.inspect(key))?.holders[0].expiresIn;

describe('a duration as text', () => {
  it('is converted to milliseconds in every option of a lock', async () => {
    const locks = useTestLocks();
    afterTest(() => locks.restore());
    class Subject {
      @Locked('a', { wait: '250ms', lease: '30s', minHold: '0m', maxHold: '2h' })
      async fixed() {}

      @Locked('b', () => ({ wait: '5m', maxHold: '1d' }))
      async chosen() {}
    }
    await new Subject().fixed();
    await new Subject().chosen();

    expect(locks.calls.map(({ options }) => options)).toMatchObject([
      { wait: 250, lease: 30_000, minHold: 0, maxHold: 2 * HOUR },
      { wait: 5 * MINUTE, maxHold: DAY },
    ]);
  });

  it("works in the module's options, with the spaces that an environment variable may have", async () => {
    const options: object = { drainTimeout: '1ms', defaults: { lease: ' 2h\r' } };
    const { locks, close } = await bootApp({ connection: redis.url, ...options });
    const handle = await locks.acquire('module');
    expectNearly(await expiresIn(locks, 'module'), 2 * HOUR);

    await close();
    expect(handle.signal.aborted).toBe(true);
  });

  it('works for a leader, and for detach, extend and resume', async () => {
    const { locks } = await bootApp({ connection: redis.url });
    const token = await (await locks.acquire('job')).detach('10m');
    expectNearly(await expiresIn(locks, 'job'), 10 * MINUTE);
    await locks.extend(token, '3d');
    expectNearly(await expiresIn(locks, 'job'), 3 * DAY);
    const resumed = await locks.resume(token, { lease: '1h', maxHold: '2h' });
    expectNearly(await expiresIn(locks, 'job'), HOUR);
    await resumed.release();

    await new Promise((elected) => locks.lead('leader', elected, { lease: '5m' }));
    expectNearly(await expiresIn(locks, 'leader'), 5 * MINUTE);
  });

  it('may be zero where only zero is allowed', async () => {
    const { locks } = await bootApp(RedisLockModule.forTesting());
    await (await locks.tryAcquire('k', { wait: '0s' } as object))!.release();
    await expect(locks.tryAcquire('k', { wait: '1s' } as object)).rejects.toThrow(/"wait" must be 0/);
  });

  it.each(['1M', '5S', '1.5s', '-1s', '+1s', '1e3s', '5 s', ' 5s', '5s\n', '1m30s', '1w', 's', '', '5000', '٥s'])(
    'is refused as %j, with the forms that work',
    async (text: any) => {
      const { locks } = await bootApp(RedisLockModule.forTesting());
      const handle = await locks.acquire('held');
      const attempts = [
        locks.withLock('k', () => {}, { wait: text }),
        locks.withLock('k', () => {}, { once: { keepFor: text } }),
        handle.detach(text),
      ];
      for (const error of await Promise.all(attempts.map((attempt) => rejection(attempt)))) {
        expect(error).toBeInstanceOf(LockUsageError);
        expect(error.message).toContain(`('500ms', '30s', '5m', '2h', '1d')`);
      }
      await handle.release();
    },
  );

  it.each<[any, RegExp]>([
    [{ lease: '99ms' }, /"lease" must be .* from 100 /],
    [{ lease: '11575d' }, /"lease" must be/],
    [{ wait: `${'9'.repeat(400)}s` }, /"wait" must be/],
    [{ maxHold: '0s' }, /"maxHold" must be/],
    [{ once: { keepFor: '999ms' } }, /"keepFor" must be/],
    [{ minHold: '10m', maxHold: '9s' }, /"minHold" \(600000\) cannot exceed "maxHold" \(9000\)/],
  ])('has the bounds of a number (case %#)', async (options, message) => {
    const { locks } = await bootApp(RedisLockModule.forTesting());
    await expect(locks.withLock('k', () => {}, options)).rejects.toThrow(message);
  });
});

describe('once', () => {
  async function keptFor(key: string): Promise<number> {
    const client = connect(redis.url);
    const [resultKey] = await client.keys(`*:result:${key}`);
    return client.pttl(resultKey);
  }

  it('keeps a result for as long as `keepFor` says, which may depend on the result', async () => {
    const { locks } = await bootApp({ connection: redis.url });
    const keepFor = (result: string) => (result === 'final' ? '7d' : 5 * MINUTE);
    await locks.withLock('final', () => 'final', { once: { keepFor } });
    await locks.withLock('draft', () => 'draft', { once: { keepFor } });
    await locks.withLock('text', () => {}, { once: { keepFor: '2h' } });
    await locks.withLock('default', () => {}, { once: true });

    expectNearly(await keptFor('final'), 7 * DAY);
    expectNearly(await keptFor('draft'), 5 * MINUTE);
    expectNearly(await keptFor('text'), 2 * HOUR);
    expectNearly(await keptFor('default'), DAY);
  });

  it.each<any>([999, '1M', undefined, { password: 'hunter2' }])(
    'does not run again if `keepFor` returns %p, and logs why',
    async (returned) => {
      const { locks } = await bootApp({ connection: redis.url, prefix: `${typeof returned}:` });
      const method = jest.fn(() => 'paid');
      const call = () => locks.withLock('k', method, { once: { keepFor: () => returned } });

      expect([await call(), await call()]).toEqual(['paid', 'paid']);
      expect(method).toHaveBeenCalledTimes(1);
      expect(logged).toMatchObject([{ text: expect.stringContaining('"once.keepFor" must return a whole number') }]);
      expect(logged[0].text).not.toContain('hunter2');
    },
  );

  it('keeps the result for 24 hours if `keepFor` throws', async () => {
    const { locks } = await bootApp({ connection: redis.url });
    const keepFor = (): never => {
      throw new Error('no expiresIn');
    };
    expect(await locks.withLock('throwing', () => 'paid', { once: { keepFor } })).toBe('paid');
    expectNearly(await keptFor('throwing'), DAY);
    expect(logged).toMatchObject([{ text: expect.stringMatching(/24 hours.*no expiresIn/) }]);
  });

  it.each(['report', ''])('shares a result between entry points with the fixed fingerprint %j', async (fingerprint) => {
    class Reports {
      @Locked('report', { once: { fingerprint } })
      async build() {
        return 'first';
      }
    }
    const { app, locks } = await bootApp(
      { connection: redis.url, prefix: `${fingerprint}:` },
      { providers: [Reports] },
    );
    await app.get(Reports).build();

    expect(await locks.withLock('report', () => 'second', { once: { fingerprint } })).toBe('first');
    const other = locks.withLock('report', () => 'third', { once: { fingerprint: 'other' } });
    await expect(other).rejects.toMatchObject({ code: 'LOCK_MISMATCH' });
  });
});
