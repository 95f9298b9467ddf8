// In a rolling deploy two releases share one Redis, and exclude each other only if they agree on all of this.
// A change that fails here needs a format that the release before it can still read.
import { describe, expect, it } from '@jest/globals';
import { keyIn } from '../../libs/redis-lock/src/keys/key-spaces.js';
import { moduleSettings } from '../../libs/redis-lock/src/settings/module-settings.js';
import { PLAIN_RELEASE, type Request } from '../../libs/redis-lock/src/store/protocol.js';
import { connectRedis } from '../../libs/redis-lock/src/store/redis/connect.js';
import { SCRIPT } from '../../libs/redis-lock/src/store/redis/script.generated.js';
import { systemEnvironment } from '../../libs/redis-lock/src/time/system-environment.js';
import { afterTest, bootApp, connect, useRedis } from '../support/apps.js';
import { contend, hold, until, untilWaiting } from '../support/waiting.js';
import { collect, enqueue, isTaken } from './probes.js';

const redis = useRedis();

const [LOCK, QUEUE, MARK] = ['lock:{742}:lock:k', 'lock:{742}:queue:k', 'lock:{742}:mark'];
const DUE = 'lock:{742}:due';
const PROCESS = String.raw`[\w.-]+:${process.pid}/[\w-]+`;
const ID = String.raw`${PROCESS}#\d+`;
const MICROS = String.raw`\d{16}`;
const whole = (pattern: string) => expect.stringMatching(`^${pattern}$`);

async function boot() {
  const [admin, subscriber] = [connect(redis.url), connect(redis.url)];
  await admin.flushall();
  const messages: string[][] = [];
  await subscriber.on('pmessage', (_pattern, ...message) => messages.push(message)).psubscribe('*/*');
  const { locks } = await bootApp({ connection: redis.url, defaults: { lease: 9000 } });
  return { locks, admin, messages };
}

describe('the stored format', () => {
  it.each([
    ['k', 742],
    ['stock:42', 1005],
    ['{a}:b', 757],
    ['锁🔒', 709],
  ])('puts %j in bucket %i', async (key, bucket) => {
    const { locks, admin } = await boot();
    const { fence } = await locks.withLock(key, async (lock) => {
      expect((await admin.keys('*')).sort()).toEqual([`lock:{${bucket}}:lock:${key}`, `lock:{${bucket}}:mark`]);
      return lock;
    });
    expect(await admin.keys('*')).toEqual([`lock:{${bucket}}:mark`]);
    expect(await admin.get(`lock:{${bucket}}:mark`)).toBe(String(fence));
  });

  it.each([
    [{}, 1],
    [{ permits: 3 }, 3],
    [{ mode: 'shared' } as const, 1_000_000_000],
  ])('keeps a sole holder with %j in a string, and marks what minHold keeps', async (options, limit) => {
    const { locks, admin } = await boot();
    const { lock, release } = await hold(locks, 'k', { ...options, minHold: 60_000 });
    expect(await admin.get(LOCK)).toEqual(whole(`${ID} H ${lock.fence} ${limit} ${MICROS}`));
    expect(Math.ceil((await admin.pttl(LOCK)) / 9000)).toBe(1);
    await release();
    expect(await admin.get(LOCK)).toEqual(whole(`${ID}\\+ H ${lock.fence} ${limit} ${MICROS}`));
  });

  it('keeps a contended lock in a hash and a sorted set', async () => {
    const { locks, admin } = await boot();
    const { lock } = await hold(locks, 'k');
    await enqueue(locks, 'k', { permits: 2 });
    const scored = await admin.zrange(QUEUE, '0', '-1', 'WITHSCORES');
    const [holder, waiter] = [scored[2], scored[4]];
    expect(scored).toEqual([`=${holder}`, '1', whole(ID), whole('\\d{13}'), whole(ID), whole(MICROS)]);
    expect(await admin.hgetall(LOCK)).toEqual({
      [holder]: whole(`H ${lock.fence} 1 ${MICROS}`),
      [waiter]: whole('W 2 9000 \\d{13} \\d+ \\d{13} 1'),
      arrivals: String(Number(scored[5]) - 1e15),
    });
    expect(await admin.zrangebyscore(DUE, '0', '+inf', 'WITHSCORES')).toEqual([`e${LOCK}`, whole('\\d{13}')]);
  });

  it('puts the name of a lock after all that the first release reads', async () => {
    const { locks, admin } = await boot();
    const { lock } = await hold(locks, 'k', { permits: 3, name: 'a "b"' });
    expect(await admin.get(LOCK)).toEqual(
      whole(String.raw`${ID} H ${lock.fence} 3 ${MICROS} 3 1 {"name":"a \\"b\\""}`),
    );
  });

  it("tells a process of a grant, an eviction and a minHold on that process's channel", async () => {
    const { locks, admin, messages } = await boot();
    const { locks: other } = await bootApp({ connection: redis.url, defaults: { lease: 9000 } });
    const first = await hold(locks, 'k');
    const second = await enqueue(other, 'k');
    const [owner, number] = (await admin.zrangebyscore(QUEUE, '1e15', '+inf'))[0].split('#');
    await first.release();
    const { fence } = await second.entered;
    await locks.forceRelease('k');
    await until(() => messages.length >= 3);
    expect(messages).toEqual([
      [`lock:wake:${owner}`, `turn ${number} ${LOCK}`],
      [`lock:wake:${owner}`, whole(`yours ${number} ${fence} \\d+ 1 lock:\\{742\\}:lock:k`)],
      [`lock:wake:${owner}`, `evicted ${number} ${fence}`],
    ]);

    const kept = await hold(locks, 'kept', { minHold: 60_000 });
    await enqueue(other, 'kept');
    await kept.release();
    const wake = await until(() => messages.find(([, text]) => text.startsWith('wake')));
    expect(wake).toEqual([`lock:wake:${owner}`, whole('wake \\d+')]);
    await locks.forceRelease('kept');
  });

  it('serves a waiter of the first release with the message and the short term that it expects', async () => {
    const { locks, admin, messages } = await boot();
    const holder = await hold(locks, 'k');
    const ours = await enqueue(locks, 'k');
    const [id, dropsAt] = ['elsewhere:1/nonce#7', Date.now() + 8000];
    await admin.hset(LOCK, id, `W 1 9000 ${dropsAt} 1234`);
    await admin.zadd(QUEUE, '1000000000000001', id);
    await holder.release();
    await until(() => messages.length > 0);
    expect(messages).toEqual([['lock:wake:elsewhere:1/nonce', whole(`granted 7 ${MICROS} 1234 2000 1 1`)]]);
    expect([await admin.zscore(QUEUE, id), ours.lock]).toEqual([String(dropsAt), undefined]);
    await locks.forceRelease('k');
  });

  it("respects another release's holder and mark", async () => {
    const { locks, admin } = await boot();
    const fence = 9_000_000_000_000_000;
    await admin.set(LOCK, `elsewhere:1/nonce#1 H ${fence} 1 1700000000000000`, 'PX', 60_000);
    await admin.set(MARK, fence);
    expect(await isTaken(locks, 'k')).toBe(true);
    const next = contend(locks, 'k');
    await untilWaiting(locks, 'k', 1);
    expect(await locks.inspect('k')).toMatchObject({ holders: [{ owner: 'elsewhere:1', fence }] });
    await locks.forceRelease('k');
    expect((await next.entered).fence).toBeGreaterThan(fence);
  });
});

it('queues behind the new holder of a lock whose hash was evicted, although its old queue is still there', async () => {
  const { locks, admin } = await boot();
  await admin.zadd(QUEUE, 1, '=elsewhere:1/nonce#1', Date.now() + 600_000, 'elsewhere:1/nonce#1');
  const holder = await hold(locks, 'k');
  const next = contend(locks, 'k', { fair: true });
  await untilWaiting(locks, 'k', 1);
  await holder.release();
  expect((await next.entered).fence).toBeGreaterThan(holder.lock.fence);
});

// Redis cuts a fraction off on the way out, and Dragonfly returns it as text. So this looks before either can.
it('has no fraction in what the script says of a holder', async () => {
  const { admin } = await boot();
  const asText = `return tostring((function() ${SCRIPT} end)()[2][3])`;
  for (const grantedAt of [Date.now() * 1000 - 5001, Date.now() * 1000 - 5502]) {
    await admin.set(LOCK, `elsewhere:1/nonce#1 H 1 1 ${grantedAt}`, 'PX', 60_000);
    expect(await admin.eval(asText, 4, DUE, MARK, LOCK, QUEUE, '0 wake:', 'me#0', 'inspect')).toMatch(/^\d+$/);
  }
});

describe('the version of a hold', () => {
  const grantedAt = (record: string | null) => Number(/ H \d+ \d+ (\d+)/.exec(record!)![1]);

  it('is in the time of its grant, which goes back a microsecond at each change of a token', async () => {
    const { locks, admin } = await boot();
    const handle = await locks.acquire('k');
    const first = grantedAt(await admin.get(LOCK));
    const token = await handle.detach(60_000);
    expect(await admin.get(LOCK)).toBe(`detached/${token.split('.')[0]} H ${handle.fence} 1 ${first - 1}`);
    await locks.extend(token, 60_000);
    expect(grantedAt(await admin.get(LOCK))).toBe(first - 2);
    const resumed = await locks.resume(token);
    expect(await admin.get(LOCK)).toEqual(whole(`${ID} H ${handle.fence} 1 ${first - 3}`));
    await resumed.release();
  });

  it("changes at a forget, which leaves the rest of another release's holder alone", async () => {
    const { locks, admin } = await boot();
    await admin.set(LOCK, 'elsewhere:1/nonce#1 H 1700000000000007 1 1700000000000000 1 1 {"name":"n"}', 'PX', 60_000);
    expect(await locks.forget('k')).toBe(false);
    expect(await admin.get(LOCK)).toBe('elsewhere:1/nonce#1 H 1700000000000007 1 1699999999999999 1 1 {"name":"n"}');
    expect(Math.ceil((await admin.pttl(LOCK)) / 60_000)).toBe(1);
  });
});

// No public call names a key in a space, so these speak to the store itself.
describe('a token', () => {
  const SECRET = 'AAAAAAAAAAAAAAAAAAAAAA';

  it('for several keys is "2.", its secret, and its keys as JSON in base64url', async () => {
    const { locks, admin } = await boot();
    const handle = await locks.acquire(['k', 'stock:42']);
    const token = await handle.detach(60_000);
    expect(token).toMatch(/^2\.[\w-]{22}\.WyJrIiwic3RvY2s6NDIiXQ$/);
    for (const name of [LOCK, 'lock:{1005}:lock:stock:42']) {
      expect(await admin.get(name)).toEqual(whole(`detached/${token.split('.')[1]} H ${MICROS} 1 ${MICROS}.*`));
    }
  });

  it("lends its hold under the claim's id, with a record that leads to it", async () => {
    const { locks, admin } = await boot();
    await admin.set(LOCK, `detached/${SECRET} H 7 1 1700000000000000`, 'PX', 60_000);
    await locks.withToken(`${SECRET}.aw`, async () => {
      const [hold, loan] = await admin.mget(LOCK, `lock:{742}:loan:${SECRET}:k`);
      expect([hold, loan]).toEqual([whole(`${ID} H 7 1 1699999999999999`), whole(`${ID} \\d{13} \\d{13}`)]);
      const [id, leaseEndsAt, tokenExpiresAt] = loan!.split(' ');
      expect(hold!.split(' ')[0]).toBe(id);
      expect(+tokenExpiresAt).toBeGreaterThan(+leaseEndsAt);
    });
    expect((await admin.keys('*')).filter((name) => name !== MARK)).toEqual([]);
  });

  it('finds the lapsed loan of another process', async () => {
    const { locks, admin } = await boot();
    await admin.set(LOCK, 'host:1/dead#3 H 7 1 1700000000000000', 'PX', 60_000);
    await admin.set(`lock:{742}:loan:${SECRET}:k`, `host:1/dead#3 1700000000000 ${Date.now() + 60_000}`, 'PX', 60_000);
    expect(await locks.withToken(`${SECRET}.aw`, ({ fence }) => fence, { wait: 0 })).toBeGreaterThan(7);
  });
});

describe('a key space', () => {
  const answerOf = (send: (reply: (outcome: any) => void) => void) => new Promise<any>((resolve) => send(resolve));

  async function bootStore() {
    const { admin } = await boot();
    const store = connectRedis(moduleSettings({ connection: redis.url }), systemEnvironment(), () => {});
    afterTest(() => store.close());
    const notices: unknown[] = [];
    store.listen({ notify: (id, notice) => notices.push({ id, ...notice }), notifyAll() {}, stageOf: () => 'asking' });
    await store.open();
    const terms = { limit: 1, weight: 1, lease: 9000, name: 'n', label: undefined };
    const acquire = (id: number, key: string) => {
      const request: Request = {
        id,
        key,
        terms,
        manner: 'queue',
        place: 0,
        waitingFor: undefined,
        takeOver: undefined,
      };
      return answerOf((reply) => store.acquire(request, reply));
    };
    return { store, admin, notices, acquire };
  }

  it.each([
    ['response', 327],
    ['token', 577],
    ['window', 558],
    ['rate', 782],
    ['member', 491],
  ] as const)('%s has names of its own, and puts "k" in bucket %i', async (space, bucket) => {
    const { store, admin, acquire } = await bootStore();
    const holder = { id: 1, key: keyIn(space, 'k') };
    await acquire(1, holder.key);
    await acquire(2, holder.key);
    const { version } = await answerOf((reply) => store.results.read(holder.key, holder, reply));
    await answerOf((reply) =>
      store.results.write(holder, { kind: 'result', record: 'r', keepFor: 9000, version }, reply),
    );
    const names = ['due', 'mark', `${space}:lock:k`, `${space}:queue:k`, `${space}:result:k`];
    expect((await admin.keys('*')).sort()).toEqual(names.map((name) => `lock:{${bucket}}:${name}`).sort());
  });

  it("is apart from users' keys, is left out of a list, and has its messages", async () => {
    const { store, notices, acquire } = await bootStore();
    const key = keyIn('rate', 'a}:lock:b c');
    const users = ['a}:lock:b c', 'rate:a}:lock:b c', 'rate:lock:a}:lock:b c'];
    for (const [index, each] of [key, ...users].entries()) expect((await acquire(index + 1, each)).tag).toBe('granted');
    expect((await acquire(9, key)).tag).toBe('queued');
    expect((await collect(store.list(''))).map((state) => state.key).sort()).toEqual(users);
    await answerOf((reply) => store.release({ id: 1, key }, PLAIN_RELEASE, reply));
    expect(notices).toContainEqual(expect.objectContaining({ id: 9, tag: 'granted' }));
  });

  it('keeps a result that was written and then forgotten from being written again', async () => {
    const { store, acquire } = await bootStore();
    const holder = { id: 1, key: keyIn('response', 'k') };
    await acquire(1, holder.key);
    const read = () => answerOf((reply) => store.results.read(holder.key, holder, reply));
    const write = async (version: string) =>
      (
        await answerOf((reply) =>
          store.results.write(holder, { kind: 'result', record: 'r', keepFor: 9000, version }, reply),
        )
      ).tag;
    const { version } = await read();
    expect([await write(version), await write(version)]).toEqual(['released', 'released']);
    expect(await store.results.forget(holder.key)).toBe(true);
    expect(await write(version)).toBe('declined');
    expect(await write((await read()).version)).toBe('released');
  });
});
