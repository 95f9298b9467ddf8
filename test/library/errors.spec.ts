import { inspect } from 'node:util';
import { describe, expect, it } from '@jest/globals';
import { Catch, Controller, Get, HttpException, Param } from '@nestjs/common';
import { APP_FILTER } from '@nestjs/core';
import { currentLock, Locked, LockError, LockService } from 'nestjs-locked';
import { LockBusyError, LockKeyError, LockLostError, LockUnavailableError, LockUsageError } from 'nestjs-locked';
import { afterTest, bootHttpApp, connect, logged, PLATFORMS, type Platform, useRedis } from '../support/apps.js';
import { aborted, hold, rejection } from '../support/waiting.js';
import { together } from './probes.js';

const redis = useRedis();
const SECRET = 'card-4242';

/** Makes Redis refuse every write until the test ends. */
async function refuseWrites(): Promise<void> {
  const admin = connect(redis.url);
  await admin.config('SET', 'min-replicas-to-write', '1');
  afterTest(() => admin.config('SET', 'min-replicas-to-write', '0'));
}

@Controller()
class Failing {
  constructor(private readonly locks: LockService) {}

  @Get(':how')
  fail(@Param('how') how: string) {
    return this[how](SECRET);
  }

  @Locked('<key>', { wait: 0 })
  async attempt(key: unknown) {
    return key;
  }

  async busy(key: string) {
    await using _handle = await this.locks.acquire(key);
    await this.attempt(key);
  }

  async unavailable(key: string) {
    await refuseWrites();
    await this.locks.withLock(key, () => {}, { wait: 0, onBusy: 'skip' });
  }

  @Locked('<key>')
  async lost(key: string) {
    await this.locks.forceRelease(key);
    await aborted(currentLock().signal);
    return key;
  }

  oversized(key: string) {
    return this.attempt(key.repeat(200));
  }

  @Locked('<key>', { mode: 'shared' })
  async upgrade(key: string) {
    await this.attempt(key);
  }
}

@Catch()
class CatchAll {
  catch(error, host) {
    const known = error instanceof HttpException;
    const response = host.switchToHttp().getResponse();
    response.status(known ? error.getStatus() : 599).send(known ? error.getResponse() : {});
  }
}

async function boot(platform: Platform = 'express', providers: any[] = []) {
  const booted = await bootHttpApp({ connection: redis.url }, { controllers: [Failing], providers }, platform);
  return { ...booted, failing: booted.app.get(Failing) };
}

describe.each([
  { how: 'busy', type: LockBusyError, code: 'LOCK_BUSY', status: 409, key: SECRET, lines: 0 },
  { how: 'unavailable', type: LockUnavailableError, code: 'LOCK_UNAVAILABLE', status: 503, key: SECRET, lines: 1 },
  { how: 'lost', type: LockLostError, code: 'LOCK_LOST', status: 500, key: SECRET, lines: 1 },
  { how: 'oversized', type: LockKeyError, code: 'LOCK_KEY', status: 500, key: undefined, lines: 1 },
  { how: 'upgrade', type: LockUsageError, code: 'LOCK_USAGE', status: 500, key: SECRET, lines: 1 },
])('$code', ({ how, type, code, status, key, lines }) => {
  it(`has its class and key, keeps the key out of its message, and is logged ${lines} time(s)`, async () => {
    const { failing } = await boot();
    const error = await rejection(failing.fail(how));
    for (const ancestor of [type, LockError, HttpException]) expect(error).toBeInstanceOf(ancestor);
    expect(error).toMatchObject({ name: type.name, code, ...(key && { key }) });
    expect(error.message).not.toContain(SECRET);
    expect(logged.map(({ text }) => text)).toEqual(Array(lines).fill(expect.stringContaining(key ?? '')));
  });

  it.each(PLATFORMS.flatMap((platform) => [false, true].map((filter) => ({ platform, filter }))))(
    `is a ${status} with the code and without the key on $platform (catch-all filter: $filter)`,
    async ({ platform, filter }) => {
      const { url } = await boot(platform, filter ? [{ provide: APP_FILTER, useClass: CatchAll }] : []);
      const answer = await fetch(`${url}/${how}`);
      const body = await answer.text();
      expect([answer.status, JSON.parse(body)]).toMatchObject([status, { code }]);
      expect(body).not.toContain(SECRET);
    },
  );
});

describe('a refusal by Redis', () => {
  it('is the cause of the error and the reason of health(), and only its code reaches clients', async () => {
    const { failing, locks } = await boot();
    const error = await rejection(failing.fail('unavailable'));
    expect(inspect(error.cause)).toContain('NOREPLICAS Not enough good replicas');
    expect(error.getResponse().message).toContain('NOREPLICAS');
    expect(JSON.stringify(error.getResponse())).not.toContain('Not enough');
    expect(await locks.health()).toEqual({ available: false, reason: expect.stringContaining('NOREPLICAS') });
  });

  it('is logged at a limited rate, however many keys it hits', async () => {
    const { failing } = await boot();
    await refuseWrites();
    await together(200, (index) => rejection(failing.attempt(`k${index}`)));
    expect(logged.length).toBeGreaterThan(0);
    expect(logged.length).toBeLessThan(25);
  });
});

describe('the log', () => {
  it('shows a key as text, so that it cannot forge a line or steer a terminal', async () => {
    const { failing } = await boot();
    await rejection(failing.lost('visible\n[Nest] forged\u001b[2J\u009b'));
    const text = logged.map((line) => line.text).join();
    expect(text).toContain('visible');
    for (const raw of ['\n[Nest]', '\u001b', '\u009b']) expect(text).not.toContain(raw);
  });

  it("is silent about the method's own errors and about locks that work", async () => {
    const { locks, close } = await boot();
    await rejection(locks.withLock('k', () => Promise.reject(new Error('mine'))));
    await (await hold(locks, 'k')).release();
    await close();
    expect(logged).toEqual([]);
  });
});
