import { expect, it } from '@jest/globals';
import { cyclesIn } from './cycles.js';

/** Each key has a list of holders, and each letter of a holder is a key that it waits for. */
it.each<[string, Record<string, string[]>, string[]]>([
  ['a row of waits', { a: ['b'], b: ['c'], c: [''] }, []],
  ['a wait for a free key', { a: ['b'], b: [] }, []],
  ['a wait for itself', { a: ['a'] }, ['a']],
  ['a cycle with a tail', { t: ['a'], b: ['a'], a: ['b'] }, ['ab']],
  ['a holder with one wait in a cycle and one outside', { a: ['xb'], b: ['a'], x: [''] }, ['ab']],
  ['cycles that are read out of order', { m: ['m'], z: ['z'], a: ['a'] }, ['a', 'm', 'z']],
  ['a holder that can make room', { a: ['b'], b: ['a', ''] }, []],
  ['permits that are all in the cycle', { a: ['b'], b: ['a', 'c'], c: ['a'] }, ['abc']],
  ['a holder that is held up by another cycle', { a: ['b'], b: ['a', 'x'], x: ['y'], y: ['x'] }, ['xy']],
  ['a cycle inside a loop that is none', { a: ['bc'], b: ['a'], c: ['a', 'x'], x: ['x'] }, ['ab', 'x']],
])('judges %s', (_, holders, cycles) => {
  const reading = Object.entries(holders).map(
    ([key, each]) => [key, each.map((keys) => ({ waitingFor: keys.split('') }))] as const,
  );
  expect(cyclesIn(new Map(reading)).map((keys) => keys.join(''))).toEqual(cycles);
});
