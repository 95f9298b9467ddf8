import { once } from 'node:events';
import { expect, test } from '@jest/globals';
import { BullModule, getQueueToken, Processor, WorkerHost } from '@nestjs/bullmq';
import type { Job, Queue } from 'bullmq';
import { currentLock, Locked } from 'nestjs-locked';
import { bootApp, useRedis } from '../support/apps.js';
import { hold, sleep, until } from '../support/waiting.js';

const balances = new Map<string, number>();

@Processor('payouts', { concurrency: 5 })
class PayoutProcessor extends WorkerHost {
  @Locked('account:<job.data.accountId>')
  async process(job: Job<{ accountId: string }>) {
    const balance = balances.get(job.data.accountId) ?? 0;
    await sleep(5);
    balances.set(job.data.accountId, balance + 1);
    return currentLock().key;
  }
}

const redis = useRedis();

async function boot(prefix: string, wait: number) {
  const imports = [
    BullModule.forRoot({ connection: { host: '127.0.0.1', port: redis.server.port }, prefix }),
    BullModule.registerQueue({ name: 'payouts' }),
  ];
  const { app, locks } = await bootApp(
    { connection: redis.url, defaults: { wait } },
    { imports, providers: [PayoutProcessor] },
  );
  return { locks, queue: app.get<Queue>(getQueueToken('payouts')), worker: app.get(PayoutProcessor).worker };
}

test('jobs for one account run one at a time, across the workers of two apps', async () => {
  const { queue } = await boot('shared', 30_000);
  await boot('shared', 30_000);

  await queue.addBulk(Array.from({ length: 20 }, () => ({ name: 'pay', data: { accountId: 'a' } })));
  await until(async () => (await queue.getCompletedCount()) === 20);

  expect(balances.get('a')).toBe(20);
  expect((await queue.getCompleted())[0].returnvalue).toBe('account:a');
});

test("a busy lock fails the attempt, and BullMQ's retry runs the job", async () => {
  const { locks, queue, worker } = await boot('retried', 0);
  const holder = await hold(locks, 'account:b');
  const failed = once(worker, 'failed');
  const completed = once(worker, 'completed');

  await queue.add('pay', { accountId: 'b' }, { attempts: 100, backoff: 50 });
  expect((await failed)[1]).toMatchObject({ code: 'LOCK_BUSY' });
  expect(balances.has('b')).toBe(false);

  await holder.release();
  await completed;
  expect(balances.get('b')).toBe(1);
});
