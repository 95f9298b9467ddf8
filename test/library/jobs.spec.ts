// The jobs without an app, and what they refuse. What they do is in contract/.
import 'reflect-metadata';
import { expect, test } from '@jest/globals';
import { Injectable, Scope } from '@nestjs/common';
import { createLocks, HoldLocks, Leader, Locked } from 'nestjs-locked';
import { useTestLocks } from 'nestjs-locked/testing';
import { Observable, of } from 'rxjs';
import { afterTest, bootApp, connect, startRedis, useRedis } from '../support/apps.js';
import { gate, rejection, until } from '../support/waiting.js';
import { thrownBy } from './probes.js';

class Shop {
  @Locked('stock:<id>')
  async deduct(id: string) {
    return id;
  }

  @HoldLocks()
  async checkout(...ids: string[]) {
    for (const id of ids) await this.deduct(id);
  }
}

const redis = useRedis();

function testLocks(options = {}) {
  const locks = useTestLocks(options);
  afterTest(locks.restore);
  return locks;
}

test('under useTestLocks, each call inside @HoldLocks is recorded once, and can be made to fail', async () => {
  const locks = testLocks();
  await new Shop().checkout('a', 'a');
  expect(locks.calls).toMatchObject([1, 2].map(() => ({ keys: ['stock:a'], outcome: 'acquired' })));

  for (const [failure, code] of [
    ['busy', 'LOCK_BUSY'],
    ['lost', 'LOCK_LOST'],
  ] as const) {
    locks.failNext(failure, 'stock:b');
    expect(await rejection(new Shop().checkout('a', 'b'))).toMatchObject({ code, key: 'stock:b' });
    expect(await locks.service.inspect('stock:a')).toBeNull();
  }
});

test('under useTestLocks, an app leads, a token reaches it, and a deadlock is found', async () => {
  const locks = testLocks({ onDeadlock: 'fail' });
  const elected = gate();
  class Relay {
    @Leader('outbox')
    relay() {
      elected.open();
    }
  }
  const app = await bootApp({ connection: redis.url }, { providers: [Relay] });
  await elected.opened;
  const token = await (await locks.service.acquire('export')).detach(60_000);
  await (await app.locks.resume(token)).release();
  const stuck = locks.service.withLock('k', () => locks.service.acquire('k'));

  expect(await rejection(stuck)).toMatchObject({ deadlock: ['k'] });
  expect(locks.calls.map(({ keys }) => keys[0])).toEqual(['outbox', 'export', 'export', 'k', 'k']);
});

test('createLocks leads until it closes, and its token outlives it', async () => {
  const [first, second] = [1, 2].map(() => createLocks({ connection: redis.url }));
  for (const locks of [first, second]) afterTest(locks.close);
  const leadership = first.lead('outbox', () => {});
  await until(() => leadership.isLeader);
  const token = await (await first.acquire('export')).detach(60_000);
  await first.close();

  expect([leadership.isLeader, await second.release(token), await second.inspect('outbox')]).toEqual([
    false,
    true,
    null,
  ]);
});

function decorate(decorator: any, method: unknown = async () => {}, returnType: unknown = Promise) {
  const target = { run: method };
  Reflect.defineMetadata('design:returntype', returnType, target, 'run');
  for (const each of [decorator].flat()) each(target, 'run', { value: method });
}

test.each<[() => unknown, RegExp]>([
  [() => Leader('k', { lease: 5 }), /@Leader: "lease" must be/],
  [() => Leader('k', { permits: 2 } as any), /@Leader has no option "permits"/],
  [() => Leader('tenant:<id>'), /one fixed key/],
  [() => Leader(['a', 'b'] as any), /one fixed key/],
  [() => decorate([Leader('a'), Leader('b')]), /one key only/],
  [() => decorate(Leader('k'), () => of(1), Observable), /Observable/],
  [() => (HoldLocks as any)('k'), /takes no key/],
  [() => decorate(HoldLocks(), () => of(1), Observable), /Observable/],
  [() => decorate(HoldLocks(), async function* () {}), /generator/],
  [() => createLocks({ connection: redis.url, onDeadlock: 'kill' as any }), /"onDeadlock" must be 'log' or 'fail'/],
  [() => testLocks().service.lead('k', undefined as any), /then a function/],
])('a mistake is refused where it is made (%#)', (mistake, message) => {
  expect(thrownBy(mistake)).toMatchObject({ code: 'LOCK_USAGE', message: expect.stringMatching(message) });
});

test('holdLocks refuses what is no function, and work that would run after it', async () => {
  const { service } = testLocks();
  expect((await rejection(service.holdLocks('k' as any))).message).toMatch(/takes a function/);
  expect((await rejection(service.holdLocks(() => of(1)))).message).toMatch(/Observable/);
});

test('an app whose leader stops the boot leaves no connection open', async () => {
  @Injectable({ scope: Scope.REQUEST })
  class PerRequest {
    @Leader('relay')
    async relay() {}
  }
  const { url } = await startRedis();
  await expect(bootApp({ connection: url }, { providers: [PerRequest] })).rejects.toThrow('needs a singleton');

  const client = connect(url);
  await until(async () => /^connected_clients:1\s/m.test(await client.info('clients')));
  const [, connectionsMade] = /^total_connections_received:(\d+)/m.exec(await client.info('stats'))!;
  expect(Number(connectionsMade)).toBeGreaterThan(1);
});
