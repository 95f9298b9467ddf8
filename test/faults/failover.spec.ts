import { describe, expect, it } from '@jest/globals';
import { bootApp } from '../support/apps.js';
import {
  expectBusy,
  expectMessagesToReach,
  forThisTest,
  lockNamesOn,
  LONG_LEASE,
  untilSubscribed,
} from '../support/faults.js';
import { ClusterTopology, SentinelTopology, type Topology } from '../support/topologies.js';
import { aborted, contend, hold, until, untilWaiting } from '../support/waiting.js';
import { expectOneHolderAcrossFailover } from './unreplicated-grant.js';

describe.each<[string, () => Promise<Topology>]>([
  ['Sentinel', () => SentinelTopology.start()],
  ['Cluster', () => ClusterTopology.start({ replicas: true })],
])('on %s', (_, start) => {
  describe.each(['kill', 'freeze'] as const)('after a %s of the master', (how) => {
    it('waiters live on, and holders do too or are told', async () => {
      const topology = await forThisTest(start());
      const boot = (replicas: number) => bootApp({ connection: topology.connection(), replicas });
      const [{ locks: ours }, { locks: theirs }, acknowledged] = await Promise.all([boot(0), boot(0), boot(1)]);
      const master = await topology.master();
      const [longKey, shortKey, laterKey] = await lockNamesOn(master, ours);
      const long = await hold(ours, longKey, { lease: LONG_LEASE });
      const short = await hold(ours, shortKey, { lease: 900 });
      const [afterLong, afterShort] = [longKey, shortKey].map((key) => contend(theirs, key, { wait: 40_000 }));
      await untilWaiting(ours, longKey, 1);
      // Replication keeps order, so the replica that has this lock has the others.
      await acknowledged.locks.withLock(laterKey, () => undefined);
      await acknowledged.close();

      await topology.failOver(how, master);

      expect(await aborted(short.lock.signal)).toMatchObject({ code: 'LOCK_LOST', reason: 'expired' });
      expect((await afterShort.entered).fence).toBeGreaterThan(short.lock.fence);

      await until(async () => (await ours.health()).available, 20_000);
      await expectBusy(ours, longKey);
      expect(afterLong.lock).toBeUndefined();
      expect(await long.release()).toBe('done');
      expect((await afterLong.entered).fence).toBeGreaterThan(long.lock.fence);

      await untilSubscribed(2, ...(await topology.masters()));
      await expectMessagesToReach(ours, theirs, laterKey);
    });

    it('a grant that the replica never had gives no second holder with replicas: 1', async () => {
      await expectOneHolderAcrossFailover(await forThisTest(start()), how);
    });
  });
});
