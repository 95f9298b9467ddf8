import { describe, expect, it } from '@jest/globals';
import { createLocks } from 'nestjs-locked';
import { afterTest, bootApp, logged, startRedis } from '../support/apps.js';
import { bootBehindRelay, forThisTest, keysOn, LONG_LEASE } from '../support/faults.js';
import { ClusterTopology, command, ReplicatedTopology } from '../support/topologies.js';
import { gate, until, untilWaiting } from '../support/waiting.js';

const ONCE = { once: true };
const never = () => Promise.reject(new Error('It ran a second time.'));
const doubts = () => logged.filter(({ text }) => text.includes('a repeat may run'));

describe('a stored result', () => {
  it('costs a crowd of repeats one command, and is one key that expires', async () => {
    const server = await startRedis();
    const { locks } = await bootApp({ connection: server.url });
    await locks.withLock('k', () => ({ id: 7 }), ONCE);
    await command(server, 'CONFIG', 'RESETSTAT');
    await Promise.all(Array.from({ length: 100 }, () => locks.withLock('k', never, ONCE)));
    await locks.inspect('k');
    expect(await command(server, 'INFO', 'commandstats')).toMatch(/cmdstat_evalsha:calls=2,/);

    const names = await keysOn(server);
    expect(names).toEqual([expect.stringMatching(/^lock:\{\d+}:result:k$/)]);
    expect(await command(server, 'GET', names[0])).toMatch(/^1 \d{16} [\w-]{43} plain \{"id":7}$/);
    expect(Math.round((await command<number>(server, 'TTL', names[0])) / 3600)).toBe(24);
  });

  it('costs the call that runs four commands', async () => {
    const server = await startRedis();
    const { locks } = await bootApp({ connection: server.url });
    await locks.withLock('warm-up', () => 1, ONCE);
    await command(server, 'CONFIG', 'RESETSTAT');
    await locks.withLock('k', () => 1, ONCE);
    expect(await command(server, 'INFO', 'commandstats')).toMatch(/cmdstat_evalsha:calls=4,/);
  });

  it.each(['requests', 'replies'] as const)('survives the loss of its %s', async (direction) => {
    const { locks, relay } = await bootBehindRelay(await startRedis());
    const lost = relay.onRequest('store ', async (link) => {
      link.drop(direction);
      if (direction === 'replies') await link.nextReply();
      link.cut();
    });
    expect(await locks.withLock('k', () => 1, ONCE)).toBe(1);
    await lost;
    expect(await locks.withLock('k', never, ONCE)).toBe(1);
  });

  it('reaches a waiter that hears no message and gets no turn', async () => {
    const server = await startRedis();
    await command(server, 'ACL', 'SETUSER', 'default', '-publish');
    const [one, two] = await Promise.all([1, 2].map(() => bootApp({ connection: server.url })));
    const [started, end] = [gate(), gate()];
    const first = one.locks.withLock('k', () => (started.open(), end.opened.then(() => 1)), {
      ...ONCE,
      minHold: LONG_LEASE,
    });
    await started.opened;
    const waiter = two.locks.withLock('k', never, { ...ONCE, wait: Infinity });
    await untilWaiting(one.locks, 'k', 1);
    end.open();
    expect(await Promise.all([first, waiter])).toEqual([1, 1]);
  });

  it('is taken by a Redis that has filled up under the method', async () => {
    const server = await startRedis();
    const { locks } = await bootApp({ connection: server.url });
    await locks.withLock('k', () => command(server, 'CONFIG', 'SET', 'maxmemory', '1'), ONCE);
    expect(await locks.withLock('k', never, ONCE)).toBe('OK');
  });

  it.each([0, 2000])(
    'is replayed by a full Redis to the first call of a new process, with a wait of %i',
    async (wait) => {
      const server = await startRedis();
      await (await bootApp({ connection: server.url })).locks.withLock('k', () => 1, ONCE);
      await command(server, 'CONFIG', 'SET', 'maxmemory', '1');
      // It connects at its first call, so that call's first reading fails, and Redis would refuse it the lock.
      const locks = createLocks({ connection: server.url });
      afterTest(() => locks.close());
      expect(await locks.withLock('k', never, { ...ONCE, wait })).toBe(1);
    },
  );

  it('is on the replica when its call returns, or else the log says that a repeat may run', async () => {
    const topology = await forThisTest(ReplicatedTopology.start());
    const replica = topology.servers[1];
    const { locks } = await bootApp({ connection: topology.connection(), replicas: 1 });
    await locks.withLock('k', () => 1, ONCE);
    const isCopied = (await keysOn(replica)).some((name) => name.endsWith('result:k'));
    expect(isCopied || doubts().length > 0).toBe(true);
    logged.length = 0;
    expect(await locks.withLock('late', () => topology.fail(replica, 'kill').then(() => 2), ONCE)).toBe(2);
    await until(() => doubts().length === 1);
  });

  it('lives beside its lock on a Cluster', async () => {
    const cluster = await forThisTest(ClusterTopology.start());
    const { locks } = await bootApp({ connection: cluster.connection() });
    const keys = Array.from({ length: 30 }, (_, index) => `{${index}}`);
    await Promise.all(keys.map((key) => locks.withLock(key, () => key, ONCE)));
    expect(await Promise.all(keys.map((key) => locks.withLock(key, never, ONCE)))).toEqual(keys);
    expect(await locks.forget(keys[0])).toBe(true);
  });
});
