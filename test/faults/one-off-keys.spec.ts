import { expect, it } from '@jest/globals';
import { bootApp, startRedis } from '../support/apps.js';
import { addressOf, keysOn } from '../support/faults.js';
import { command } from '../support/topologies.js';
import { Worker } from '../support/worker.js';

const KEYS = 1_000_000;

it('a million one-off keys leave nothing behind in Redis or the heap, and fences still rise', async () => {
  const server = await startRedis();
  const worker = await Worker.start({ address: addressOf(server) });
  const { locks } = await bootApp({ connection: server.url });
  const fence = () => locks.withLock('recurring', (lock) => lock.fence);
  const redisBytes = async () => Number(/used_memory:(\d+)/.exec(await command(server, 'INFO', 'memory'))?.[1]);

  const heapBefore = await worker.churn(20_000);
  const redisBefore = await redisBytes();
  const fenceBefore = await fence();

  const heapAfter = await worker.churn(KEYS);

  // One pointer for each key would be eight bytes.
  expect((heapAfter - heapBefore) / KEYS).toBeLessThan(4);
  expect(((await redisBytes()) - redisBefore) / KEYS).toBeLessThan(4);
  expect(await keysOn(server)).toEqual([]);
  expect(await command<number>(server, 'DBSIZE')).toBeLessThanOrEqual(1024);
  expect(await fence()).toBeGreaterThan(fenceBefore);
}, 300_000);
