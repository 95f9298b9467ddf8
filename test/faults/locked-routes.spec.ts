// Routes under @LockedRequest whose lock is busy, lost or out of reach, or whose key, options or result is a mistake.
import { getEventListeners, once } from 'node:events';
import { Duplex, PassThrough, Readable } from 'node:stream';
import { describe, expect, it } from '@jest/globals';
import { Body, Controller, HttpException, Injectable, Post, StreamableFile } from '@nestjs/common';
import { type ExceptionFilter, Module, UseFilters, UseGuards } from '@nestjs/common';
import { APP_INTERCEPTOR, ExternalContextCreator } from '@nestjs/core';
import { currentLock, LockedRequest, LockInterceptor, RedisLockModule } from 'nestjs-locked';
import { useTestLocks } from 'nestjs-locked/testing';
import { Observable, of } from 'rxjs';
import { isTaken, letMistakesHappen } from '../library/probes.js';
import { afterTest, bootApp, bootHttpApp, logged, type Platform, PLATFORMS } from '../support/apps.js';
import { send, type Sending } from '../support/http-client.js';
import { gate, rejection, until, untilFree } from '../support/waiting.js';

interface Route {
  key?: any;
  options?: any;
  handler?: (this: any, piped: any) => unknown;
  filter?: ExceptionFilter;
  pipe?: (body: unknown) => unknown;
  guard?: (request: any, response: any) => unknown;
}

async function serve(platform: Platform, { key = 'k', options, handler = () => 'ran', pipe, guard, filter }: Route) {
  const test = useTestLocks();
  afterTest(test.restore);
  const responses: any[] = [];
  const canActivate = (context) => {
    const [request, response] = context.getArgs();
    guard?.(request, response);
    return responses.push(response.raw ?? response) > 0;
  };

  @Controller()
  @UseGuards({ canActivate })
  @UseFilters(...(filter ? [filter] : []))
  class Shop {
    readonly name = 'shop';

    @Post()
    @LockedRequest(key, options)
    buy(@Body({ transform: pipe ?? ((body) => body) }) piped: unknown): any {
      return handler.call(this, piped);
    }
  }
  const { url, locks } = await bootHttpApp(RedisLockModule.forTesting(), { controllers: [Shop] }, platform);
  return { test, locks, responses, Shop, post: (sending?: Sending) => send(url, sending) };
}

describe.each(PLATFORMS)('on %s', (platform) => {
  it.each([
    ['skips', 'skip', 201, undefined],
    ['answers', () => 'later', 201, undefined],
    ['refuses', () => Promise.reject(new HttpException('Too many', 429)), 429, '1'],
  ])('a busy route that %s suggests a retry only with an error', async (_name, onBusy, status, retryAfter) => {
    const { test, post } = await serve(platform, { options: { onBusy } });
    test.failNext('busy');
    const answer = await post();
    expect([answer.status, answer.headers['retry-after']]).toEqual([status, retryAfter]);
  });

  function fallback(this: any, error, context) {
    return `${this.name} ${error.code} ${context.getType()}`;
  }

  it.each([
    ['skip', ''],
    ['run', 'ran'],
    [fallback, 'shop LOCK_UNAVAILABLE http'],
  ])('an outage with onUnavailable: %p is answered with %j', async (onUnavailable, text) => {
    const { test, post } = await serve(platform, { options: { onUnavailable } });
    test.failNext('unavailable');
    const { status, body } = await post();
    expect([status, body.toString()]).toEqual([201, text]);
  });

  it("a file of a route that may run without its lock is not cut off by the lock's loss", async () => {
    const body = new PassThrough();
    const handler = () => (body.write('first '), new StreamableFile(body));
    const { test, locks, post } = await serve(platform, { options: { onUnavailable: 'run' }, handler });
    const begun = gate();
    const answer = post({ onData: begun.open });
    await begun.opened;
    await locks.forceRelease('k');
    await until(() => test.calls[0].outcome === 'lost');
    body.end('last');
    expect((await answer).body.toString()).toBe('first last');
  });

  it('a file that has a length keeps the lock too, and frees it for good when it has been sent', async () => {
    const body = new PassThrough();
    const handler = () => (body.write('a'), new StreamableFile(body, { length: 2 }));
    const { locks, post } = await serve(platform, { handler });
    const begun = gate();
    const answer = post({ onData: begun.open });
    await begun.opened;
    await letMistakesHappen();
    expect(await isTaken(locks, 'k')).toBe(true);
    body.end('b');
    await Promise.all([answer, untilFree(locks, 'k')]);
  });

  it('a stream that has been read to its end is left open for writing, and leaves no listener on its lock', async () => {
    const body = new Duplex({ read: () => void body.push(null) });
    let signal!: AbortSignal;
    let listening!: number;
    const listeners = () => getEventListeners(signal, 'abort').length;
    const handler = () => {
      signal = currentLock().signal;
      listening = listeners();
      return new StreamableFile(body);
    };
    const { locks, post, responses } = await serve(platform, { handler });
    await post();
    await Promise.all([untilFree(locks, 'k'), until(() => responses[0].closed)]);
    expect([body.destroyed, listeners()]).toEqual([false, listening]);
  });

  it('a client that leaves frees the lock, even if the stream hangs in its own clean-up', async () => {
    const [body, client] = [new Readable({ read() {}, destroy() {} }), new AbortController()];
    const handler = () => (body.push('first'), new StreamableFile(body));
    const { locks, post } = await serve(platform, { handler });
    await rejection(post({ signal: client.signal, onData: () => client.abort() }));
    await untilFree(locks, 'k');
    expect(body.destroyed).toBe(true);
  });

  it("the error of an onBusy that has begun the response itself is the route's error", async () => {
    const [own, caught] = [new Error('Mine'), [] as unknown[]];
    const filter = { catch: (error) => (caught.push(error), responses[0].end()) };
    const onBusy = () => (responses[0].write('busy'), Promise.reject(own));
    const { test, post, responses } = await serve(platform, { options: { onBusy }, filter });
    test.failNext('busy');
    await post();
    expect(caught).toEqual([own]);
  });

  it('a file that is returned after its client has left is never made, and keeps no lock', async () => {
    const [body, started, end, client] = [new PassThrough(), gate(), gate(), new AbortController()];
    const handler = () => (started.open(), end.opened.then(() => new StreamableFile(body)));
    const { locks, post, responses } = await serve(platform, { handler });
    const leaving = rejection(post({ signal: client.signal }));
    await started.opened;
    client.abort();
    await Promise.all([leaving, until(() => responses[0].destroyed)]);
    end.open();
    await untilFree(locks, 'k');
    expect(body.destroyed).toBe(true);
  });

  it('a file that is returned after its client has left frees the lock, though its stream hangs', async () => {
    const body = new Readable({ read() {}, destroy() {} });
    const handler = () => once(responses[0].destroy(), 'close').then(() => new StreamableFile(body));
    const { locks, post, responses } = await serve(platform, { handler });
    await rejection(post());
    await Promise.all([until(() => body.destroyed), untilFree(locks, 'k')]);
    expect(await isTaken(locks, 'k')).toBe(false);
  });

  it('a client that has left before the lock is asked for runs nothing', async () => {
    let runs = 0;
    const { test, post } = await serve(platform, {
      guard: (_request, response) => (response.raw ?? response).destroy(),
      handler: () => runs++,
    });
    await rejection(post());
    await until(() => test.calls.length > 0 && test.calls[0].outcome !== 'waiting');
    expect([test.calls[0].outcome, runs]).toEqual(['cancelled', 0]);
  });
});

describe('a route', () => {
  const mine = () => {
    throw new HttpException('Mine', 418);
  };
  async function* pages() {}

  // prettier-ignore
  it.each<[string, Route, number, string, number]>([
    ['a key function that throws', { key: mine }, 418, 'Mine', 0],
    ['a key function without a key', { key: () => undefined }, 400, 'The lock key cannot be built: the key is undefined.', 0],
    ['an options function with a bad option', { options: () => ({ fair: 1 }) }, 500, '@LockedRequest: "fair" must be true or false, not 1.', 1],
    ['a user without an id', { options: { once: true }, guard: (request) => (request.user = {}) }, 500, 'This route needs its own "once.fingerprint", since its user has neither an "id" nor a "sub".', 1],
    ['a body that cannot be compared', { options: { once: true }, guard: (request) => (request.body.self = [request.body]) }, 400, "The request's body is nested too deeply to be compared with a repeat.", 0],
    ['a result that is made after the release', { handler: pages }, 500, expect.stringContaining('iterator'), 1],
  ])('with %s fails, and is logged only if that is a mistake in the program', async (_, route, status, message, lines) => {
    const answer = await (await serve('express', route)).post();
    expect([answer.status, answer.json.message, logged.length]).toEqual([status, message, lines]);
  });

  it.each<[unknown, string, string]>([
    [['a:<headers.X.Till>', 'b'], 'a:7', 'a:<headers.X.Till>, b'],
    [() => 'a', 'a', 'Shop.buy'],
  ])('with the key %p takes %s, under the name %s', async (key, taken, name) => {
    const { test, post } = await serve('express', { key, options: () => ({ label: 'mine' }) });
    await post({ headers: { 'x.till': '7' } });
    expect([test.calls[0].keys[0], test.calls[0].options]).toMatchObject([taken, { name, label: 'mine' }]);
  });

  it('does not start its handler if the lock is lost during a pipe', async () => {
    let runs = 0;
    const pipe = () => until(() => test.calls[0].outcome === 'lost');
    const { test, post } = await serve('express', { pipe, handler: () => runs++ });
    test.failNext('lost');
    expect([(await post()).json.code, runs]).toEqual(['LOCK_LOST', 0]);
  });

  it('with once stores the result of its handler, and not that of a call which the handler makes to itself', async () => {
    function handler(this: any, piped) {
      return piped === 'inner' ? 'inner' : `outer and ${this.buy('inner')}`;
    }
    const { post, Shop } = await serve('express', { options: { once: true }, handler });
    expect([(await post()).body, (await post()).body].map(String)).toEqual(Array(2).fill('outer and inner'));
    expect(Object.getOwnPropertyDescriptor(Shop.prototype, 'buy')).toMatchObject({
      writable: true,
      configurable: true,
    });
  });
});

describe('a handler on another transport', () => {
  // prettier-ignore
  @Injectable()
  class Consumer {
    runs = 0;
    @LockedRequest('job:<body.id>') byTemplate() {}
    @LockedRequest(() => 'k', { once: true }) byDefault() {}
    @LockedRequest(() => 'k', () => ({ once: true })) stream(): Observable<number> { return of(1); }
    @LockedRequest(() => 'k', { once: { fingerprint: 'any' } }) own() { return `${currentLock().key} ${++this.runs}`; }
    @LockedRequest(() => 'k') file() { return new StreamableFile(new PassThrough()); }
  }

  async function boot() {
    const { app, locks } = await bootApp(RedisLockModule.forTesting(), { providers: [Consumer] });
    const target = app.get<any>(Consumer);
    const unset = [undefined, undefined, undefined, undefined] as const;
    const call = (name: string) =>
      app.get(ExternalContextCreator).create(target, target[name], name, ...unset, { interceptors: true }, 'rpc')({});
    return { locks, call };
  }

  it.each([
    ['byTemplate', '@LockedRequest templates read HTTP requests. For rpc, give a function as the key.'],
    ['byDefault', 'This route needs its own "once.fingerprint", since the default reads HTTP requests, not rpc.'],
    ['stream', '@LockedRequest on Consumer.stream: "once" stores one result, so it cannot take an Observable.'],
  ])('%s is refused: %s', async (name, message) => {
    const { call } = await boot();
    expect((await rejection(call(name))).message).toBe(message);
  });

  it('is replayed with a fingerprint of its own, and keeps no lock for a file, which no response will send', async () => {
    const { call, locks } = await boot();
    expect([await call('own'), await call('own')]).toEqual(['k 1', 'k 1']);
    expect(await call('file')).toBeInstanceOf(StreamableFile);
    expect(await isTaken(locks, 'k')).toBe(false);
  });
});

it('a handler that is skipped in an outage needs no instance of its class', async () => {
  const test = useTestLocks();
  afterTest(test.restore);
  @Injectable()
  class Consumer {
    @LockedRequest(() => 'k', { onUnavailable: 'skip' })
    consume() {
      return 'ran';
    }
  }
  // Nest cannot find this provider by its class.
  const providers = [{ provide: 'consumer', useClass: Consumer }];
  const { app } = await bootApp(RedisLockModule.forTesting(), { providers });
  const target = app.get('consumer');
  const unset = [undefined, undefined, undefined, undefined] as const;
  const consume = app
    .get(ExternalContextCreator)
    .create(target, target.consume, 'consume', ...unset, { interceptors: true }, 'rpc');
  test.failNext('unavailable');
  expect([await consume({}), await consume({})]).toEqual([undefined, 'ran']);
});

it('a handler that a constructor has replaced is refused in the log too, with the remedy', async () => {
  @Controller()
  @LockedRequest('k')
  class Shop {
    constructor() {
      this.buy = function buy() {};
    }

    @Post()
    buy() {}
  }
  const { url } = await bootHttpApp(RedisLockModule.forTesting(), { controllers: [Shop] });
  const message =
    '@LockedRequest cannot tell when Shop.buy ends, because a factory or a constructor made it. Use @Locked there.';
  expect((await send(url)).json.message).toBe(message);
  expect(logged).toEqual([{ level: 'error', text: expect.stringContaining(message) }]);
});

it("a global LockInterceptor finds another module's controller for onBusy, and a second app wraps no handler again", async () => {
  @Controller()
  class Shop {
    readonly name = 'shop';

    @Post()
    @LockedRequest('k', {
      wait: 0,
      onBusy(this: Shop) {
        return this.name;
      },
    })
    buy() {}
  }
  @Module({ controllers: [Shop] })
  class ShopModule {}
  const metadata = { imports: [ShopModule], providers: [{ provide: APP_INTERCEPTOR, useClass: LockInterceptor }] };
  await bootApp(RedisLockModule.forTesting(), metadata);
  const wrapped = Reflect.get(Shop.prototype, 'buy');
  const { url, locks } = await bootHttpApp(RedisLockModule.forTesting(), metadata);
  await using _handle = await locks.acquire('k');
  expect([(await send(url)).body.toString(), Reflect.get(Shop.prototype, 'buy')]).toEqual(['shop', wrapped]);
});
