import { inspect } from 'node:util';
import { describe, expect, it } from '@jest/globals';
import { createLocks, createTableSql, LockUnavailableError } from 'nestjs-locked/postgres';
import pg from 'pg';
import { freePort } from '../../tools/redis-server.js';
import { collect } from '../library/probes.js';
import { afterTest, logged } from '../support/apps.js';
import { aborted, hold, rejection, sleep, until } from '../support/waiting.js';
import { forThisTest, locksOn, newName, relayTo, session, urlOf, usePostgres } from './support.js';

const postgres = usePostgres();

/** A call fails for the reason given and does not run, `health()` says the same, and nothing speaks of Redis. */
async function expectRefusal(locks, reason: RegExp) {
  const error = await rejection(locks.withLock('k', () => 'ran', { wait: 0, onUnavailable: 'run' }));
  expect(error).toBeInstanceOf(LockUnavailableError);
  expect(error.message).toMatch(reason);
  expect(await locks.health()).toEqual({ available: false, reason: expect.stringMatching(reason) });
  expect(error.message + inspect(logged)).not.toMatch(/redis(?!-lock)/i);
  return error;
}

const untilHealthy = (locks) => until(async () => (await locks.health()).available);

/** A user with the password "sesame", who has these privileges on a table of its own name. */
async function userWith(privileges: string) {
  const [sql, name] = [await session(postgres.url), newName()];
  await sql(`${createTableSql(name)} CREATE USER ${name} PASSWORD 'sesame'; GRANT ${privileges} ON ${name} TO ${name}`);
  return { sql, name, url: urlOf(postgres.server, `${name}:sesame`) };
}
const ALL_FOUR = 'SELECT, INSERT, UPDATE, DELETE';

describe('a refusal names its cause', () => {
  it('for a missing table, until a migration creates it', async () => {
    const table = newName();
    const locks = await locksOn(postgres.url, { table, createTable: false });
    await expectRefusal(locks, /table for locks does not exist.*createTableSql/);
    const sql = await session(postgres.url);
    await sql(createTableSql(table) + createTableSql(table));
    await untilHealthy(locks);
    await sql(`DROP TABLE ${table}`);
    await expectRefusal(locks, /table for locks does not exist/);
  });

  it('for a missing schema', async () => {
    await expectRefusal(await locksOn(postgres.url, { table: 'nowhere.locks' }), /schema .* does not exist/);
  });

  it('for a user who may not create the table', async () => {
    const { sql, name, url } = await userWith(ALL_FOUR);
    await sql(`CREATE SCHEMA ${name}; GRANT USAGE ON SCHEMA ${name} TO ${name}`);
    await expectRefusal(await locksOn(url, { table: `${name}.locks` }), /lacks the privilege to create it/);
  });

  it.each(ALL_FOUR.split(', '))('for a user without %s, until it is granted', async (missing) => {
    const { sql, name, url } = await userWith(ALL_FOUR);
    await sql(`REVOKE ${missing} ON ${name} FROM ${name}`);
    const locks = await locksOn(url, { table: name });
    await expectRefusal(locks, new RegExp(`lacks a privilege.*${missing}`));
    expect((await locks.health())['reason']).toBe(
      `the PostgreSQL user lacks a privilege on the table for locks. Grant it ${missing}`,
    );
    await sql(`GRANT ${missing} ON ${name} TO ${name}`);
    await untilHealthy(locks);
    expect(await locks.withLock('k', () => 'ran')).toBe('ran');
  });

  it.each([
    ['a wrong password', (name) => `${name}:wrong-secret`, /refused the password/],
    ['no password', (name) => name, /wants a password/],
  ])('for %s, and shows none', async (_, login, reason) => {
    const { name } = await userWith(ALL_FOUR);
    const locks = await locksOn(urlOf(postgres.server, login(name)), { table: name });
    const error = await expectRefusal(locks, reason);
    expect(inspect([error, locks, logged], { depth: 20 })).not.toContain('wrong-secret');
  });

  it('for a database that does not exist, or cannot hold every key', async () => {
    await expectRefusal(await locksOn(urlOf(postgres.server, 'postgres', 'nowhere')), /database does not exist/);
    const sql = await session(postgres.url);
    await sql(`CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0`);
    await expectRefusal(await locksOn(urlOf(postgres.server, 'postgres', 'latin')), /encoding LATIN1/);
  });

  it.each([
    ['139999', { available: false, reason: 'locks need PostgreSQL 14 or later' }],
    ['140000', { available: true }],
  ])('for a server that is too old, which %s is or is not', async (version, health) => {
    const { relay, url } = await relayTo(postgres.server);
    const asked = "current_setting('server_version_num')";
    relay.rewrite((text) => text.replace(asked, version.padEnd(asked.length)));
    expect(await (await locksOn(url)).health()).toEqual(health);
  });

  it('for a server without TLS', async () => {
    await expectRefusal(await locksOn({ connectionString: postgres.url, ssl: true }), /does not offer TLS/);
  });

  it.each([
    [
      'of a later format',
      (t) => `${createTableSql(t)} COMMENT ON TABLE ${t} IS 'nestjs-locked format 2'`,
      /later release/,
    ],
    ['that is unlogged', (t) => `${createTableSql(t)} ALTER TABLE ${t} SET UNLOGGED`, /unlogged/],
    ["that is somebody else's", (t) => `CREATE TABLE ${t} (id text)`, /other columns/],
  ])('for a table %s', async (_, create, reason) => {
    const [sql, table] = [await session(postgres.url), newName()];
    await sql(create(table));
    await expectRefusal(await locksOn(postgres.url, { table }), reason);
  });

  it('for a row that was spoiled by hand, and for that key alone', async () => {
    const [sql, table] = [await session(postgres.url), newName()];
    const locks = await locksOn(postgres.url, { table });
    await locks.withLock('k', () => {}, { minHold: 60_000 });
    await sql(`UPDATE ${table} SET state = 'nonsense'`);
    expect((await rejection(locks.acquire('k'))).message).toMatch(/not written by this library/);
    expect(await locks.health()).toEqual({ available: true });
    await hold(locks, 'other');
    expect(await collect(locks.list())).toMatchObject([{ key: 'other' }]);
    await sql(`DELETE FROM ${table} WHERE key = 'k'`);
    expect(await locks.withLock('k', () => 'ran')).toBe('ran');
  });

  it('for a read-only standby, which still shows the locks, until it is promoted', async () => {
    const table = newName();
    await (await locksOn(postgres.url, { table })).withLock('kept', () => {}, { minHold: 60_000 });
    const standby = await forThisTest(postgres.server.startStandby());
    const locks = await locksOn(standby.url, { table });
    await expectRefusal(locks, /read-only, as a standby is/);
    await expectRefusal(await locksOn(standby.url, { table: newName() }), /read-only, as a standby is/);
    expect(await collect(locks.list())).toMatchObject([{ key: 'kept' }]);
    await standby.promote();
    await untilHealthy(locks);
  });
});

it('boots without its server, which is an outage', async () => {
  const locks = await locksOn(urlOf({ port: await freePort() }));
  expect(await locks.health()).toEqual({ available: false, reason: 'PostgreSQL did not answer' });
  expect(await locks.withLock('k', () => 'ran', { onUnavailable: 'run' })).toBe('ran');
  expect(inspect(logged)).not.toMatch(/redis(?!-lock)/i);
});

describe('the table', () => {
  it('is created once when many instances boot together, and again if it is dropped', async () => {
    const table = newName();
    const instances = await Promise.all(Array.from({ length: 8 }, () => locksOn(postgres.url, { table })));
    const ran = () => Promise.all(instances.map((locks, index) => locks.withLock(`k${index}`, () => index)));
    expect(await ran()).toHaveLength(8);
    await (
      await session(postgres.url)
    )(`DROP TABLE ${table}`);
    expect(await ran()).toHaveLength(8);
    expect(postgres.server.log).not.toMatch(/duplicate key/);
  });

  it.each(['Mixed Case', 'a"; DROP TABLE canary; --', "it's $1 \\", '锁', 'x'.repeat(63)])(
    'may be called %j, in a schema of that name',
    async (name) => {
      const sql = await session(postgres.url);
      await sql(`CREATE TABLE IF NOT EXISTS canary (); CREATE SCHEMA ${pg.escapeIdentifier(name)}`);
      const locks = await locksOn(postgres.url, { table: `${name}.${name}` });
      await hold(locks, 'k');
      expect(await collect(locks.list())).toMatchObject([{ key: 'k' }]);
      expect(await sql('SELECT indexname FROM pg_indexes WHERE schemaname = $1 AND tablename = $1', name)).toHaveLength(
        2,
      );
      expect(await sql('SELECT * FROM canary')).toEqual([]);
    },
  );

  it('keeps keys, labels and results as text, whatever is in them, and keeps prefixes apart', async () => {
    const table = newName();
    const [one, two] = [await locksOn(postgres.url, { table }), await locksOn(postgres.url, { table })];
    const keys = ['a\0b', 'a\\u0000b', 'a', "'; DROP TABLE x; --", '$1', '%', '"', '\\', '🔒', '\0'.repeat(1024)];
    // Tabs and line breaks separate the fields of a statement's input.
    keys.push('a\tb', 'a\nb', 'a\\nb', '\r\n\t');
    for (const key of keys) await hold(one, key, { label: key.slice(0, 50), wait: 0 });
    const listed = await collect(two.list());
    expect(new Map(listed.map(({ key, holders }) => [key, holders[0].label]))).toEqual(
      new Map(keys.map((key) => [key, key.slice(0, 50)])),
    );
    for (const [index, result] of ['unchanged', 'a\0b\ud800', 'a\tb\nc', ''].entries()) {
      await one.withLock(`once${index}`, () => result, { once: true });
      expect(await two.withLock(`once${index}`, () => 'again', { once: true })).toBe(result);
    }

    await hold(await locksOn(postgres.url, { table, prefix: 'x\0' }), 'yz');
    const neighbour = await locksOn(postgres.url, { table, prefix: 'x\0y' });
    await hold(neighbour, 'z', { wait: 0 });
    expect(await collect(neighbour.list())).toMatchObject([{ key: 'z' }]);
  });

  it.each(['NULL', "'made by a migration tool'"])('may have the comment %s', async (comment) => {
    const [sql, table] = [await session(postgres.url), newName()];
    await sql(`${createTableSql(table)} COMMENT ON TABLE ${table} IS ${comment}`);
    expect(await (await locksOn(postgres.url, { table })).health()).toEqual({ available: true });
  });

  it('may be in a database with the encoding SQL_ASCII, which takes any bytes', async () => {
    await (
      await session(postgres.url)
    )(`CREATE DATABASE bytes ENCODING 'SQL_ASCII' TEMPLATE template0`);
    const locks = await locksOn(urlOf(postgres.server, 'postgres', 'bytes'));
    await hold(locks, '锁');
    expect(await collect(locks.list())).toMatchObject([{ key: '锁' }]);
  });

  it('has an index of its own, however long its name is', async () => {
    const [sql, schema] = [await session(postgres.url), newName()];
    const tables = ['x'.repeat(52), `${'x'.repeat(62)}a`, `${'x'.repeat(62)}b`];
    await sql(`CREATE SCHEMA ${schema}; ${tables.map((table) => createTableSql(`${schema}.${table}`)).join('')}`);
    const indexes = await sql(
      `SELECT indexname FROM pg_indexes WHERE schemaname = $1 AND indexdef LIKE '%(keep_until)' ORDER BY tablename`,
      schema,
    );
    const hashed = expect.stringMatching(/^keep_until_[\da-f]{32}$/);
    expect(indexes.map(({ indexname }) => indexname)).toEqual([`${tables[0]}_keep_until`, hashed, hashed]);
  });

  it("is listed by the start of a key, without what has ended and without the library's own keys", async () => {
    const locks = await locksOn(postgres.url, { table: newName() });
    for (const key of ['a"b', 'a\\b', 'a\nb', 'ba']) await hold(locks, key);
    await locks.withLock('a result', () => 1, { once: true });
    await locks.rateLimit('a', { limit: 1, per: '1h' });
    const keys = async (start?: string) => (await collect(locks.list(start))).map(({ key }) => key).toSorted();
    expect([await keys(), await keys('a'), await keys('a\\')]).toEqual([
      ['a\nb', 'a"b', 'a\\b', 'ba'],
      ['a\nb', 'a"b', 'a\\b'],
      ['a\\b'],
    ]);
  });

  it('is listed page by page', async () => {
    const locks = await locksOn(postgres.url, { table: newName() });
    await Promise.all(Array.from({ length: 2100 }, (_, i) => locks.withLock(`k${i}`, () => {}, { minHold: 600_000 })));
    expect(new Set((await collect(locks.list('k'))).map(({ key }) => key)).size).toBe(2100);
  });
});

describe('the connection', () => {
  it("may be the app's pool, which lends only its settings, so a renewal gets by when it is exhausted", async () => {
    const { name } = await userWith(ALL_FOUR);
    const { port } = postgres.server;
    const pool = new pg.Pool({ host: '127.0.0.1', port, user: name, password: 'sesame', database: 'postgres', max: 1 });
    const taken = await pool.connect();
    afterTest(() => (taken.release(), pool.end()));
    pool.on('connect', () => logged.push({ level: 'error', text: "The pool's handler ran." }));
    const locks = await locksOn(pool, { table: name });
    expect(await locks.withLock('k', () => sleep(2500, 'ran'), { lease: 2000 })).toBe('ran');
    expect([pool.totalCount, pool.waitingCount, logged]).toEqual([1, 0, []]);
  });

  it('has no open transaction, and no lock of the server, while a key is held', async () => {
    const [sql, name] = [await session(postgres.url), newName()];
    await hold(await locksOn(`${postgres.url}?application_name=${name}`, { table: name }), 'k', { lease: 600_000 });
    const own = 'FROM pg_stat_activity WHERE application_name = $1';
    await until(async () => (await sql(`SELECT ${own} AND state <> 'idle'`, name)).length === 0);
    expect(await sql(`SELECT FROM pg_locks WHERE pid IN (SELECT pid ${own})`, name)).toEqual([]);
  });

  it('with listen: false tells a holder of a forceRelease at its next renewal', async () => {
    const options = { table: newName(), listen: false };
    const [one, two] = [await locksOn(postgres.url, options), await locksOn(postgres.url, options)];
    const { lock } = await hold(one, 'k', { lease: 6000 });
    await two.forceRelease('k');
    expect(await aborted(lock.signal)).toMatchObject({ reason: 'gone' });
  });

  it("ignores the app's type parsers", async () => {
    for (const type of [pg.types.builtins.INT8, pg.types.builtins.TEXT, pg.types.builtins.BOOL]) {
      const usual = pg.types.getTypeParser(type);
      pg.types.setTypeParser(type, () => 'spoiled');
      afterTest(() => pg.types.setTypeParser(type, usual));
    }
    expect(await (await locksOn(postgres.url)).health()).toEqual({ available: true });
  });

  it('asks "credentials" for each new connection, and reports its failure', async () => {
    const { sql, name } = await userWith(ALL_FOUR);
    let credentials = (): any => Promise.reject(new Error('the vault is sealed'));
    const locks = await locksOn(urlOf(postgres.server, 'nobody:old'), {
      table: name,
      credentials: () => credentials(),
    });
    await expectRefusal(locks, /"credentials" function failed/);
    for (const password of ['first', 'p@ss &%2 /+']) {
      await sql(`ALTER USER ${name} PASSWORD '${password}'`);
      credentials = () => ({ username: name, password });
      await sql('SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = $1', name);
      await untilHealthy(locks);
    }
  });

  it('is made at the first call of createLocks, is one of four at most, and ends with close()', async () => {
    const [sql, name] = [await session(postgres.url), newName()];
    const count = async () => (await sql('SELECT 1 FROM pg_stat_activity WHERE application_name = $1', name)).length;
    const locks = createLocks({ connection: `${postgres.url}?application_name=${name}` });
    expect(await count()).toBe(0);
    await Promise.all(Array.from({ length: 1000 }, (_, index) => locks.withLock(`k${index}`, () => {})));
    await until(async () => (await count()) <= 4);
    await locks.close();
    await until(async () => (await count()) === 0);
  });
});
