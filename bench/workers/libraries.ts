// Each library as its users would call it: its own retry delay, a lease of ten seconds, and no limit on the wait.
// A process loads only one, since AsyncLocalStorage slows down every promise in a process that uses it.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import type { Library } from '../workloads.js';
import { boot } from './app.js';

const LEASE_MS = 10_000;

type Work = () => Promise<void>;

export interface Lock {
  run(key: string, work: Work): Promise<unknown>;
  /** Shortens the retry delay, so that a round that would take minutes can end. */
  hurry?(on: boolean): void;
}

async function service(connection: string, fair: boolean): Promise<Lock> {
  const { LockService, RedisLockModule } = await import('nestjs-locked');
  const app = await boot(RedisLockModule.forRoot({ connection, defaults: { wait: Infinity, fair } }));
  const locks = app.get(LockService);
  return { run: (key, work) => locks.withLock(key, work) };
}

async function decorator(connection: string): Promise<Lock> {
  const { Locked, RedisLockModule } = await import('nestjs-locked');
  class Guarded {
    @Locked('<key>')
    run(key: string, work: Work): Promise<void> {
      return work();
    }
  }
  return (await boot(RedisLockModule.forRoot({ connection, defaults: { wait: Infinity } }), Guarded)).get(Guarded);
}

async function redisSemaphore(url: string, enableAutoPipelining: boolean): Promise<Lock> {
  const { Mutex } = await import('redis-semaphore');
  const client = new Redis(url, { enableAutoPipelining });
  return {
    async run(key, work) {
      const mutex = new Mutex(client, key, { lockTimeout: LEASE_MS, acquireTimeout: Infinity });
      await mutex.acquire();
      try {
        await work();
      } finally {
        await mutex.release();
      }
    },
  };
}

async function redlock(url: string): Promise<Lock> {
  const { default: Redlock } = await import('redlock');
  const locks = new Redlock([new Redis(url)], { retryCount: -1 });
  return { run: (key, work) => locks.using([key], LEASE_MS, work) };
}

/** It has no default retry delay. Its README uses one second throughout. */
async function murlock(url: string): Promise<Lock> {
  const { MurLockModule, MurLockService } = await import('murlock');
  const options = { redisOptions: { url }, wait: 1000, maxAttempts: 1, blocking: true, logLevel: 'error' as const };
  const locks = (await boot(MurLockModule.forRoot(options))).get(MurLockService);
  return {
    run: (key, work) => locks.runWithLock(key, LEASE_MS, work),
    hurry: (on) => (options.wait = on ? 1 : 1000),
  };
}

/** The least that a lock can do: no renewal, no fence, no queue. It retries as often as redis-semaphore. */
async function bare(url: string): Promise<Lock> {
  const client = new Redis(url);
  const script = `if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end`;
  const compareAndDelete = (await client.script('LOAD', script)) as string;
  return {
    async run(key, work) {
      const token = randomUUID();
      while (!(await client.set(key, token, 'PX', LEASE_MS, 'NX'))) await sleep(10);
      try {
        await work();
      } finally {
        await client.evalsha(compareAndDelete, 1, key, token);
      }
    },
  };
}

export const openLibrary: Record<Library, (url: string) => Promise<Lock>> = {
  'nestjs-locked': (url) => service(url, false),
  'nestjs-locked, @Locked': decorator,
  'nestjs-locked, fair': (url) => service(url, true),
  'redis-semaphore': (url) => redisSemaphore(url, false),
  'redis-semaphore, pipelined': (url) => redisSemaphore(url, true),
  redlock,
  murlock,
  'bare SET NX': bare,
};
