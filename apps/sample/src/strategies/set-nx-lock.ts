import { randomUUID } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import { ConflictException, Injectable } from '@nestjs/common';
import { Redis } from 'ioredis';
import { SHORT_LEASE } from './durations.js';

const WAIT = 10_000;
const RETRY_DELAY = 20;
const DELETE_IF_MINE = `if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end`;

/** The lock that most tutorials teach, done properly: a token, an expiry, and a release that checks the token. */
@Injectable()
export class SetNxLock {
  constructor(private readonly redis: Redis) {}

  async run<T>(name: string, work: () => Promise<T>): Promise<T> {
    const [key, token] = [`sample:set-nx:${name}`, randomUUID()];
    const deadline = performance.now() + WAIT;
    // The key expires on time, whether or not the work is done.
    while (!(await this.redis.set(key, token, 'PX', SHORT_LEASE, 'NX'))) {
      if (performance.now() > deadline) throw new ConflictException('Busy');
      await setTimeout(RETRY_DELAY);
    }
    try {
      return await work();
    } finally {
      await this.redis.eval(DELETE_IF_MINE, 1, key, token);
    }
  }
}
