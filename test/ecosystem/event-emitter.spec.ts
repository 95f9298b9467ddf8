import { expect, test } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule, OnEvent } from '@nestjs/event-emitter';
import { currentLock, Locked } from 'nestjs-locked';
import { bootApp, useRedis } from '../support/apps.js';
import { sleep, until } from '../support/waiting.js';

@Injectable()
class OrderListener {
  count = 0;
  readonly fences: number[] = [];

  @OnEvent('order.paid')
  @Locked('order:<event.orderId>', { reentrant: false })
  async onPaid(event: { orderId: number }) {
    await this.add(event.orderId);
  }

  @Locked('order:<event.orderId>', { reentrant: false })
  @OnEvent('order.shipped')
  async onShipped(event: { orderId: number }) {
    await this.add(event.orderId);
  }

  private async add(orderId: number) {
    const { count } = this;
    await sleep(2);
    this.count = count + 1;
    this.fences.push(currentLock(`order:${orderId}`).fence);
  }
}

const redis = useRedis();

async function boot() {
  const { app, locks } = await bootApp(
    { connection: redis.url },
    { imports: [EventEmitterModule.forRoot()], providers: [OrderListener] },
  );
  return { locks, events: app.get(EventEmitter2), listener: app.get(OrderListener) };
}

test('listeners exclude each other, with @Locked above or below @OnEvent', async () => {
  const { events, listener } = await boot();
  const names = ['order.paid', 'order.shipped', 'order.paid', 'order.shipped'];

  await Promise.all(names.map((name) => events.emitAsync(name, { orderId: 1 })));

  expect(listener.count).toBe(4);
});

test('a listener that is not reentrant runs after the holder that emitted its event', async () => {
  const { locks, events, listener } = await boot();

  const fence = await locks.withLock('order:1', async (lock) => {
    events.emit('order.paid', { orderId: 1 });
    await sleep(50);
    expect(listener.count).toBe(0);
    return lock.fence;
  });

  expect(await until(() => listener.fences[0])).toBeGreaterThan(fence);
});
