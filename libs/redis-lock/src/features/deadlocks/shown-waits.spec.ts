import { describe, expect, it } from '@jest/globals';
import type { Wait } from '../../core/interface.js';
import type { Reading } from './cycles.js';
import { ShownWaits } from './shown-waits.js';

/** The keys of 40 waits are the times at which they began. */
const WAITS = Array.from({ length: 40 }, (_, index) => ({ key: String(39 - index) }) as Wait);
const upTo = (end: number, start = 0) => Array.from({ length: end - start }, (_, index) => start + index);

/** For each key, what each of its holders waits for. */
function readingOf(keys: number[], holdersOf: (key: number) => string[][] = () => [[]]): Reading {
  const holders = (key: number) => holdersOf(key).map((waitingFor) => ({ owner: 'host:1', waitingFor }));
  return new Map(keys.map((key) => [String(key), holders(key)])) as never;
}

function chooser() {
  let lot = 1;
  // Each lot is lower than the one before, so the keys that are read last win the draw.
  const shown = new ShownWaits(
    ({ key }) => Number(key),
    () => (lot *= 0.99),
  );
  return { shown, chosen: (waits = WAITS) => shown.choose(waits).map(({ key }) => Number(key)) };
}

describe('a holder with too many waits shows', () => {
  it('the longest, as long as nothing is known about the others', () => {
    expect(chooser().chosen()).toEqual(upTo(32));
  });

  it.each<[string, string[][], boolean]>([
    ['whose holders all wait', [['x'], ['y']], true],
    ['with a holder that does not wait', [['x'], []], false],
    ['without holders', [], false],
  ])('a key %s before the longest only if it may lead back', (_, holders, isShown) => {
    const { shown, chosen } = chooser();
    shown.learnFrom(
      readingOf([39], () => holders),
      [],
    );
    expect(chosen()).toEqual([...upTo(31), isShown ? 39 : 31]);
  });

  it('a draw of the keys whose holders wait, after those that were seen to lead back', () => {
    const { shown, chosen } = chooser();
    shown.learnFrom(
      readingOf(upTo(40), (key) => [[`after ${key}`]]),
      ['0'],
    );
    expect(chosen()).toEqual([0, ...upTo(40, 9)]);
  });

  it('one of the keys whose holders wait for the same, but each that leads back', () => {
    const { shown, chosen } = chooser();
    shown.learnFrom(
      readingOf(upTo(40), () => [['x']]),
      ['7', '8'],
    );
    expect(chosen()).toEqual([0, 7, 8]);
    expect(chosen(WAITS.slice(8))).toEqual(upTo(32));
  });

  it('the latest of the keys that were seen to lead back', () => {
    const { shown, chosen } = chooser();
    shown.learnFrom(readingOf(upTo(40)), upTo(33, 1).map(String));
    shown.learnFrom(readingOf(upTo(40)), ['39']);
    expect(chosen()).toEqual([...upTo(32, 1), 39]);
  });

  it.each<[string, (shown: ShownWaits) => void]>([
    ['a reading no longer has those keys', (shown) => shown.learnFrom(readingOf([]), [])],
    ['nothing is held up any more', (shown) => shown.forget()],
  ])('the longest again once %s', (_, drop) => {
    const { shown, chosen } = chooser();
    shown.learnFrom(
      readingOf([38, 39], () => [['x']]),
      ['38'],
    );
    drop(shown);
    expect(chosen()).toEqual(upTo(32));
  });
});
