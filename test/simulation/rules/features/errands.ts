import { type Errand, ERRAND_BEGINS } from '../../errands/errand.js';
import type { World } from '../../world/world.js';
import type { Rule } from '../rule.js';

/** Errands judge themselves. This only lets the other rules know that a shutdown may wait for them. */
export function errands(world: World): Rule {
  const all: Errand[] = [];
  world.on(ERRAND_BEGINS, (errand) => all.push(errand));
  return {
    keepsOpenUntil: (process) =>
      Math.max(...all.filter((errand) => errand.process === process).map(({ endedAt }) => endedAt)),
  };
}
