import { hostname } from 'node:os';
import { expect, it } from '@jest/globals';
import { LockKeyError, type LockService, LockUsageError } from 'nestjs-locked';
import { aborted, contend, hold, sleep } from '../../support/waiting.js';
import { collect, enqueue, expectKeptOut, isTaken, stopwatch } from '../probes.js';
import { describeOnEachStore, itWithMessages } from './stores.js';

const listed = async (locks: LockService, prefix?) => (await collect(locks.list(prefix))).map(({ key }) => key).sort();

describeOnEachStore('inspect', (boot) => {
  it('says who holds a key, since when, for how much longer, and how many wait', async () => {
    const { one, two } = await boot();
    expect(await two.inspect('k')).toBeNull();
    const elapsed = stopwatch();
    const { lock } = await hold(one, 'k', { lease: 60_000 });
    await enqueue(one, 'k');
    await enqueue(two, 'k', { mode: 'shared' });
    const earlier = (await two.inspect('k'))!.holders[0];
    await sleep(50);
    const state = await two.inspect('k');
    const number = expect.any(Number);
    const holder = {
      owner: expect.stringContaining(hostname()),
      name: 'unnamed',
      fence: lock.fence,
      heldFor: number,
      expiresIn: number,
      waitingFor: [],
    };
    expect(state).toEqual({ key: 'k', holders: [holder], waiting: 2 });
    const { owner, heldFor, expiresIn } = state!.holders[0];
    expect(owner).toContain(String(process.pid));
    for (const passed of [heldFor - earlier.heldFor, earlier.expiresIn - expiresIn]) {
      expect(passed).toBeGreaterThanOrEqual(45);
    }
    for (const age of [heldFor, 60_000 - expiresIn]) expect(age).toBeLessThan(elapsed() + 5);
  });

  it('shows every shared holder, and the default lease of 10 s', async () => {
    const { one, two } = await boot();
    const elapsed = stopwatch();
    const readers = [await hold(one, 'k', { mode: 'shared' }), await hold(two, 'k', { mode: 'shared' })];
    const { holders } = (await one.inspect('k'))!;
    expect(new Set(holders.map(({ fence }) => fence))).toEqual(new Set(readers.map(({ lock }) => lock.fence)));
    // It may be a little over: when a second holder arrives, Redis rounds the first one's expiry up.
    for (const { expiresIn } of holders) expect(Math.abs(expiresIn - 10_000)).toBeLessThan(elapsed() + 5);
  });

  it('counts the callers that take turns in one replica as one request', async () => {
    const { one, two } = await boot();
    await (await one.acquire('k', { minHold: 60_000 })).release();
    const leaving = new AbortController();
    await expectKeptOut(...[1, 2, 3].map(() => contend(two, 'k', { signal: leaving.signal })));
    expect(await two.inspect('k')).toMatchObject({ holders: [{ fence: expect.any(Number) }], waiting: 1 });
    leaving.abort();
  });

  it('refuses an unusable key, as list and forceRelease do', async () => {
    const { one } = await boot();
    await expect(collect(one.list(7 as any))).rejects.toBeInstanceOf(LockUsageError);
    await expect(one.inspect('')).rejects.toBeInstanceOf(LockKeyError);
    await expect(one.forceRelease(undefined as any)).rejects.toBeInstanceOf(LockKeyError);
  });
});

describeOnEachStore('list', (boot) => {
  it('gives each taken key once, with its state', async () => {
    const { one, two } = await boot();
    await one.withLock('released', () => {});
    const { lock } = await hold(one, 'k');
    await enqueue(two, 'k');
    expect(await collect(two.list())).toMatchObject([{ key: 'k', holders: [{ fence: lock.fence }], waiting: 1 }]);
  });

  it('takes its prefix as plain text, matched at the start of the key', async () => {
    const { one, two } = await boot();
    const keys = ['a', 'ab', 'ba', 'a*', 'a*b', 'a?', 'a[b]', 'a\\', 'a\\b', 'x}:lock:a', '{a}', 'a.', '锁:1', '^a'];
    await hold(one, keys);
    for (const prefix of ['', 'a', 'a*', '*', 'a?', '?', 'a[', 'a[b]', 'a\\', 'a.', '{', 'x}:', '锁', '^', 'none']) {
      expect([prefix, await listed(two, prefix)]).toEqual([prefix, keys.filter((k) => k.startsWith(prefix)).sort()]);
    }
  });
});

describeOnEachStore('forceRelease', (boot) => {
  it('says whether there was a holder', async () => {
    const { one, two } = await boot();
    expect(await two.forceRelease('k')).toBe(false);
    await one.withLock('k', () => {}, { minHold: 60_000 });
    expect(await two.forceRelease('k')).toBe(true);
    expect(await two.forceRelease('k')).toBe(false);
    expect(await isTaken(one, 'k')).toBe(false);
  });

  itWithMessages('tells the holder long before its next renewal, and serves the waiters in order', async () => {
    const { one, two } = await boot({ defaults: { lease: 600_000 } });
    const holder = await hold(one, 'k');
    const [next, last] = [await enqueue(two, 'k'), await enqueue(one, 'k')];
    expect(await two.forceRelease('k')).toBe(true);
    expect(await aborted(holder.lock.signal)).toMatchObject({ code: 'LOCK_LOST', key: 'k', reason: 'forced' });
    expect((await next.entered).fence).toBeGreaterThan(holder.lock.fence);
    await expect(holder.release()).rejects.toMatchObject({ reason: 'forced', result: 'done' });
    await expectKeptOut(last);
    expect(await next.release()).toBe('done');
    await last.entered;
  });

  it("serves a waiter of the holder's own replica while the old body still hangs", async () => {
    const { one, two } = await boot({ defaults: { lease: 600_000 } });
    const hung = await hold(one, 'k');
    const behind = contend(one, 'k');
    await two.forceRelease('k');
    expect((await behind.entered).fence).toBeGreaterThan(hung.lock.fence);
  });

  itWithMessages('removes and tells every shared holder, and one that was handed the key', async () => {
    const { one, two } = await boot({ defaults: { lease: 600_000 } });
    const writer = await hold(one, 'k');
    const heir = await enqueue(two, 'k', { mode: 'shared' });
    await writer.release();
    const locks = [await heir.entered, (await hold(one, 'k', { mode: 'shared' })).lock];
    await one.forceRelease('k');
    for (const lock of locks) expect(await aborted(lock.signal)).toMatchObject({ code: 'LOCK_LOST' });
    expect(await one.inspect('k')).toBeNull();
  });
});

describeOnEachStore('health', (boot) => {
  it('is available, also when asked many times at once, and leaves no lock behind', async () => {
    const { one, two } = await boot();
    const answers = await Promise.all([one, one, two, two].map((locks) => locks.health()));
    expect(answers).toEqual(Array(4).fill({ available: true }));
    expect(await listed(one)).toEqual([]);
  });

  it('is unavailable, with a reason, once the app has closed', async () => {
    const { one, first } = await boot();
    await first.close();
    expect(await one.health()).toEqual({ available: false, reason: expect.stringMatching(/\w/) });
  });
});
