import { parseArgs } from 'node:util';
import type { Plan } from './parts/race.js';
import { LIBRARIES, WORKLOADS } from './workloads.js';

const PARTS = ['loopback', 'network', 'growth', 'cluster'] as const;

const USAGE = `Usage: npm run bench -- [options]

  --part NAME      ${PARTS.join(', ')}
  --workload NAME  ${Object.keys(WORKLOADS).join(', ')}
  --library NAME   ${LIBRARIES.map((name) => `"${name}"`).join(', ')}
  --rounds N       rounds after the warm-up (default 5)
  --chart FILE     draws the loopback part as an SVG file

The first three can be repeated. Without them everything runs.`;

export interface Arguments extends Plan {
  readonly parts: readonly (typeof PARTS)[number][];
  readonly chart: string | undefined;
}

function chosen<Name extends string>(flag: string, given: string[] | undefined, known: readonly Name[]): Name[] {
  const unknown = given?.find((name) => !known.includes(name as Name));
  if (unknown !== undefined) throw new Error(`There is no --${flag} ${JSON.stringify(unknown)}.`);
  return known.filter((name) => given?.includes(name) ?? true);
}

/** Ends the process after `--help` or a mistake. */
export function readArguments(): Arguments {
  const names = { type: 'string', multiple: true } as const;
  try {
    const { values } = parseArgs({
      options: {
        part: names,
        workload: names,
        library: names,
        rounds: { type: 'string', default: '5' },
        chart: { type: 'string' },
        help: { type: 'boolean' },
      },
    });
    if (values.help) {
      console.log(USAGE);
      process.exit();
    }
    if (!/^[1-9]\d*$/.test(values.rounds)) throw new Error('--rounds takes a whole number above 0.');
    const parts = chosen('part', values.part, PARTS);
    if (values.chart && !parts.includes('loopback')) throw new Error('--chart needs the loopback part.');
    return {
      parts,
      workloads: chosen('workload', values.workload, Object.keys(WORKLOADS)),
      libraries: chosen('library', values.library, LIBRARIES),
      rounds: Number(values.rounds),
      chart: values.chart,
    };
  } catch (error) {
    console.error(`${(error as Error).message}\n\n${USAGE}`);
    process.exit(2);
  }
}
