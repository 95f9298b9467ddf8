import { describe, expect, it } from '@jest/globals';
import { bootApp, logged } from '../support/apps.js';
import {
  expectMessagesToReach,
  forThisTest,
  holdersKeyOn,
  LONG_LEASE,
  unavailableError,
  untilSubscribed,
} from '../support/faults.js';
import { Relay } from '../support/relay.js';
import { command, SentinelTopology } from '../support/topologies.js';
import { HOST, untilServers } from '../support/topology.js';
import { contend, hold, until, untilWaiting } from '../support/waiting.js';

/** The old master stays up, and takes writes for ten seconds more. */
async function switchMaster(topology: SentinelTopology): Promise<void> {
  await command(topology.sentinels[0], 'SENTINEL', 'FAILOVER', topology.address.redis.name);
  await untilServers(async () => (await topology.master()) === topology.servers[1]);
}

describe('behind Sentinel', () => {
  it('a planned failover takes holder and waiter along, though their options do not ask to detect one', async () => {
    const topology = await forThisTest(SentinelTopology.start());
    const [old, promoted] = topology.servers;
    const { name, sentinels } = topology.address.redis;
    const boot = async () => (await bootApp({ connection: { name, sentinels } })).locks;
    const [ours, theirs] = await Promise.all([boot(), boot()]);
    const holder = await hold(ours, 'key', { lease: LONG_LEASE });
    const waiter = contend(theirs, 'key', { wait: 30_000 });
    await untilWaiting(ours, 'key', 1);

    await switchMaster(topology);
    await untilSubscribed(2, promoted);

    expect(waiter.lock).toBeUndefined();
    expect(await holder.release()).toBe('done');
    expect((await waiter.entered).fence).toBeGreaterThan(holder.lock.fence);
    expect(await ours.withLock('later', () => holdersKeyOn(old, 'later'))).toBeUndefined();
    await expectMessagesToReach(ours, theirs, 'later');
  });

  it('a failover that is announced while the app is asking for the master does not end its connection', async () => {
    const topology = await forThisTest(SentinelTopology.start());
    const sentinel = await forThisTest(Relay.start(topology.sentinels[0].port));
    const connection = {
      name: topology.address.redis.name,
      sentinels: [{ host: HOST, port: sentinel.port }],
      updateSentinels: false,
      sentinelCommandTimeout: 30_000,
    };
    const { locks } = await bootApp({ connection });
    await until(() => [...sentinel.links].some((link) => link.subscriber));

    const asking = sentinel.onRequest('get-master-addr-by-name', (link) => link.hold('requests'));
    await command(topology.servers[0], 'CLIENT', 'KILL', 'TYPE', 'normal');
    await asking;
    await switchMaster(topology);
    sentinel.heal();

    expect(await locks.withLock('key', () => holdersKeyOn(topology.servers[1], 'key'))).toBeDefined();
  });

  it('a frozen sentinel is passed over, and locks outlive all the sentinels', async () => {
    const topology = await forThisTest(SentinelTopology.start());
    topology.sentinels[0].signal('SIGSTOP');
    const { locks } = await bootApp({ connection: topology.connection() });
    const holder = await hold(locks, 'key');

    for (const sentinel of topology.sentinels) await sentinel.kill();

    expect(await holder.release()).toBe('done');
    expect(await locks.withLock('key', (lock) => lock.fence)).toBeGreaterThan(holder.lock.fence);
  });

  it('a master name that no sentinel knows is explained by the warning and the error', async () => {
    const topology = await forThisTest(SentinelTopology.start());

    const { locks } = await bootApp({ connection: { ...topology.address.redis, name: 'misspelt' } });

    expect(String((await unavailableError(locks)).cause)).toContain('No such master');
    expect(logged[0]).toEqual({ level: 'warn', text: expect.stringContaining('No such master') });
  });
});
