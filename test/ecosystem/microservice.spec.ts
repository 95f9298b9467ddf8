import { expect, test } from '@jest/globals';
import { Controller, UseFilters } from '@nestjs/common';
import { ClientProxyFactory, MessagePattern, Payload, Transport } from '@nestjs/microservices';
import { currentLock, Locked, LockRpcExceptionFilter } from 'nestjs-locked';
import { firstValueFrom } from 'rxjs';
import { freePort } from '../../tools/redis-server.js';
import { afterTest, bootHttpApp, useRedis } from '../support/apps.js';
import { hold, rejection } from '../support/waiting.js';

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

test('without the filter, Nest hides the code', async () => {
  const { locks, send } = await boot();
  await hold(locks, 'stock:7');

  expect(await rejection(send('stock.unfiltered', { productId: 7 }))).toEqual({
    status: 'error',
    message: 'Internal server error',
  });
});
