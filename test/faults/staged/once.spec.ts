// `once`: what it reads and writes, what it says, and what it does when the store fails at any step.
import { describe, expect, it, jest } from '@jest/globals';
import { LockBusyError } from 'nestjs-locked';
import { entryPointFingerprint } from '../../../libs/redis-lock/src/features/once/once-options.js';
import { messagesOn } from '../../library/messages.js';
import { together } from '../../library/probes.js';
import { hold, rejection } from '../../support/waiting.js';
import {
  advance,
  block,
  ending,
  FAILS,
  follow,
  forEver,
  lines,
  nothing,
  pause,
  REFUSED,
  REPLY_LOST,
  replyAfter,
  REQUEST_LOST,
  runAfter,
  SILENT,
  start,
  wipe,
} from './stage.js';

const ONCE = { once: true };
const never = () => Promise.reject(new Error('It ran a second time.'));
const UNCONFIRMED = 'the memory store has not confirmed that the result of "k" is stored, so a repeat may run.';
const outcomesOf = (events) => events.map(({ outcome }) => outcome);

describe('calls that wait for a result', () => {
  it('read it after 50 ms, and then ever more rarely, once for all of them and only while they wait', async () => {
    const [other, { locks, store, timerCount }] = [start(), start()];
    await hold(other.locks, 'k');
    await ending(together(5, () => locks.withLock('k', never, { ...ONCE, wait: 2000, onBusy: 'skip' })));
    expect(timerCount()).toBe(0);
    await advance(2000);
    expect(store.timesOf('readResult')).toEqual([0, 50, 150, 350, 750, 1350, 1950]);
  });

  it('read about 200 times a second at most, however many keys they wait for', async () => {
    const [other, { locks, store }] = [start(), start()];
    const keys = Array.from({ length: 200 }, (_, index) => `k${index}`);
    await hold(other.locks, keys);
    for (const key of keys) follow(locks.withLock(key, never, ONCE));
    await advance(2500);
    expect(store.timesOf('readResult', 'k7')).toEqual([0, 1000, 2000]);
  });

  it.each([
    ['as soon as the store says that it is there', false, 400],
    ['with their next reading if they hear nothing', true, 750],
  ])('get it %s', async (_, isDeaf, at) => {
    const [other, { locks, store }] = [start(), start()];
    store.isDeaf = isDeaf;
    void other.locks.withLock('k', () => pause(400).then(() => 'result'), { ...ONCE, minHold: 5000 });
    await advance(0);
    expect(await ending(locks.withLock('k', never, ONCE))).toEqual({ at, value: 'result' });
  });

  it('get it at once from a run of their own instance, without any message', async () => {
    const { locks, store } = start();
    store.isDeaf = true;
    const call = (method) => locks.withLock('k', method, { ...ONCE, minHold: 5000 });
    void call(() => pause(400).then(() => 'result'));
    expect(await ending(call(never))).toEqual({ at: 400, value: 'result' });
  });

  it('go on reading for the others when one of them has left', async () => {
    const [other, { locks, store }] = [start(), start()];
    store.isDeaf = true;
    void other.locks.withLock('k', () => pause(400).then(() => 'result'), { ...ONCE, minHold: 5000 });
    await advance(0);
    follow(locks.withLock('k', never, { ...ONCE, wait: 100 }));
    expect(await ending(locks.withLock('k', never, ONCE))).toEqual({ at: 750, value: 'result' });
  });

  it('do not take it from a reading that was sent before they came, since it may be forgotten', async () => {
    const [other, { locks, store }] = [start(), start()];
    await other.locks.withLock('k', () => 'old', ONCE);
    store.on('readResult', replyAfter(100));
    const early = follow(locks.withLock('k', never, ONCE));
    await advance(50);
    await other.locks.forget('k');
    const late = await ending(locks.withLock('k', () => 'new', ONCE));
    expect([early.value, late.value]).toEqual(['old', 'new']);
  });

  it('send nothing if they are cancelled in the tick in which they began', async () => {
    const { locks, store, timerCount } = start();
    const cancel = new AbortController();
    const call = locks.withLock('k', never, { ...ONCE, signal: cancel.signal });
    cancel.abort('enough');
    expect([await ending(call), store.sent, timerCount()]).toEqual([{ at: 0, error: 'enough' }, [], 0]);
  });

  it('all get their copies of a small result in one turn of the event loop', async () => {
    const { locks, store } = start();
    await locks.withLock('k', () => 'x'.repeat(1000), ONCE);
    store.takeVerbs();
    let copies = 0;
    for (let call = 0; call < 200; call++) void locks.withLock('k', never, ONCE).then(() => copies++);
    await new Promise((resolve) => setImmediate(resolve));
    expect([copies, store.takeVerbs()]).toEqual([200, ['readResult']]);
  });
});

describe("a run's error", () => {
  const wrapped = (depth: number, cause: unknown) =>
    depth ? new Error('', { cause: wrapped(depth - 1, cause) }) : cause;
  const named = (name: string) => Object.assign(new Error(), { name });
  const circular = new Error();
  circular.cause = circular;

  it.each([
    ['text', 'declined', true],
    ['null', null, true],
    ['an error that is its own cause', circular, true],
    ["an error with a name like the library's", named('DeadLockBusyError'), true],
    ["an error whose name only starts like the library's", named('LockBusyErrorReport'), true],
    ["an error of the package's other copy", named('LockLostError'), false],
    ["the library's error under another name", Object.assign(new LockBusyError('j'), { name: 'Busy' }), false],
    ["the library's error, wrapped seven times", wrapped(7, new LockBusyError('j')), false],
    ["the reason of the caller's own signal", 'hung up', false],
  ])('goes to the calls that wait only if it is about the work: %s', async (_, error, isShared) => {
    const { locks } = start();
    const cancel = new AbortController();
    const fail = () => pause(100).then(() => (cancel.abort('hung up'), Promise.reject(error)));
    follow(locks.withLock('k', fail, { ...ONCE, signal: cancel.signal }));
    const waiter = await ending(locks.withLock('k', () => 'anew', ONCE));
    expect(isShared ? waiter.error === error && 'error' in waiter : waiter.value === 'anew').toBe(true);
  });

  it('is not shared if the run has lost its lock, nor with another instance', async () => {
    const [one, two] = [start(), start()];
    const fail = () => pause(100).then(never);
    follow(one.locks.withLock('lost', fail, { ...ONCE, maxHold: 50 }));
    follow(one.locks.withLock('far', fail, ONCE));
    await advance(0);
    const waiters = [one.locks.withLock('lost', () => 1, ONCE), two.locks.withLock('far', () => 2, ONCE)];
    expect((await ending(Promise.all(waiters))).value).toEqual([1, 2]);
  });
});

describe('the check before a run', () => {
  it('is repeated with growing pauses, while the call keeps its key', async () => {
    const { locks, store } = start();
    store.on('readResult', FAILS, { times: 4 });
    expect(await ending(locks.withLock('k', () => 'ran', ONCE))).toEqual({ at: 70, value: 'ran' });
    expect(store.sent.filter(({ verb, claim }) => verb === 'readResult' && claim).map(({ at }) => at)).toEqual([
      0, 10, 30, 70,
    ]);
    expect(store.timesOf('acquire')).toEqual([0]);
  });

  it.each([
    [REFUSED, 0, 'it is down'],
    [FAILS, 1000, 'it is down'],
    [SILENT, 1000, 'the memory store did not answer'],
  ])('that cannot be made ends the call, and frees the key (%#)', async (fault, at, why) => {
    const { locks, store } = start();
    store.on('readResult', fault);
    const error = { message: `Locks are unavailable: ${why}.`, key: 'k' };
    expect(await ending(locks.withLock('k', never, { ...ONCE, wait: 100 }))).toMatchObject({ at, error });
    expect(await locks.inspect('k')).toBeNull();
  });

  it('that finds the key gone makes the call take it again, and reports no loss', async () => {
    const { locks, store } = start();
    store.on('readResult', runAfter(10));
    void pause(15).then(() => wipe('k'));
    expect((await ending(locks.withLock('k', () => 'ran', ONCE))).value).toBe('ran');
    expect([store.timesOf('acquire'), lines]).toEqual([[10, 20], []]);
  });
});

describe('a result', () => {
  it('is announced when it is stored, replayed, refused or cannot be stored', async () => {
    const { locks } = start();
    const events = messagesOn('once');
    await locks.withLock('k', () => 1, { once: { fingerprint: 'a' }, name: 'n' });
    await locks.withLock('k', never, { once: { fingerprint: 'a' }, name: 'n' });
    await rejection(locks.withLock('k', never, { once: { fingerprint: 'b' }, name: 'n' }));
    expect(lines).toEqual([]);
    await locks.withLock('j', () => nothing, { ...ONCE, name: 'n' });
    expect(events).toEqual([
      ...['stored', 'replayed', 'mismatch'].map((outcome) => ({ key: 'k', name: 'n', outcome })),
      { key: 'j', name: 'n', outcome: 'unstorable' },
    ]);
  });

  it('that the store does not confirm in 0.75 s goes to its caller, with a warning', async () => {
    const { locks, store } = start();
    const events = messagesOn('once');
    store.on('releaseWithResult', FAILS, { times: 7 });
    expect(await ending(locks.withLock('k', () => 'ran', ONCE))).toEqual({ at: 750, value: 'ran' });
    expect([lines, outcomesOf(events)]).toEqual([[UNCONFIRMED], ['unconfirmed']]);
    await advance(1000);
    expect(await locks.withLock('k', never, ONCE)).toBe('ran');
  });

  it.each([
    ['is lost, if no attempt can have stored it', FAILS, 9000, { error: { reason: 'gone', result: 'ran' } }, []],
    ['is unconfirmed, if an attempt may have', REQUEST_LOST, 9000, { value: 'ran' }, ['unconfirmed']],
    ['is lost, if the lease is over by then', runAfter(500), 400, { error: { reason: 'gone', result: 'ran' } }, []],
  ])('whose release finds the key gone %s', async (_, fault, lease, outcome, announced) => {
    const { locks, store } = start();
    const events = messagesOn('once');
    store.on('releaseWithResult', fault, { times: 1 });
    expect(await ending(locks.withLock('k', () => (wipe('k'), 'ran'), { ...ONCE, lease }))).toMatchObject(outcome);
    expect(outcomesOf(events)).toEqual(announced);
  });

  it('is not stored after maxHold, though the store still has the key', async () => {
    const { locks } = start();
    await rejection(locks.withLock('k', () => block(20), { ...ONCE, maxHold: 10 }));
    expect(await locks.forget('k')).toBe(false);
  });

  it('is not carried by the releases that are repeated for a lost request', async () => {
    const { locks, store } = start();
    store.on('acquire', REPLY_LOST, { times: 1 });
    await ending(locks.withLock('k', () => 'ran', ONCE));
    await advance(3000);
    expect([store.timesOf('releaseWithResult'), store.timesOf('release')]).toEqual([[10], [1010, 2010, 3010]]);
  });

  it('is stored as it was when the method returned', async () => {
    const { locks } = start();
    await locks.holdLocks(async () => void (await locks.withLock('k', () => [1], ONCE)).push(2));
    expect(await locks.withLock('k', never, ONCE)).toEqual([1]);
  });

  it('is revived for each repeat even if it is plain data, and an error of revive goes to that repeat', async () => {
    const { locks } = start();
    const revive = jest.fn((plain: any) => plain + 1);
    await locks.withLock('k', () => 1, { once: { revive } });
    expect([revive.mock.calls.length, await locks.withLock('k', never, { once: { revive } })]).toEqual([0, 2]);
    await expect(locks.withLock('k', never, { once: { revive: never } })).rejects.toThrow('second time');
  });

  describe('whose key a nested call keeps', () => {
    const leaveNested = (locks) => () => (follow(locks.withLock('k', () => pause(5000))), 'ran');

    it('is written at once, and not again with the release', async () => {
      const { locks, store } = start();
      const events = messagesOn('once');
      store.on('writeResult', replyAfter(100));
      expect(await ending(locks.withLock('k', leaveNested(locks), ONCE))).toEqual({ at: 100, value: 'ran' });
      await advance(6000);
      expect([store.takeVerbs().slice(3), outcomesOf(events)]).toEqual([
        ['writeResult', 'renew', 'release'],
        ['stored'],
      ]);
    });

    it.each([
      [FAILS, 750, [0, 10, 30, 70, 150, 310, 630, 1030, 1430, 1500]],
      [REFUSED, 0, [0]],
    ])(
      'is written again for one lease unless it is refused, and then goes with the release',
      async (fault, at, sent) => {
        const { locks, store } = start();
        store.on('writeResult', fault);
        const call = locks.withLock('k', leaveNested(locks), { ...ONCE, lease: 1500 });
        expect([await ending(call), lines]).toEqual([{ at, value: 'ran' }, [UNCONFIRMED]]);
        await advance(6000);
        expect([store.timesOf('writeResult'), await locks.withLock('k', never, ONCE)]).toEqual([sent, 'ran']);
      },
    );

    it.each([
      [FAILS, { error: { reason: 'gone' } }],
      [REQUEST_LOST, { value: 'ran' }],
    ])('and which finds the key gone is lost, unless an attempt may have worked (%#)', async (fault, outcome) => {
      const { locks, store } = start();
      store.on('writeResult', fault, { times: 1 });
      const call = locks.withLock('k', () => (wipe('k'), leaveNested(locks)()), ONCE);
      expect(await ending(call)).toMatchObject(outcome);
    });

    it('keeps no process alive while it is written again', async () => {
      const { locks, store, keepsProcessAlive } = start();
      store.on('writeResult', FAILS);
      await ending(locks.withLock('k', () => void follow(locks.withLock('k', () => pause(10))), ONCE));
      expect(keepsProcessAlive()).toBe(false);
    });
  });

  it('is the same for every withLock whose fingerprint function gives the same, which gets no arguments', async () => {
    const fingerprint = jest.fn(() => 'same');
    const { locks } = start();
    await locks.withLock('k', () => 1, { once: { fingerprint } });
    expect([await locks.withLock('k', never, { once: { fingerprint: 'same' } }), fingerprint.mock.calls]).toEqual([
      1,
      [[]],
    ]);
  });

  it('that is being stored as its scope ends reaches a call that has waited for its turn', async () => {
    const { locks, store } = start();
    store.on('writeResult', FAILS);
    let late!: Promise<unknown>;
    await ending(
      locks.holdLocks(async () => {
        await locks.withLock('k', () => 'first', ONCE);
        void locks.withLock('k', () => pause(1000));
        late = locks.withLock('k', never, ONCE);
        await pause(10);
      }),
    );
    expect(await ending(late)).toEqual({ at: 1000, value: 'first' });
  });
});

describe('what once says', () => {
  it('about a call that it cannot serve', async () => {
    const { locks } = start();
    const errors = [
      await rejection(locks.withLock(['b', 'a'], never, ONCE)),
      await locks.withLock('outer', () => locks.withLock('k', () => rejection(locks.withLock('outer', never, ONCE)))),
      await locks.holdLocks(() =>
        locks.withLock('k', nothing).then(() => rejection(locks.withLock('k', never, { ...ONCE, reentrant: false }))),
      ),
      await rejection(locks.withLock('k', never, { once: { fingerprint: () => 7 as any } })),
    ];
    const held =
      '"once" needs a key that its call chain does not hold, but an outer call has this key. Use another key.';
    expect(errors).toMatchObject([
      { key: 'b', message: '"once" needs one key, not several.' },
      { key: 'outer', message: held },
      { key: 'k', message: held },
      { message: '"once.fingerprint" must give a string, not number.' },
    ]);
    expect(lines).toHaveLength(4);
  });

  const method = entryPointFingerprint('Reports.build')();
  it.each([
    ['own', method],
    [method, 'own'],
  ])('about a result of %p that %p asks for', async (first, second) => {
    const { locks } = start();
    await locks.withLock('k', nothing, { once: { fingerprint: first } });
    await rejection(locks.withLock('k', never, { once: { fingerprint: second } }));
    expect(lines).toEqual([
      'The result of "k" was stored by another entry point, so this call gets a LockMismatchError. By default each ' +
        'locked method, and withLock, has a fingerprint of its own. To share one result between them, give each the ' +
        "same one, such as once: { fingerprint: 'report' }.",
    ]);
  });

  it('about a keepFor that fails', async () => {
    const keepFor = (): never => {
      throw new RangeError('no expiry');
    };
    await start().locks.withLock('k', nothing, { once: { keepFor } });
    expect(lines).toEqual([
      'The result of "k" is kept for 24 hours, since "once.keepFor" failed: RangeError: no expiry',
    ]);
  });

  it('about a result that cannot be stored, to the log and to a repeat', async () => {
    const { locks } = start();
    await locks.withLock('k', () => Symbol(), ONCE);
    await rejection(locks.withLock('k', forEver, ONCE));
    expect(lines).toEqual([
      'LOCK_USAGE on "k": The result cannot be stored, so repeats will fail: it has a symbol.',
      'LOCK_USAGE on "k": This call has already run, and its result cannot be returned again: it has a symbol.',
    ]);
  });
});
