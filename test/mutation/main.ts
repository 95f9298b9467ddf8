// npm run mutate
import { join } from 'node:path';
import { findRedisBinary } from '../../tools/redis-server.js';
import { type Arguments, HELP, parseArguments } from './arguments.js';
import { begin } from './begin.js';
import { isolationProblem } from './checks/isolation.js';
import { report } from './report.js';
import { refuseToOverwrite, reserveFolder } from './run-folder.js';
import { MutationRun } from './run.js';
import { loadState, saveState } from './state.js';

async function mutate(args: Arguments): Promise<void> {
  const { seed, sample, folder } = args;
  const problem = isolationProblem();
  if (problem) throw new Error(`Mutants run only in a network of their own, which needs unshare and ip: ${problem}`);
  await reserveFolder(folder);
  const saved = loadState(folder);
  if (!saved) refuseToOverwrite(folder);
  if (saved && (saved.seed !== seed || saved.sample !== sample))
    throw new Error(`${folder} has a run with --seed ${saved.seed} --sample ${saved.sample}. Delete it to start anew.`);
  // A check has no network, so it could not install Redis.
  process.env.REDIS_SERVER = await findRedisBinary();

  const snapshot = join(folder, 'project');
  console.log(saved ? `Resuming the run in ${folder}.` : `Drawing the sample. The run is kept in ${folder}.`);
  const state = saved ?? (await begin(args, snapshot));
  saveState(folder, state);
  console.log(`seed=${seed} commit=${state.commit} drawn=${state.mutants.length} of=${state.population}`);

  const run = new MutationRun(state, args, snapshot);
  await run.finish();
  console.log(report(state, run.sources));
}

// Ctrl-C also ends the running checks. Exiting at once keeps their failures from counting as catches, and removes the copies.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(2));
try {
  const args = parseArguments(process.argv.slice(2));
  if (args === 'help') console.log(HELP);
  else await mutate(args);
} catch (error) {
  console.error((error as Error).message);
  process.exit(2);
}
