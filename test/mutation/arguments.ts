import { resolve } from 'node:path';
import { parseArgs } from 'node:util';

export const HELP = `Usage: npm run mutate -- --seed N --sample M [options]

Draws small changes to the library at random, and applies one at a time to a copy, to see whether a test fails.
The same command resumes a run, on the code that the run began with.

  --seed N          decides which mutants are drawn
  --sample M        how many
  --jobs N          how many checks run at once (default: 2)
  --budget SECONDS  a mutant that has passed checks for this long has survived (default: no limit)
  --only N,N        tries only these mutants of the sample, as when some survivors deserve a larger budget
  --folder PATH     where the run keeps its state (default: .cache/mutation/seed-N)
  --wrap COMMAND    runs each check under this command, such as "nice -n 19"
  -h, --help        show this

The exit code is 0 for a finished run, with or without survivors, and 2 if the run could not be made.`;

export interface Arguments {
  readonly seed: number;
  readonly sample: number;
  readonly jobs: number;
  readonly budget: number;
  /** The numbers of the mutants to try, from 1. By default all are. */
  readonly only: number[] | undefined;
  readonly folder: string;
  readonly wrapper: string[];
}

function whole(flag: string, text: string | undefined, least: number): number {
  if (text === undefined) throw new Error(`--${flag} is needed. --help shows the usage.`);
  if (/^\d{1,15}$/.test(text) && Number(text) >= least) return Number(text);
  throw new Error(`--${flag} must be a whole number from ${least}, not ${JSON.stringify(text)}.`);
}

/** Throws an error that names the flag, if one is wrong. */
export function parseArguments(args: string[]): Arguments | 'help' {
  const text = { type: 'string' } as const;
  const help = { type: 'boolean', short: 'h' } as const;
  const { values } = parseArgs({
    args,
    options: { seed: text, sample: text, jobs: text, budget: text, only: text, folder: text, wrap: text, help },
  });
  if (values.help) return 'help';
  const seed = whole('seed', values.seed, 0);
  const sample = whole('sample', values.sample, 1);
  const only = values.only?.split(',').map((number) => whole('only', number.trim(), 1));
  if (only?.some((number) => number > sample)) throw new Error(`--only names a mutant beyond the sample of ${sample}.`);
  return {
    seed,
    sample,
    only,
    jobs: whole('jobs', values.jobs ?? '2', 1),
    budget: values.budget === undefined ? Infinity : whole('budget', values.budget, 1),
    folder: resolve(values.folder ?? `.cache/mutation/seed-${seed}`),
    wrapper: values.wrap?.match(/\S+/g) ?? [],
  };
}
