import { expect, it } from '@jest/globals';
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
  expect(map.size).toBe(kept);
});
