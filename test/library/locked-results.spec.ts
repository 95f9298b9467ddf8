import { Readable } from 'node:stream';
import { describe, expect, it, jest } from '@jest/globals';
import { Injectable, StreamableFile } from '@nestjs/common';
import { currentLock, Locked, LockKeyError, LockUsageError, RedisLockModule } from 'nestjs-locked';
import { useTestLocks } from 'nestjs-locked/testing';
import { defer, firstValueFrom, lastValueFrom, map, NEVER, Observable, of, Subject, throwError } from 'rxjs';
import { timer, toArray } from 'rxjs';
import { afterTest, bootApp, logged, useRedis } from '../support/apps.js';
import { gate, hold, rejection, until, untilFree, untilWaiting } from '../support/waiting.js';
import { isTaken, letMistakesHappen, Section, thrownBy, together } from './probes.js';

const redis = useRedis();

@Injectable()
class Feed {
  @Locked('feed:<id>')
  declared(id: unknown, make: () => Observable<unknown>): Observable<unknown> {
    return make();
  }

  @Locked('feed:1', { observable: true })
  flagged() {
    return of('a', 'b');
  }

  @Locked('feed:1', { wait: 0 })
  impatient(): Observable<string> {
    return of('ran');
  }

  @Locked('feed:1', { wait: 0, onBusy: () => of('try', 'again') })
  withFallback(): Observable<string> {
    return of('ran');
  }

  @Locked('feed:1', { wait: 0, onBusy: 'skip' })
  skipping(): Observable<string> {
    return of('ran');
  }

  @Locked('feed:1')
  async undeclared(result: unknown) {
    return result;
  }
}

async function bootFeed() {
  const { app, locks } = await bootApp({ connection: redis.url }, { providers: [Feed] });
  return { feed: app.get(Feed), locks };
}

const valuesOf = (source: Observable<unknown>) => lastValueFrom(source.pipe(toArray()));

describe('@Locked on a method that returns an Observable', () => {
  it('does nothing before a subscription, and locks once for each', async () => {
    const { feed, locks } = await bootFeed();
    const section = new Section();
    const make = jest.fn(() => defer(() => section.visit()).pipe(map(() => currentLock().fence)));
    const source = feed.declared(1, make);
    expect(source).toBeInstanceOf(Observable);
    await letMistakesHappen();
    expect([make.mock.calls.length, await locks.inspect('feed:1')]).toEqual([0, null]);
    expect(new Set(await together(3, () => lastValueFrom(source))).size).toBe(3);
    expect(section).toMatchObject({ visits: 3, mostAtOnce: 1 });
  });

  it('passes values on as they come, and has released when it completes', async () => {
    const { feed, locks } = await bootFeed();
    const [subject, seen] = [new Subject<string>(), [] as unknown[]];
    const ended = feed.declared(1, () => subject).forEach((value) => seen.push(value));
    await until(() => subject.observed);
    subject.next('a');
    await until(() => seen.length);
    expect(await isTaken(locks, 'feed:1')).toBe(true);
    subject.complete();
    await ended;
    expect([seen, await isTaken(locks, 'feed:1')]).toEqual([['a'], false]);
  });

  it("passes on the stream's or the method's own error, and releases", async () => {
    const { feed, locks } = await bootFeed();
    const own = new Error('mine');
    const throwOwn = () => {
      throw own;
    };
    for (const make of [() => throwError(() => own), throwOwn]) {
      await expect(valuesOf(feed.declared(1, make))).rejects.toBe(own);
      await untilFree(locks, 'feed:1');
    }
  });

  it('ends the stream and releases when the subscriber leaves, even at the first value', async () => {
    const { feed, locks } = await bootFeed();
    const tornDown = jest.fn();
    const endless = new Observable((subscriber) => (subscriber.next('first'), tornDown));
    expect(await firstValueFrom(feed.declared(1, () => endless))).toBe('first');
    await untilFree(locks, 'feed:1');
    expect(tornDown).toHaveBeenCalledTimes(1);
  });

  it('leaves the queue when the subscriber leaves, and never calls the method', async () => {
    const { feed } = await bootFeed();
    const { locks } = await bootFeed();
    const holder = await hold(locks, 'feed:1');
    const make = jest.fn(() => NEVER);
    const subscription = feed.declared(1, make).subscribe();
    await untilWaiting(locks, 'feed:1', 1);
    subscription.unsubscribe();
    await untilWaiting(locks, 'feed:1', 0);
    await holder.release();
    await untilFree(locks, 'feed:1');
    expect(make).not.toHaveBeenCalled();
  });

  it('reports a bad key, a busy key and a loss through the stream', async () => {
    const { feed, locks } = await bootFeed();
    await expect(valuesOf(feed.declared(undefined, () => of(1)))).rejects.toBeInstanceOf(LockKeyError);
    const subject = new Subject();
    const lost = rejection(valuesOf(feed.declared(1, () => subject)));
    await until(() => subject.observed);
    await expect(valuesOf(feed.impatient())).rejects.toMatchObject({ code: 'LOCK_BUSY' });
    await locks.forceRelease('feed:1');
    await letMistakesHappen();
    subject.complete();
    expect(await lost).toMatchObject({ code: 'LOCK_LOST' });
  });

  it('takes `observable: true` in place of a declared type, and applies onBusy', async () => {
    const { feed, locks } = await bootFeed();
    expect(await valuesOf(feed.flagged())).toEqual(['a', 'b']);
    await hold(locks, 'feed:1');
    expect(await valuesOf(feed.withFallback())).toEqual(['try', 'again']);
    expect(await lastValueFrom(feed.skipping(), { defaultValue: undefined })).toBeUndefined();
  });

  it('refuses a method that turns out to return something else, and releases', async () => {
    const { feed, locks } = await bootFeed();
    await expect(valuesOf(feed.declared(1, () => 'text' as any))).rejects.toBeInstanceOf(LockUsageError);
    expect(await isTaken(locks, 'feed:1')).toBe(false);
  });

  it('re-enters from a stream that it subscribes to', async () => {
    const { feed } = await bootFeed();
    expect(await valuesOf(feed.declared(1, () => feed.impatient()))).toEqual(['ran']);
  });

  it("does not lend its lock to the subscriber's own calls after the end", async () => {
    const { feed, locks } = await bootFeed();
    const ended = gate();
    let outside;
    const complete = () => ((outside = thrownBy(() => currentLock())), ended.open());
    feed.declared(1, () => timer(1)).subscribe({ complete });
    await ended.opened;
    expect(outside).toBeInstanceOf(LockUsageError);
    await untilFree(locks, 'feed:1');
  });
});

describe('work that would run after the release', () => {
  async function* pages() {
    yield 'page';
  }

  it.each([
    ['an undeclared Observable', of(1), /observable/i],
    ['an async iterator', pages(), /acquire|collect|inside/i],
  ])('is refused when it is %s, with the remedy', async (_, result, remedy) => {
    const { feed, locks } = await bootFeed();
    for (const call of [() => feed.undeclared(result), () => locks.withLock('feed:1', () => result)]) {
      const error = await rejection(call());
      expect(error).toBeInstanceOf(LockUsageError);
      expect(error.message).toMatch(remedy);
      expect(await isTaken(locks, 'feed:1')).toBe(false);
    }
  });

  it('is not suspected in an array, a Map or null', async () => {
    const { feed } = await bootFeed();
    for (const result of [[1], new Map(), null]) expect(await feed.undeclared(result)).toBe(result);
  });

  it.each([
    pages,
    function* () {
      yield 'page';
    },
  ])('is refused as the class is defined when the method is a generator (%#)', (value) => {
    const decorate = () => (Locked('k') as MethodDecorator)({ value }, 'value', { value });
    expect(decorate).toThrow(LockUsageError);
    expect(decorate).toThrow(/generator/i);
  });
});

describe('a locked stream', () => {
  // prettier-ignore
  class Prices {
    @Locked('k', (_source, options) => options ?? {}) watch(source: Observable<unknown>, _options?: object): Observable<unknown> { return source; }
  }

  async function bootPrices() {
    const test = useTestLocks();
    afterTest(test.restore);
    const { app } = await bootApp(RedisLockModule.forTesting(), { providers: [Prices] });
    return { test, prices: app.get(Prices) };
  }

  it('does not pass on a value that was made after a loss, but fails with it as the result', async () => {
    const { test, prices } = await bootPrices();
    const [source, seen] = [new Subject(), [] as unknown[]];
    const ended = rejection(prices.watch(source).forEach((value) => seen.push(value)));
    await until(() => source.observed);
    await test.service.forceRelease('k');
    await until(() => test.calls[0].outcome === 'lost');
    source.next('stale');
    expect([await ended, seen]).toMatchObject([{ code: 'LOCK_LOST', key: 'k', reason: 'forced', result: 'stale' }, []]);
  });

  it("completes without a value if it skips, and emits a fallback's value, even undefined", async () => {
    const { test, prices } = await bootPrices();
    const whenBusy = (onBusy) => (test.failNext('busy'), valuesOf(prices.watch(NEVER, { onBusy })));
    expect([await whenBusy('skip'), await whenBusy(async () => 7), await whenBusy(() => {})]).toStrictEqual([
      [],
      [7],
      [undefined],
    ]);
  });

  it("does not lend its lock to the subscriber's own calls at a value", async () => {
    const { prices } = await bootPrices();
    const outside = prices.watch(of(1)).pipe(map(() => thrownBy(() => currentLock())));
    expect(await lastValueFrom(outside)).toBeInstanceOf(LockUsageError);
  });

  it('gets one warning if it emits a file whose body is made after the release', async () => {
    const { prices } = await bootPrices();
    const file = () => new StreamableFile(Readable.from(['row']), { length: 3 });
    await valuesOf(prices.watch(of(file(), file())));
    const text =
      '@Locked on Prices.watch: the method returned a StreamableFile, whose body is made after the release. If that ' +
      'needs the lock, use @LockedRequest on the route, which holds it until the body is sent. RedisLock';
    expect(logged).toEqual([{ level: 'warn', text }]);
  });
});
