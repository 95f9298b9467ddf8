import { readFileSync } from 'node:fs';
import { inspect } from 'node:util';
import { describe, expect, it } from '@jest/globals';
import { Cluster } from 'ioredis';
import type { RedisServer } from '../../tools/redis-server.js';
import { bootApp, logged, startRedis } from '../support/apps.js';
import { forThisTest, keysOn, unavailableError } from '../support/faults.js';
import { ClusterTopology, command, ReplicatedTopology, SentinelTopology } from '../support/topologies.js';
import { HOST } from '../support/topology.js';
import { contend, hold, rejection, until, untilWaiting } from '../support/waiting.js';
import { expectToWorkOver } from './every-feature.js';

// The rules are read from the docs, so those must change if the library comes to need another.
const RULES = /^ACL SETUSER locks on >PASSWORD (.*)/m.exec(readFileSync('docs/guarantees.md', 'utf8'))![1].split(' ');
const COMMANDS = RULES.filter((rule) => rule.startsWith('+')).map((rule) => rule.slice(1));

const LOGIN = { username: 'locks', password: 'sesame-42' };

async function addUser(servers: RedisServer[], ...changes: string[]): Promise<void> {
  const rules = ['on', `>${LOGIN.password}`, ...RULES, ...changes];
  for (const server of servers) await command(server, 'ACL', 'SETUSER', LOGIN.username, ...rules);
}

async function serverWithUser(...changes: string[]) {
  const server = await startRedis();
  await addUser([server], ...changes);
  return { server, url: `redis://${LOGIN.username}:${LOGIN.password}@${HOST}:${server.port}` };
}

/** What the servers have refused, apart from the CLIENT commands with which ioredis introduces itself. */
async function denials(servers: RedisServer[]): Promise<string[]> {
  const logs = await Promise.all(servers.map((server) => command<string[][]>(server, 'ACL', 'LOG', 100)));
  const objects = logs.flat().map((entry) => entry[entry.indexOf('object') + 1]);
  return objects.filter((object) => !object.startsWith('client'));
}

describe('an ACL user with the documented rules', () => {
  it('can do everything, is denied nothing, and uses every command that it is allowed', async () => {
    const { server, url } = await serverWithUser();

    await expectToWorkOver(url);

    expect(await denials([server])).toEqual([]);
    const statistics = await command(server, 'INFO', 'commandstats');
    expect(COMMANDS.filter((name) => !statistics.includes(`cmdstat_${name}:`))).toEqual([]);
  });

  it('needs +select as well for a database other than 0', async () => {
    const { server, url } = await serverWithUser('+select');

    await expectToWorkOver(`${url}/3`);

    expect(await denials([server])).toEqual([]);
  });

  it('needs +wait as well with replicas', async () => {
    const { servers } = await forThisTest(ReplicatedTopology.start());
    const connection = { host: HOST, port: servers[0].port, ...LOGIN };
    await addUser(servers);
    const { locks } = await bootApp({ connection, replicas: 1 });
    expect(String((await unavailableError(locks)).cause)).toMatch(/NOPERM.*'wait'/);

    await addUser(servers, '+wait');

    await expectToWorkOver(connection, { replicas: 1 });
  });

  it('needs +cluster|slots as well on a Cluster', async () => {
    const { servers } = await forThisTest(ClusterTopology.start());
    const connection = new Cluster([{ host: HOST, port: servers[0].port }], { lazyConnect: true, redisOptions: LOGIN });
    await addUser(servers);
    const { locks, close } = await bootApp({ connection });
    expect(String((await unavailableError(locks)).cause)).toMatch(/NOPERM.*'cluster/);
    await close();

    await addUser(servers, '+cluster|slots');
    for (const server of servers) await command(server, 'ACL', 'LOG', 'RESET');

    await expectToWorkOver(connection);
    expect(await denials(servers)).toEqual([]);
  });

  it('is told of a wrong password on a Cluster', async () => {
    const server = await startRedis({ config: ['cluster-enabled yes', 'requirepass right'] });
    const options = { lazyConnect: true, redisOptions: { password: 'wrong' } };
    const { locks } = await bootApp({ connection: new Cluster([{ host: HOST, port: server.port }], options) });

    expect((await unavailableError(locks)).message).toMatch(/WRONGPASS|NOAUTH/);
  });

  it('needs nothing more behind Sentinel', async () => {
    const topology = await forThisTest(SentinelTopology.start());
    await addUser(topology.servers);

    await expectToWorkOver({ ...topology.address.redis, ...LOGIN });

    expect(await denials(topology.servers)).toEqual([]);
  });
});

describe('a user who lacks something', () => {
  it.each([
    { change: '-@scripting', named: /NOPERM.*'eval/ },
    { change: 'resetkeys', named: /NOPERM.*key/ },
    { change: '-set', named: /can't run this command|'set'/ },
    { change: 'off', named: /WRONGPASS/ },
  ])('($change) is refused without waiting, by an error that says so', async ({ change, named }) => {
    const { server, url } = await serverWithUser(change);
    const { locks } = await bootApp({ connection: url });

    const error = await rejection(contend(locks, 'key', { wait: Infinity }).entered);

    expect(error).toMatchObject({ code: 'LOCK_UNAVAILABLE', message: expect.stringMatching(/NOPERM|WRONGPASS/) });
    expect(String(error.cause)).toMatch(named);
    expect(inspect([error, logged], { depth: null })).not.toContain(LOGIN.password);
    expect(await keysOn(server)).toEqual([]);
  });

  it('(a password) is refused without waiting too', async () => {
    const server = await startRedis({ config: [`requirepass ${LOGIN.password}`] });
    const { locks } = await bootApp({ connection: server.url });

    expect((await rejection(contend(locks, 'key', { wait: Infinity }).entered)).message).toContain('NOAUTH');
  });

  it.each([
    { change: 'resetchannels', warnings: [expect.stringMatching(/subscribe to lock:wake:.*NOPERM/)] },
    { change: '-publish', warnings: [expect.stringContaining('PUBLISH')] },
    { change: '-info', warnings: [] },
  ])('($change) can still lock and wait', async ({ change, warnings }) => {
    const { locks } = await bootApp({ connection: (await serverWithUser(change)).url });
    const holder = await hold(locks, 'key');
    const waiter = contend(locks, 'key', { fair: true });
    await untilWaiting(locks, 'key', 1);

    expect(await holder.release()).toBe('done');

    expect((await waiter.entered).fence).toBeGreaterThan(holder.lock.fence);
    expect(logged.map(({ text }) => text)).toEqual(warnings);
  });

  it('(+select) is refused, and does not lock in database 0 while others lock in theirs', async () => {
    const { server, url } = await serverWithUser();
    const { locks } = await bootApp({ connection: `${url}/3` });

    expect(String((await unavailableError(locks)).cause)).toMatch(/NOPERM.*'select'/);
    expect(await command(server, 'DBSIZE')).toBe(0);

    await addUser([server], '+select');
    await until(async () => (await locks.health()).available);
  });
});
