// WAIT differs between servers, so this file is worth running with REDIS_SERVER set to each that is supported.
import { describe, expect, it } from '@jest/globals';
import { LockUnavailableError } from 'nestjs-locked';
import { bootApp } from '../support/apps.js';
import {
  bootBehindRelay,
  expectBusy,
  forThisTest,
  holdersKeyOn,
  lockNamesOn,
  LONG_LEASE,
  SLACK,
  stopwatch,
  untilNothingLeftOn,
} from '../support/faults.js';
import { ClusterTopology, ReplicatedTopology } from '../support/topologies.js';
import { aborted, contend, hold, rejection, sleep, until, untilWaiting } from '../support/waiting.js';
import { expectOneHolderAcrossFailover } from './unreplicated-grant.js';

const KEY = 'account-7';

/** An app that asks for one replica, and a rival that asks for none and so works whatever the replica does. */
async function replicated() {
  const topology = await forThisTest(ReplicatedTopology.start());
  const [master, replica] = topology.servers;
  const rival = (await bootApp({ connection: topology.connection() })).locks;
  return { topology, master, replica, rival, ...(await bootBehindRelay(topology.front, { replicas: 1 })) };
}

describe('with replicas: 1, a grant', () => {
  it('is on the replica when the method starts', async () => {
    const { locks, replica } = await replicated();
    const keys = Array.from({ length: 20 }, (_, index) => `key-${index}`);

    const copies = await Promise.all(keys.map((key) => locks.withLock(key, () => holdersKeyOn(replica, key))));

    expect(copies).not.toContain(undefined);
  });

  it.each(['freeze', 'kill'] as const)('is refused and handed back after a %s of the replica', async (how) => {
    const { topology, locks, master, replica } = await replicated();
    await topology.fail(replica, how);

    const elapsed = stopwatch();
    const error = await rejection(contend(locks, KEY, { wait: 500, lease: LONG_LEASE }).entered);

    expect(error).toBeInstanceOf(LockUnavailableError);
    expect(String(error.cause)).toMatch(/replica/i);
    expect(elapsed()).toBeLessThan(1500 + SLACK);
    await untilNothingLeftOn(master);
    expect(await locks.health()).toMatchObject({ available: false });

    const patient = contend(locks, KEY);
    await topology.rejoin(replica);
    await patient.entered;
  });

  it('does not count when it is asked for again on a new connection, where nothing was written yet', async () => {
    const { locks, replica, relay } = await replicated();
    replica.signal('SIGSTOP');

    const cut = relay.onRequest(KEY, async (link) => {
      link.drop('replies');
      await link.nextReply();
      link.cut();
    });
    const call = contend(locks, KEY, { wait: 2000 });
    await cut;

    expect(await rejection(call.entered)).toBeInstanceOf(LockUnavailableError);
  });

  it.each([
    { route: 'pushed to a waiter', hearsMessages: true },
    { route: "found by a waiter's heartbeat", hearsMessages: false },
  ])('that is $route counts only once the replica has it', async ({ hearsMessages }) => {
    const { locks, rival, replica, relay } = await replicated();
    const holder = await hold(rival, KEY);
    const waiter = contend(locks, KEY);
    await untilWaiting(rival, KEY, 1);
    const subscriber = await until(() => [...relay.links].find((link) => link.subscriber));
    if (!hearsMessages) subscriber.hold();

    replica.signal('SIGSTOP');
    await holder.release();
    // Two heartbeats.
    await sleep(1300);
    expect(waiter.lock).toBeUndefined();

    replica.signal('SIGCONT');
    await waiter.entered;
    expect(await holdersKeyOn(replica, KEY)).toBeDefined();
    expect(await waiter.release()).toBe('done');
  });
});

describe('with replicas: 1, a renewal', () => {
  it('counts while the replica acknowledges it, and not after', async () => {
    const { locks, replica } = await replicated();
    const holder = await hold(locks, KEY, { lease: 1200 });
    await sleep(1500);
    holder.lock.assertHeld();

    replica.signal('SIGSTOP');
    const elapsed = stopwatch();

    expect(await aborted(holder.lock.signal)).toMatchObject({ code: 'LOCK_LOST', reason: 'expired' });
    expect(elapsed()).toBeLessThan(1200 + SLACK);
  });
});

describe('with replicas: 1, a token', () => {
  it('is released while the replica is frozen, but neither made nor extended', async () => {
    const { locks, replica } = await replicated();
    const tokenFor = async (key: string) => (await locks.acquire(key)).detach(LONG_LEASE);
    const [extended, released] = [await tokenFor('extended'), await tokenFor('released')];
    const handle = await locks.acquire(KEY);
    replica.signal('SIGSTOP');

    expect(await locks.release(released)).toBe(true);
    const errors = await Promise.all([locks.extend(extended, LONG_LEASE), handle.detach(LONG_LEASE)].map(rejection));
    expect(errors).toEqual(Array(2).fill(expect.any(LockUnavailableError)));
    replica.signal('SIGCONT');
  });
});

describe('replicas: 2', () => {
  it('is not met by one replica', async () => {
    const { topology } = await replicated();
    const { locks } = await bootApp({ connection: topology.connection(), replicas: 2 });

    expect(await rejection(contend(locks, KEY, { wait: 300 }).entered)).toBeInstanceOf(LockUnavailableError);
  });
});

describe.each(['kill', 'freeze'] as const)('a %s of the master', (how) => {
  it('before the replica has the lock gives no second holder with replicas: 1', async () => {
    await expectOneHolderAcrossFailover(await forThisTest(ReplicatedTopology.start()), how);
  });

  it('before the replica has the lock gives one without replicas, but with a higher fence', async () => {
    const { topology, master, rival } = await replicated();
    const { locks } = await bootApp({ connection: topology.connection() });
    await topology.severReplica(master);
    const first = await hold(rival, KEY, { lease: 3000 });

    await topology.failOver(how);
    const second = await hold(locks, KEY);

    expect(second.lock.fence).toBeGreaterThan(first.lock.fence);
    expect(await aborted(first.lock.signal)).toMatchObject({ code: 'LOCK_LOST', reason: 'gone' });
  });

  it('after the replica has the lock leaves it with its holder', async () => {
    const { topology, locks, rival } = await replicated();
    const holder = await hold(locks, KEY, { lease: LONG_LEASE });

    const { promoted } = await topology.failOver(how);

    await expectBusy(rival, KEY);
    expect(await holder.release()).toBe('done');
    await untilNothingLeftOn(promoted);
  });
});

describe('with replicas: 1 on a Cluster', () => {
  it("a grant waits for the replica of its own key's master, and for no other", async () => {
    const cluster = await forThisTest(ClusterTopology.start({ replicas: true }));
    const { locks } = await bootApp({ connection: cluster.connection(), replicas: 1 });
    const masters = await cluster.masters();
    const names: string[][] = [];
    for (const master of masters) names.push(await lockNamesOn(master, locks));
    const [stranded, ...served] = names;

    (await cluster.replicaOf(masters[0])).signal('SIGSTOP');
    const outcome = (key: string) => locks.withLock(key, () => 'entered', { wait: 1000 }).catch((error) => error.code);
    const outcomes = (keys: string[]) => Promise.all(keys.map(outcome)).then((all) => [...new Set(all)]);

    expect(await Promise.all([outcomes(stranded), outcomes(served.flat())])).toEqual([
      ['LOCK_UNAVAILABLE'],
      ['entered'],
    ]);
  });
});
