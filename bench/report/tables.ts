import type { Score, Scores } from '../parts/race.js';
import { DECORATOR, type Library, OURS, PEERS } from '../workloads.js';
import { median, sum } from './statistics.js';
import { figure, printTable, times } from './text.js';

type Measure = Exclude<keyof Score, 'hurried'>;

export const medianOf = (rounds: Score[], measure: Measure): number => median(rounds.map((score) => score[measure]));

function row(workload: string, library: Library, rounds: Score[]): Record<string, string> {
  const rates = rounds.map(({ rate }) => rate);
  const middle = (measure: Measure): string => figure(medianOf(rounds, measure));
  return {
    workload,
    library: library + (rounds.some(({ hurried }) => hurried) ? ' †' : ''),
    'locks/s': middle('rate'),
    'least to most': `${figure(Math.min(...rates))}–${figure(Math.max(...rates))}`,
    'p50 ms': middle('p50'),
    'p99 ms': middle('p99'),
    'worst ms': middle('worst'),
    commands: middle('commands'),
    scripts: middle('scripts'),
    'lost updates': String(sum(rounds.map(({ lostUpdates }) => lostUpdates))),
  };
}

function comparison(workload: string, played: Map<Library, Score[]>): Record<string, string>[] {
  const of = (library: Library, measure: Measure): number => medianOf(played.get(library)!, measure);
  const [fastest] = PEERS.filter((peer) => played.has(peer)).sort((a, b) => of(b, 'rate') - of(a, 'rate'));
  if (!fastest || !played.has(OURS)) return [];
  return [
    {
      workload,
      'fastest peer': fastest,
      rate: times(of(OURS, 'rate') / of(fastest, 'rate')),
      'worst wait': times(of(OURS, 'worst') / of(fastest, 'worst')),
      '@Locked against withLock': played.has(DECORATOR) ? times(of(DECORATOR, 'rate') / of(OURS, 'rate')) : '',
    },
  ];
}

/** Prints every library's medians, and then this library against the fastest peer. */
export function printScores(title: string, scores: Scores): void {
  const workloads = [...scores];
  const rows = workloads.flatMap(([name, played]) => [...played].map((entry) => row(name, ...entry)));
  printTable(title, rows);
  if (rows.some(({ library }) => library.endsWith('†'))) {
    console.log('\n† Its retry delay was cut to 1 ms after 2.5 s to end the round, so it would really do worse.');
  }
  const ratios = workloads.flatMap((entry) => comparison(...entry));
  if (ratios.length > 0) printTable(`${OURS} against the fastest peer`, ratios);
}
