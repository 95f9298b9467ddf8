// Runs every library through the workloads, in interleaved rounds on one Redis.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Redis } from 'ioredis';
import { Child } from '../child.js';
import { percentile, sum } from '../report/statistics.js';
import { progress } from '../report/text.js';
import { serverCounts } from '../server-counts.js';
import type { Calls, Round } from '../workers/callers.js';
import { type Library, machineTime, type Workload, WORKLOADS } from '../workloads.js';

export interface Plan {
  readonly libraries: readonly Library[];
  readonly workloads: readonly string[];
  readonly rounds: number;
}

/** What one library did in one round. */
export interface Score {
  readonly rate: number;
  readonly p50: number;
  readonly p99: number;
  readonly worst: number;
  /** For each lock, without the guarded work. */
  readonly commands: number;
  readonly scripts: number;
  readonly lostUpdates: number;
  /** The library's retry delay was shortened to end the round, so it would really do worse. */
  readonly hurried: boolean;
}

/** For each workload and library, the score of every round. */
export type Scores = Map<string, Map<Library, Score[]>>;

type Callers = Child<Round, Calls>;

let roundsPlayed = 0;

async function play(admin: Redis, pool: Callers[], workload: Workload): Promise<Score> {
  const key = `round-${++roundsPlayed}`;
  await admin.config('RESETSTAT');
  const startAt = machineTime() + 20;
  const calls = await Promise.all(
    pool.slice(0, workload.processes).map((callers) => callers.ask({ workload, key, startAt })),
  );
  // A release that nobody waits for belongs to this round.
  await sleep(10);
  const { commands, scripts } = await serverCounts(admin);

  const waits = Float64Array.from(calls.flatMap((each) => each.waits)).sort();
  const locks = waits.length;
  const perMillisecond = workload.milliseconds
    ? sum(calls.map(({ inTime }) => inTime)) / workload.milliseconds
    : locks / (Math.max(...calls.map(({ endedAt }) => endedAt)) - startAt);
  return {
    rate: perMillisecond * 1000,
    p50: percentile(waits, 0.5),
    p99: percentile(waits, 0.99),
    worst: percentile(waits, 1),
    commands: commands / locks - (workload.sharedKey ? 2 : 0),
    scripts: scripts / locks,
    lostUpdates: workload.sharedKey ? locks - Number(await admin.get(`${key}:counter`)) : 0,
    hurried: calls.some(({ hurried }) => hurried),
  };
}

/** Each process warms up alone, on both kinds of key, so that one that would starve in a crowd is warm too. */
async function startWarm(admin: Redis, library: Library, url: string): Promise<Callers> {
  const callers: Callers = await Child.start('callers', library, url);
  await play(admin, [callers], { ...WORKLOADS.spread, milliseconds: 300 });
  await play(admin, [callers], { ...WORKLOADS.fleet, milliseconds: 300 });
  return callers;
}

/** The libraries reach Redis at `url`, and `admin` reaches the same server directly. */
export async function race(admin: Redis, url: string, { libraries, workloads, rounds }: Plan): Promise<Scores> {
  const processes = Math.max(...workloads.map((name) => WORKLOADS[name].processes));
  const pools = new Map<Library, Callers[]>();
  for (const library of libraries) {
    progress(`Starting ${library}`);
    const pool: Callers[] = [];
    while (pool.length < processes) pool.push(await startWarm(admin, library, url));
    pools.set(library, pool);
  }

  const scores: Scores = new Map();
  for (const name of workloads) {
    const played = new Map(libraries.map((library): [Library, Score[]] => [library, []]));
    scores.set(name, played);
    for (let round = 0; round <= rounds; round++) {
      progress(round ? `${name}: round ${round} of ${rounds}` : `${name}: warming up`);
      // Another library goes first each time.
      for (let turn = 0; turn < libraries.length; turn++) {
        const library = libraries[(round + turn) % libraries.length];
        const score = await play(admin, pools.get(library)!, WORKLOADS[name]);
        if (round > 0) played.get(library)!.push(score);
      }
    }
  }
  await Promise.all([...pools.values()].flat().map((callers) => callers.stop()));
  return scores;
}
