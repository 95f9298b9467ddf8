import { getEventListeners } from 'node:events';
import { describe, expect, it } from '@jest/globals';
import type { Environment } from './environment.js';
import { backoff, pause, retry } from './retry.js';
import { FIRST_RETRY_MS, LONGEST_RETRY_MS } from './timing.js';

/** Its timers ring at once, and move its clock. */
function hurriedEnvironment() {
  const timers: { ms: number; keepsAlive?: boolean }[] = [];
  let now = 0;
  const setTimer = (ms: number, ring: () => void) => {
    const timer: (typeof timers)[number] = { ms };
    timers.push(timer);
    queueMicrotask(() => ((now += ms), ring()));
    return { cancel() {}, keepAlive: (needed: boolean) => void (timer.keepsAlive = needed) };
  };
  return { timers, env: { now: () => now, setTimer } as unknown as Environment };
}

it('doubles a pause up to the longest', () => {
  expect([0, 1, 2, 3, 2000].map((failures) => backoff(failures, 10, 50))).toEqual([10, 20, 40, 50, 50]);
  expect([backoff(0), backoff(99)]).toEqual([FIRST_RETRY_MS, LONGEST_RETRY_MS]);
});

it('sets no timer for a pause whose signal has aborted', async () => {
  const { env, timers } = hurriedEnvironment();
  await pause(env, 10, AbortSignal.abort());
  expect(timers).toEqual([]);
});

it('leaves no listener on the signal of a pause, and keeps the process alive for it', async () => {
  const { env, timers } = hurriedEnvironment();
  const { signal } = new AbortController();
  await pause(env, 10, signal);
  expect([getEventListeners(signal, 'abort'), timers]).toEqual([[], [{ ms: 10, keepsAlive: true }]]);
});

describe('retry', () => {
  const counting = (): (() => Promise<number>) => {
    let attempts = 0;
    return async () => ++attempts;
  };

  it('stops at the first outcome that will do, and keeps the process alive meanwhile', async () => {
    const { env, timers } = hurriedEnvironment();
    expect(await retry(env, counting(), { shouldRetry: (attempt) => attempt < 3, until: Infinity })).toBe(3);
    expect(timers).toEqual([0, 1].map((failures) => ({ ms: backoff(failures), keepsAlive: true })));
  });

  it('makes its last attempt just as the time is up', async () => {
    const { env, timers } = hurriedEnvironment();
    const plan = { shouldRetry: () => true, until: FIRST_RETRY_MS + 1, keepsAlive: false };
    expect(await retry(env, counting(), plan)).toBe(3);
    expect(timers).toEqual([FIRST_RETRY_MS, 1].map((ms) => ({ ms, keepsAlive: false })));
  });

  it('makes no attempt after its signal has aborted', async () => {
    const plan = { shouldRetry: () => true, until: Infinity, signal: AbortSignal.abort() };
    expect(await retry(hurriedEnvironment().env, counting(), plan)).toBe(1);
  });
});
