// A request on a connection that the client has given up can still reach Redis, long after its call has ended.
import { once } from 'node:events';
import { createConnection } from 'node:net';
import { describe, expect, it } from '@jest/globals';
import type { LockService } from 'nestjs-locked';
import { bootApp, connect, startRedis } from '../support/apps.js';
import { bootBehindRelay, LONG_LEASE } from '../support/faults.js';
import { borrow } from '../support/tokens.js';
import { gate, hold, rejection, sleep, untilWaiting } from '../support/waiting.js';
import { enqueue } from '../library/probes.js';

const ONCE = { once: true };
const never = () => Promise.reject(new Error('It ran a second time.'));

async function boot() {
  const server = await startRedis();
  const { locks, relay } = await bootBehindRelay(server);
  const other = (await bootApp({ connection: server.url })).locks;

  /** Keeps back the request that contains `text`, and lets `call` end without it. Returns what delivers it after all. */
  async function delay(text: string, ending: Ending, call: () => Promise<unknown>) {
    const kept = relay.onRequest(text, (link) => {
      link.drop('requests');
      return new Promise<string>((resolve) => (link.rewrite = (request) => (resolve(request), request)));
    });
    const outcome = call();
    const request = await kept;
    if (ending === 'rejected') {
      relay.refuse();
      expect(await rejection(outcome)).toMatchObject({ code: 'LOCK_UNAVAILABLE' });
      relay.heal();
    } else {
      relay.cut();
      await outcome;
    }
    return async () => {
      const socket = createConnection(server.port, '127.0.0.1');
      socket.write(request, 'latin1');
      const [reply] = await once(socket, 'data');
      socket.destroy();
      // A script that has not run gives an error, which starts with a dash.
      expect(String(reply)).not.toMatch(/^-/);
    };
  }
  return { locks, other, relay, delay, admin: connect(server.url) };
}

type Ending = 'resolved after a retry' | 'rejected';

const detached = async (locks: LockService, ttl = 60_000) => (await locks.acquire('k')).detach(ttl);
const holdersOf = async (locks: LockService) => (await locks.inspect('k'))?.holders ?? [];

describe.each<Ending>(['resolved after a retry', 'rejected'])('the late copy of a command whose call %s', (ending) => {
  it.each(['alone', 'with a waiter'])('does not shorten a hold that was extended since, %s', async (crowd) => {
    const { locks, other, delay } = await boot();
    const token = await detached(locks);
    if (crowd !== 'alone') await enqueue(other, 'k', { wait: Infinity });
    const arrive = await delay('handover extend ', ending, () => locks.extend(token, 20_000));
    expect(await other.extend(token, 600_000)).toBe(true);
    await arrive();
    expect((await holdersOf(other))[0].expiresIn).toBeGreaterThan(500_000);
    expect(await other.release(token)).toBe(true);
  });

  it('does not forget a newer result', async () => {
    const { locks, other, delay } = await boot();
    await other.withLock('k', () => 'old', ONCE);
    const arrive = await delay('forget ', ending, async () => expect(await locks.forget('k')).toBe(true));
    expect(await other.forget('k')).toBe(ending === 'rejected');
    await other.withLock('k', () => 'new', ONCE);
    await arrive();
    expect(await other.withLock('k', never, ONCE)).toBe('new');
  });

  it('does not forget a run that began since', async () => {
    const { locks, other, delay } = await boot();
    await other.withLock('k', () => 'old', ONCE);
    const arrive = await delay('forget ', ending, () => locks.forget('k'));
    await other.forget('k');
    await other.withLock('k', () => arrive().then(() => 'new'), ONCE);
    expect(await other.withLock('k', never, ONCE)).toBe('new');
  });

  it('does not evict a later holder', async () => {
    const { locks, other, delay } = await boot();
    const token = await detached(other);
    const arrive = await delay('evict ', ending, async () => expect(await locks.forceRelease('k')).toBe(true));
    expect(await other.release(token)).toBe(ending === 'rejected');
    const later = await hold(other, 'k');
    await arrive();
    expect(await holdersOf(other)).toMatchObject([{ fence: later.lock.fence }]);
    expect(await later.release()).toBe('done');
  });
});

it.each<[string, (locks: LockService, token: string) => Promise<unknown>]>([
  ['handover release ', (locks, token) => locks.release(token)],
  ['handover resume ', (locks, token) => locks.resume(token, { wait: 0 })],
  ['handover borrow ', (locks, token) => locks.withToken(token, never, { wait: 0 })],
  ['evict ', (locks) => locks.forceRelease('k')],
])('a late "%s" whose call was rejected leaves a token alone that was extended since', async (text, call) => {
  const { locks, other, delay } = await boot();
  const token = await detached(other);
  const arrive = await delay(text, 'rejected', () => call(locks, token));
  expect(await other.extend(token, LONG_LEASE)).toBe(true);
  await arrive();
  expect(await other.release(token)).toBe(true);
});

it('a late release takes nothing from under withToken', async () => {
  const { locks, other, delay } = await boot();
  const token = await detached(other);
  const arrive = await delay('handover release ', 'rejected', () => locks.release(token));
  const running = await borrow(other, token);
  await arrive();
  expect(await running.succeed()).toBe('done');
});

it('a late extend does not shorten a token that was extended during a withToken that then stalled', async () => {
  const { locks, other, delay } = await boot();
  const token = await detached(other);
  await borrow(other, token, { lease: 1000, maxHold: 1 });
  const arrive = await delay('handover extend ', 'resolved after a retry', () => locks.extend(token, 1));
  expect(await other.extend(token, 30_000)).toBe(true);
  await sleep(1100);
  await arrive();
  expect((await holdersOf(other))[0].expiresIn).toBeGreaterThan(20_000);
});

it('a full Redis still lends a token, also after a stall, and takes it back', async () => {
  const { locks, admin } = await boot();
  const token = await (await locks.acquire(['a', 'b'])).detach(LONG_LEASE);
  await admin.config('SET', 'maxmemory', '1');
  await borrow(locks, token, { lease: 400, maxHold: 1 });
  const retry = await borrow(locks, token, { label: 'renews at once' });
  expect(await locks.extend(token, LONG_LEASE)).toBe(true);
  await retry.fail();
  await (await locks.resume(token)).release();
  expect((await admin.keys('*')).filter((name) => !name.endsWith(':mark'))).toEqual([]);
});

it('a late copy of a result does not bring it back after a forget', async () => {
  const { locks, other, delay } = await boot();
  const arrive = await delay('store ', 'resolved after a retry', () => locks.withLock('k', () => 'old', ONCE));
  expect(await other.withLock('k', never, ONCE)).toBe('old');
  expect(await other.forget('k')).toBe(true);
  await arrive();
  expect(await other.withLock('k', () => 'new', ONCE)).toBe('new');
});

describe('a change between the reading and the command that names it', () => {
  /** Runs `between` while the request that contains `text` is on its way. */
  async function around<T>({ relay }: Awaited<ReturnType<typeof boot>>, text: string, call: () => Promise<T>, between) {
    const interrupted = relay.onRequest(text, async (link) => {
      link.hold('requests');
      await between();
      link.heal();
    });
    return (await Promise.all([call(), interrupted]))[0];
  }

  it('does not stop an extend, a resume or an eviction', async () => {
    const setup = await boot();
    const { locks, other } = setup;
    let token = await detached(other);
    const extend = () => other.extend(token, 30_000);
    expect(await around(setup, 'handover extend ', () => locks.extend(token, 600_000), extend)).toBe(true);
    expect((await holdersOf(other))[0].expiresIn).toBeGreaterThan(500_000);
    token = await (await around(setup, 'handover resume ', () => locks.resume(token), extend)).detach(60_000);
    expect(await around(setup, 'evict ', () => locks.forceRelease('k'), extend)).toBe(true);
    expect(await other.inspect('k')).toBeNull();
  });

  it('does not save the result of a run that was in progress when forget began', async () => {
    const setup = await boot();
    const { locks, other } = setup;
    const [started, end] = [gate(), gate()];
    const run = other.withLock('k', () => (started.open(), end.opened.then(() => 'old')), ONCE);
    await started.opened;
    const finish = () => (end.open(), run);
    expect(await around(setup, 'forget ', () => locks.forget('k'), finish)).toBe(true);
    expect(await other.withLock('k', () => 'new', ONCE)).toBe('new');
  });
});

it('an eviction whose reply is lost is repeated, and spares the waiter that it let in', async () => {
  const { locks, other, relay } = await boot();
  await detached(other);
  const waiter = await enqueue(other, 'k', { wait: Infinity });
  await untilWaiting(other, 'k', 1);
  const lost = relay.onRequest('evict ', async (link) => {
    link.drop('replies');
    await link.nextReply();
    link.cut();
  });
  expect((await Promise.all([locks.forceRelease('k'), lost]))[0]).toBe(true);
  await waiter.entered;
  expect(await waiter.release()).toBe('done');
});

it('a full Redis still extends, forgets and evicts', async () => {
  const { locks, other, admin } = await boot();
  const token = await detached(locks);
  await locks.withLock('stored', () => 'old', ONCE);
  await other.withLock(
    'running',
    async () => {
      await admin.config('SET', 'maxmemory', '1');
      expect(await locks.extend(token, LONG_LEASE)).toBe(true);
      expect([await locks.forget('stored'), await locks.forget('running')]).toEqual([true, false]);
      expect(await locks.forceRelease('k')).toBe(true);
    },
    ONCE,
  );
  expect((await admin.keys('*')).filter((name) => !name.endsWith(':mark'))).toEqual([]);
});
