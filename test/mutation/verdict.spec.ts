import { expect, it } from '@jest/globals';
import { SHORT_SIMULATION } from './checks/checks.js';
import { verdictOf } from './verdict.js';

/** Each run in turn fails at the test that `failures` names for it, or passes if there is none. */
async function judge(failures: (string | undefined)[], check = 'a.spec.ts', message = 'failed') {
  const runs: string[] = [];
  const tests = ['a', 'b', 'c'].map((name) => ({ name, seconds: 1, reached: [] }));
  const verdict = await verdictOf({ name: check, check, tests }, async (code, { tests: names = [] }) => {
    const test = failures[runs.push(`${code} ${names.join('')}`) - 1];
    return { log: '', seconds: 1, failure: test ? { test, message } : undefined };
  });
  return { runs, caughtBy: verdict.catch?.test, unsteady: verdict.unsteady };
}

it('counts a test that fails with the mutant, passes without it, and fails with it again', async () => {
  expect(await judge(['b', undefined, 'b'])).toEqual({
    runs: ['mutated abc', 'original b', 'mutated b'],
    caughtBy: 'b',
    unsteady: [],
  });
});

it('does not count a test that fails once, and goes on with the tests after it', async () => {
  expect(await judge(['b'])).toEqual({
    runs: ['mutated abc', 'original b', 'mutated b', 'mutated c'],
    unsteady: ['b'],
  });
});

it('does not count a test that fails without the mutant too', async () => {
  expect(await judge(['c', 'c'])).toEqual({ runs: ['mutated abc', 'original c'], unsteady: ['c'] });
});

it('counts a violation in the simulation at once, but no other failure of it', async () => {
  expect(await judge(['a'], SHORT_SIMULATION, 'VIOLATION of "held"')).toMatchObject({ caughtBy: 'a' });
  expect(await judge(['a'], SHORT_SIMULATION, 'Redis did not start')).toMatchObject({ caughtBy: undefined });
});
