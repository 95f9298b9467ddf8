// What a lock costs the server, in statements and not in time.
import { expect, it } from '@jest/globals';
import { contend, hold, until, untilWaiting } from '../support/waiting.js';
import { locksOn, newName, relayTo, session, takeTurns, usePostgres } from './support.js';

const postgres = usePostgres(['autovacuum=off']);

/** An instance whose requests to the server are recorded. */
async function watched(options = {}) {
  const { relay, url } = await relayTo(postgres.server);
  const requests: string[] = [];
  relay.rewrite((text) => (requests.push(text), text));
  const locks = await locksOn(url, options);
  await locks.health();
  const count = (text: string) => requests.filter((request) => request.includes(text)).length;
  /** How many statements were about rows. Only those have an id, which is 43 characters of base64. */
  const statements = () => requests.filter((request) => /[\w-]{43}/.test(request)).length;
  return { locks, requests, count, statements };
}

it('takes two round trips for a free key, whoever had it last, and plans its statement once for each connection', async () => {
  const prefix = newName();
  const [{ locks, requests, count, statements }, other] = [
    await watched({ prefix }),
    await locksOn(postgres.url, { prefix }),
  ];
  await other.withLock('k0', () => {});
  await until(async () => (await locks.inspect('k0')) === null);
  requests.length = 0;
  for (let index = 0; index < 40; index++) await locks.withLock(`k${index % 20}`, () => {});
  // If the clock is estimated too roughly on a busy machine, a row that was just used is read before it is written.
  expect(statements()).toBeGreaterThanOrEqual(80);
  expect(statements()).toBeLessThan(90);
  expect(count('WITH written')).toBeLessThan(10);
});

it('sends what one tick asks in one statement', async () => {
  const { locks, requests, statements } = await watched({ prefix: newName() });
  requests.length = 0;
  await Promise.all(Array.from({ length: 50 }, (_, index) => hold(locks, `k${index}`)));
  expect(statements()).toBe(1);
});

it('spreads a burst on one key over several statements, so that the event loop gets turns in between', async () => {
  const { locks, requests, statements } = await watched({ prefix: newName() });
  requests.length = 0;
  const handles = await Promise.all(Array.from({ length: 300 }, () => locks.acquire('k', { mode: 'shared' })));
  expect(statements()).toBeGreaterThanOrEqual(3);
  expect((await locks.inspect('k'))!.holders).toHaveLength(300);
  await Promise.all(handles.map(({ release }) => release()));
});

it('asks for only a few stored results in one statement, since each may have a megabyte', async () => {
  const { locks, requests, statements } = await watched({ prefix: newName() });
  const all = (result: string) =>
    Promise.all(Array.from({ length: 64 }, (_, index) => locks.withLock(`k${index}`, () => result, { once: true })));
  await all('first');
  requests.length = 0;
  expect(new Set(await all('again'))).toEqual(new Set(['first']));
  expect(statements()).toBeGreaterThanOrEqual(4);
});

it('notifies only another instance, and only one that listens', async () => {
  const prefix = newName();
  const { locks, count } = await watched({ prefix, defaults: { fair: true } });
  const handOverTo = async (other) => {
    const holder = await hold(locks, 'k');
    const next = contend(other, 'k');
    await untilWaiting(locks, 'k', 1);
    await holder.release();
    await next.release();
  };
  await takeTurns([locks], 'k', 5, 5);
  await handOverTo(await locksOn(postgres.url, { prefix, listen: false }));
  expect(count('"channel":')).toBe(0);
  await handOverTo(await locksOn(postgres.url, { prefix }));
  expect(count('"channel":')).toBeGreaterThan(0);
});

it('sends a single write in the short statement, and only reads for a command that changes nothing', async () => {
  const prefix = newName();
  const { relay, url } = await relayTo(postgres.server);
  let requests = '';
  const locks = await locksOn(url, { prefix, listen: false });
  relay.rewrite((text) => ((requests += text), text));
  // Only the statements for several rows have their fields in lines, between tabs.
  const sent = async (call: () => Promise<unknown>) => ((requests = ''), await call(), requests);
  expect(await sent(() => Promise.all([locks.inspect('a'), locks.inspect('b')]))).not.toContain('INSERT');
  expect(await sent(() => locks.withLock('a', () => {}))).not.toMatch(/#\d+\ta\t/);
  const batch = await sent(() => Promise.all(['c', 'd'].map((key) => hold(locks, key))));
  expect(batch).toMatch(/#\d+\tc\t/);
  // NOTIFY takes a lock for the whole database.
  expect(batch).not.toMatch(/pg_notify|reserved AS/);
});

it('uses the index as the table grows, though its plans were made when it was empty', async () => {
  const [table, sql] = [newName(), await session(postgres.url)];
  const locks = await locksOn(`${postgres.url}?application_name=${table}`, { table });
  await takeTurns([locks], 'k', 1, 1);
  await sql(`VACUUM ANALYZE ${table}`);
  await takeTurns([locks], 'k', 1, 10);
  await Promise.all(Array.from({ length: 2000 }, (_, index) => locks.withLock(`k${index}`, () => {})));
  // A server process reports its counts when it ends.
  await sql('SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = $1', table);
  const counts = async () => (await sql('SELECT * FROM pg_stat_user_tables WHERE relname = $1', table))[0];
  await until(async () => (await counts()).n_tup_ins > 2000);
  expect(Number((await counts()).seq_tup_read)).toBe(0);
});

it('deletes the rows of finished locks and expired results, and no others', async () => {
  const [table, sql] = [newName(), await session(postgres.url)];
  const locks = await locksOn(postgres.url, { table });
  await Promise.all(Array.from({ length: 2500 }, (_, index) => locks.withLock(`k${index}`, () => {})));
  await locks.withLock('expired result', () => 1, { once: { keepFor: 1000 } });
  await locks.withLock('result', () => 1, { once: true });
  await locks.withLock('minHold', () => {}, { minHold: 600_000 });
  await hold(locks, 'held', { lease: 600_000 });
  // As if a minute had passed. A script's first write sweeps too, so this need not wait for the instance above.
  await sql(`UPDATE ${table} SET keep_until = keep_until - 60e6`);
  await (await locksOn(postgres.url, { table, prefix: 'another:' })).withLock('script', () => {});
  const keys = async () => (await sql(`SELECT key FROM ${table} ORDER BY key`)).map(({ key }) => key);
  await until(async () => (await keys()).length <= 4);
  expect(await keys()).toEqual(['held', 'minHold', 'result', 'script']);
});

it('deletes a backlog of rows that are as slow to delete as those with large results', async () => {
  const [table, sql] = [newName(), await session(postgres.url)];
  const locks = await locksOn(postgres.url, { table });
  await Promise.all(Array.from({ length: 1500 }, (_, index) => locks.withLock(`k${index}`, () => {})));
  await sql(`CREATE FUNCTION ${table}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.001); RETURN OLD; END';
    CREATE TRIGGER slow BEFORE DELETE ON ${table} FOR EACH ROW EXECUTE FUNCTION ${table}();
    UPDATE ${table} SET keep_until = keep_until - 60e6`);
  await (await locksOn(postgres.url, { table })).withLock('script', () => {});
  const keys = () => sql(`SELECT key FROM ${table}`);
  await until(async () => (await keys()).length <= 1);
  expect(await keys()).toEqual([{ key: 'script' }]);
});
