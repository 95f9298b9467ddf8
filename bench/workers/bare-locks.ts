// Three locks of a few lines each. None is fit for use: they never renew, and survive no fault. Each shows what one of this
// library's promises must cost, so that the rest of a gap can be told from it.
import { AsyncLocalStorage } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { LEASE_MS, type Lock } from './lock.js';

/** The same as redis-semaphore's. */
const RETRY_MS = 10;

const COMPARE_AND_DELETE = `if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end`;

const load = (client: Redis, script: string): Promise<string> => client.script('LOAD', script) as Promise<string>;

/** The least that a lock can do: no fencing token and no queue. */
export async function bareSetNx(url: string): Promise<Lock> {
  const client = new Redis(url);
  const release = await load(client, COMPARE_AND_DELETE);
  return {
    async run(key, work) {
      const token = randomUUID();
      while (!(await client.set(key, token, 'PX', LEASE_MS, 'NX'))) await sleep(RETRY_MS);
      try {
        await work();
      } finally {
        await client.evalsha(release, 1, key, token);
      }
    },
  };
}

const TAKE_WITH_FENCE = `
local time = redis.call('TIME')
local fence = time[1] * 1000000 + time[2]
redis.call('SET', KEYS[2], fence, 'GET')
if redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ${LEASE_MS}) then return fence end`;

/** The least that a lock can do if it issues a fencing token, and lets the work find its lock through the async call chain. */
export async function bareFenced(url: string): Promise<Lock> {
  const client = new Redis(url);
  const [take, release] = [await load(client, TAKE_WITH_FENCE), await load(client, COMPARE_AND_DELETE)];
  const chain = new AsyncLocalStorage<unknown>();
  let calls = 0;
  return {
    async run(key, work) {
      const id = `${process.pid} ${++calls}`;
      let fence: unknown;
      while (!(fence = await client.evalsha(take, 2, key, 'mark', id))) await sleep(RETRY_MS);
      try {
        await chain.run(fence, work);
      } finally {
        await client.evalsha(release, 1, key, id);
      }
    },
  };
}

const TAKE_OR_JOIN = `
if redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ${LEASE_MS}) then return 1 end
redis.call('RPUSH', KEYS[2], ARGV[1])`;

const HAND_OVER = `
local id = redis.call('LPOP', KEYS[2])
if not id then return redis.call('DEL', KEYS[1]) end
redis.call('SET', KEYS[1], id, 'PX', ${LEASE_MS})
redis.call('PUBLISH', string.match(id, '^%d+'), id)`;

/** The least that a lock can do if it serves its waiters in order, and a call resolves only once Redis has its release. */
export async function bareHandOver(url: string): Promise<Lock> {
  const [client, subscriber] = [new Redis(url), new Redis(url)];
  const [takeOrJoin, handOver] = [await load(client, TAKE_OR_JOIN), await load(client, HAND_OVER)];
  const waiters = new Map<string, () => void>();
  await subscriber.on('message', (_channel, id) => waiters.get(id)!()).subscribe(String(process.pid));
  let calls = 0;
  return {
    async run(key, work) {
      const id = `${process.pid} ${++calls}`;
      // The message can arrive before the reply.
      const handedOver = new Promise<void>((resolve) => waiters.set(id, resolve));
      if (!(await client.evalsha(takeOrJoin, 2, key, `${key}:queue`, id))) await handedOver;
      waiters.delete(id);
      try {
        await work();
      } finally {
        await client.evalsha(handOver, 2, key, `${key}:queue`);
      }
    },
  };
}
