// The full figures of each part.
import { IDLE_WAITERS, LONG_QUEUE, SHORT_QUEUE } from '../parts/backlog.js';
import type { Instructions } from '../parts/instructions.js';
import { CROWD, METHOD_MS, RESULT_LENGTH } from '../parts/once.js';
import { INSTANCES } from '../parts/partitions.js';
import type { Score, Scores } from '../parts/race.js';
import type { Pacing } from '../parts/rates.js';
import type { Measured, Part } from '../results.js';
import { RATE } from '../workloads.js';
import { leastShare, longAgainstShort, type Measure, medianOf } from './ratios.js';
import { sum } from './statistics.js';
import { figure, percent, printTable, type Row, times } from './text.js';

function row(workload: string, library: string, rounds: Score[]): Row {
  const rates = rounds.map(({ rate }) => rate);
  const middle = (measure: Measure): string => figure(medianOf(rounds, measure));
  return {
    workload,
    library: library + (rounds.some(({ hurried }) => hurried) ? ' †' : ''),
    'locks/s': middle('rate'),
    'least to most': `${figure(Math.min(...rates))}–${figure(Math.max(...rates))}`,
    'Node µs': middle('nodeCpu'),
    'Redis µs': middle('redisCpu'),
    'p50 ms': middle('p50'),
    'p99 ms': middle('p99'),
    'worst ms': middle('worst'),
    commands: middle('commands'),
    scripts: middle('scripts'),
    'lost updates': String(sum(rounds.map(({ lostUpdates }) => lostUpdates))),
  };
}

function printScores(where: string, scores: Scores): void {
  const rows = Object.entries(scores).flatMap(([name, played]) =>
    Object.entries(played).map((entry) => row(name, ...entry)),
  );
  printTable(`${where} (medians of the rounds; CPU time, commands and scripts are for each lock)`, rows);
  if (rows.some(({ library }) => library.endsWith('†'))) {
    console.log('\n† Its retry delay was cut to 1 ms after 2.5 s to end the round, so it would really do worse.');
  }
}

export const pacingRow = ({ pacer, waiters, used, most, leastShare, nodeCpu, redisCpu }: Pacing): Row => ({
  library: pacer,
  waiters: figure(waiters),
  'limit used': percent(used),
  'most in any second': most.toLocaleString('en-US'),
  'least share of an instance': percent(leastShare),
  'Node µs a start': figure(nodeCpu),
  'Redis µs a start': figure(redisCpu),
});

export const instructionRows = (instructions: Instructions): Row[] =>
  Object.entries(instructions).flatMap(([name, counts]) =>
    Object.entries(counts).map(([library, count]) => ({ case: name, library, "Redis's instructions": figure(count) })),
  );

const PRINT: { [P in Part]: (measured: Measured[P]) => void } = {
  loopback: (scores) => printScores('On loopback', scores),
  network: ({ ping, scores }) => printScores(`With a round trip of ${figure(ping)} ms`, scores),
  instructions: (instructions) => printTable('For each lock, with its release', instructionRows(instructions)),
  backlog: (backlogs) =>
    printTable(
      'Backlog (turns a second)',
      Object.entries(backlogs).map(([kind, backlog]) => ({
        kind,
        [`${figure(SHORT_QUEUE)} waiters`]: figure(sum(backlog.short)),
        [`${figure(LONG_QUEUE)}, by process`]: backlog.long.map(figure).join(' + '),
        ratio: times(longAgainstShort(backlog)),
        'least share': percent(leastShare(backlog)),
        'failed calls': String(backlog.failures),
        'unrelated locks lost': String(backlog.bystandersLost),
        'slowest script, ms': backlog.slowest ? figure(backlog.slowest) : 'under 1',
      })),
    ),
  idle: ({ core }) => printTable('Idle waiters', [{ waiters: figure(IDLE_WAITERS), "Redis's cores": figure(core) }]),
  once: ({ runs, lastCopy, replayTrips, bytes }) =>
    printTable(`Once (${figure(CROWD)} callers of a method that takes ${METHOD_MS} ms)`, [
      {
        runs: String(runs),
        'last copy, ms': figure(lastCopy),
        'round trips of a replay': figure(replayTrips),
        [`bytes in Redis for ${RESULT_LENGTH} characters`]: figure(bytes),
      },
    ]),
  rates: (pacings) => printTable(`A limit of ${figure(RATE.limit)} a second`, pacings.map(pacingRow)),
  partitions: (spreadings) =>
    printTable(
      `Partitions over ${INSTANCES} instances`,
      spreadings.map(({ ids, settlesIn, settlingCost, redisCore, instanceCore, lost }) => ({
        ids: figure(ids),
        'settled in, s': figure(settlesIn),
        'µs for each until then': figure(settlingCost),
        "Redis's cores at rest": figure(redisCore),
        "an instance's cores at rest": figure(instanceCore),
        lost: String(lost),
      })),
    ),
  growth: (growth) =>
    printTable(
      'Growth (medians of the rounds; the slowest script of all rounds)',
      Object.entries(growth).flatMap(([kind, costs]) =>
        costs.map(({ size, microseconds, bytes, slowest, lost }) => ({
          crowd: `${figure(size)} ${kind}`,
          'µs for each': figure(microseconds),
          'heap bytes for each': figure(bytes),
          'slowest script, ms': figure(slowest),
          lost: String(lost),
        })),
      ),
    ),
  cluster: ({ locks, rate, shares }) =>
    printTable(
      `Cluster (${figure(locks)} keys as in spread, at ${figure(rate)} locks/s)`,
      shares.map((share, i) => ({ master: String(i + 1), 'share of commands': percent(share) })),
    ),
};

/** Prints nothing for a part that was not measured. */
export function printPart<P extends Part>(results: Partial<Measured>, part: P): void {
  const measured: Measured[P] | undefined = results[part];
  if (measured) PRINT[part](measured);
}
