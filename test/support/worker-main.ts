// A Nest app in a process of its own, which takes locks when its parent says so. `worker.ts` is the parent's side.
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { type HeldLock, type LockOptions, LockService, RedisLockModule } from 'nestjs-locked';
import { toConnection } from './topology.js';
import type { Order, Report, WorkerSetup } from './worker.js';

const setup = JSON.parse(process.argv[2]) as WorkerSetup;

let clockOffset = setup.clockOffset ?? 0;
const trueNow = Date.now;
Date.now = (): number => trueNow() + clockOffset;
globalThis.Date = new Proxy(Date, {
  construct: (target, args): Date => Reflect.construct(target, args.length > 0 ? args : [Date.now()]) as Date,
});

@Module({ imports: [RedisLockModule.forRoot({ ...setup.options, connection: toConnection(setup.address) })] })
class WorkerModule {}

const app = await NestFactory.createApplicationContext(WorkerModule, { logger: false });
const locks = app.get(LockService);
const releases = new Map<number, () => void>();

function report(message: Report): void {
  process.send?.(message);
}

function take(id: number, key: string, options?: LockOptions): Promise<string> {
  const released = new Promise<void>((resolve) => releases.set(id, resolve));
  const body = async ({ fence, signal }: HeldLock): Promise<string> => {
    signal.addEventListener('abort', () => report({ id, event: 'aborted', value: describe(signal.reason) }));
    report({ id, event: 'entered', value: fence });
    await released;
    return 'done';
  };
  return locks.withLock(key, body, options);
}

/** Locks that many keys once each, a thousand at a time, and gives the size of the heap afterwards. */
async function churn(id: number, count: number): Promise<number> {
  let next = 0;
  const caller = async (): Promise<void> => {
    while (next < count) await locks.withLock(`once:${id}:${next++}`, () => undefined);
  };
  await Promise.all(Array.from({ length: 1000 }, caller));
  globalThis.gc?.();
  return process.memoryUsage().heapUsed;
}

function describe(error: unknown): object {
  const { code, reason, result, message } = error as Record<string, unknown>;
  return { code, reason, result, message };
}

function obey(order: Order): unknown {
  switch (order.verb) {
    case 'take':
      return take(order.id, order.key, order.options);
    case 'release':
      return releases.get(order.call)?.();
    case 'churn':
      return churn(order.id, order.count);
    case 'shift-clock':
      return (clockOffset += order.by);
  }
}

process.on('message', (order: Order) => {
  Promise.resolve(obey(order)).then(
    (value) => report({ id: order.id, event: 'ended', value: { value } }),
    (error: unknown) => report({ id: order.id, event: 'ended', value: { error: describe(error) } }),
  );
});
process.on('disconnect', () => process.exit(1));

// Nest's hooks end the process themselves. Without them it ends only if the library leaves nothing running.
if (setup.shutdownHooks) app.enableShutdownHooks();
else process.once('SIGTERM', () => void app.close().then(() => process.channel?.unref()));

report({ id: 0, event: 'entered', value: undefined });
