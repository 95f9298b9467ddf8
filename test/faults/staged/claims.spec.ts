// What one claim sends to the store, and when: as it asks for a key, keeps it, and gives it up.
import { AsyncLocalStorage } from 'node:async_hooks';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { describe, expect, it } from '@jest/globals';
import { messagesOn } from '../../library/messages.js';
import { together } from '../../library/probes.js';
import { afterTest } from '../../support/apps.js';
import { contend, hold } from '../../support/waiting.js';
import {
  advance,
  block,
  CAUSE,
  ending,
  FAILS,
  follow,
  lines,
  nothing,
  now,
  pause,
  REFUSED,
  REPLY_LOST,
  replyAfter,
  REQUEST_LOST,
  runAfter,
  SILENT,
  start,
  wipe,
  replyWith,
} from './stage.js';

const DOWN = { code: 'LOCK_UNAVAILABLE', message: 'Locks are unavailable: it is down.', cause: CAUSE };
const TOO_SHORT = {
  message: 'Locks are unavailable: the "lease" is too short, since half of it had passed before the work could start.',
  cause: { message: 'Half the lease had passed when the lock arrived' },
};

describe('a request for a key', () => {
  it('is repeated with growing pauses, and the call gets the key once the store is back', async () => {
    const { locks, store } = start();
    store.on('acquire', FAILS, { times: 8 });
    expect(await ending(locks.withLock('k', () => 'ran'))).toEqual({ at: 1430, value: 'ran' });
    expect(store.timesOf('acquire')).toEqual([0, 10, 30, 70, 150, 310, 630, 1030, 1430]);
    expect(lines).toEqual([]);
  });

  it('ends with the last failure 0.9 s after its wait, and sends no release for what never ran', async () => {
    const { locks, store, timerCount } = start();
    const events = messagesOn('unavailable');
    store.on('acquire', FAILS);
    await advance(50);
    expect(await ending(locks.withLock('k', nothing, { wait: 200 }))).toMatchObject({ at: 1150, error: DOWN });
    expect([store.timesOf('release'), timerCount()]).toEqual([[], 0]);
    expect(events).toEqual([{ key: 'k', name: 'unnamed', waited: 1100 }]);
    expect(lines).toEqual(['LOCK_UNAVAILABLE on "k": Locks are unavailable: it is down. Cause: staged']);
  });

  it('is not repeated after a refusal, which ends all the calls that wait behind it', async () => {
    const { locks, store } = start();
    store.on('acquire', REFUSED);
    const calls = [1, 2, 3, 4].map(() => follow(locks.withLock('k', nothing, { permits: 2 })));
    await advance(1000);
    expect(calls).toMatchObject(Array(4).fill({ at: 0, error: DOWN }));
    expect(store.timesOf('acquire')).toEqual([0, 0]);
  });

  it('names a store that says nothing, and sends a release after the request', async () => {
    const { locks, store } = start();
    store.on('acquire', SILENT);
    expect(await ending(locks.tryAcquire('k'))).toMatchObject({
      at: 900,
      error: {
        message: 'Locks are unavailable: the memory store did not answer.',
        cause: { message: 'the memory store did not answer in time' },
      },
    });
    expect(store.takeVerbs()).toEqual(['acquire', 'release']);
  });

  it('does not take a blocked event loop for an outage', async () => {
    const { locks, store } = start();
    store.on('acquire', replyAfter(5200));
    const call = follow(locks.withLock('k', () => 'ran', { wait: 0, lease: 60_000 }));
    await advance(0);
    block(5000);
    await advance(1000);
    expect(call).toEqual({ at: 5200, value: 'ran' });
  });

  it('is sent again at once when the connection is back', async () => {
    const { locks, store } = start();
    store.on('acquire', FAILS, { times: 7 });
    const call = follow(locks.withLock('k', nothing));
    await advance(700);
    store.reconnect();
    await advance(1000);
    expect([call.at, store.timesOf('acquire').slice(-2)]).toEqual([700, [630, 700]]);
  });

  it('is not sent again while it is queued, and keeps its place if it has to be', async () => {
    const [holder, { locks, store }] = [start(), start()];
    await hold(holder.locks, 'k');
    contend(locks, 'k', { wait: Infinity });
    await advance(20_000);
    store.reconnect();
    await advance(1000);
    expect(store.sent).toMatchObject([
      { at: 0, place: 0 },
      { at: 20_000, place: expect.any(Number) },
    ]);
    expect(store.sent[1].place).toBeGreaterThan(0);
  });

  it('has one copy on its way at most, and is sent again if a notice has come meanwhile', async () => {
    const [holder, { locks, store }] = [start(), start()];
    await hold(holder.locks, 'k');
    store.on('acquire', replyAfter(100));
    contend(locks, 'k');
    await advance(50);
    store.reconnect();
    store.reconnect();
    await advance(1000);
    expect(store.timesOf('acquire')).toEqual([0, 100]);
  });

  it('starts with the shortest pause again after the store has answered', async () => {
    const [holder, { locks, store }] = [start(), start()];
    await hold(holder.locks, 'k');
    store.on('acquire', FAILS, { times: 3 });
    contend(locks, 'k');
    await advance(1000);
    store.on('acquire', FAILS, { times: 1 });
    store.reconnect();
    await advance(1000);
    expect(store.timesOf('acquire')).toEqual([0, 10, 30, 70, 1000, 1010]);
  });

  it('is sent again after the time that the store has named', async () => {
    const [holder, { locks, store }] = [start(), start()];
    await hold(holder.locks, 'k');
    store.on('acquire', replyWith({ askIn: 700 }));
    contend(locks, 'k');
    await advance(1500);
    expect(store.timesOf('acquire')).toEqual([0, 700, 1400]);
  });

  it('that finds the queue of the store full ends the last calls, and those with places stay', async () => {
    const [other, { locks, store }] = [start(), start()];
    void other.locks.withLock('k', () => pause(100));
    store.on('acquire', (_, answered) => void pause(10).then(() => answered({ tag: 'busy' }, 0)), { times: 1 });
    const calls = [1, 2, 3, 4].map(() =>
      follow(locks.withLock('k', () => 'ran', { permits: 3, onBusy: () => 'busy' })),
    );
    await advance(200);
    expect(calls.map(({ at, value }) => `${value} at ${at}`)).toEqual([
      'ran at 100',
      'ran at 100',
      'busy at 10',
      'busy at 10',
    ]);
    expect(store.sent.filter(({ manner }) => manner === 'queue')).toHaveLength(3);
  });

  it('keeps its place through a failure', async () => {
    const [holder, { locks, store }] = [start(), start()];
    await hold(holder.locks, 'k');
    contend(locks, 'k');
    await advance(0);
    store.on('acquire', FAILS, { times: 1 });
    store.reconnect();
    await advance(100);
    expect([store.sent[1].place > 0, store.sent[2].place]).toEqual([true, store.sent[1].place]);
  });

  it.each([
    [1000, undefined],
    [11_000, REPLY_LOST],
  ])('is known to the store as asking, as past that, and as ended %i ms after a loss', async (memory, fault) => {
    const [other, { locks, store }] = [start(), start()];
    void other.locks.withLock('k', () => pause(100));
    if (fault) store.on('acquire', fault, { times: 1 });
    store.on('release', SILENT);
    const acquiring = locks.acquire('k', { lease: 1000, maxHold: 100 });
    const stages = [store.stageOfFirst()];
    for (const step of [50, 100, memory + 49, 1]) stages.push(await advance(step).then(() => store.stageOfFirst()));
    void (await acquiring).release();
    expect([...stages, store.stageOfFirst()]).toEqual(['asking', 'asking', 'later', 'later', 'ended', 'later']);
  });
});

describe('a grant', () => {
  it.each([
    [488, [0]],
    [489, [0, 489]],
  ])('that takes %i ms of a lease of 1 s starts the work only with half the lease left', async (delay, asked) => {
    const { locks, store } = start();
    store.on('acquire', replyAfter(delay), { times: 1 });
    expect(await ending(locks.withLock('k', () => 'ran', { lease: 1000 }))).toEqual({ at: delay, value: 'ran' });
    expect(store.timesOf('acquire')).toEqual(asked);
  });

  it('that is late three times in a row ends the call, which says that the lease is too short', async () => {
    const { locks, store } = start();
    store.on('acquire', replyAfter(600));
    expect(await ending(locks.withLock('k', nothing, { lease: 1000 }))).toMatchObject({ at: 1800, error: TOO_SHORT });
    expect(await locks.inspect('k')).toBeNull();
  });

  it('is not used if its eviction has overtaken it', async () => {
    const [other, { locks, store }] = [start(), start()];
    store.on('acquire', replyAfter(100), { times: 1 });
    const call = follow(locks.withLock('k', ({ fence }) => fence));
    const [{ fence }] = (await other.locks.inspect('k'))!.holders;
    await other.locks.forceRelease('k');
    await advance(100);
    expect(call.value).toBeGreaterThan(fence);
  });

  it('that has overtaken the answer "queued" is used, and released', async () => {
    const [other, { locks, store }] = [start(), start()];
    const holder = await hold(other.locks, 'k');
    store.on('acquire', replyAfter(100));
    const call = follow(locks.withLock('k', () => 'ran'));
    await holder.release();
    await advance(200);
    expect([call, store.takeVerbs()]).toEqual([{ at: 0, value: 'ran' }, ['acquire', 'release']]);
  });

  it('whose lease is half over by the time that the call has its other keys is renewed first', async () => {
    const [other, { locks, store }] = [start(), start()];
    void other.locks.withLock('b', () => pause(600));
    store.on('renew', replyAfter(400), { times: 1, key: 'a' });
    const call = follow(locks.withLock(['a', 'b'], nothing, { lease: 900 }));
    await advance(2000);
    // The renewal that was sent at 300 ms is answered at 700 ms.
    expect([call.error, call.at]).toEqual([undefined, expect.closeTo(705, -1.1)]);
  });

  it.each([
    ['counts as late in a row across a failure', FAILS, { error: TOO_SHORT }],
    ['counts anew once the claim has been queued', replyWith({ tag: 'queued', askIn: 10 }), { value: 'ran' }],
  ])('%s', async (_, between, outcome) => {
    const { locks, store } = start();
    store.on('acquire', replyAfter(600), { times: 1 });
    store.on('acquire', between, { times: 1 });
    store.on('acquire', replyAfter(600), { times: 2 });
    expect(await ending(locks.withLock('k', () => 'ran', { lease: 1000 }))).toMatchObject(outcome);
  });

  it('whose notice is read too late is confirmed before the work starts', async () => {
    const [other, { locks, store }] = [start(), start()];
    const handle = await other.locks.acquire('k');
    const call = follow(locks.withLock('k', () => 'ran', { lease: 1000 }));
    await advance(0);
    void handle.release();
    block(600);
    await advance(0);
    expect([call.value, store.timesOf('acquire')]).toEqual(['ran', [0, 600]]);
  });

  it('is not changed by the late notice of another grant or eviction', async () => {
    const { locks, store } = start();
    const { lock, release } = await hold(locks, 'k');
    store.repeatNotice({ tag: 'evicted', fence: lock.fence - 1 });
    store.repeatNotice({ tag: 'granted', fence: lock.fence - 1, since: 0, mostPasses: 0 });
    expect([await release(), store.takeVerbs()]).toEqual(['done', ['acquire', 'release']]);
  });

  it('that is renewed too slowly to leave half a lease ends the call, which says so', async () => {
    const [other, { locks, store }] = [start(), start()];
    void other.locks.withLock('b', () => pause(5500));
    store.on('renew', SILENT);
    const call = await ending(locks.withLock(['a', 'b'], nothing, { wait: 6000 }));
    expect([call, await locks.inspect('a')]).toMatchObject([{ at: 6900, error: TOO_SHORT }, null]);
  });
});

describe('a lease', () => {
  it('is renewed after each third, counted from when the last request was sent', async () => {
    const { locks, store } = start();
    store.on('acquire', replyAfter(200));
    store.on('renew', replyAfter(500));
    contend(locks, 'k', { lease: 9000 });
    await advance(10_000);
    expect(store.timesOf('renew')).toEqual([3000, 6000, 9000]);
  });

  it.each([
    [0, 8908],
    [1, 11_908],
  ])('ends 1%% and 2 ms early, after %i renewals', async (renewals, lostAt) => {
    const { locks, store } = start();
    store.on('renew', replyAfter(500), { times: renewals });
    store.on('renew', SILENT);
    const { signal } = (await hold(locks, 'k', { lease: 9000 })).lock;
    await advance(20_000, () => signal.aborted);
    expect([now(), signal.reason.reason, store.timesOf('renew').length]).toEqual([lostAt, 'expired', renewals + 1]);
    expect(lines).toEqual(['LOCK_LOST on "k": The lock was lost: its lease ran out before it could be renewed.']);
  });

  it('is over at that very time for assertHeld(), though no timer has rung', async () => {
    const { lock } = await hold(start().locks, 'k', { lease: 1000 });
    block(987);
    lock.assertHeld();
    block(1);
    expect(lock.assertHeld).toThrow(/lease ran out/);
  });

  it.each([
    [{ lease: 1000, maxHold: 900 }, 'max-hold'],
    [{ lease: 1000, maxHold: 1100 }, 'expired'],
  ])('and maxHold both end in a pause: with %j the reason is the earlier one', async (options, reason) => {
    const { lock } = await hold(start().locks, 'k', options);
    block(2000);
    expect(lock.signal.reason).toMatchObject({ reason });
  });

  it('is asked for again after a failure, with growing pauses of a tenth of it at most', async () => {
    const { locks, store } = start();
    store.on('renew', FAILS, { times: 6 });
    const { lock } = await hold(locks, 'k', { lease: 900 });
    await advance(700);
    store.on('renew', FAILS, { times: 1 });
    await advance(300);
    expect(store.timesOf('renew')).toEqual([300, 310, 330, 370, 450, 540, 630, 930, 940]);
    expect(lock.signal.aborted).toBe(false);
  });

  it('is renewed as the connection comes back only if a renewal has failed', async () => {
    const { locks, store } = start();
    await hold(locks, 'k', { lease: 9000 });
    store.reconnect();
    store.on('renew', FAILS, { times: 1 });
    await advance(3005);
    store.reconnect();
    await advance(1000);
    expect(store.timesOf('renew')).toEqual([3000, 3005]);
  });

  it('is renewed at once after a suspension, or as soon as the renewal that is under way has ended', async () => {
    const { locks, store, locker } = start();
    store.on('renew', replyAfter(100));
    await hold(locks, 'k');
    locker.clockJumped();
    await advance(50);
    locker.clockJumped();
    await advance(1000);
    expect(store.timesOf('renew')).toEqual([0, 100]);
  });

  it('is reported as lost with the times that the call has waited and held', async () => {
    const [other, { locks }] = [start(), start()];
    const events = messagesOn('lost');
    void other.locks.withLock('k', () => pause(100));
    contend(locks, 'k', { lease: 9000, name: 'n' });
    await advance(200);
    wipe('k');
    await advance(4000);
    expect(events).toEqual([{ key: 'k', name: 'n', waited: 100, held: 3000, reason: 'gone' }]);
  });

  it('is reported as lost in the async context of its call', async () => {
    const request = new AsyncLocalStorage<string>();
    const contexts: unknown[] = [];
    const note = () => contexts.push(request.getStore());
    subscribe('nestjs-locked:lost', note);
    afterTest(() => unsubscribe('nestjs-locked:lost', note));
    await request.run('mine', () => hold(start().locks, 'k', { maxHold: 10 }));
    await advance(20);
    expect(contexts).toEqual(['mine']);
  });
});

describe('a release', () => {
  it('keeps its caller for 0.75 s, and then goes on without keeping the process alive', async () => {
    const { locks, store, keepsProcessAlive } = start();
    store.on('release', FAILS);
    const call = follow(locks.withLock('k', () => 'ran', { lease: 2000 }));
    await advance(749);
    expect([call, keepsProcessAlive()]).toEqual([{}, true]);
    await advance(1);
    expect([call, keepsProcessAlive()]).toEqual([{ at: 750, value: 'ran' }, false]);
    await advance(1250);
    expect(store.timesOf('release')).toEqual([0, 10, 30, 70, 150, 310, 630, 1030, 1430, 1830]);
  });

  it.each([
    [200, 10_000],
    [20_000, 20_000],
  ])('with a lease of %i ms is tried for %i ms', async (lease, triedFor) => {
    const { locks, store, timerCount } = start();
    store.on('release', FAILS);
    expect((await ending(locks.withLock('k', nothing, { lease }))).at).toBe(750);
    await advance(triedFor - 750);
    expect(store.timesOf('release').at(-1)).toBeGreaterThan(triedFor - 400);
    expect(timerCount()).toBe(0);
  });

  it('takes a waiter out of the queue after an outage that is longer than its lease', async () => {
    const [holder, { locks, store }] = [start(), start()];
    await hold(holder.locks, 'k');
    store.on('release', FAILS);
    await ending(locks.withLock('k', nothing, { lease: 100, wait: 50 }));
    await advance(2000);
    expect((await locks.inspect('k'))!.waiting).toBe(1);
    store.heal();
    await advance(400);
    expect((await locks.inspect('k'))!.waiting).toBe(0);
  });

  it('is not repeated after a refusal', async () => {
    const { locks, store, timerCount } = start();
    store.on('release', REFUSED);
    expect(await ending(locks.withLock('k', () => 'ran'))).toEqual({ at: 0, value: 'ran' });
    expect([store.timesOf('release'), timerCount()]).toEqual([[0], 0]);
  });

  it('is repeated as the connection comes back, unless one is on its way', async () => {
    const { locks, store } = start();
    store.on('release', FAILS, { times: 1 });
    store.on('release', replyAfter(100));
    const call = follow(locks.withLock('k', nothing));
    for (const step of [5, 50]) await advance(step).then(() => store.reconnect());
    await advance(1000);
    expect([store.timesOf('release'), call.at]).toEqual([[0, 5], 105]);
  });

  it.each([
    ['is a loss after an attempt that surely failed', FAILS, { error: { reason: 'gone', result: 'ran' } }],
    ['is no loss after an attempt that may have worked', REQUEST_LOST, { value: 'ran' }],
    ['is no loss if the lease has run out since the work ended', runAfter(500), { value: 'ran' }],
  ])('that finds the key gone %s', async (_, fault, outcome) => {
    const { locks, store } = start();
    store.on('release', fault, { times: 1 });
    expect(await ending(locks.withLock('k', () => (wipe('k'), 'ran'), { lease: 400 }))).toMatchObject(outcome);
  });

  it('that is repeated keeps the key only for what is left of minHold', async () => {
    const { locks, store } = start();
    store.on('release', FAILS, { times: 5 });
    await advance(1000);
    await ending(locks.withLock('k', () => pause(100), { minHold: 2000 }));
    expect([now(), (await locks.inspect('k'))!.holders[0].expiresIn]).toEqual([1410, 1590]);
  });

  it('is repeated each second for 10 s if a lost request may still arrive, and once more after that', async () => {
    const { locks, store, keepsProcessAlive, timerCount } = start();
    store.on('acquire', REPLY_LOST, { times: 1 });
    expect((await ending(locks.withLock('k', nothing, { lease: 2000 }))).at).toBe(10);
    expect(keepsProcessAlive()).toBe(false);
    await advance(20_000);
    expect(store.timesOf('release')).toEqual(Array.from({ length: 11 }, (_, second) => 10 + second * 1000));
    expect(timerCount()).toBe(0);
  });

  it('is sent however long after a loss, and until then the lost key keeps no process alive', async () => {
    const { locks, store, keepsProcessAlive } = start();
    const handle = await locks.acquire('k', { lease: 1000, maxHold: 100 });
    await advance(100);
    expect([handle.signal.aborted, keepsProcessAlive()]).toEqual([true, false]);
    await advance(20_000);
    await handle.release();
    expect(store.timesOf('release')).toEqual([20_100]);
  });
});

describe('the callers of one instance', () => {
  it.each([
    [4, ['acquire', 'release']],
    [5, ['acquire', 'release', 'acquire', 'release']],
  ])('pass a key on without the store only in the first 5 ms after its grant (%i ms)', async (busyFor, verbs) => {
    const { locks, store } = start();
    await advance(100);
    const fences = await together(2, () => locks.withLock('k', ({ fence }) => (block(busyFor), fence)));
    expect(store.takeVerbs()).toEqual(verbs);
    expect(await locks.withLock('k', ({ fence }) => fence > fences[1] && fences[1] > fences[0])).toBe(true);
  });

  it('pass it on once for each microsecond at most, so that their fences stay behind the clock', async () => {
    const { locks, store } = start();
    await together(4, (index) => locks.withLock('k', () => block(index ? 0 : 0.002)));
    expect(store.sent.filter(({ verb }) => verb === 'acquire')).toHaveLength(2);
    expect(store.sent[1].lastFence).toBeGreaterThan(0);
  });

  it.each([
    [{ name: 'second' }, 1],
    [{ label: 'second' }, 1],
    [{}, 0],
  ])('show who has a key that was passed on, at the cost of a renewal only if that differs (%j)', async (own, cost) => {
    const { locks, store } = start();
    void locks.withLock('k', () => block(1));
    await hold(locks, 'k', own);
    expect(await locks.inspect('k')).toMatchObject({ holders: [own] });
    expect(store.timesOf('renew')).toHaveLength(cost);
  });

  it.each([
    [{ permits: 1000 }, 128],
    [{ permits: 7, weight: 2 }, 3],
    [{ mode: 'shared' } as const, 200],
  ])('with %j have %i requests queued for 200 calls', async (options, queued) => {
    const [other, { locks }] = [start(), start()];
    await hold(other.locks, 'k');
    for (let call = 0; call < 200; call++) contend(locks, 'k', options);
    expect((await locks.inspect('k'))!.waiting).toBe(queued);
  });

  it.each([[{ permits: 3 }], [{ permits: 4, weight: 2 }], [{ permits: 4, lease: 5000 }]])(
    'each get a key on their own terms (%j)',
    async (own) => {
      const [other, { locks, store }] = [start(), start()];
      await hold(other.locks, 'k');
      for (let call = 0; call < 5; call++) contend(locks, 'k', { permits: 4 });
      contend(locks, 'k', own);
      expect(store.sent).toHaveLength(6);
    },
  );

  it('are told when too many of them wait, but may still try', async () => {
    const { locks } = start({ maxWaiters: 1 });
    await hold(locks, 'k', { name: 'n' });
    contend(locks, 'k');
    expect([await ending(locks.acquire('k')), await ending(locks.acquire('k', { wait: 0 }))]).toMatchObject([
      { at: 0, error: { message: 'The lock is busy, and too many calls already wait for it. Try again later.' } },
      { at: 0, error: { message: 'The lock is busy. Try again later.', holder: { name: 'n' } } },
    ]);
  });

  it('can still re-enter a key after another of them has given up on it', async () => {
    const { locks } = start();
    const outer = locks.withLock('k', () => pause(100).then(() => locks.withLock('k', () => 'ran', { wait: 0 })));
    await advance(0);
    const cancel = new AbortController();
    follow(locks.withLock('k', nothing, { signal: cancel.signal }));
    cancel.abort();
    expect(await ending(outer)).toEqual({ at: 100, value: 'ran' });
  });

  it('send no further request when they are all cancelled by one signal', async () => {
    const [other, { locks, store }] = [start(), start()];
    await hold(other.locks, 'k');
    const cancel = new AbortController();
    for (let call = 0; call < 20; call++) contend(locks, 'k', { signal: cancel.signal });
    await advance(10);
    cancel.abort();
    await advance(10);
    expect(store.takeVerbs()).toEqual(['acquire', 'release']);
  });

  it.each([
    [0, 4],
    [1, 2],
    [3, 1],
  ])('pass a key on only as often as its grant allows (%i times)', async (mostPasses, grants) => {
    const { locks, store } = start();
    store.on('acquire', replyWith({ mostPasses }));
    await together(4, () => locks.withLock('k', () => block(1)));
    expect(store.timesOf('acquire')).toHaveLength(grants);
  });

  it('each ask under their own name, so that no renewal has to correct it', async () => {
    const { locks, store } = start();
    const call = (name: string) => locks.withLock('k', () => pause(100), { name, permits: 2 });
    await ending(Promise.all(['a', 'b', 'c', 'd', 'e'].map(call)));
    const names = store.sent.filter(({ verb }) => verb === 'acquire').map(({ terms }) => terms.name);
    expect(names.slice(0, 3)).toEqual(['a', 'b', 'c']);
  });

  it('get one request more, and not two, for a holder that is lost and then ends', async () => {
    const [other, { locks }] = [start(), start()];
    follow(locks.withLock('k', () => pause(100), { maxHold: 10 }));
    await advance(0);
    contend(other.locks, 'k');
    for (let call = 0; call < 3; call++) contend(locks, 'k');
    await advance(200);
    expect((await locks.inspect('k'))!.waiting).toBe(1);
  });

  it('count against maxWaiters only while they wait', async () => {
    const { locks } = start({ maxWaiters: 1 });
    await hold(locks, 'k');
    for (const at of [100, 200, 300]) expect((await ending(locks.acquire('k', { wait: 100 }))).at).toBe(at);
  });

  it('do not pass on a key that its release must leave taken, for minHold or for a token', async () => {
    const { locks } = start();
    void locks.withLock('kept', () => block(1), { minHold: 500 });
    void locks.acquire('detached').then((handle) => (block(1), handle.detach(700)));
    const next = ['kept', 'detached'].map((key) => follow(locks.withLock(key, nothing)));
    await advance(1000);
    expect(next.map(({ at }) => Math.floor(at! / 100))).toEqual([5, 7]);
  });

  it('do not pass on a key that is lost, or that has less than half its lease left', async () => {
    const { locks, store } = start();
    store.on('acquire', replyAfter(488), { times: 1, key: 'old' });
    follow(locks.withLock('old', () => block(1), { lease: 1000 }));
    follow(locks.withLock('lost', () => block(2), { lease: 1000, maxHold: 1 }));
    await ending(Promise.all(['old', 'lost'].map((key) => locks.withLock(key, nothing, { lease: 1000 }))));
    expect(['old', 'lost'].map((key) => store.timesOf('acquire', key).length)).toEqual([2, 2]);
  });
});
