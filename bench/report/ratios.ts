import type { Backlog } from '../parts/backlog.js';
import type { Played, Score } from '../parts/race.js';
import { type Library, OURS, WORKLOADS } from '../workloads.js';
import { median, sum } from './statistics.js';

export type Measure = Exclude<keyof Score, 'hurried'>;

export const medianOf = (rounds: Score[], measure: Measure): number => median(rounds.map((score) => score[measure]));

/** One library's median divided by another's, if both took part. */
export function ratio(played: Played | undefined, measure: Measure, of: Library, to?: Library): number | undefined {
  const [above, below] = [played?.[of], to && played?.[to]];
  return above && below && medianOf(above, measure) / medianOf(below, measure);
}

/** Of those of the workload's peers that took part. */
export function fastestPeer(workload: string, played: Played = {}): Library | undefined {
  const rate = (peer: Library): number => medianOf(played[peer]!, 'rate');
  return WORKLOADS[workload].peers.filter((peer) => played[peer]).sort((a, b) => rate(b) - rate(a))[0];
}

export const againstPeer = (workload: string, played: Played | undefined, measure: Measure): number | undefined =>
  ratio(played, measure, OURS, fastestPeer(workload, played));

/** The ratio that the workload's floor is for. */
export const againstLimitOrPeer = (workload: string, played: Played | undefined): number | undefined =>
  ratio(played, 'rate', OURS, WORKLOADS[workload].limit ?? fastestPeer(workload, played));

export const longAgainstShort = ({ short, long }: Backlog): number => sum(long) / sum(short);

export const leastShare = ({ long }: Backlog): number => (sum(long) > 0 ? Math.min(...long) / sum(long) : 0);
