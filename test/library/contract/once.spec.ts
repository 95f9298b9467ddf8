import { Readable } from 'node:stream';
import { expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Locked, LockBusyError, LockLostError, LockMismatchError, LockUsageError } from 'nestjs-locked';
import { logged } from '../../support/apps.js';
import { gate, hold, rejection, until, untilFree, untilWaiting } from '../../support/waiting.js';
import { describeOnEachStore, itWithMessages } from './stores.js';

const ONCE = { once: true };
const never = () => Promise.reject(new Error('It ran a second time.'));

/** A run that has started, and ends as the test says. */
async function running(locks, outcome: () => unknown, options: object = ONCE) {
  const [started, end] = [gate(), gate()];
  const call = locks.withLock('k', () => (started.open(), end.opened.then(outcome)), options);
  call.catch(() => {});
  await started.opened;
  return () => (end.open(), call);
}

describeOnEachStore('a call with once', (boot) => {
  it.each([false, true])('runs once for a crowd, each of which gets its own copy (fair: %p)', async (fair) => {
    const { one, two } = await boot({ defaults: { fair } });
    const finish = await running(one, () => ({ total: 1 }));
    const crowd = Array.from({ length: 100 }, (_, i) => [one, two][i % 2].withLock('k', never, ONCE));
    await until(async () => one === two || (await one.inspect('k')).waiting > 0);
    const results = [await finish(), ...(await Promise.all(crowd)), await two.withLock('k', never, ONCE)];
    expect(results).toEqual(Array(102).fill({ total: 1 }));
    expect(new Set(results).size).toBe(102);
    await untilFree(one, 'k');
  });

  it('runs once for a crowd that comes at a free key', async () => {
    const { one, two } = await boot();
    let runs = 0;
    const crowd = Array.from({ length: 50 }, (_, i) => [one, two][i % 2].withLock('k', () => ++runs, ONCE));
    expect(await Promise.all(crowd)).toEqual(Array(50).fill(1));
  });

  itWithMessages('takes no turn for its copy, behind plain callers or minHold', async () => {
    const { one, two } = await boot();
    const finish = await running(one, () => 1, { once: true, minHold: 60_000 });
    const plain = two.withLock('k', never, { wait: 1500, onBusy: () => 'busy' });
    const waiter = two.withLock('k', never, { once: true, wait: Infinity });
    await until(async () => one === two || (await one.inspect('k')).waiting > 0);
    await finish();
    expect(await Promise.race([waiter, plain])).toBe(1);
    expect(await one.withLock('k', never, { once: true, wait: 0 })).toBe(1);
    expect(await plain).toBe('busy');
  });

  it('leaves calls without it alone', async () => {
    const { one } = await boot();
    await one.withLock('k', () => 1, ONCE);
    const calls = [one.withLock('k', never, ONCE), one.withLock('k', () => 2, { once: false })];
    expect(await Promise.all(calls)).toEqual([1, 2]);
  });

  it('runs again after keepFor, or forget', async () => {
    const { one, two } = await boot();
    let runs = 0;
    const call = (once) => one.withLock('k', () => ++runs, { once });
    await call(true);
    expect([await two.forget('k'), await two.forget('k')]).toEqual([true, false]);
    const storedBy = performance.now();
    expect(await call({ keepFor: 1000 })).toBe(2);
    await until(async () => (await call(true)) === 3);
    expect(performance.now() - storedBy).toBeGreaterThan(990);
  });

  it('refuses another fingerprint, waiting or late', async () => {
    const { one, two } = await boot();
    const by = (text) => ({ once: { fingerprint: () => text } });
    const finish = await running(one, () => 'for a', by('a'));
    const waiters = [one, two].map((locks) => rejection(locks.withLock('k', never, by('b'))));
    await finish();
    for (const error of await Promise.all([...waiters, rejection(two.withLock('k', never, by('b')))])) {
      expect(error).toBeInstanceOf(LockMismatchError);
      expect([error.code, error.getStatus()]).toEqual(['LOCK_MISMATCH', 422]);
    }
    expect(await two.withLock('k', never, by('a'))).toBe('for a');
  });

  it("shares the method's error with waiters of the same fingerprint, and stores none", async () => {
    const { one } = await boot();
    const failure = new Error('declined');
    const finish = await running(one, () => Promise.reject(failure));
    const same = rejection(one.withLock('k', never, ONCE));
    const other = one.withLock('k', () => 'anew', { once: { fingerprint: () => 'other' } });
    expect(await Promise.all([rejection(finish()), same, other])).toEqual([failure, failure, 'anew']);
  });

  it('gives each waiter its own wait, signal and onBusy', async () => {
    const { one } = await boot();
    const finish = await running(one, () => 1);
    const controller = new AbortController();
    const cancelled = rejection(one.withLock('k', never, { once: true, signal: controller.signal }));
    const busy = rejection(one.withLock('k', never, { once: true, wait: 20 }));
    const skipped = one.withLock('k', never, { once: true, wait: 0, onBusy: 'skip' });
    const patient = one.withLock('k', never, ONCE);
    controller.abort('left');
    expect(await Promise.all([cancelled, busy, skipped])).toEqual(['left', expect.any(LockBusyError), undefined]);
    await finish();
    expect(await patient).toBe(1);
  });

  it('stores nothing after a loss, which is not shared', async () => {
    const { one, two } = await boot();
    const finish = await running(one, () => 'stale');
    const waiter = one.withLock('k', () => 'fresh', ONCE);
    await two.forceRelease('k');
    expect(await waiter).toBe('fresh');
    const error = await rejection(finish());
    expect([error instanceof LockLostError, error.result]).toEqual([true, 'stale']);
    expect(await two.withLock('k', never, ONCE)).toBe('fresh');
  });

  it('waits for a plain holder if there is no result', async () => {
    const { one, two } = await boot();
    const holder = await hold(one, 'k');
    const waiter = two.withLock('k', () => 1, { once: true, fair: true });
    await untilWaiting(one, 'k', 1);
    await holder.release();
    expect(await waiter).toBe(1);
  });

  it('gives plain data back whole', async () => {
    const { one, two } = await boot();
    const data = () => ({
      json: [null, true, 1.5, 'é\u0000\ud800', { a: [] }, ['u']],
      more: [undefined, -0, NaN, -Infinity, 2n ** 70n, new Date(5), Buffer.from([0, 255])],
      nested: new Map<unknown, unknown>([[{ id: 1 }, new Set([1, [2]])]]),
    });
    await one.withLock('k', data, ONCE);
    expect(await two.withLock('k', never, ONCE)).toStrictEqual(data());
    await one.withLock('odd', () => JSON.parse('{"__proto__":{"admin":true}}'), ONCE);
    const odd: any = await two.withLock('odd', never, ONCE);
    expect([odd.admin, Object.keys(odd)]).toEqual([undefined, ['__proto__']]);
  });

  class Receipt {
    id = 7;
  }

  it('gives an object that appears twice back as two', async () => {
    const { one, two } = await boot();
    const address = { city: 'Oslo' };
    await one.withLock('k', () => [address, address], { once: true });
    const copy = await two.withLock('k', (): object[] => [], { once: true });
    expect([copy, copy[0] === copy[1]]).toEqual([[address, address], false]);
  });

  it('gives an instance back only through revive', async () => {
    const { one, two } = await boot();
    const options = { once: { revive: (plain) => Object.assign(new Receipt(), plain) } };
    await one.withLock('k', () => new Receipt(), options);
    expect(await two.withLock('k', never, options)).toStrictEqual(new Receipt());
    await expect(two.withLock('k', never, ONCE)).rejects.toThrow(/once\.revive/);
  });

  const circle: any = {};
  circle.self = circle;
  it.each([
    ['instance of Receipt', { list: [new Receipt()] }],
    ['stream', Readable.from([])],
    ['function', { run() {} }],
    ['1 MiB', 'é'.repeat(600_000)],
    ['contains itself', circle],
    ['kind RegExp', /a/],
  ])('gives a result that cannot be stored (%s) to its caller, and an error to repeats', async (why, result) => {
    const { one, two } = await boot();
    expect((await one.withLock('k', () => result, ONCE)) === result).toBe(true);
    expect(logged.map(({ text }) => text)).toEqual([expect.stringContaining(why)]);
    const error = await rejection(two.withLock('k', never, ONCE));
    expect([error instanceof LockUsageError, error.message]).toEqual([true, expect.stringContaining(why)]);
  });

  it('is refused for several keys, or one that its chain holds', async () => {
    const { one } = await boot();
    await expect(one.withLock(['a', 'b'], never, ONCE)).rejects.toThrow(/one key/);
    await expect(one.withLock('k', () => one.withLock('k', never, ONCE))).rejects.toThrow(/does not hold/);
  });

  it('stores under holdLocks only if that ends well', async () => {
    const { one, two } = await boot();
    const failing = one.holdLocks(() => one.withLock('k', () => 'rolled back', ONCE).then(never));
    await rejection(failing);
    await one.holdLocks(() => one.withLock('k', () => 'committed', ONCE));
    expect(await two.withLock('k', never, ONCE)).toBe('committed');
  });

  it('is served if it began before its app closed', async () => {
    const { one, first } = await boot();
    const call = one.withLock('k', () => 1, ONCE);
    await first.close();
    expect(await call).toBe(1);
  });

  it('tells the methods of @Locked apart, and takes options from a function', async () => {
    const work = jest.fn((id: number) => `report ${id}`);
    @Injectable()
    class Reports {
      readonly tenant = { id: 't1', keepFor: 5000 };

      @Locked('report:<this.tenant.id>:<id>', function (id) {
        return { once: { keepFor: this.tenant.keepFor }, label: `job ${id}` };
      })
      async build(id) {
        return [work(id), (await one.inspect(`report:t1:${id}`)).holders[0].label];
      }

      @Locked('report:t1:<id>', ONCE)
      async print(id) {
        return work(id);
      }
    }
    const { one, first } = await boot({}, { providers: [Reports] });
    const reports = first.app.get(Reports);
    expect([await reports.build(1), await reports.build(1)]).toEqual(Array(2).fill(['report 1', 'job 1']));
    await expect(reports.print(1)).rejects.toBeInstanceOf(LockMismatchError);
    expect(work).toHaveBeenCalledTimes(1);
  });
});
