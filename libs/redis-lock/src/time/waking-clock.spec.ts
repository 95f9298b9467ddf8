import { expect, it, jest } from '@jest/globals';
import { wakingClock } from './waking-clock.js';

/** A machine whose uptime moves in steps of `step` ms. */
function machine(step: number) {
  const time = { monotonic: 100, wall: 1e12, uptime: 5_000_990 };
  const uptime = jest.fn(() => time.uptime - (time.uptime % step));
  const woke = jest.fn();
  const now = wakingClock({ monotonic: () => time.monotonic, wall: () => time.wall, uptime }, woke);
  const pass = (ms: number, ...clocks: (keyof typeof time)[]) => clocks.forEach((clock) => (time[clock] += ms));
  return { now, pass, woke, uptime };
}

it.each([10, 1000])('counts each suspension once, and never too little, with an uptime in steps of %d', (step) => {
  const { now, pass, woke } = machine(step);
  for (let count = 1; count <= 3; count++) {
    const before = now();
    pass(60_005, 'wall', 'uptime');
    expect(now() - before).toBeGreaterThanOrEqual(60_005);
    expect(now() - before).toBeLessThanOrEqual(60_025 + 2 * step);
    expect(woke).toHaveBeenCalledTimes(count);
  }
});

it.each([10, 1000])('ignores a wall clock that is set, with an uptime in steps of %d', (step) => {
  const { now, pass, woke } = machine(step);
  for (const [index, jump] of [3_600_000, -7_200_000, 50, 900, 3_600_000].entries()) {
    pass(333, 'monotonic', 'wall', 'uptime');
    pass(jump, 'wall');
    expect(now()).toBe(100 + 333 * (index + 1));
  }
  expect(woke).not.toHaveBeenCalled();
});

it('sees a suspension after the wall clock was set back, and otherwise never reads the uptime', () => {
  const { now, pass, uptime } = machine(10);
  pass(-3_600_000, 'wall');
  pass(1000, 'monotonic', 'wall', 'uptime');
  expect([now(), uptime.mock.calls.length]).toEqual([1100, 1]);
  pass(5000, 'wall', 'uptime');
  expect(now()).toBeGreaterThanOrEqual(6100);
});

it('takes 20 ms between its clocks for rounding, and anything more for a suspension', () => {
  const [rounded, suspended] = [machine(10), machine(10)];
  rounded.pass(20, 'wall', 'uptime');
  expect([rounded.now(), rounded.uptime.mock.calls.length]).toEqual([100, 1]);
  rounded.pass(5000, 'wall');
  expect(rounded.now()).toBe(100);
  suspended.pass(30, 'wall', 'uptime');
  expect(suspended.now()).toBe(100 + 30 + 20);
});

it('is not made coarse by a fine uptime that happens to be a whole second', () => {
  const { now, pass } = machine(10);
  pass(510, 'wall', 'uptime');
  expect(now()).toBe(100 + 510 + 20);
  pass(500, 'wall', 'uptime');
  expect(now()).toBe(100 + 1010 + 40);
});
