// Runs a check once without any mutant, to learn which of its tests pass, how long they take, and which mutants they reach.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { findRedisBinary } from '../../../tools/redis-server.js';
import { type Check, isSimulation } from '../checks/checks.js';
import type { Copy } from '../checks/copy.js';
import { runCheck } from '../checks/run-check.js';
import { isLua, type Mutant } from '../mutants/mutant.js';
import { type Survey, surveyOf } from './survey-log.js';

const LONGEST_CHECK_SECONDS = 900;

/** Writes a script that starts Redis and also appends the server's output to the copy's log, where the Lua's probes belong. */
async function loggingRedis(copy: Copy): Promise<string> {
  const quoted = (text: string): string => `'${text.replaceAll("'", `'\\''`)}'`;
  const script = join(copy.root, 'logging-redis');
  const command = `exec ${quoted(await findRedisBinary())} "$@" > >(tee -a ${quoted(copy.log)})`;
  writeFileSync(script, `#!/usr/bin/env bash\n${command}\n`, { mode: 0o755 });
  return script;
}

/** The copy must have the probes of these mutants. */
export async function survey(copy: Copy, check: Check, mutants: readonly Mutant[]): Promise<Survey> {
  const env = isSimulation(check) ? {} : { REDIS_SERVER: await loggingRedis(copy) };
  const { log, failure, seconds } = await runCheck(copy, check, { timeout: LONGEST_CHECK_SECONDS, env });
  const found = surveyOf(log);
  if (failure && (isSimulation(check) || found.tests.length === 0))
    return { tests: [], failed: [`${failure.test ?? check}: ${failure.message}`], shared: [] };
  // A check that hangs or dies halfway reports no failed test, and its remaining tests would be left out in silence.
  if (failure && found.failed.length === 0)
    found.failed.push(`${failure.test ?? check}, and any test after it: ${failure.message}`);
  if (!isSimulation(check)) return found;

  // The simulation is one test. It does not read its servers' logs, so it counts as reaching all of the Lua.
  const inLua = [...mutants.keys()].filter((index) => isLua(mutants[index].file));
  return { tests: [{ name: check, seconds, reached: [...found.shared, ...inLua] }], failed: [], shared: [] };
}
