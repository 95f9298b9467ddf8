import { describe, expect, it } from '@jest/globals';
import { bootApp, startRedis } from '../support/apps.js';
import { addressOf, expectBusy, keysOn, LONG_LEASE, SLACK, stopwatch } from '../support/faults.js';
import { hold, untilWaiting } from '../support/waiting.js';
import { Worker, type WorkerSetup } from '../support/worker.js';

async function workerAndApp(setup: Omit<WorkerSetup, 'address'> = {}) {
  const server = await startRedis();
  const worker = await Worker.start({ ...setup, address: addressOf(server) });
  const { locks } = await bootApp({ connection: server.url });
  return { server, worker, locks };
}

describe('a holder that is frozen past its lease', () => {
  it('learns of the loss as it resumes, and neither retakes a free key nor frees a taken one', async () => {
    const { worker, locks } = await workerAndApp();
    const calls = ['left', 'taken'].map((key) => worker.take(key, { lease: 900 }));
    const fences = await Promise.all(calls.map((call) => call.entered));

    worker.signal('SIGSTOP');
    expect(await locks.withLock('left', (lock) => lock.fence)).toBeGreaterThan(fences[0]);
    const successor = await hold(locks, 'taken');
    expect(successor.lock.fence).toBeGreaterThan(fences[1]);
    worker.signal('SIGCONT');

    for (const call of calls) expect(await call.aborted).toMatchObject({ code: 'LOCK_LOST', reason: 'expired' });
    // Whatever the worker sent as it resumed has been run by the time that this is granted.
    await worker.take('later').entered;
    expect(await locks.inspect('left')).toBeNull();

    for (const call of calls) expect((await call.release()).error).toMatchObject({ code: 'LOCK_LOST', result: 'done' });
    expect((await locks.inspect('taken'))?.holders).toMatchObject([{ fence: successor.lock.fence }]);
    expect(await successor.release()).toBe('done');
  });
});

describe('a process whose Redis dies', () => {
  it('aborts its holder, stays up, and locks again when Redis is back', async () => {
    const { server, worker } = await workerAndApp();
    const call = worker.take('key', { lease: 900 });
    const fence = await call.entered;

    await server.kill();
    const elapsed = stopwatch();
    expect(await call.aborted).toMatchObject({ code: 'LOCK_LOST' });
    expect(elapsed()).toBeLessThan(900 + SLACK);
    expect((await call.release()).error).toMatchObject({ code: 'LOCK_LOST' });

    // An unhandled rejection would have ended the process by now.
    await server.restart();
    expect(await worker.take('key').entered).toBeGreaterThan(fence);
  });
});

describe('SIGTERM during a call', () => {
  it.each([
    { handler: 'app.close()', shutdownHooks: false, exit: { code: 0, signal: null } },
    { handler: "Nest's shutdown hooks", shutdownHooks: true, exit: { code: null, signal: 'SIGTERM' } },
  ])(
    'with $handler serves waiters and new calls, lets them end, frees the keys and exits',
    async ({ shutdownHooks, exit }) => {
      const { server, worker, locks } = await workerAndApp({ shutdownHooks });
      const elsewhere = await hold(locks, 'elsewhere');
      const running = worker.take('key', { lease: LONG_LEASE });
      const waiting = worker.take('elsewhere', { wait: 60_000 });
      await running.entered;
      await untilWaiting(locks, 'elsewhere', 1);

      worker.signal('SIGTERM');
      expect(await worker.take('new').release()).toEqual({ value: 'done' });
      await elsewhere.release();
      expect(await waiting.release()).toEqual({ value: 'done' });
      await expectBusy(locks, 'key');

      void running.release();
      expect(await worker.exited).toEqual(exit);
      expect(await keysOn(server)).toEqual([]);
    },
  );

  it('aborts a holder that outlasts drainTimeout, exits, and lets the lease run out', async () => {
    const { worker, locks } = await workerAndApp({ options: { drainTimeout: 200 } });
    const stuck = worker.take('key', { lease: 1500 });
    const fence = await stuck.entered;

    worker.signal('SIGTERM');

    expect(await stuck.aborted).toMatchObject({ code: 'LOCK_LOST', reason: 'shutdown' });
    expect(await worker.exited).toEqual({ code: 0, signal: null });
    expect(await locks.withLock('key', (lock) => lock.fence)).toBeGreaterThan(fence);
  });

  it.each(['dead', 'frozen'])('exits by itself though Redis is %s and the release gets no answer', async (state) => {
    const { server, worker } = await workerAndApp();
    const running = worker.take('key', { lease: LONG_LEASE });
    await running.entered;
    if (state === 'dead') await server.kill();
    else server.signal('SIGSTOP');

    worker.signal('SIGTERM');

    expect(await running.release()).toEqual({ value: 'done' });
    expect(await worker.exited).toEqual({ code: 0, signal: null });
  });
});
