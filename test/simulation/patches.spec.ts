import { readFileSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import { PLANTS } from './plants.js';
import { applyPatch } from './product/patch.js';

// Catching every planted bug takes minutes, and is left to the nightly run. This shows at once that one has gone stale.
it.each(Object.keys(PLANTS))('the planted bug "%s" still fits the source', (name) => {
  for (const patch of PLANTS[name].patches) {
    const source = readFileSync(`libs/redis-lock/src/${patch[0]}`, 'utf8');
    expect(applyPatch(source, patch)).not.toBe(source);
  }
});

it('has a planted bug for each rule that the manual lists', () => {
  const [, rules] = /\n## The rules\n(.*?)\n## /s.exec(readFileSync('docs/contributors/simulation.md', 'utf8'))!;
  const listed = rules.match(/(?<=^\| `)[a-z ]+/gm)!;
  expect(new Set(Object.values(PLANTS).map(({ rule }) => rule))).toEqual(new Set(listed));
});
