// `npm run chaos`
import { constants } from 'node:os';
import { findRedisBinary } from '../../tools/redis-server.js';
import { type Arguments, HELP, parseArguments } from './arguments.js';
import { describeResult, tableOf } from './report.js';
import { type Result, runScenario } from './run.js';
import { SCENARIOS } from './scenarios.js';

const interruption = new AbortController();
for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
  process.on(name, () => interruption.abort(128 + constants.signals[name]));
}
// The reader of a pipe has left.
process.stdout.on('error', () => interruption.abort(128 + constants.signals.SIGPIPE));

async function runAll({ scenarios, seconds, seed }: Arguments): Promise<number> {
  process.env.REDIS_SERVER = await findRedisBinary();
  console.log(`Seed ${seed}, with ${seconds} s of faults in each scenario.`);
  const results = new Map<string, Result>();
  for (const scenario of scenarios) {
    console.log(`\n${scenario}: ${SCENARIOS[scenario].about}`);
    const result = await runScenario({
      scenario,
      seconds,
      seed,
      signal: interruption.signal,
      onProgress: ({ seconds: elapsed, faults, writes }) =>
        console.log(`  ${String(elapsed).padStart(4)} s: ${faults} faults, ${writes} fenced writes`),
    });
    results.set(scenario, result);
    console.log(describeResult(result));
  }
  console.log(`\n${tableOf(results)}`);

  const failed = scenarios.filter((scenario) => results.get(scenario)!.violations.length > 0);
  if (failed.length === 0) return 0;
  console.log(`\nTo repeat: npm run chaos -- --scenario ${failed.join(',')} --seconds ${seconds} --seed ${seed}`);
  return 1;
}

async function main(): Promise<number> {
  let parsed: Arguments;
  try {
    parsed = parseArguments(process.argv.slice(2));
  } catch (error) {
    console.error(`${(error as Error).message}\nSee: npm run chaos -- --help`);
    return 2;
  }
  if (parsed.help) {
    console.log(HELP);
    return 0;
  }
  try {
    return await runAll(parsed);
  } catch (error) {
    const { aborted, reason } = interruption.signal;
    console.error(aborted ? '\nInterrupted. Every process of the run has ended.' : error);
    return aborted ? (reason as number) : 2;
  }
}

// A fault that was cut short may still be waiting for a server that is gone.
process.exit(await main());
