// Leaders and partitions: when they ask, what they say, and what they leave behind.
import { getEventListeners } from 'node:events';
import { describe, expect, it, jest } from '@jest/globals';
import { messagesOn } from '../../library/messages.js';
import { thrownBy } from '../../library/probes.js';
import {
  advance,
  block,
  ending,
  FAILS,
  forEver,
  lines,
  nothing,
  now,
  pause,
  REFUSED,
  replyAfter,
  start,
  wipe,
} from './stage.js';

const idsUpTo = (count: number) => Array.from({ length: count }, (_, index) => `t${index}`);
const counts = (events) =>
  events.map(({ instances, assigned, added, removed }) => [instances, assigned, added, removed]);

describe('a candidate', () => {
  it('asks again a second after each refusal, and stops at once meanwhile', async () => {
    const { locks, store, timerCount } = start();
    store.on('acquire', REFUSED);
    const leadership = locks.lead('k', nothing);
    await advance(2500);
    expect([(await ending(leadership.stop())).at, store.timesOf('acquire')]).toEqual([2500, [0, 1000, 2000]]);
    expect([timerCount(), leadership.isLeader]).toEqual([0, false]);
  });

  it('stands again at once after a loss, which also resets the delay after errors', async () => {
    const { locks } = start();
    const starts: number[] = [];
    const lose = () => pause(10).then(() => locks.forceRelease('k'));
    locks.lead('k', () => (starts.push(now()) === 3 ? lose() : Promise.reject(new Error('mine'))));
    await advance(1100);
    expect(starts).toEqual([0, 250, 750, 760, 1010]);
    expect(lines[0]).toBe('The leader of "k" failed, and steps down. It tries again after a delay.');
  });

  it('counts the 30 s that reset that delay from the start of the term', async () => {
    const { locks, store } = start();
    await advance(40_000);
    locks.lead('k', () => Promise.reject(new Error('mine')));
    await advance(800);
    expect(store.timesOf('acquire')).toEqual([40_000, 40_250, 40_750]);
  });

  it.each([
    ["its signal's reason", (signal: AbortSignal) => signal.reason, 0],
    ['undefined', nothing, 1],
  ])('whose method throws %s after a loss has failed only if that is its own error', async (_, errorOf, failures) => {
    const { locks } = start();
    const method = (signal) =>
      now() > 0 ? undefined : locks.forceRelease('k').then(() => pause(10).then(() => Promise.reject(errorOf(signal))));
    const leadership = locks.lead('k', method);
    await advance(1000);
    expect([lines.filter((line) => line.includes('steps down')).length, leadership.isLeader]).toEqual([failures, true]);
  });

  it('no longer leads once it is told to stop, and a timer of its method that stops it waits for the release', async () => {
    const { locks, store } = start();
    store.on('release', replyAfter(100));
    let stopped!: Promise<void>;
    const leadership = locks.lead('k', () => void (stopped = pause(10).then(leadership.stop)));
    const hanging = locks.lead('j', forEver);
    await advance(0);
    void hanging.stop();
    expect([hanging.isLeader, (await ending(stopped)).at]).toEqual([false, 110]);
  });

  it('has a place of its own in the queue, and shows its options', async () => {
    const { locks } = start();
    for (let count = 0; count < 3; count++) locks.lead('k', nothing, { lease: 3000, name: 'n', label: 'l' });
    expect(await locks.inspect('k')).toMatchObject({
      waiting: 2,
      holders: [{ name: 'n', label: 'l', expiresIn: 3000 }],
    });
  });

  it('that has stopped leaves no listener on `closing`, and nor does a partition', async () => {
    const { locks } = start();
    const before = getEventListeners(locks.closing, 'abort').length;
    await ending(Promise.all([locks.lead('k', nothing).stop(), locks.partition('p', ['a'], nothing).stop()]));
    expect([getEventListeners(locks.closing, 'abort').length, lines]).toEqual([before, []]);
  });

  it('or a partition that starts while the app closes does nothing', async () => {
    const { locks, locker, store } = start();
    const ids = jest.fn(() => ['a']);
    locker.shutdown.begin();
    locks.lead('k', nothing);
    locks.partition('p', ids, nothing);
    await advance(100);
    expect([store.sent, ids.mock.calls]).toEqual([[], []]);
  });

  it('takes over as soon as the method of a leader that was stopped has ended', async () => {
    const first = start().locks.lead('k', () => pause(300));
    const next = new Promise((resolve) => start().locks.lead('k', resolve));
    await advance(100);
    void first.stop();
    expect((await ending(next)).at).toBe(300);
  });

  it('stops leading as its lease ends in an outage, and leads again however long that lasts', async () => {
    const { locks, store } = start();
    const events = messagesOn('leader');
    const leadership = locks.lead('k', nothing, { lease: 1000 });
    for (const verb of ['renew', 'release', 'acquire']) store.on(verb, FAILS);
    await advance(987);
    expect(leadership.isLeader).toBe(true);
    await advance(30_000);
    store.heal();
    await advance(400);
    expect([events.map(({ isLeader }) => isLeader), lines.length]).toEqual([[true, false, true], 1]);
  });
});

describe('an instance in a partition', () => {
  it('reads the members once a second, one reading at a time, and keeps its share while that fails', async () => {
    const { locks, store } = start();
    const events = messagesOn('partition');
    const partition = locks.partition('p', () => ['a', 'b'], nothing, { refresh: 100 });
    await advance(1500);
    store.on('inspect', replyAfter(2500), { times: 1 });
    store.on('inspect', FAILS);
    await advance(5000);
    expect([store.timesOf('inspect'), partition.owned.length]).toEqual([[0, 1000, 2000, 5000, 6000], 2]);
    expect(counts(events)).toEqual([[1, 2, 2, 0]]);
  });

  it('announces each change of the ids or the members, and leaves nothing behind when it stops', async () => {
    const [one, two] = [start(), start()];
    const events = messagesOn('partition');
    let ids = ['a', 'b'];
    const partition = one.locks.partition('p', () => ids, nothing, { refresh: 100, name: 'one' });
    for (const next of [
      ['a', 'c'],
      ['a', 'c', 'd', 'e'],
      ['a', 'c'],
    ])
      await advance(200).then(() => (ids = next));
    const other = two.locks.partition('p', ids, nothing);
    await advance(1000);
    await ending(partition.stop());
    expect(counts(events.filter(({ name }) => name === 'one'))).toEqual([
      [1, 2, 2, 0],
      [1, 2, 1, 1],
      [1, 4, 2, 0],
      [1, 2, 0, 2],
      [2, 1, 0, 1],
      [0, 0, 0, 1],
    ]);
    await advance(1000);
    expect([one.timerCount(), other.owned.sort(), lines]).toEqual([0, ['a', 'c'], []]);
  });

  it('has left when stop() resolves, and ignores a reading or a list that comes after that', async () => {
    const { locks, store } = start();
    const method = jest.fn();
    store.on('inspect', replyAfter(500));
    store.on('release', replyAfter(100));
    const partitions = [
      locks.partition('read', ['a'], method),
      locks.partition('listed', () => pause(500).then(() => ['a']), method),
      locks.partition('failed', () => pause(500).then(() => Promise.reject(new Error('closed'))), method),
    ];
    await advance(10);
    const events = messagesOn('partition');
    expect((await ending(Promise.all(partitions.map(({ stop }) => stop())))).at).toBe(110);
    await advance(2000);
    expect([method.mock.calls, events, lines, store.takeVerbs()]).toEqual([
      [],
      [],
      [],
      ['acquire', 'inspect', 'release'],
    ]);
  });

  it('joins again with its next reading when the store has lost its membership', async () => {
    const { locks, store } = start();
    const partition = locks.partition('p', ['a'], nothing, { lease: 60_000 });
    await advance(100);
    const { key } = store.sent[0];
    wipe(key);
    await advance(1000);
    expect([store.timesOf('acquire', key), partition.owned, lines]).toEqual([[0, 1000], ['a'], []]);
  });

  it('that is refused says so, and asks again each second', async () => {
    const { locks, store } = start();
    store.on('acquire', REFUSED, { times: 2 });
    const partition = locks.partition('p', ['a'], nothing);
    await advance(2000);
    expect([store.timesOf('acquire'), partition.owned]).toEqual([[0, 1000, 2000, 2000], ['a']]);
    expect(lines).toEqual(
      Array(2).fill('LOCK_UNAVAILABLE on "member:p": Locks are unavailable: it is down. Cause: staged'),
    );
  });

  it('keeps its share for one lease after it was cut off', async () => {
    const [one, two] = [start(), start()];
    const [alive] = [one, two].map(({ locks }) => locks.partition('p', ['a', 'b'], nothing, { lease: 3000 }));
    await advance(1500);
    for (const verb of ['renew', 'acquire', 'release', 'inspect']) two.store.on(verb, FAILS);
    await advance(2400);
    expect(alive.owned).toHaveLength(1);
    await advance(1200);
    expect(alive.owned).toHaveLength(2);
  });

  it('does not own an id whose lease has run out unnoticed', async () => {
    const partition = start().locks.partition('p', ['a'], nothing, { lease: 1000 });
    await advance(0);
    block(1000);
    expect(partition.owned).toEqual([]);
  });

  it.each([
    [500, 500],
    [501, 0],
  ])('takes a share of %i at its first reading only if that is not large', async (count, taken) => {
    const partition = start().locks.partition('p', idsUpTo(count), nothing);
    await advance(10);
    expect(partition.owned).toHaveLength(taken);
  });

  it('calls its function for the ids only after it has returned, and says what is wrong with them', async () => {
    const { locks } = start();
    const ids = jest.fn(() => 'a' as any);
    locks.partition('p', ids, nothing, { refresh: '24d' });
    expect(ids).not.toHaveBeenCalled();
    await advance(0);
    expect(lines).toEqual(['The ids of "p" could not be read, so the last list stays.']);
    expect(['a', ['a', '']].map((bad: any) => thrownBy(() => locks.partition('p', bad, nothing)).message)).toEqual([
      'partition: "ids" must be an array of strings, or a function that returns one.',
      'partition: each id must be a string that is not empty, but ids[1] is empty.',
    ]);
  });
});
