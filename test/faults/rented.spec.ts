import { describe, expect, it } from '@jest/globals';
import type { LockService } from 'nestjs-locked';
import { bootApp, logged, startRedis } from '../support/apps.js';
import {
  bootBehindRelay,
  expectBusy,
  expectMessagesToReach,
  forThisTest,
  keysOn,
  LONG_LEASE,
} from '../support/faults.js';
import { Relay } from '../support/relay.js';
import { kvrocks, redisWithout, shardsBehindOneAddress, type StandIn, twemproxy } from '../support/stand-ins.js';
import { ClusterTopology, command } from '../support/topologies.js';
import { aborted, contend, hold, rejection, sleep, until, untilWaiting } from '../support/waiting.js';
import { expectToWorkOver } from './every-feature.js';

const KEYS = Array.from({ length: 40 }, (_, i) => `key-${i}`);

const warnings = () => logged.filter(({ level }) => level === 'warn').map(({ text }) => text);

async function twoApps({ connection }: Pick<StandIn, 'connection'>): Promise<LockService[]> {
  return [(await bootApp({ connection })).locks, (await bootApp({ connection })).locks];
}

async function statistic(server: { port: number }, name: string): Promise<number> {
  return Number(new RegExp(`${name}(?::|:calls=)(\\d+)`).exec(await command(server, 'INFO', 'all'))?.[1] ?? 0);
}

const scriptsRun = async (server: { port: number }) =>
  (await statistic(server, 'cmdstat_eval')) + (await statistic(server, 'cmdstat_evalsha'));

/** Keys that are taken in one tick, and so in one batch if that is allowed, are found one by one. */
async function expectBurstToExclude(ours: LockService, theirs: LockService): Promise<void> {
  const handles = await Promise.all(KEYS.map((key) => ours.acquire(key)));
  for (const key of KEYS) await expectBusy(theirs, key);
  await Promise.all(handles.map((handle) => handle.release()));
  for (const key of KEYS) await theirs.withLock(key, () => undefined, { wait: 0 });
}

async function expectRefusal(locks: LockService, cause: RegExp): Promise<void> {
  const refused = { code: 'LOCK_UNAVAILABLE', message: expect.stringMatching(cause) };
  expect(await rejection(locks.withLock('key', () => 'entered', { wait: Infinity }))).toMatchObject(refused);
  expect(await locks.health()).toEqual({ available: false, reason: expect.stringMatching(cause) });
  expect(warnings()).toContainEqual(expect.stringMatching(cause));
}

describe('the check', () => {
  it('leaves no key behind, and lets a plain Redis take a burst in one script', async () => {
    const server = await startRedis();
    const { locks } = await bootApp({ connection: server.url });
    expect(await command(server, 'DBSIZE')).toBe(0);
    const before = await scriptsRun(server);

    const handles = await Promise.all(KEYS.map((key) => locks.acquire(key, { lease: LONG_LEASE })));

    expect((await scriptsRun(server)) - before).toBe(1);
    await Promise.all(handles.map((handle) => handle.release()));
  });

  it('runs again on a new connection, and holds up no renewal or release when it fails', async () => {
    const server = await startRedis();
    const { locks, relay } = await bootBehindRelay(server);
    const holder = await hold(locks, 'held', { lease: 1500 });

    // From now on the check finds a server whose SET ignores NX on a hash.
    relay.rewrite((text) => text.replace(`hash, 'c', 'NX')`, `hash, 'c'      )`));
    relay.cut();
    await until(async () => warnings().length > 0);
    await expectRefusal(locks, /SET NX overwrites a hash/);
    await sleep(1700);

    expect(await holder.release()).toBe('done');
    await until(async () => (await keysOn(server)).length === 0);
    relay.rewrite((text) => text);
    await until(async () => (await locks.health()).available);
  });

  it('refuses Kvrocks', async () => {
    const { locks } = await bootApp({ connection: (await forThisTest(kvrocks())).connection });

    await expectRefusal(locks, /cannot exclude.*SET NX overwrites a hash.*Use Redis/);
  });

  it.each([
    ['EVAL', /runs no scripts/],
    ['TIME', /does not run TIME in a script/],
  ])('refuses a server without %s', async (name, cause) => {
    const { locks } = await bootApp({ connection: (await forThisTest(redisWithout(name))).connection });

    await expectRefusal(locks, cause);
  });

  it('refuses one node of a Cluster, also for the keys that it has', async () => {
    const { servers } = await forThisTest(ClusterTopology.start());
    const { locks } = await bootApp({ connection: servers[0].url });

    await expectRefusal(locks, /one node of a Cluster/);
    expect(await Promise.allSettled(KEYS.map((key) => locks.acquire(key)))).not.toContainEqual(
      expect.objectContaining({ status: 'fulfilled' }),
    );
  });

  it.each([
    ['does not know it', () => redisWithout('WAIT')],
    ['hangs up on it', () => twemproxy()],
  ])('names "replicas" where that needs WAIT, and the server %s', async (_, start) => {
    const { connection, servers } = await forThisTest(start());
    const { locks } = await bootApp({ connection, replicas: 1 });

    await expectRefusal(locks, /WAIT.*"replicas"/);
    expect((await Promise.all(servers.map(keysOn))).flat()).toEqual([]);
  });
});

describe('shards behind one address', () => {
  it('work with no option and no warning', async () => {
    const shards = await forThisTest(shardsBehindOneAddress());
    const [ours, theirs] = await twoApps(shards);

    await expectBurstToExclude(ours, theirs);
    await expectToWorkOver(shards.connection);

    expect(warnings()).toEqual([]);
  });

  it('are noticed when a server gets them without closing its connections', async () => {
    const server = await startRedis();
    const { locks, relay } = await bootBehindRelay(server);
    const theirs = (await bootApp({ connection: server.url })).locks;
    // The proxy now refuses a script across slots, by putting another in its place.
    const refusal = `return { err = 'CROSSSLOT Keys in request do not hash to the same slot' }`;
    const spans = (call: string) => new Set(call.match(/lock:\{\d+\}/g)).size > 1;
    let refused = 0;
    relay.rewrite((text) =>
      text.replace(/\$\d+\r\neval(?:sha)?\r\n\$\d+\r\n[^\r]*\r\n([^]*?)(?=\*\d+\r\n|$)/g, (call, rest: string) =>
        spans(rest) && ++refused ? `$4\r\neval\r\n$${refusal.length}\r\n${refusal}\r\n${rest}` : call,
      ),
    );

    await expectBurstToExclude(locks, theirs);

    // The burst itself, and the check's two scripts across buckets.
    expect(refused).toBe(3);
  });

  it('refuse only the keys with a brace, where a hash tag runs to the last one', async () => {
    const relay = await forThisTest(Relay.start((await forThisTest(shardsBehindOneAddress())).port));
    relay.rewrite((text) => text.replace(/lock:\{(\d+)\}(?=[^\r]*\})/g, 'lock:($1)'));
    const { locks } = await bootApp({ connection: relay.url });

    const outcomes = await Promise.allSettled(
      ['user:{7}', 'user:7'].map((key) => locks.withLock(key, () => 'entered')),
    );

    expect(outcomes).toMatchObject([
      { reason: { code: 'LOCK_UNAVAILABLE', message: expect.stringContaining('the key has a "}"') } },
      { value: 'entered' },
    ]);
  });
});

describe('Twemproxy', () => {
  it.each(['fnv1a_64', 'murmur'])('excludes with hash tags and %s', async (hash) => {
    const proxy = await forThisTest(twemproxy(['hash_tag: "{}"', `hash: ${hash}`]));
    const [ours, theirs] = await twoApps(proxy);

    await expectBurstToExclude(ours, theirs);

    for (const shard of proxy.servers) expect(await command(shard, 'DBSIZE')).toBeGreaterThan(0);
    await until(() => warnings().length === 2);
    expect(warnings()).toEqual([expect.stringContaining('subscribe'), expect.stringContaining('subscribe')]);
    // It hangs up on SCAN, which must not pass for an empty list.
    await expect(ours.list()[Symbol.asyncIterator]().next()).rejects.toMatchObject({ code: 'LOCK_UNAVAILABLE' });
  });

  it.each(['fnv1a_64', 'murmur'])('is refused without hash tags and with %s, and keeps no key', async (hash) => {
    const { connection, servers } = await forThisTest(twemproxy([`hash: ${hash}`]));
    const { locks, close } = await bootApp({ connection });

    await expectRefusal(locks, /cannot exclude.*hash tag.*Make the proxy/);

    await close();
    expect((await Promise.all(servers.map(keysOn))).flat()).toEqual([]);
  });
});

describe.each(['SUBSCRIBE', 'PUBLISH'])('a server without %s', (name) => {
  it('serves waiters, with one warning and no new connections', async () => {
    const standIn = await forThisTest(redisWithout(name));
    const [ours, theirs] = await twoApps(standIn);
    const connections = await statistic(standIn, 'total_connections_received');

    let holder: { release(): Promise<unknown> } = await hold(ours, 'key');
    for (const locks of [theirs, ours, theirs]) {
      const waiter = contend(locks, 'key');
      await untilWaiting(locks, 'key', 1);
      await holder.release();
      await waiter.entered;
      holder = waiter;
    }
    await sleep(500);

    expect(warnings()).toEqual([0, 1].map(() => expect.stringMatching(new RegExp(`${name}.*poll`, 'i'))));
    // The one that asks.
    expect((await statistic(standIn, 'total_connections_received')) - connections).toBe(1);
  });
});

it('without pub/sub, a holder learns of a forced release at its next renewal', async () => {
  const [ours, theirs] = await twoApps(await forThisTest(redisWithout('SUBSCRIBE', 'PUBLISH')));
  const holder = await hold(ours, 'key', { lease: 3000 });

  await theirs.forceRelease('key');

  expect(await aborted(holder.lock.signal)).toMatchObject({ reason: 'gone' });
});

describe('a balancer that forgets idle links, and tells neither end', () => {
  it('has both links replaced before a caller needs them', async () => {
    const server = await startRedis();
    const { locks, relay } = await bootBehindRelay(server);
    const forgotten = [...relay.links];
    expect(forgotten).toHaveLength(2);

    for (const link of forgotten) link.drop();
    await until(() => [...relay.links].some((link) => link.subscriber && !forgotten.includes(link)), 20_000);
    await until(async () => (await command(server, 'CLIENT', 'LIST', 'TYPE', 'pubsub')).split('\n').length > 2);

    expect(await locks.withLock('job', () => 'ran', { wait: 0 })).toBe('ran');
    await expectMessagesToReach(locks, (await bootApp({ connection: server.url })).locks, 'key');
  });

  it('has the link for messages replaced while a waiter depends on it', async () => {
    const server = await startRedis();
    const { locks, relay } = await bootBehindRelay(server);
    const forgotten = [...relay.links].find(({ subscriber }) => subscriber)!;
    await hold((await bootApp({ connection: server.url })).locks, 'key');

    forgotten.drop();
    contend(locks, 'key', { wait: 30_000 });

    await until(() => [...relay.links].some((link) => link.subscriber && link !== forgotten), 8000);
  });
});
