import { expect, it } from '@jest/globals';
import { LockUnavailableError } from 'nestjs-locked';
import { aborted, contend, gate, hold, rejection, sleep, until } from '../../support/waiting.js';
import { collect, enqueue, letMistakesHappen, stopwatch } from '../probes.js';
import { describeOnEachStore } from './stores.js';

/** Starts the shutdown, and resolves once it has begun. */
async function beginClosing({ locks, close }) {
  const closing = { ended: false, done: close().then(() => (closing.ended = true)) };
  await aborted(locks.closing);
  return closing;
}

/** A provider with these hooks. */
const withHooks = (hooks: object) => ({ providers: [{ provide: 'hooks', useValue: hooks }] });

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

  it('serves waiters in every state and new calls, and waits for them all', async () => {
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
    expect(await one.withLock('new', () => 'served')).toBe('served');
    expect(await one.health()).toEqual({ available: false, reason: expect.stringContaining('closing') });
    await letMistakesHappen();
    expect([closing.ended, holder.lock.signal.aborted]).toEqual([false, false]);
    expect(await Promise.all([holder, ...waiters].map(({ release }) => release()))).toEqual(Array(7).fill('done'));
    await closing.done;
  });

  it('refuses a call with wait: Infinity after drainTimeout, though a hook is waiting for it', async () => {
    let refusal;
    const onModuleDestroy = async () => (refusal ??= await rejection(one.withLock('k', () => {}, { wait: Infinity })));
    const { one, two, first } = await boot({ drainTimeout: 100 }, withHooks({ onModuleDestroy }));
    await hold(two, 'k');
    await first.close();
    expect(refusal).toBeInstanceOf(LockUnavailableError);
  });

  it('waits for earlier calls before onApplicationShutdown, and for later ones after it', async () => {
    const hook = gate();
    const { one, first } = await boot(patient, withHooks({ onApplicationShutdown: hook.open }));
    let hookRan = false;
    void hook.opened.then(() => (hookRan = true));
    const earlier = await hold(one, 'earlier');
    const closing = await beginClosing(first);
    const later = await hold(one, 'later');
    await letMistakesHappen();
    expect(hookRan).toBe(false);
    await earlier.release();
    await hook.opened;
    await letMistakesHappen();
    expect(closing.ended).toBe(false);
    expect(await later.release()).toBe('done');
    await closing.done;
  });

  it('aborts nobody before onApplicationShutdown, where a worker may wait for its jobs', async () => {
    let outcome;
    const onApplicationShutdown = async () => (outcome ??= await holder.release());
    const { one, first } = await boot({ drainTimeout: 50 }, withHooks({ onApplicationShutdown }));
    const holder = await hold(one, 'k');
    await first.close();
    expect(outcome).toBe('done');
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

  it('ends a wait whose signal is `closing`, and not a method that has started', async () => {
    const { one, first } = await boot();
    const holder = await hold(one, 'k', { signal: one.closing });
    const waiting = rejection(one.withLock('k', () => {}, { signal: one.closing, wait: Infinity }));
    const closed = first.close();
    expect(await waiting).toBe(one.closing.reason);
    expect([holder.lock.signal.aborted, await holder.release()]).toEqual([false, 'done']);
    await closed;
  });

  it('does not wait for a minHold', async () => {
    const { one, first } = await boot(patient);
    await one.withLock('k', () => {}, { minHold: 600_000 });
    await expect(first.close()).resolves.toBeUndefined();
  });
});
