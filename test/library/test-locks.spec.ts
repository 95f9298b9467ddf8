import { once } from 'node:events';
import { describe, expect, it, jest } from '@jest/globals';
import { Controller, Get, Injectable, Logger, Scope } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import {
  createLocks,
  currentLock,
  Locked,
  LockedRequest,
  LockService,
  LockUsageError,
  RedisLockModule,
} from 'nestjs-locked';
import { useTestLocks } from 'nestjs-locked/testing';
import { afterTest, bootApp, bootHttpApp, connect, logged, startRedis } from '../support/apps.js';
import { contend, hold, rejection } from '../support/waiting.js';
import { isTaken, Section, together } from './probes.js';

Logger.overrideLogger(false);

@Injectable()
class Stock {
  written: string[] = [];

  @Locked('stock:<id>')
  async deduct(id: string, section?: Section) {
    await section?.visit();
    currentLock().assertHeld();
    this.written.push(id);
    return id;
  }

  @Locked('sweep', { wait: 0, permits: 2, onBusy: () => 'skipped' })
  async sweep() {
    return 'swept';
  }
}

function testLocks(options?: Parameters<typeof useTestLocks>[0]) {
  const locks = useTestLocks(options);
  afterTest(locks.restore);
  return locks;
}

/** Answers everything, as the mocks of an automocker do. */
const anything = (): object => new Proxy({}, { get: (_, name) => (name === 'then' ? undefined : jest.fn()) });
const testingModule = () => Test.createTestingModule({ providers: [Stock] });
const automocked = async () => (await testingModule().useMocker(anything).compile()).get(Stock);
const summary = (locks) => locks.calls.map(({ keys, outcome }) => `${keys} ${outcome}`);

describe('useTestLocks', () => {
  it.each<[string, () => Promise<Stock>]>([
    ['new', async () => new Stock()],
    ['an automocker', automocked],
    [
      'a mocker that knows only classes',
      async () =>
        (
          await testingModule()
            .useMocker(() => undefined)
            .compile()
        ).get(Stock),
    ],
    ['a module that has no RedisLockModule', async () => (await testingModule().compile()).get(Stock)],
    ['an app', async () => (await bootApp(RedisLockModule.forTesting(), { providers: [Stock] })).app.get(Stock)],
  ])('locks and records the calls of an instance made by %s', async (_, make) => {
    const locks = testLocks();
    const stock = await make();
    const section = new Section();
    await together(3, () => stock.deduct('42', section));
    expect([section.visits, section.mostAtOnce]).toEqual([3, 1]);
    expect(summary(locks)).toEqual(Array(3).fill('stock:42 acquired'));

    await hold(locks.service, 'sweep');
    expect(await stock.sweep()).toBe('skipped');
  });

  it('is named by the error of an automocked instance, whose method is never skipped in silence', async () => {
    const error = await rejection((await automocked()).deduct('42'));
    expect(error).toBeInstanceOf(LockUsageError);
    expect(error.message).toContain('useTestLocks');
  });

  it('gives each app its own defaults and closing, on one store and with no connection', async () => {
    const { url: connection } = await startRedis();
    const locks = testLocks();
    const providers = [{ provide: Stock, useClass: Stock, scope: Scope.REQUEST }];
    const one = await bootApp({ connection, defaults: { wait: 0 } }, { providers });
    const two = await bootApp(RedisLockModule.forRootAsync({ useFactory: () => ({ connection }) }));
    const holder = await hold(createLocks({ connection }), 'stock:1');
    const next = contend(two.locks, 'stock:1');
    await expect((await one.app.resolve(Stock)).deduct('1')).rejects.toMatchObject({ code: 'LOCK_BUSY' });

    await one.close();

    expect([one, two].map((app) => app.locks.closing.aborted)).toEqual([true, false]);
    expect(await isTaken(locks.service, 'stock:1')).toBe(true);
    expect([await holder.release(), await next.release()]).toEqual(['done', 'done']);
    expect(await connect(connection).info('clients')).toMatch(/^connected_clients:1\b/m);
  });

  it('takes over the calls of an app that was built before, until restore()', async () => {
    const { app, locks: own } = await bootApp(RedisLockModule.forTesting(), { providers: [Stock] });
    await hold(own, 'sweep');
    const locks = testLocks();
    expect([await app.get(Stock).sweep(), await isTaken(own, 'sweep')]).toEqual(['swept', false]);
    locks.restore();
    expect(await app.get(Stock).sweep()).toBe('skipped');
    expect(locks.calls).toHaveLength(2);
  });

  it('locks the routes of an app that has no RedisLockModule', async () => {
    // prettier-ignore
    @Controller()
    class Carts {
      @Get(':id') @LockedRequest('cart:<params.id>') read() { return currentLock().key; }
    }
    const locks = testLocks();
    const providers = [{ provide: LockService, useValue: locks.service }];
    const { url } = await bootHttpApp({ module: class Empty {} }, { controllers: [Carts], providers });
    expect(await (await fetch(`${url}/7`)).text()).toBe('cart:7');
    locks.failNext('busy');
    expect((await fetch(`${url}/7`)).status).toBe(409);
  });

  it('starts afresh each time, and ends with `using`', async () => {
    const outer = testLocks();
    await outer.service.acquire('sweep');
    {
      using inner = useTestLocks();
      expect([await new Stock().sweep(), summary(inner)]).toEqual(['swept', ['sweep acquired']]);
    }
    expect(await new Stock().sweep()).toBe('skipped');
    outer.restore();
    await expect(new Stock().sweep()).rejects.toBeInstanceOf(LockUsageError);
    await expect(testingModule().compile()).rejects.toThrow('import RedisLockModule');
  });

  it('ends the holders that are left at restore(), without a timer and without a log line', async () => {
    await bootApp(RedisLockModule.forTesting());
    const locks = testLocks();
    const { signal } = await locks.service.acquire('k');
    jest.useFakeTimers();
    afterTest(() => jest.useRealTimers());
    locks.restore();
    await once(signal, 'abort');
    expect([signal.reason.reason, logged]).toEqual(['shutdown', []]);
  });

  it('records the options in force, and how each wait ends', async () => {
    const locks = testLocks({ defaults: { lease: 500 } });
    await new Stock().sweep();
    await hold(locks.service, ['b', 'a']);
    const stop = new AbortController();
    const waiting = rejection(locks.service.acquire('a', { mode: 'shared', signal: stop.signal }));
    await locks.service.tryAcquire('b');
    expect(locks.calls).toMatchObject([
      { keys: ['sweep'], options: { wait: 0, permits: 2, lease: 500 }, outcome: 'acquired' },
      { keys: ['b', 'a'], options: { mode: 'exclusive' }, outcome: 'acquired' },
      { keys: ['a'], options: { mode: 'shared' }, outcome: 'waiting' },
      { keys: ['b'], outcome: 'busy' },
    ]);
    stop.abort();
    await waiting;
    expect(locks.calls[2].outcome).toBe('cancelled');
  });
});

describe('the calls of useTestLocks', () => {
  it('say how the key is shared in the words of the options, and in no others', async () => {
    const { service, calls } = testLocks();
    for (const options of [{}, { mode: 'shared' }, { permits: 2 }] as const)
      await service.withLock('k', () => {}, options);
    expect(calls.map(({ options: { mode, permits, limit } }: any) => ({ mode, permits, limit }))).toEqual([
      { mode: 'exclusive' },
      { mode: 'shared' },
      { permits: 2 },
    ]);
  });

  it('include a result that was replayed, a key that was taken by force, and a rate', async () => {
    const locks = testLocks();
    for (let count = 0; count < 2; count++) await locks.service.withLock('paid', () => 1, { once: true });
    const { signal } = await locks.service.acquire('k');
    await Promise.all([once(signal, 'abort'), locks.service.forceRelease('k')]);
    await locks.service.rateLimit('vendor', { limit: 1, per: '1s' });
    expect(summary(locks)).toEqual(['paid acquired', 'paid replayed', 'k lost', 'rate:1/1000:vendor acquired']);
  });

  it('of an app that was built before have the options of useTestLocks', async () => {
    const { locks: own } = await bootApp(RedisLockModule.forTesting({ defaults: { lease: 7000 } }));
    const { calls } = testLocks({ defaults: { lease: 500 } });
    await own.withLock('k', () => {});
    expect(calls).toMatchObject([{ options: { lease: 500 } }]);
  });
});

describe('restore()', () => {
  it("may be called twice, and then leaves another test's locks alone", async () => {
    const [outer, inner] = [testLocks(), testLocks()];
    inner.restore();
    inner.restore();
    await new Stock().sweep();
    expect([summary(outer), summary(inner)]).toEqual([['sweep acquired'], []]);
  });

  it('drops the failures that were planned, for an app that goes on running', async () => {
    const { failNext, restore } = testLocks();
    const { locks } = await bootApp(RedisLockModule.forTesting());
    failNext('busy');
    restore();
    expect(await locks.withLock('k', () => 'ran')).toBe('ran');
  });
});

it('useTestLocks finds a deadlock', async () => {
  jest.useFakeTimers();
  afterTest(() => jest.useRealTimers());
  const { service } = testLocks({ onDeadlock: 'fail', defaults: { wait: Infinity } });
  const cross = ([held, wanted]: string) => service.withLock(held, () => service.withLock(wanted, () => 'ran'));
  const crossed = Promise.allSettled(['ab', 'ba'].map(cross));
  await jest.advanceTimersByTimeAsync(10_000);
  expect(await crossed).toContainEqual({
    status: 'rejected',
    reason: expect.objectContaining({ deadlock: expect.any(Array) }),
  });
});

describe('failNext', () => {
  it.each([
    ['busy', 'The lock is busy. Try again later.'],
    ['unavailable', 'Locks are unavailable: the test asked for this error with failNext().'],
  ] as const)('%s has a message, and reaches a rate by the name in `calls`', async (failure, message) => {
    const { failNext, service } = testLocks();
    failNext(failure);
    expect(await rejection(service.acquire(['b', 'a']))).toMatchObject({ message, key: 'b' });
    failNext(failure, 'rate:1/1000:vendor');
    expect((await rejection(service.rateLimit('vendor', { limit: 1, per: '1s' }))).code).toBe(
      `LOCK_${failure.toUpperCase()}`,
    );
  });

  it('keeps the failures for other keys waiting', async () => {
    const locks = testLocks();
    locks.failNext('busy', 'a');
    locks.failNext('unavailable', 'b');
    for (const key of 'cbbaa') await locks.service.withLock(key, () => {}).catch(() => {});
    expect(summary(locks)).toEqual(['c acquired', 'b unavailable', 'b acquired', 'a busy', 'a acquired']);
  });

  it('lost takes the key from all its holders', async () => {
    const { failNext, service } = testLocks();
    const other = await service.acquire('k', { mode: 'shared' });
    failNext('lost', 'k');
    await Promise.all([once(other.signal, 'abort'), service.acquire('k', { mode: 'shared' })]);
    expect(other.signal.reason.reason).toBe('forced');
  });

  it.each([
    ['busy', 'LOCK_BUSY'],
    ['unavailable', 'LOCK_UNAVAILABLE'],
    ['lost', 'LOCK_LOST'],
  ] as const)('makes one call for the key %s, before it writes', async (failure, code) => {
    const locks = testLocks();
    const stock = new Stock();
    locks.failNext(failure, 'stock:2');
    await stock.deduct('1');
    await expect(stock.deduct('2')).rejects.toMatchObject({ code, key: 'stock:2' });
    await stock.deduct('2');
    expect(stock.written).toEqual(['1', '2']);
    expect(summary(locks)).toEqual(['stock:1 acquired', `stock:2 ${failure}`, 'stock:2 acquired']);
  });

  it('goes through onBusy and tryAcquire, in the order of planning', async () => {
    const { failNext, service } = testLocks();
    for (const failure of ['busy', 'busy', 'lost'] as const) failNext(failure);
    expect([await new Stock().sweep(), await service.tryAcquire('k')]).toEqual(['skipped', null]);
    expect((await service.acquire('k')).signal.aborted).toBe(true);
  });

  it('tells a method that listens for the loss, and one that never awaits', async () => {
    const { failNext, service } = testLocks();
    const listening = ({ signal }) => new Promise((resolve) => signal.addEventListener('abort', () => resolve('ran')));
    for (const work of [listening, () => 'ran']) {
      failNext('lost');
      await expect(service.withLock<unknown>('k', work)).rejects.toMatchObject({ code: 'LOCK_LOST', result: 'ran' });
    }
  });

  it('refuses a failure that it does not know, and a key that no call can have', () => {
    const { failNext } = testLocks();
    expect(() => failNext('late' as never)).toThrow(
      new LockUsageError("failNext takes 'busy', 'unavailable' or 'lost', and then a key if any."),
    );
    expect(() => failNext('late' as never)).toThrow(LockUsageError);
    expect(() => failNext('busy', '')).toThrow('the key is an empty string');
  });
});

it('withToken is recorded and can be made to fail, and only a lost key ends its token', async () => {
  const locks = testLocks();
  const token = await (await locks.service.acquire(['stock:1', 'stock:2'])).detach('1m');
  const sell = () => locks.service.withToken(token, () => new Stock().deduct('2'));
  for (const failure of ['busy', 'unavailable', 'lost'] as const) {
    locks.failNext(failure, 'stock:2');
    expect(await rejection(sell())).toMatchObject({ code: `LOCK_${failure.toUpperCase()}`, key: 'stock:2' });
    expect(await isTaken(locks.service, 'stock:1')).toBe(failure !== 'lost');
  }
  const ofToken = locks.calls.filter(({ keys }) => keys.length === 2);
  expect(ofToken.map(({ outcome }) => outcome)).toEqual(['acquired', 'busy', 'unavailable', 'lost']);
});
