import { expect, it } from '@jest/globals';
import { LockUnavailableError } from 'nestjs-locked';
import { aborted, contend, gate, hold, rejection, sleep, until } from '../../support/waiting.js';
import { collect, enqueue, letMistakesHappen, stopwatch } from '../probes.js';
import { describeOnEachStore } from './stores.js';

/** Starts the shutdown, and resolves once it turns new calls away. */
async function beginClosing({ locks, close }) {
  const closing = { ended: false, done: close().then(() => (closing.ended = true)) };
  const refused = (error) => error instanceof LockUnavailableError;
  await until(() => locks.withLock('probe', () => false).catch(refused));
  return closing;
}

describeOnEachStore('shutdown', (boot) => {
  // A drain that waited for something it should not would outlast the test.
  const patient = { drainTimeout: 600_000, defaults: { wait: Infinity } };

  it('rejects every kind of new call afterwards, and onBusy does not hide that', async () => {
    const { one, first } = await boot(patient);
    await first.close();
    const calls = [one.withLock('k', () => {}, { onBusy: 'skip' }), one.acquire('k'), one.tryAcquire('k')];
    const queries = [one.inspect('k'), collect(one.list()), one.forceRelease('k')];
    expect(await Promise.all([...calls, ...queries].map(rejection))).toEqual(
      Array(6).fill(expect.any(LockUnavailableError)),
    );
  });

  it('rejects waiters in every state, and waits for the holder', async () => {
    const { one, first } = await boot(patient);
    const holder = await hold(one, 'k');
    const waiters = [
      await enqueue(one, 'k'),
      await enqueue(one, 'k', { mode: 'shared' }),
      await enqueue(one, 'k', { permits: 2 }),
      contend(one, 'k'),
      contend(one, 'k', { onBusy: 'skip' }),
      contend(one, ['a', 'k']),
    ];
    await until(() => one.inspect('a'));
    const closing = await beginClosing(first);
    for (const waiter of waiters) await expect(waiter.entered).rejects.toBeInstanceOf(LockUnavailableError);
    await letMistakesHappen();
    expect([closing.ended, holder.lock.signal.aborted]).toEqual([false, false]);
    expect(await holder.release()).toBe('done');
    await closing.done;
  });

  it.each([{ mode: 'shared' } as const, { permits: 2 }])('waits for a handle with %j', async (options) => {
    const { one, first } = await boot(patient);
    const handle = await one.acquire('k', options);
    const closing = await beginClosing(first);
    await letMistakesHappen();
    expect(closing.ended).toBe(false);
    await handle.release();
    await closing.done;
  });

  it("keeps renewing, and keeps serving a running holder's call chain", async () => {
    const { one, first } = await boot(patient);
    const other = await hold(one, 'contended');
    const [entered, closingBegan] = [gate(), gate()];
    const chain = async () => {
      entered.open();
      const waitingAlready = one.withLock('contended', () => 'waited');
      await closingBegan.opened;
      await sleep(700);
      return Promise.all([waitingAlready, one.withLock('k', () => 're-entered'), one.withLock('new', () => 'took')]);
    };
    const call = one.withLock('k', chain, { lease: 600 });
    await entered.opened;
    const closing = await beginClosing(first);
    closingBegan.open();
    await other.release();
    expect(await call).toEqual(['waited', 're-entered', 'took']);
    await closing.done;
  });

  it('aborts holders that outlast drainTimeout, and ends without them', async () => {
    const { one, first } = await boot({ drainTimeout: 100 });
    const holder = await hold(one, 'k');
    const handle = await one.acquire('handle');
    const elapsed = stopwatch();
    await first.close();
    expect(elapsed()).toBeGreaterThanOrEqual(95);
    for (const { signal } of [holder.lock, handle]) expect(await aborted(signal)).toMatchObject({ reason: 'shutdown' });
    await expect(holder.release()).rejects.toMatchObject({ code: 'LOCK_LOST', reason: 'shutdown', result: 'done' });
    await expect(handle.release()).resolves.toBeUndefined();
  });

  it('does not wait for a minHold', async () => {
    const { one, first } = await boot(patient);
    await one.withLock('k', () => {}, { minHold: 600_000 });
    await expect(first.close()).resolves.toBeUndefined();
  });

  it("serves other providers' onModuleDestroy", async () => {
    const results: string[] = [];
    const flusher = { onModuleDestroy: async () => void results.push(await one.withLock('k', () => 'flushed')) };
    const { one, first } = await boot({}, { providers: [{ provide: 'flusher', useValue: flusher }] });
    await first.close();
    expect(results).toEqual(['flushed']);
    flusher.onModuleDestroy = async () => {};
  });
});
