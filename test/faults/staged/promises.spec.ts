// Promises of the pages on scopes, tokens, leaders, partitions and deadlocks that need an exact order or exact times.
import { describe, expect, it } from '@jest/globals';
import { assertLocksHeld, type HeldLock, LockLostError } from 'nestjs-locked';
import { messagesOn } from '../../library/messages.js';
import { collect } from '../../library/probes.js';
import { borrow } from '../../support/tokens.js';
import { rejection } from '../../support/waiting.js';
import { advance, ending, FAILS, follow, type Followed, forEver, nothing, now, pause, start } from './stage.js';

const fail = () => Promise.reject(new Error('rolled back'));

describe.each([{ mode: 'shared' }, { permits: 2 }] as const)('two fair calls of a scope with %j', (terms) => {
  /** The key is taken until 100 ms. The scope's calls come at 0 ms, and an exclusive rival at 10 ms. */
  async function orderOfStarts({ firstWaits = 5000, scopeAwaits = true }) {
    const [{ locks }, other, order] = [start(), start(), [] as string[]];
    const visit = (name: string) => () => (order.push(name), pause(10));
    void other.locks.withLock('k', () => pause(100), { fair: true });
    await advance(0);
    const call = (name: string, wait: number) =>
      locks.withLock('k', visit(name), { ...terms, fair: true, wait, onBusy: 'skip' });
    void locks.holdLocks(() => {
      const calls = Promise.all([call('first', firstWaits), call('second', 5000)]);
      return scopeAwaits ? calls : pause(50);
    });
    await advance(10);
    void other.locks.withLock('k', visit('rival'), { fair: true });
    await advance(0);
    expect((await other.locks.inspect('k'))!.waiting).toBe(2);
    await advance(1000);
    return order;
  }

  it("are both served at the first one's place in the queue", async () => {
    expect(await orderOfStarts({})).toEqual(['first', 'second', 'rival']);
  });

  it('lose that place if the first gives up, and the second joins at the end', async () => {
    expect(await orderOfStarts({ firstWaits: 50 })).toEqual(['rival', 'second']);
  });

  it('no longer share that place once the scope has ended, and the second joins at the end', async () => {
    expect(await orderOfStarts({ scopeAwaits: false })).toEqual(['first', 'rival', 'second']);
  });
});

describe('a scope', () => {
  it('that has ended lets a call take a free permit, although the call ahead of it still waits for its turn', async () => {
    const { locks } = start();
    const take = (work: number, wait: number) => locks.withLock('k', () => pause(work), { permits: 2, wait });
    let behind: Followed = {};
    void locks.holdLocks(() => {
      void locks.holdLocks(() => Promise.all([take(3000, 0), take(0, 9000)]));
      void locks.holdLocks(() => {
        behind = follow(take(0, 9000));
        return pause(9000);
      });
    });
    await advance(100);
    expect(behind).toEqual({ at: 0, value: undefined });
  });

  it('that outlives its outer scope keeps one place in the queue for its calls, until it ends too', async () => {
    const [{ locks }, other] = [start(), start()];
    await other.locks.acquire('k');
    const take = () => follow(locks.withLock('k', nothing, { permits: 2, fair: true, wait: 9000 }));
    void locks.holdLocks(() => {
      void locks.holdLocks(() => (take(), take(), take(), pause(200)));
      return pause(50);
    });
    await advance(100);
    expect((await other.locks.inspect('k'))!.waiting).toBe(1);
    await advance(200);
    expect((await other.locks.inspect('k'))!.waiting).toBe(3);
  });

  it('keeps the key of an inner scope that has failed, until its own end', async () => {
    const [{ locks }, other] = [start(), start()];
    void locks.holdLocks(async () => {
      await rejection(locks.holdLocks(() => locks.withLock('k', nothing).then(fail)));
      await pause(100);
    });
    await advance(10);
    expect((await ending(other.locks.acquire('k'))).at).toBe(100);
  });

  it('sends the store nothing for assertLocksHeld()', async () => {
    const { locks, store } = start();
    const check = () => (assertLocksHeld(), pause(10));
    await ending(locks.holdLocks(() => locks.withLock('k', nothing).then(check)));
    expect(store.takeVerbs()).toEqual(['acquire', 'release']);
  });
});

describe('withToken', () => {
  const detached = async (locks, ttl = 600_000) => (await locks.acquire('k', { name: 'n', label: 'l' })).detach(ttl);

  it.each([
    [{}, { name: 'n', label: 'l' }],
    [{ name: 'webhook' }, { name: 'webhook', label: 'l' }],
    [{ label: 'try 2' }, { name: 'n', label: 'try 2' }],
  ])('with the options %j shows the holder %j', async (options, holder) => {
    const { locks } = start();
    await borrow(locks, await detached(locks), options);
    await advance(0);
    expect((await locks.inspect('k'))!.holders).toMatchObject([holder]);
  });

  it('asks every 50 ms for a token that is in use, and is then announced as busy', async () => {
    const [other, { locks, store }] = [start(), start()];
    const token = await detached(other.locks);
    await borrow(other.locks, token);
    const events = messagesOn('busy');
    const { error } = await ending(locks.withToken(token, nothing, { wait: 120 }));
    expect([error.code, store.timesOf('takeOver'), events]).toMatchObject([
      'LOCK_BUSY',
      [0, 50, 100, 120],
      [{ key: 'k', waited: 120 }],
    ]);
  });

  it("inside a lock on the token's key starts only when the token has expired, and finds it gone", async () => {
    const { locks } = start();
    const token = await detached(locks, 2000);
    const { at, error } = await ending(locks.withLock('k', () => locks.withToken(token, nothing)));
    expect([at! >= 2000, error]).toMatchObject([true, { code: 'LOCK_LOST', reason: 'gone' }]);
  });

  it('can run again, with a higher fence, after a success whose release never reached the store', async () => {
    const [cutOff, { locks }] = [start(), start()];
    const token = await detached(locks);
    const fenceOf = ({ fence }: HeldLock) => fence;
    cutOff.store.on('release', FAILS);
    const first = await ending(cutOff.locks.withToken(token, fenceOf, { lease: 3000 }));
    const again = await ending(locks.withToken(token, fenceOf));
    expect(again.at).toBeGreaterThanOrEqual(3000);
    expect(again.value).toBeGreaterThan(first.value);
  });

  it('cannot be repeated in a scope that still keeps its keys, whose failure makes the token valid again', async () => {
    const { locks } = start();
    const token = await detached(locks);
    const twice = () => locks.withToken(token, nothing).then(() => locks.withToken(token, nothing));
    expect(await ending(locks.holdLocks(twice))).toMatchObject({ at: 0, error: { code: 'LOCK_USAGE' } });
    expect(await locks.release(token)).toBe(true);
  });
});

it('a leader that has lost its key is a candidate again only once its method has ended', async () => {
  const { locks, store } = start();
  const signals: AbortSignal[] = [];
  locks.lead('k', (signal) => (signals.push(signal), pause(500)));
  await advance(100);
  await locks.forceRelease('k');
  await advance(1000);
  expect([signals[0].reason, store.timesOf('acquire')]).toEqual([expect.any(LockLostError), [0, 500]]);
});

describe('a partition', () => {
  /** A method that notes its runs, and ends `lingers` ms after its signal has aborted. */
  function noting(lingers = 0) {
    const runs: { id: string; startedAt: number; abortedAt?: number; reason?: unknown }[] = [];
    const method = async (id: string, signal: AbortSignal) => {
      const run = { id, startedAt: now() };
      runs.push(run);
      await new Promise((resolve) => signal.addEventListener('abort', resolve));
      Object.assign(run, { abortedAt: now(), reason: signal.reason });
      await pause(lingers);
    };
    return { runs, method };
  }

  it('moves an id only when its method has ended, however long after its signal that is', async () => {
    const [old, next] = [noting(20_000), noting()];
    start().locks.partition('p', ['a', 'b'], old.method);
    await advance(100);
    start().locks.partition('p', ['a', 'b'], next.method);
    await advance(25_000);
    const moved = old.runs.filter(({ abortedAt }) => abortedAt);
    expect(moved).toHaveLength(1);
    expect(next.runs).toEqual([{ id: moved[0].id, startedAt: moved[0].abortedAt! + 20_000 }]);
  });

  it('stops each method as its lease ends in an outage, and is spread again afterwards', async () => {
    const [instances, { runs, method }] = [[start(), start()], noting()];
    const ids = ['a', 'b', 'c', 'd'];
    const partitions = instances.map(({ locks }) => locks.partition('p', ids, method, { lease: 3000 }));
    const shares = () => partitions.map(({ owned }) => owned.length);
    await advance(5000);
    const running = runs.filter(({ reason }) => !reason);
    for (const { store } of instances) {
      for (const verb of ['acquire', 'renew', 'release', 'inspect']) store.on(verb, FAILS);
    }
    await advance(1500);
    expect(shares()).toEqual([2, 2]);
    await advance(1500);
    expect(running).toMatchObject(Array(4).fill({ reason: { code: 'LOCK_LOST', reason: 'expired' } }));
    await advance(20_000);
    for (const { store } of instances) store.heal();
    await advance(5000);
    expect([shares(), partitions.flatMap(({ owned }) => owned).sort()]).toEqual([[2, 2], ids]);
  });

  it('aborts its signals as its app begins to close, and the other instance takes over', async () => {
    const [closing, { runs, method }] = [start(), noting()];
    closing.locks.partition('p', ['a', 'b'], method);
    const staying = start().locks.partition('p', ['a', 'b'], nothing);
    await advance(5000);
    expect(staying.owned).toHaveLength(1);
    closing.locker.shutdown.begin();
    await advance(0);
    expect(runs.filter(({ reason }) => !reason)).toEqual([]);
    await advance(5000);
    expect(staying.owned).toHaveLength(2);
  });

  it("gives each id's key its lease, name and label, and list shows them", async () => {
    const { locks } = start();
    locks.partition('p', ['a'], forEver, { lease: 3000, name: 'n', label: 'l' });
    await advance(0);
    expect(await collect(locks.list())).toMatchObject([
      { key: 'p:a', holders: [{ name: 'n', label: 'l', expiresIn: 3000 }] },
    ]);
  });
});

it('acquire with `closing` as its signal stops waiting as the app begins to close', async () => {
  const { locks, locker } = start();
  await start().locks.acquire('k');
  const call = follow(locks.acquire('k', { signal: locks.closing }));
  await advance(100);
  locker.shutdown.begin();
  await advance(0);
  expect(call).toEqual({ at: 100, error: locks.closing.reason });
});
