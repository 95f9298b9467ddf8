import { expect, it } from '@jest/globals';
import { LockLostError } from 'nestjs-locked';
import { aborted, contend, hold, rejection, sleep, untilFree } from '../../support/waiting.js';
import { blockEventLoop, enqueue, isTaken, Section, stopwatch, thrownBy, together } from '../probes.js';
import { describeOnEachStore } from './stores.js';

describeOnEachStore('a lease', (boot) => {
  it('is renewed for every kind of holder, and their waiters keep their places, however long it takes', async () => {
    const { one, two } = await boot({ defaults: { lease: 900 } });
    const earlier = await hold(two, 'handed over');
    const heir = await enqueue(one, 'handed over');
    await earlier.release();
    await heir.entered;
    await hold(one, 'renewed much later', { lease: 60_000 });
    const holders = [
      heir,
      await hold(one, 'exclusive'),
      await hold(one, 'shared', { mode: 'shared' }),
      await hold(one, 'permit', { permits: 2 }),
      await hold(one, ['first', 'second']),
    ];
    await using handle = await one.acquire('handle');
    const waiters = [await enqueue(two, 'exclusive'), await enqueue(one, 'exclusive')];

    await sleep(2300);

    const keys = ['handed over', 'exclusive', 'shared', 'permit', 'first', 'second', handle.key];
    expect(await Promise.all(keys.map((key) => isTaken(two, key)))).not.toContain(false);
    for (const holder of holders) expect(await holder.release()).toBe('done');
    for (const waiter of waiters) expect(await waiter.release()).toBe('done');
  });

  it('is lost when the event loop is blocked past it: assertHeld() throws and the call rejects', async () => {
    const { one } = await boot();
    let asserted;
    const stall = (lock) => {
      blockEventLoop(320);
      asserted = thrownBy(() => lock.assertHeld());
      return { secret: 'result' };
    };
    const error = await rejection(one.withLock('k', stall, { lease: 300 }));
    expect(asserted).toBeInstanceOf(LockLostError);
    expect(error).toBeInstanceOf(LockLostError);
    expect(error).toMatchObject({ code: 'LOCK_LOST', key: 'k', reason: 'expired' });
    expect(error.result).toEqual({ secret: 'result' });
    expect(Object.keys(error)).not.toContain('result');
  });

  it("is checked as the body ends, and its loss never replaces the body's own error", async () => {
    const { one } = await boot({ defaults: { lease: 300 } });
    const own = new Error('mine');
    await expect(one.withLock('k', () => blockEventLoop(320))).rejects.toBeInstanceOf(LockLostError);
    await expect(one.withLock('k', () => (blockEventLoop(320), Promise.reject(own)))).rejects.toBe(own);
  });

  it("aborts the signal when it has run out, and the late release leaves the next holder's lock alone", async () => {
    const { one, two } = await boot();
    const late = await hold(one, 'k', { lease: 300 });
    const lateHandle = await one.acquire('handle', { lease: 300 });
    const { signal } = late.lock;
    blockEventLoop(320);
    expect(await aborted(signal)).toBeInstanceOf(LockLostError);
    const next = await hold(two, ['k', 'handle']);
    expect(next.lock.fence).toBeGreaterThan(late.lock.fence);
    await expect(late.release()).rejects.toMatchObject({ reason: 'expired', result: 'done' });
    await expect(lateHandle.release()).resolves.toBeUndefined();
    expect([await isTaken(one, 'k'), await isTaken(one, 'handle')]).toEqual([true, true]);
    expect(await next.release()).toBe('done');
  });

  it("is not taken again behind the holder's back", async () => {
    const { one, two } = await boot();
    const late = await hold(one, 'k', { lease: 300 });
    blockEventLoop(320);
    await sleep(250);
    expect(await two.inspect('k')).toBeNull();
    expect(late.lock.signal.aborted).toBe(true);
    expect(() => late.lock.assertHeld()).toThrow(LockLostError);
  });

  it('does not pass an expired hold on to the caller behind', async () => {
    const { one, two } = await boot({ defaults: { lease: 300 } });
    const stalled = rejection(one.withLock('k', () => blockEventLoop(320)));
    const behind = contend(one, 'k');
    expect(await stalled).toBeInstanceOf(LockLostError);
    await behind.entered;
    expect(await isTaken(two, 'k')).toBe(true);
    expect(await behind.release()).toBe('done');
  });

  it('reports no false loss when bodies end around the tick of a renewal', async () => {
    const { one } = await boot({ defaults: { lease: 900 } });
    const locks = await together(120, (index) =>
      one.withLock(`k${index}`, (lock) => sleep(240 + index, { key: lock.key, signal: lock.signal })),
    );
    expect(await Promise.all(locks.map(({ key }) => one.inspect(key)))).toEqual(locks.map(() => null));
    expect(locks.filter(({ signal }) => signal.aborted)).toEqual([]);
  });
});

describeOnEachStore('maxHold', (boot) => {
  it('aborts the signal, but frees the key only when the body ends', async () => {
    const { one, two } = await boot();
    const elapsed = stopwatch();
    const holder = await hold(one, 'k', { maxHold: 200, lease: 60_000 });
    const behind = contend(one, 'k');
    expect(await aborted(holder.lock.signal)).toMatchObject({ code: 'LOCK_LOST', reason: 'max-hold' });
    expect(elapsed()).toBeGreaterThanOrEqual(195);
    expect(await isTaken(two, 'k')).toBe(true);
    expect(behind.lock).toBeUndefined();
    await expect(holder.release()).rejects.toMatchObject({ reason: 'max-hold', result: 'done' });
    await behind.entered;
  });

  it('stops renewal, so that a hung body loses the key to a waiter of any replica', async () => {
    const { one, two } = await boot();
    const hung = await Promise.all(['a', 'b'].map((key) => hold(one, key, { maxHold: 200, lease: 300 })));
    const next = await Promise.all([hold(one, 'a'), hold(two, 'b')]);
    expect(hung.map(({ lock }) => lock.signal.aborted)).toEqual([true, true]);
    for (const holder of hung) await expect(holder.release()).rejects.toBeInstanceOf(LockLostError);
    for (const holder of next) expect(await holder.release()).toBe('done');
  });

  it("counts from each caller's own grant, not from its call or an earlier holder's grant", async () => {
    const { one } = await boot({ defaults: { maxHold: 600 } });
    const section = new Section();
    await together(16, () => one.withLock('k', () => section.visit(50)));
    expect(section).toMatchObject({ visits: 16, mostAtOnce: 1 });
  });
});

describeOnEachStore('minHold', (boot) => {
  it('returns at once and keeps the key taken, also after an error, a handle or a shared hold', async () => {
    const { one, two } = await boot();
    const minHold = 120_000;
    expect(await one.withLock('returned', () => 'result', { minHold })).toBe('result');
    await rejection(one.withLock('threw', () => Promise.reject(new Error('mine')), { minHold }));
    await (await one.acquire('handle', { minHold })).release();
    await one.withLock('shared', () => {}, { minHold, mode: 'shared' });
    await one.withLock(['first', 'second'], () => {}, { minHold });
    for (const key of ['returned', 'threw', 'handle', 'shared', 'first', 'second']) {
      expect([key, await isTaken(one, key), await isTaken(two, key)]).toEqual([key, true, true]);
    }
  });

  it('lets a waiter of any replica in when it has passed, even if that is after the lease', async () => {
    const { one, two } = await boot({ defaults: { lease: 300 } });
    const waitedFor = async (key, locks) => {
      const elapsed = stopwatch();
      const holder = await hold(one, key, { minHold: 500 });
      const next = contend(locks, key, { minHold: 500 });
      await holder.release();
      await next.entered;
      return elapsed();
    };
    expect(Math.min(...(await Promise.all([waitedFor('a', one), waitedFor('b', two)])))).toBeGreaterThanOrEqual(495);
  });

  it('counts from the grant, so that a longer body frees the key as it ends', async () => {
    const { one, two } = await boot();
    await one.withLock('k', () => sleep(220), { minHold: 200 });
    expect(await isTaken(two, 'k')).toBe(false);
  });

  it('leaves nothing behind once it has passed', async () => {
    const { one, two } = await boot();
    await one.withLock('k', () => {}, { minHold: 50 });
    await untilFree(two, 'k');
    expect(await isTaken(one, 'k')).toBe(false);
  });
});
