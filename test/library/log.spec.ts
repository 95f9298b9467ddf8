import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { type LockService, RedisLockModule } from 'nestjs-locked';
import { bootApp, logged } from '../support/apps.js';
import { rejection } from '../support/waiting.js';
import { together } from './probes.js';

const texts = () => logged.map(({ text }) => text);

describe('the log', () => {
  let locks: LockService;
  beforeEach(async () => {
    ({ locks } = await bootApp(RedisLockModule.forTesting()));
    jest.useFakeTimers();
  });
  afterEach(() => void jest.useRealTimers());

  const badKeepFor = { once: { keepFor: () => 0 } };
  let keys = 0;

  it.each([
    ['errors with this code', () => rejection(locks.withLock('k', 7 as never))],
    ['warnings of this kind', () => locks.withLock(`k${keys++}`, () => {}, badKeepFor)],
  ])('has five %s in ten seconds, and then says how many it left out', async (what, cause) => {
    await together(8, cause);
    await jest.advanceTimersByTimeAsync(9999);
    await cause();
    expect(texts()).toEqual(Array(5).fill(expect.not.stringContaining('earlier')));

    await jest.advanceTimersByTimeAsync(1);
    await together(2, cause);
    await jest.advanceTimersByTimeAsync(10_000);
    await cause();
    const plain = expect.not.stringContaining('earlier');
    expect(texts().slice(5)).toEqual([expect.stringContaining(` (4 earlier ${what} were not logged)`), plain, plain]);
  });

  it('limits each code by itself', async () => {
    await together(6, () => rejection(locks.withLock('k', 7 as never)));
    await rejection(locks.withLock('', () => {}));
    expect(texts().map((text) => text.split(':')[0])).toEqual([...Array(5).fill('LOCK_USAGE'), 'LOCK_KEY']);
  });

  it('limits the rate of the warnings that it gives once, when it has given a hundred', async () => {
    const callTwice = (index: number) =>
      together(2, () => locks.onOneInstance(`job-${index}`, () => {}, { window: 1000 }));
    await together(110, callTwice);
    expect(logged).toHaveLength(105);
  });
});
