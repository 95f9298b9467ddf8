// Each library as its users would call it: its own retry delay, a lease of ten seconds, and no limit on the wait.
// A process loads only one, since AsyncLocalStorage slows down every promise in a process that uses it.
import { Redis } from 'ioredis';
import type { Library } from '../workloads.js';
import { bareFenced, bareHandOver, bareSetNx } from './bare-locks.js';
import { LEASE_MS, type Lock, type Work } from './lock.js';

/** Loading Nest takes most of a process's start, and most peers do without it. */
const boot: typeof import('./app.js').boot = async (...args) => (await import('./app.js')).boot(...args);

async function service(
  { LockService, RedisLockModule }: typeof import('nestjs-locked'),
  connection: string,
): Promise<Lock> {
  const app = await boot(RedisLockModule.forRoot({ connection, defaults: { wait: Infinity } }));
  const locks = app.get(LockService);
  return {
    run: (key, work, terms) => locks.withLock(key, work, terms),
    runAll: (keys, work) => locks.withLock(keys, work),
  };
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
  const { Mutex, Semaphore } = await import('redis-semaphore');
  const client = new Redis(url, { enableAutoPipelining });
  const options = { lockTimeout: LEASE_MS, acquireTimeout: Infinity };
  return {
    async run(key, work, terms) {
      const lock = terms?.permits
        ? new Semaphore(client, key, terms.permits, options)
        : new Mutex(client, key, options);
      await lock.acquire();
      try {
        await work();
      } finally {
        await lock.release();
      }
    },
  };
}

/** The two packages have one API. */
type RedlockClass = new (
  clients: Redis[],
  settings: { retryCount: number },
) => {
  using(keys: string[], duration: number, work: Work): Promise<unknown>;
};

function redlock(Redlock: RedlockClass, url: string): Lock {
  const locks = new Redlock([new Redis(url)], { retryCount: -1 });
  return {
    run: (key, work) => locks.using([key], LEASE_MS, work),
    runAll: (keys, work) => locks.using(keys, LEASE_MS, work),
  };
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

export const openLibrary: Record<Library, (url: string) => Promise<Lock>> = {
  'nestjs-locked': async (url) => service(await import('nestjs-locked'), url),
  'nestjs-locked, @Locked': decorator,
  'first release': async (url) => service(await import('nestjs-locked-first-release'), url),
  'redis-semaphore': (url) => redisSemaphore(url, false),
  'redis-semaphore, pipelined': (url) => redisSemaphore(url, true),
  redlock: async (url) => redlock((await import('redlock')).default, url),
  '@sesamecare-oss/redlock': async (url) => redlock((await import('@sesamecare-oss/redlock')).Redlock, url),
  murlock,
  'bare SET NX': bareSetNx,
  'bare fenced lock': bareFenced,
  'bare hand-over': bareHandOver,
};
