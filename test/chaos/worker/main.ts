// A worker: a Nest app in a process of its own, whose callers take locks until they are told to stop.
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { type DynamicModule, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import type { RedisOptions } from 'ioredis';
import { type Address, toConnection } from '../../support/topology.js';
import { RETAKE } from '../history/events.js';
import { Journal } from '../history/journal.js';
import { Random } from '../random.js';
import { Caller, type Locks } from './caller.js';
import { loadLibrary } from './library.js';
import { type FromWorker, KNOWN_CRASH, type Order, type ToWorker, type WorkerSetup } from './messages.js';
import { WORKLOAD } from './workload.js';

const LONGEST_REST = 200;
/** Covers the longest lease of a killed holder, and the turns of the other workers. */
const RETAKE_TERMS = { wait: 15_000, lease: 10_000 };

process.on('disconnect', () => process.exit(1));
const setup = JSON.parse(process.argv[2]) as WorkerSetup;
// After a reconnect the first release can wake a call whose line is gone. Today's code has no class of that name.
process.on('uncaughtExceptionMonitor', (error) => {
  if (/reading 'front'.*\n.*LocalQueues\.heirOf/.test(error.stack ?? '')) process.exit(KNOWN_CRASH);
});
const { currentLock, LockError, LockService, RedisLockModule } = await loadLibrary(setup.release);

async function lockModule({ address, replicas }: WorkerSetup): Promise<DynamicModule> {
  if (typeof address !== 'string') return RedisLockModule.forRoot({ connection: toConnection(address), replicas });
  return (await import('nestjs-locked/postgres')).PostgresLockModule.forRoot({ connection: address });
}

async function bootApp(): Promise<Locks> {
  @Module({ imports: [await lockModule(setup)] })
  class WorkerModule {}
  const app = await NestFactory.createApplicationContext(WorkerModule, { logger: ['error', 'warn'] });
  const service = app.get(LockService);
  return {
    withLock: (keys, work, options) => service.withLock(keys.length === 1 ? keys[0] : keys, work, options),
    acquire: (key, options) => service.acquire(key, options),
    extend: (token, ttl) => service.extend(token, ttl),
    resume: (token, options) => service.resume(token, options),
    currentLock,
    close: () => app.close(),
  };
}

const journal = new Journal(setup.folder, setup.process);
const locks = setup.toy
  ? new (await import('./toy-lock.js')).ToyLock(toConnection(setup.address as Address) as RedisOptions, setup.toy)
  : await bootApp();
const caller = new Caller(locks, LockError, journal, setup);
let callers: Promise<void>[] = [];

async function keepCalling(kind: string, random: Random): Promise<void> {
  while (!caller.stopping) {
    await Promise.all(WORKLOAD[kind](random).map((plan) => caller.run({ ...plan, kind })));
    await sleep(random.between(0, LONGEST_REST));
  }
}

async function obey(order: Order): Promise<void> {
  switch (order.verb) {
    case 'start':
      callers = setup.callers.map((kind, index) => keepCalling(kind, new Random(setup.seed).fork(index)));
      return;
    case 'retake':
      caller.stopping = true;
      await Promise.all(callers);
      await Promise.all(
        order.keys.map((key) => caller.run({ kind: RETAKE, keys: [key], options: RETAKE_TERMS, duration: 0 })),
      );
      return;
    case 'close':
      caller.stopping = true;
      await Promise.all([locks.close(), ...callers]);
      process.channel?.unref();
  }
}

const tell = (message: FromWorker): void => void process.send!(message);
process.on('message', (message: ToWorker) => {
  if (message.verb === 'reply') return;
  if (message.verb === 'borrow')
    void caller.borrow(message).then((outcome) => tell({ verb: 'returned', id: message.id, outcome }));
  else void obey(message).then(() => tell({ verb: 'done', order: message.verb }));
});
tell({ verb: 'done', order: 'boot' });
