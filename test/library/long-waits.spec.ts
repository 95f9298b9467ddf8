// The promises whose times are too long to wait for, or too exact for a real clock. They run in memory, under fake timers.
import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { type LockService, RedisLockModule } from 'nestjs-locked';
import { bootApp, logged, type ModuleOptions } from '../support/apps.js';
import { hold, rejection } from '../support/waiting.js';
import { messagesOn } from './messages.js';
import { together } from './probes.js';

const advance = (duration: number) => jest.advanceTimersByTimeAsync(duration);
const pause = (duration: number) => new Promise((resolve) => setTimeout(resolve, duration));
const gapsOf = (times: number[]) => times.slice(1).map((time, index) => Math.round(time - times[index]));

let close: () => Promise<void>;

async function boot(options?: ModuleOptions): Promise<LockService> {
  const app = await bootApp(RedisLockModule.forTesting({ ...options, drainTimeout: 0 }));
  close = app.close;
  jest.useFakeTimers();
  return app.locks;
}

describe('under fake timers', () => {
  afterEach(async () => {
    await Promise.all([close(), advance(1000)]);
    jest.useRealTimers();
  });

  describe('a leader', () => {
    it('waits twice as long after each error, up to 30 s, and starts over after 30 s as leader', async () => {
      const locks = await boot();
      const starts: number[] = [];
      const lasts = { 10: 29_000, 11: 30_000 };
      locks.lead('k', async () => {
        const duration = lasts[starts.push(performance.now())];
        if (duration) await pause(duration);
        throw new Error('It fails.');
      });
      await advance(182_000);
      const doubling = [250, 500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000];
      expect(gapsOf(starts)).toEqual([...doubling, 29_000 + 30_000, 30_000 + 250, 500]);
    });

    it.each([
      ['an error of its own after the stop', () => new Error('It fails.'), true, 1],
      ['an AbortError before any stop', () => AbortSignal.abort().reason, false, 1],
      ['an AbortError after the stop', () => AbortSignal.abort().reason, true, 0],
    ])('logs %s only if that is a failure', async (_, error, stops, lines) => {
      const locks = await boot();
      const leadership = locks.lead('k', () => pause(100).then(() => Promise.reject(error())));
      await advance(50);
      if (stops) void leadership.stop();
      await advance(100);
      expect(logged).toHaveLength(lines);
    });

    it("is bound by neither the module's wait nor its maxHold", async () => {
      const locks = await boot({ defaults: { wait: 100, maxHold: 200 } });
      const busy = messagesOn('busy');
      const holder = await hold(locks, 'k', { maxHold: Infinity });
      const method = jest.fn();
      const leadership = locks.lead('k', method);
      await advance(5000);
      await holder.release();
      await advance(5000);
      expect([leadership.isLeader, method.mock.calls.length, busy]).toEqual([true, 1, []]);
    });
  });

  describe('a partition', () => {
    it('has stopped only when its methods have ended', async () => {
      const locks = await boot();
      const events: string[] = [];
      const partition = locks.partition('k', ['a'], () => pause(5000).then(() => events.push('ended')));
      await advance(2000);
      void partition.stop().then(() => events.push('stopped'));
      await advance(4000);
      expect(events).toEqual(['ended', 'stopped']);
    });

    it('reads its ids again 10 s after they have been returned, and drops duplicates', async () => {
      const locks = await boot();
      const [readings, runs]: [number[], string[]] = [[], []];
      const ids = () => (readings.push(performance.now()), pause(500).then(() => ['a', 'a']));
      locks.partition('k', ids, (id) => runs.push(id));
      await advance(22_000);
      expect([gapsOf(readings), runs]).toEqual([[10_500, 10_500], ['a']]);
    });
  });

  describe('deadlock detection', () => {
    const holdAndWant = (locks: LockService, held: string, wanted: string[]) => {
      const want = (key: string) => locks.withLock(key, () => 'ran', { wait: 8000 }).catch((error) => error.code);
      return locks.withLock(held, () => pause(10).then(() => Promise.all(wanted.map(want))));
    };

    it('shows 32 of the keys for which a holder has waited a second', async () => {
      const locks = await boot();
      const keys = Array.from({ length: 40 }, (_, index) => `key-${index}`);
      await hold(locks, keys);
      void holdAndWant(locks, 'k', keys);
      const shown = async () => (await locks.inspect('k'))!.holders[0].waitingFor;
      await advance(1000);
      expect(await shown()).toEqual([]);
      await advance(500);
      expect(await shown()).toEqual(keys.slice(0, 32));
    });

    it.each([
      ['a', 'b'],
      ['b', 'a'],
    ])('ends the wait of the newest holder within 3 s, if %s is taken before %s', async (first, second) => {
      const locks = await boot({ onDeadlock: 'fail' });
      const outcomes: unknown[] = [];
      void holdAndWant(locks, first, [second]).then((outcome) => (outcomes[0] = outcome));
      await advance(1);
      void holdAndWant(locks, second, [first]).then((outcome) => (outcomes[1] = outcome));
      await advance(3000);
      expect(outcomes).toEqual([['ran'], ['LOCK_BUSY']]);
    });

    it('logs five deadlocks in ten seconds, and publishes them all', async () => {
      const locks = await boot();
      const found = messagesOn('deadlock');
      void together(7, (i) =>
        Promise.all([holdAndWant(locks, `a${i}`, [`b${i}`]), holdAndWant(locks, `b${i}`, [`a${i}`])]),
      );
      await advance(3000);
      expect([found.length, logged.length]).toEqual([7, 5]);
    });
  });

  describe('the memory store', () => {
    it('takes its fences from the clock, so that they also rise from one app to the next', async () => {
      const locks = await boot();
      expect(await locks.withLock('k', ({ fence }) => fence)).toBeGreaterThanOrEqual(Date.now() * 1000);
    });

    it('keeps holders and results while it drops thousands of keys that have expired', async () => {
      const locks = await boot();
      await hold(locks, 'held');
      await locks.withLock('result', () => 'first', { once: true });
      for (const round of [1, 2]) {
        await together(3000, (index) => locks.withLock(`${round}:${index}`, () => {}, { minHold: 100 }));
        await advance(200);
      }
      expect(await locks.tryAcquire('held')).toBeNull();
      expect(await locks.withLock('result', () => 'second', { once: true })).toBe('first');
    });
  });

  describe('a token', () => {
    it('lasts until a minHold that ends after its ttl, which does not outlast a release', async () => {
      const locks = await boot();
      const detached = async (key: string) => (await locks.acquire(key, { minHold: 5000 })).detach(1000);
      const [, released] = [await detached('expires'), await detached('released')];
      await advance(4000);
      expect(await locks.release(released)).toBe(true);
      expect([await locks.inspect('expires'), await locks.inspect('released')]).toEqual([expect.anything(), null]);
      await advance(1100);
      expect(await locks.inspect('expires')).toBeNull();
    });
  });

  describe('a rate', () => {
    it('turns away more waiters than maxWaiters', async () => {
      const locks = await boot({ maxWaiters: 2 });
      const call = () => locks.rateLimit('k', { limit: 1, per: 1000 }).catch((error) => error.code);
      await call();
      await advance(1);
      const outcomes = together(3, call);
      await advance(3000);
      expect(await outcomes).toEqual([true, true, 'LOCK_BUSY']);
    });

    it('remembers a start for 1% longer than its span', async () => {
      const locks = await boot();
      const call = () => locks.rateLimit('k', { limit: 1, per: 100_000, wait: 0 });
      await call();
      await advance(100_990);
      expect(await rejection(call())).toMatchObject({ code: 'LOCK_BUSY' });
      await advance(20);
      expect(await call()).toBe(true);
    });
  });
});
