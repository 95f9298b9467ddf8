import { diffOf, LIBRARY, lineAt, type Mutant, type Sources } from './mutants/mutant.js';
import { selectionsFor } from './order.js';
import type { State } from './state.js';

export const placeOf = ({ file, start }: Mutant, text: string): string =>
  `${file.slice(LIBRARY.length + 1)}:${lineAt(text, start)}`;

const testsReaching = ({ surveys }: State, index: number): number =>
  selectionsFor(index, surveys).flatMap(({ tests }) => tests).length;

export function outcomeOf(state: State, index: number): string {
  const { caught, testsRun, seconds } = state.trials[index];
  const time = `(${Math.round(seconds)} s)`;
  if (caught) return `caught by ${caught.check}${caught.test ? `, "${caught.test}"` : ''} ${time}`;
  const reaching = testsReaching(state, index);
  if (reaching === 0) return 'SURVIVED, since no test reaches it';
  return `SURVIVED ${testsRun} of the ${reaching} tests that reach it ${time}`;
}

/** The survivors as diffs, the tests that failed by chance, and the counts. */
export function report(state: State, sources: Sources): string {
  const { mutants, trials } = state;
  // `--only` can leave mutants untried or half tried, and those are neither caught nor survivors.
  const judged = [...mutants.keys()].filter(
    (index) => !trials[index].isUnderWay && (trials[index].testsRun > 0 || testsReaching(state, index) === 0),
  );
  const survivors = judged.filter((index) => !trials[index].caught);
  const diffs = survivors.map((index) => {
    const diff = diffOf(mutants[index], sources.get(mutants[index].file)!);
    return `# mutant ${index + 1} ${outcomeOf(state, index)}\n${diff}`;
  });
  const unsteady = [...new Set(trials.flatMap((trial) => trial.unsteady))];
  return [
    '',
    ...diffs,
    ...unsteady.map(
      (name) =>
        `This test did not fail again with the mutant, or also failed without it, so it caught nothing: ${name}`,
    ),
    `mutants=${judged.length} caught=${judged.length - survivors.length} survived=${survivors.length}`,
  ].join('\n');
}
