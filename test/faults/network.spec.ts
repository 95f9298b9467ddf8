import { describe, expect, it } from '@jest/globals';
import { bootApp, logged, startRedis } from '../support/apps.js';
import {
  bootBehindRelay,
  expectBusy,
  expectMessagesToReach,
  holdersKeyOn,
  keysOn,
  LONG_LEASE,
  untilSubscribed,
} from '../support/faults.js';
import type { Link, Relay } from '../support/relay.js';
import { command } from '../support/topologies.js';
import { contend, hold, sleep, until, untilFree, untilWaiting } from '../support/waiting.js';

const KEY = 'account-7';

/** An app with a faulty network, and a rival with a sound one. */
async function twoApps() {
  const server = await startRedis();
  const rival = (await bootApp({ connection: server.url })).locks;
  return { server, rival, ...(await bootBehindRelay(server)) };
}

/** Redis runs the next command about the key, but the connection breaks before its reply is delivered. */
function loseNextReply(relay: Relay, meanwhile?: () => Promise<unknown>): Promise<void> {
  return relay.onRequest(KEY, async (link) => {
    link.drop('replies');
    await link.nextReply();
    await meanwhile?.();
    link.cut();
  });
}

const subscriberOf = (relay: Relay): Promise<Link> => until(() => [...relay.links].find((link) => link.subscriber));

describe('a lost reply', () => {
  it.each([{}, { wait: 0 }, { mode: 'shared' as const }, { permits: 2 }])(
    'to an acquire with %j leaves one hold, which one release frees',
    async (options) => {
      const { server, locks, rival, relay } = await twoApps();

      const lost = loseNextReply(relay);
      const holder = await hold(locks, KEY, { ...options, lease: LONG_LEASE });
      await lost;

      expect(await rival.inspect(KEY)).toMatchObject({ holders: [{ fence: holder.lock.fence }], waiting: 0 });
      expect(await holder.release()).toBe('done');
      expect(await keysOn(server)).toEqual([]);
    },
  );

  it('to a request that queued leaves one place in the queue', async () => {
    const { server, locks, rival, relay } = await twoApps();
    const holder = await hold(rival, KEY);

    const lost = loseNextReply(relay);
    const waiter = contend(locks, KEY, { lease: LONG_LEASE });
    await lost;
    await relay.onRequest(KEY, (link) => link.nextReply());

    expect(await rival.inspect(KEY)).toMatchObject({ waiting: 1 });
    await holder.release();
    await waiter.entered;
    expect(await waiter.release()).toBe('done');
    expect(await keysOn(server)).toEqual([]);
  });

  it('to a release is not taken for a loss, and the repeat leaves the next holder alone', async () => {
    const { locks, rival, relay } = await twoApps();
    const holder = await hold(locks, KEY, { lease: LONG_LEASE });
    const next = contend(rival, KEY);
    await untilWaiting(rival, KEY, 1);

    const lost = loseNextReply(relay, () => next.entered);
    expect(await holder.release()).toBe('done');
    await lost;

    expect(await locks.inspect(KEY)).toMatchObject({ holders: [{ fence: (await next.entered).fence }] });
    expect(holder.lock.signal.aborted).toBe(false);
    expect(logged.filter(({ text }) => text.includes(KEY))).toEqual([]);
    expect(await next.release()).toBe('done');
  });
});

describe('a grant that is delayed past its lease', () => {
  it('does not start the method if it came as a reply', async () => {
    const { server, locks, rival, relay } = await twoApps();
    relay.hold('replies');
    const late = contend(locks, KEY, { lease: 500 });
    await until(() => holdersKeyOn(server, KEY));
    const usurper = await hold(rival, KEY);

    relay.heal();
    await untilWaiting(rival, KEY, 1);
    expect(late.lock).toBeUndefined();

    await usurper.release();
    expect((await late.entered).fence).toBeGreaterThan(usurper.lock.fence);
  });

  it('does not start the method if it was a turn, which lasts two seconds whatever the lease', async () => {
    const { locks, rival, relay } = await twoApps();
    const first = await hold(rival, KEY);
    const late = contend(locks, KEY, { lease: LONG_LEASE });
    await untilWaiting(rival, KEY, 1);
    await subscriberOf(relay);

    relay.hold();
    await first.release();
    expect((await rival.inspect(KEY))?.holders).toHaveLength(1);
    const usurper = await hold(rival, KEY);

    relay.heal();
    await untilWaiting(rival, KEY, 1);
    expect(late.lock).toBeUndefined();

    await usurper.release();
    expect((await late.entered).fence).toBeGreaterThan(usurper.lock.fence);
  });
});

describe('a holder keeps its lock', () => {
  const LEASE = 3000;
  const outage = (impose: 'refuse' | 'hold' | 'drop') => async (relay: Relay) => {
    // The worst moment is when a renewal is due, because the lease is then at its shortest.
    await relay.onRequest(KEY, () => relay[impose]());
    await sleep(LEASE * 0.45);
    relay.heal();
  };

  it.each<[string, (relay: Relay) => Promise<void>]>([
    ['a renewal is lost', (relay) => relay.onRequest(KEY, (link) => link.cut())],
    ["a renewal's reply is lost", (relay) => loseNextReply(relay)],
    ['Redis is unreachable for less than half the lease', outage('refuse')],
    ['Redis is silent for less than half the lease', outage('hold')],
    ['packets are lost for less than half the lease', outage('drop')],
  ])('when %s', async (_, fault) => {
    const { locks, rival, relay } = await twoApps();
    const holder = await hold(locks, KEY, { lease: LEASE });
    const pastTheFirstLease = sleep(LEASE + 300);

    await fault(relay);
    await pastTheFirstLease;

    holder.lock.assertHeld();
    await expectBusy(rival, KEY);
    expect(await holder.release()).toBe('done');
  });

  it('when Redis answers a renewal with an error', async () => {
    const { server, locks, rival } = await twoApps();
    const holder = await hold(locks, KEY, { lease: LEASE });
    const pastTheFirstLease = sleep(LEASE + 300);

    await command(server, 'CONFIG', 'SET', 'min-replicas-to-write', 1);
    await until(async () => (await command(server, 'INFO', 'errorstats')).includes('errorstat_NOREPLICAS'));
    await command(server, 'CONFIG', 'SET', 'min-replicas-to-write', 0);
    await pastTheFirstLease;

    await expectBusy(rival, KEY);
    expect(await holder.release()).toBe('done');
  });
});

describe('a waiter does not sleep on beside a free lock', () => {
  it.each(['cut', 'hold'] as const)('when its subscriber connection suffers a %s', async (fault) => {
    const { locks, rival, relay } = await twoApps();
    const holder = await hold(rival, KEY);
    const waiter = contend(locks, KEY, { wait: 5000 });
    await untilWaiting(rival, KEY, 1);

    (await subscriberOf(relay))[fault]();
    await holder.release();

    expect((await waiter.entered).fence).toBeGreaterThan(holder.lock.fence);
    expect(await waiter.release()).toBe('done');
    await untilFree(rival, KEY);
  });

  it('and its app subscribes again', async () => {
    const { server, locks, rival, relay } = await twoApps();
    const subscriber = await subscriberOf(relay);
    await untilSubscribed(2, server);

    subscriber.cut();
    await until(() => !relay.links.has(subscriber));
    await subscriberOf(relay);
    await untilSubscribed(2, server);

    await expectMessagesToReach(locks, rival, KEY);
  });
});

describe('a request that was stuck on an abandoned connection', () => {
  it('does not keep the key if it arrives after the release', async () => {
    const { server, rival, locks, relay } = await twoApps();
    const mark = async () => command(server, 'MGET', ...(await command<string[]>(server, 'KEYS', '*:mark')).sort());
    const stuck = relay.onRequest(KEY, (link) => (link.hold('requests'), link));
    await locks.withLock(KEY, () => undefined, { lease: LONG_LEASE });
    const before = String(await mark());

    (await stuck).heal();

    await until(async () => String(await mark()) !== before);
    await expect(rival.withLock(KEY, () => 'entered')).resolves.toBe('entered');
  });

  it('is undone even if its call has lost the key, and has gone on working for more than a lease', async () => {
    const { server, rival, locks, relay } = await twoApps();
    const stuck = relay.onRequest(KEY, (link) => (link.hold('requests'), link));
    const holder = await hold(locks, KEY, { lease: 1000 });
    await rival.forceRelease(KEY);
    await until(() => holder.lock.signal.aborted);
    await sleep(1100);

    // The key would soon expire in any case. So the test looks for the releases, which go on while a stray may arrive.
    let releases = 0;
    void relay.onRequest('release', () => releases++);
    await expect(holder.release()).rejects.toMatchObject({ reason: 'forced' });
    await until(() => releases === 1);
    (await stuck).heal();
    void relay.onRequest('release', () => releases++);
    await until(() => releases === 2);
    await until(async () => !(await holdersKeyOn(server, KEY)));
  });
});
