import { expect, it, jest } from '@jest/globals';
import { ChurningMap } from './churning-map.js';

it.each([3, 1000])('keeps %i entries, in their order, while thousands of others come and go', (kept) => {
  const map = new ChurningMap<number, string>();
  const names = Array.from({ length: kept }, (_, key) => `value ${key}`);
  names.forEach((name, key) => map.set(key, name));
  for (let key = kept; key < kept + 5000; key++) {
    map.set(key, 'passing');
    expect(map.get(key)).toBe('passing');
    map.delete(key);
    expect(map.get(key)).toBeUndefined();
  }
  expect(map.values()).toEqual(names);
});

it.each([
  [3, 10],
  [1280, 2],
])('with %i entries starts over %i times in 2,560 deletions, so that copying costs little for each', (kept, copies) => {
  const map = new ChurningMap<number, string>();
  for (let key = 0; key < kept; key++) map.set(key, 'kept');
  // A copy is made by going through the old map.
  const goThrough = jest.spyOn(Map.prototype, Symbol.iterator);
  for (let deletion = 0; deletion < 2560; deletion++) map.delete(-1);
  const { length } = goThrough.mock.calls;
  goThrough.mockRestore();
  expect(length).toBe(copies);
});
