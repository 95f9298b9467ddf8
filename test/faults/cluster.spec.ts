import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import type { LockService } from 'nestjs-locked';
import { bootApp } from '../support/apps.js';
import {
  expectBusy,
  holdersKeyOn,
  keysOn,
  lockNamesOn,
  LONG_LEASE,
  slotOfLock,
  untilNothingLeftOn,
} from '../support/faults.js';
import { ClusterTopology } from '../support/topologies.js';
import { aborted, contend, hold, rejection, sleep, until, untilWaiting } from '../support/waiting.js';
import { startLoad } from './load.js';

let cluster: ClusterTopology;
beforeAll(async () => {
  cluster = await ClusterTopology.start();
});
afterAll(() => cluster.stop());

const boot = async (): Promise<LockService> => (await bootApp({ connection: cluster.connection() })).locks;
const twoApps = () => Promise.all([boot(), boot()]);

async function oneKeyOnEachMaster(locks: LockService): Promise<string[]> {
  const keys: string[] = [];
  for (const master of cluster.servers) keys.push((await lockNamesOn(master, locks))[0]);
  return keys;
}

describe('on a Cluster', () => {
  it('keys spread over every master, whatever braces they have', async () => {
    const [ours, theirs] = await twoApps();
    const keys = Array.from({ length: 60 }, (_, index) => `{tenant}:{}:${index}`);

    const holder = await hold(ours, keys);

    for (const master of cluster.servers) expect((await keysOn(master)).length).toBeGreaterThan(5);
    for (const key of keys) await expectBusy(theirs, key);
    await holder.release();
    for (const master of cluster.servers) expect(await keysOn(master)).toEqual([]);
  });

  it('several keys on different masters are taken all or none', async () => {
    const [ours, theirs] = await twoApps();
    const keys = (await oneKeyOnEachMaster(ours)).sort();
    const blocker = await hold(theirs, keys[2]);

    const refused = contend(ours, keys, { wait: 200, lease: LONG_LEASE });
    expect(await rejection(refused.entered)).toMatchObject({ code: 'LOCK_BUSY' });
    await theirs.withLock(keys.slice(0, 2), () => undefined, { wait: 2000 });

    const patient = contend(ours, keys);
    await untilWaiting(theirs, keys[2], 1);
    await blocker.release();
    await patient.entered;
    for (const key of keys) await expectBusy(theirs, key);
  });

  it('calls that name such keys in opposite orders exclude each other and do not deadlock', async () => {
    const [ours, theirs] = await twoApps();
    const keys = await oneKeyOnEachMaster(ours);
    const load = startLoad([
      { locks: ours, keys },
      { locks: theirs, keys: keys.toReversed() },
    ]);

    await load.progress(100);

    await load.expectFlawless();
  });

  it('inspect, list and forceRelease reach every master, and so does the message to the old holder', async () => {
    const [ours, theirs] = await twoApps();
    const keys = await oneKeyOnEachMaster(ours);
    const holders = await Promise.all(keys.map((key) => hold(ours, key, { lease: LONG_LEASE })));
    await hold(ours, 'unrelated');

    const listed: string[] = [];
    for await (const { key } of theirs.list('item-')) listed.push(key);
    expect(listed.sort()).toEqual(keys.toSorted());

    for (const { lock } of holders) {
      const waiter = contend(theirs, lock.key);
      await untilWaiting(ours, lock.key, 1);
      expect(await theirs.inspect(lock.key)).toMatchObject({ holders: [{ fence: lock.fence }], waiting: 1 });

      expect(await theirs.forceRelease(lock.key)).toBe(true);
      expect(await aborted(lock.signal)).toMatchObject({ reason: 'forced' });
      expect((await waiter.entered).fence).toBeGreaterThan(lock.fence);
    }
  });

  it('health notices the silence of any one master', async () => {
    const locks = await boot();
    for (const master of cluster.servers) {
      await until(async () => (await locks.health()).available, 20_000);
      await cluster.fail(master, 'freeze');
      const health = await locks.health();
      await cluster.rejoin(master);
      expect(health).toEqual({ available: false, reason: expect.any(String) });
    }
  });
});

describe('while a slot migrates', () => {
  it('calls under load all succeed, one at a time and with rising fences', async () => {
    const apps = await twoApps();
    const slot = await slotOfLock(cluster, apps[0], 'hot');
    const load = startLoad([...apps, ...apps].map((locks) => ({ locks, keys: ['hot'] })));

    for (let round = 0; round < 6; round++) {
      await load.progress(30);
      const migration = await cluster.startMigration(slot);
      await migration.moveKeys(1);
      await sleep(50 * round);
      await migration.finish();
    }
    await load.progress(30);

    const fences = await load.expectFlawless();
    expect(fences).toEqual([...new Set(fences)].sort((a, b) => a - b));
    for (const master of cluster.servers) await untilNothingLeftOn(master);
  });

  it('a holder and its waiter move with it', async () => {
    const [ours, theirs] = await twoApps();
    const slot = await slotOfLock(cluster, ours, 'moved');
    const holder = await hold(ours, 'moved', { lease: 1500 });
    const waiter = contend(theirs, 'moved');
    await untilWaiting(ours, 'moved', 1);

    await cluster.migrate(slot);
    await sleep(1700);

    expect(await holdersKeyOn(await cluster.masterOf(slot), 'moved')).toBeDefined();
    expect(waiter.lock).toBeUndefined();
    expect(await holder.release()).toBe('done');
    expect((await waiter.entered).fence).toBeGreaterThan(holder.lock.fence);
  });

  it('for longer than a lease, the holder is told of its loss, and a wait rides the migration out', async () => {
    const [ours, theirs] = await twoApps();
    const slot = await slotOfLock(cluster, ours, 'stuck');
    const holder = await hold(ours, 'stuck', { lease: 900 });

    const migration = await cluster.startMigration(slot);
    await migration.moveKeys(1);
    const waiter = contend(theirs, 'stuck');
    const loss = await aborted(holder.lock.signal);
    // Longer than ioredis follows a migration by itself.
    await sleep(1500);
    await migration.finish();

    expect(loss).toMatchObject({ code: 'LOCK_LOST' });
    expect((await waiter.entered).fence).toBeGreaterThan(holder.lock.fence);
    expect(await rejection(holder.release())).toMatchObject({ code: 'LOCK_LOST', result: 'done' });
  });
});
