// What every outside app runs. It sees only the installed package, through that app's own compiler.
import 'reflect-metadata';
import { Controller, Get, type INestApplication, Injectable, Module } from '@nestjs/common';
import { currentLock, LockBusyError, Locked, LockedRequest, LockService, RedisLockModule } from 'nestjs-locked';

@Injectable()
export class Stock {
  sold = 0;

  @Locked('stock:<productId>')
  async sell(productId: string): Promise<string> {
    const { sold } = this;
    await new Promise((resolve) => setTimeout(resolve, 2));
    this.sold = sold + 1;
    return `${productId} under ${currentLock().key}`;
  }
}

@Controller('orders')
export class OrderController {
  @Get(':id')
  @LockedRequest('order:<params.id>', { wait: 0 })
  show(): { key: string } {
    return { key: currentLock().key };
  }
}

@Module({
  imports: [
    RedisLockModule.forRootAsync({
      useFactory: () => ({ connection: process.env.REDIS_URL ?? '', prefix: process.env.LOCK_PREFIX }),
    }),
  ],
  providers: [Stock],
  controllers: [OrderController],
})
export class AppModule {}

/** Takes locks in each way, closes the app, and prints what happened. It leaves the key `kept` taken. */
export async function exercise(app: INestApplication): Promise<void> {
  await app.listen(0, '127.0.0.1');
  const stock = app.get(Stock);
  const locks = app.get(LockService);
  const order = `${await app.getUrl()}/orders/1`;

  const [sale] = await Promise.all(Array.from({ length: 5 }, () => stock.sell('7')));
  const free = await (await fetch(order)).json();
  const handle = await locks.acquire('order:1');
  const busyStatus = (await fetch(order)).status;
  const isBusyError = await locks.acquire('order:1', { wait: 0 }).catch((error) => error instanceof LockBusyError);
  await handle.release();
  const waited = await Promise.all([1, 2].map((n) => locks.withLock('queue', () => n, { fair: true })));
  await locks.withLock('kept', () => undefined, { minHold: 600_000 });
  await app.close();

  const node = process.versions.node.split('.')[0];
  process.stdout.write(JSON.stringify({ node, sale, sold: stock.sold, free, busyStatus, isBusyError, waited }));
}
