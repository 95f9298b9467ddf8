// A small exclusive lock that can be given a known flaw, to prove that a run catches it. It shares only the error
// classes with the library, so no change there can hide the flaw.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis, type RedisOptions } from 'ioredis';
import { type HeldLock, LockBusyError, LockLostError, type LossReason } from 'nestjs-locked';
import { now } from '../history/events.js';
import type { Locks, Options } from './caller.js';

export type Flaw = 'none' | 'no-owner-check' | 'no-deadline';

const ACQUIRE = `return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) and redis.call('INCR', KEYS[2])`;
const RENEW = `return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('PEXPIRE', KEYS[1], ARGV[2])`;
const RELEASE = `return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1])`;
const FENCES = 'toy:{0}:mark';

function unsupported(): never {
  throw new Error('The toy lock only has withLock, on one key.');
}

export class ToyLock implements Locks {
  readonly acquire = unsupported;
  readonly extend = unsupported;
  readonly resume = unsupported;
  readonly currentLock = unsupported;
  private readonly redis: Redis;

  constructor(
    connection: RedisOptions,
    private readonly flaw: Flaw,
  ) {
    this.redis = new Redis(connection);
  }

  async withLock([key]: string[], work: (lock: HeldLock) => Promise<unknown>, { wait, lease }: Options): Promise<void> {
    const owner = randomUUID();
    const giveUpAt = now() + wait;
    let confirmedAt = now();
    let fence: unknown;
    while (!(fence = await this.redis.eval(ACQUIRE, 2, key, FENCES, owner, lease))) {
      if (now() >= giveUpAt) throw new LockBusyError(key);
      await sleep(10);
      confirmedAt = now();
    }

    const controller = new AbortController();
    const lose = (reason: LossReason): void => controller.abort(new LockLostError(key, reason));
    const assertHeld = (): void => {
      if (this.flaw !== 'no-deadline' && now() > confirmedAt + lease * 0.9) lose('expired');
      controller.signal.throwIfAborted();
    };
    const renew = async (sentAt: number): Promise<void> => {
      if (await this.redis.eval(RENEW, 1, key, owner, lease)) confirmedAt = sentAt;
      else lose('gone');
    };
    const watchdog = setInterval(() => void renew(now()), lease / 3);
    try {
      await work({ key, fence: fence as number, signal: controller.signal, assertHeld });
      assertHeld();
    } finally {
      clearInterval(watchdog);
      await (this.flaw === 'no-owner-check' ? this.redis.del(key) : this.redis.eval(RELEASE, 1, key, owner));
    }
  }

  async close(): Promise<void> {
    await this.redis.quit();
  }
}
