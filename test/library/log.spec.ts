import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { type LockService, LockUnavailableError, RedisLockModule } from 'nestjs-locked';
import { LockLog } from '../../libs/redis-lock/src/log.js';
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

describe('a line of the log', () => {
  beforeEach(() => bootApp(RedisLockModule.forTesting()));

  it('has the code, the key, the message and the cause of an error', () => {
    const log = new LockLog();
    log.report(new LockUnavailableError('k', 'it is down', new Error('ECONNREFUSED')));
    log.report(new LockUnavailableError(undefined, 'it is down', new Error('')));
    expect(texts()).toEqual([
      'LOCK_UNAVAILABLE on "k": Locks are unavailable: it is down. Cause: ECONNREFUSED undefined RedisLock',
      'LOCK_UNAVAILABLE: Locks are unavailable: it is down. undefined RedisLock',
    ]);
  });

  it('shows each character that could break it or turn it round as an escape', () => {
    new LockLog('Locks').warn('é\n\u202e\u2028\u2029\u{e0001}锁');
    expect(texts()).toEqual(['é\\u{a}\\u{202e}\\u{2028}\\u{2029}\\u{e0001}锁 Locks']);
  });

  it("keeps the lines of a failure's stack, and escapes what is in them", () => {
    new LockLog('Locks').failure('It failed:\n', Object.assign(new Error(), { stack: 'Error: \u001b\n    at work' }));
    expect(logged).toEqual([
      { level: 'error', text: expect.stringContaining('It failed:\\u{a} Error: \\u{1b}\n    at work') },
    ]);
  });
});
