import { hostname } from 'node:os';
import { describe, expect, it } from '@jest/globals';
import { assertLocksHeld, currentLock, type LockService, outsideLocks } from 'nestjs-locked';
import { of } from 'rxjs';
import { borrow } from '../../support/tokens.js';
import {
  aborted,
  contend,
  gate,
  hold,
  rejection,
  sleep,
  until,
  untilWaiting,
  untilFree,
} from '../../support/waiting.js';
import { messagesOn } from '../messages.js';
import { collect, expectKeptOut, letMistakesHappen, thrownBy } from '../probes.js';
import { describeOnEachStore, itWithMessages } from './stores.js';

const LONG = 60_000;
const GONE = { code: 'LOCK_LOST', reason: 'gone' };
const BUSY = { code: 'LOCK_BUSY' };
const USAGE = { code: 'LOCK_USAGE' };
const SEATS = ['c', 'a', 'b'];
/** The function goes on, but its lease is no longer renewed, as if its process had been paused. */
const STALLS = { lease: 400, maxHold: 1 };

const fail = () => Promise.reject(new Error('declined'));
const never = () => Promise.reject(new Error('It ran.'));
const holderOf = async (locks: LockService, key: string) => (await locks.inspect(key))!.holders[0];
const takenKeys = async (locks: LockService) => (await collect(locks.list())).map(({ key }) => key).sort();

describeOnEachStore('withToken', (boot) => {
  describe.each([[['a']], [SEATS]])('on %j', (keys) => {
    const sorted = keys.toSorted();
    const last = sorted.at(-1)!;
    const detached = async (locks: LockService, ttl = LONG, options = {}) =>
      (await locks.acquire(keys, options)).detach(ttl);

    it.each([false, true])(
      'puts the keys in the call chain, and then frees them (contended: %s)',
      async (isContended) => {
        const { one, two } = await boot();
        const events = messagesOn('handover');
        const handle = await one.acquire(keys, { name: 'seats', label: 'order 7' });
        const token = await handle.detach(LONG);
        const waiters = isContended ? [contend(one, last)] : [];
        await untilWaiting(one, last, waiters.length);

        const result = await two.withToken(token, async (lock) => {
          expect([lock.key, lock.fence, currentLock().fence]).toEqual([keys[0], handle.fence, handle.fence]);
          const owner = `${hostname()}:${process.pid}`;
          expect(await holderOf(one, last)).toMatchObject({ owner, label: 'order 7', fence: currentLock(last).fence });
          await expectKeptOut(...waiters);
          assertLocksHeld();
          return two.withLock(keys, () => 'sold', { wait: 0 });
        });

        expect(result).toBe('sold');
        for (const waiter of waiters) await waiter.release();
        expect(await takenKeys(one)).toEqual([]);
        expect(await rejection(one.withToken(token, never))).toMatchObject(GONE);
        const steps = ['detached', 'borrowed', 'released'];
        expect(events).toEqual(steps.flatMap((step) => sorted.map((key) => ({ key, name: 'seats', step }))));
      },
    );

    it.each([false, true])('leaves the token as it was if the function fails (contended: %s)', async (isContended) => {
      const { one, two } = await boot();
      const token = await detached(one);
      const before = await holderOf(one, last);
      const waiters = isContended ? [contend(one, last)] : [];
      await untilWaiting(one, last, waiters.length);
      const events = messagesOn('handover');

      await expect(two.withToken(token, fail, { lease: 2 * LONG })).rejects.toThrow('declined');
      expect(await rejection(two.withToken(token, () => of(1)))).toMatchObject(USAGE);

      expect(events.at(-1)).toMatchObject({ key: last, step: 'returned' });
      const after = await holderOf(one, last);
      expect(after).toMatchObject({ owner: 'detached', fence: before.fence });
      expect(after.expiresIn).toBeGreaterThan(LONG / 2);
      expect(after.expiresIn).toBeLessThan(LONG + 1000);
      await expectKeptOut(...waiters);
      expect(await one.withToken(token, () => 'retried')).toBe('retried');
    });

    it("renews the keys past the token's expiry, after which a failure frees them", async () => {
      const { one, two } = await boot();
      const running = await borrow(two, await detached(one, 800), { lease: 900 });
      await sleep(1200);
      expect(await takenKeys(one)).toEqual(sorted);
      running.lock.assertHeld();
      await running.fail();
      expect(await takenKeys(one)).toEqual([]);
    });

    it('keeps release, resume and another withToken waiting, and then they are busy', async () => {
      const { one, two } = await boot();
      const token = await detached(one);
      const running = await borrow(two, token, { label: 'webhook' });
      const busy = messagesOn('busy');
      for (const wait of [0, 120]) {
        const uses = [one.release(token, { wait }), one.resume(token, { wait }), one.withToken(token, never, { wait })];
        const errors = await Promise.all(uses.map(rejection));
        expect(errors).toMatchObject(Array(3).fill({ ...BUSY, key: 'a', holder: { label: 'webhook' } }));
        expect(busy.splice(0).map(({ waited }) => waited >= wait)).toEqual([true, true, true]);
      }
      expect(await takenKeys(one)).toEqual(sorted);
      expect(await running.succeed()).toBe('done');
    });

    it.each<[string, (locks: LockService, token: string) => Promise<unknown>]>([
      ['release', (locks, token) => locks.release(token).then((wasHeld) => wasHeld || Promise.reject(GONE))],
      ['resume', (locks, token) => locks.resume(token).then((handle) => handle.release())],
      ['withToken', (locks, token) => locks.withToken(token, () => {}, { wait: Infinity })],
    ])('lets a waiting %s in after a failure, and not after a success', async (_, use) => {
      const { one, two } = await boot();
      for (const ending of ['fail', 'succeed'] as const) {
        const token = await detached(one);
        const running = await borrow(two, token);
        const outcome = Promise.allSettled([use(one, token)]);
        await letMistakesHappen();
        await running[ending]();
        expect(await outcome).toMatchObject([ending === 'fail' ? { status: 'fulfilled' } : { reason: GONE }]);
        expect(await takenKeys(one)).toEqual([]);
      }
    });

    it('refuses a call that would wait for itself', async () => {
      const { one } = await boot();
      const token = await detached(one);
      await one.withToken(token, async () => {
        for (const use of [one.release(token), one.resume(token), one.withToken(token, never)]) {
          expect(await rejection(use)).toMatchObject({ ...USAGE, message: expect.stringContaining('wait for itself') });
        }
        expect(await rejection(outsideLocks(() => one.release(token, { wait: 0 })))).toMatchObject(BUSY);
      });
    });

    it('can be extended while it runs, but not shortened', async () => {
      const { one, two } = await boot();
      const token = await detached(one);
      const running = await borrow(two, token, { lease: 900 });
      expect(await one.extend(token, 1)).toBe(true);
      expect((await holderOf(one, last)).expiresIn).toBeGreaterThan(LONG / 2);
      expect(await one.extend(token, 10 * LONG)).toBe(true);
      // A renewal comes in between.
      await sleep(400);
      expect((await holderOf(one, last)).expiresIn).toBeGreaterThan(9 * LONG);
      await running.fail();
      expect((await holderOf(one, last)).expiresIn).toBeGreaterThan(9 * LONG);
    });

    it('gives the retry of a stalled function a higher fence, and the stalled one cannot disturb it', async () => {
      const { one, two } = await boot();
      const token = await detached(one);
      const stalled = await borrow(one, token, STALLS);
      const retry = await borrow(two, token);
      expect(retry.lock.fence).toBeGreaterThan(stalled.lock.fence);
      expect(thrownBy(stalled.lock.assertHeld)).toMatchObject({ code: 'LOCK_LOST' });
      expect(await rejection(stalled.succeed())).toMatchObject({ reason: 'max-hold', result: 'done' });
      expect(await rejection(one.release(token, { wait: 0 }))).toMatchObject(BUSY);
      await retry.fail();
      expect((await holderOf(one, keys[0])).fence).toBe(retry.lock.fence);
      expect(await one.release(token)).toBe(true);
    });

    it.each(['release', 'resume', 'shorten'])('can %s the token of a stalled function', async (use) => {
      const { one, two } = await boot();
      const token = await detached(one);
      const stalled = await borrow(one, token, STALLS);
      await sleep(STALLS.lease + 50);
      expect(await takenKeys(two)).toEqual(sorted);
      if (use === 'release') expect(await two.release(token)).toBe(true);
      if (use === 'shorten') expect(await two.extend(token, 100)).toBe(true);
      if (use === 'resume') {
        await using handle = await two.resume(token);
        expect(handle.fence).toBeGreaterThan(stalled.lock.fence);
      }
      await until(async () => (await takenKeys(two)).length === 0);
    });

    it('does not spend the token if the function returns after a loss', async () => {
      const { one } = await boot();
      const token = await detached(one);
      const call = one.withToken(token, ({ signal }) => aborted(signal), { maxHold: 1 });
      expect(await rejection(call)).toMatchObject({ reason: 'max-hold' });
      expect(await one.withToken(token, () => 'retried', { wait: 0 })).toBe('retried');
    });

    itWithMessages('tells the function of a forced release, which ends the whole token', async () => {
      const { one, two } = await boot();
      const token = await detached(one);
      const running = await borrow(two, token);
      await one.forceRelease(last);
      expect(await aborted(running.lock.signal)).toMatchObject({ reason: 'forced', key: last });
      await running.fail();
      expect(await takenKeys(one)).toEqual([]);
    });

    it('is spent only once the scope around it has succeeded', async () => {
      const { one, two } = await boot({ defaults: { reentrant: false } });
      const token = await detached(one);
      const sell = async () => {
        await two.withToken(token, () => 'sold');
        expect(await rejection(outsideLocks(() => one.release(token, { wait: 0 })))).toMatchObject(BUSY);
        expect(await rejection(two.release(token))).toMatchObject(USAGE);
      };
      await expect(two.holdLocks(() => sell().then(fail))).rejects.toThrow('declined');
      // The inner scope stands for a savepoint that is rolled back, and the last call for a failure that is caught.
      await two.holdLocks(() => rejection(two.holdLocks(() => sell().then(fail))));
      await two.holdLocks(() => rejection(two.withToken(token, fail)));
      expect((await holderOf(one, last)).owner).toBe('detached');
      await two.holdLocks(sell);
      expect(await takenKeys(one)).toEqual([]);
    });

    it('is spent at once, although a nested call outlives the function and keeps its key', async () => {
      const { one, two } = await boot();
      const token = await detached(one);
      const nested = await two.withToken(token, () => hold(two, last));
      expect(await one.release(token, { wait: 0 })).toBe(false);
      expect(await takenKeys(one)).toEqual([last]);
      expect(await nested.release()).toBe('done');
      expect(await takenKeys(one)).toEqual([]);
    });

    it('stays spent if a nested call outlives the function, and then lets the lease run out', async () => {
      const { one, two } = await boot();
      const token = await detached(one);
      const nested = await two.withToken(token, () => hold(two, last), { lease: 1000, maxHold: 1000 });
      await untilFree(one, last);
      expect(await rejection(one.withToken(token, never))).toMatchObject({ code: 'LOCK_LOST', reason: 'gone' });
      await rejection(nested.release());
    });

    it('borrows one permit, and leaves the other holders alone', async () => {
      const { one, two } = await boot();
      const tokens = [await detached(one, LONG, { permits: 3 }), await detached(one, LONG, { permits: 3, weight: 2 })];
      const running = await borrow(two, tokens[1], { label: 'rewritten' });
      await two.withToken(tokens[0], async () => {
        expect(await one.tryAcquire(last, { permits: 3 })).toBeNull();
        expect(await rejection(two.withLock(last, never))).toMatchObject(USAGE);
      });
      await running.fail();
      expect(await one.tryAcquire(last, { permits: 3, weight: 2 })).toBeNull();
      expect((await holderOf(one, last)).expiresIn).toBeGreaterThan(LONG / 2);
      expect(await one.release(tokens[1])).toBe(true);
    });
  });

  it('lets a once call re-enter a key that a scope keeps, and still spends or returns the token', async () => {
    const { one, two } = await boot();
    const once = (fn: () => unknown) => two.withLock('k', fn, { once: true });
    const token = await (await one.acquire('k')).detach(LONG);
    const extendAndSell = () => one.extend(token, LONG).then(() => 'first');
    await two.holdLocks(async () => {
      await rejection(two.withToken(token, fail));
      await once(extendAndSell);
    });
    expect(await once(never)).toBe('first');
    expect((await holderOf(one, 'k')).owner).toBe('detached');

    await one.forget('k');
    await two.holdLocks(() => two.withToken(token, () => {}).then(() => once(() => 'second')));
    expect([await once(never), await one.inspect('k')]).toEqual(['second', null]);
  });

  it('can be cancelled while it waits, and is not turned away by a crowd at its key', async () => {
    const { one, two } = await boot({ maxWaiters: 1 });
    const token = await (await one.acquire('k')).detach(LONG);
    const running = await borrow(two, token);
    contend(one, 'k');
    const cancel = new AbortController();
    const [cancelled, patient] = [
      one.withToken(token, never, { signal: cancel.signal }),
      one.withToken(token, () => 1),
    ];
    await letMistakesHappen();
    cancel.abort('no more');
    expect(await rejection(cancelled)).toBe('no more');
    await running.fail();
    expect(await patient).toBe(1);
  });

  it('is awaited by a shutdown', async () => {
    const { one, first } = await boot();
    const running = await borrow(one, await (await one.acquire('k')).detach(LONG));
    const closed = gate();
    void first.close().then(closed.open);
    await letMistakesHappen();
    expect(await running.succeed()).toBe('done');
    await closed.opened;
  });

  it('refuses bad input, and keeps the token meanwhile', async () => {
    const { one } = await boot();
    const token = await (await one.acquire('k')).detach(LONG);
    const messages = [
      one.withToken('k', never),
      one.withToken(token, undefined as any),
      one.withToken(token, never, { permits: 2 } as any),
      one.withToken(token, never, { wait: -1 }),
      one.release(token, { lease: 100 } as any),
    ].map(async (use) => (await rejection(use)).message);
    expect(await Promise.all(messages)).toEqual(
      [/not a token/, /then a function/, /no option "permits"/, /"wait" must be/, /no option "lease"/].map((pattern) =>
        expect.stringMatching(pattern),
      ),
    );
    expect(await one.release(token)).toBe(true);
  });
});

describeOnEachStore('one token for several keys', (boot) => {
  const detached = async (locks: LockService) => (await locks.acquire(SEATS)).detach(LONG);

  it('a handle takes all its keys or none', async () => {
    const { one, two } = await boot();
    const rival = await two.acquire('b');
    expect(await one.tryAcquire(SEATS)).toBeNull();
    expect(await rejection(one.acquire(SEATS, { wait: 0 }))).toMatchObject({ ...BUSY, key: 'b' });
    expect(await takenKeys(one)).toEqual(['b']);
    const waiting = one.acquire([...SEATS, 'a']);
    await rival.release();
    const handle = await waiting;
    expect([handle.key, await takenKeys(two)]).toEqual(['c', ['a', 'b', 'c']]);
    await handle.release();
    expect(await takenKeys(two)).toEqual([]);
    expect(await rejection(one.acquire([]))).toMatchObject({ code: 'LOCK_KEY' });
  });

  it('is extended, resumed and released as a whole', async () => {
    const { one, two } = await boot();
    const token = await detached(one);
    const holders = () => Promise.all(SEATS.map((key) => holderOf(one, key)));
    const fences = (await holders()).map(({ fence }) => fence);
    expect(await two.extend(token, 10 * LONG)).toBe(true);
    for (const { expiresIn } of await holders()) expect(expiresIn).toBeGreaterThan(9 * LONG);

    const handle = await two.resume(token);
    expect([handle.key, handle.fence]).toEqual(['c', fences[0]]);
    for (const { expiresIn } of await holders()) expect(expiresIn).toBeLessThan(LONG);
    expect([await one.extend(token, LONG), await one.release(token)]).toEqual([false, false]);
    const next = await handle.detach(LONG);
    expect(await holders()).toMatchObject(fences.map((fence) => ({ owner: 'detached', fence })));
    expect([await one.release(next), await takenKeys(one)]).toEqual([true, []]);
  });

  it('has one winner among racing calls', async () => {
    const { one, two } = await boot();
    const uses = [
      (locks: LockService, token: string) => locks.release(token),
      (locks: LockService, token: string) => locks.resume(token).then((handle) => handle.release().then(() => true)),
      (locks: LockService, token: string) => locks.withToken(token, () => true),
    ];
    for (const first of uses) {
      for (const second of uses) {
        const token = await detached(one);
        const outcomes = [first(one, token), second(two, token), second(one, token)].map((use) =>
          use.catch((error) => (expect(error).toMatchObject(GONE), false)),
        );
        expect((await Promise.all(outcomes)).filter(Boolean)).toHaveLength(1);
        expect(await takenKeys(one)).toEqual([]);
      }
    }
  });

  it.each(['a', 'b', 'c'])('is gone with its key %s, and its next use frees the rest', async (key) => {
    const { one, two } = await boot();
    const uses = [
      async (token: string) => expect(await two.extend(token, LONG)).toBe(false),
      async (token: string) => expect(await two.release(token)).toBe(false),
      async (token: string) => expect(await rejection(two.resume(token))).toMatchObject({ ...GONE, key }),
      async (token: string) => expect(await rejection(two.withToken(token, never))).toMatchObject({ ...GONE, key }),
    ];
    for (const use of uses) {
      const token = await detached(one);
      await one.forceRelease(key);
      await using rival = await one.acquire(key);
      await use(token);
      expect(await collect(one.list())).toMatchObject([{ key, holders: [{ fence: rival.fence }] }]);
    }
  });

  it('is not made if the handle has lost a key, and the rest are freed', async () => {
    const { one, two } = await boot();
    const handle = await one.acquire(SEATS);
    await two.forceRelease('b');
    expect(await rejection(handle.detach(LONG))).toMatchObject({ code: 'LOCK_LOST', key: 'b' });
    await until(async () => (await takenKeys(two)).length === 0);
  });

  it('works for many keys', async () => {
    const { one, two } = await boot();
    const token = await (await one.acquire(Array.from({ length: 200 }, (_, seat) => `seat:${seat}`))).detach(LONG);
    await rejection(two.withToken(token, fail));
    expect(await one.extend(token, LONG)).toBe(true);
    expect(await two.withToken(token, () => currentLock('seat:199').key)).toBe('seat:199');
    await until(async () => (await takenKeys(one)).length === 0);
  });

  it('takes any text as keys, and is refused if it was cut off', async () => {
    const { one, two } = await boot();
    const keys = ['a.b', '"], 红 {x}', 'with\nline', 'x'.repeat(1024)];
    const token = await (await one.acquire(keys)).detach(LONG);
    expect(token).toMatch(/^[\w.-]+$/);
    for (const length of [24, 25, 30, 31, 32, 33, 255, token.length - 1]) {
      expect(await rejection(two.release(token.slice(0, length)))).toMatchObject(USAGE);
    }
    await rejection(two.withToken(token, fail));
    expect(await two.withToken(token, () => keys.map((key) => currentLock(key).key))).toEqual(keys);
  });
});
