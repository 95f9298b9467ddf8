import { expect, it } from '@jest/globals';
import { shareOf } from './assignment.js';

const named = (stem: string, count: number) => Array.from({ length: count }, (_, index) => `${stem}${index}`);

/** These two words have the same FNV-1a hash, so every score of theirs is a tie. */
const TWINS = ['costarring', 'liquid'];

it.each([[TWINS], [TWINS.toReversed()]])('breaks a tie by the order of the text, whoever lists it as %j', (twins) => {
  const favourite = ['a', 'b'].find((name) => shareOf(name, ['a', 'b'], ['liquid']).length > 0)!;
  expect(shareOf(favourite, ['a', 'b'], twins)).toEqual(['costarring']);
  expect(TWINS.map((name) => shareOf(name, twins, ['id']))).toEqual([['id'], []]);
});

it.each([
  [1000, 4, 212, 5],
  [30, 5, 7, 1],
])('of %i ids on %i members moves about %i for a newcomer, as the manual says', (idCount, before, about, margin) => {
  const ids = named('t', idCount);
  const moves = named('round', 10).map((round) => {
    const names = named(`${round}:`, before + 1);
    const stay = names.slice(1).flatMap((name) => {
      const had = new Set(shareOf(name, names.slice(1), ids));
      return shareOf(name, names, ids).filter((id) => had.has(id));
    });
    return idCount - stay.length;
  });
  expect(Math.abs(moves.reduce((sum, each) => sum + each) / moves.length - about)).toBeLessThan(margin);
});
