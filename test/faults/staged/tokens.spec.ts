// Tokens: what their calls send and say, and what they do when the store fails at any step.
import { describe, expect, it } from '@jest/globals';
import { messagesOn } from '../../library/messages.js';
import { collect } from '../../library/probes.js';
import { borrow } from '../../support/tokens.js';
import { rejection } from '../../support/waiting.js';
import {
  advance,
  block,
  CAUSE,
  ending,
  FAILS,
  follow,
  lines,
  nothing,
  pause,
  REFUSED,
  REPLY_LOST,
  replyAfter,
  runAfter,
  SILENT,
  start,
  wipe,
} from './stage.js';

const LONG = 600_000;
const detached = async (locks, keys: string | string[] = 'k', options = {}) =>
  (await locks.acquire(keys, options)).detach(LONG);
const takenKeys = async (locks) => (await collect<{ key: string }>(locks.list())).map(({ key }) => key).sort();

describe('a detach', () => {
  it('waits 2 s for its answer, and then gives the lock up', async () => {
    const { locks, store } = start();
    const events = messagesOn('handover');
    store.on('detach', replyAfter(1999), { key: 'in time' });
    store.on('detach', replyAfter(2001), { key: 'late' });
    const calls = ['in time', 'late'].map((key) => follow(detached(locks, key)));
    await advance(3000);
    const message = 'Locks are unavailable: the memory store did not answer.';
    expect(calls).toMatchObject([{ value: expect.any(String) }, { at: 2000, error: { key: 'late', message } }]);
    expect([await takenKeys(locks), events.map(({ key }) => key)]).toEqual([['in time'], ['in time']]);
    expect(lines).toEqual([expect.stringMatching(/^LOCK_UNAVAILABLE on "late"/)]);
  });

  it.each(['a', 'b'])('that is refused for the key %s says why, and frees all the keys', async (key) => {
    const { locks, store } = start();
    store.on('detach', REFUSED, { key });
    const error = { key, message: 'Locks are unavailable: it is down.', cause: CAUSE };
    expect([await ending(detached(locks, ['a', 'b'])), await takenKeys(locks)]).toMatchObject([{ error }, []]);
  });

  it.each([
    ['at once', 0],
    ['after an attempt without a reply', 1],
  ])('that finds a key gone %s logs one loss, and frees only the others', async (_, times) => {
    const { locks, store } = start();
    const handle = await locks.acquire(['a', 'b']);
    store.on('detach', REPLY_LOST, { times, key: 'b' });
    wipe('b');
    expect((await ending(handle.detach(LONG))).error).toMatchObject({ code: 'LOCK_LOST', key: 'b', reason: 'gone' });
    expect([await takenKeys(locks), store.timesOf('abandon', 'b'), lines.length]).toEqual([[], [], 1]);
  });

  it.each([
    [3000, 0, 4000],
    [3000, 5000, 6000],
  ])('that has failed tries to free the key for as long as a token can last (%#)', async (ttl, minHold, lastTry) => {
    const { locks, store, keepsProcessAlive } = start();
    store.on('detach', REFUSED);
    store.on('abandon', FAILS);
    await ending((await locks.acquire('k', { lease: 1000, minHold })).detach(ttl));
    expect(keepsProcessAlive()).toBe(false);
    await advance(10_000);
    expect(store.timesOf('abandon').at(-1)).toBe(lastTry);
  });

  it.each([
    ['it has worked', replyAfter(1), false],
    ['it is refused', REFUSED, false],
    ['the app closes', FAILS, true],
  ])('that has failed stops trying to free the key when %s', async (_, fault, closes) => {
    const { locks, locker, store } = start();
    store.on('detach', REFUSED);
    store.on('abandon', fault);
    await ending(detached(locks));
    if (closes) locker.shutdown.begin();
    await advance(1000);
    expect(store.timesOf('abandon')).toEqual([0]);
  });

  it('makes no token of a lease that has run out unnoticed', async () => {
    const { locks, store } = start();
    const handle = await locks.acquire('k', { lease: 1000 });
    block(990);
    expect(await rejection(handle.detach(LONG))).toMatchObject({ reason: 'expired' });
    expect(store.takeVerbs()).toEqual(['acquire', 'release']);
  });
});

describe('a token', () => {
  it('costs one command for each step, if it has one key', async () => {
    const { locks, store } = start();
    const token = await detached(locks);
    await locks.extend(token, LONG);
    const next = await (await locks.resume(token)).detach(LONG);
    await locks.withToken(next, nothing);
    expect(store.takeVerbs().join(' ')).toBe('acquire detach extendToken takeOver detach takeOver release');
    await Promise.all([locks.extend(next, LONG), locks.release(next), rejection(locks.resume(next))]);
    expect(store.takeVerbs().sort()).toEqual(['extendToken', 'releaseToken', 'takeOver']);
  });

  it('is used by its first key in sorted order, and then by all the others together', async () => {
    const { locks, store } = start();
    const token = await detached(locks, ['c', 'a', 'b']);
    for (const verb of ['extendToken', 'takeOver', 'releaseToken']) store.on(verb, replyAfter(10));
    await ending(locks.extend(token, LONG));
    await ending(locks.withToken(token, () => Promise.reject(new Error('declined'))));
    await ending(locks.release(token));
    const sent = store.sent.filter(({ verb }) => /extendToken|takeOver|releaseToken/.test(verb));
    expect(sent.map(({ at, key }) => `${at} ${key}`).join()).toBe('0 a,10 b,10 c,20 a,30 b,30 c,40 a,50 b,50 c');
  });

  it.each([
    ['release', 'releaseToken', [0, 50, 100, 120]],
    ['resume', 'takeOver', [0, 50, 100, 120]],
  ])('that is lent is asked for every 50 ms by %s, and once more as its wait ends', async (use, verb, times) => {
    const [other, { locks, store }] = [start(), start()];
    const token = await detached(other.locks, 'k', { name: 'n' });
    await borrow(other.locks, token);
    await advance(1000);
    const events = messagesOn('busy');
    const error = { message: 'The lock is busy. Try again later.', holder: { name: 'n' } };
    expect(await ending(locks[use](token, { wait: 120 }))).toMatchObject({ at: 1120, error });
    expect([store.timesOf(verb).map((at) => at - 1000), events]).toMatchObject([times, [{ key: 'k', waited: 120 }]]);
  });

  it("is waited for by release for the module's wait", async () => {
    const { locks } = start({ defaults: { wait: 700 } });
    const token = await detached(locks);
    await borrow(locks, token);
    expect((await ending(locks.release(token))).at).toBe(700);
  });

  it('publishes the usual events too', async () => {
    const { locks } = start();
    const [acquired, released, busy] = ['acquired', 'released', 'busy'].map(messagesOn);
    const token = await detached(locks);
    expect([acquired.length, released.length]).toEqual([1, 1]);
    await locks.withToken(token, nothing);
    await rejection(locks.resume(token));
    expect([acquired.length, released.length, busy.length]).toEqual([2, 2, 1]);
  });

  it('gives its hold another name only when it is told to', async () => {
    const { locks } = start();
    const handle = await locks.resume(await detached(locks, 'k', { name: 'old', label: 'kept' }), { name: 'new' });
    await advance(4000);
    expect(await locks.inspect('k')).toMatchObject({ holders: [{ name: 'new', label: 'kept', fence: handle.fence }] });
  });

  it('that is gone says so even if its other keys cannot be freed', async () => {
    const { locks, store } = start();
    const token = await detached(locks, ['a', 'b']);
    wipe('a');
    store.on('releaseToken', REFUSED);
    expect([await locks.extend(token, LONG), store.timesOf('extendToken', 'b')]).toEqual([false, []]);
    expect(await rejection(locks.resume(token))).toMatchObject({ reason: 'gone' });
  });

  it('that has lost a key leaves the others to the function that has borrowed them', async () => {
    const { locks, store } = start();
    const token = await detached(locks, ['a', 'b', 'c']);
    await borrow(locks, token);
    wipe('b');
    expect([await locks.extend(token, LONG), store.timesOf('releaseToken', 'c')]).toEqual([false, []]);
  });

  it('can be used inside withToken for another token, and not for its own', async () => {
    const { locks } = start();
    const [own, another] = [await detached(locks, ['b', 'a']), await detached(locks)];
    const text =
      'would wait for itself: it was called inside withToken for the same token, or inside the holdLocks scope that ' +
      'still keeps its keys. The keys are released when the function of withToken succeeds.';
    const uses = async () => {
      expect(await locks.release(another)).toBe(true);
      for (const use of ['release', 'resume', 'withToken']) {
        const call = use === 'withToken' ? locks.withToken(own, nothing) : locks[use](own);
        expect(await rejection(call)).toMatchObject({ key: 'b', message: `${use} ${text}` });
      }
    };
    await locks.withToken(own, () => locks.withLock('nested', uses));
    expect(lines).toHaveLength(3);
  });

  it('has calls that name themselves when an option is bad, and log that', async () => {
    const { locks } = start();
    const token = await detached(locks);
    const bad = { wait: -1 };
    const uses = [
      locks.resume(token, bad),
      locks.withToken(token, nothing, bad),
      locks.release(token, bad),
      locks.extend(token, 0),
      (await locks.acquire('j')).detach(0),
    ];
    const names = (await Promise.all(uses.map(rejection))).map(({ message }) => message.split(':')[0]);
    expect([names, lines.length]).toEqual([['resume', 'withToken', 'release', 'extend', 'detach'], 5]);
  });

  it.each([['x'], ['é'.repeat(512)], [['a', 'b']]])('is only its exact text (%#)', async (keys) => {
    const { locks } = start();
    const token = await detached(locks, keys);
    const [secret] = token.split('.').slice(-2);
    const listOf = (json: string) => `2.${secret}.${Buffer.from(json).toString('base64url')}`;
    const lists = ['["a"]', '["a","a"]', '[]', '{}', '["a", "b"]'].map(listOf);
    for (const text of [`x${token}`, `${token}=`, ` ${token}`, [token], ...lists] as any[]) {
      expect((await rejection(locks.release(text))).message).toBe('That is not a token that detach() gave.');
    }
    expect(await locks.release(token)).toBe(true);
  });

  it('keeps the mode of a shared hold through withToken and resume', async () => {
    const [other, { locks }] = [start(), start()];
    const token = await detached(locks, 'k', { mode: 'shared' });
    const admitsReader = () => other.locks.withLock('k', () => true, { mode: 'shared', wait: 0, onBusy: 'skip' });
    const running = await borrow(locks, token);
    await advance(4000);
    expect(await admitsReader()).toBe(true);
    await running.fail();
    const handle = await locks.resume(token, { maxHold: 5000 });
    await advance(5000);
    expect([await admitsReader(), handle.signal.reason.reason]).toEqual([true, 'max-hold']);
  });

  it('shows the process that has died in withToken as its owner, and works again after that lease', async () => {
    const [dead, { locks }] = [start(), start()];
    const token = await detached(locks);
    dead.store.on('renew', SILENT);
    await borrow(dead.locks, token, { lease: 1000 });
    await advance(2000);
    expect((await locks.inspect('k'))!.holders[0].owner).toContain(`:${process.pid}`);
    expect(await locks.withToken(token, () => 'ran', { wait: 0 })).toBe('ran');
  });

  it('is freed by a release whose reply is lost, which then returns false', async () => {
    const { locks, store } = start();
    const token = await detached(locks);
    store.on('releaseToken', REPLY_LOST, { times: 1 });
    expect([(await ending(locks.release(token))).value, await takenKeys(locks)]).toEqual([false, []]);
  });
});

describe('a resume', () => {
  it('gives a handle that no locked call re-enters', async () => {
    const { locks } = start();
    await locks.resume(await detached(locks));
    expect(await locks.withLock('k', () => 'ran', { wait: 0, onBusy: () => 'busy' })).toBe('busy');
  });

  it('of several keys has spent the token for each before it returns, though that fails at first', async () => {
    const { locks, store } = start();
    const token = await detached(locks, ['a', 'b']);
    store.on('spendToken', FAILS, { key: 'b', times: 2 });
    const { at, value: handle } = await ending(locks.resume(token));
    await handle.release();
    expect([at, await takenKeys(locks)]).toEqual([30, []]);
  });

  it('of several keys that loses one as it spends the token frees the others', async () => {
    const { locks, store } = start();
    const token = await detached(locks, ['a', 'b']);
    store.on('spendToken', runAfter(10));
    void pause(5).then(() => wipe('b'));
    expect((await ending(locks.resume(token))).error).toMatchObject({ reason: 'gone' });
    expect(await takenKeys(locks)).toEqual([]);
  });

  it.each([
    [900, { value: { key: 'k' } }],
    [1100, { error: { reason: 'gone' } }],
  ])('whose reply is lost for %i ms works only within its lease', async (lostFor, outcome) => {
    const { locks, store } = start();
    const token = await detached(locks);
    store.on(
      'takeOver',
      (run, answered) => REPLY_LOST(run, (...reply) => void pause(lostFor).then(() => answered(...reply))),
      { times: 1 },
    );
    expect(await ending(locks.resume(token, { lease: 1000 }))).toMatchObject(outcome);
  });
});

describe('withToken', () => {
  it.each([
    ['is confirmed', replyAfter(100), 100],
    ['has had 0.75 s', SILENT, 750],
  ])('whose key a nested call keeps returns when the spending %s', async (_, fault, at) => {
    const { locks, store } = start();
    const token = await detached(locks, ['a', 'b']);
    store.on('spendToken', fault);
    expect((await ending(locks.withToken(token, () => void locks.withLock('b', () => pause(5000))))).at).toBe(at);
    expect([store.timesOf('spendToken', 'a'), store.timesOf('spendToken', 'b')]).toEqual([[], [0]]);
  });

  it('that fails keeps the token, though a nested call outlives it', async () => {
    const { locks } = start();
    const token = await detached(locks);
    const fail = () => (void locks.withLock('k', () => pause(100)), Promise.reject(new Error('declined')));
    await rejection(locks.withToken(token, fail));
    await advance(200);
    expect(await locks.release(token)).toBe(true);
  });

  it('that has lost a key by force announces only the release of the others', async () => {
    const { locks } = start();
    const token = await detached(locks, ['a', 'b']);
    const events = messagesOn('handover');
    await rejection(locks.withToken(token, () => locks.forceRelease('a').then(() => advance(0))));
    expect(events.map(({ key, step }) => `${step} ${key}`)).toEqual(['borrowed a', 'borrowed b', 'released b']);
  });
});
