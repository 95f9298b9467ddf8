// Whether a lock costs more when there are ten times as many.
import type { Redis } from 'ioredis';
import { Child } from '../child.js';
import { median, sum } from '../report/statistics.js';
import { figure, printTable, progress } from '../report/text.js';
import type { Cost, Crowd } from '../workers/crowd.js';

const ROUNDS = 3;
const SIZES: Record<Crowd['kind'], number[]> = {
  waiters: [1000, 10_000],
  'fair waiters': [1000, 10_000],
  'held locks': [10_000, 100_000],
};

/** In milliseconds, since the last time that this was asked. */
async function slowestCommand(admin: Redis): Promise<number> {
  const entries = (await admin.slowlog('GET', -1)) as [id: number, at: number, microseconds: number][];
  await admin.slowlog('RESET');
  return entries.reduce((slowest, [, , microseconds]) => Math.max(slowest, microseconds), 0) / 1000;
}

/** Prints the table, and gives the number of locks that were lost. */
export async function growth(admin: Redis, url: string): Promise<number> {
  await admin.config('SET', 'slowlog-max-len', 100_000);
  await admin.config('SET', 'slowlog-log-slower-than', 100);
  const worker = await Child.start<Crowd, Cost>('crowd', url);
  const rows: Record<string, string>[] = [];
  let allLost = 0;
  for (const [kind, sizes] of Object.entries(SIZES) as [Crowd['kind'], number[]][]) {
    await worker.ask({ kind, size: 10_000, warmUp: true });
    for (const size of sizes) {
      const costs: Cost[] = [];
      await slowestCommand(admin);
      while (costs.length < ROUNDS) {
        progress(`${figure(size)} ${kind}: round ${costs.length + 1} of ${ROUNDS}`);
        costs.push(await worker.ask({ kind, size }));
      }
      const lost = sum(costs.map((cost) => cost.lost));
      allLost += lost;
      rows.push({
        crowd: `${figure(size)} ${kind}`,
        'µs for each': figure(median(costs.map(({ microseconds }) => microseconds))),
        'heap bytes for each': figure(median(costs.map(({ bytes }) => bytes))),
        'slowest script, ms': figure(await slowestCommand(admin)),
        lost: String(lost),
      });
    }
  }
  await worker.stop();
  printTable(`Growth (medians of ${ROUNDS} rounds; the slowest script of all rounds)`, rows);
  return allLost;
}
