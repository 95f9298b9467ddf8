// Each figure that has a floor or a ceiling, and whether it was met. One that was not measured is left out.
import { IDLE_WAITERS, LONG_QUEUE, SHORT_QUEUE } from '../parts/backlog.js';
import { CROWD, METHOD_MS } from '../parts/once.js';
import { MANY_IDS } from '../parts/partitions.js';
import { nodeName, type Results } from '../results.js';
import { DECORATOR, FIRST_RELEASE, OURS, RATE, WORKLOADS } from '../workloads.js';
import { againstLimitOrPeer, againstPeer, leastShare, longAgainstShort, ratio } from './ratios.js';
import { sum } from './statistics.js';
import { figure, percent, printTable, type Row, times } from './text.js';

export const NETWORK_FLOOR = 0.95;

export interface Target {
  readonly what: string;
  readonly measured: string;
  readonly bound: string;
  readonly met: boolean;
}

type Show = (value: number) => string;

const bounded =
  (words: string, isMet: (value: number, bound: number) => boolean) =>
  (what: string, value: number | undefined, bound: number, show: Show = times): Target[] =>
    value === undefined
      ? []
      : [{ what, measured: show(value), bound: `${words} ${show(bound)}`, met: isMet(value, bound) }];

const atLeast = bounded('at least', (value, floor) => value >= floor);
const atMost = bounded('at most', (value, ceiling) => value <= ceiling);

const known = (values: (number | undefined)[]): number[] => values.filter((value) => value !== undefined);
const least = (values: (number | undefined)[]): number | undefined => known(values).sort((a, b) => a - b)[0];
const most = (values: (number | undefined)[]): number | undefined => known(values).sort((a, b) => b - a)[0];

/** Updates and locks that were lost, and calls that failed, in any part and any library. */
export function losses({ loopback = {}, network, backlog = {}, growth = {}, rates = [], partitions }: Results): number {
  const races = [...Object.values(loopback), ...Object.values(network?.scores ?? {})];
  return sum([
    ...races.flatMap((played) => Object.values(played).flat()).map(({ lostUpdates }) => lostUpdates),
    ...Object.values(backlog).map(({ failures, bystandersLost }) => failures + bystandersLost),
    ...Object.values(growth).flatMap((costs) => costs.map(({ lost }) => lost)),
    ...rates.map(({ failures }) => failures),
    ...(partitions ?? []).map(({ lost }) => lost),
  ]);
}

function raceTargets({ loopback, network }: Results): Target[] {
  return Object.entries(WORKLOADS).flatMap(([name, { limit = 'peer', floor, aim, worstWait, beside }]) => {
    const played = loopback?.[name];
    return [
      ...atLeast(
        `${name}: rate against the ${limit} (the aim is ${times(aim)})`,
        againstLimitOrPeer(name, played),
        floor,
      ),
      ...(worstWait
        ? atMost(`${name}: worst wait against the peer`, againstPeer(name, played, 'worst'), worstWait)
        : []),
      ...atLeast(`${name}: rate over the network`, againstPeer(name, network?.scores[name], 'rate'), NETWORK_FLOOR),
      ...(beside.includes(FIRST_RELEASE)
        ? atLeast(`${name}: rate against the first release`, ratio(played, 'rate', OURS, FIRST_RELEASE), 0.9)
        : []),
    ];
  });
}

function rateTargets({ rates }: Results): Target[] {
  if (!rates) return [];
  const [few, many] = rates;
  const rate = `A limit of ${figure(RATE.limit)} a second`;
  const grown = (many.nodeCpu + many.redisCpu) / (few.nodeCpu + few.redisCpu);
  return [
    ...atLeast(`${rate}: share that is used`, Math.min(few.used, many.used), 0.9, percent),
    ...atMost(`${rate}: most in any second`, Math.max(few.most, many.most), RATE.limit, (n) =>
      n.toLocaleString('en-US'),
    ),
    ...atMost(`${rate}: time for a start, with ten times the waiters`, grown, 1.5),
  ];
}

function partitionTargets({ partitions }: Results): Target[] {
  if (!partitions) return [];
  const [few, many] = partitions;
  const ids = `${figure(MANY_IDS)} ids`;
  const grown = Math.max(many.settlingCost / few.settlingCost, many.allCores / many.ids / (few.allCores / few.ids));
  return [
    ...atMost(`${ids}: seconds to settle`, many.settlesIn, 10, figure),
    ...atMost(`${ids} at rest: cores that Redis uses`, many.redisCore, 0.1, figure),
    ...atMost(`${ids} at rest: cores that an instance uses`, many.instanceCore, 0.1, figure),
    ...atMost('Ten times the ids: time for each', grown, 1.5),
  ];
}

/** Where a part has several cases, the worst one counts. */
export function costTargets(results: Results): Target[] {
  const { loopback = {}, instructions, backlog = {}, idle, once, growth = {} } = results;
  const decorator = Object.values(loopback).map((played) => ratio(played, 'nodeCpu', DECORATOR, OURS));
  const backlogs = Object.values(backlog);
  const crowds = Object.values(growth);
  const grown = (cost: 'microseconds' | 'bytes'): number | undefined =>
    most(crowds.map(([small, large]) => large[cost] / small[cost]));
  const heldBytes = most(growth['held locks']?.map(({ bytes }) => bytes) ?? []);
  const longestScript = most([...backlogs, ...crowds.flat()].map(({ slowest }) => slowest));
  const queue = `${figure(LONG_QUEUE)} waiters`;
  const crowd = `\`once\`, ${figure(CROWD)} callers`;
  return [
    ...atMost("Redis's instructions for a free lock", instructions?.['free lock'][OURS], 100_000, figure),
    ...atMost('`@Locked`: CPU time against `withLock`', most(decorator), 1.1),
    ...atLeast(`${queue}: rate against ${SHORT_QUEUE}`, least(backlogs.map(longAgainstShort)), 0.7),
    ...atLeast(`${queue}: least share of a process`, least(backlogs.map(leastShare)), 0.15, percent),
    ...atMost(`${queue}: unrelated locks lost`, most(backlogs.map(({ bystandersLost }) => bystandersLost)), 0, figure),
    ...atMost(`${figure(IDLE_WAITERS)} idle waiters: cores that Redis uses`, idle?.core, 0.1, figure),
    ...atMost(`${crowd}: runs`, once?.runs, 1, figure),
    ...atMost(`${crowd}: last copy against the method's time`, once && once.lastCopy / METHOD_MS, 1.5),
    // To one decimal, since the count includes whatever keeps the links alive meanwhile.
    ...atMost('`once`: round trips of a replay', once && Number(once.replayTrips.toFixed(1)), 1, figure),
    ...atMost('`once`: keys that never expire', once?.keysWithoutExpiry, 0, figure),
    ...rateTargets(results),
    ...partitionTargets(results),
    ...atMost('Ten times the crowd: time for each', grown('microseconds'), 1.5),
    ...atMost('Ten times the crowd: heap for each', grown('bytes'), 1.5),
    ...atMost('Heap for a held lock, in bytes', heldBytes, 2048, (bytes) => Math.round(bytes).toLocaleString('en-US')),
    ...atMost('Longest script, in ms', longestScript, 10, figure),
  ];
}

const targetRow = ({ what, measured, bound, met }: Target): Row => ({
  figure: what,
  measured,
  target: bound,
  result: met ? 'met' : 'MISSED',
});

export function printTargets(results: Results): void {
  const measured = [...raceTargets(results), ...costTargets(results)];
  if (measured.length === 0) return;
  const targets = [...measured, ...atMost('Lost updates, lost locks and failed calls', losses(results), 0, figure)];
  const met = targets.filter((target) => target.met).length;
  const title = `${met} of ${targets.length} targets met on ${nodeName(results)} (they are set for Node 20)`;
  printTable(title, targets.map(targetRow));
}
