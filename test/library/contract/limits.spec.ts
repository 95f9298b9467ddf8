import { expect, it } from '@jest/globals';
import { LockBusyError } from 'nestjs-locked';
import { contend, hold, rejection, sleep, until } from '../../support/waiting.js';
import { enqueue, expectKeptOut, isTaken, Section, together } from '../probes.js';
import { describeOnEachStore } from './stores.js';

const SHARED = { mode: 'shared' } as const;
const EXCLUSIVE = { mode: 'exclusive' } as const;
const permits = (count) => ({ permits: count });

describeOnEachStore('holders of one key', (boot) => {
  it.each([
    [[EXCLUSIVE], {}, false],
    [[EXCLUSIVE], SHARED, false],
    [[EXCLUSIVE], permits(5), false],
    [[SHARED], EXCLUSIVE, false],
    [[SHARED, SHARED, SHARED], SHARED, true],
    [[permits(1)], permits(1), false],
    [[permits(2)], EXCLUSIVE, false],
    [[permits(2)], permits(2), true],
    [[permits(2), permits(2)], permits(2), false],
    [[permits(2), permits(5)], permits(5), false],
    [[permits(5), permits(5)], permits(2), false],
    [[permits(5), permits(3)], permits(3), true],
    [[permits(2), SHARED], SHARED, false],
    [[SHARED, SHARED], permits(3), true],
  ])('%j admit %j: %p', async (held, newcomer, admitted) => {
    const { one, two } = await boot({ defaults: { wait: 0 } });
    for (const [index, options] of held.entries()) await hold([one, two][index % 2], 'k', options);
    for (const locks of [one, two]) {
      expect(await locks.withLock('k', () => true, { ...newcomer, onBusy: () => false })).toBe(admitted);
    }
  });

  it('admit more as soon as the strictest of them leaves', async () => {
    const { one, two } = await boot();
    const strict = await hold(one, 'k', permits(2));
    await hold(two, 'k', permits(3));
    const waiters = [];
    for (const locks of [one, two, one]) waiters.push(await enqueue(locks, 'k', permits(3)));
    await strict.release();
    await Promise.all([waiters[0].entered, waiters[1].entered]);
    await expectKeptOut(waiters[2]);
  });
});

describeOnEachStore('a shared lock', (boot) => {
  it('lets a writer in when the last reader has left, and then all the readers behind it together', async () => {
    const { one, two } = await boot();
    const early = [await hold(one, 'k', SHARED), await hold(two, 'k', SHARED)];
    const writer = await enqueue(two, 'k', { fair: false });
    const late = [await enqueue(one, 'k', SHARED), await enqueue(two, 'k', { ...SHARED, fair: false })];
    await expect(one.acquire('k', { ...SHARED, wait: 0 })).rejects.toBeInstanceOf(LockBusyError);
    await early[0].release();
    await expectKeptOut(writer, ...late);
    await early[1].release();
    await writer.entered;
    await expectKeptOut(...late);
    await writer.release();
    await Promise.all(late.map((reader) => reader.entered));
  });

  it('does not let a stream of readers starve a writer', async () => {
    const { one, two } = await boot();
    let [readers, written] = [0, false];
    const read = async () => {
      readers++;
      await sleep(5);
      readers--;
    };
    const stream = together(6, async (index) => {
      await sleep(index);
      while (!written) await [one, two][index % 2].withLock('k', read, SHARED);
    });
    await until(() => readers > 1);
    expect(await two.withLock('k', () => sleep(10).then(() => readers)).finally(() => (written = true))).toBe(0);
    await stream;
  });

  it.each([
    ['is cancelled', (signal) => ({ signal })],
    ['times out', () => ({ wait: 600 })],
  ])('admits the readers behind a writer as soon as it %s', async (_, giveUp) => {
    const { one, two } = await boot();
    await hold(one, 'k', SHARED);
    const controller = new AbortController();
    const writer = await enqueue(two, 'k', giveUp(controller.signal));
    const readers = [contend(one, 'k', SHARED), contend(two, 'k', SHARED)];
    await expectKeptOut(...readers);
    controller.abort();
    await rejection(writer.entered);
    // A place that merely lapsed would keep this reader out.
    await hold(two, 'k', { ...SHARED, wait: 0 });
    await Promise.all(readers.map((reader) => reader.entered));
  });
});

describeOnEachStore('permits', (boot) => {
  it.each([false, true])('are used to the full and never exceeded across replicas (fair: %p)', async (fair) => {
    const { one, two } = await boot({ defaults: { fair } });
    const section = new Section();
    const body = () => Promise.all([section.visit(5), until(() => section.mostAtOnce >= 3)]);
    await together(40, (index) => [one, two][index % 2].withLock('k', body, permits(3)));
    expect(section.visits).toBe(40);
    expect(section.mostAtOnce).toBe(3);
  });

  it('each have a lease of their own, so that a hung holder frees only its own', async () => {
    const { one, two } = await boot();
    const healthy = await hold(one, 'k', permits(2));
    const hung = await hold(one, 'k', { permits: 2, lease: 300, maxHold: 200 });
    const heir = await hold(two, 'k', permits(2));
    expect(hung.lock.signal.aborted).toBe(true);
    await expect(hung.release()).rejects.toMatchObject({ code: 'LOCK_LOST' });
    expect(await two.tryAcquire('k', permits(2))).toBeNull();
    expect([await healthy.release(), await heir.release()]).toEqual(['done', 'done']);
  });

  it('do not shorten a long lease by taking a short one beside it', async () => {
    const { one, two } = await boot();
    const long = await hold(one, 'k', { permits: 2, lease: 60_000 });
    await two.withLock('k', () => {}, { permits: 2, lease: 300 });
    await sleep(350);
    expect(await isTaken(two, 'k')).toBe(true);
    expect(await long.release()).toBe('done');
  });
});
