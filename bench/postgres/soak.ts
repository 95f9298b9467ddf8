// Takes a million different keys, and watches the table's size.
import { createLocks } from 'nestjs-locked/postgres';
import pg from 'pg';

const CALLERS = 256;
const SAMPLES = 10;
const MOST_CATCH_UP_MS = 1000;
/** The last third of the run may have this much more than the third before it. */
const MOST_GROWTH = 1.25;

/** Returns whether the size was flat. The keys are paced, so that a change in the machine's speed does not look like growth. */
export async function soak(url: string, keys: number, perSecond: number): Promise<boolean> {
  const locks = createLocks({ connection: url, table: 'soak' });
  const admin = new pg.Client(url);
  await admin.connect();
  const began = performance.now();
  const megabytes: number[] = [];
  let taken = 0;
  let dueAt = began;

  async function caller(until: number): Promise<void> {
    while (taken < until) {
      const number = taken++;
      // Time that a busy machine has lost is not made up for, since the table would grow with such a burst.
      dueAt = Math.max(dueAt + 1000 / perSecond, performance.now() - MOST_CATCH_UP_MS);
      const early = dueAt - performance.now();
      if (early > 50) await new Promise((resolve) => setTimeout(resolve, early));
      // One call in ten stores a result, which expires.
      await locks.withLock(`key:${number}`, () => number, number % 10 === 0 ? { once: { keepFor: 1000 } } : {});
    }
  }

  console.log('\n| keys | seconds | rows | MB, with indexes |\n| --- | --- | --- | --- |');
  for (let sample = 1; sample <= SAMPLES; sample++) {
    await Promise.all(Array.from({ length: CALLERS }, () => caller((keys * sample) / SAMPLES)));
    const { rows } = await admin.query<{ count: string; bytes: string }>(
      `SELECT count(*), pg_total_relation_size('soak') AS bytes FROM soak`,
    );
    megabytes.push(Number(rows[0].bytes) / 1e6);
    const seconds = Math.round((performance.now() - began) / 1000);
    console.log(`| ${taken} | ${seconds} | ${rows[0].count} | ${megabytes.at(-1)!.toFixed(0)} |`);
  }
  await Promise.all([locks.close(), admin.end()]);
  return Math.max(...megabytes.slice(-3)) <= MOST_GROWTH * Math.max(...megabytes.slice(-6, -3));
}
