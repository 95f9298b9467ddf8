import { describe, expect, it } from '@jest/globals';
import { Controller, NotFoundException, Param, Post, Res, Sse, UseInterceptors } from '@nestjs/common';
import { RequestTimeoutException } from '@nestjs/common';
import { APP_INTERCEPTOR } from '@nestjs/core';
import { currentLock, Locked, LockedRequest } from 'nestjs-locked';
import { BehaviorSubject, defer, Observable, throwError, switchMap, race } from 'rxjs';
import { bootApp, bootHttpApp, logged, PLATFORMS, useRedis } from '../support/apps.js';
import { gate, hold, rejection, until, untilFree, untilWaiting } from '../support/waiting.js';
import { isTaken, letMistakesHappen } from './probes.js';

const redis = useRedis();

/** A controller whose handlers, pipe and timeout all do their next step when the test says so. */
function defineWork() {
  const [end, timeUp, pipeEnd] = [gate(), gate(), gate()];
  const state = { started: 0, piped: 0, stream: new BehaviorSubject({ data: 'hello' }) };
  const timedOut = defer(() => timeUp.opened).pipe(switchMap(() => throwError(() => new RequestTimeoutException())));
  const timeout = { intercept: (_context, next) => race(next.handle(), timedOut) };
  const slowPipe = { transform: (value) => (state.piped++, pipeEnd.opened.then(() => value)) };
  const work = async () => {
    state.started++;
    await end.opened;
    return currentLock().key;
  };

  /** Like `@Transactional`: it keeps the metadata, and has work left when the method returns. */
  const WorksAfter: MethodDecorator = (_target, _property, descriptor: PropertyDescriptor) => {
    const method = descriptor.value;
    descriptor.value = async () => (await method(), work());
    for (const key of Reflect.getOwnMetadataKeys(method)) {
      Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, method), descriptor.value);
    }
  };

  // Of a method's interceptors, the one written lowest is the outermost.
  // prettier-ignore
  @Controller()
  class Work {
    @Post('plain') @LockedRequest('k') plain() { return work(); }
    @Post('outside') @LockedRequest('k') @UseInterceptors(timeout) outside() { return work(); }
    @Post('inside') @UseInterceptors(timeout) @LockedRequest('k') inside() { return work(); }
    @Post('method') @UseInterceptors(timeout) @Locked('k') async method() { return work(); }
    @Post('piped/:id') @UseInterceptors(timeout) @LockedRequest('k') piped(@Param('id', slowPipe) _id: string) { return work(); }
    @Post('wrapped') @UseInterceptors(timeout) @WorksAfter @LockedRequest('k') async wrapped() {}
    @Post('both') @LockedRequest('k') @Locked('k', { wait: 0 }) async both() { return work(); }
    @Post('raw') @LockedRequest('k') async raw(@Res() response) { response.send('early'); await work(); }
    @Post('missing') @LockedRequest('k') missing() { throw new NotFoundException(); }
    @Sse('events') @LockedRequest('k') events(): Observable<unknown> { return state.stream; }
  }

  // prettier-ignore
  @Controller('whole')
  @LockedRequest('k')
  class Whole {
    @Post() @UseInterceptors(timeout) inside() { return work(); }
  }

  // prettier-ignore
  @Controller('derived')
  class Derived extends Whole {
    @Post('added') @UseInterceptors(timeout) added() { return work(); }
    @Post('piped/:id') @UseInterceptors(timeout) piped(@Param('id', slowPipe) _id: string) { return work(); }
  }
  return { controllers: [Work, Whole, Derived], timeout, state, end, timeUp, pipeEnd };
}

describe.each(PLATFORMS)('the hold of @LockedRequest on %s', (platform) => {
  async function boot({ globalTimeout = false } = {}) {
    const work = defineWork();
    const providers = globalTimeout ? [{ provide: APP_INTERCEPTOR, useValue: work.timeout }] : [];
    const { url } = await bootHttpApp(
      { connection: redis.url },
      { controllers: work.controllers, providers },
      platform,
    );
    const { locks } = await bootApp({ connection: redis.url });
    const client = new AbortController();
    const request = (path, init = {}) => fetch(url + path, { method: 'POST', signal: client.signal, ...init });

    async function expectHeldUntilHandlerEnds() {
      await letMistakesHappen();
      expect(await isTaken(locks, 'k')).toBe(true);
      work.end.open();
      await untilFree(locks, 'k');
      expect(work.state.started).toBe(1);
    }
    return { ...work, locks, client, request, expectHeldUntilHandlerEnds };
  }

  const withBody = { body: '{"a":1}', headers: { 'content-type': 'application/json' } };

  it.each([{}, withBody])('serves a client that stays, and drops one that leaves the queue (%j)', async (init) => {
    const { locks, client, request, state, end } = await boot();
    const holder = await hold(locks, 'k');
    const leaving = rejection(request('/plain', init));
    await untilWaiting(locks, 'k', 1);
    client.abort();
    await Promise.all([leaving, untilWaiting(locks, 'k', 0)]);
    const staying = request('/plain', { ...init, signal: null });
    await untilWaiting(locks, 'k', 1);
    end.open();
    await holder.release();
    expect(await (await staying).text()).toBe('k');
    expect([state.started, logged]).toEqual([1, []]);
  });

  it('outlasts a client that leaves after the handler has started', async () => {
    const { client, request, state, expectHeldUntilHandlerEnds } = await boot();
    const leaving = rejection(request('/plain'));
    await until(() => state.started);
    client.abort();
    await leaving;
    await expectHeldUntilHandlerEnds();
  });

  it.each(['/outside', '/inside', '/whole', '/derived/added', '/wrapped', '/method', '/plain'])(
    'outlasts a timeout on %s',
    async (path) => {
      const { request, state, timeUp, expectHeldUntilHandlerEnds } = await boot({ globalTimeout: path === '/plain' });
      const answer = request(path);
      await until(() => state.started);
      timeUp.open();
      expect((await answer).status).toBe(408);
      await expectHeldUntilHandlerEnds();
    },
  );

  it('never starts the handler after a timeout that fired while it waited', async () => {
    const { locks, request, state, timeUp } = await boot();
    const holder = await hold(locks, 'k');
    const answer = request('/outside');
    await untilWaiting(locks, 'k', 1);
    timeUp.open();
    expect((await answer).status).toBe(408);
    await untilWaiting(locks, 'k', 0);
    await holder.release();
    await untilFree(locks, 'k');
    expect(state.started).toBe(0);
  });

  it.each(['/piped/1', '/derived/piped/1'])('never starts %s unlocked after a timeout during a pipe', async (path) => {
    const { locks, request, state, timeUp, pipeEnd, end } = await boot();
    const answer = request(path);
    await until(() => state.piped);
    timeUp.open();
    expect((await answer).status).toBe(408);
    await letMistakesHappen();
    pipeEnd.open();
    await letMistakesHappen();
    expect(await isTaken(locks, 'k')).toBe(state.started === 1);
    end.open();
    await untilFree(locks, 'k');
  });

  it('outlasts a response that the handler sent itself', async () => {
    const { request, expectHeldUntilHandlerEnds } = await boot();
    expect(await (await request('/raw')).text()).toBe('early');
    await expectHeldUntilHandlerEnds();
  });

  it("lets @Locked re-enter, passes on the handler's own error, and is over when the answer arrives", async () => {
    const { locks, request, end } = await boot();
    end.open();
    expect(await (await request('/both')).text()).toBe('k');
    expect(await isTaken(locks, 'k')).toBe(false);
    expect((await request('/missing')).status).toBe(404);
    expect(await isTaken(locks, 'k')).toBe(false);
  });

  it('answers 500 when the lock was lost on the way', async () => {
    const { locks, request, state, end } = await boot();
    const answer = request('/plain');
    await until(() => state.started);
    await locks.forceRelease('k');
    end.open();
    expect([(await answer).status, await (await answer).json()]).toMatchObject([500, { code: 'LOCK_LOST' }]);
  });

  it('lasts as long as a client listens to server-sent events', async () => {
    const { locks, client, request, state } = await boot();
    const reader = (await request('/events', { method: 'GET' })).body!.pipeThrough(new TextDecoderStream()).getReader();
    await until(async () => (await reader.read()).value?.includes('data: hello'));
    expect(await isTaken(locks, 'k')).toBe(true);
    client.abort();
    await untilFree(locks, 'k');
    expect(state.stream.observed).toBe(false);
  });
});
