// The way a user's unit test looks: a testing module that is compiled, perhaps never initialised, under fake timers.
import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { Test } from '@nestjs/testing';
import { currentLock, Locked, LockService, RedisLockModule } from 'nestjs-locked';
import { contend, hold } from '../support/waiting.js';
import { expectRising, isTaken, together } from './probes.js';

class Reports {
  @Locked('report')
  async build(duration: number) {
    await new Promise((resolve) => setTimeout(resolve, duration));
    return currentLock().fence;
  }
}

async function compile() {
  const module = await Test.createTestingModule({
    imports: [RedisLockModule.forTesting()],
    providers: [Reports],
  }).compile();
  module.useLogger(false);
  return { module, locks: module.get(LockService), reports: module.get(Reports) };
}

const advance = (duration: number) => jest.advanceTimersByTimeAsync(duration);

/** Follows a promise without waiting for it. */
function follow(promise: Promise<unknown>): { outcome: unknown } {
  const followed: { outcome: unknown } = { outcome: 'pending' };
  promise.then(
    (value) => (followed.outcome = value),
    (error) => (followed.outcome = error.code),
  );
  return followed;
}

describe('forTesting() under fake timers', () => {
  beforeEach(() => void jest.useFakeTimers());
  afterEach(() => void jest.useRealTimers());

  it('takes, hands over and fences without the clock moving, and leaves no timer', async () => {
    const { module, locks } = await compile();
    const fences: number[] = [];
    await together(200, (index) => locks.withLock('k', ({ fence }) => fences.push(fence), { fair: index % 7 === 0 }));
    expectRising(fences);
    await module.close();
    expect(jest.getTimerCount()).toBe(0);
  });

  it('ends the default wait after 10 s, to the millisecond', async () => {
    const { locks } = await compile();
    await hold(locks, 'k');
    const waiters = [false, true].map((fair) => follow(contend(locks, 'k', { fair }).entered));
    await advance(9999);
    expect(waiters).toEqual(Array(2).fill({ outcome: 'pending' }));
    await advance(2);
    expect(waiters).toEqual(Array(2).fill({ outcome: 'LOCK_BUSY' }));
  });

  it('renews a lease through ten minutes of work', async () => {
    const { locks, reports } = await compile();
    const build = follow(reports.build(600_000));
    await advance(599_000);
    expect([await isTaken(locks, 'report'), build.outcome]).toEqual([true, 'pending']);
    await advance(1001);
    expect([await isTaken(locks, 'report'), build.outcome]).toEqual([false, expect.any(Number)]);
  });

  it('keeps a lock while the clock is advanced without awaiting', async () => {
    const { locks } = await compile();
    const holder = await hold(locks, 'k');
    jest.advanceTimersByTime(60_000);
    expect(await isTaken(locks, 'k')).toBe(true);
    expect(await holder.release()).toBe('done');
  });

  it('follows the fake clock for minHold and maxHold', async () => {
    const { locks } = await compile();
    await locks.withLock('short', () => {}, { minHold: 30_000 });
    const { lock } = await hold(locks, 'hung', { maxHold: 30_000 });
    await advance(29_999);
    expect([await isTaken(locks, 'short'), lock.signal.aborted]).toEqual([true, false]);
    await advance(2);
    expect([await isTaken(locks, 'short'), lock.signal.aborted]).toEqual([false, true]);
    const next = contend(locks, 'hung', { wait: Infinity });
    await advance(11_000);
    expect(next.lock?.fence).toBeGreaterThan(lock.fence);
  });

  it('ignores a wall clock that is set back or forward', async () => {
    const { locks } = await compile();
    const fences: number[] = [];
    for (const now of ['2040-01-01', '2001-01-01']) {
      const holder = await hold(locks, 'k');
      jest.setSystemTime(new Date(now));
      expect(await isTaken(locks, 'k')).toBe(true);
      expect(await holder.release()).toBe('done');
      fences.push(holder.lock.fence, await locks.withLock('k', ({ fence }) => fence));
    }
    expectRising(fences);
  });

  it('drains for 10 s by default', async () => {
    const { module, locks } = await compile();
    const { lock } = await hold(locks, 'k');
    const closing = follow(module.close());
    await advance(9999);
    expect([closing.outcome, lock.signal.aborted]).toEqual(['pending', false]);
    await advance(2);
    expect([closing.outcome, lock.signal.aborted]).toEqual([undefined, true]);
  });

  it('queues 10,000 waiters by default, and refuses one more', async () => {
    const { locks } = await compile();
    const holder = await hold(locks, 'k');
    const queued = together(10_000, () => locks.withLock('k', () => 'ran'));
    await expect(locks.withLock('k', () => 'ran')).rejects.toMatchObject({ code: 'LOCK_BUSY' });
    await holder.release();
    expect(new Set(await queued)).toEqual(new Set(['ran']));
  });
});
