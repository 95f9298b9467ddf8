import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { assertLocksHeld, currentLock, HoldLocks, Locked, outsideLocks } from 'nestjs-locked';
import { logged } from '../../support/apps.js';
import { aborted, gate, hold, rejection, sleep, untilFree, untilWaiting } from '../../support/waiting.js';
import { messagesOn } from '../messages.js';
import { blockEventLoop, isTaken, letMistakesHappen, Section, thrownBy, together } from '../probes.js';
import { describeOnEachStore, itWithMessages } from './stores.js';

const fenceOf = ({ fence }: { fence: number }) => fence;

@Injectable()
class Shop {
  @Locked('stock:<id>')
  async deduct(id: string) {
    return `${id}@${currentLock().fence}`;
  }

  @HoldLocks()
  async checkout(ids: string[], commit: () => Promise<unknown>) {
    const lines: string[] = [];
    for (const id of ids) lines.push(await this.deduct(id));
    assertLocksHeld();
    await commit();
    return lines;
  }
}

describeOnEachStore('holding until the commit', (boot) => {
  it('keeps what the calls inside took until the method ends, well or not', async () => {
    const { first, two } = await boot({}, { providers: [Shop] });
    const [shop, kept] = [first.app.get(Shop), messagesOn('kept')];
    const taken = () => Promise.all(['stock:a', 'stock:b'].map((key) => isTaken(two, key)));
    const lines = await shop.checkout(['a', 'b', 'a'], async () => expect(await taken()).toEqual([true, true]));
    expect(lines[2]).toBe(lines[0]);
    expect(await taken()).toEqual([false, false]);
    expect(kept).toEqual(['stock:a', 'stock:b'].map((key) => ({ key, name: 'stock:<id>' })));

    const error = new Error('rolled back');
    expect(await rejection(shop.checkout(['a', 'b'], () => Promise.reject(error)))).toBe(error);
    expect(await taken()).toEqual([false, false]);
  });

  it.each([{}, { permits: 3 }])('lets calls side by side take turns on a new key (%j)', async (options) => {
    const { one, two } = await boot();
    const section = new Section();
    const other = await hold(two, 'k', { fair: true });
    const visit = (i: number) =>
      one.withLock(i % 2 ? ['k', `own:${i}`] : 'k', () => section.visit().then(() => currentLock('k').fence), options);
    const scope = one.holdLocks(() => together(6, visit));
    await untilWaiting(two, 'k', 1);
    await other.release();
    expect(new Set(await scope).size).toBe(1);
    expect(section).toMatchObject({ visits: 6, mostAtOnce: 1 });
  });

  it('gives each of those calls its own wait and signal', async () => {
    const { one, two } = await boot();
    const other = await hold(two, 'k');
    const cancel = new AbortController();
    await one.holdLocks(async () => {
      const short = one.withLock('k', fenceOf, { wait: 60, onBusy: () => 'busy' });
      const patient = one.withLock('k', fenceOf, { wait: Infinity });
      const hasty = one.withLock('k', fenceOf, { wait: 120, onBusy: () => 'busy' });
      const cancelled = rejection(one.withLock('k', fenceOf, { signal: cancel.signal }));
      cancel.abort('enough');
      expect(await Promise.all([short, hasty, cancelled])).toEqual(['busy', 'busy', 'enough']);
      await other.release();
      expect(await patient).toBeGreaterThan(other.lock.fence);
    });
  });

  it('lets a call re-enter a lock from outside the scope while another waits for its turn', async () => {
    const { one } = await boot();
    const twice = () => one.withLock('k', () => sleep(5).then(() => one.withLock('k', fenceOf, { wait: Infinity })));
    const fences = await one.withLock('k', () => one.holdLocks(() => together(2, twice)));
    expect(fences[0]).toBe(fences[1]);
  });

  it('keeps its turn at a key from outside, and that key, until it ends', async () => {
    const { one, two } = await boot();
    const [section, commit] = [new Section(), gate()];
    const checkout = (end: () => Promise<void>) => one.holdLocks(() => one.withLock('k', () => {}).then(end));
    await one.withLock('k', () => together(3, () => checkout(() => section.visit(10))));
    expect(section).toMatchObject({ visits: 3, mostAtOnce: 1 });

    const { unawaited } = await one.withLock('k', () => ({ unawaited: checkout(() => commit.opened) }));
    await letMistakesHappen();
    expect(await isTaken(two, 'k')).toBe(true);
    commit.open();
    await unawaited;
    expect(await isTaken(two, 'k')).toBe(false);
  });

  it('lets nested calls take a key that a call which waits for their turn also wants', async () => {
    const { one } = await boot();
    const nested = () => together(2, () => one.withLock('b', fenceOf));
    const [[first, second], last] = await one.holdLocks(() =>
      Promise.all([one.withLock('a', () => sleep(10).then(nested)), one.withLock(['b', 'a'], fenceOf)]),
    );
    expect([second, last]).toEqual([first, first]);
  });

  it('keeps the keys of an inner scope that outlives the outermost', async () => {
    const { one, two } = await boot();
    const [taken, commit] = [gate(), gate()];
    let inner!: Promise<void>;
    await one.holdLocks(() => {
      inner = one.holdLocks(() => one.withLock('k', taken.open).then(() => commit.opened));
      return taken.opened;
    });
    await letMistakesHappen();
    expect(await isTaken(two, 'k')).toBe(true);
    commit.open();
    await inner;
    expect(await isTaken(two, 'k')).toBe(false);
  });

  it('lets such an inner scope re-enter its permit, when the outermost has released another of the key', async () => {
    const { one } = await boot();
    const outerHasEnded = gate();
    const take = () => one.withLock('k', fenceOf, { permits: 3, wait: 0 });
    let inner!: Promise<number[]>;
    await one.holdLocks(async () => {
      inner = one.holdLocks(async () => [await take(), await outerHasEnded.opened.then(take)]);
      await take();
    });
    outerHasEnded.open();
    const [first, second] = await inner;
    expect(second).toBe(first);
  });

  it('stores no result of once for a scope that failed, while the call ran or further in', async () => {
    const { one } = await boot();
    const [running, end] = [gate(), gate()];
    const pay = (key: string, work: () => unknown) => one.withLock(key, work, { once: true });
    const fail = () => Promise.reject(new Error('rolled back'));
    let late!: Promise<unknown>;
    await rejection(
      one.holdLocks(() => ((late = pay('late', () => (running.open(), end.opened))), running.opened.then(fail))),
    );
    end.open();
    await late;
    await one.holdLocks(async () => {
      await pay('good', () => 1);
      await rejection(one.holdLocks(() => pay('inner', () => 1).then(fail)));
    });
    expect(await Promise.all(['late', 'inner', 'good'].map((key) => one.forget(key)))).toEqual([false, false, true]);
  });

  it('starts no call once a lease has run out unnoticed', async () => {
    const { one } = await boot();
    let starts = 0;
    const scope = one.holdLocks(async () => {
      await one.withLock('a', () => {}, { lease: 400 });
      blockEventLoop(420);
      await one.withLock('a2', () => starts++);
    });
    expect([(await rejection(scope)).reason, starts]).toEqual(['expired', 0]);
  });

  it('warns once if the defaults leave it nothing to keep', async () => {
    const { one } = await boot({ defaults: { reentrant: false } });
    await together(2, () => one.holdLocks(() => {}));
    expect(logged).toMatchObject([{ text: expect.stringContaining('holdLocks keeps only') }]);
  });

  it('counts the outermost scope', async () => {
    const { one, two } = await boot();
    await one.holdLocks(async () => {
      await one.holdLocks(() => one.withLock('a', () => one.withLock('b', () => {})));
      expect([await isTaken(two, 'a'), await isTaken(two, 'b')]).toEqual([true, true]);
      expect(thrownBy(currentLock)).toMatchObject({ code: 'LOCK_USAGE' });
    });
    expect([await isTaken(two, 'a'), await isTaken(two, 'b')]).toEqual([false, false]);
  });

  itWithMessages('starts no call after a loss, and ends in that loss', async () => {
    const { one, two } = await boot();
    const lost = { code: 'LOCK_LOST', key: 'a', reason: 'forced' };
    const other = await hold(two, 'queued');
    let starts = 0;
    const scope = one.holdLocks(async () => {
      await one.withLock('a', () => {});
      const queued = rejection(one.withLock('queued', () => starts++));
      await two.forceRelease('a');
      await aborted(currentLock('a').signal);
      await other.release();
      const errors = [thrownBy(assertLocksHeld), await queued, await rejection(one.withLock('b', () => starts++))];
      expect(errors).toMatchObject([lost, lost, lost]);
      return 'swallowed';
    });
    expect(await rejection(scope)).toMatchObject({ ...lost, result: 'swallowed' });
    expect([starts, await isTaken(two, 'queued')]).toEqual([0, false]);
  });

  it('checks locks that no scope keeps too', async () => {
    const { one, two } = await boot();
    const call = one.withLock('outer', async ({ signal }) => {
      await two.forceRelease('outer');
      await aborted(signal);
      return one.withLock('inner', () => thrownBy(assertLocksHeld).key);
    });
    expect((await rejection(call)).result).toBe('outer');
  });

  it('refuses a stricter lock on a key that it keeps', async () => {
    const { one } = await boot();
    await one.holdLocks(async () => {
      await one.withLock('k', () => {}, { mode: 'shared' });
      expect(await rejection(one.withLock('k', () => {}))).toMatchObject({ code: 'LOCK_USAGE' });
    });
  });

  it('does not keep the locks of another app', async () => {
    const [{ one }, other] = [await boot(), await boot()];
    await one.holdLocks(async () => {
      await other.one.withLock('k', () => {});
      expect(await other.two.inspect('k')).toBeNull();
    });
  });

  it('ends a maxHold with its own call', async () => {
    const { one } = await boot();
    await one.holdLocks(async () => {
      await one.withLock('k', () => {}, { maxHold: 200 });
      await sleep(250);
      assertLocksHeld();
    });
    const overdue = one.holdLocks(() => one.withLock('k', ({ signal }) => aborted(signal), { maxHold: 20 }));
    expect(await rejection(overdue)).toMatchObject({ reason: 'max-hold' });
  });

  it('leaves handles, calls that do not re-enter, and calls that outlive it to release as usual', async () => {
    const { one, two } = await boot();
    const [inside, end, after] = [gate(), gate(), gate()];
    let late!: Promise<unknown>[];
    await one.holdLocks(async () => {
      await (await one.acquire('k')).release();
      await one.withLock('k', () => {}, { reentrant: false });
      await outsideLocks(() => one.withLock('k', () => {}));
      expect(await isTaken(two, 'k')).toBe(false);
      late = [
        one.withLock('k', () => (inside.open(), end.opened)),
        after.opened.then(() => one.withLock('j', fenceOf)),
      ];
      await inside.opened;
    });
    after.open();
    await late[1];
    expect([await isTaken(two, 'j'), await isTaken(two, 'k')]).toEqual([false, true]);
    end.open();
    await late[0];
    await untilFree(two, 'k');
  });
});
