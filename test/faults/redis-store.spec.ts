// The Redis store as the core sees it, on a real Redis. The test moves the store's clock, so no timer fires by itself.
import { describe, expect, it } from '@jest/globals';
import { AbstractConnector, Cluster, Command, Redis } from 'ioredis';
import { keyIn } from '../../libs/redis-lock/src/keys/key-spaces.js';
import { UNNAMED } from '../../libs/redis-lock/src/settings/lock-settings.js';
import { moduleSettings } from '../../libs/redis-lock/src/settings/module-settings.js';
import type { LockStore } from '../../libs/redis-lock/src/store/lock-store.js';
import { PLAIN_RELEASE, type Request, StoreFailure } from '../../libs/redis-lock/src/store/protocol.js';
import { connectRedis } from '../../libs/redis-lock/src/store/redis/connect.js';
import { bucketOf } from '../../libs/redis-lock/src/store/redis/key-layout.js';
import { collect } from '../library/probes.js';
import { afterTest, connect, startRedis, useRedis } from '../support/apps.js';
import { certificates } from '../support/certificates.js';
import { forThisTest } from '../support/faults.js';
import { Relay } from '../support/relay.js';
import { shardsBehindOneAddress, tlsRedis } from '../support/stand-ins.js';
import { ManualClock } from '../support/manual-clock.js';
import { ClusterTopology, command } from '../support/topologies.js';
import { HOST } from '../support/topology.js';
import { rejection, replyTo, until } from '../support/waiting.js';

const redis = useRedis();
const lockOf = (key: string) => `lock:{${bucketOf(key)}}:lock:${key}`;
/** Once this is changed on its way, the check finds a server whose SET ignores NX on a hash. */
const SOUND_SET = `hash, 'c', 'NX')`;
const UNFIT =
  'this server cannot exclude a second holder, because SET NX overwrites a hash there. Use Redis 6.2 or later, or Valkey';

let lastId = 0;
function claimOf(key: string, terms = {}, more: Partial<Request> = {}): Request {
  const usual = { limit: 1, weight: 1, lease: 60_000, name: 'job', label: undefined };
  const request = { manner: 'queue', waitingFor: undefined, place: 0, takeOver: undefined } as const;
  return { id: ++lastId, key, terms: { ...usual, ...terms }, ...request, ...more };
}

function storeOn(connection: unknown, options = {}) {
  const [clock, warnings, notices] = [new ManualClock(), [] as string[], [] as any[]];
  const store = connectRedis(moduleSettings({ connection, ...options } as never), clock, (text) => warnings.push(text));
  const stages = new Map<number, 'later' | 'ended'>();
  const counts = { resumed: 0 };
  store.listen({
    notify: (id, notice) => notices.push({ id, ...notice }),
    notifyAll: () => counts.resumed++,
    stageOf: (id) => stages.get(id) ?? 'asking',
  });
  /** Lets time pass until the promise has settled. */
  async function inTime<T>(promise: Promise<T>, step = 25): Promise<T> {
    let isSettled = false;
    void promise.catch(String).then(() => (isSettled = true));
    await until(() => isSettled || clock.advanceSync(step));
    return promise;
  }
  afterTest(() => inTime(store.close()));
  const acquire = (claim: Request) => replyTo((reply) => store.acquire(claim, reply));
  const release = (claim: Request, order = {}) =>
    replyTo((reply) => store.release(claim, { ...PLAIN_RELEASE, ...order }, reply));
  return { store, clock, warnings, notices, stages, counts, acquire, release, inTime };
}

/** A store behind a relay, which records what it sends. With `wire.nextError`, Redis answers one short command with that. */
async function relayedStore(port = redis.server.port, options = {}) {
  const relay = await forThisTest(Relay.start(port));
  const wire = { text: '', isUnfit: false, nextError: '' };
  relay.rewrite((text) => {
    wire.text += text;
    if (wire.nextError && text.includes('lock:{')) {
      const script = `return { err = '${wire.nextError}' }`;
      wire.nextError = '';
      return `*3\r\n$4\r\neval\r\n$${script.length}\r\n${script}\r\n$1\r\n0\r\n`;
    }
    return wire.isUnfit ? text.replace(SOUND_SET, `hash, 'c'      )`) : text;
  });
  const count = (part: string) => wire.text.split(part).length - 1;
  const all = storeOn(relay.url, options);
  /** Resolves once Redis has answered all that was sent before. */
  const settle = () => all.store.inspect('nothing');
  return { ...all, relay, wire, count, settle };
}

async function openStore(port?: number, options?: object) {
  const all = await relayedStore(port, options);
  await all.store.open();
  all.wire.text = '';
  return all;
}

describe('opening', () => {
  it('ends as soon as the check has passed and messages are heard, with no warning', async () => {
    const { store, relay, warnings, counts, clock } = await relayedStore();
    let isOpen = false;
    const subscribing = relay.onRequest('subscribe', (link) => (link.hold(), link));
    const opening = store.open().then(() => (isOpen = true));
    await until(() => counts.resumed === 2);
    await clock.advanceSyncAndSettle();
    expect([isOpen, clock.keepsProcessAlive]).toEqual([false, true]);

    (await subscribing).heal();
    await opening;

    expect([counts.resumed, warnings, clock.keepsProcessAlive]).toEqual([3, [], false]);
  });

  it('waits for the check too', async () => {
    const { store, relay, counts, clock } = await relayedStore();
    let isOpen = false;
    const checking = relay.onRequest('eval', (link) => (link.hold(), link));
    const opening = store.open().then(() => (isOpen = true));
    await until(() => counts.resumed === 2);
    await clock.advanceSyncAndSettle();
    expect(isOpen).toBe(false);

    (await checking).heal();
    await opening;
  });

  it('ends at once if the connection for messages breaks', async () => {
    const { store, relay, warnings } = await relayedStore();
    void relay.onRequest('subscribe', (link) => link.cut());
    expect([await store.open(), warnings]).toEqual([undefined, []]);
  });

  it('ends at the first failure, with one warning however the cause changes, and none for a later outage', async () => {
    const { store, relay, warnings, inTime, acquire } = await relayedStore();
    void relay.onRequest('get', (link) => link.cut());
    await store.open();
    const silenced = relay.onRequest('get', (link) => link.hold());
    await inTime(silenced);
    await inTime(until(async () => (await acquire(claimOf('reached'))).tag === 'granted'));

    expect(warnings).toEqual([
      'Redis cannot be reached. Locks are unavailable until it answers. Redis closed the connection',
    ]);
    const later = await openStore();
    later.relay.refuse();
    await later.inTime(until(() => later.store.outages.current('key')));
    expect(later.warnings).toEqual([]);
  });

  it.each(['after a second and a half', 'when the store is closed'])(
    'ends %s, if nothing is known by then',
    async (when) => {
      const { store, clock } = storeOn(redis.url, { credentials: () => new Promise(() => {}) });
      let isOpen = false;
      const opening = store.open().then(() => (isOpen = true));
      await clock.advanceSyncAndSettle(1499);
      expect(isOpen).toBe(false);

      if (when === 'when the store is closed') await store.close();
      else clock.advanceSync(1);
      await opening;
    },
  );
});

describe('closing', () => {
  const CLOSED = { why: 'the app is closing', permanent: true, uncertain: false };

  it('an unused store never connects, and refuses everything for good', async () => {
    const { store, clock, acquire, count } = await relayedStore();

    await store.close();
    await store.open();

    expect(await acquire(claimOf('key'))).toMatchObject(CLOSED);
    await expect(collect(store.list(''))).rejects.toThrow('Locks are unavailable: the app is closing.');
    expect([count('\r\n'), clock.timers.size]).toEqual([0, 0]);
  });

  it('lets a release through, refuses a request, and leaves no timer, no socket and no outage', async () => {
    const { store, clock, relay, acquire, release } = await openStore();
    const holder = claimOf('closing');
    await acquire(holder);
    await acquire(claimOf('closing'));

    const outcomes = Promise.all([release(holder), acquire(claimOf('other'))]);
    await Promise.all([store.close(), store.close()]);

    expect(await outcomes).toMatchObject([{ tag: 'released' }, CLOSED]);
    expect(await release(holder)).toMatchObject(CLOSED);
    await until(() => relay.links.size === 0);
    expect([clock.timers.size, store.outages.current('key'), store.outages.isQuiet('key')]).toEqual([
      0,
      undefined,
      false,
    ]);
  });

  it('waits for as long as answers come, and gives up after half a second without one', async () => {
    const { store, clock, relay, release } = await openStore();
    const answering = relay.onRequest(':first', (link) => (link.hold('replies'), link.nextReply().then(() => link)));
    const answered = release(claimOf('first'));
    let isClosed = false;
    const closing = store.close().then(() => (isClosed = true));
    const link = await answering;
    link.heal();
    link.hold('requests');
    const unanswered = release(claimOf('second'));
    await answered;

    await clock.advanceSyncAndSettle(500);
    await clock.advanceSyncAndSettle(499);
    expect(isClosed).toBe(false);
    await clock.advanceSyncAndSettle(1);

    await closing;
    expect(await unanswered).toMatchObject({ uncertain: true });
  });

  it('during the check waits until that has deleted its keys, and lets no request through afterwards', async () => {
    const { store, relay, acquire, clock } = await relayedStore();
    const checking = relay.onRequest('eval', (link) => (link.hold('replies'), link));
    const request = acquire(claimOf('late'));
    void store.open();
    const link = await checking;
    let isClosed = false;
    const closing = store.close().then(() => (isClosed = true));
    await clock.advanceSyncAndSettle();
    expect([isClosed, (await request).tag]).toEqual([false, 'failed']);

    link.heal();
    await closing;
  });
});

describe('a check', () => {
  it('that refuses a server stands for two seconds, and runs again only for a new request', async () => {
    const { store, clock, wire, count, acquire, release, warnings } = await relayedStore();
    wire.isUnfit = true;
    await store.open();
    clock.advanceSync(1999);
    wire.isUnfit = false;
    expect(await acquire(claimOf('checked'))).toMatchObject({ why: UNFIT, permanent: true });

    clock.advanceSync(1);
    expect([await release(claimOf('checked')), count(SOUND_SET)]).toEqual([{ tag: 'gone' }, 1]);

    expect(await Promise.all([acquire(claimOf('checked')), acquire(claimOf('checked-too'))])).toMatchObject([
      { tag: 'granted' },
      { tag: 'granted' },
    ]);
    expect([count(SOUND_SET), count("'INFO'"), warnings]).toEqual([2, 1, [`Locks are refused: ${UNFIT}.`]]);
  });

  it('that meets a passing refusal stands for 50 ms, and its outage ends when it passes', async () => {
    const server = await startRedis({ config: ['replica-serve-stale-data no'] });
    const master = await forThisTest(Relay.start(redis.server.port));
    master.refuse();
    await command(server, 'REPLICAOF', HOST, master.port);
    const { store, clock, acquire, warnings } = await openStore(server.port);
    await command(server, 'REPLICAOF', 'NO', 'ONE');
    const refusal = { why: 'Redis refused (MASTERDOWN)', permanent: false, uncertain: false };

    clock.advanceSync(49);
    expect([await acquire(claimOf('key')), store.outages.current('key')]).toMatchObject([refusal, refusal]);
    clock.advanceSync(1);

    expect([(await acquire(claimOf('key'))).tag, store.outages.current('key')]).toEqual(['granted', undefined]);
    expect(warnings).toEqual([expect.stringContaining('read-only replica')]);
  });

  it("that refuses a server for an error logs that error too, and a Sentinel's only once", async () => {
    const lacking = await openStore((await startRedis({ config: ['rename-command EVAL ""'] })).port);
    const config = [`sentinel monitor locks ${HOST} ${redis.server.port} 1`];
    const sentinel = await openStore((await startRedis({ sentinel: true, config })).port);

    expect(lacking.warnings).toEqual([
      expect.stringMatching(/^Locks are refused: this server runs no.*Valkey\. ERR unknown/),
    ]);
    expect(sentinel.warnings.filter((text) => !text.includes('subscribe'))).toEqual([
      expect.stringContaining('Sentinel'),
    ]);
  });

  it('that keeps breaking at WAIT is tried again after ever longer pauses, of two seconds at most', async () => {
    const { store, clock, relay, acquire, warnings, counts } = await relayedStore(undefined, { replicas: 1 });
    const breaks: number[] = [];
    const breakAtWait = (): void =>
      void relay.onRequest(
        '\r\nwait\r\n',
        (link) => (breaks.push(clock.now()), link.cut(), queueMicrotask(breakAtWait)),
      );
    breakAtWait();
    await store.open();

    for (let reconnects = 0; reconnects < 11;) {
      await acquire(claimOf('key'));
      const [resumed, isBroken] = [counts.resumed, breaks.length > reconnects];
      clock.advanceSync(25);
      if (isBroken) await until(() => counts.resumed > resumed && ++reconnects);
    }

    const pauses = breaks.slice(1, 11).map((time, index) => time - breaks[index]);
    expect(pauses).toEqual([25, 25, 25, 100, 200, 400, 800, 1600, 2000, 2000]);
    expect(warnings).toEqual([expect.stringMatching(/^Locks are unavailable: the connection.*at WAIT.*option out\.$/)]);
  });

  it('tries a bucket that is chosen by chance', async () => {
    const { store, clock, count } = await relayedStore();
    clock.chance = 0.5;
    await store.open();
    expect(count('lock:{512}:mark:check:text:')).toBe(1);
  });
});

describe('an error from Redis', () => {
  /** A store whose Redis has the script, so that each command is short. */
  async function refusingStore() {
    const all = await openStore();
    await all.settle();
    const refuse = (error: string) => ((all.wire.nextError = error), all.acquire(claimOf('refused')));
    /** Whether the connection is still the same. A new one needs the clock to move. */
    const isConnected = async () => (await all.release(claimOf('refused'))).tag === 'gone';
    return { ...all, refuse, isConnected };
  }

  it.each([
    ['READONLY', false],
    ['NOAUTH', false],
    ['WRONGPASS', false],
    ['OOM', true],
    ['ERR', true],
  ])('with the code %s leaves the connection as it is: %s', async (code, isKept) => {
    const { refuse, isConnected } = await refusingStore();
    expect([(await refuse(`${code} No`)).tag, await isConnected()]).toEqual(['failed', isKept]);
  });

  it('replaces the connection only once in half a second', async () => {
    const { clock, counts, refuse, isConnected, settle } = await refusingStore();
    await refuse('READONLY No');
    await until(() => [...clock.timers].some(({ at }) => at === 25));
    clock.advanceSync(25);
    await until(() => counts.resumed === 6);
    await settle();

    clock.advanceSync(474);
    expect(await refuse('READONLY No').then(isConnected)).toBe(true);
    clock.advanceSync(1);
    expect(await refuse('READONLY No').then(isConnected)).toBe(false);
  });

  it('such as LOADING is an outage until a script has run, and not once the store is closed', async () => {
    const { store, refuse, settle } = await refusingStore();
    await refuse('LOADING the dataset');
    expect(store.outages.current('other')).toMatchObject({ why: 'Redis refused (LOADING)', uncertain: false });
    await settle();
    expect(store.outages.current('other')).toBeUndefined();

    await refuse('LOADING the dataset');
    await store.close();
    expect(store.outages.current('other')).toBeUndefined();
  });
});

describe('the two connections', () => {
  it('are both replaced if the one for commands breaks, and waiters poll in between', async () => {
    const { relay, clock, counts, acquire, count, settle } = await openStore();
    await Promise.all([acquire(claimOf('polled')), acquire(claimOf('polled'))]);
    const subscribing = relay.onRequest('subscribe', (link) => link.hold());

    [...relay.links].find((link) => !link.subscriber)!.cut();

    await until(() => relay.links.size === 0);
    clock.advanceSync(25);
    await Promise.all([subscribing, until(() => counts.resumed === 5)]);
    for (const ms of [575, 16]) await clock.advanceSyncAndSettle(ms).then(settle);
    expect(count('\nbeat ')).toBe(2);
  });

  it('have the one for commands tested if the one for messages breaks', async () => {
    const { relay, count } = await openStore();
    [...relay.links].find((link) => link.subscriber)!.cut();
    await until(() => count('\r\nget\r\n') === 1);
  });

  it('have the one for messages tested at a renewal, since a holder learns of its eviction there', async () => {
    const { store, count } = await openStore();
    await replyTo((reply) => store.renew(claimOf('renewed'), 1, reply));
    await until(() => count('subscribe') === 1);
  });

  it.each<[string, (store: LockStore) => unknown]>([
    ['a command', (store) => store.release(claimOf('first'), PLAIN_RELEASE, () => {})],
    ['a health check', (store) => store.probeKeys('probe')],
    ['a watch', (store) => store.outages.watch(['key'], () => {})],
  ])('are opened by %s that comes before the start', async (_, use) => {
    const { store, clock, counts } = await relayedStore();
    use(store);
    await clock.advanceSyncAndSettle(100);
    await until(() => counts.resumed === 3);
  });
});

describe('each command', () => {
  type Step = (all: Awaited<ReturnType<typeof openStore>>, claim: Request & { fence: number }) => Promise<unknown>;
  const ticket = ({ key }: Request) => ({ key, secret: 'secret' });
  const result = (claim: { fence: number }) =>
    ({ kind: 'result', record: 'record', keepFor: 1000, version: `${claim.fence}:${claim.fence}` }) as const;
  const detach: Step = ({ release }, claim) =>
    release(claim, { grantedFence: claim.fence, payload: { kind: 'token', secret: 'secret', ttl: 60_000 } });
  const takeOver = ({ key }: Request, borrows: boolean) =>
    claimOf(key, {}, { takeOver: { secret: 'secret', borrows } });
  const by =
    (call: (store: LockStore, claim, reply) => unknown): Step =>
    ({ store }, claim) =>
      replyTo((reply) => void (call(store, claim, reply) as Promise<unknown> | undefined)?.then(reply, reply));

  /** Its name, the step before it, how many WAITs follow it, and whether a server that has failed the check is spared it. */
  const COMMANDS: [string, Step, Step | undefined, number, boolean][] = [
    ['acquire', ({ acquire }, claim) => acquire(claim), undefined, 1, true],
    ['renew', by((store, claim, reply) => store.renew(claim, claim.fence, reply)), undefined, 1, false],
    ['release', ({ release }, claim) => release(claim), undefined, 0, false],
    ['inspect', by((store, { key }) => store.inspect(key)), undefined, 0, false],
    ['evict', by((store, { key }) => store.evict(key)), undefined, 0, false],
    ['read', by((store, claim, reply) => store.results.read(claim.key, claim, reply)), undefined, 0, true],
    ['write', by((store, claim, reply) => store.results.write(claim, result(claim), reply)), undefined, 1, false],
    ['forget', by((store, { key }) => store.results.forget(key)), undefined, 1, false],
    ['detach', detach, undefined, 1, false],
    ['abandon', by((store, claim, reply) => store.tokens.abandon(claim, 'secret', reply)), detach, 0, false],
    ['spend', by((store, claim, reply) => store.tokens.spend(claim, 'secret', reply)), undefined, 1, false],
    ['resume', ({ acquire }, claim) => acquire(takeOver(claim, false)), detach, 1, true],
    ['borrow', ({ acquire }, claim) => acquire(takeOver(claim, true)), detach, 1, true],
    ['extend', by((store, claim) => store.tokens.extend(ticket(claim), 60_000)), detach, 1, false],
    ["a token's release", by((store, claim) => store.tokens.release(ticket(claim))), detach, 0, false],
  ];
  async function prepared(all: Parameters<Step>[0], name: string, before?: Step) {
    const claim = { ...claimOf(`${name}-${lastId}`), fence: 0 };
    claim.fence = (await all.acquire(claim)).fence;
    await before?.(all, claim);
    return claim;
  }

  it('waits for the replicas if a failover must not undo it', async () => {
    const all = await openStore(undefined, { replicas: 1 });
    // A real replica may be too slow on a busy machine, so each WAIT is counted and then answered with 1.
    all.relay.rewrite((text) => {
      all.wire.text += text;
      return text.replaceAll('wait\r\n$1\r\n1\r\n$3\r\n300', () => 'eval\r\n$8\r\nreturn 1\r\n$1\r\n0');
    });

    for (const [name, step, before, waits] of COMMANDS) {
      const claim = await prepared(all, name, before);
      all.wire.text = '';
      await step(all, claim);
      await all.settle();
      expect([name, all.count('\r\nwait\r\n')]).toEqual([name, waits]);
    }
  });

  it('goes to a server that has failed the check, unless it could start a hold or replay a result', async () => {
    const all = await openStore();
    const claims = [];
    for (const [name, , before] of COMMANDS) claims.push(await prepared(all, name, before));
    Object.assign(all.wire, { text: '', isUnfit: true });
    all.relay.cut();
    await until(() => all.count(SOUND_SET) > 0 || all.clock.advanceSync(25));

    for (const [index, [name, step, , , isSpared]] of COMMANDS.entries()) {
      const outcome = await step(all, claims[index]);
      const wasSent = all.count(`:lock:${claims[index].key}\r\n`) > 0;
      expect([name, outcome instanceof StoreFailure, wasSent]).toEqual([name, isSpared, !isSpared]);
    }
  });
});

describe('a waiter', () => {
  it.each([
    [1999, 'wake'],
    [2000, 'granted'],
    [10_000, 'granted'],
    [10_001, 'wake'],
  ])('with a lease of %i is sent a %s, and its heartbeats stop with its grant', async (lease, tag) => {
    const [ours, theirs] = [await openStore(), await openStore()];
    const key = `a key with spaces ${lease}`;
    const [holder, waiter] = [claimOf(key), claimOf(key, { lease })];
    await theirs.acquire(holder);
    const queued = await ours.acquire(waiter);
    expect(queued).toEqual({ tag: 'queued', place: expect.any(Number), askIn: Infinity });

    await theirs.release(holder);

    await until(() => ours.notices.some((notice) => notice.tag === tag));
    if (tag === 'wake') await ours.acquire({ ...waiter, place: queued.place });
    await ours.clock.advanceSyncAndSettle(600);
    await ours.settle();
    expect([ours.notices.some((notice) => notice.tag === 'granted'), ours.count('\nbeat ')]).toEqual([
      tag === 'granted',
      0,
    ]);
  });

  it.each([
    ['waits', 1],
    ['has left', 0],
    ['was granted its key before the answer came', 0],
  ])('that %s sends %i heartbeats, and tests its subscription as often', async (state, heartbeats) => {
    const { clock, acquire, release, stages, count, settle } = await openStore();
    await acquire(claimOf(state));
    const waiter = claimOf(state);
    if (state.startsWith('was')) stages.set(waiter.id, 'later');
    await acquire(waiter);
    if (state === 'has left') await release(waiter);

    await clock.advanceSyncAndSettle(600);
    await settle();

    await until(() => count('subscribe') === heartbeats);
    expect(count('\nbeat ')).toBe(heartbeats);
  });

  it('that has got its place back wakes those behind it, and one that has kept it does not', async () => {
    const { acquire, notices } = await openStore();
    const [holder, first, second] = [0, 1, 2].map(() => claimOf('restored'));
    await acquire(holder);
    first.place = (await acquire(first)).place;
    await acquire(second);
    await acquire(first);
    expect(notices).toEqual([]);

    await command(redis.server, 'ZREMRANGEBYSCORE', lockOf('restored').replace(':lock:', ':queue:'), '1e15', '+inf');
    await acquire(first);

    expect(notices).toEqual([{ id: second.id, tag: 'wake' }]);
  });

  it('has its record kept longer while a burst is unanswered, and no longer afterwards', async () => {
    const { acquire, count } = await openStore();
    const burst = (first: number, size: number) =>
      Promise.all(
        Array.from({ length: size }, (_, index) => acquire(claimOf(`burst-${first + index}`, { lease: 4000 }))),
      );

    await burst(0, 251);
    await burst(251, 1);

    expect([count('queue 1 4000 0 3800 '), count('queue 1 4000 0 5050 ')]).toEqual([251, 1]);
  });
});

describe('a message', () => {
  async function noticesOf(message: string) {
    const all = await relayedStore();
    await all.store.open();
    all.clock.advanceSync(40);
    const stored: string[] = [];
    all.store.results.listen((key) => stored.push(key));
    const [channel] = /lock:wake:[^\r]+/.exec(all.wire.text)!;
    for (const text of [message, 'wake 99']) await command(redis.server, 'PUBLISH', channel, text);
    await until(() => all.notices.some((notice) => notice.id === 99));
    await all.clock.advanceSyncAndSettle();
    return [...all.notices.filter((notice) => notice.id !== 99), ...stored];
  }
  const LOCK = lockOf('a b\nc');

  it.each([
    [`yours 7 123 30 1 ${LOCK}`, [{ id: 7, tag: 'granted', fence: 123, since: 30, mostPasses: 1000 }]],
    [`yours 7 123 90 0 ${LOCK}`, [{ id: 7, tag: 'granted', fence: 123, since: 40, mostPasses: 0 }]],
    [`turn 7 ${LOCK}`, [{ id: 7, tag: 'wake' }]],
    ['granted 7 123 30 2000 1 0', [{ id: 7, tag: 'wake' }]],
    ['evicted 7 123', [{ id: 7, tag: 'evicted', fence: 123 }]],
    [`stored 7 ${LOCK}`, ['a b\nc']],
    ['turn 7 lock:no-lock:{1}:lock:key', []],
    ['stored 7 lock:no-lock:{1}:rate:lock:key', []],
    ['stored 7 lock:{12}:rate:lock:a\nb', [keyIn('rate', 'a\nb')]],
    ['unheard-of 7', []],
  ])('%j is passed on as %j', async (message, notices) => expect(await noticesOf(message)).toEqual(notices));

  it('that admits a claim which has ended has the key given back', async () => {
    const [ours, theirs] = [await openStore(), await openStore()];
    const [holder, waiter] = [claimOf('given back'), claimOf('given back')];
    await theirs.acquire(holder);
    await ours.acquire(waiter);
    ours.stages.set(waiter.id, 'ended');

    await theirs.release(holder);

    await until(() => ours.count('\nrelease 0 0') === 1);
    expect([await ours.store.inspect('given back'), ours.notices]).toEqual([null, []]);
  });
});

it('each holder is shown with its own terms, whatever the holder before it had', async () => {
  const { store, acquire } = await openStore();
  const kinds: [object, Partial<Request>?][] = [
    [{ limit: 4 }],
    [{ limit: 5 }],
    [{ limit: 5, weight: 2 }],
    [{ limit: 5, weight: 2 }, { manner: 'tentative' }],
    [{ limit: 5, weight: 2, label: 'a label' }],
    [{ limit: 5, weight: 2 }],
    [{ limit: 5, weight: 2 }, { waitingFor: ['other'] }],
    [{ limit: 5, weight: 2, name: 'n'.repeat(300) }],
    [{ name: UNNAMED }, { manner: 'tentative' }],
    [{ name: UNNAMED }],
  ];

  for (const [index, [terms, more]] of kinds.entries()) {
    const claim = claimOf(`shown-${index}`, terms, more);
    await acquire(claim);
    const { limit, weight, name, label } = claim.terms;
    const { holder, tentative } = await acquire(claimOf(claim.key, {}, { manner: 'try' }));

    expect([holder.name, 'label' in holder, holder.waitingFor]).toEqual([
      name.slice(0, 256),
      !!label,
      more?.waitingFor ?? [],
    ]);
    expect(tentative).toBe(more?.manner === 'tentative');
    if (limit > 1) expect(await command(redis.server, 'GET', lockOf(claim.key))).toContain(` ${limit} ${weight} {`);
    expect(await replyTo((reply) => store.readHolders(claim.key, reply))).toMatchObject([{ fence: holder.fence }]);
  }
});

describe("a token's hold", () => {
  async function detached(key: string) {
    const all = await openStore();
    const claim = claimOf(key, { label: 'old' });
    const { fence } = await all.acquire(claim);
    await all.release(claim, { grantedFence: fence, payload: { kind: 'token', secret: 'secret', ttl: 60_000 } });
    all.wire.text = '';
    const takerOf = (more = {}) => claimOf(key, {}, { takeOver: { secret: 'secret', ...more } });
    const roundTrips = () => all.count(`:lock:${key}\r\n`);
    return { ...all, fence, takerOf, roundTrips, ticket: { key, secret: 'secret' } };
  }

  it.each([
    [{}, 2],
    [{ name: 'job', label: 'old' }, 2],
    [{ name: 'new' }, 3],
    [{ label: 'new' }, 3],
  ])('is resumed with %j in %i commands, and is then shown so', async (shown, commands) => {
    const { store, acquire, takerOf, roundTrips, settle, fence, ticket } = await detached(`resumed-${lastId}`);
    const terms = { limit: 1, weight: 1, name: 'job', label: 'old', ...shown };

    expect(await acquire(takerOf(shown))).toEqual({ tag: 'granted', fence, since: 0, mostPasses: 0, terms });

    await settle();
    expect(roundTrips()).toBe(commands);
    expect((await store.inspect(ticket.key))!.holders).toMatchObject([{ name: terms.name, label: terms.label }]);
  });

  it('is left to its token by a claim that has stopped asking, and is released in two commands', async () => {
    const { store, acquire, takerOf, stages, roundTrips, ticket } = await detached('left');
    const taker = takerOf();
    stages.set(taker.id, 'ended');
    expect([await acquire(taker), roundTrips()]).toMatchObject([{ tag: 'failed', uncertain: false }, 1]);

    expect([await store.tokens.release(ticket), roundTrips()]).toMatchObject([{ isLent: false }, 3]);
    expect(await acquire(takerOf())).toMatchObject({
      tag: 'busy',
      tentative: false,
      why: expect.stringContaining('spent'),
    });
  });

  it('that is lent turns others away for 50 ms, and is sent no release that could arrive late', async () => {
    const { store, acquire, takerOf, count, fence, ticket } = await detached('lent');
    await acquire(takerOf({ borrows: true }));

    expect(await acquire(takerOf())).toMatchObject({ tag: 'busy', holder: { fence }, tentative: false, askIn: 50 });
    expect([await store.tokens.release(ticket), count('\nhandover release')]).toMatchObject([{ isLent: true }, 0]);
  });

  it.each([
    ['\nwrite ', 0],
    ['\nloan free', 1],
  ])('that is lent fails its release with a result if the connection breaks at %j', async (text, frees) => {
    const { store, relay, acquire, release, takerOf, count } = await detached(`broken-${frees}`);
    const borrower = takerOf({ borrows: true });
    await acquire(borrower);
    const { version } = await replyTo((reply) => store.results.read(borrower.key, borrower, reply));
    const payload = { kind: 'result', record: 'record', keepFor: 1000, version };
    void relay.onRequest(text, (link) => link.cut());

    const outcome = await release(borrower, { payload, loan: { secret: 'secret', spendsToken: true } });

    expect([outcome, count('\nloan free')]).toMatchObject([{ tag: 'failed', uncertain: true }, frees]);
  });
});

describe('a query', () => {
  it('keeps the process alive until its answer, which a claim leaves to its caller', async () => {
    const { store, clock, acquire } = await openStore();
    const acquiring = acquire(claimOf('alive'));
    expect(clock.keepsProcessAlive).toBe(false);
    await acquiring;

    const inspecting = store.inspect('alive');

    expect(clock.keepsProcessAlive).toBe(true);
    await inspecting;
    expect(clock.keepsProcessAlive).toBe(false);
  });

  it('is tried for a second while Redis is down, and once if it is denied', async () => {
    const server = await startRedis();
    const { store, clock, relay, inTime } = await openStore(server.port);
    await command(server, 'ACL', 'SETUSER', 'default', '-eval', '-scan');
    await expect(store.inspect('key')).rejects.toMatchObject({
      key: 'key',
      message: expect.stringContaining('NOPERM'),
    });
    await expect(collect(store.list(''))).rejects.toThrow('Locks are unavailable: Redis refused (NOPERM).');
    expect(await replyTo((reply) => store.readHolders('key', reply))).toBeInstanceOf(StoreFailure);
    expect(clock.keepsProcessAlive).toBe(false);

    relay.refuse();

    await expect(inTime(store.inspect('key'))).rejects.toThrow('Redis did not answer');
    expect(clock.now()).toBeGreaterThanOrEqual(1000);
  });

  it('that finds nothing to change takes one round trip, and otherwise two', async () => {
    const { store, acquire, release, count, wire } = await openStore();
    const roundTrips = async (action: () => Promise<unknown>) => (
      (wire.text = ''),
      await action(),
      count(':lock:trips\r\n')
    );
    const ticket = { key: 'trips', secret: 'secret' };
    const actions = [
      () => store.results.forget('trips'),
      () => store.tokens.extend(ticket, 60_000),
      () => store.evict('trips'),
    ];
    for (const action of actions) expect(await roundTrips(action)).toBe(1);

    const claim = claimOf('trips');
    const { fence } = await acquire(claim);
    await release(claim, { grantedFence: fence, payload: { kind: 'token', secret: 'secret', ttl: 60_000 } });

    for (const action of actions) expect(await roundTrips(action)).toBe(2);
  });

  it.each([
    ['reports what it had read if its reply is lost', true],
    ['reports nothing if that has ended by itself', false],
  ])('that evicts or forgets %s', async (_, isLost) => {
    const { store, relay, inTime } = await openStore();
    const other = await openStore();
    const claim = claimOf(`evicted-${isLost}`);
    const { fence } = await other.acquire(claim);
    const payload = { kind: 'result', record: 'record', keepFor: 60_000, version: `${fence}:${fence}` } as const;
    await replyTo((reply) => other.store.results.write(claim, payload, reply));
    const disturb = (text: string, meanwhile: () => Promise<unknown>) =>
      void relay.onRequest(text, async (link) => {
        link.hold(isLost ? 'replies' : 'requests');
        if (isLost) await link.nextReply().then(() => link.cut());
        else await meanwhile().then(() => link.heal());
      });
    await store.inspect(claim.key);
    const outcomeOf = <T>(call: Promise<T>) => (isLost ? inTime(call, 2) : call);

    disturb('\r\nforget ', () => other.store.results.forget(claim.key));
    expect(await outcomeOf(store.results.forget(claim.key))).toBe(isLost);
    disturb('\r\nevict ', () => other.release(claim));
    expect(await outcomeOf(store.evict(claim.key))).toMatchObject(isLost ? [{ fence }] : []);
  });

  it('for a list gives each lock once, though SCAN repeats names and finds some that are no locks', async () => {
    const server = await startRedis();
    const { store, relay, acquire } = await openStore(server.port);
    const keys = Array.from({ length: 600 }, (_, index) => `key-${index}`);
    await Promise.all(keys.map((key) => acquire(claimOf(key))));
    await command(server, 'MSET', 'lock:{1}:lock:key-gone', '', 'lock:{x}:lock:key-0', '');
    let scans = 0;
    // The second page starts from the beginning again.
    relay.rewrite((text) => text.replace(/scan\r\n\$\d+\r\n\d+/, (same) => (++scans === 2 ? 'scan\r\n$1\r\n0' : same)));

    const listed = await collect(store.list('key-'));

    expect([listed.map(({ key }) => key).sort(), scans > 2]).toEqual([keys.sort(), true]);
  });

  it('for a list keeps the process alive until each page has come', async () => {
    const { store, clock, relay } = await openStore();
    const scanning = relay.onRequest('scan', () => clock.keepsProcessAlive);
    expect([await collect(store.list('none')), await scanning, clock.keepsProcessAlive]).toEqual([[], true, false]);
  });

  it('for a list takes a prefix as text, and only at the start of a key', async () => {
    const { store, acquire } = await openStore(undefined, { prefix: '[x]*:' });
    for (const key of ['a?[1]\\*', 'a?[1]\\*b', 'ab1c', 'x}:lock:a?[1]\\*']) await acquire(claimOf(key));

    const listed = await collect(store.list('a?[1]\\*'));

    expect(listed.map(({ key }) => key).sort()).toEqual(['a?[1]\\*', 'a?[1]\\*b']);
  });
});

it('a watch sends one probe at a time, and finds silence', async () => {
  const { store, clock, relay, count, settle } = await openStore();
  const failures: unknown[] = [];
  store.outages.watch(['a', 'b', 'c'], (key, failure) => failures.push([key, failure.why, failure.uncertain]));
  await clock.advanceSyncAndSettle(100);
  await settle();
  expect([count(':absent'), store.outages.isQuiet('a'), store.probeKeys('probe')]).toEqual([1, false, ['probe0']]);

  relay.hold('replies');
  while (failures.length === 0 && clock.now() < 1100) await clock.advanceSyncAndSettle(50);

  await until(() => count(':absent') === 2);
  expect([failures, store.outages.isQuiet('a')]).toEqual([[['a', 'Redis did not answer', false]], true]);
});

describe('behind Sentinel', () => {
  async function sentinels() {
    const config = [`sentinel monitor locks ${HOST} ${redis.server.port} 1`];
    return [{ host: HOST, port: (await startRedis({ sentinel: true, config })).port }];
  }

  it("locks go to the master, even if the app's options ask for a replica, and closing ends every connection", async () => {
    const [{ port }] = await sentinels();
    const relay = await forThisTest(Relay.start(port));
    const { store, acquire, clock } = storeOn({
      sentinels: [{ host: HOST, port: relay.port }],
      name: 'locks',
      role: 'slave',
    });
    await store.open();
    expect((await acquire(claimOf('sentinel'))).tag).toBe('granted');
    await until(() => [...relay.links].some((link) => link.subscriber));

    await store.close();

    await until(() => relay.links.size === 0);
    expect(clock.timers.size).toBe(0);
  });

  it("the app's own client gets no warning for being on another port than its options say", async () => {
    const client = new Redis({ sentinels: await sentinels(), name: 'locks' });
    afterTest(() => client.disconnect());
    await client.ping();
    const { store, warnings } = storeOn(client);
    expect([await store.open(), warnings]).toEqual([undefined, []]);
  });

  it("an unknown master is explained without ioredis's remark that retries are off", async () => {
    const { store, warnings } = storeOn({ sentinels: await sentinels(), name: 'misspelt' });
    await store.open();
    expect(warnings).toEqual([
      expect.stringMatching(/answers\. No Sentinel named the master\. Last error: .*No such master/),
    ]);
  });
});

it('a host with several addresses that all fail is reported by the last error, since Node gives no message', async () => {
  class Connector extends AbstractConnector {
    connect = () => Promise.reject(new AggregateError(['first', 'second', 'last'].map((text) => new Error(text))));
  }
  const { store, warnings } = storeOn({ Connector });
  await store.open();
  expect(warnings).toEqual([expect.stringMatching(/answers\. last$/)]);
});

describe('on a Cluster', () => {
  it('one that cannot be reached says so, and until then that its slots are not known', async () => {
    const relay = await forThisTest(Relay.start(redis.server.port));
    relay.refuse();
    const { store, acquire, warnings, inTime } = storeOn(
      new Cluster([{ host: HOST, port: relay.port }], { lazyConnect: true }),
    );
    const unreachable = /No node of the Redis Cluster answered; check their addresses and TLS settings \(.+\)$/;

    expect((await acquire(claimOf('key'))).cause.message).toBe('The slots of the Redis Cluster are not known yet');
    await store.open();

    expect(await acquire(claimOf('key'))).toMatchObject({
      uncertain: false,
      cause: { message: expect.stringMatching(unreachable) },
    });
    expect(warnings).toEqual([expect.stringMatching(unreachable)]);
    await until(() => store.outages.current('key'));
    expect((await rejection(inTime(collect(store.list(''))))).cause.message).toMatch(unreachable);
  });

  it('one that says nothing is quiet, and a list fails after a moment for the start and one for the masters', async () => {
    const relay = await forThisTest(Relay.start(redis.server.port));
    relay.hold();
    afterTest(() => relay.cut());
    const options = { lazyConnect: true, slotsRefreshTimeout: 60_000 };
    const { store, clock } = storeOn(new Cluster([{ host: HOST, port: relay.port }], options));
    let error: Error | undefined;
    collect(store.list('')).catch((thrown) => (error = thrown));

    await clock.advanceSyncAndSettle(1500);
    await clock.advanceSyncAndSettle(999);
    expect([error, store.outages.isQuiet('key')]).toEqual([undefined, true]);
    await clock.advanceSyncAndSettle(1);

    expect(error).toMatchObject({ code: 'LOCK_UNAVAILABLE' });
    await store.close();
    expect([store.outages.isQuiet('key'), clock.timers.size]).toEqual([false, 0]);
  });

  it('a store that is closed while it reads the slots connects to no master afterwards', async () => {
    const { port } = await forThisTest(shardsBehindOneAddress());
    const relay = await forThisTest(Relay.start(port));
    await command({ port }, 'CONFIG', 'SET', 'cluster-announce-ip', HOST, 'cluster-announce-port', relay.port);
    const { store, clock } = storeOn(new Cluster([{ host: HOST, port: relay.port }], { lazyConnect: true }));
    const reading = relay.onRequest('SLOTS', (link) => link.hold());
    void store.open();
    await reading;

    await store.close();
    relay.heal();

    await until(() => relay.links.size === 0);
    await command({ port }, 'PING');
    expect([relay.links.size, clock.timers.size]).toEqual([0, 0]);
  });

  it('a master without buckets does not hold up the start, and is checked once it has one', async () => {
    const topology = await forThisTest(ClusterTopology.start());
    const added = await topology.addMaster();
    const slotOf = (bucket: number) => new Command('get', [`{${bucket}}`]).getSlot() as number;
    const used = new Set(Array.from({ length: 1024 }, (_, bucket) => slotOf(bucket)));
    await topology.migrate(
      [0, 1, 2, 3].find((slot) => !used.has(slot))!,
      added,
    );
    const { store, acquire, inTime } = storeOn(topology.connection());
    const wasChecked = async () => (await command(added, 'INFO', 'commandstats')).includes('cmdstat_zscore');
    await store.open();
    expect(await wasChecked()).toBe(false);

    await topology.migrate(slotOf(bucketOf('key')), added);

    await inTime(until(async () => (await acquire(claimOf('key'))).tag === 'granted'));
    expect(await wasChecked()).toBe(true);
  });

  it.each([
    [true, /^The certificate of the Redis Cluster does not match its address\. If it has only host names.* \(Hostname/],
    [false, /cluster support disabled/],
  ])('a certificate for another name is blamed only if it is checked: %s', async (rejectUnauthorized, cause) => {
    const { port } = await forThisTest(tlsRedis());
    const tls = { ca: certificates().texts.ca, servername: 'other.test', rejectUnauthorized };
    const { store, acquire } = storeOn(
      new Cluster([{ host: HOST, port }], { lazyConnect: true, redisOptions: { tls } }),
    );

    await store.open();

    expect([(await acquire(claimOf('key'))).cause.message, store.outages.current('key')]).toEqual([
      expect.stringMatching(cause),
      undefined,
    ]);
  });

  it('there is one connection to each master and one for messages, however often the slots are read', async () => {
    const topology = await forThisTest(ClusterTopology.start());
    const { store, clock, warnings } = storeOn(topology.connection());
    const admins = topology.servers.map(({ url }) => connect(url));
    const clients = async () => {
      const lists = await Promise.all(admins.map((admin) => admin.client('LIST')));
      return lists.flatMap((list, index) =>
        (String(list).match(/^id=\d+(?!.*cmd=client)/gm) ?? []).map((id) => `${index} ${id}`),
      );
    };
    clock.chance = 0.99;
    await store.open();
    const before = await until(async () => await clients().then((ids) => ids.length === 4 && ids));

    expect(await collect(store.list(''))).toEqual([]);

    expect(await until(async () => await clients().then((ids) => ids.length === 4 && ids))).toEqual(before);
    expect([store.probeKeys('probe').length, warnings]).toEqual([3, []]);
    await store.close();
    await until(async () => (await clients()).length === 0);
    expect(clock.timers.size).toBe(0);
  });
});
