import { inspect } from 'node:util';
import { describe, expect, it } from '@jest/globals';
import { Cluster } from 'ioredis';
import type { LockService } from 'nestjs-locked';
import type { RedisServer } from '../../tools/redis-server.js';
import { bootApp, connect, logged, startRedis } from '../support/apps.js';
import { expectMessagesToReach, forThisTest, unavailableError, untilSubscribed } from '../support/faults.js';
import { redisWithout } from '../support/stand-ins.js';
import { ClusterTopology, command, SentinelTopology, SingleTopology } from '../support/topologies.js';
import { HOST } from '../support/topology.js';
import { hold, sleep, until } from '../support/waiting.js';

const username = 'app';

/** Makes `password` the user's only one, and ends its connections, as a token's expiry does. */
async function rotate(servers: RedisServer[], password: string): Promise<void> {
  for (const server of servers)
    await command(server, 'ACL', 'SETUSER', username, 'reset', 'on', `>${password}`, '~*', '&*', '+@all');
  for (const server of servers) await command(server, 'CLIENT', 'KILL', 'USER', username);
}

async function expectToOutlast(locks: LockService, rotation: () => Promise<void>): Promise<void> {
  const holder = await hold(locks, 'key', { lease: 2000 });
  await rotation();
  await sleep(2200);
  expect(await holder.release()).toBe('done');
  expect(await locks.health()).toEqual({ available: true });
}

describe('a password that rotates', () => {
  it.each([
    ['one server', () => SingleTopology.start()],
    ['Sentinel', () => SentinelTopology.start()],
    ['a Cluster', () => ClusterTopology.start()],
  ])('comes from "credentials" on %s, and costs no lock and no message', async (_, start) => {
    const topology = await forThisTest<SingleTopology | SentinelTopology | ClusterTopology>(start());
    let password = 'first';
    await rotate(topology.servers, password);
    const { locks } = await bootApp({
      connection: topology.connection(),
      credentials: async () => ({ username, password }),
    });

    await expectToOutlast(locks, () => rotate(topology.servers, (password = 'second')));

    await untilSubscribed(1, ...topology.servers);
    await expectMessagesToReach(locks, locks, 'other');
    expect(await command(await topology.master(), 'CLIENT', 'LIST')).toContain(`user=${username}`);
  });

  it('costs no lock if the new one comes a moment late, and keeps the user of the URL', async () => {
    const server = await startRedis();
    let password = 'first';
    await rotate([server], password);
    const connection = `redis://${username}@${HOST}:${server.port}`;
    const { locks } = await bootApp({ connection, credentials: () => ({ password }) });

    await expectToOutlast(locks, async () => {
      await rotate([server], 'second');
      await sleep(800);
      password = 'second';
    });
  });

  it("is read again from the app's own client", async () => {
    const server = await startRedis();
    await rotate([server], 'first');
    const client = connect(server.url, { username, password: 'first', lazyConnect: true });

    await expectToOutlast((await bootApp({ connection: client })).locks, () =>
      rotate([server], (client.options.password = 'second')),
    );
  });

  it("is read again from the app's own Cluster", async () => {
    const { servers } = await forThisTest(ClusterTopology.start());
    await rotate(servers, 'first');
    const client = new Cluster([{ host: HOST, port: servers[0].port }], {
      lazyConnect: true,
      redisOptions: { username, password: 'first' },
    });

    await expectToOutlast((await bootApp({ connection: client })).locks, () =>
      rotate(servers, (client.options.redisOptions!.password = 'second')),
    );
  });
});

describe('a "credentials" function', () => {
  it.each<[string, () => any, string]>([
    ['throws', () => JSON.parse('the vault is sealed'), 'JSON'],
    ['rejects', () => Promise.reject(new Error('the vault is sealed')), 'the vault is sealed'],
    ['hangs', () => new Promise(() => {}), 'did not answer'],
    ['gives no password', () => ({ token: 'right' }), 'must give { password }'],
  ])('that %s is an outage with that cause, and is asked again', async (_, broken, cause) => {
    const server = await startRedis({ config: ['requirepass right'] });
    let credentials = broken;
    const { locks } = await bootApp({ connection: server.url, credentials: () => credentials() });
    await until(() => logged.length > 0);

    const error = await unavailableError(locks);
    expect(error.message).toContain('"credentials"');
    expect(String(error.cause)).toContain(cause);

    credentials = () => ({ password: 'right' });
    expect(await locks.withLock('key', () => 'entered', { wait: 20_000 })).toBe('entered');
  });

  it('is called for each attempt to connect while Redis is down', async () => {
    const server = await startRedis({ config: ['requirepass right'] });
    let calls = 0;
    const { locks } = await bootApp({ connection: server.url, credentials: () => (calls++, { password: 'right' }) });
    await locks.withLock('key', () => undefined);
    expect(calls).toBeLessThanOrEqual(2);

    await server.kill();

    await until(() => calls > 10);
  });
});

describe('a secret', () => {
  const SECRET = 'hunter2'.repeat(40);

  it.each<[string, (url: string) => object]>([
    ['a URL', (url) => ({ connection: url.replace('//', `//:${SECRET}@`) })],
    ['options', (url) => ({ connection: { url, password: SECRET } })],
    ["the app's client", (url) => ({ connection: connect(url, { password: SECRET, lazyConnect: true }) })],
    ['"credentials"', (url) => ({ connection: url, credentials: () => ({ password: SECRET }) })],
  ])('in %s shows nowhere, whether it is right, wrong or repeated by the server', async (_, optionsFor) => {
    const right = await startRedis({ config: [`requirepass ${SECRET}`] });
    const wrong = await startRedis({ config: ['requirepass another'] });
    const [echoing] = (await forThisTest(redisWithout('AUTH'))).servers;

    const available = [];
    for (const { url } of [right, wrong, echoing]) {
      const { locks } = await bootApp(optionsFor(url) as { connection: string });
      const outcome = await locks.withLock('key', () => 'entered', { wait: 100 }).catch((error: unknown) => error);
      const health = await locks.health();
      available.push(health.available);
      expect(inspect([locks, outcome, health, logged], { depth: null, showHidden: true })).not.toContain('hunter2');
    }

    expect(available).toEqual([true, false, false]);
  });
});
