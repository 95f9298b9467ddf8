// The library's own connections to a real server. Their timeouts run on a clock that the test moves.
import { describe, expect, it } from '@jest/globals';
import { postgresSettings } from '../../libs/redis-lock/src/settings/postgres-settings.js';
import { clientConfig } from '../../libs/redis-lock/src/store/postgres/pg/config.js';
import { TICK_MS } from '../../libs/redis-lock/src/store/postgres/pg/connection.js';
import { Listener } from '../../libs/redis-lock/src/store/postgres/pg/listener.js';
import { Pool } from '../../libs/redis-lock/src/store/postgres/pg/pool.js';
import { connectPostgres } from '../../libs/redis-lock/src/store/postgres/postgres.store.js';
import { StoreFailure } from '../../libs/redis-lock/src/store/protocol.js';
import { CLOSED } from '../../libs/redis-lock/src/store/rule/rule.store.js';
import { PgBouncer } from '../../tools/postgres-server.js';
import { collect } from '../library/probes.js';
import { afterTest } from '../support/apps.js';
import { ManualClock } from '../support/manual-clock.js';
import { until } from '../support/waiting.js';
import { forThisTest, newName, relayTo, session, usePostgres } from './support.js';

const postgres = usePostgres();

const STALL = { text: 'SELECT pg_sleep(600)' };
const NO_CREDENTIALS = new StoreFailure('the "credentials" function failed', undefined, false);
const silence = (uncertain: boolean) => ({ why: 'PostgreSQL did not answer', uncertain });

/** Follows a promise without waiting for it. */
function follow(promise: Promise<unknown>): { isSettled: boolean; outcome?: any } {
  const followed = { isSettled: false };
  void promise.then((outcome) => Object.assign(followed, { isSettled: true, outcome }));
  return followed;
}

async function pooled() {
  const [clock, name, sql] = [new ManualClock({ chance: 1 }), newName(), await session(postgres.url)];
  const { relay, url } = await relayTo(postgres.server);
  const seen = { logins: 0, resumed: 0, refusal: undefined as StoreFailure | undefined };
  const login = async () => (seen.logins++, seen.refusal ?? clientConfig(`${url}?application_name=${name}`));
  const pool = new Pool(login, { table: 'locks', createTable: true }, clock, () => seen.resumed++);
  const own = `FROM pg_stat_activity WHERE application_name = '${name}'`;
  const endAll = () => sql(`SELECT pg_terminate_backend(pid, 5000) ${own}`);
  afterTest(async () => (relay.heal(), await pool.close(), await endAll()));
  const backends = async (state = '%') => (await sql(`SELECT ${own} AND state LIKE $1`, state)).length;

  /** Each statement that is owed an answer has a timer. Any other is of a connection that is opening or closing. */
  const untilOwed = (count: number) => until(() => clock.due.length <= count);
  async function tick(owed = 1): Promise<void> {
    await clock.advance(TICK_MS);
    await untilOwed(owed);
  }
  async function ticksUntilGivenUp(job = STALL): Promise<number> {
    await pool.ping();
    const running = follow(pool.run(job));
    let ticks = 0;
    for (; !running.isSettled; ticks++) await tick();
    expect(running.outcome).toMatchObject(silence(true));
    await untilOwed(0);
    return ticks;
  }
  return { clock, pool, relay, seen, sql, login, backends, endAll, tick, untilOwed, ticksUntilGivenUp };
}

describe('the pool', () => {
  it('opens a connection only when the others are busy, and three at most', async () => {
    const { pool, seen } = await pooled();
    for (let count = 0; count < 5; count++) await pool.ping();
    expect(seen.logins).toBe(1);
    for (let round = 0; round < 2; round++) {
      const pids = await Promise.all(Array.from({ length: 9 }, () => pool.run({ text: 'SELECT pg_backend_pid()' })));
      expect(seen.logins).toBe(3);
      if (round > 0) expect(new Set(pids.map(String)).size).toBe(3);
    }
  });

  it('prepares the frequent statements, each once', async () => {
    const { pool } = await pooled();
    for (const text of ['SELECT $1::int', 'SELECT $1::text', 'SELECT $1::int'])
      expect(await pool.run({ text, values: [7], isFrequent: true })).toEqual([['7']]);
    await pool.run({ text: 'SELECT $1::bigint', values: [7] });
    expect(await pool.run({ text: 'SELECT statement FROM pg_prepared_statements ORDER BY 1' })).toEqual([
      ['SELECT $1::int'],
      ['SELECT $1::text'],
    ]);
  });

  it('keeps a connection that met a lock, and replaces one that met any other error', async () => {
    const { pool, seen, sql, backends } = await pooled();
    await pool.ping();
    await sql('BEGIN; LOCK TABLE locks');
    expect(await pool.run({ text: 'SELECT FROM locks' })).toMatchObject({ cause: { code: '55P03' } });
    await sql('ROLLBACK');
    expect(await pool.run({ text: 'SELECT 1 / 0' })).toMatchObject({ why: 'PostgreSQL refused (22012)' });
    expect(seen.logins).toBe(1);
    await until(async () => (await backends()) === 0);
    expect([await pool.ping(), seen.logins]).toEqual([[['1']], 2]);
  });

  it('does not use an idle connection that the server has ended', async () => {
    const { pool, relay, endAll } = await pooled();
    await pool.ping();
    await endAll();
    await until(() => relay.links.size === 0);
    expect(await pool.ping()).toEqual([['1']]);
  });

  it('takes a warning for a commit that is not confirmed, and ignores a notice', async () => {
    const { pool } = await pooled();
    expect(await pool.run({ text: `DO 'BEGIN RAISE NOTICE ''note''; END'` })).toEqual([]);
    expect(await pool.run({ text: `DO 'BEGIN RAISE WARNING ''no standby''; END'` })).toEqual(
      new StoreFailure('PostgreSQL did not confirm the commit', new Error('no standby'), true),
    );
  });

  it('tries to connect once in 100 ms, and only an answer of the server ends an outage', async () => {
    const { clock, pool, relay, seen } = await pooled();
    relay.refuse();
    expect(await pool.ping()).toMatchObject(silence(false));
    relay.heal();
    await clock.advance(99);
    expect([await pool.ping(), seen.logins]).toMatchObject([silence(false), 1]);
    seen.refusal = NO_CREDENTIALS;
    await clock.advance(1);
    expect([await pool.ping(), pool.outages.current(), seen.resumed]).toMatchObject([
      NO_CREDENTIALS,
      silence(false),
      0,
    ]);
    seen.refusal = undefined;
    await clock.advance(100);
    expect([await pool.ping(), pool.outages.current(), seen.resumed]).toEqual([[['1']], undefined, 1]);
  });

  it('has an outage at once if a statement loses its connection, and no new one can be made', async () => {
    const { pool, relay } = await pooled();
    await pool.ping();
    void relay.onRequest('SELECT 1', () => relay.refuse());
    expect(await pool.ping()).toMatchObject(silence(true));
    await until(() => pool.outages.current());
  });

  it('knows that a job has not run if its connection was lost while that was being set up', async () => {
    const { pool, relay } = await pooled();
    void relay.onRequest('SET default_transaction_isolation', (link) => link.cut());
    expect(await pool.ping()).toMatchObject(silence(false));
    expect(pool.isDirect).toBe(false);
  });

  it('keeps the process alive only while an answer is owed', async () => {
    const { clock, pool, tick } = await pooled();
    const sockets = () => process.getActiveResourcesInfo().filter((kind) => kind === 'TCPSocketWrap').length;
    const before = sockets();
    await pool.ping();
    // The relay has two sockets for a connection.
    expect([clock.due, sockets() - before <= 2]).toEqual([[], true]);
    void pool.run(STALL);
    expect(clock.keepsProcessAlive).toBe(true);
    await tick();
    expect(clock.keepsProcessAlive).toBe(true);
  });

  it('says goodbye on idle connections as it closes, fails what runs, and opens no more', async () => {
    const { clock, pool, relay, seen } = await pooled();
    await Promise.all([pool.ping(), pool.ping()]);
    let goodbyes = 0;
    relay.rewrite((text) => ((goodbyes += Number(text.endsWith('X\0\0\0\x04'))), text));
    const running = pool.run(STALL);
    await pool.close();
    expect([await running, await pool.ping()]).toEqual([CLOSED, CLOSED]);
    await until(() => relay.links.size === 0);
    expect([goodbyes, seen.logins, clock.due]).toEqual([1, 2, []]);
  });

  it('waits 200 ms for the answer to a goodbye', async () => {
    const { clock, pool, relay } = await pooled();
    await pool.ping();
    const [link] = relay.links;
    // The relay must not answer the end of the stream by itself.
    link['client'].allowHalfOpen = true;
    relay.hold();
    const closing = pool.close();
    expect([clock.due, clock.keepsProcessAlive]).toEqual([[200], true]);
    await clock.until(closing);
  });

  it('opens no connection if it closes while it waits for the credentials', async () => {
    const { pool, relay } = await pooled();
    const pinging = pool.ping();
    await pool.close();
    expect([await pinging, relay.links.size]).toEqual([CLOSED, 0]);
  });
});

describe('a silent statement', () => {
  it('is given up after 0.9 s, and every three timeouts double that up to 7.2 s, until a commit is quick', async () => {
    const { pool, ticksUntilGivenUp, backends } = await pooled();
    const limits: number[] = [];
    for (let count = 0; count < 13; count++) {
      limits.push(await ticksUntilGivenUp());
      pool.noteDurableWrite(500);
    }
    pool.noteDurableWrite(499);
    limits.push(await ticksUntilGivenUp());
    expect(limits).toEqual([9, 9, 9, 18, 18, 18, 36, 36, 36, 72, 72, 72, 72, 9]);
    expect(pool.outages.current()).toBeUndefined();
    await until(async () => (await backends('active')) === 0);
  });

  it('counts towards that limit also if it is the login that stays unanswered', async () => {
    const { clock, pool, relay } = await pooled();
    relay.hold();
    const took: number[] = [];
    for (let count = 0; count < 4; count++) {
      const startedAt = clock.now();
      await clock.until(pool.ping());
      took.push(clock.now() - startedAt);
      // This ends the pings of the outage, which would count too.
      pool.outages.close();
      await clock.advance(100);
    }
    expect(took).toEqual([900, 900, 900, 1800]);
  });

  it('gets one more tick for each 50,000 characters that it sends', async () => {
    const { ticksUntilGivenUp } = await pooled();
    const job = {
      text: 'SELECT pg_sleep(600), $1::text, $2::text, $3::int',
      values: ['x'.repeat(90_000), 'x'.repeat(50_000), 1],
    };
    expect(await ticksUntilGivenUp(job)).toBe(11);
  });

  it('is not one from which bytes keep coming', async () => {
    const { pool, relay, tick } = await pooled();
    await pool.ping();
    const [link] = relay.links;
    const running = follow(
      pool.run({ text: `DO 'BEGIN LOOP RAISE NOTICE ''busy''; PERFORM pg_sleep(0.002); END LOOP; END'` }),
    );
    for (let count = 0; count < 20 && !running.isSettled; count++) {
      await link.nextReply();
      await tick();
    }
    expect([running.isSettled, pool.outages.isQuiet()]).toEqual([false, false]);
  });

  it('has a new connection tried after two ticks, once a second at most, which replaces the idle ones', async () => {
    const { clock, pool, seen, tick, backends } = await pooled();
    await Promise.all([pool.ping(), pool.ping(), pool.ping()]);
    await clock.advance(5000);
    void pool.run(STALL);
    await tick();
    expect(seen.logins).toBe(3);
    await tick();
    expect(seen.logins).toBe(4);
    await until(async () => (await backends()) === 2);
    void pool.run(STALL);
    for (let count = 0; count < 3; count++) await tick(2);
    expect(seen.logins).toBe(4);
  });

  it('leaves no fourth connection behind', async () => {
    const { pool, seen, tick, backends } = await pooled();
    await Promise.all([pool.ping(), pool.ping(), pool.ping()]);
    for (let count = 0; count < 3; count++) void pool.run(STALL);
    for (let count = 0; count < 2; count++) await tick(3);
    expect(seen.logins).toBe(4);
    await until(async () => (await backends()) === 3);
  });

  it('is an outage after 0.9 s if a new connection is silent too', async () => {
    const { clock, pool, relay, seen } = await pooled();
    await pool.ping();
    relay.hold();
    void pool.ping();
    const after = async (ms: number) => (
      await clock.advance(ms),
      [pool.outages.isQuiet(), pool.outages.current()?.why]
    );
    expect([await after(400), await after(100), await after(300), await after(100)]).toEqual([
      [false, undefined],
      [true, undefined],
      [true, undefined],
      [true, 'PostgreSQL did not answer'],
    ]);
    expect(seen.logins).toBe(2);
  });
});

describe('the listener', () => {
  /** With `deaf`, the message with which it tests itself is not delivered. */
  async function listening(deaf = false) {
    const world = await pooled();
    const [channel, heard, warnings] = [newName(), [] as string[], [] as string[]];
    const events = { heard: (text) => heard.push(text), warn: (text) => warnings.push(text) };
    const sender: any = deaf ? { run: async () => [] } : world.pool;
    const listener = new Listener(channel, world.login, sender, world.clock, events);
    afterTest(() => listener.close());
    const notify = (text: string) => world.sql('SELECT pg_notify($1, $2)', channel, text);
    const untilProving = () => until(() => world.clock.due[0] === 1500);
    return { ...world, listener, heard, warnings, notify, untilProving };
  }

  it('counts once its own test has come through, and passes on only the messages of others', async () => {
    const { clock, listener, heard, warnings, notify, seen } = await listening();
    const starting = listener.start();
    expect(listener.isHearing).toBe(false);
    await starting;
    expect([listener.isHearing, clock.due]).toEqual([true, []]);
    await notify('wake ID');
    await until(() => heard.length);
    await clock.advance(5000);
    await listener.start();
    expect([heard, warnings, seen.logins]).toEqual([['wake ID'], [], 2]);
  });

  it.each(['a lost connection', 'a failed login', 'a failed test'])(
    'starts anew after %s, a second after its last start',
    async (trouble) => {
      const { clock, listener, relay, seen, pool, endAll } = await listening();
      await pool.ping();
      await clock.advance(5000);
      if (trouble === 'a failed login') seen.refusal = NO_CREDENTIALS;
      if (trouble === 'a failed test') void relay.onRequest('pg_notify', (link) => link.cut());
      await listener.start();
      if (trouble === 'a lost connection') await endAll().then(() => until(() => relay.links.size === 0));
      await until(() => !listener.isHearing && clock.due.length === 0);
      seen.refusal = undefined;
      const hearsAfter = async (ms: number) => (await clock.advance(ms), await listener.start(), listener.isHearing);
      expect([await hearsAfter(999), await hearsAfter(1)]).toEqual([false, true]);
    },
  );

  it('warns once if its test has not arrived after 1.5 s, and counts as soon as any message does', async () => {
    const { clock, listener, warnings, notify, relay, untilProving } = await listening(true);
    for (let round = 0; round < 2; round++) {
      const starting = listener.start();
      await untilProving();
      await clock.until(starting);
      expect([listener.isHearing, warnings]).toEqual([
        false,
        [expect.stringMatching(/^PostgreSQL accepts LISTEN.*directly\.$/)],
      ]);
      await notify('wake ID');
      await until(() => listener.isHearing);
      relay.cut();
      await until(() => !listener.isHearing);
    }
  });

  it.each(['is closed', 'loses its connection'])(
    'stops waiting for its test, without a warning, if it %s',
    async (how) => {
      const { clock, listener, warnings, relay, untilProving } = await listening(true);
      const starting = listener.start();
      await untilProving();
      if (how === 'is closed') await listener.close();
      else relay.cut();
      await starting;
      await until(() => relay.links.size === 0);
      expect([warnings, clock.due]).toEqual([[], []]);
    },
  );

  it('gives a silent server 5 s, and keeps no process alive meanwhile', async () => {
    const { clock, listener, relay } = await listening();
    relay.hold();
    const starting = listener.start();
    await clock.advance(TICK_MS);
    expect(clock.keepsProcessAlive).toBe(false);
    await clock.until(starting);
    expect([clock.now(), listener.isHearing]).toEqual([5000, false]);
  });

  it.each(['before', 'after'])('stays closed if that comes %s it has connected', async (when) => {
    const { clock, listener, seen, relay } = await listening();
    const starting = listener.start();
    if (when === 'after') await starting;
    await listener.close();
    await starting;
    const { logins } = seen;
    await clock.advance(5000);
    await listener.start();
    expect([listener.isHearing, seen.logins]).toEqual([false, logins]);
    await until(() => ![...relay.links].some(({ subscriber }) => subscriber));
  });
});

describe('the store', () => {
  async function connected(options = {}) {
    const clock = new ManualClock({ chance: 1 });
    const { relay, url } = await relayTo(postgres.server);
    const store = connectPostgres(
      postgresSettings({ connection: url, prefix: newName(), ...options }),
      clock,
      () => {},
    );
    afterTest(async () => (relay.cut(), await clock.until(store.close())));
    store.listen({ notify() {}, notifyAll() {}, stageOf: () => 'asking' });
    const listeners = () => [...relay.links].filter(({ subscriber }) => subscriber).length;
    return { clock, relay, store, listeners };
  }
  const request: any = {
    id: 1,
    key: 'k',
    manner: 'queue',
    place: 0,
    terms: { limit: 1, weight: 1, lease: 600_000, name: '' },
  };

  it.each([
    [true, 1],
    [false, 0],
  ])('with listen: %s has %d connections for LISTEN once it is open, and no timer', async (listen, count) => {
    const { clock, store, listeners } = await connected({ listen });
    await store.open();
    expect([listeners(), clock.due]).toEqual([count, []]);
  });

  it('listens again after its connection was lost, as soon as it is used', async () => {
    const { clock, store, relay, listeners } = await connected();
    await store.open();
    for (const link of relay.links) if (link.subscriber) link.cut();
    await until(() => listeners() === 0);
    await clock.advance(1000);
    await until(async () => (await store.inspect('k'), listeners() === 1));
  });

  it.each([
    [true, 600],
    [false, 41],
  ])('with listen: %s looks at an awaited row after %d ms', async (listen, pause) => {
    const { clock, store } = await connected({ listen });
    await store.open();
    for (const id of [1, 2]) await new Promise((resolve) => store.acquire({ ...request, id }, resolve));
    expect(clock.due).toContain(pause);
  });

  it('does not wait for the test of LISTEN as it opens behind a pooler', async () => {
    const { url } = await forThisTest(PgBouncer.start(postgres.server));
    const { clock, store } = await connected({ connection: url });
    await store.open();
    await until(() => clock.due.includes(1500));
    const closing = follow(store.close());
    await until(() => closing.isSettled);
    expect(clock.now()).toBe(0);
  });

  it('lists by a start that ends in half a character', async () => {
    const { store } = await connected({ listen: false });
    for (const key of ['a🔒', 'ab']) await new Promise((resolve) => store.acquire({ ...request, key }, resolve));
    expect(await collect(store.list('a🔒'.slice(0, 2)))).toMatchObject([{ key: 'a🔒' }]);
  });

  it('lets an app boot after 2 s, whatever it still waits for', async () => {
    const { clock, store } = await connected({ credentials: () => new Promise(() => {}) });
    await clock.until(store.open());
    expect(clock.now()).toBe(2000);
  });

  it('wakes its waiters when an outage ends', async () => {
    const { clock, store, relay } = await connected({ listen: false });
    const notices: object[] = [];
    store.listen({ notify() {}, notifyAll: (notice) => notices.push(notice), stageOf: () => 'asking' });
    relay.refuse();
    await store.open();
    relay.heal();
    await clock.advance(300);
    await until(() => notices.length);
    expect(notices).toEqual([{ tag: 'wake' }]);
  });

  it.each([
    [true, 500],
    [false, 0],
  ])('closes with an answer owed (%s) after %d ms, and leaves no timer', async (isOwed, ms) => {
    const { clock, store, relay } = await connected({ listen: false });
    await store.open();
    await new Promise((resolve) => store.acquire(request, resolve));
    await until(() => !clock.due.includes(TICK_MS));
    if (isOwed) {
      relay.hold('replies');
      store.acquire({ ...request, key: 'other' }, () => {});
    }
    const closing = follow(store.close());
    await clock.advance(Math.max(0, ms - 1));
    if (isOwed) expect(closing.isSettled).toBe(false);
    await clock.advance(1);
    await until(() => closing.isSettled);
    expect(clock.due).toEqual([]);
  });
});
