// Decides whether a check catches a mutant. A failure that a busy machine could have caused is no catch.
import { isSimulation } from './checks/checks.js';
import type { Failure, Run, RunOptions } from './checks/run-check.js';
import { type Selection, secondsOf } from './order.js';

/** Runs tests of the check, with the mutant or without it. */
export type Runner = (code: 'mutated' | 'original', options: RunOptions) => Promise<Run>;

export interface Verdict {
  readonly catch?: Failure;
  /** The tests that failed, but then also failed without the mutant, or passed with it. */
  readonly unsteady: string[];
  readonly seconds: number;
}

/** A test has hung if it takes this much longer than `SLOWDOWN` times its time in the survey. */
const HANG_SECONDS = 15;
const SLOWDOWN = 4;

function optionsFor(tests: Selection['tests']): RunOptions {
  const testTimeout = HANG_SECONDS + SLOWDOWN * Math.max(...tests.map(({ seconds }) => seconds));
  // Only a process that is stuck in a loop, where Jest cannot end the test, meets this timeout.
  const timeout = 2 * HANG_SECONDS + SLOWDOWN * secondsOf(tests);
  return { tests: tests.map(({ name }) => name), testTimeout, timeout };
}

/**
 * A test catches the mutant if it fails with it, then passes alone without it, and then fails alone with it. A violation
 * in the simulation needs no repeat, since it does not depend on the machine and the survey found none.
 */
export async function verdictOf({ check, tests }: Selection, runner: Runner): Promise<Verdict> {
  const unsteady: string[] = [];
  let seconds = 0;
  const failureOf = async (code: 'mutated' | 'original', chosen: typeof tests): Promise<Failure | undefined> => {
    const run = await runner(code, optionsFor(chosen));
    seconds += run.seconds;
    return run.failure;
  };

  for (let left = tests; left.length > 0;) {
    const failure = await failureOf('mutated', left);
    if (!failure) break;
    if (isSimulation(check) && failure.message.startsWith('VIOLATION')) return { catch: failure, unsteady, seconds };

    const at = left.findIndex(({ name }) => name === failure.test);
    const suspects = at < 0 ? left : [left[at]];
    const again = !(await failureOf('original', suspects)) && (await failureOf('mutated', suspects));
    if (again) return { catch: again, unsteady, seconds };
    unsteady.push(failure.test ?? check);
    left = at < 0 ? [] : left.slice(at + 1);
  }
  return { unsteady, seconds };
}
