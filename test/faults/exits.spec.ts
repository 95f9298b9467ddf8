import { describe, expect, it } from '@jest/globals';
import type { RedisServer } from '../../tools/redis-server.js';
import { forThisTest } from '../support/faults.js';
import { ClusterTopology, SentinelTopology } from '../support/topologies.js';
import { Worker } from '../support/worker.js';

describe.each<[string, () => Promise<SentinelTopology | ClusterTopology>]>([
  ['Sentinel', () => SentinelTopology.start()],
  ['Cluster', () => ClusterTopology.start()],
])('after app.close() on %s', (_, start) => {
  it.each<[string, (server: RedisServer) => unknown]>([
    ['up', () => undefined],
    ['dead', (server) => server.kill()],
    ['frozen', (server) => server.signal('SIGSTOP')],
  ])('the process exits by itself while every server is %s', async (_, fail) => {
    const topology = await forThisTest(start());
    const worker = await Worker.start({ address: topology.address });
    const call = worker.take('key');
    await call.entered;
    for (const server of [...topology.servers, ...('sentinels' in topology ? topology.sentinels : [])]) {
      await fail(server);
    }
    // Long enough, in an outage, for the app to be looking for another server when it closes.
    await worker.take('key', { wait: 700, fair: true }).ended;
    expect(await call.release()).toEqual({ value: 'done' });

    worker.signal('SIGTERM');

    expect(await worker.exited).toEqual({ code: 0, signal: null });
  });
});
