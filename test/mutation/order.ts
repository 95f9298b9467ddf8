// Decides which checks a mutant meets, and in which order. The order only saves time.
import { type Check, LONG_SIMULATION, SHORT_SIMULATION } from './checks/checks.js';
import { lineAt, type Mutant } from './mutants/mutant.js';
import type { Survey, SurveyedTest } from './survey/survey-log.js';

/** Tests of one check that reach a mutant. */
export interface Selection {
  /** Identifies the selection in the saved state, so it must be the same when a run is resumed. */
  readonly name: string;
  readonly check: Check;
  readonly tests: readonly SurveyedTest[];
}

const START_UP_SECONDS = 3;
/** Most mutants fail the first tests that reach them. So a few tests of many specs come before all the tests of one. */
const FIRST_PART_SECONDS = 3;
/** What a check's score gains if the check has caught another mutant of the same file. A shared word adds its rarity. */
const WEIGHT_OF_A_CATCH = 30;
/** The simulations have no spec whose words could be scored, so each has a fixed position in the order. */
const PLACES = new Map([
  [SHORT_SIMULATION, 3],
  [LONG_SIMULATION, 20],
]);

export const secondsOf = (tests: readonly SurveyedTest[]): number =>
  tests.reduce((sum, { seconds }) => sum + seconds, START_UP_SECONDS);

export function selectionsFor(index: number, surveys: Record<Check, Survey>): Selection[] {
  return Object.entries(surveys)
    .map(([check, { tests, shared }]) => ({
      name: check,
      check,
      tests: shared.includes(index) ? tests : tests.filter(({ reached }) => reached.includes(index)),
    }))
    .filter(({ tests }) => tests.length > 0);
}

/** The first six letters of each word, in lower case. A name such as `holdLocks` counts as two words. */
const wordsIn = (text: string): Set<string> =>
  new Set(text.match(/[A-Z]{3,}|[A-Za-z][a-z]{2,}/g)?.map((word) => word.toLowerCase().slice(0, 6)));

/** Guesses which specs are about a mutant, from the rare words that they share with the lines around it. */
export class Order {
  private readonly words: Map<Check, Set<string>>;
  private readonly rarities = new Map<string, number>();

  constructor(specs: ReadonlyMap<Check, string>) {
    this.words = new Map([...specs].map(([check, text]) => [check, wordsIn(text)]));
    const counts = new Map<string, number>();
    for (const words of this.words.values()) for (const word of words) counts.set(word, (counts.get(word) ?? 0) + 1);
    for (const [word, count] of counts) this.rarities.set(word, Math.log(specs.size / count));
  }

  /**
   * Puts first the selections that are likeliest to catch the mutant, per second that they take. `catchers` are the checks
   * that have caught other mutants of the same file.
   */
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
      .flatMap((selection) => this.partsOf(selection, new Set([...nearby, ...inPath])))
      .map((selection) => ({ selection, worth: worth(selection) }))
      .toSorted((one, other) => other.worth - one.worth)
      .map(({ selection }) => selection);
    for (const [simulation, place] of PLACES)
      sorted.splice(place, 0, ...selections.filter(({ check }) => check === simulation));
    return sorted;
  }

  /** Splits a selection in two: a few seconds of quick tests whose names share rare words with the mutant, and the rest. */
  private partsOf({ check, tests }: Selection, words: Set<string>): Selection[] {
    const worth = ({ name, seconds }: SurveyedTest): number =>
      (1 + this.rarityOf(words, wordsIn(name))) / (seconds + 0.3);
    const first = new Set<SurveyedTest>();
    let seconds = 0;
    for (const test of tests.toSorted((one, other) => worth(other) - worth(one))) {
      seconds += test.seconds;
      if (first.size === 0 || seconds <= FIRST_PART_SECONDS) first.add(test);
    }
    return [
      { name: `${check}, first part`, check, tests: tests.filter((test) => first.has(test)) },
      { name: `${check}, second part`, check, tests: tests.filter((test) => !first.has(test)) },
    ].filter((part) => part.tests.length > 0);
  }

  /** Adds up, for each word that both sets have, how rare it is among the specs. */
  private rarityOf(words: Set<string>, others: Set<string>): number {
    return [...words].reduce((sum, word) => sum + (others.has(word) ? (this.rarities.get(word) ?? 0) : 0), 0);
  }
}
