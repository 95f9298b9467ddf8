import { getEventListeners } from 'node:events';
import { expect, it, jest } from '@jest/globals';
import { LockBusyError } from 'nestjs-locked';
import { contend, hold, rejection, sleep, until, untilFree, untilWaiting } from '../../support/waiting.js';
import { enqueue, expectKeptOut, isTaken, letMistakesHappen, stopwatch, together } from '../probes.js';
import { describeOnEachStore } from './stores.js';

describeOnEachStore('waiting', (boot) => {
  it.each([0, 120])('ends as busy when a wait of %i ms runs out, and leaves no place behind', async (wait) => {
    const { one, two } = await boot();
    const holder = await hold(one, 'k');
    const body = jest.fn();
    const refuse = async (locks, fair) => {
      const elapsed = stopwatch();
      const error = await rejection(locks.withLock('k', body, { wait, fair }));
      expect(error).toBeInstanceOf(LockBusyError);
      expect(error.key).toBe('k');
      expect(elapsed()).toBeGreaterThanOrEqual(wait - 5);
      expect(elapsed()).toBeLessThan(wait + 1500);
    };
    await Promise.all([refuse(one, false), refuse(two, false), refuse(two, false), refuse(two, true)]);
    await holder.release();
    expect(await isTaken(two, 'k')).toBe(false);
    expect(body).not.toHaveBeenCalled();
  });

  it('lets exactly one of many simultaneous tries in', async () => {
    const { one, two } = await boot();
    const handles = await together(20, (index) => [one, two][index % 2].tryAcquire('k'));
    const winners = handles.filter((handle) => handle !== null);
    await Promise.all(winners.map((handle) => handle.release()));
    expect(winners).toHaveLength(1);
  });

  // A timer set to 2 ** 31 ms or more fires at once.
  it.each([Infinity, 2 ** 31 + 5])('takes a wait and a maxHold of %p as a long time', async (long) => {
    const { one, two } = await boot();
    const holder = await hold(one, 'k', { maxHold: long });
    const next = contend(two, 'k', { wait: long });
    await expectKeptOut(next);
    expect(await holder.release()).toBe('done');
    await next.entered;
  });

  it('serves one replica in order of arrival', async () => {
    const { one, two } = await boot();
    const holder = await hold(one, 'k');
    const order: number[] = [];
    const calls = together(30, (index) => two.withLock('k', () => order.push(index), { lease: 5000 + (index % 3) }));
    await holder.release();
    await calls;
    expect(order).toEqual([...Array(30).keys()]);
  });

  it('serves fair calls in order of arrival across replicas', async () => {
    const { one, two } = await boot({ defaults: { fair: true } });
    const holder = await hold(one, 'k');
    const order: number[] = [];
    const calls: Promise<unknown>[] = [];
    for (const [index, locks] of [one, one, two, one, two, two, one].entries()) {
      calls.push(locks.withLock('k', () => order.push(index)));
      await untilWaiting(one, 'k', index + 1);
    }
    await Promise.all([holder.release(), ...calls]);
    expect(order).toEqual([0, 1, 2, 3, 4, 5, 6]);
  });

  it.each([{}, { fair: true }, { mode: 'shared' }, { permits: 2 }] as const)(
    'does not starve a call with %j while a replica keeps the key busy',
    async (options) => {
      const { one, two } = await boot();
      let [served, turns] = [false, 0];
      const hogs = together(4, async () => {
        while (!served) await one.withLock('k', () => (turns++, sleep(1)));
      });
      await until(() => turns > 5);
      const call = two.withLock('k', () => 'served', options).finally(() => (served = true));
      await expect(call).resolves.toBe('served');
      await hogs;
    },
  );

  it('refuses one waiter more than maxWaiters at once, on that key only, until there is room', async () => {
    const { one, two } = await boot({ maxWaiters: 2, defaults: { wait: Infinity } });
    const holder = await hold(one, 'k');
    const waiters = [contend(two, 'k'), contend(two, 'k')];
    await letMistakesHappen();
    await expect(contend(two, 'k').entered).rejects.toBeInstanceOf(LockBusyError);
    await expect(contend(two, 'k', { mode: 'shared' }).entered).rejects.toBeInstanceOf(LockBusyError);
    await hold(two, 'other');
    await holder.release();
    await waiters[0].entered;
    waiters.push(contend(two, 'k'));
    expect(await Promise.all(waiters.map((waiter) => waiter.release()))).toEqual(['done', 'done', 'done']);
  });
});

describeOnEachStore('the signal option', (boot) => {
  const reason = new Error('changed my mind');

  it('refuses a free key when it has already aborted', async () => {
    const { one } = await boot();
    const signal = AbortSignal.abort(reason);
    await expect(contend(one, 'k', { signal }).entered).rejects.toBe(reason);
    await expect(one.acquire('k', { signal })).rejects.toBe(reason);
    await expect(one.tryAcquire('k', { signal })).rejects.toBe(reason);
    expect(await one.inspect('k')).toBeNull();
  });

  it.each([false, true])('cancels one wait, and those behind it keep their turn (fair: %p)', async (fair) => {
    const { one, two } = await boot({ defaults: { fair } });
    const holder = await hold(one, 'k');
    const controller = new AbortController();
    const [cancelled, behind] = [contend(two, 'k', { signal: controller.signal }), contend(two, 'k')];
    await letMistakesHappen();
    controller.abort(reason);
    await expect(cancelled.entered).rejects.toBe(reason);
    await holder.release();
    await behind.release();
    expect(cancelled.lock).toBeUndefined();
    await untilFree(one, 'k');
  });

  it('hands back a grant that crosses the cancellation, without its minHold', async () => {
    const { one, two } = await boot();
    const holder = await hold(one, 'k');
    const controller = new AbortController();
    const waiter = await enqueue(two, 'k', { signal: controller.signal, minHold: 60_000 });
    const released = holder.release();
    controller.abort(reason);
    await expect(waiter.entered).rejects.toBe(reason);
    await released;
    expect(await one.withLock('k', () => 'free', { wait: 1500 })).toBe('free');
  });

  it('has no effect once the body has started, and keeps no listener', async () => {
    const { one, two } = await boot();
    const controller = new AbortController();
    await together(5, () => one.withLock('k', () => sleep(1), { signal: controller.signal }));
    expect(getEventListeners(controller.signal, 'abort')).toEqual([]);
    const holder = await hold(one, 'k', { signal: controller.signal });
    controller.abort(reason);
    expect(await isTaken(two, 'k')).toBe(true);
    expect(holder.lock.signal.aborted).toBe(false);
    expect(await holder.release()).toBe('done');
  });
});

describeOnEachStore('onBusy', (boot) => {
  it('skips, or answers with the fallback, only when the key is taken', async () => {
    const { one, two } = await boot({ defaults: { wait: 0 } });
    const fallback = async (error) => `${error.code} ${error.key}`;
    expect(await two.withLock('k', () => 'ran', { onBusy: 'skip' })).toBe('ran');
    expect(await two.withLock('k', () => 'ran', { onBusy: fallback })).toBe('ran');
    await hold(one, 'k');
    expect(await two.withLock('k', () => 'ran', { onBusy: 'skip' })).toBeUndefined();
    expect(await two.withLock('k', () => 'ran', { onBusy: fallback, wait: 20 })).toBe('LOCK_BUSY k');
  });

  it("passes on the fallback's own error", async () => {
    const { one, two } = await boot();
    const own = new Error('try again');
    await hold(one, 'k');
    await expect(two.withLock('k', () => {}, { wait: 0, onBusy: () => Promise.reject(own) })).rejects.toBe(own);
  });

  it.each(['taken', 'k'])('does not hide that a nested lock on %p is busy', async (nestedKey) => {
    const { one, two } = await boot();
    await hold(one, 'taken');
    const nested = () => two.withLock(nestedKey, () => {}, { wait: 0, reentrant: false });
    const error = await rejection(two.withLock('k', nested, { onBusy: 'skip' }));
    expect(error).toMatchObject({ code: 'LOCK_BUSY', key: nestedKey });
  });

  it('does not hide a cancellation, even one whose reason is a busy error', async () => {
    const { one, two } = await boot();
    await hold(one, 'k');
    const foreign = await rejection(two.acquire('k', { wait: 0 }));
    const controller = new AbortController();
    const call = two.withLock('k', () => {}, { signal: controller.signal, onBusy: 'skip' });
    controller.abort(foreign);
    await expect(call).rejects.toBe(foreign);
  });
});
