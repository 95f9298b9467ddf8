// Decides which checks a mutant meets, and in which order. The order only saves time.
import { type Check, LONG_SIMULATION, SHORT_SIMULATION } from './checks/checks.js';
import { lineAt, type Mutant } from './mutants/mutant.js';
import type { Survey, SurveyedTest } from './survey/survey-log.js';

/** The tests of one check that reach a mutant. */
export interface Selection {
  readonly check: Check;
  readonly tests: readonly SurveyedTest[];
}

const START_UP_SECONDS = 3;
/** A check that has caught a mutant of the same file counts like this many rare words. */
const WEIGHT_OF_A_CATCH = 30;
/** The simulations are about everything, so they have fixed places. */
const PLACES = new Map([
  [SHORT_SIMULATION, 2],
  [LONG_SIMULATION, 12],
]);

export const secondsOf = (tests: readonly SurveyedTest[]): number =>
  tests.reduce((sum, { seconds }) => sum + seconds, START_UP_SECONDS);

export function selectionsFor(index: number, surveys: Record<Check, Survey>): Selection[] {
  return Object.entries(surveys)
    .map(([check, { tests, shared }]) => ({
      check,
      tests: shared.includes(index) ? tests : tests.filter(({ reached }) => reached.includes(index)),
    }))
    .filter(({ tests }) => tests.length > 0);
}

/** The stems of the words, with those of a name such as `holdLocks` apart. */
const wordsIn = (text: string): Set<string> =>
  new Set(text.match(/[A-Z]{3,}|[A-Za-z][a-z]{2,}/g)?.map((word) => word.toLowerCase().slice(0, 6)));

/** Guesses which specs are about a mutant, from the rare words that they share with the lines around it. */
export class Order {
  private readonly words: Map<Check, Set<string>>;

  constructor(specs: ReadonlyMap<Check, string>) {
    this.words = new Map([...specs].map(([check, text]) => [check, wordsIn(text)]));
  }

  /** The likeliest catch for each second comes first. `catchers` have caught other mutants of the file. */
  sort(selections: readonly Selection[], mutant: Mutant, text: string, catchers: readonly Check[]): Selection[] {
    const line = lineAt(text, mutant.start);
    const nearby = wordsIn(
      text
        .split('\n')
        .slice(Math.max(0, line - 3), line + 2)
        .join(' '),
    );
    const inPath = wordsIn(mutant.file.split('/').slice(3).join(' '));
    const worth = ({ check, tests }: Selection): number => {
      const shared = this.rarityOf(nearby, this.words.get(check)!) + 5 * this.rarityOf(inPath, wordsIn(check));
      return (1 + shared + (catchers.includes(check) ? WEIGHT_OF_A_CATCH : 0)) ** 2 / secondsOf(tests);
    };

    const sorted = selections
      .filter(({ check }) => !PLACES.has(check))
      .map((selection) => ({ selection, worth: worth(selection) }))
      .toSorted((one, other) => other.worth - one.worth)
      .map(({ selection }) => selection);
    for (const [simulation, place] of PLACES)
      sorted.splice(place, 0, ...selections.filter(({ check }) => check === simulation));
    return sorted;
  }

  /** Adds up, for each word that both sets have, how rare it is among the specs. */
  private rarityOf(words: Set<string>, others: Set<string>): number {
    const specs = [...this.words.values()];
    return [...words]
      .filter((word) => others.has(word))
      .reduce(
        (sum, word) => sum + Math.log((specs.length + 1) / (specs.filter((spec) => spec.has(word)).length + 1)),
        0,
      );
  }
}
