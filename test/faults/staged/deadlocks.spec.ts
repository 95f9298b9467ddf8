// Deadlock detection: what it says, what it costs, and what it must not take for a cycle.
import { describe, expect, it } from '@jest/globals';
import { outsideLocks } from 'nestjs-locked';
import { messagesOn } from '../../library/messages.js';
import { contend, hold } from '../../support/waiting.js';
import {
  advance,
  ending,
  FAILS,
  follow,
  type Instance,
  lines,
  nothing,
  pause,
  REFUSED,
  replyAfter,
  start,
  replyWith,
} from './stage.js';

const PATIENT = { defaults: { wait: 60_000, lease: 600_000 } };
const FAIL = { ...PATIENT, onDeadlock: 'fail' } as const;
const numbered = (stem: string, count: number) => Array.from({ length: count }, (_, index) => `${stem}${index + 100}`);

/** Takes `held`, and 10 ms later waits for all of `wanted` side by side. */
function chain({ locks }: Instance, held: string | string[], wanted: string[], options = {}) {
  const want = () => Promise.all(wanted.map((key) => locks.withLock(key, nothing, { reentrant: false })));
  return follow(locks.withLock(held, () => pause(10).then(want), options));
}

const shownBy = async ({ locks }: Instance, key: string) => (await locks.inspect(key))!.holders[0].waitingFor;
const withoutOwners = (line: string) => line.replace(/held by \S+:\d+/g, 'held by HOST');

describe('a cycle', () => {
  it('is logged once with each holder, and is then read only twice a second', async () => {
    const [one, two] = [start(PATIENT), start(PATIENT)];
    chain(one, 'a', ['b'], { name: 'pay', label: 'order 7' });
    chain(two, 'b', ['a'], { name: 'refund' });
    await advance(3000);
    two.store.takeVerbs();
    await advance(2000);
    expect(lines.map(withoutOwners)).toEqual([
      'Deadlock: "a" is held by HOST (pay, order 7); "b" is held by HOST (refund). Each waits for another. ' +
        'They wait until the "wait" of one of them ends.',
    ]);
    expect(two.store.takeVerbs()).toEqual(Array(8).fill('inspect'));
  });

  it.each([0, 3000])('is not taken for another of the same size that began %i ms before it', async (delay) => {
    const [one, two] = [start(PATIENT), start(PATIENT)];
    const found = messagesOn('deadlock');
    const cross = (x: string, y: string) => [chain(one, x, [y]), chain(two, y, [x])];
    cross('a', 'b');
    await advance(delay);
    cross('c', 'd');
    await advance(5000);
    expect(found).toHaveLength(2);
    expect(found).toEqual(expect.arrayContaining([{ keys: ['a', 'b'] }, { keys: ['c', 'd'] }]));
  });

  it('is broken at the newest holder, whose error names the holder of the key that it waited for', async () => {
    const [one, two] = [start(FAIL), start(FAIL)];
    const calls = [chain(one, 'b', ['a'], { name: 'older' }), chain(two, 'a', ['b'], { name: 'newer' })];
    await advance(3000);
    const message = 'The lock is busy, and its holder waits for a lock that this call holds. Try again later.';
    const error = { key: 'b', message, deadlock: ['a', 'b'], holder: { name: 'older' } };
    expect(calls).toMatchObject([{ value: [undefined] }, { at: 1510, error }]);
    expect(lines).toEqual([expect.stringMatching(/\. The wait for "b" now fails, so that the others can go on\.$/)]);
    expect([one.timerCount(), two.timerCount()]).toEqual([0, 0]);
  });

  it('is left alone if the instance of the newest holder only logs', async () => {
    const calls = [chain(start(FAIL), 'a', ['b']), chain(start(PATIENT), 'b', ['a'])];
    await advance(5000);
    expect([calls, lines.length]).toEqual([[{}, {}], 1]);
  });

  it('loses only the wait that is part of it, and again if the same holder has another', async () => {
    const [one, { locks }] = [start(FAIL), start(FAIL)];
    await hold(one.locks, 'aside');
    chain(one, 'a', ['b']);
    const waits: any[] = [];
    const want = (key: string) => pause(10).then(() => locks.withLock(key, nothing));
    void locks.withLock('b', () => (waits.push(...['a', 'a', 'aside'].map((key) => follow(want(key)))), pause(9000)));
    await advance(5000);
    const ended = { error: { deadlock: ['a', 'b'] } };
    expect([waits, waits[2].at]).toMatchObject([[ended, ended, {}], undefined]);
  });

  it.each([
    [32, ')'],
    [35, '); and 3 more'],
  ])('of %i keys names 32 holders at most', async (count, end) => {
    const one = start(PATIENT);
    const keys = numbered('k', count);
    keys.forEach((key, index) => chain(one, key, [keys[(index + 1) % count]]));
    await advance(3000);
    expect(lines[0].match(/is held by/g)).toHaveLength(32);
    expect(lines[0]).toContain(`(unnamed${end}. Each waits`);
  });

  it('is found through a call that waits for the second of its own keys', async () => {
    const [one, two] = [start(FAIL), start(FAIL)];
    chain(one, 'b', ['a']);
    const call = await ending(two.locks.withLock(['a', 'b'], nothing));
    expect(call.error).toMatchObject({ key: 'b', deadlock: ['a', 'b'] });
  });

  it('is not reported if one of its instances no longer renews', async () => {
    const [dead, two] = [start(FAIL), start(FAIL)];
    chain(dead, 'a', ['b']);
    const call = chain(two, 'b', ['a']);
    await advance(1100);
    dead.store.on('renew', FAILS);
    await advance(5000);
    expect([await shownBy(two, 'a'), call, lines]).toEqual([['b'], {}, []]);
  });

  it('that shares a key with the cycle of a dead instance is found once the lease of that instance has ended', async () => {
    const dead = start(FAIL);
    chain(dead, 'c', ['a'], { lease: 5000 });
    chain(start(FAIL), 'a', ['b', 'c']);
    const call = chain(start(FAIL), 'b', ['a']);
    await advance(1100);
    dead.store.on('renew', FAILS);
    await advance(4900);
    expect(call).toEqual({});
    await advance(1500);
    expect(call.error.deadlock).toEqual(expect.arrayContaining(['a', 'b']));
  });

  it('is found after an outage, which the detector does not report', async () => {
    const one = start(PATIENT);
    one.store.on('inspect', REFUSED, { times: 4 });
    chain(one, 'a', ['a']);
    await advance(5000);
    expect(lines).toEqual([expect.stringMatching(/^Deadlock: "a"/)]);
  });

  it('costs an instance that only waits behind it no renewals, and no quicker readings', async () => {
    const [one, behind] = [start(PATIENT), start(PATIENT)];
    chain(one, 'a', ['a']);
    chain(behind, 'b', ['a']);
    await advance(3000);
    expect([behind.store.timesOf('renew'), behind.store.timesOf('inspect')]).toEqual([
      [1010],
      [1010, 1510, 2010, 2510],
    ]);
  });

  it('of turns is reported once, without asking the store, and is broken at its newest wait', async () => {
    const found = messagesOn('deadlock');
    const cross = ({ locks }: Instance, [x, y]: string[]) => {
      const side = (held, wanted, delay) =>
        follow(locks.withLock(held, () => pause(delay).then(() => locks.withLock(wanted, nothing))));
      const sides: any[] = [];
      void locks.withLock([x, y], () => (sides.push(side(y, x, 20), side(x, y, 10)), pause(9000)), { name: 'n' });
      return sides;
    };
    const logging = start(PATIENT);
    const [, broken] = [cross(logging, ['a', 'b']), cross(start(FAIL), ['c', 'd'])];
    await advance(5000);
    expect([found, logging.store.takeVerbs()]).toEqual([
      [{ keys: ['a', 'b'] }, { keys: ['c', 'd'] }],
      ['acquire', 'acquire'],
    ]);
    expect(lines[0]).toContain('Deadlock: "b" is held by this process (n); "a" is held by this process (n). Each');
    expect(broken).toMatchObject([{ error: { key: 'c' } }, { value: undefined, at: expect.any(Number) }]);
  });

  describe('among more waits than a holder shows', () => {
    it.each([
      ['for holders that do not wait', () => []],
      ['for holders that all wait for one key', () => ['end']],
      ['for holders that each wait for another key', (key: string) => [`end of ${key}`]],
    ])('is found behind 40 older waits %s', async (_, waitsOf: (key: string) => string[]) => {
      const [one, two, others] = [start(PATIENT), start(PATIENT), start(PATIENT)];
      const found = messagesOn('deadlock');
      const [left, right] = [numbered('l', 40), numbered('r', 40)];
      const keys = [...left, ...right];
      await hold(others.locks, ['end', ...keys.flatMap(waitsOf)]);
      for (const key of keys) {
        if (waitsOf(key).length > 0) chain(others, key, waitsOf(key));
        else await hold(others.locks, key);
      }
      chain(one, 'a', [...left, 'b']);
      chain(two, 'b', [...right, 'a']);
      await advance(3000);
      expect(found).toEqual([{ keys: ['a', 'b'] }]);
    });

    it.each([
      [32, 'the longest', (alike: string[]) => [...alike, 'x']],
      [33, 'one for all that are alike', (alike: string[]) => [alike[0], 'x', 'y']],
    ])('shows, after a reading of %i keys, %s', async (count, _, expected) => {
      const [one, others] = [start(PATIENT), start(PATIENT)];
      // The reading has these keys and "end". The waits for "x" and "y" come later, and no reading has them.
      const alike = numbered('w', count - 1);
      await hold(others.locks, ['end', 'x', 'y']);
      chain(others, alike, ['end']);
      const want = (keys: string[], delay: number) =>
        keys.map((key) => pause(delay).then(() => one.locks.withLock(key, nothing)));
      follow(one.locks.withLock('a', () => Promise.all([...want(alike, 10), ...want(['x', 'y'], 2000)])));
      await advance(2500);
      one.store.on('inspect', REFUSED);
      await advance(1500);
      expect((await shownBy(others, 'a')).toSorted()).toEqual(expected(alike));
    });

    it('shows one wait for all those whose holders wait for the same, and then the longest', async () => {
      const [one, others] = [start(PATIENT), start(PATIENT)];
      const [plain, alike] = [numbered('p', 40), numbered('w', 5)];
      await hold(others.locks, ['end', ...plain]);
      chain(others, alike, ['end']);
      chain(one, 'a', [...plain, ...alike]);
      await advance(3000);
      expect((await shownBy(one, 'a')).toSorted()).toEqual([...plain.slice(0, 31), alike[0]]);
    });
  });

  it.each([0, 1])(
    'through two permits of one instance is broken at the newer, whichever waits first',
    async (first) => {
      const [one, two] = [start(FAIL), start(FAIL)];
      chain(two, 'b', ['a']);
      const permit = (delay: number) => {
        const work = () => pause(delay).then(() => one.locks.withLock('b', nothing));
        return follow(one.locks.withLock('a', work, { permits: 2 }));
      };
      const [older, newer] = [permit(10 + first * 10), permit(15)];
      await advance(3000, () => lines.length > 0);
      expect([older, newer.error]).toMatchObject([{}, { deadlock: ['a', 'b'] }]);
      expect(older.at).toBeUndefined();
    },
  );

  it('of turns loses one wait after another, until none is left in it', async () => {
    const { locks } = start(FAIL);
    const want = (key: string, delay: number) =>
      pause(delay).then(() => locks.withLock(key, nothing, { onBusy: 'skip' }));
    const sides = () => [
      locks.withLock('a', () => want('b', 10)),
      locks.withLock('b', () => Promise.all([want('a', 20), want('a', 30)])),
    ];
    expect([(await ending(locks.withLock(['a', 'b'], () => Promise.all(sides())))).at, lines.length]).toEqual([
      1510, 2,
    ]);
  });
});

describe('a long wait of a holder', () => {
  it('costs one renewal as it begins to show and one as it ends, and two readings a second', async () => {
    const [other, one] = [start(PATIENT), start(PATIENT)];
    await hold(other.locks, 'b');
    const wait = () => one.locks.withLock('b', nothing, { wait: 2400, onBusy: () => pause(5000) });
    follow(one.locks.withLock('a', wait));
    await advance(5000);
    expect([one.store.timesOf('renew'), one.store.timesOf('inspect')]).toEqual([
      [1000, 2500],
      [1000, 1500, 2000],
    ]);
    expect([await shownBy(other, 'a'), one.timerCount()]).toEqual([[], 1]);
  });

  it('shows each key once, the longest wait first, on every key that the call chain holds', async () => {
    const [other, one] = [start(PATIENT), start(PATIENT)];
    await hold(other.locks, ['x', 'y', 'z']);
    const want = (key: string, delay: number, wait = 60_000) =>
      pause(delay).then(() => one.locks.withLock(key, nothing, { wait, onBusy: 'skip' }));
    const inner = () => one.locks.withLock('inner', () => want('y', 20));
    void one.locks.withLock('outer', () => Promise.all([want('z', 10, 2000), inner(), want('y', 30), want('x', 1010)]));
    await advance(1500);
    expect([await shownBy(one, 'outer'), await shownBy(one, 'inner')]).toEqual([['z', 'y'], ['y']]);
    await advance(1000);
    expect(await shownBy(one, 'outer')).toEqual(['y', 'x']);
  });

  it('is not read again while a reading is on its way', async () => {
    const [other, one] = [start(PATIENT), start(PATIENT)];
    await hold(other.locks, 'b');
    one.store.on('inspect', replyAfter(1100));
    chain(one, 'a', ['b']);
    await advance(3000);
    expect(one.store.timesOf('inspect')).toEqual([1010, 2260]);
  });

  it('is read 256 keys at a time', async () => {
    const [other, one] = [start(PATIENT), start(PATIENT)];
    const keys = numbered('k', 300);
    await hold(other.locks, keys);
    one.store.on('inspect', replyAfter(10));
    chain(one, 'a', keys);
    await advance(1100);
    expect(one.store.timesOf('inspect')).toEqual([...Array(256).fill(1010), ...Array(44).fill(1020)]);
  });

  it('costs nothing if its call chain holds nothing, or if it was started outside that chain', async () => {
    const [other, { locks, store }] = [start(PATIENT), start(PATIENT)];
    await hold(other.locks, 'b');
    contend(locks, 'b');
    follow(locks.holdLocks(() => locks.withLock('b', nothing)));
    follow(locks.withLock('a', () => outsideLocks(() => locks.withLock('b', nothing))));
    await advance(3000);
    expect(store.takeVerbs()).toEqual(['acquire', 'acquire']);
  });

  it('that has ended leaves no timer once the app has closed', async () => {
    const { locks, locker, timerCount } = start();
    await locks.withLock('a', () => locks.withLock('b', nothing));
    await locker.close();
    expect(timerCount()).toBe(0);
  });

  it('is read more rarely if it leads to thousands of keys', async () => {
    const [other, one] = [start(PATIENT), start(PATIENT)];
    await hold(other.locks, 'b');
    const holders = [{ waitingFor: numbered('k', 2400), fence: 1, owner: 'another' }];
    one.store.on('inspect', replyWith({ holders }), { key: 'b' });
    chain(one, 'a', ['b']);
    await advance(1800);
    expect(one.store.timesOf('inspect', 'b')).toEqual([1010, 1760]);
  });

  it('shows through a call that runs without its lock, and not on the keys of another app', async () => {
    const [other, one] = [start(PATIENT), start(PATIENT)];
    await hold(other.locks, 'b');
    one.store.down.add('down');
    const unlocked = () => one.locks.withLock('down', () => one.locks.withLock('b', nothing), { onUnavailable: 'run' });
    follow(one.locks.withLock('a', () => other.locks.withLock('foreign', unlocked)));
    await advance(1500);
    expect([await shownBy(one, 'a'), await shownBy(one, 'foreign')]).toEqual([['b'], []]);
  });

  it('is the only kind of call that the detector sets a timer for', async () => {
    const [other, { locks, timerCount }] = [start(PATIENT), start(PATIENT)];
    await hold(other.locks, 'b');
    contend(locks, 'b');
    await locks.withLock('a', () => Promise.all([locks.tryAcquire('b'), locks.withLock('a', nothing)]));
    expect(timerCount()).toBe(1);
  });
});
