// A call as a whole: several keys, its call chain, fallbacks in an outage, scopes, and the shutdown of its app.
import { getEventListeners } from 'node:events';
import { describe, expect, it, jest } from '@jest/globals';
import { assertLocksHeld, currentLock, LockUnavailableError, outsideLocks } from 'nestjs-locked';
import { of } from 'rxjs';
import { currentActivity } from '../../../libs/redis-lock/src/activity.js';
import {
  type LockRequest,
  PROCEED,
  type Step,
  type WaitingCall,
  type Work,
} from '../../../libs/redis-lock/src/core/interface.js';
import type { Locker } from '../../../libs/redis-lock/src/core/locker.js';
import { messagesOn } from '../../library/messages.js';
import { thrownBy, together } from '../../library/probes.js';
import { contend, hold, rejection } from '../../support/waiting.js';
import {
  advance,
  block,
  ending,
  FAILS,
  follow,
  forEver,
  lines,
  nothing,
  now,
  pause,
  REFUSED,
  replyAfter,
  SILENT,
  start,
  wipe,
} from './stage.js';

const CLOSING = { code: 'LOCK_UNAVAILABLE', message: 'Locks are unavailable: the app is closing.' };
const asked = ({ sent }) => sent.filter(({ verb }) => verb === 'acquire').map((c) => `${c.at} ${c.manner} ${c.key}`);

describe('a call with several keys', () => {
  it('asks for all at once, and queues only for the first that is taken', async () => {
    const [other, { locks, store }] = [start(), start()];
    const events = messagesOn('acquired');
    void other.locks.withLock('b', () => pause(100), { name: 'other' });
    await ending(locks.withLock(['c', 'b', 'a'], nothing, { name: 'n' }));
    expect(asked(store)).toEqual(['0 tentative a', '0 tentative b', '0 tentative c', '0 queue b', '100 queue c']);
    expect(events.filter(({ name }) => name === 'n').map(({ key, waited }) => `${key} ${waited}`)).toEqual([
      'a 0',
      'b 100',
      'c 0',
    ]);
  });

  it('gives back the later keys after 0.8 s if an earlier one gets no answer, with no events', async () => {
    const { locks, store } = start();
    const events = [messagesOn('acquired'), messagesOn('released')];
    store.on('acquire', SILENT, { key: 'a' });
    await advance(100);
    contend(locks, ['a', 'b']);
    await advance(2000);
    expect([store.timesOf('release', 'b'), events]).toEqual([[900], [[], []]]);
  });

  it.each([
    ['waits 0.55 s for a rival that may give a key back', ['b', 'c'], 499, ['a', 'b'], 550],
    ['does not wait for one that has had it for half a second', ['b', 'c'], 500, ['a', 'b'], 0],
    ['does not wait for the holder of a single key', ['b'], 0, ['a', 'b'], 0],
    ['does not wait if it has no key itself', ['b', 'c'], 0, ['b', 'c'], 0],
  ])('and wait: 0 %s', async (_, rivals, heldFor, keys, waited) => {
    const [other, { locks }] = [start(), start()];
    await hold(other.locks, rivals, { wait: 0, name: 'rival' });
    await advance(heldFor);
    const error = { code: 'LOCK_BUSY', key: 'b', holder: { name: 'rival' } };
    expect(await ending(locks.acquire(keys, { wait: 0 }))).toMatchObject({ at: heldFor + waited, error });
  });

  it('and wait: 0 gets a key that its rival gives back in time', async () => {
    const [other, { locks }] = [start(), start()];
    void other.locks.withLock(['b', 'c'], () => pause(100));
    expect(await ending(locks.withLock(['a', 'b'], () => 'ran', { wait: 0 }))).toEqual({ at: 100, value: 'ran' });
  });

  it.each([
    ['has given its keys back', 0, 200, 200],
    ['has waited 0.75 s for that', 0, 5000, 750],
    ['has no time left for that', 400, 5000, 900],
  ])('is turned away when it %s', async (_, answerTakes, releaseTakes, at) => {
    const [other, { locks, store }] = [start(), start()];
    await hold(other.locks, 'b');
    store.on('acquire', replyAfter(answerTakes));
    store.on('release', replyAfter(releaseTakes));
    expect(await ending(locks.acquire(['a', 'b'], { wait: 0 }))).toMatchObject({ at, error: { code: 'LOCK_BUSY' } });
  });

  it('ends when the slowest of its releases is confirmed', async () => {
    const { locks, store } = start();
    store.on('release', replyAfter(300), { key: 'b' });
    expect((await ending(locks.withLock(['a', 'b'], nothing))).at).toBe(300);
  });

  it('ends in the loss of a key that it has only re-entered, while it waits for another', async () => {
    const [other, { locks }] = [start(), start()];
    await hold(other.locks, 'b');
    void pause(100).then(() => other.locks.forceRelease('a'));
    const outer = await ending(locks.withLock('a', () => rejection(locks.withLock(['a', 'b'], nothing))));
    expect([outer.at, outer.error.result]).toMatchObject([100, { key: 'a', reason: 'forced' }]);
  });

  it('is not aborted by the loss of a key that it has given back and taken anew', async () => {
    const [other, { locks }] = [start(), start()];
    void other.locks.withLock('c', () => pause(100));
    void pause(50).then(() => (wipe('b'), other.locks.forceRelease('a')));
    const call = locks.withLock(['a', 'b', 'c'], ({ signal }) => pause(100).then(() => signal.aborted));
    expect([await ending(call), lines]).toEqual([{ at: 200, value: false }, []]);
  });

  it('waits for a rival after a longer wait too, counted from the end of that', async () => {
    const [other, { locks }] = [start(), start()];
    await hold(other.locks, ['b', 'c']);
    expect(await ending(locks.acquire(['a', 'b'], { wait: 100 }))).toMatchObject({ at: 650, error: { key: 'b' } });
  });

  it('no longer counts as held once it has ended, though a nested call keeps one of them', async () => {
    const { locks } = start();
    const lock = await locks.withLock(['a', 'b'], (own) => (void locks.withLock('a', forEver), own));
    expect(thrownBy(lock.assertHeld)).toMatchObject({ reason: 'released' });
  });

  it('that is turned away gives back its turn at a key that it has re-entered', async () => {
    const [other, { locks }] = [start(), start()];
    await hold(other.locks, 'a');
    await locks.withLock('b', async () => {
      expect(await locks.withLock(['a', 'b'], nothing, { wait: 0, onBusy: () => 'busy' })).toBe('busy');
      expect(await locks.withLock('b', () => 'ran', { wait: 0 })).toBe('ran');
    });
    expect(await locks.inspect('b')).toBeNull();
  });
});

describe('a call', () => {
  it('keeps the process alive while it waits or holds, and leaves no timer behind', async () => {
    const [other, { locks, keepsProcessAlive, timerCount }] = [start(), start()];
    const holder = await hold(other.locks, 'k');
    const waiter = contend(locks, 'k', { wait: Infinity, maxHold: 60_000 });
    await advance(1000);
    expect([keepsProcessAlive(), other.keepsProcessAlive()]).toEqual([true, true]);
    await Promise.all([holder.release(), waiter.release()]);
    expect([timerCount(), other.timerCount()]).toEqual([0, 0]);
  });

  it('shares one listener with the other calls on its signal, which stays until the last has stopped waiting', async () => {
    const { locks } = start();
    const cancel = new AbortController();
    await hold(locks, 'k');
    const calls = [100, 5000, 5000].map((wait) => follow(locks.acquire('k', { wait, signal: cancel.signal })));
    await advance(200);
    expect(getEventListeners(cancel.signal, 'abort')).toHaveLength(1);
    cancel.abort('enough');
    await advance(0);
    expect(calls).toMatchObject([{ at: 100 }, { at: 200, error: 'enough' }, { at: 200, error: 'enough' }]);
  });

  it('can be cancelled by a signal that an earlier call has used', async () => {
    const { locks } = start();
    const cancel = new AbortController();
    await hold(locks, 'k', { signal: cancel.signal });
    const call = locks.acquire('k', { signal: cancel.signal });
    cancel.abort('enough');
    expect(await ending(call)).toEqual({ at: 0, error: 'enough' });
  });

  it('reports how long it has waited for a key that stayed busy', async () => {
    const { locks } = start();
    const events = messagesOn('busy');
    await hold(locks, 'k');
    await advance(1000);
    await ending(locks.acquire('k', { wait: 300 }));
    expect(events).toEqual([{ key: 'k', name: 'unnamed', waited: 300 }]);
  });

  it('shows in the gauges while it waits or holds, unless it is bookkeeping, or lost', async () => {
    const { locks, locker } = start();
    locks.partition('p', [], nothing);
    await advance(100);
    await hold(locks, 'k', { name: 'holds' });
    await hold(locks, 'j', { name: 'lost', maxHold: 10 });
    contend(locks, 'k', { name: 'waits' });
    await advance(40);
    const activity = { waiting: ['waits'], held: [{ name: 'holds', heldFor: 40 }] };
    expect(locker.activity()).toEqual(activity);
    expect(currentActivity()).toContainEqual(activity);
    const apps = currentActivity().length;
    await ending(locker.close());
    expect(currentActivity().length).toBeLessThan(apps);
  });

  const OBSERVABLE =
    'The locked code returned an Observable, whose work would run after the release. Await it with lastValueFrom(), ' +
    'or use @Locked on a method that is declared to return Observable or has the option "observable: true".';
  const ITERATOR =
    'The locked code returned an iterator or a stream, whose work would run after the release. ' +
    'Read it into an array inside the lock, or hold the lock with acquire() while you read.';

  it.each([
    ['an Observable', () => of(1), OBSERVABLE],
    ['a generator', function* () {}, ITERATOR],
    ['an async generator', async function* () {}, ITERATOR],
  ])('refuses %s as its result, and so do a scope, once, and a run without the lock', async (_, work: any, message) => {
    const { locks, store } = start();
    store.down.add('down');
    const errors = [
      await rejection(locks.withLock('k', work)),
      await rejection(locks.holdLocks(work)),
      await rejection(locks.withLock('once', work, { once: true })),
      await rejection(locks.withLock('down', work, { onUnavailable: 'run' })),
    ];
    expect(errors).toMatchObject(['k', undefined, 'once', 'down'].map((key) => ({ key, message })));
    expect(lines.filter((line) => line.startsWith('LOCK_USAGE'))).toHaveLength(4);
  });
});

describe('the call chain', () => {
  it('says what is wrong when code asks it for a lock that it does not have', async () => {
    const text = (which) => `currentLock() was called by code that does not hold ${which} through @Locked or withLock.`;
    expect(thrownBy(() => currentLock())).toMatchObject({ message: text('a lock'), key: undefined });
    expect(thrownBy(() => currentLock('k'))).toMatchObject({ message: text('that key'), key: 'k' });
    expect(thrownBy(() => currentLock('')).message).toContain('the key');
    expect(thrownBy(() => outsideLocks(7 as any)).message).toBe('outsideLocks takes a function.');
  });

  it('does not re-enter a key that another app holds, though its own app waits for that key', async () => {
    const [one, two] = [start(), start()];
    const nested = () => two.locks.withLock('k', () => 'ran', { wait: 100, onBusy: () => 'busy' });
    const call = one.locks.withLock('k', () => Promise.all([nested(), nested()]));
    expect((await ending(call)).value).toEqual(['busy', 'busy']);
  });

  it('forgets a lost lock once its call has ended', async () => {
    const { locks } = start();
    let later!: Promise<void>;
    const work = () => ((later = pause(100).then(assertLocksHeld)), pause(50));
    expect((await ending(locks.withLock('k', work, { maxHold: 10 }))).error).toMatchObject({ reason: 'max-hold' });
    expect(await ending(later)).toEqual({ at: 100, value: undefined });
  });

  it('aborts the signal of a nested call too, and says "released" only once a call has ended', async () => {
    const { locks } = start();
    const inner = ({ signal }) => pause(50).then(() => signal.reason);
    const { error } = await ending(locks.withLock('k', () => rejection(locks.withLock('k', inner)), { maxHold: 10 }));
    expect(error.result.result).toMatchObject({ reason: 'max-hold' });
    const ended = await locks.withLock('k', () => locks.withLock(['k', 'j'], (lock) => lock));
    expect(thrownBy(ended.assertHeld)).toMatchObject({ key: 'k', reason: 'released' });
  });

  it('lets once wait for a key that another app holds in it, like any other call', async () => {
    const [one, two] = [start(), start()];
    const nested = () => two.locks.withLock('k', nothing, { once: true, wait: 0, onBusy: () => 'busy' });
    expect(await one.locks.withLock('k', nested)).toBe('busy');
  });

  it('of a nested call that outlives the outer one has only the keys that it re-entered', async () => {
    const { locks } = start();
    const look = () => pause(10).then(() => [currentLock().key, thrownBy(() => currentLock('j')).code]);
    const { nested } = await locks.withLock(['k', 'j'], () => ({ nested: locks.withLock('k', look) }));
    expect((await ending(nested)).value).toEqual(['k', 'LOCK_USAGE']);
  });
});

describe('onUnavailable', () => {
  it('watches only the keys that need the store, and only while the call waits', async () => {
    const { locks, store } = start();
    const watched = (keys: string[], options = {}) => {
      const call = locks.withLock(keys, nothing, { onUnavailable: 'skip', wait: 0, onBusy: 'skip', ...options });
      const found = [...store.watches].map((watch) => watch.keys);
      return call.then(() => found);
    };
    await locks.withLock('outer', () =>
      locks.withLock('held', async () => {
        expect(await watched(['held', 'new'])).toEqual([['new']]);
        expect(await watched(['held'])).toEqual([]);
        expect(await watched(['held'], { reentrant: false })).toEqual([['held']]);
      }),
    );
    expect(store.watches.size).toBe(0);
  });

  it('applies at once to a known outage, names its key, and sends nothing', async () => {
    const { locks, store } = start();
    store.down.add('b');
    const call = locks.withLock(['a', 'b'], nothing, { onUnavailable: (error) => error });
    expect([await ending(call), store.sent]).toMatchObject([{ at: 0, value: { key: 'b' } }, []]);
  });

  it('applies to an outage that begins during the wait, even if that is over before the call goes on', async () => {
    const { locks, store } = start();
    await hold(locks, 'k');
    const call = locks.withLock('k', nothing, { onUnavailable: () => 'fallback' });
    await advance(100);
    store.beginOutage('k');
    store.down.clear();
    expect(await ending(call)).toEqual({ at: 100, value: 'fallback' });
  });

  it.each([
    ['applies if one of the servers has gone quiet', SILENT, 'quiet', true],
    ['applies if an outage is known by then', SILENT, 'down', true],
    ['does not apply to a server that is only slow', SILENT, undefined, false],
    ['does not apply to a refusal', REFUSED, 'quiet', false],
  ] as const)('at the end of a wait %s', async (_, fault, state, applies) => {
    const { locks, store } = start();
    store.on('acquire', fault, { key: 'b' });
    const call = locks.withLock(['a', 'b'], nothing, { wait: 0, onUnavailable: () => 'fallback' });
    if (state) store[state].add('b');
    expect(await ending(call)).toMatchObject(applies ? { value: 'fallback' } : { error: { code: 'LOCK_UNAVAILABLE' } });
  });

  it("with 'run' gives the method a lock on each key that is not held, for as long as it runs", async () => {
    const { locks, store } = start();
    await locks.withLock('outer', async () => {
      store.down.add('a');
      let later!: Promise<unknown>;
      const work = ({ key }) => {
        later = pause(10).then(() => (assertLocksHeld(), currentLock().key));
        expect([key, currentLock('a').fence, currentLock('outer').fence > 0]).toEqual(['b', 0, true]);
        expect(thrownBy(assertLocksHeld)).toMatchObject({ code: 'LOCK_UNAVAILABLE', key: 'a' });
        return locks.withLock('b', ({ fence }) => fence > 0, { once: true });
      };
      expect(await locks.withLock(['b', 'a'], work, { onUnavailable: 'run' })).toBe(true);
      expect((await ending(later)).value).toBe('outer');
    });
  });

  it("with 'run' does not hide the loss of a nested lock", async () => {
    const { locks } = start();
    const nested = () => locks.withLock('inner', () => block(20), { maxHold: 10 });
    expect(await rejection(locks.withLock('k', nested, { onUnavailable: 'run' }))).toMatchObject({ key: 'inner' });
  });
});

describe('a scope', () => {
  it('says once that the defaults leave it nothing to keep', async () => {
    await start({ defaults: { reentrant: false } }).locks.holdLocks(nothing);
    await start().locks.holdLocks(nothing);
    expect(lines).toEqual([
      'The default is "reentrant: false", so holdLocks keeps only the locks that set "reentrant: true".',
    ]);
  });

  it('shows the lock of a kept key until it ends', async () => {
    const { locks } = start();
    let later!: Promise<unknown>;
    const kept = await locks.holdLocks(async () => {
      const fence = await locks.withLock('k', (lock) => lock.fence);
      expect(currentLock('k')).toMatchObject({ key: 'k', fence });
      currentLock('k').assertHeld();
      later = pause(10).then(() => currentLock('k'));
      return currentLock('k');
    });
    expect([thrownBy(kept.assertHeld).reason, kept.signal.aborted]).toEqual(['released', false]);
    expect((await ending(later)).error).toMatchObject({ code: 'LOCK_USAGE' });
  });

  it('finds, by the clock alone, the loss of whichever kept key expires first, also after renewals', async () => {
    const { locks } = start();
    const scope = locks.holdLocks(async () => {
      await locks.withLock('short', nothing, { lease: 1000 });
      await locks.withLock('long', nothing);
      const { assertHeld } = currentLock('long');
      await pause(1500);
      assertLocksHeld();
      block(1000);
      return thrownBy(assertHeld).key;
    });
    expect((await ending(scope)).error).toMatchObject({ key: 'short', reason: 'expired', result: 'short' });
  });

  it('ends in a loss that only its release finds', async () => {
    const { locks } = start();
    const scope = locks.holdLocks(() => locks.withLock(['a', 'b'], nothing).then(() => (wipe('b'), 'ran')));
    expect(await rejection(scope)).toMatchObject({ key: 'b', reason: 'gone', result: 'ran' });
  });

  it('ends when its releases are confirmed, and with its own error even after a loss', async () => {
    const { locks, store } = start();
    store.on('release', replyAfter(200));
    const scope = locks.holdLocks(async () => {
      await locks.withLock('k', nothing);
      await locks.forceRelease('k');
      throw new Error('mine');
    });
    expect(await ending(scope)).toMatchObject({ at: 200, error: { message: 'mine' } });
  });

  it('asks the store for nothing after a loss, which also fails a scope inside it', async () => {
    const { locks, store } = start();
    const scope = locks.holdLocks(async () => {
      await locks.withLock('k', nothing, { lease: 1000 });
      const inner = await rejection(locks.holdLocks(() => (block(1000), 'ran')));
      return [inner, await rejection(locks.withLock('j', nothing))];
    });
    expect((await rejection(scope)).result).toMatchObject([{ key: 'k', result: 'ran' }, { key: 'k' }]);
    expect(store.timesOf('acquire', 'j')).toEqual([]);
  });

  it('takes one place in the queue for all its calls that want a permit, nested scopes included', async () => {
    const [other, { locks, store, timerCount }] = [start(), start()];
    void other.locks.withLock('k', () => pause(100));
    const take = () => locks.withLock('k', ({ fence }) => fence, { permits: 3 });
    const { at, value } = await ending(locks.holdLocks(() => Promise.all([take(), take(), locks.holdLocks(take)])));
    expect([at, new Set(value).size, store.takeVerbs()]).toEqual([100, 1, ['acquire', 'release']]);
    await advance(1000);
    expect(timerCount()).toBe(0);
  });

  it('lets the next of those calls queue when the first has given up', async () => {
    const [other, { locks, timerCount }] = [start(), start()];
    void other.locks.withLock('k', () => pause(100));
    const take = (wait) => locks.withLock('k', () => 'ran', { permits: 3, wait, onBusy: () => 'busy' });
    const scope = locks.holdLocks(() => Promise.all([take(50), take(Infinity)]));
    expect(await ending(scope)).toEqual({ at: 100, value: ['busy', 'ran'] });
    await advance(1000);
    expect(timerCount()).toBe(0);
  });

  it('does not make a call wait behind one that wants further keys', async () => {
    const [other, { locks }] = [start(), start()];
    void other.locks.withLock('a', () => pause(500));
    const take = (keys) => locks.withLock(keys, now, { permits: 3 });
    expect((await ending(locks.holdLocks(() => Promise.all([take(['a', 'k']), take('k')])))).value).toEqual([500, 0]);
  });

  it('announces a key once, however many calls and inner scopes use it', async () => {
    const { locks } = start();
    const events = messagesOn('kept');
    await locks.holdLocks(() => together(3, () => locks.holdLocks(() => locks.withLock('k', nothing))));
    expect(events).toEqual([{ key: 'k', name: 'unnamed' }]);
  });

  it('does not keep a key that is re-entered under a call with reentrant: false', async () => {
    const { locks } = start();
    await locks.holdLocks(async () => {
      await locks.withLock('k', () => locks.withLock('k', nothing), { reentrant: false });
      expect(await locks.inspect('k')).toBeNull();
    });
  });

  it('does not inherit a key from a scope that is under a call with reentrant: false', async () => {
    const { locks } = start();
    const inner = () => locks.holdLocks(() => locks.withLock('k', nothing));
    const scope = locks.holdLocks(async () => {
      await locks.withLock('k', inner, { reentrant: false });
      return locks.inspect('k');
    });
    expect(await ending(scope)).toEqual({ at: 0, value: null });
  });

  it('makes calls look for scopes only until the last one has ended, in success or in failure', async () => {
    const { locks, locker } = start();
    const seen = [locker.hasOpenScopes];
    await locks.holdLocks(async () => {
      await rejection(locks.holdLocks(() => Promise.reject(new Error('failed'))));
      seen.push(locker.hasOpenScopes);
    });
    expect([...seen, locker.hasOpenScopes]).toEqual([false, true, false]);
  });

  it('does not keep the keys of another app that has a scope of its own open', async () => {
    const [one, two] = [start(), start()];
    void two.locks.holdLocks(forEver);
    await one.locks.holdLocks(async () => {
      await two.locks.withLock('outside', nothing);
      await two.locks.holdLocks(() => two.locks.withLock('inside', nothing));
      expect([await one.locks.inspect('outside'), await one.locks.inspect('inside')]).toEqual([null, null]);
    });
  });

  it.each([[{ wait: 0 }], [{ reentrant: false }]])('lets calls with %j each ask for a permit at once', async (own) => {
    const { locks, store } = start();
    store.on('acquire', replyAfter(10));
    await ending(locks.holdLocks(() => together(2, () => locks.withLock('k', nothing, { permits: 3, ...own }))));
    expect(store.timesOf('acquire')).toEqual([0, 0]);
  });

  it('keeps no timer for a call that is cancelled behind another', async () => {
    const [other, { locks, timerCount }] = [start(), start()];
    await hold(other.locks, 'k');
    const take = (signal?: AbortSignal) => follow(locks.withLock('k', nothing, { permits: 3, signal }));
    await locks.holdLocks(async () => {
      take();
      const [before, cancel] = [timerCount(), new AbortController()];
      take(cancel.signal);
      cancel.abort();
      await advance(0);
      expect(timerCount()).toBe(before);
    });
  });

  it('lets a call re-enter a permit that its chain holds, though another call waits for that key', async () => {
    const { locks } = start();
    const take = (work: () => unknown) => locks.withLock('k', work, { permits: 3 });
    const nesting = () => take(() => pause(10).then(() => take(now)));
    const scope = () => locks.holdLocks(() => Promise.all([nesting(), nesting()]));
    expect((await ending(take(scope))).value).toEqual([10, 20]);
  });

  it("leaves another scope's place in the queue alone when it begins to keep a key", async () => {
    const [one, { locks, store }] = [start(), start()];
    void one.locks.withLock('k', () => pause(100));
    const inner = () => locks.holdLocks(() => locks.withLock('k', nothing, { fair: true }).then(() => pause(100)));
    const scopes = await locks.holdLocks(() => [inner(), inner()]);
    expect([(await ending(Promise.all(scopes))).at, store.timesOf('acquire')]).toEqual([300, [0, 0]]);
  });

  it('does not refuse a waiting call for a key that it lost before it ended', async () => {
    const [other, { locks }] = [start(), start()];
    void other.locks.withLock('j', () => pause(100));
    let late!: Promise<unknown>;
    const scope = locks.holdLocks(async () => {
      await locks.withLock('k', nothing);
      late = locks.withLock('j', () => (assertLocksHeld(), 'ran'));
      await locks.forceRelease('k').then(() => pause(10));
    });
    expect([(await ending(scope)).error.key, (await ending(late)).value]).toEqual(['k', 'ran']);
  });

  it('calls the key busy for a call whose wait ends behind another', async () => {
    const [other, { locks }] = [start(), start()];
    void other.locks.withLock('k', () => pause(5000));
    const take = (wait: number) => locks.withLock('k', now, { permits: 3, wait, onBusy: () => `busy at ${now()}` });
    const { value } = await ending(locks.holdLocks(() => Promise.all([take(9000), take(100)])));
    expect(value).toEqual([5000, 'busy at 100']);
  });

  it('that has succeeded lets a call with once that outlives it store its result', async () => {
    const { locks } = start();
    await ending(locks.holdLocks(() => (void locks.withLock('k', () => pause(100), { once: true }), pause(10))));
    await advance(100);
    expect(await locks.forget('k')).toBe(true);
  });
});

describe('shutdown', () => {
  it('has one drainTimeout for both of its waits, and does not count the time between them', async () => {
    const { locks, locker, store, timerCount } = start({ drainTimeout: 1000 });
    void locks.withLock('earlier', () => pause(300));
    locker.shutdown.begin();
    const { lock } = await hold(locks, 'later');
    expect((await ending(locker.shutdown.drainEarlier())).at).toBe(300);
    await advance(2000);
    expect((await ending(locker.close())).at).toBe(3000);
    expect([lock.signal.reason.reason, store.timesOf('release', 'later'), timerCount()]).toEqual(['shutdown', [], 0]);
  });

  it('does not wait a second time once drainTimeout is used up', async () => {
    const { locks, locker } = start({ drainTimeout: 1000 });
    const { lock } = await hold(locks, 'k');
    expect([(await ending(locker.shutdown.drainEarlier())).at, lock.signal.aborted]).toEqual([1000, false]);
    expect((await ending(locker.close())).at).toBe(1000);
  });

  it('ends each wait without a limit at drainTimeout after it began, and leaves other waits alone', async () => {
    const [other, { locks, locker }] = [start(), start({ drainTimeout: 1000 })];
    await hold(other.locks, 'k');
    const wait = (limit: number) => follow(locks.acquire('k', { wait: limit }));
    const calls = [wait(Infinity), wait(3000)];
    await advance(100);
    locker.shutdown.begin();
    await advance(500);
    locker.shutdown.begin();
    calls.push(wait(Infinity));
    await advance(5000);
    expect(calls).toMatchObject([
      { at: 1100, error: CLOSING },
      { at: 3000, error: { code: 'LOCK_BUSY' } },
      { at: 1100, error: CLOSING },
    ]);
  });

  it('refuses the calls that are left, asks for no key on their behalf, and frees those that they have', async () => {
    const [other, { locks, locker, store }] = [start(), start({ drainTimeout: 500 })];
    await hold(other.locks, 'k');
    const calls = ['k', 'k', 'k', ['a', 'k']].map((keys) => follow(locks.acquire(keys)));
    await advance(10);
    store.takeVerbs();
    await ending(locker.close());
    expect(calls).toMatchObject(Array(4).fill({ at: 510, error: CLOSING }));
    expect([store.takeVerbs(), await other.locks.inspect('a')]).toEqual([['release', 'release'], null]);
    expect(await locks.health()).toEqual({ available: false, reason: 'the app is closing' });
  });

  it('waits for code that takes its next lock as soon as it has released one', async () => {
    const { locks, locker } = start();
    const work = () => locks.withLock('k', () => pause(100));
    const job = follow(work().then(work).then(work));
    expect([(await ending(locker.close())).at, job.error]).toEqual([300, undefined]);
  });

  it('closes the store once, and gives up a release that still fails', async () => {
    const { locks, locker, store, timerCount } = start();
    const close = jest.spyOn(store, 'close');
    store.on('release', FAILS);
    void locks.withLock('k', nothing);
    expect((await ending(Promise.all([locker.close(), locker.close()]))).at).toBe(750);
    expect([close.mock.calls.length, timerCount()]).toEqual([1, 0]);
  });

  it('from inside a lock returns when the other calls have ended, and disconnects after that method', async () => {
    const { locks, locker, store } = start();
    const close = jest.spyOn(store, 'close');
    void locks.withLock('other', () => pause(200));
    const call = locks.withLock('k', async () => {
      await locker.shutdown.drainEarlier();
      await locker.close();
      return [now(), close.mock.calls.length];
    });
    expect((await ending(call)).value).toEqual([200, 0]);
    await advance(0);
    expect(close).toHaveBeenCalledTimes(1);
  });

  it('from inside a permit waits for a call that can enter beside it', async () => {
    const [other, { locks, locker }] = [start(), start()];
    void other.locks.withLock('k', () => pause(300), { permits: 2 });
    const closer = locks.withLock('k', () => pause(10).then(() => locker.close()), { permits: 2 });
    void locks.withLock('k', () => pause(100), { permits: 2 });
    expect((await ending(closer)).at).toBe(400);
  });

  it("from inside another app's lock waits as usual", async () => {
    const [other, { locks, locker }] = [start(), start()];
    void locks.withLock('j', () => pause(200));
    expect((await ending(other.locks.withLock('k', () => locker.close()))).at).toBe(200);
  });

  it('waits for a method that has lost its lock, since it is still running', async () => {
    const { locks, locker } = start();
    follow(locks.withLock('k', () => pause(300), { maxHold: 10 }));
    expect((await ending(locker.close())).at).toBe(300);
  });

  it('from inside a lock that is lost waits for a call that can now have the key', async () => {
    const { locks, locker } = start();
    const close = () => pause(10).then(() => locker.close());
    const closer = locks.withLock('k', close, { maxHold: 5, lease: 500 });
    void locks.withLock('k', () => pause(100));
    expect((await ending(closer)).at).toBe(600);
  });

  it('waits for a leader that ignores its signal until drainTimeout, and leaves its key to expire', async () => {
    const [other, { locks, locker }] = [start(), start({ drainTimeout: 1000 })];
    locks.lead('k', forEver);
    await advance(0);
    expect([(await ending(locker.close())).at, (await ending(other.locks.acquire('k'))).at]).toEqual([1000, 10_000]);
  });

  it('from outside waits for a method that has begun it too', async () => {
    const { locks, locker } = start();
    void locks.withLock('k', () => locker.shutdown.drainEarlier().then(() => pause(300)));
    await advance(10);
    expect((await ending(locker.shutdown.drainEarlier())).at).toBe(300);
  });

  it('from inside a lock does not wait for an earlier closer that has ended', async () => {
    const { locks, locker } = start();
    await ending(locks.withLock('first', () => locker.shutdown.drainEarlier()));
    expect((await ending(locks.withLock('second', () => locker.close()))).at).toBe(0);
  });

  it('from inside a lock does not wait for the calls that cannot start before it has ended', async () => {
    const { locks, locker } = start();
    const closer = locks.withLock('k', () => pause(10).then(() => locker.close()));
    const behind = [['j', 'k'], ['j'], ['k']].map((keys) => follow(locks.withLock(keys, () => 'ran')));
    expect((await ending(closer)).at).toBe(10);
    expect(behind).toEqual(Array(3).fill({ at: 10, value: 'ran' }));
  });
});

describe('health()', () => {
  it('takes and releases a key of its own each time, and reports a failure only in its result', async () => {
    const { locks, store } = start();
    const events = messagesOn('unavailable');
    expect([await locks.health(), await locks.health()]).toEqual(Array(2).fill({ available: true }));
    const keys = [...new Set(store.sent.map(({ key }) => key))];
    expect(keys).toEqual(Array(2).fill(expect.stringMatching(/^nestjs-locked:probe:[a-z\d]+:$/)));
    expect(store.takeVerbs()).toEqual(['acquire', 'release', 'acquire', 'release']);
    store.on('acquire', FAILS);
    expect(await ending(locks.health())).toEqual({ at: 900, value: { available: false, reason: 'it is down' } });
    expect([lines, events]).toEqual([[], []]);
  });
});

// What core/interface.ts promises to a feature, beyond what today's features make use of.
describe('the core', () => {
  const requestOf = ({ defaults }: Locker, parts: Partial<LockRequest>): LockRequest => ({
    keys: ['k'],
    settings: defaults,
    work: () => 'ran',
    ...parts,
  });

  it('runs the steps in their order, and each afterWait even if an earlier step has ended the call', async () => {
    const { locker } = start();
    const seen: string[] = [];
    const step = (name: string, verdict: any = PROCEED): Step => ({
      beforeWait: async () => (seen.push(`${name} waits`), verdict),
      beforeWork: () => (seen.push(`${name} works`), PROCEED),
      afterWait: () => void seen.push(`${name} ends`),
    });
    expect(await locker.run(requestOf(locker, { steps: [step('a'), step('b')] }))).toBe('ran');
    expect(seen.splice(0).join()).toBe('a waits,b waits,a works,b works,a ends,b ends');
    const answered = { tag: 'answered', answer: () => 'answer' };
    expect(await locker.run(requestOf(locker, { steps: [step('a', answered), step('b')] }))).toBe('answer');
    expect(seen.join()).toBe('a waits,a ends,b ends');
  });

  it("ends a call with the error of a step's promise, and frees its key", async () => {
    const { locks, locker } = start();
    const error = new Error('a step');
    const steps = [{ beforeWork: () => Promise.reject(error) }];
    expect([await rejection(locker.run(requestOf(locker, { steps }))), await locks.inspect('k')]).toEqual([
      error,
      null,
    ]);
  });

  it('runs all the steps again after one has failed, since what they found may be out of date', async () => {
    const { locker } = start();
    const checkedAt: number[] = [];
    const failure = { tag: 'failed', why: 'not yet', cause: undefined } as const;
    const steps = [
      { beforeWork: () => (checkedAt.push(now()), PROCEED) },
      { beforeWork: () => (now() ? PROCEED : failure) },
    ];
    await ending(locker.run(requestOf(locker, { steps })));
    expect(checkedAt).toEqual([0, 10]);
  });

  it('ignores a step that ends or restarts a call whose wait is over', async () => {
    const { locks, locker } = start();
    let waiting!: WaitingCall;
    const steps = [{ beforeWait: (call: WaitingCall) => ((waiting = call), PROCEED) }];
    const late = () => (waiting.waitAgain(), waiting.end({ tag: 'cancelled', reason: 'late' }), 'ran');
    expect(await locker.run(requestOf(locker, { steps, work: late }))).toBe('ran');

    await hold(locks, 'k');
    const call = locker.run(requestOf(locker, { steps }));
    waiting.end({ tag: 'cancelled', reason: 'first' });
    late();
    expect(await rejection(call)).toBe('first');
  });

  it('keeps a key until the latest of the times that it was given', async () => {
    const { locks, locker } = start();
    const work: Work = (_, { heldKeys: [held] }) => [300, 500, 400].forEach((time) => held.keepUntil(time));
    await locker.run(requestOf(locker, { work }));
    expect((await locks.inspect('k'))!.holders[0].expiresIn).toBe(500);
  });

  it('makes a call without its keys last until its last leave, which waits for its listeners', async () => {
    const { locker } = start();
    const outcomes: string[] = [];
    const work: Work = (_, call) => {
      call.retain();
      call.onFinish((outcome) => (outcomes.push(outcome), pause(100)));
      return { call, later: pause(10).then(() => currentLock().key) };
    };
    const reason = new LockUnavailableError('k', 'it is down');
    const { call, later }: any = await locker.runWithoutKeys(requestOf(locker, { work }), reason);
    expect([(await ending(later)).value, outcomes, call.heldKeys, call.moveToScopes()]).toEqual(['k', [], [], []]);
    expect([(await ending(call.leave())).at, outcomes]).toEqual([110, ['committed']]);
  });
});
