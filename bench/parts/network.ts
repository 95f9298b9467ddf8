import { Redis } from 'ioredis';
import type { Plan } from '../arguments.js';
import { Child } from '../child.js';
import { median } from '../report/statistics.js';
import { WORKLOADS } from '../workloads.js';
import { race, type Scores } from './race.js';

export interface NetworkScores {
  /** The milliseconds that a PING takes. */
  readonly ping: number;
  readonly scores: Scores;
}

/** Only the peers have a target here. The delay sets the pace and steadies it, so half the time is enough. */
const OVER_NETWORK = Object.fromEntries(
  Object.entries(WORKLOADS).map(([name, workload]) => [
    name,
    { ...workload, beside: [], limit: undefined, milliseconds: workload.milliseconds / 2, warmUp: workload.warmUp / 2 },
  ]),
);

async function roundTrip(url: string): Promise<number> {
  const client = new Redis(url);
  const times: number[] = [];
  while (times.length < 300) {
    const start = performance.now();
    await client.ping();
    times.push(performance.now() - start);
  }
  client.disconnect();
  return median(times);
}

/** The same race through a relay that delays replies. */
export async function raceOverNetwork(admin: Redis, direct: string, plan: Plan): Promise<NetworkScores> {
  const relay = await Child.start<object, string>('network', new URL(direct).port);
  const url = await relay.ask({});
  return { ping: await roundTrip(url), scores: await race(admin, url, plan, OVER_NETWORK) };
}
