import { join } from 'node:path';
import { describe, expect, it } from '@jest/globals';
import { Cluster, type RedisOptions } from 'ioredis';
import { LockUnavailableError } from 'nestjs-locked';
import { bootApp, connect, startRedis } from '../support/apps.js';
import { forThisTest, keysOn, SLACK, stopwatch } from '../support/faults.js';
import { ClusterTopology, command } from '../support/topologies.js';
import { contend, hold, rejection } from '../support/waiting.js';
import { expectEveryFeatureToWork, expectToWorkOver } from './every-feature.js';

describe("the app's own client", () => {
  it.each<RedisOptions>([
    { lazyConnect: true, enableOfflineQueue: false },
    { stringNumbers: true, protocol: 2 },
    { protocol: 3, replyMapping: 'resp3' },
    { enableAutoPipelining: true, enableReadyCheck: false },
    { keyPrefix: 'shop*[1]:', db: 3 },
  ])('works with %j, and is left as it was', async (options) => {
    const client = connect((await startRedis()).url, options);
    const before = { ...client.options };

    await expectToWorkOver(client);

    expect(client.options).toEqual(before);
    expect(client.status).toBe(options.lazyConnect ? 'wait' : 'ready');
  });

  it('works over a Unix socket', async () => {
    const server = await startRedis({ config: ['port 0', 'unixsocket redis.sock'] });

    await expectToWorkOver({ path: join(server.folder, 'redis.sock') });
  });

  it('lends its keyPrefix and its database to the locks', async () => {
    const server = await startRedis();
    const { locks } = await bootApp({ connection: connect(server.url, { keyPrefix: 'shop:', db: 3 }) });

    await hold(locks, 'key');

    expect(await keysOn(server)).toEqual([]);
    expect(await connect(server.url, { db: 3 }).keys('*:key')).toEqual([expect.stringMatching(/^shop:lock:\{/)]);
  });

  it('works while the app has it subscribed or blocked', async () => {
    const { url } = await startRedis();
    const [subscribed, blocked] = [connect(url, { protocol: 2 }), connect(url)];
    await subscribed.subscribe('news');
    const job = blocked.blpop('jobs', 0);

    const [ours, theirs] = await Promise.all([bootApp({ connection: subscribed }), bootApp({ connection: blocked })]);
    await expectEveryFeatureToWork(ours.locks, theirs.locks);

    await connect(url).rpush('jobs', 'first');
    expect(await job).toEqual(['jobs', 'first']);
  });

  it.each<[string, RedisOptions]>([
    ['retries for ever', { maxRetriesPerRequest: null }],
    ['never reconnects', { retryStrategy: () => null, maxRetriesPerRequest: 0 }],
    ['reconnects after a minute', { retryStrategy: () => 60_000 }],
    ['neither sends nor subscribes again', { autoResendUnfulfilledCommands: false, autoResubscribe: false }],
  ])('does not change how an outage ends if it %s', async (_, options) => {
    const server = await startRedis();
    const client = connect(server.url, options).on('error', () => undefined);
    const [ours, theirs] = await Promise.all([bootApp({ connection: client }), bootApp({ connection: client })]);
    await ours.locks.withLock('key', () => undefined);

    await server.kill();
    const elapsed = stopwatch();
    expect(await rejection(contend(ours.locks, 'key', { wait: 200 }).entered)).toBeInstanceOf(LockUnavailableError);
    expect(elapsed()).toBeLessThan(1200 + SLACK);

    await server.restart();
    await theirs.locks.withLock('connected-again', () => undefined);
    await expectEveryFeatureToWork(ours.locks, theirs.locks);
  });

  it('works as a Cluster that reads from replicas, has a keyPrefix, and reaches its nodes through natMap', async () => {
    const topology = await forThisTest(ClusterTopology.start({ replicas: true }));
    const { address, relays } = await topology.relayed();
    if (!('nodes' in address)) throw new Error('A Cluster has nodes.');
    const options = { scaleReads: 'slave', keyPrefix: 'shop:', enableAutoPipelining: true } as const;
    const client = new Cluster(address.nodes, { ...address.cluster, ...options, lazyConnect: true });
    const { locks } = await bootApp({ connection: client });

    await expectToWorkOver(client);

    expect(await command(await topology.master(), 'KEYS', 'lock:*')).toEqual([]);
    for (const relay of relays) relay.refuse();
    expect(await locks.health()).toMatchObject({ available: false });
  });
});
