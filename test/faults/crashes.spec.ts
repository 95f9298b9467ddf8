import { describe, expect, it } from '@jest/globals';
import { bootApp, startRedis } from '../support/apps.js';
import { addressOf, LONG_LEASE, stopwatch, untilNothingLeftOn } from '../support/faults.js';
import { contend, hold, untilWaiting } from '../support/waiting.js';
import { Worker } from '../support/worker.js';

async function appAndWorkers(count: number) {
  const server = await startRedis();
  const workers = await Promise.all(Array.from({ length: count }, () => Worker.start({ address: addressOf(server) })));
  const { locks } = await bootApp({ connection: server.url });
  return { server, locks, workers };
}

describe('a killed holder', () => {
  it.each([{}, { mode: 'shared' as const }, { permits: 3 }])(
    'with %j keeps the next waiter out for its lease and a second at most',
    async (options) => {
      const { locks, workers } = await appAndWorkers(1);
      const fence = await workers[0].take('key', { ...options, lease: 1500 }).entered;
      const waiter = contend(locks, 'key');
      await untilWaiting(locks, 'key', 1);

      await workers[0].kill();
      const elapsed = stopwatch();

      expect((await waiter.entered).fence).toBeGreaterThan(fence);
      expect(elapsed()).toBeLessThan(1500 + 1000);
    },
  );

  it('leaves nothing in Redis, nor do its waiters, though nobody asks for the key again', async () => {
    const { server, locks, workers } = await appAndWorkers(1);
    await workers[0].take('key', { lease: 1000 }).entered;
    workers[0].take('key', { fair: true });
    await untilWaiting(locks, 'key', 1);

    await workers[0].kill();

    await untilNothingLeftOn(server);
  });
});

describe('killed waiters', () => {
  it('delay the next live one by three seconds at most, though there are 50 in 5 processes', async () => {
    const { locks, workers } = await appAndWorkers(5);
    const holder = await hold(locks, 'key');
    const options = { fair: true, wait: 60_000, lease: LONG_LEASE };
    for (let index = 0; index < 50; index++) workers[index % workers.length].take('key', options);
    await untilWaiting(locks, 'key', 50);
    const survivor = contend(locks, 'key', options);
    await untilWaiting(locks, 'key', 51);

    await Promise.all(workers.map((worker) => worker.kill()));
    const elapsed = stopwatch();
    await holder.release();

    await survivor.entered;
    expect(elapsed()).toBeLessThan(3000);
    expect(await locks.inspect('key')).toMatchObject({ waiting: 0 });
  });
});

describe('a frozen waiter', () => {
  it('is passed over, does not start on the grant that it missed, and gets its turn after it resumes', async () => {
    const { locks, workers } = await appAndWorkers(1);
    const first = await hold(locks, 'key');
    const frozen = workers[0].take('key', { wait: 30_000, lease: LONG_LEASE });
    await untilWaiting(locks, 'key', 1);

    workers[0].signal('SIGSTOP');
    await first.release();
    const second = await hold(locks, 'key');
    workers[0].signal('SIGCONT');
    await untilWaiting(locks, 'key', 1);
    await second.release();

    expect(await frozen.entered).toBeGreaterThan(second.lock.fence);
    expect(await frozen.release()).toEqual({ value: 'done' });
  });
});
