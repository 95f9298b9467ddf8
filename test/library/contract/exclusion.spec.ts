import { AsyncLocalStorage } from 'node:async_hooks';
import { expect, it } from '@jest/globals';
import { currentLock, LockUsageError } from 'nestjs-locked';
import { contend, gate, hold, rejection, untilFree } from '../../support/waiting.js';
import { expectKeptOut, expectRising, isTaken, letMistakesHappen, Section, thrownBy, together } from '../probes.js';
import { describeOnEachStore } from './stores.js';

describeOnEachStore('an exclusive lock', (boot) => {
  it('gives the result of a plain or an async function, and is free afterwards', async () => {
    const { one, two } = await boot();
    expect(await one.withLock('k', () => 1)).toBe(1);
    expect(await one.withLock('k', async () => 2)).toBe(2);
    expect(await isTaken(two, 'k')).toBe(false);
    expect(await two.inspect('k')).toBeNull();
  });

  it.each([new RangeError('mine'), 'text', undefined])('passes on a thrown %p, and is free afterwards', async (own) => {
    const { one, two } = await boot();
    const throwOwn = () => {
      throw own;
    };
    expect(await rejection(one.withLock('k', throwOwn))).toBe(own);
    expect(await rejection(one.withLock('k', async () => throwOwn()))).toBe(own);
    expect(await isTaken(two, 'k')).toBe(false);
  });

  it('keeps others out until the release, and leaves other keys alone', async () => {
    const { one, two } = await boot();
    const holder = await hold(one, 'k');
    const next = contend(two, 'k');
    await hold(two, 'other');
    await expectKeptOut(next);
    expect(await holder.release()).toBe('done');
    expect((await next.entered).fence).toBeGreaterThan(holder.lock.fence);
  });

  it.each([
    ['one replica', 1, () => false],
    ['two replicas', 2, () => false],
    ['two replicas, all fair', 2, () => true],
    ['two replicas, some fair', 2, (index) => index % 3 === 0],
  ])('never lets calls from %s overlap, and their fences rise', async (_, replicas, isFair) => {
    const { one, two } = await boot({ defaults: { wait: Infinity } });
    const section = new Section();
    const fences: number[] = [];
    const body = ({ fence }) => (fences.push(fence), section.visit());
    await together(60, (index) => [one, two][index % replicas].withLock('k', body, { fair: isFair(index) }));
    expect(section).toMatchObject({ visits: 60, mostAtOnce: 1 });
    expectRising(fences);
    await untilFree(one, 'k');
  });

  it('keeps fences rising and safe when a hot key changes hands thousands of times', async () => {
    const { one, two } = await boot({ defaults: { wait: Infinity } });
    const fences: number[] = [];
    const record = ({ fence }) => void fences.push(fence);
    await together(3000, (index) => [one, two][index % 2].withLock('k', record));
    await two.withLock('k', record);
    expectRising(fences);
    expect(fences.every(Number.isSafeInteger)).toBe(true);
  });

  it('treats keys as plain text, so that no two of them meet', async () => {
    const { one, two } = await boot();
    const keys = ['k', 'K', 'k ', '{k}', '}{', '{}', 'k:queue', 'queue:k', 'mark', '*', 'a\nb', 'a\0b', 'a|b', 'a,b'];
    keys.push('"\\', '%s', 'é', 'e\u0301', '锁', '🔒', '__proto__', 'constructor', '<id>', '1', '01', 'x'.repeat(1024));
    const holders = await Promise.all(keys.map((key) => hold(one, key, { wait: 0 })));
    expect(holders.map(({ lock }) => lock.key)).toEqual(keys);
    expect(await Promise.all(keys.map((key) => isTaken(two, key)))).not.toContain(false);
    await Promise.all(holders.map((holder) => holder.release()));
    expect(await Promise.all(keys.map((key) => isTaken(two, key)))).not.toContain(true);
  });

  it('does not abort the signal on a normal release, though assertHeld() then throws', async () => {
    const { one } = await boot();
    const [watched, unwatched] = [await hold(one, 'a'), await hold(one, 'b')];
    const { signal } = watched.lock;
    watched.lock.assertHeld();
    await Promise.all([watched.release(), unwatched.release()]);
    await letMistakesHappen();
    expect([signal.aborted, unwatched.lock.signal.aborted]).toEqual([false, false]);
    expect(thrownBy(() => watched.lock.assertHeld())).toMatchObject({ code: 'LOCK_LOST', reason: 'released' });
  });

  it.each([false, true])("starts a waiter in its own async context, not the last holder's (fair: %p)", async (fair) => {
    const { one } = await boot({ defaults: { fair } });
    const request = new AsyncLocalStorage<string>();
    const [entered, end] = [gate(), gate()];
    const first = request.run('first', () =>
      one.withLock('outer', async () => {
        await one.withLock('k', () => (entered.open(), end.opened));
        await letMistakesHappen();
      }),
    );
    await entered.opened;
    const look = () => [request.getStore(), thrownBy(() => currentLock('outer')).code];
    const waiters = [request.run('second', () => one.withLock('k', look)), one.withLock('k', look)];
    await letMistakesHappen();
    end.open();
    expect(await Promise.all(waiters)).toEqual([
      ['second', 'LOCK_USAGE'],
      [undefined, 'LOCK_USAGE'],
    ]);
    await first;
  });
});

describeOnEachStore('currentLock()', (boot) => {
  it('gives the innermost lock of the call chain, or the one that is asked for', async () => {
    const { one } = await boot();
    await one.withLock('outer', async (outer) => {
      await one.withLock('inner', async (inner) => {
        await letMistakesHappen();
        expect(currentLock()).toMatchObject({ key: 'inner', fence: inner.fence });
        expect(currentLock('outer')).toMatchObject({ key: 'outer', fence: outer.fence });
      });
      expect(currentLock().key).toBe('outer');
      expect(() => currentLock('inner')).toThrow(LockUsageError);
    });
  });

  it('throws outside a lock, even while another call holds one', async () => {
    const { one } = await boot();
    await hold(one, 'k');
    expect(() => currentLock()).toThrow(LockUsageError);
    expect(() => currentLock('k')).toThrow(LockUsageError);
  });
});

describeOnEachStore('a handle', (boot) => {
  it('holds the key until it is released', async () => {
    const { one, two } = await boot();
    const handle = await one.acquire('k');
    expect(handle).toMatchObject({ key: 'k', fence: expect.any(Number) });
    expect([await one.tryAcquire('k'), await two.tryAcquire('k')]).toEqual([null, null]);
    const next = two.acquire('k');
    await handle.release();
    expect((await next).fence).toBeGreaterThan(handle.fence);
    await (await next).release();
  });

  it('works when it is taken apart', async () => {
    const { one, two } = await boot();
    const { signal, assertHeld, release } = await one.acquire('k');
    assertHeld();
    await release();
    expect([signal.aborted, thrownBy(assertHeld).code, await isTaken(two, 'k')]).toEqual([false, 'LOCK_LOST', false]);
  });

  it('is released by `await using`', async () => {
    const { one, two } = await boot();
    {
      await using handle = await one.acquire('k');
      expect(await isTaken(two, handle.key)).toBe(true);
    }
    expect(await isTaken(two, 'k')).toBe(false);
  });

  it("may be released twice, which leaves the next holder's lock alone", async () => {
    const { one, two } = await boot();
    const handle = await one.acquire('k');
    const next = contend(one, 'k');
    await Promise.all([handle.release(), handle.release()]);
    await next.entered;
    await handle.release();
    expect(await isTaken(two, 'k')).toBe(true);
    expect(await next.release()).toBe('done');
  });

  it('is not reentrant, and does not let later calls of its taker in', async () => {
    const { one } = await boot({ defaults: { wait: 0 } });
    await one.withLock('k', async () => {
      expect(await one.tryAcquire('k')).toBeNull();
      await expect(one.acquire('k')).rejects.toMatchObject({ code: 'LOCK_BUSY' });
    });
    await using handle = await one.acquire('k');
    await expect(one.withLock(handle.key, () => {})).rejects.toMatchObject({ code: 'LOCK_BUSY' });
  });

  it('is tried only once by tryAcquire, whatever the default wait', async () => {
    const { one, two } = await boot({ defaults: { wait: Infinity } });
    await hold(one, 'k');
    expect(await two.tryAcquire('k')).toBeNull();
    expect(await two.inspect('k')).toMatchObject({ waiting: 0 });
  });
});
