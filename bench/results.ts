// All that a run measures, as plain data. Every table and the chart are made from this alone.
import { readFileSync } from 'node:fs';
import type { Backlogs, IdleCost } from './parts/backlog.js';
import type { ClusterShares } from './parts/cluster.js';
import type { Growth } from './parts/growth.js';
import type { Instructions } from './parts/instructions.js';
import type { NetworkScores } from './parts/network.js';
import type { OnceCrowd } from './parts/once.js';
import type { Partitions } from './parts/partitions.js';
import type { Scores } from './parts/race.js';
import type { Pacing } from './parts/rates.js';

export interface Measured {
  loopback: Scores;
  network: NetworkScores;
  instructions: Instructions;
  backlog: Backlogs;
  idle: IdleCost;
  once: OnceCrowd;
  rates: Pacing[];
  partitions: Partitions;
  growth: Growth;
  cluster: ClusterShares;
}

export type Part = keyof Measured;
export const PARTS: readonly Part[] = [
  'loopback',
  'network',
  'instructions',
  'backlog',
  'idle',
  'once',
  'rates',
  'partitions',
  'growth',
  'cluster',
];

export interface Results extends Partial<Measured> {
  readonly machine: string;
  /** Such as `20.20.2`. */
  readonly node: string;
  readonly server: string;
}

export const nodeName = ({ node }: Results): string => `Node ${parseInt(node)}`;

export const describeSetting = ({ machine, node, server }: Results): string => `${machine}, Node ${node} and ${server}`;

function readResults(file: string): Results {
  try {
    const results = JSON.parse(readFileSync(file, 'utf8')) as Results;
    if (typeof results.node !== 'string') throw new Error('It was not written by --save.');
    return results;
  } catch (error) {
    console.error(`Cannot load ${JSON.stringify(file)}: ${(error as Error).message}`);
    process.exit(2);
  }
}

/** A workload is replaced whole, so that a ratio never divides the figures of two runs. */
function merge(earlier: Results, later: Results): Results {
  const { loopback, network, backlog } = earlier;
  return {
    ...earlier,
    ...later,
    ...(later.loopback && { loopback: { ...loopback, ...later.loopback } }),
    ...(later.network && { network: { ...later.network, scores: { ...network?.scores, ...later.network.scores } } }),
    ...(later.backlog && { backlog: { ...backlog, ...later.backlog } }),
  };
}

/** One set of results for each major version of Node, the oldest first. Ends the process if a file is not results. */
export function loadResults(files: readonly string[]): Results[] {
  const byNode = new Map<string, Results>();
  for (const results of files.map(readResults)) {
    byNode.set(nodeName(results), merge(byNode.get(nodeName(results)) ?? results, results));
  }
  return [...byNode.values()].sort((a, b) => parseInt(a.node) - parseInt(b.node));
}
