// The limits and the fallbacks of scheduled jobs and rate limits, on fake timers. What they do on each store is in contract/.
import { AsyncLocalStorage } from 'node:async_hooks';
import { beforeEach, describe, expect, it, jest } from '@jest/globals';
import { currentLock, OnOneInstance, RateLimited, RedisLockModule } from 'nestjs-locked';
import { type TestLocks, useTestLocks } from 'nestjs-locked/testing';
import { lastValueFrom, Observable, of, toArray } from 'rxjs';
import { afterTest, bootApp, connect, logged, useRedis } from '../support/apps.js';
import { gate, rejection } from '../support/waiting.js';
import { messagesOn } from './messages.js';
import { together } from './probes.js';

const advance = (ms: number) => jest.advanceTimersByTimeAsync(ms);
const texts = () => logged.map(({ text }) => text.replace(/ RedisLock$/, ''));
const valuesOf = (source: Observable<unknown>) => lastValueFrom(source.pipe(toArray()));

let test: TestLocks;

/** Defaults that neither a job nor a rate may take over, but for the `wait` of a rate. */
const DEFAULTS = { wait: '1h', maxHold: '1d', fair: true } as const;

function useFakeTime(): void {
  beforeEach(async () => {
    // An app makes the log go to `logged`.
    await bootApp(RedisLockModule.forTesting());
    jest.useFakeTimers({ doNotFake: ['setImmediate', 'nextTick', 'queueMicrotask'] });
    afterTest(() => jest.useRealTimers());
    test = useTestLocks({ defaults: DEFAULTS, maxWaiters: 2 });
    afterTest(test.restore);
  });
}

describe('a scheduled job', () => {
  useFakeTime();
  const tick = (key = 'digest', run: () => unknown = () => 'ran') =>
    test.service.onOneInstance(key, run, { window: 1000 });
  const TOO_FREQUENT =
    'This instance calls the job "digest" again within twice its "window" (1000 ms), so ticks may be skipped. ' +
    "Make the window at most half the job's period.";

  it.each([
    [999, undefined, [TOO_FREQUENT]],
    [1000, 'ran', [TOO_FREQUENT]],
    [1799, 'ran', [TOO_FREQUENT]],
    [1800, 'ran', []],
  ])('that is called again after %i ms of a 1 s window gives %p', async (delay, result, warnings) => {
    await advance(5000);
    await tick();
    await advance(delay);
    expect([await tick(), texts()]).toEqual([result, warnings]);
  });

  it('is skipped until the window has ended, even if its key is free', async () => {
    await tick();
    await test.service.forceRelease('digest');
    await advance(999);
    expect(await tick()).toBeUndefined();
    await advance(1);
    expect(await tick()).toBe('ran');
  });

  it('is warned of only if it is among the 1,000 jobs that were called last', async () => {
    const call = (key: string) => (test.failNext('busy'), tick(key));
    await call('kept');
    await call('forgotten');
    await advance(1800);
    await call('forgotten');
    await advance(1);
    await call('kept');
    await together(999, (index) => call(`job-${index}`));
    await call('kept');
    await call('forgotten');
    expect(texts()).toEqual([expect.stringContaining('"kept"')]);
  });

  it.each([
    [999, 'skipped'],
    [1000, 'overlap'],
  ])('whose run began %i ms ago, and has lost its record, is %s', async (age, outcome) => {
    const events = messagesOn('schedule');
    await test.service.acquire('digest');
    await advance(age);
    await tick();
    expect(events).toEqual([{ key: 'digest', name: 'unnamed', outcome }]);
  });

  it('says who has held its key for how long, when the run before has not ended', async () => {
    const [started, end] = [gate(), gate()];
    void tick('digest', () => (started.open(), end.opened));
    await started.opened;
    await advance(2500);
    await tick();
    const { owner } = (await test.service.inspect('digest'))!.holders[0];
    expect(texts()).toEqual([
      `A tick of "digest" is skipped, since ${owner} has held its lock for 2500 ms. The run before has not ended, ` +
        'or its instance has crashed and its lease has not run out yet.',
    ]);
  });

  it.each([
    [1500, 'ran'],
    [1501, 'Locks are unavailable: the call was delayed for more than half its window.'],
  ])('whose process pauses for %i ms before it can run gives: %s', async (pause, outcome) => {
    const call = tick().catch((error) => error.message);
    const now = performance.now() + pause;
    const clock = jest.spyOn(performance, 'now').mockReturnValue(now);
    afterTest(() => clock.mockRestore());
    expect(await call).toBe(outcome);
  });

  it("waits for half its window, whatever the module's wait, and may run inside a lock on another key", async () => {
    class Digests {
      readonly region = 'eu';

      @OnOneInstance(
        function (this: Digests, kind: string) {
          return `${kind}:${this.region}`;
        },
        { window: 1001 },
      )
      async send(_kind: string) {
        return currentLock().key;
      }
    }
    expect(await test.service.withLock('other', () => new Digests().send('digest'))).toBe('digest:eu');
    expect(test.calls[1].options).toMatchObject({ wait: 501, reentrant: false, name: 'Digests.send' });
  });

  it('ends in a LockLostError if its lock is lost during the run', async () => {
    test.failNext('lost');
    const run = tick('digest', () => advance(1).then(() => currentLock().signal.aborted));
    expect(await rejection(run)).toMatchObject({ code: 'LOCK_LOST', result: true });
  });
});

describe('the record of a run', () => {
  const redis = useRedis();

  it('is kept for twice the window and 2 s', async () => {
    const { locks } = await bootApp({ connection: redis.url });
    const client = connect(redis.url);
    const began = Date.now();
    await locks.onOneInstance('digest', () => {}, { window: '1m' });
    const left = await client.pttl((await client.keys('*:window:lock:digest'))[0]);
    // The record's lease, or the time until its end, is counted from some moment between then and now.
    expect(left + (Date.now() - began)).toBeGreaterThan(121_900);
    expect(left).toBeLessThan(122_100);
  });
});

describe('a rate limit', () => {
  useFakeTime();
  const RATE = { limit: 1, per: 1000 };
  const take = (options = {}) => test.service.rateLimit('vendor', { ...RATE, ...options });
  /** A start is final once its tick of the event loop has ended. */
  const useUp = () => take().then(() => new Promise(setImmediate));

  it("takes the module's wait and nothing else, and a lease that covers its span if the process dies", async () => {
    await take();
    expect(test.calls[0].options).toMatchObject({ wait: 3_600_000, maxHold: Infinity, fair: false, reentrant: false });
    // The manual: "that start is remembered for twice `per` plus 2 s", and 1% for clocks that drift.
    expect(test.calls[0].options.lease).toBe(2 * 1012 + 2000);
  });

  it('reports how long a call has waited, and turns away more waiters than maxWaiters', async () => {
    await advance(5000);
    await useUp();
    const events = messagesOn('rate');
    const waiting = [take(), take().catch(() => {})];
    await advance(1);
    expect(await rejection(take())).toMatchObject({ code: 'LOCK_BUSY', key: 'vendor' });
    await advance(1011);
    await waiting[0];
    expect(events).toMatchObject([
      { outcome: 'busy', waited: 0 },
      { outcome: 'started', waited: 1012 },
    ]);
  });

  it.each([
    [undefined, 'LOCK_UNAVAILABLE'],
    ['skip', undefined],
    ['run', true],
    [(error) => `after ${error.code}`, 'after LOCK_UNAVAILABLE'],
  ])('with onUnavailable: %p reports an outage once, gives %p, and counts no start', async (onUnavailable, result) => {
    const events = messagesOn('rate');
    test.failNext('unavailable');
    expect(await take({ onUnavailable }).catch((error) => error.code)).toBe(result);
    await take({ wait: 0, onUnavailable });
    expect(events.map(({ outcome }) => outcome)).toEqual(['unavailable', 'started']);
  });

  describe('on a method', () => {
    const request = new AsyncLocalStorage<string>();
    class Vendor {
      readonly name = 'vendor';
      starts = 0;

      @RateLimited('<this.name>', (options) => ({ ...RATE, ...options }))
      async call(_options: object) {
        return ++this.starts;
      }

      @RateLimited('vendor', (options) => ({ ...RATE, ...options }))
      watch(_options: object): Observable<unknown> {
        return of(++this.starts);
      }

      @RateLimited(() => 'vendor', { ...RATE, observable: true })
      flagged(subscribed: () => void, called = () => {}): any {
        called();
        return new Observable(subscribed);
      }
    }

    it.each(['busy', 'unavailable'] as const)(
      'gives a fallback for %s its this, arguments and context',
      async (how) => {
        function fallback(this: Vendor, error, given) {
          return [this.name, error.code, given === options, request.getStore(), currentLock().key];
        }
        const options = { onBusy: fallback, onUnavailable: fallback };
        const call = (): unknown => (test.failNext(how), new Vendor().call(options));
        const result = await request.run('request-7', () => test.service.withLock('outer', call));
        expect(result).toEqual(['vendor', `LOCK_${how.toUpperCase()}`, true, 'request-7', 'outer']);
      },
    );

    it("ends a wait when the signal of its options aborts, a stream's too", async () => {
      const [vendor, cancel] = [new Vendor(), new AbortController()];
      await useUp();
      const calls = [vendor.call({ signal: cancel.signal }), valuesOf(vendor.watch({ signal: cancel.signal }))];
      cancel.abort('no need');
      expect([await Promise.all(calls.map(rejection)), vendor.starts]).toEqual([['no need', 'no need'], 0]);
    });

    it.each([{}, { signal: new AbortController().signal }])(
      'leaves the queue with its subscriber (%p)',
      async (options) => {
        await useUp();
        const subscription = new Vendor().watch(options).subscribe();
        await advance(1);
        subscription.unsubscribe();
        await advance(1);
        expect(test.calls[1].outcome).toBe('cancelled');
      },
    );

    it("emits a fallback's value, or else fails the stream", async () => {
      await useUp();
      expect(await valuesOf(new Vendor().watch({ wait: 0, onBusy: () => null }))).toEqual([null]);
      expect(await rejection(valuesOf(new Vendor().watch({ wait: 0 })))).toMatchObject({ code: 'LOCK_BUSY' });
    });

    it('takes `observable: true` for the type, and starts no stream that nobody listens to any more', async () => {
      const [subscribed, called] = [jest.fn(), gate()];
      const leave = () => (subscription.unsubscribe(), called.open());
      const subscription = new Vendor().flagged(subscribed, leave).subscribe();
      await called.opened;
      await advance(1);
      expect([subscribed.mock.calls, test.calls[0].options.name]).toEqual([[], 'rate:Vendor.flagged']);
    });
  });
});
