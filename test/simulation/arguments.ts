import { randomInt } from 'node:crypto';
import { parseArgs } from 'node:util';
import { PLANTS } from './plants.js';
import { SCENARIOS } from './workload/scenarios.js';

const DEFAULT_FAULTS = 10_000;

export const HELP = `Usage: npm run simulate -- [options]

Runs the library's core and scripts on a real Redis, under a scheduler that owns every clock and message.

  --seed N         decides everything that happens (default: random)
  --faults N       play random episodes until this many faults have struck (default: ${DEFAULT_FAULTS})
  --singles        instead, try the small scenarios with every fault at every step
  --pairs          the same, and with every pair of faults
  --scenario NAME  only these; repeat it for several: ${Object.keys(SCENARIOS).join(', ')}
  --plant NAME     plant a bug first
  --plants         instead, plant each bug in turn (or each --plant), and fail unless all are caught within --faults
  --release 2      run the second release in the place of the source, under today's rules
  --coverage       list the branches of core/ and features/ that the run does not reach
  --violations N   stop after this many (default: 1)
  --episode N      play one random episode again
  --strikes N,N    play one episode of a small scenario again
  --verbose        print the whole history of each episode
  -h, --help       show this

Planted bugs:
${Object.entries(PLANTS)
  .map(([name, { about }]) => `  ${name.padEnd(24)}${about}`)
  .join('\n')}

The exit code is 0 for no violations, 1 for violations or a long run that misses a rare path, and 2 if the run could
not be made.`;

export interface Arguments {
  readonly help: boolean;
  readonly verbose: boolean;
  readonly coverage: boolean;
  readonly seed: string;
  /** Whether it plays random episodes until `faults` have struck. */
  readonly isRandom: boolean;
  readonly faults: number;
  readonly violations: number;
  /** How many faults each episode of a small scenario has at most. */
  readonly depth: number | undefined;
  readonly scenarios: string[];
  readonly plants: string[];
  /** Whether each bug is planted by itself, and must be caught. */
  readonly proves: boolean;
  /** The release that runs in the place of the source. */
  readonly release: 2 | undefined;
  readonly episode: number | undefined;
  readonly strikes: number[] | undefined;
}

function whole(flag: string, text: string, least: number): number {
  if (/^\d{1,15}$/.test(text) && Number(text) >= least) return Number(text);
  throw new Error(`--${flag} must be a whole number from ${least}, not ${JSON.stringify(text)}.`);
}

function known(flag: string, name: string, all: object): string {
  if (Object.hasOwn(all, name)) return name;
  throw new Error(`--${flag} must be one of ${Object.keys(all).join(', ')}, not ${JSON.stringify(name)}.`);
}

/** Throws an error that names the flag, if one is wrong. */
export function parseArguments(args: string[]): Arguments {
  const text = { type: 'string' } as const;
  const flag = { type: 'boolean' } as const;
  const { values } = parseArgs({
    args,
    options: {
      seed: text,
      faults: text,
      singles: flag,
      pairs: flag,
      scenario: { ...text, multiple: true },
      plant: { ...text, multiple: true },
      plants: flag,
      release: text,
      violations: text,
      episode: text,
      strikes: text,
      verbose: flag,
      coverage: flag,
      help: { ...flag, short: 'h' },
    },
  });
  const modes = (['faults', 'singles', 'pairs', 'episode', 'strikes'] as const).filter((mode) => mode in values);
  if (modes.length > 1) throw new Error(`--${modes[0]} and --${modes[1]} cannot be used together.`);
  if (values.plants && (modes[0] ?? 'faults') !== 'faults')
    throw new Error(`--plants and --${modes[0]} cannot be used together.`);
  if (values.strikes !== undefined && values.scenario?.length !== 1) throw new Error('--strikes needs one --scenario.');
  if (values.scenario && !['singles', 'pairs', 'strikes'].includes(modes[0])) {
    throw new Error('--scenario needs --singles, --pairs or --strikes.');
  }
  if (values.release !== undefined) known('release', values.release, { 2: true });
  if (values.release && (values.plant || values.plants)) throw new Error('No bug can be planted in a --release.');
  if (values.coverage && (values.plants || values.release))
    throw new Error('--coverage cannot be used with --plants or --release.');
  return {
    help: values.help ?? false,
    verbose: values.verbose ?? false,
    coverage: values.coverage ?? false,
    seed: String(whole('seed', values.seed ?? String(randomInt(1_000_000)), 0)),
    isRandom: (modes[0] ?? 'faults') === 'faults',
    faults: whole('faults', values.faults ?? String(DEFAULT_FAULTS), 1),
    violations: whole('violations', values.violations ?? '1', 1),
    depth: values.pairs ? 2 : values.singles ? 1 : undefined,
    scenarios: (values.scenario ?? Object.keys(SCENARIOS)).map((name) => known('scenario', name, SCENARIOS)),
    plants: (values.plant ?? (values.plants ? Object.keys(PLANTS) : [])).map((name) => known('plant', name, PLANTS)),
    proves: values.plants ?? false,
    release: values.release ? 2 : undefined,
    episode: values.episode === undefined ? undefined : whole('episode', values.episode, 1),
    strikes: values.strikes?.split(',').map((strike) => whole('strikes', strike, 0)),
  };
}
