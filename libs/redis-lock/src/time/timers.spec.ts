// The two kinds of time: the machine's, which no test runner can fake, and the memory store's, which follows the fakes.
import { AsyncLocalStorage } from 'node:async_hooks';
import os from 'node:os';
import timers from 'node:timers';
import { afterEach, describe, expect, it, jest } from '@jest/globals';
import type { Environment } from './environment.js';
import { realProcess } from './outside.js';
import { setRealTimer } from './real-timers.js';
import { systemEnvironment } from './system-environment.js';
import { testableEnvironment } from './testable-environment.js';

afterEach(() => {
  jest.useRealTimers();
  jest.restoreAllMocks();
});

type SetTimer = Environment['setTimer'];
const timersOf = (env: Environment): SetTimer => env.setTimer.bind(env);

/** Loads the real timers anew, in a process whose `setTimeout` a test runner has replaced already. */
async function loadedAfter(fake: object): Promise<SetTimer> {
  const { setTimeout } = timers;
  timers.setTimeout = fake as never;
  jest.resetModules();
  return (await import('./real-timers.js').finally(() => (timers.setTimeout = setTimeout))).setRealTimer;
}

/** How many timers and ports keep the process alive. */
const keepers = () =>
  realProcess.getActiveResourcesInfo().filter((kind) => /^(Timeout|MessagePort)$/.test(kind)).length;
const sleep = (ms: number) => new Promise((resolve) => setRealTimer(ms, () => resolve(undefined)).keepAlive(true));

describe.each<[string, () => Promise<SetTimer>]>([
  ['of the machine', async () => timersOf(systemEnvironment())],
  ['of the memory store', async () => timersOf(testableEnvironment())],
  ["that is loaded under Vitest's fakes", () => loadedAfter(Object.assign(function setTimeout() {}, { clock: {} }))],
  ['that is loaded under the fakes of node:test', () => loadedAfter(function fake() {})],
])('a timer %s', (_, load) => {
  it('rings once, after its time and outside the async context that set it, unless it is cancelled', async () => {
    const setTimer = await load();
    const context = new AsyncLocalStorage<string>();
    const rang: unknown[] = [];
    setTimer(1, () => rang.push('cancelled')).cancel();
    await new Promise((resolve) => {
      context.run('caller', () => setTimer(0, () => rang.push(context.getStore() ?? 'outside')));
      setTimer(30, () => resolve(rang.push('later'))).keepAlive(true);
    });
    expect(rang).toEqual(['outside', 'later']);
  });

  it('keeps the process alive only when it is asked to', async () => {
    const setTimer = await load();
    const before = keepers();
    const timer = setTimer(60_000, () => {});
    const added = [keepers() - before];
    timer.keepAlive(true);
    timer.keepAlive(true);
    added.push(keepers() - before);
    timer.cancel();
    expect(added).toEqual([0, 1]);
    // A port takes a moment to close.
    while (keepers() > before) await sleep(1).then(() => new Promise((resolve) => timers.setImmediate(resolve)));
  });
});

describe('the time of the machine', () => {
  it("lets the ticks run that Jest's fakes hold back, which ioredis needs to find a server", async () => {
    jest.useFakeTimers();
    systemEnvironment()
      .setTimer(60_000, () => {})
      .cancel();
    const ticks: number[] = [];
    for (const tick of [1, 2]) await new Promise((resolve) => process.nextTick(() => resolve(ticks.push(tick))));
    expect(ticks).toEqual([1, 2]);
  });

  it('counts a suspension, and says so after the reading that found it', async () => {
    const uptime = jest.spyOn(os, 'uptime').mockReturnValue(100.01);
    const woke = jest.fn();
    const env = systemEnvironment(woke);
    const before = env.now();
    uptime.mockReturnValue(3700.01);
    jest.spyOn(Date, 'now').mockReturnValue(Date.now() + 3_600_000);
    expect([Math.round((env.now() - before) / 60_000), woke.mock.calls.length]).toEqual([60, 0]);
    await sleep(1);
    expect(woke).toHaveBeenCalledTimes(1);
  });
});

describe('the time of the memory store', () => {
  it('goes on where it was when fake timers come and go, and so do its timers', () => {
    jest.useFakeTimers();
    const env = testableEnvironment();
    const [ring, cancelled] = [jest.fn(), jest.fn()];
    env.setTimer(1000, ring);
    env.setTimer(1000, cancelled).cancel();
    jest.advanceTimersByTime(400);
    expect(env.now()).toBe(400);

    jest.useRealTimers().useFakeTimers();
    expect([env.now(), jest.getTimerCount()]).toEqual([400, 1]);
    jest.advanceTimersByTime(599);
    expect(ring).not.toHaveBeenCalled();
    jest.advanceTimersByTime(1);
    expect([env.now(), ring.mock.calls.length, cancelled.mock.calls.length]).toEqual([1000, 1, 0]);

    jest.useRealTimers().useFakeTimers();
    expect([env.now(), jest.getTimerCount()]).toEqual([1000, 0]);
  });

  it('clears the real timer that a fake one replaces', () => {
    const env = testableEnvironment();
    env.setTimer(60_000, () => {}).keepAlive(true);
    const before = keepers();
    jest.useFakeTimers();
    env.now();
    expect(keepers()).toBe(before - 1);
  });

  it.each([
    [2, 0],
    [3, 3],
  ])('takes a timer that rings %i ms early for a faked one only beyond what real ones do', (early, movedTo) => {
    jest.useFakeTimers({ doNotFake: ['performance'] });
    const clock = jest.spyOn(performance, 'now').mockReturnValue(0);
    const env = testableEnvironment();
    env.setTimer(early, () => {});
    jest.advanceTimersByTime(early);
    expect(env.now()).toBe(movedTo);
    clock.mockReturnValue(-100);
    expect(env.now()).toBe(movedTo);
  });

  it('works with fake timers that are plain numbers, as under jsdom', () => {
    jest.spyOn(globalThis, 'setTimeout').mockReturnValue(7 as never);
    const timer = testableEnvironment().setTimer(10, () => {});
    expect(() => timer.keepAlive(true)).not.toThrow();
  });
});
