import { Redis } from 'ioredis';
import { Child } from '../child.js';
import { median } from '../report/statistics.js';
import { type Plan, race, type Scores } from './race.js';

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

/** The same race through a relay that delays replies. Also gives the milliseconds that a PING takes through it. */
export async function raceOverNetwork(admin: Redis, plan: Plan): Promise<{ scores: Scores; ping: number }> {
  const relay = await Child.start<object, string>('network', String(admin.options.port));
  const url = await relay.ask({});
  const result = { ping: await roundTrip(url), scores: await race(admin, url, plan) };
  await relay.stop();
  return result;
}
