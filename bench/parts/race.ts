// Runs the libraries through the workloads, in interleaved rounds on one Redis.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Redis } from 'ioredis';
import type { Plan } from '../arguments.js';
import { Child } from '../child.js';
import { percentile, sum } from '../report/statistics.js';
import { progress } from '../report/text.js';
import { serverCounts, serverCpu } from '../server-counts.js';
import type { Calls, Round } from '../workers/callers.js';
import { type Library, type Load, machineTime, OURS, type Workload, WORKLOADS } from '../workloads.js';

const COMMANDS_OF_WORK = { update: 2, increment: 1 };

/** What one library did in one round. */
export interface Score {
  readonly locks: number;
  readonly rate: number;
  readonly p50: number;
  readonly p99: number;
  readonly worst: number;
  /** Microseconds of processor time for each lock, with the guarded work, in all the callers' processes. */
  readonly nodeCpu: number;
  readonly redisCpu: number;
  /** For each lock, without the guarded work. */
  readonly commands: number;
  readonly scripts: number;
  readonly lostUpdates: number;
  /** The library's retry delay was shortened to end the round, so it would really do worse. */
  readonly hurried: boolean;
}

/** For each library that took part, the score of every round. */
export type Played = Partial<Record<Library, Score[]>>;
export type Scores = Record<string, Played>;

export type Callers = Child<Round, Calls>;

let roundsPlayed = 0;

export async function play(admin: Redis, pool: Callers[], load: Load): Promise<Score> {
  const key = `round-${++roundsPlayed}`;
  await admin.config('RESETSTAT');
  const cpuBefore = await serverCpu(admin);
  const startAt = machineTime() + 20;
  const calls = await Promise.all(pool.slice(0, load.processes).map((callers) => callers.ask({ load, key, startAt })));
  // A release that nobody waits for belongs to this round.
  await sleep(10);
  const redisSeconds = (await serverCpu(admin)) - cpuBefore;
  const { commands, scripts } = await serverCounts(admin);

  const waits = Float64Array.from(calls.flatMap((each) => each.waits)).sort();
  const locks = waits.length;
  const perMillisecond = load.milliseconds
    ? sum(calls.map(({ inTime }) => inTime)) / load.milliseconds
    : locks / (Math.max(...calls.map(({ endedAt }) => endedAt)) - startAt);
  return {
    locks,
    rate: perMillisecond * 1000,
    p50: percentile(waits, 0.5),
    p99: percentile(waits, 0.99),
    worst: percentile(waits, 1),
    nodeCpu: sum(calls.map(({ cpu }) => cpu)) / locks,
    redisCpu: (redisSeconds * 1e6) / locks,
    commands: commands / locks - (load.work ? COMMANDS_OF_WORK[load.work] : 0),
    scripts: scripts / locks,
    lostUpdates: load.work ? Math.abs(locks - Number(await admin.get(`${key}:counter`))) : 0,
    hurried: calls.some(({ hurried }) => hurried),
  };
}

/** Each process warms up alone, on both kinds of key, so that one that would starve in a crowd is warm too. */
async function startWarm(admin: Redis, library: Library, url: string, count: number): Promise<Callers[]> {
  const pool: Callers[] = await Child.startSeveral(count, 'callers', library, url);
  for (const callers of pool) {
    await play(admin, [callers], { ...WORKLOADS.spread, milliseconds: 300 });
    await play(admin, [callers], { ...WORKLOADS.fleet, milliseconds: 300 });
  }
  return pool;
}

/** The libraries reach Redis at `url`, and `admin` reaches the same server directly. */
export async function race(
  admin: Redis,
  url: string,
  plan: Plan,
  workloads: Record<string, Workload> = WORKLOADS,
): Promise<Scores> {
  const pools = new Map<Library, Callers[]>();
  const scores: Scores = {};
  for (const name of plan.workloads) {
    const workload = workloads[name];
    const { peers, beside, limit, able, processes } = workload;
    const needed: Library[] = [OURS, ...beside, ...(limit ? [limit] : []), ...peers];
    const libraries = plan.libraries?.filter((library) => able.includes(library)) ?? needed;
    if (libraries.length === 0) continue;
    for (const library of libraries) {
      progress(`${name}: starting ${library}`);
      const pool = pools.get(library) ?? [];
      pools.set(library, [...pool, ...(await startWarm(admin, library, url, Math.max(0, processes - pool.length)))]);
    }

    const milliseconds = workload.milliseconds && (plan.milliseconds ?? workload.milliseconds);
    const played: Played = (scores[name] = {});
    for (let round = 0; round <= plan.rounds; round++) {
      progress(round ? `${name}: round ${round} of ${plan.rounds}` : `${name}: warming up`);
      const load = { ...workload, milliseconds: round ? milliseconds : workload.warmUp };
      // Another library goes first each time.
      for (let turn = 0; turn < libraries.length; turn++) {
        const library = libraries[(round + turn) % libraries.length];
        const score = await play(admin, pools.get(library)!, load);
        played[library] ??= [];
        if (round > 0) played[library].push(score);
      }
    }
  }
  if (pools.size === 0) throw new Error('None of the chosen libraries can do any of the chosen workloads.');
  return scores;
}
