// An app forgets a claim one lease after its loss, so closing does not reach it. Its release still comes, however late.
import { expect, it } from '@jest/globals';
import { RedisLockModule } from 'nestjs-locked';
import { bootApp, startRedis } from '../support/apps.js';
import { aborted, hold, rejection, sleep } from '../support/waiting.js';

const LEASE = 300;

it.each([
  ['Redis', async () => ({ connection: (await startRedis()).url, drainTimeout: 0 })],
  ['the memory store', async () => RedisLockModule.forTesting({ drainTimeout: 0 })],
])('on %s, a method that ends long after its loss and after its app is told of the loss', async (_store, setUp) => {
  const { app, locks } = await bootApp(await setUp());
  const holder = await hold(locks, 'key', { lease: LEASE, maxHold: 10 });
  await aborted(holder.lock.signal);
  await sleep(2 * LEASE);
  await app.close();
  expect(await rejection(holder.release())).toMatchObject({ code: 'LOCK_LOST', reason: 'max-hold' });
});
