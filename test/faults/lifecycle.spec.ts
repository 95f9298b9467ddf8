// What the manual promises about whole apps: their boot, their end, and a route with `once`.
import { expect, it } from '@jest/globals';
import { Controller, Injectable, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import { createLocks, Leader, LockedRequest, Partitioned, RedisLockModule } from 'nestjs-locked';
import { useTestLocks } from 'nestjs-locked/testing';
import { letMistakesHappen } from '../library/probes.js';
import { afterTest, bootApp, bootHttpApp, connect, useRedis } from '../support/apps.js';
import { gate, hold, until, untilWaiting } from '../support/waiting.js';

const redis = useRedis();

@Injectable()
class Loops {
  readonly started: string[] = [];

  @Leader('outbox')
  relay() {
    this.started.push('relay');
  }

  @Partitioned('sync', { ids: ['a'] })
  sync(id: string) {
    this.started.push(id);
  }
}

it('the boot does not wait for an election', async () => {
  const { locks } = await bootApp({ connection: redis.url });
  const holder = await hold(locks, 'outbox');
  const { started } = (await bootApp({ connection: redis.url }, { providers: [Loops] })).app.get(Loops);
  await untilWaiting(locks, 'outbox', 1);
  expect(started).not.toContain('relay');
  await holder.release();
  await until(() => started.includes('relay'));
});

it('a partition starts only after the last bootstrap hook', async () => {
  let startedEarly: string[] | undefined;
  const hookOf = ({ started }: Loops) => ({
    onApplicationBootstrap: () => letMistakesHappen().then(() => (startedEarly = [...started])),
  });
  const providers = [Loops, { provide: 'hook', inject: [Loops], useFactory: hookOf }];
  const { app } = await bootApp(RedisLockModule.forTesting(), { providers });
  await until(() => app.get(Loops).started.includes('a'));
  expect(startedEarly).toEqual([]);
});

it("an app's scope does not keep the locks of createLocks()", async () => {
  const { locks } = await bootApp({ connection: redis.url });
  await using standalone = createLocks({ connection: redis.url });
  const afterwards = () => standalone.withLock('alone', () => {}).then(() => locks.inspect('alone'));
  expect(await locks.holdLocks(afterwards)).toBeNull();
});

it('under useTestLocks, leaders and partitions start only in an app that has the lock module', async () => {
  afterTest(useTestLocks().restore);
  const plain = await (await Test.createTestingModule({ providers: [Loops] }).compile()).init();
  afterTest(() => plain.close());
  const loops = plain.get(Loops);
  await letMistakesHappen();
  expect(loops.started).toEqual([]);
  loops.relay();
  loops.sync('by hand');
  expect(loops.started).toEqual(['relay', 'by hand']);

  const { app } = await bootApp({ connection: redis.url }, { providers: [Loops] });
  await until(() => app.get(Loops).started.length === 2);
});

it("the app's own Redis client stays open when the app closes", async () => {
  const client = connect(redis.url);
  const { locks, close } = await bootApp({ connection: client });
  await locks.withLock('k', () => {});
  await close();
  expect(await client.ping()).toBe('PONG');
});

it("Nest's boot log lists the two modules that run first and last", async () => {
  @Module({ imports: [RedisLockModule.forTesting()] })
  class Root {}
  const lines: string[] = [];
  const logger = { log: (line: string) => lines.push(line.split(' ')[0]), warn() {}, error() {} };
  await (await NestFactory.createApplicationContext(Root, { logger })).close();
  expect(lines).toEqual(expect.arrayContaining(['LockNearHooksModule', 'LockFarHooksModule']));
});

it('a route with once answers 400 without its key, and 409 to a repeat whose wait is over', async () => {
  const [started, end] = [gate(), gate()];
  @Controller()
  class Payments {
    @Post()
    @LockedRequest('pay:<headers.idempotency-key>', { once: true, wait: 0 })
    pay() {
      started.open();
      return end.opened;
    }
  }
  const { url } = await bootHttpApp(RedisLockModule.forTesting(), { controllers: [Payments] });
  const post = (headers = {}) => fetch(url, { method: 'POST', headers });
  const first = post({ 'idempotency-key': '7' });
  await started.opened;
  const refused = [await post(), await post({ 'idempotency-key': '7' })];
  expect(await Promise.all(refused.map((response) => response.json()))).toMatchObject([
    { statusCode: 400, code: 'LOCK_KEY' },
    { statusCode: 409, code: 'LOCK_BUSY' },
  ]);
  end.open();
  expect((await first).status).toBe(201);
});
