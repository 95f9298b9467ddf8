import { eventIn } from '../checks/test-events.js';

export interface SurveyedTest {
  readonly name: string;
  readonly seconds: number;
  /** The indexes of the mutants whose code the test runs. */
  readonly reached: number[];
}

/** What one check does without a mutant. */
export interface Survey {
  /** The tests that passed. No other is run on a mutant. */
  readonly tests: SurveyedTest[];
  readonly failed: string[];
  /** The mutants that are reached outside any test, as in `beforeAll`. They count for all the tests. */
  readonly shared: number[];
}

/** Reads a log in which the lines of the probes stand between the events of the tests. */
export function surveyOf(log: string): Survey {
  const [tests, failed]: [SurveyedTest[], string[]] = [[], []];
  const shared = new Set<number>();
  let reached = shared;
  for (const line of log.split('\n')) {
    const event = eventIn(line);
    if (!event) {
      const index = /\bprobe (\d+)$/.exec(line)?.[1];
      if (index) reached.add(Number(index));
      continue;
    }
    if (event.status === 'passed') tests.push({ name: event.name, seconds: event.seconds, reached: [...reached] });
    if (event.status === 'failed') failed.push(event.name);
    reached = event.status === 'started' ? new Set() : shared;
  }
  return { tests, failed, shared: [...shared] };
}
