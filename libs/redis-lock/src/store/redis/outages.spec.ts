import { afterEach, beforeEach, expect, it, jest } from '@jest/globals';
import { testableEnvironment } from '../../time/testable-environment.js';
import { StoreFailure } from '../protocol.js';
import { bucketOf } from './key-layout.js';
import { RedisOutages } from './outages.js';
import type { Servers } from './servers.js';

const FAILURE = new StoreFailure('Redis did not answer', undefined, false);

beforeEach(() => void jest.useFakeTimers());
afterEach(() => void jest.useRealTimers());

function setUp() {
  const down = new Set<number>();
  const probed: number[] = [];
  const outage = jest.fn((bucket: number) => (down.has(bucket) ? FAILURE : undefined));
  const servers = { outage, probe: (buckets: number[]) => probed.push(...buckets) } as unknown as Servers;
  return { outages: new RedisOutages(servers, testableEnvironment()), down, probed, outage };
}

it('sends no probe for short watches, even if they overlap, and leaves no timer', () => {
  const { outages, probed } = setUp();
  let stopEarlier = () => {};
  for (let i = 0; i < 100; i++) {
    const stop = outages.watch(['key'], () => {});
    stopEarlier();
    stopEarlier = stop;
    jest.advanceTimersByTime(45);
  }
  stopEarlier();
  jest.advanceTimersByTime(100);

  expect([probed, jest.getTimerCount()]).toEqual([[], 0]);
});

it('does no more work for a thousand watches than for one', () => {
  const work = [1, 1000].map((count) => {
    const { outages, probed, outage } = setUp();
    for (let i = 0; i < count; i++) outages.watch(['key'], () => {});
    jest.advanceTimersByTime(1000);
    return [probed.length, outage.mock.calls.length];
  });

  expect(work).toEqual([
    [10, 20],
    [10, 20],
  ]);
});

it('notifies each watch once and later, with the key that is out, unless it was stopped', () => {
  const { outages, down } = setUp();
  const [began, stopped, unrelated] = [jest.fn(), jest.fn(), jest.fn()];
  down.add(bucketOf('b')).add(bucketOf('c'));

  outages.watch(['a', 'b', 'c'], began);
  outages.watch(['b'], stopped)();
  outages.watch(['a'], unrelated);
  expect(began).not.toHaveBeenCalled();
  jest.advanceTimersByTime(1000);

  expect([began, stopped, unrelated].map(({ mock }) => mock.calls)).toEqual([[['b', FAILURE]], [], []]);
});

it('notifies a watch that a callback starts in the next round, and then has nothing left to look at', () => {
  const { outages, down } = setUp();
  const began = jest.fn();
  down.add(bucketOf('key'));
  const stop = outages.watch(['key'], () => outages.watch(['key'], began));
  outages.watch(['key'], began);

  const notified = [50, 50, 50].map((ms) => (jest.advanceTimersByTime(ms), stop(), began.mock.calls.length));

  expect([notified, jest.getTimerCount()]).toEqual([[1, 2, 2], 0]);
});
