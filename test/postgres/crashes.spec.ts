import { describe, expect, it } from '@jest/globals';
import { PostgresServer } from '../../tools/postgres-server.js';
import { aborted, contend, hold, rejection, sleep, until, untilWaiting } from '../support/waiting.js';
import { forThisTest, locksOn, newName, relayTo, session, usePostgres } from './support.js';

// With these, a commit that does not ask for more is in no file for ten seconds, and a crash loses it.
const postgres = usePostgres([
  'synchronous_commit=off',
  'wal_writer_delay=10s',
  'bgwriter_lru_maxpages=0',
  'autovacuum=off',
]);

describe('a crash of a server with synchronous_commit = off', () => {
  const expiryOf = async (locks) => (await locks.inspect('k'))?.holders[0].expiresIn;

  /** Each does something and returns what must still be true. It is the last write before the crash. */
  const PROMISES = {
    async 'a grant'(one) {
      const { lock } = await hold(one, 'k', { lease: 600_000 });
      return async (two) => expect((await two.inspect('k')).holders).toMatchObject([{ fence: lock.fence }]);
    },
    async 'grants that share a statement'(one) {
      await Promise.all(['k', 'other'].map((key) => hold(one, key, { lease: 600_000 })));
      return async (two) => expect(await expiryOf(two)).toBeGreaterThan(500_000);
    },
    async 'a grant that came with a release'(one) {
      const [first, second] = [await hold(one, 'k', { fair: true }), contend(one, 'k', { fair: true, lease: 600_000 })];
      await untilWaiting(one, 'k', 1);
      await first.release();
      const { fence } = await second.entered;
      return async (two) => expect((await two.inspect('k')).holders).toMatchObject([{ fence }]);
    },
    async 'a renewal'(one) {
      await hold(one, 'k', { lease: 9000 });
      const lasts = ({ holders: [{ heldFor, expiresIn }] }) => heldFor + expiresIn;
      await until(async () => lasts(await one.inspect('k')) > 11_000);
      return async (two) => expect(lasts(await two.inspect('k'))).toBeGreaterThan(11_000);
    },
    async 'a stored result'(one) {
      await one.withLock('k', () => 'first', { once: true });
      return async (two) => expect(await two.withLock('k', () => 'again', { once: true, wait: 0 })).toBe('first');
    },
    async 'a forgotten result'(one) {
      await one.withLock('k', () => 'first', { once: true });
      await one.forget('k');
      return async (two) => expect(await two.withLock('k', () => 'again', { once: true })).toBe('again');
    },
    async 'a minHold'(one) {
      await one.withLock('k', () => {}, { minHold: 600_000 });
      return async (two) => expect(await expiryOf(two)).toBeGreaterThan(500_000);
    },
    async 'a token'(one) {
      await (await one.acquire('k')).detach(600_000);
      return async (two) => expect(await expiryOf(two)).toBeGreaterThan(500_000);
    },
    async 'the release of a long lease'(one) {
      await one.withLock('k', () => {}, { lease: 600_000 });
      return async (two) => expect(await two.inspect('k')).toBeNull();
    },
  };

  it.each(Object.keys(PROMISES))('keeps %s', async (name) => {
    const prefix = newName();
    const { relay, url } = await relayTo(postgres.server);
    const check = await PROMISES[name](await locksOn(url, { prefix, drainTimeout: 0 }));
    // The first instance must get no chance to write it again.
    relay.refuse();
    await postgres.server.kill();
    await postgres.server.run();
    await check(await locksOn(postgres.url, { prefix }));
    relay.heal();
  });

  it('costs holders and waiters nothing', async () => {
    const options = { prefix: newName(), defaults: { lease: 60_000, wait: 50_000 } };
    const [one, two] = [await locksOn(postgres.url, options), await locksOn(postgres.url, options)];
    const holder = await hold(one, 'k');
    const next = contend(two, 'k');
    await untilWaiting(one, 'k', 1);
    await postgres.server.kill();
    await postgres.server.run();
    await until(async () => (await one.health()).available);
    expect(await holder.release()).toBe('done');
    expect((await next.entered).fence).toBeGreaterThan(holder.lock.fence);
  });
});

describe('a network that goes silent', () => {
  it('is an outage, which ends by itself', async () => {
    const { relay, url } = await relayTo(postgres.server);
    const locks = await locksOn(url, { prefix: newName() });
    const holder = await hold(locks, 'k', { lease: 2000 });
    relay.drop();
    expect(await locks.withLock('other', () => 'ran', { onUnavailable: 'run', wait: Infinity })).toBe('ran');
    expect((await rejection(locks.acquire('other', { wait: 0 }))).message).toMatch(/PostgreSQL did not answer/);
    expect(await aborted(holder.lock.signal)).toMatchObject({ reason: 'expired' });
    relay.heal();
    await until(async () => (await locks.health()).available);
    expect(await locks.withLock('k', ({ fence }) => fence, { onUnavailable: 'run' })).toBeGreaterThan(
      holder.lock.fence,
    );
  });

  it('is noticed by a call that only waits in a queue', async () => {
    const prefix = newName();
    const { relay, url } = await relayTo(postgres.server);
    const [one, two] = [await locksOn(postgres.url, { prefix }), await locksOn(url, { prefix })];
    await hold(one, 'k');
    const call = two.withLock('k', () => 'ran', { onUnavailable: 'run', wait: Infinity });
    await untilWaiting(one, 'k', 1);
    relay.drop();
    expect(await call).toBe('ran');
  });

  it('is no outage if only the old connections have gone stale', async () => {
    const prefix = newName();
    const { relay, url } = await relayTo(postgres.server);
    const [one, two] = [await locksOn(postgres.url, { prefix }), await locksOn(url, { prefix })];
    await hold(one, 'k');
    for (const link of relay.links) link.drop();
    await expect(two.withLock('k', () => 'ran', { onUnavailable: 'run', wait: 3000 })).rejects.toMatchObject({
      code: 'LOCK_BUSY',
    });
  });
});

describe('with a synchronous standby', () => {
  async function replicated() {
    const primary = await forThisTest(PostgresServer.start());
    const { relay: replication } = await relayTo(primary);
    const standby = await forThisTest(primary.startStandby(replication.port));
    const sql = await session(primary.url);
    await sql(`ALTER SYSTEM SET synchronous_standby_names = '*'`);
    await sql('SELECT pg_reload_conf()');
    await until(async () => (await sql(`SELECT FROM pg_stat_replication WHERE sync_state = 'sync'`)).length);
    return { primary, standby, replication, sql };
  }

  it('a holder keeps its key through a failover', async () => {
    const { primary, standby } = await replicated();
    const { relay, url } = await relayTo(primary);
    const [one, two] = [await locksOn(url), await locksOn(url)];
    const holder = await hold(one, 'k', { lease: 60_000 });
    await primary.kill();
    await standby.promote();
    relay.target = standby.port;
    await until(async () => (await two.health()).available && (await one.health()).available);
    expect(await two.tryAcquire('k')).toBeNull();
    expect(await holder.release()).toBe('done');
    expect(await two.withLock('k', ({ fence }) => fence)).toBeGreaterThan(holder.lock.fence);
  });

  it('locks are still granted if the standby makes each commit take over a second', async () => {
    const { primary, replication } = await replicated();
    const locks = await locksOn(primary.url);
    await locks.health();
    replication.delay(600);
    expect(await locks.withLock('k', () => 'ran', { wait: 40_000, lease: 60_000 })).toBe('ran');
  });

  it('a result is not reported as forgotten, nor a token as released, while the standby still has it', async () => {
    const { primary, replication, sql } = await replicated();
    const locks = await locksOn(primary.url);
    await locks.withLock('paid', () => 'first', { once: true });
    const token = await (await locks.acquire('seat')).detach('1h');
    replication.hold();
    const attempts = () => Promise.all([rejection(locks.forget('paid')), rejection(locks.release(token))]);
    const unavailable = [{ code: 'LOCK_UNAVAILABLE' }, { code: 'LOCK_UNAVAILABLE' }];
    expect(await attempts()).toMatchObject(unavailable);
    // Ending the waits makes those commits visible here, so the second attempts find nothing left to do.
    await sql(`SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`);
    expect(await attempts()).toMatchObject(unavailable);
    replication.heal();
  });

  it('nothing is granted that the standby lacks, even if the wait is cancelled, and no processes pile up', async () => {
    const { primary, replication, sql } = await replicated();
    // Only a warning says that the wait was cancelled, and this setting would hide it.
    await sql('ALTER ROLE postgres SET client_min_messages = error');
    const locks = await locksOn(primary.url);
    await locks.health();
    replication.hold();
    const stalled = `FROM pg_stat_activity WHERE wait_event = 'SyncRep'`;
    const refused = rejection(locks.withLock('k', () => 'ran', { wait: 5000 }));
    await until(async () => (await sql(`SELECT pg_cancel_backend(pid) ${stalled}`)).length);
    expect((await refused).code).toBe('LOCK_UNAVAILABLE');
    await sleep(1000);
    expect((await sql(`SELECT ${stalled}`)).length).toBeLessThanOrEqual(2);
    replication.heal();
    expect(await locks.withLock('k', () => 'ran', { wait: 30_000 })).toBe('ran');
  });
});
