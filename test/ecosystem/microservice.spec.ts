import { expect, test } from '@jest/globals';
import { Controller, Injectable, Module, UseFilters } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ClientProxyFactory, MessagePattern, Payload, Transport } from '@nestjs/microservices';
import {
  currentLock,
  Leader,
  Locked,
  LockedRequest,
  LockRpcExceptionFilter,
  LockService,
  RedisLockModule,
} from 'nestjs-locked';
import { firstValueFrom } from 'rxjs';
import { freePort } from '../../tools/redis-server.js';
import { afterTest, bootHttpApp, useRedis } from '../support/apps.js';
import { hold, rejection, until } from '../support/waiting.js';

@Controller()
class StockController {
  @MessagePattern('stock.deduct')
  @UseFilters(LockRpcExceptionFilter)
  @Locked('stock:<order.productId>', { wait: 0 })
  async deduct(@Payload() order: { productId: number }) {
    return `${order.productId} under ${currentLock().key}`;
  }

  @MessagePattern('stock.unfiltered')
  @Locked('stock:<order.productId>', { wait: 0 })
  async unfiltered(@Payload() order: { productId: number }) {
    return order.productId;
  }

  @MessagePattern('stock.once')
  @UseFilters(LockRpcExceptionFilter)
  @LockedRequest(() => 'count', { once: true })
  async once() {
    return 'ran';
  }

  @MessagePattern('stock.fingerprinted')
  @LockedRequest(() => 'count', { once: { fingerprint: 'count' } })
  async fingerprinted(@Payload() order: { productId: number }) {
    return order.productId;
  }
}

const redis = useRedis();

async function boot() {
  const { app, locks } = await bootHttpApp({ connection: redis.url }, { controllers: [StockController] });
  const tcp = { transport: Transport.TCP, options: { host: '127.0.0.1', port: await freePort() } } as const;
  await app.connectMicroservice(tcp).listen();
  const client = ClientProxyFactory.create(tcp);
  afterTest(() => client.close());
  return { locks, send: (pattern: string, order: object) => firstValueFrom(client.send(pattern, order)) };
}

test("a handler runs under its lock, and the filter gives the client each error's code", async () => {
  const { locks, send } = await boot();
  expect(await send('stock.deduct', { productId: 7 })).toBe('7 under stock:7');

  await hold(locks, 'stock:7');
  expect(await rejection(send('stock.deduct', { productId: 7 }))).toEqual({
    status: 'error',
    code: 'LOCK_BUSY',
    message: 'The lock is busy. Try again later.',
  });
  expect(await rejection(send('stock.deduct', {}))).toMatchObject({ code: 'LOCK_KEY' });
});

test('@LockedRequest with once needs its own fingerprint, since a message is not HTTP', async () => {
  const { send } = await boot();
  expect(await rejection(send('stock.once', {}))).toMatchObject({
    code: 'LOCK_USAGE',
    message: expect.stringContaining('"once.fingerprint", since the default reads HTTP requests, not rpc'),
  });
  const ask = (productId: number) => send('stock.fingerprinted', { productId });
  expect([await ask(7), await ask(8)]).toEqual([7, 7]);
});

test('without the filter, Nest hides the code', async () => {
  const { locks, send } = await boot();
  await hold(locks, 'stock:7');

  expect(await rejection(send('stock.unfiltered', { productId: 7 }))).toEqual({
    status: 'error',
    message: 'Internal server error',
  });
});

test('a leader stands once, though a microservice runs its boot hooks for init() and again for listen()', async () => {
  @Injectable()
  class Relay {
    terms = 0;

    @Leader('relay')
    relay() {
      this.terms++;
    }
  }
  @Module({ imports: [RedisLockModule.forRoot({ connection: redis.url })], providers: [Relay] })
  class RelayModule {}
  const options = { host: '127.0.0.1', port: await freePort() };
  const app = await NestFactory.createMicroservice(RelayModule, { transport: Transport.TCP, options, logger: false });
  afterTest(() => app.close());
  await app.init();
  await app.listen();
  await until(() => app.get(Relay).terms === 1);
  // Any second candidacy has been sent by now, and on the same connection as this question.
  expect(await app.get(LockService).inspect('relay')).toMatchObject({ waiting: 0 });
});
