import { HttpException, HttpStatus, Injectable } from '@nestjs/common';
import { Redis } from 'ioredis';
import { Locked } from 'nestjs-locked';
import { simulateWork } from '../../strategies/work.js';

const counter = (key: string): string => `sample:quota:${key}`;
const usedUp = (): Error => new HttpException('The quota is used up', HttpStatus.TOO_MANY_REQUESTS);

@Injectable()
export class QuotaService {
  constructor(private readonly redis: Redis) {}

  async count(key: string): Promise<number> {
    return Number(await this.redis.get(counter(key)));
  }

  async take(key: string, limit: number, step: number): Promise<number> {
    if ((await this.count(key)) + step > limit) throw usedUp();
    await simulateWork();
    return this.redis.incrby(counter(key), step);
  }

  @Locked('quota:<key>')
  async takeLocked(key: string, limit: number, step: number): Promise<number> {
    return this.take(key, limit, step);
  }

  // When the check and the write fit in one script, nobody needs to wait.
  async takeAtomically(key: string, limit: number, step: number): Promise<number> {
    const script = `
      local count = redis.call('GET', KEYS[1]) or 0
      if count + ARGV[2] > tonumber(ARGV[1]) then return nil end
      return redis.call('INCRBY', KEYS[1], ARGV[2])`;
    const count = await this.redis.eval(script, 1, counter(key), limit, step);
    if (count === null) throw usedUp();
    await simulateWork();
    return Number(count);
  }
}
