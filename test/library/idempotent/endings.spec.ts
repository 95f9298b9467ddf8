// The table "When the first request ends badly" of docs/idempotency.md. A killed process is in test/ecosystem.
import { PassThrough } from 'node:stream';
import { describe, expect, it } from '@jest/globals';
import { BadRequestException, HttpException, StreamableFile, UseGuards, UseInterceptors } from '@nestjs/common';
import { currentLock, HoldLocks, Locked, LockedRequest, RedisLockModule } from 'nestjs-locked';
import { from, map, mergeMap, race, retry } from 'rxjs';
import { connect, logged, PLATFORMS, startRedis, useRedis } from '../../support/apps.js';
import { expectGone, expectReplayOf } from '../../support/http-client.js';
import { aborted, gate, hold, rejection, until } from '../../support/waiting.js';
import { type Handler, serveRoute, serveSlowRoute, timeoutAt } from './route.js';

const redis = useRedis();
const counted: Handler = ({ run }) => ({ run });
const warnings = () => logged.map(({ text }) => text).join('\n');

describe.each(PLATFORMS)('the first request to an idempotent route on %s', (platform) => {
  describe('whose client hangs up', () => {
    it.each<[string, Handler, boolean, number]>([
      ['a result', counted, false, 201],
      ['a declined card', () => Promise.reject(new HttpException({ run: 1 }, 402)), false, 402],
      ['a file', () => new StreamableFile(Buffer.from('{"run":1}')), false, 201],
      ['@Res()', ({ response }) => void setImmediate(() => void response.send({ run: 1 })), true, 201],
    ])('leaves the real response: %s', async (_name, handler, answers, status) => {
      const { post, hangUp, end, state } = await serveSlowRoute(platform, handler, { answers });
      await hangUp();
      end.open();
      const repeat = await post();
      expect([repeat.status, repeat.json, repeat.isReplay, state.runs]).toEqual([status, { run: 1 }, true, 1]);
    });

    it("leaves a file's own headers, and those that the handler has set", async () => {
      const handler: Handler = ({ response }) => {
        response.header('Content-Disposition', 'inline').header('X-Receipt', '7');
        return new StreamableFile(Buffer.from('a,b'), { type: 'text/csv', disposition: 'attachment' });
      };
      const { post, hangUp, end } = await serveSlowRoute(platform, handler);
      await hangUp();
      end.open();
      const { headers } = await post();
      expect(headers).toMatchObject({ 'content-type': 'text/csv', 'content-disposition': 'inline', 'x-receipt': '7' });
    });

    it('runs an Observable to its end', async () => {
      const end = gate();
      const { post, hangUp } = await serveRoute(platform, ({ run }) => from(end.opened).pipe(map(() => ({ run }))));
      await hangUp();
      end.open();
      expect(await post()).toMatchObject({ status: 201, json: { run: 1 }, isReplay: true });
    });

    it('reads the rest of a file that was being sent', async () => {
      const source = new PassThrough();
      const { post, hangUp } = await serveRoute(platform, () => new StreamableFile(source, { type: 'text/csv' }));
      let hasBegun = false;
      source.write('a,');
      await hangUp(() => hasBegun, { onData: () => (hasBegun = true) });
      source.end('b');
      const { body, headers } = await post();
      expect([body.toString(), headers['content-type']]).toEqual(['a,b', 'text/csv']);
    });

    it('is a 410 if that cuts off a stream which the handler pipes itself', async () => {
      const source = new PassThrough();
      const piping: Handler = ({ response }) => void source.pipe(response.raw ?? response);
      const { post, hangUp } = await serveRoute(platform, piping, { answers: true });
      await hangUp();
      expectGone(await post());
    });
  });

  it('is a 410 if an interceptor answers with a success of its own while its handler runs', async () => {
    const late = gate();
    const accepting = {
      intercept: (_context, next) => race(next.handle(), from(late.opened).pipe(map(() => 'later'))),
    };
    const setup = { decorators: [UseInterceptors(accepting)] };
    const { post, end, started } = await serveSlowRoute(platform, counted, setup);
    const first = post();
    await started();
    late.open();
    expect((await first).status).toBe(201);
    end.open();
    expectGone(await post());
  });

  describe('that a timeout answers', () => {
    it.each<[string, Handler]>([
      ['returns', counted],
      ['sets a header, which throws on Express', ({ response }) => void response.header('Location', '/1')],
      ['throws', () => Promise.reject(new Error('The provider did not answer.'))],
    ])('makes a repeat wait for the handler, and is a 410 if that %s', async (_name, handler) => {
      const timeout = gate();
      const setup = { decorators: [UseInterceptors(timeoutAt(timeout))], options: { wait: 0 } };
      const { post, end, started, state } = await serveSlowRoute(platform, handler, setup);
      const first = post();
      await started();
      timeout.open();
      expect([(await first).status, (await post()).status]).toEqual([408, 409]);
      end.open();
      await until(() => warnings().includes('Its repeats get a 410'));
      expectGone(await post());
      expect(state.runs).toBe(1);
    });

    it('is a 410 if the timeout is outside the route, as in a middleware', async () => {
      const responses: any[] = [];
      const noting = { canActivate: (context) => responses.push(context.getArgByIndex(1)) > 0 };
      const failing = () => Promise.reject(new HttpException('late', 500));
      const { post, end, started } = await serveSlowRoute(platform, failing, { decorators: [UseGuards(noting)] });
      const first = post();
      await started();
      responses[0].status(503).send('Timed out');
      await first;
      end.open();
      expectGone(await post());
    });

    it('never starts its handler after a slow pipe, and leaves the key unused', async () => {
      const [timeout, slow] = [gate(), gate()];
      let piped = 0;
      const pipe = { transform: async () => piped++ === 0 && (await slow.opened) };
      const setup = { pipe, decorators: [UseInterceptors(timeoutAt(timeout))] };
      const { post, state } = await serveRoute(platform, counted, setup);
      const first = post();
      await until(() => piped);
      timeout.open();
      expect((await first).status).toBe(408);
      slow.open();
      expectReplayOf(await post(), await post());
      expect(state.runs).toBe(1);
    });
  });

  it('does not use up its key if a pipe refuses it', async () => {
    const pipe = { transform: (body) => body.amount ?? Promise.reject(new BadRequestException()) };
    const { post } = await serveRoute(platform, counted, { pipe });
    expect((await post({ body: '{}' })).status).toBe(400);
    expect(await post()).toMatchObject({ status: 201, isReplay: false });
  });

  it('is a 410 if a commit fails after the handler, and is not run again by an interceptor that retries', async () => {
    const failCommit = mergeMap(() => Promise.reject(new Error('The commit failed.')));
    const commit = { intercept: (_context, next) => next.handle().pipe(failCommit, retry(2)) };
    const { post, state } = await serveRoute(platform, counted, { decorators: [UseInterceptors(commit)] });
    expect((await post()).status).toBe(500);
    expectGone(await post());
    expect(state.runs).toBe(1);
  });

  it('may be retried by an interceptor after its handler threw', async () => {
    const retrying = { intercept: (_context, next) => next.handle().pipe(retry(1)) };
    const flaky: Handler = ({ run }) => (run === 1 ? Promise.reject(new Error('flaky')) : { run });
    const { post } = await serveRoute(platform, flaky, { decorators: [UseInterceptors(retrying)] });
    await post();
    expect(await post()).toMatchObject({ json: { run: 2 }, isReplay: true });
  });

  it('lets a waiting repeat run if its handler fails, and shares no error', async () => {
    const flaky: Handler = ({ run }) => (run === 1 ? Promise.reject(new Error('flaky')) : { run });
    const { post, end, state } = await serveSlowRoute(platform, flaky);
    const all = Promise.all([post(), post(), post()]);
    await until(() => state.arrived === 3);
    end.open();
    expect([(await all).map(({ status }) => status).sort((a, b) => a - b), state.runs]).toEqual([[201, 201, 500], 2]);
  });

  it.each(['before', 'after'])('is a 410 if its file breaks %s the first byte', async (when) => {
    const source = new PassThrough();
    const { post, state } = await serveRoute(platform, () => new StreamableFile(source));
    const breakOff = () => source.destroy(new Error('The disk failed.'));
    const first = post({ onData: breakOff }).catch(() => {});
    await until(() => state.runs);
    if (when === 'before') breakOff();
    else source.write('half');
    await first;
    expectGone(await post());
  });

  // On Fastify, Nest 11 ends the process at such an error, with or without this library.
  const unlessFatal = platform === 'fastify' && expect.getState().testPath!.includes('nest-11') ? it.skip : it;

  unlessFatal('is a 410 if its handler throws after it has sent a part', async () => {
    const handler: Handler = ({ response }) => {
      (response.raw ?? response).write('half');
      throw new HttpException('late', 500);
    };
    const { post } = await serveRoute(platform, handler, { answers: true });
    await post().catch(() => {});
    expectGone(await post());
  });

  it('is stored, whatever storeIf says, if its handler throws after it has sent a success', async () => {
    const handler: Handler = ({ response, run }) => {
      response.status(201).send({ run });
      throw new Error('The audit log failed.');
    };
    const { post } = await serveRoute(platform, handler, { answers: true, options: { storeIf: () => false } });
    expectReplayOf(await post(), await post());
  });

  it('is a 410 if its response has a header that cannot be sent', async () => {
    const file = () => new StreamableFile(Buffer.from('abc'), { disposition: 'attachment; filename="a\nb"' });
    const { post } = await serveRoute(platform, file);
    await post().catch(() => {});
    expectGone(await post());
  });

  it("keeps its key for longer than the module's maxHold", async () => {
    const setup = { locks: RedisLockModule.forTesting({ defaults: { maxHold: 1 } }), options: { wait: 50 } };
    let isLost: boolean | undefined;
    const noting: Handler = () => (isLost = currentLock().signal.aborted);
    const { post, end, started, state } = await serveSlowRoute(platform, noting, setup);
    const first = post();
    await started();
    expect((await post()).status).toBe(409);
    end.open();
    expectReplayOf(await first, await post());
    expect([isLost, state.runs]).toEqual([false, 1]);
  });

  describe('with a lock of its own', () => {
    const INNER = [
      ['@Locked', () => [Locked('card', { wait: 0 })]],
      ['@HoldLocks and @Locked', () => [HoldLocks(), Locked('card', { wait: 0 })]],
      ['@LockedRequest', () => [LockedRequest('card', { wait: 0 })]],
    ] as const;

    it.each(INNER)('runs again after %s was busy', async (_name, decorators) => {
      const { post, locks } = await serveRoute(platform, counted, { decorators: decorators() });
      const holder = await hold(locks, 'card');
      expect((await post()).status).toBe(409);
      await holder.release();
      expectReplayOf(await post(), await post());
    });

    it.each(INNER)('counts as a run if %s lost its key and the method returned nothing', async (_name, decorators) => {
      const losing: Handler = async ({ locks }) => {
        await locks.forceRelease('card');
        await aborted(currentLock('card').signal);
      };
      const { post, state } = await serveRoute(platform, losing, { decorators: decorators() });
      expect((await post()).json.code).toBe('LOCK_LOST');
      expectGone(await post());
      expect(state.runs).toBe(1);
    });

    it.each<[string, (lost: unknown) => Error]>([
      ['a cause', (cause) => new Error('The payment failed.', { cause })],
      ['an AggregateError', (lost) => new AggregateError([new Error('Another step failed.'), lost])],
    ])('counts as a run if the loss is wrapped in %s', async (_name, wrap) => {
      const wrapping: Handler = async ({ locks }) => {
        const losing = locks.withLock('card', async ({ signal }) => {
          await locks.forceRelease('card');
          await aborted(signal);
        });
        throw wrap(await rejection(losing));
      };
      const { post, state } = await serveRoute(platform, wrapping);
      expect((await post()).status).toBe(500);
      expectGone(await post());
      expect(state.runs).toBe(1);
    });

    it('runs again if the method stopped because of the loss', async () => {
      const stopping: Handler = async ({ locks }) => {
        await locks.forceRelease('card');
        throw await aborted(currentLock().signal);
      };
      const { post, state } = await serveRoute(platform, stopping, { decorators: [Locked('card')] });
      expect([(await post()).status, (await post()).status, state.runs]).toEqual([500, 500, 2]);
    });
  });

  describe('that loses the lock on its key', () => {
    async function serveLosing() {
      const [lost, end] = [gate(), gate()];
      const handler: Handler = async ({ run }) => {
        if (run > 1) return { run };
        await connect(redis.url).flushall();
        await aborted(currentLock().signal);
        lost.open();
        return end.opened.then(() => ({ run }));
      };
      const locks = { connection: redis.url, prefix: `${crypto.randomUUID()}:` };
      const route = await serveRoute(platform, handler, { locks, options: { lease: 600 } });
      const first = route.post();
      await lost.opened;
      return { ...route, first, end };
    }

    it('gets its real response, which is stored all the same', async () => {
      const { post, first, end } = await serveLosing();
      end.open();
      await first;
      const client = connect(redis.url);
      await until(async () => (await client.keys('*result*')).length > 0);
      expectReplayOf(await first, await post());
    });

    it('leaves the response of a repeat that has run meanwhile, and says so in the log', async () => {
      const { post, first, end } = await serveLosing();
      const second = await post();
      end.open();
      expect((await first).json).toEqual({ run: 1 });
      await until(() => warnings().includes('a repeat has run the handler too'));
      expectReplayOf(second, await post());
    });
  });

  it('is a 503 that runs nothing while Redis is down, and still answers if Redis fails under it', async () => {
    const server = await startRedis();
    const setup = { locks: { connection: server.url, defaults: { wait: 0 } }, options: { lease: 600 } };
    const { post, end, started, state } = await serveSlowRoute(platform, counted, setup);
    const first = post();
    await started();
    await server.stop();
    end.open();
    expect((await first).json).toEqual({ run: 1 });
    expect([(await post()).json.code, state.runs]).toEqual(['LOCK_UNAVAILABLE', 1]);
    await until(() => warnings().includes('so a repeat may run'));
  });

  it('is stored when Redis is back, even if that has forgotten the lock', async () => {
    const server = await startRedis();
    const { post, end, started } = await serveSlowRoute(platform, counted, { locks: { connection: server.url } });
    const first = post();
    await started();
    await server.kill();
    end.open();
    await until(() => warnings().includes('has not confirmed'));
    await server.restart();
    const client = connect(server.url);
    await until(async () => (await client.keys('*result*')).length > 0);
    expectReplayOf(await first, await post());
  });

  it('is stored before the app has closed, although its connection is cut', async () => {
    const locks = { connection: redis.url, prefix: `${crypto.randomUUID()}:` };
    const closing = await serveSlowRoute(platform, counted, { locks });
    const first = rejection(closing.post());
    await closing.started();
    const closed = closing.close();
    closing.app.getHttpServer().closeAllConnections();
    await first;
    closing.end.open();
    await closed;
    const { post, state } = await serveRoute(platform, counted, { locks });
    expect([(await post()).json, state.runs]).toEqual([{ run: 1 }, 0]);
  });
});

it('gives up on a response that never comes after a hang-up, and on a file that never ends', async () => {
  const endless = new PassThrough();
  const silent = await serveRoute('express', () => {}, { answers: true });
  const streaming = await serveRoute('fastify', () => new StreamableFile(endless));
  await Promise.all([silent.hangUp(), streaming.hangUp()]);
  for (const { post } of [silent, streaming]) expectGone(await post());
  expect(endless.destroyed).toBe(true);
});
