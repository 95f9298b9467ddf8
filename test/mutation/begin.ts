import { execFileSync } from 'node:child_process';
import type { Arguments } from './arguments.js';
import { sourcesIn, takeSnapshot } from './checks/copy.js';
import { Compiler } from './mutants/compiler.js';
import { allMutants, draw } from './mutants/draw.js';
import type { State } from './state.js';

/** Takes the snapshot of the project in the working directory, and draws the sample. */
export async function begin({ seed, sample }: Arguments, snapshot: string): Promise<State> {
  const commit = execFileSync('git', ['describe', '--always', '--dirty'], { encoding: 'utf8' }).trim();
  const files = takeSnapshot(process.cwd(), snapshot);
  const sources = sourcesIn(snapshot, files);
  const all = await allMutants(sources);
  const compiler = new Compiler(snapshot, sources);
  const mutants = draw(all, seed, sample, (mutant) => compiler.accepts(mutant));
  const trials = mutants.map(() => ({ passed: [], testsRun: 0, unsteady: [], seconds: 0 }));
  return { seed, sample, commit, files, population: all.length, mutants, surveys: {}, trials };
}
