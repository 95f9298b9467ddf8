import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { expect, it } from '@jest/globals';
import { currentLock, LockKeyError, LockUsageError, outsideLocks } from 'nestjs-locked';
import { aborted, contend, gate, hold, sleep, until, untilFree, untilWaiting } from '../../support/waiting.js';
import { blockEventLoop, isTaken, letMistakesHappen, Section, stopwatch, thrownBy, together } from '../probes.js';
import { describeOnEachStore } from './stores.js';

setFlagsFromString('--expose-gc');
const collectGarbage: () => void = runInNewContext('gc');

describeOnEachStore('a method starts with its whole lease', (boot) => {
  it.each([{}, { fair: true }, { permits: 2 }, { mode: 'shared' }, { lease: 60_000 }] as const)(
    'after it queued with %j',
    async (options) => {
      const { one, two } = await boot({ defaults: { lease: 9000 } });
      const holder = await hold(one, 'k', { fair: true });
      const next = contend(two, 'k', options);
      await untilWaiting(one, 'k', 1);
      await holder.release();
      await next.entered;
      const [{ heldFor, expiresIn }] = (await one.inspect('k'))!.holders;
      expect(heldFor + expiresIn).toBeGreaterThan(('lease' in options ? options.lease : 9000) - 5);
    },
  );

  it('though another method of the same tick used most of it up', async () => {
    const { one } = await boot({ defaults: { lease: 2000 } });
    const look = async () => (await one.inspect('second'))!.holders[0].expiresIn;
    const [, left] = await Promise.all([
      one.withLock('first', () => blockEventLoop(1300), { lease: 60_000 }),
      one.withLock('second', look),
    ]);
    expect(left).toBeGreaterThan(1000);
  });
});

describeOnEachStore('callers of one replica', (boot) => {
  it('have only as many requests in the store as there are permits, and keep their order', async () => {
    const { one, two } = await boot();
    const holder = await hold(one, 'k');
    const order: number[] = [];
    const calls = together(40, (index) => two.withLock('k', () => order.push(index), { permits: 3 }));
    await untilWaiting(one, 'k', 3);
    await Promise.all([holder.release(), calls]);
    expect(order).toEqual([...Array(40).keys()]);
  });

  it('take turns under one permit when a holder fans out', async () => {
    const { one, two } = await boot();
    const section = new Section();
    const fanOut = (locks) => together(10, () => locks.withLock('k', () => section.visit(), { permits: 2 }));
    await Promise.all([one, two].map((locks) => locks.withLock('k', () => fanOut(locks), { permits: 2 })));
    expect(section.visits).toBe(20);
    expect(section.mostAtOnce).toBeLessThanOrEqual(2);
  });

  it('leave timers their turn while they try in a tight loop', async () => {
    const { one, two } = await boot();
    const held = one.withLock('k', () => sleep(20));
    await until(() => two.inspect('k'));
    let handle;
    while (!(handle = await two.tryAcquire('k')));
    await Promise.all([held, handle.release()]);
    expect(await two.inspect('k')).toBeNull();
  });
});

describeOnEachStore('several keys with wait: 0', (boot) => {
  it.each([2, 300])('have exactly one winner when calls race for the same %i', async (count) => {
    const { one, two } = await boot({ defaults: { wait: 0 } });
    for (let round = 0; round < 5; round++) {
      const keys = Array.from({ length: count }, (_, index) => `${round}:${index}`);
      const elapsed = stopwatch();
      const rivals = [one, two, one].map((locks) => contend(locks, keys));
      await Promise.allSettled(rivals.map(({ entered }) => entered));
      const winners = rivals.filter(({ lock }) => lock);
      // A call waits half a second for the others to give their keys back, which a busy machine can use up.
      expect(elapsed() < 500 ? [1] : [0, 1]).toContain(winners.length);
      await winners[0]?.release();
    }
  });

  it('keep no later key while they wait for an earlier one', async () => {
    const { one, two } = await boot();
    const blocker = await hold(one, 'b', { fair: true });
    const all = contend(two, ['a', 'b', 'c']);
    await untilWaiting(one, 'b', 1);
    await untilFree(one, 'c');
    expect(await isTaken(one, 'a')).toBe(true);
    await blocker.release();
    await all.entered;
    expect(await isTaken(one, 'c')).toBe(true);
  });
});

describeOnEachStore('a claim ends once', (boot) => {
  it('when its handle is released from inside its own release', async () => {
    const { one, first } = await boot({ drainTimeout: 600_000 });
    const handle = await one.acquire('twice', { lease: 100 });
    handle.signal.addEventListener('abort', () => void handle.release());
    blockEventLoop(120);
    await handle.release();
    const holder = await hold(one, 'other');
    let isClosed = false;
    const closed = first.close().then(() => (isClosed = true));
    await letMistakesHappen();
    expect([isClosed, holder.lock.signal.aborted]).toEqual([false, false]);
    expect(await holder.release()).toBe('done');
    await closed;
  });

  it('when its handle is lost and never released, which shutdown does not wait for', async () => {
    const { one, first } = await boot({ drainTimeout: 600_000 });
    expect(await aborted((await one.acquire('k', { maxHold: 20 })).signal)).toMatchObject({ reason: 'max-hold' });
    await expect(first.close()).resolves.toBeUndefined();
  });
});

describeOnEachStore('a long call chain', (boot) => {
  it('can nest thousands of different keys', async () => {
    const { one, two } = await boot();
    const nest = (left) => one.withLock(`k${left}`, () => (left > 0 ? nest(left - 1) : currentLock('k2000').key));
    expect(await nest(2000)).toBe('k2000');
    expect(await two.inspect('k2000')).toBeNull();
  });

  it.each([
    ['the same key', () => 'k'],
    ['a new key', (run) => `k${run}`],
  ])('forgets the earlier runs of a job that starts the next on %s from inside its lock', async (_, keyOf) => {
    const { one } = await boot();
    const [lastRun, end] = [gate(), gate()];
    const signals: WeakRef<AbortSignal>[] = [];
    const run = (count) =>
      void one.withLock(keyOf(count), ({ signal }) => {
        signals.push(new WeakRef(signal));
        return count < 200 ? run(count + 1) : (lastRun.open(), end.opened);
      });
    run(0);
    await lastRun.opened;
    const kept = () => (collectGarbage(), signals.filter((signal) => signal.deref()).length);
    await expect(until(() => kept() < 10)).resolves.toBe(true);
  });
});

describeOnEachStore('outsideLocks', (boot) => {
  it('runs its function in an empty call chain, and gives its result', async () => {
    const { one } = await boot({ defaults: { wait: 0 } });
    await one.withLock('k', async () => {
      expect(outsideLocks(() => thrownBy(currentLock))).toBeInstanceOf(LockUsageError);
      const later = outsideLocks(() => sleep(1).then(() => one.withLock('k', () => 'ran', { onBusy: () => 'busy' })));
      expect([await later, currentLock().key]).toEqual(['busy', 'k']);
    });
  });

  it('refuses anything but a function', () => {
    expect(() => outsideLocks('k' as any)).toThrow(LockUsageError);
  });
});

describeOnEachStore('a key with half a character', (boot) => {
  it.each(['\ud83d', 'a\udd12b', '🔒'.slice(0, 1) + 'x'])('such as %j is refused', async (key) => {
    const { one } = await boot();
    await expect(one.withLock(key, () => {})).rejects.toBeInstanceOf(LockKeyError);
  });
});
