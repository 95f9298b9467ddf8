import { describe, expect, it } from '@jest/globals';
import { Cluster } from 'ioredis';
import { bootApp, logged } from '../support/apps.js';
import {
  expectBusy,
  expectMessagesToReach,
  forThisTest,
  lockNamesOn,
  LONG_LEASE,
  slotOfLock,
  unavailableError,
  untilSubscribed,
} from '../support/faults.js';
import { Relay } from '../support/relay.js';
import { ClusterTopology, command, toConnection } from '../support/topologies.js';
import { HOST, untilServers } from '../support/topology.js';
import { contend, hold, sleep, until } from '../support/waiting.js';
import { startLoad } from './load.js';

async function clusterAndApps(options?: { replicas: boolean }) {
  const cluster = await forThisTest(ClusterTopology.start(options));
  const boot = async () => (await bootApp({ connection: cluster.connection() })).locks;
  return { cluster, ours: await boot(), theirs: await boot() };
}

describe('a master that joins a Cluster', () => {
  it('takes a held lock over, and is listed by an app that has had no reason to notice it', async () => {
    const { cluster, ours, theirs } = await clusterAndApps();
    const slot = await slotOfLock(cluster, ours, 'key');
    const holder = await hold(ours, 'key', { lease: LONG_LEASE });

    await cluster.migrate(slot, await cluster.addMaster());

    const listed: string[] = [];
    for await (const { key } of theirs.list()) listed.push(key);
    expect(listed).toEqual(['key']);
    await expectBusy(theirs, 'key');
    expect(await holder.release()).toBe('done');
  });
});

describe('a master that leaves a Cluster', () => {
  it('is given up by the app that listened for messages there', async () => {
    const cluster = await forThisTest(ClusterTopology.start());
    const theirs = (await bootApp({ connection: cluster.connection() })).locks;
    const slot = await slotOfLock(cluster, theirs, 'key');
    const staying = [...cluster.servers];
    await untilSubscribed(1, ...staying);
    const leaving = await cluster.addMaster();
    await cluster.migrate(slot, leaving);
    const { address, relays } = await cluster.relayed();
    for (const relay of relays.slice(0, -1)) relay.refuse();
    const ours = (await bootApp({ connection: toConnection(address) })).locks;
    await untilSubscribed(1, leaving);
    for (const relay of relays) relay.heal();
    await until(async () => (await ours.health()).available);

    await cluster.migrate(slot);
    await ours.withLock('key', () => undefined);
    await until(() => relays.at(-1)!.links.size === 0);
    await leaving.kill();

    await untilSubscribed(2, ...staying);
    await expectMessagesToReach(ours, theirs, 'key');
  });
});

describe('a silent master that only carries messages for an app', () => {
  it.each(['waits', 'holds'])('is replaced while the app %s on another master', async (doing) => {
    const cluster = await forThisTest(ClusterTopology.start());
    const { address, relays } = await cluster.relayed();
    const ours = (await bootApp({ connection: toConnection(address) })).locks;
    await untilSubscribed(1, ...cluster.servers);
    const channels = await Promise.all(cluster.servers.map((each) => command<string[]>(each, 'PUBSUB', 'CHANNELS')));
    const silent = channels.findIndex((names) => names.length > 0);
    const others = cluster.servers.toSpliced(silent, 1);
    const [key] = await lockNamesOn(others[0], ours);
    await hold(ours, key, { lease: doing === 'holds' ? 3000 : LONG_LEASE, fair: true });

    relays[silent].hold();
    if (doing === 'waits') contend(ours, key, { wait: 30_000 });

    await untilSubscribed(1, ...others);
  });
});

describe('a planned failover in a Cluster', () => {
  it('fails no call under load, there and back', async () => {
    const { cluster, ours, theirs } = await clusterAndApps({ replicas: true });
    const slot = await slotOfLock(cluster, ours, 'hot');
    const load = startLoad([ours, theirs, ours, theirs].map((locks) => ({ locks, keys: ['hot'] })));

    for (let round = 0; round < 2; round++) {
      await load.progress(30);
      const replica = await cluster.replicaOf(await cluster.masterOf(slot));
      await untilServers(async () => {
        // A replica that does not get its votes in time gives up, and one that has won refuses the command.
        await command(replica, 'CLUSTER', 'FAILOVER').catch(() => undefined);
        await sleep(500);
        return (await cluster.masterOf(slot)) === replica;
      });
      await cluster.settled();
    }
    await load.progress(30);

    await load.expectFlawless();
  });
});

describe('a Cluster that is down', () => {
  it('lets an app boot with one warning, and serves its calls once it is up', async () => {
    const cluster = await forThisTest(ClusterTopology.start());
    for (const server of cluster.servers) await cluster.fail(server, 'kill');

    const { locks } = await bootApp({ connection: cluster.connection() });
    await until(() => logged.length > 0);
    expect(logged).toEqual([{ level: 'warn', text: expect.stringContaining('No node of the Redis Cluster answered') }]);
    await unavailableError(locks);
    await expect(locks.list()[Symbol.asyncIterator]().next()).rejects.toMatchObject({ code: 'LOCK_UNAVAILABLE' });

    const early = contend(locks, 'key', { wait: 30_000 });
    for (const server of cluster.servers) await cluster.revive(server);
    await early.entered;
  });

  it('is found through its first address when every node comes back at a new one', async () => {
    const [before, after] = await Promise.all([1, 2].map(() => forThisTest(ClusterTopology.start())));
    const entrance = await forThisTest(Relay.start(before.servers[0].port));
    const connection = new Cluster([{ host: HOST, port: entrance.port }], { lazyConnect: true });
    const { locks } = await bootApp({ connection });
    const fence = await locks.withLock('key', (lock) => lock.fence);

    for (const server of before.servers) await server.kill();
    entrance.target = after.servers[0].port;

    expect(await locks.withLock('key', (lock) => lock.fence)).toBeGreaterThan(fence);
  });
});
