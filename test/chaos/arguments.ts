import { randomInt } from 'node:crypto';
import { parseArgs } from 'node:util';
import { LIBRARY_SCENARIOS, SCENARIOS } from './scenarios.js';

const DEFAULT_SECONDS = 75;
/** A history is checked in memory. */
const MOST_SECONDS = 3600;

export const HELP = `Usage: npm run chaos -- [options]

Worker processes take every kind of lock on private Redis servers while faults are injected, and the history is checked.

  --scenario NAME  which to run; repeat it or use commas for several (default: ${Object.keys(LIBRARY_SCENARIOS).join(',')})
  --seconds N      how long faults go on in each scenario, up to ${MOST_SECONDS} (default: ${DEFAULT_SECONDS})
  --seed N         a whole number that decides the faults and the calls, though not their timing (default: random)
  -h, --help       show this

Scenarios:
${Object.entries(SCENARIOS)
  .map(([name, { about }]) => `  ${name.padEnd(23)}${about}`)
  .join('\n')}

The variable REDIS_SERVER picks the server's binary. A history with violations is kept under .cache/chaos.
The exit code is 0 for no violations, 1 for violations, and 2 if the run could not be made.`;

export interface Arguments {
  help: boolean;
  scenarios: string[];
  seconds: number;
  seed: string;
}

/** Throws an error that names the flag, if one is wrong. */
export function parseArguments(args: string[]): Arguments {
  const { values } = parseArgs({
    args,
    options: {
      scenario: { type: 'string', multiple: true, default: Object.keys(LIBRARY_SCENARIOS) },
      seconds: { type: 'string', default: String(DEFAULT_SECONDS) },
      seed: { type: 'string', default: String(randomInt(1_000_000)) },
      help: { type: 'boolean', short: 'h', default: false },
    },
  });
  const mistake = (flag: string, expected: string, given: string): Error =>
    new Error(`--${flag} must be ${expected}, not ${JSON.stringify(given)}.`);

  const seconds = Number(values.seconds);
  if (!(seconds > 0 && seconds <= MOST_SECONDS))
    throw mistake('seconds', `a number above 0 and up to ${MOST_SECONDS}`, values.seconds);
  if (!/^\d{1,20}$/.test(values.seed)) throw mistake('seed', 'a whole number of up to 20 digits', values.seed);
  const scenarios = values.scenario.flatMap((names) => names.split(',')).map((name) => name.trim().toLowerCase());
  const unknown = scenarios.find((name) => !Object.hasOwn(SCENARIOS, name));
  if (unknown !== undefined) throw mistake('scenario', `one of ${Object.keys(SCENARIOS).join(', ')}`, unknown);
  return { help: values.help, scenarios: [...new Set(scenarios)], seconds, seed: values.seed };
}
