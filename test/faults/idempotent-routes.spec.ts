// Idempotent routes whose clients, streams, handlers and middleware do unusual things. The usual ones are in
// test/library/idempotent.
import { createHash, randomUUID } from 'node:crypto';
import { Duplex, PassThrough, Readable, Stream } from 'node:stream';
import { describe, expect, it, jest } from '@jest/globals';
import { Body, Controller, Head, HttpException, Module, Post, Scope, StreamableFile, UseFilters } from '@nestjs/common';
import { UseGuards, UseInterceptors, Version, VERSION_NEUTRAL, VersioningType } from '@nestjs/common';
import { ApplicationConfig, ExternalContextCreator, NestFactory } from '@nestjs/core';
import { assertLocksHeld, Idempotent, LockedRequest, LockLostError, RedisLockModule } from 'nestjs-locked';
import { useTestLocks } from 'nestjs-locked/testing';
import { concat, EMPTY, mergeMap, of, tap } from 'rxjs';
import { type Handler, type RouteSetup, serveRoute, serveSlowRoute } from '../library/idempotent/route.js';
import { messagesOn } from '../library/messages.js';
import { thrownBy } from '../library/probes.js';
import { adapterFor, afterTest, bootApp, bootHttpApp, connect, logged, PLATFORMS, useRedis } from '../support/apps.js';
import { type Answer, expectReplayOf, send } from '../support/http-client.js';
import { gate, rejection, sleep, until } from '../support/waiting.js';

const MIB = 1024 * 1024;
const BROKEN = 'its response broke off';
const FAILED = 'it failed after its work was done';
const TOO_LARGE = 'its response was too large to store';
const PREEMPTED = 'something else, such as a timeout, answered before its handler had ended';
const PUBLIC = { scope: () => 'public' };
const ANSWERS = { answers: true };

const redis = useRedis();
const raw = (response) => response.raw ?? response;
const counted: Handler = ({ run }) => ({ run });
const warnings = () =>
  logged.filter(({ level }) => level === 'warn').map(({ text }) => text.replace(/ RedisLock$/, ''));
const guarding = (act) => UseGuards({ canActivate: (context) => (act(...context.getArgs()), true) });
const boot = (metadata) => bootHttpApp(RedisLockModule.forTesting(), metadata);

function expectGoneSince({ json }: Answer, why: string): void {
  const message = `The request has run, but ${why}. It will not run again.`;
  expect(json).toEqual({ statusCode: 410, code: 'LOCK_RESPONSE_GONE', message });
}

/** Notes each request's response, through which a test can answer as a middleware would. */
function noting() {
  const responses: any[] = [];
  return { responses, decorators: [guarding((_request, response) => responses.push(response))] };
}

function testLocks() {
  const locks = useTestLocks();
  afterTest(locks.restore);
  return locks;
}

describe.each(PLATFORMS)('on %s', (platform) => {
  const lengthOf = (length: number, status = 200): Handler => {
    return ({ response }) => void raw(response).writeHead(status, { 'Content-Length': length }).end('abc');
  };
  const withHeaders = (bytes: number): Handler => {
    const value = 'x'.repeat(bytes - JSON.stringify([['x-big', '']]).length);
    return ({ response }) => void raw(response).setHeader('x-big', value).end();
  };

  // prettier-ignore
  it.each<[string, Handler, RouteSetup?]>([
    ['an Observable without a value', () => EMPTY],
    ['a file whose stream is paused', () => new StreamableFile(Readable.from([Buffer.from(randomUUID())]).pause())],
    ['a file from a stream that stays open for writing', () => new StreamableFile(new Duplex({ read() { this.push(randomUUID()); this.push(null); } }))],
    ['a head with a status text and an object of headers', ({ response }) => void raw(response).writeHead(202, 'Fine', { 'X-Id': randomUUID(), Link: ['<a>', '<b>'] }).end(), ANSWERS],
    ['a head without headers', ({ response }) => void raw(response).writeHead(202, null).end('größer'), ANSWERS],
    ['writes with callbacks', ({ response }) => void raw(response).write('größer', () => raw(response).end(() => {})), ANSWERS],
    ['a buffer that its writer fills again', ({ response }) => { const chunk = Buffer.from('a'); raw(response).write(chunk, () => raw(response).end(chunk.fill('b'))); }, ANSWERS],
    ['a stream that is piped with more to follow', ({ response }) => { const source = Readable.from(['a']); source.pipe(raw(response), { end: false }); source.on('close', () => raw(response).end('b')); }, ANSWERS],
    ['a stream that the handler unpipes', ({ response }) => { const source = new PassThrough(); source.pipe(raw(response)); source.unpipe(); raw(response).end('b'); }, ANSWERS],
    ['an answer in place of a stream that failed before its first byte', ({ response }) => { const source = new PassThrough(); source.pipe(raw(response)); source.on('error', () => raw(response).writeHead(404).end('missing')).destroy(new Error('no file')); }, ANSWERS],
    ['an answer after a head that was refused', ({ response }) => { thrownBy(() => raw(response).writeHead(7)); raw(response).writeHead(202).end('second'); }, ANSWERS],
    ['a body as long as its Content-Length', lengthOf(3), ANSWERS],
    ['a 204 with a Content-Length', lengthOf(9, 204), ANSWERS],
    ['a 304 with a Content-Length', lengthOf(9, 304), ANSWERS],
    ['exactly 64 KiB of headers', withHeaders(65_536), ANSWERS],
    ["the removal of a guard's header", ({ response }) => void response.removeHeader('X-Guard'), { decorators: [guarding((_, response) => response.header('X-Guard', 'g'))] }],
    ["a value that is added to a guard's header", ({ response }) => void response.getHeader('Link').push('<b>'), { decorators: [guarding((_, response) => raw(response).setHeader('Link', ['<a>']))] }],
    ["a body under a guard's type", () => randomUUID(), { decorators: [guarding((_, response) => response.header('Content-Type', 'text/csv; charset=utf-8'))] }],
    ['an error that the handler sends and does not throw', ({ response }) => void response.status(429).send(randomUUID()), ANSWERS],
  ])('a repeat gets %s', async (...[, handler, setup]) => {
    const { post, state } = await serveRoute(platform, handler, setup);
    const [first, repeat] = [await post(), await post()];
    expectReplayOf(first, repeat, ...(first.body.length === 0 ? ['content-length'] : []));
    expect([state.runs, logged]).toEqual([1, []]);
  });

  const failingAfter = (status: number) => {
    const fail = mergeMap(() => Promise.reject(new HttpException('late', status)));
    return { decorators: [UseInterceptors({ intercept: (_context, next) => next.handle().pipe(fail) })] };
  };

  // prettier-ignore
  it.each<[string, string, Handler, RouteSetup?]>([
    ['a 408 after the handler has returned', FAILED, counted, failingAfter(408)],
    ['a 500 that the handler sends itself', PREEMPTED, ({ response }) => void raw(response).writeHead(500).end(), ANSWERS],
    ['a body that is shorter than its Content-Length', BROKEN, lengthOf(4), ANSWERS],
    ['one byte over 64 KiB of headers', TOO_LARGE, withHeaders(65_537), ANSWERS],
    ['a file that is a stream of objects', BROKEN, () => new StreamableFile(Readable.from([{ row: 1 }]))],
    ['a piped stream that fails, and whose response is then ended', BROKEN, ({ response }) => { const source = new PassThrough(); source.pipe(raw(response)); raw(response).write('half', () => source.on('error', () => raw(response).end()).destroy(new Error('no disk'))); }, ANSWERS],
  ])('after %s, the client and the log are told that %s', async (...[, why, handler, setup]) => {
    const { post, state } = await serveRoute(platform, handler, setup);
    await post().catch(() => {});
    expectGoneSince(await post(), why);
    expect(warnings()).toContain(`A request to Payments.pay has run, but ${why}. Its repeats get a 410.`);
    expect(state.runs).toBe(1);
  });

  it('a repeat passes guards, scope and fingerprint, and neither interceptors, pipes nor inner locks', async () => {
    const [steps, { calls }] = [[] as unknown[], testLocks()];
    const step = (name: string) => () => (steps.push(name), name);
    const watch = tap({ subscribe: step('interceptor'), next: (value) => steps.push(value), error: step('error') });
    const filter = { catch: (error, host) => (steps.push(error.code), host.getArgByIndex(1).send()) };
    const { post } = await serveRoute(platform, () => of('first value', 'last value'), {
      options: { scope: step('scope'), fingerprint: step('fingerprint') },
      pipe: { transform: step('pipe') },
      decorators: [
        guarding(step('guard')),
        UseInterceptors({ intercept: (_context, next) => next.handle().pipe(watch) }),
        UseFilters(filter),
        LockedRequest('inner'),
      ],
    });
    const stepsOf = (query = '') => post({}, query).then(() => steps.splice(0));
    const always = ['guard', 'scope', 'fingerprint'];
    expect(await stepsOf()).toEqual([...always, 'interceptor', 'pipe', 'last value']);
    expect([await stepsOf(), await stepsOf('?other')]).toEqual([always, [...always, 'LOCK_MISMATCH']]);
    expect(calls.filter(({ keys }) => keys[0] === 'inner')).toHaveLength(1);
  });

  it('no header of the connection is replayed', async () => {
    const names = ['keep-alive', 'proxy-authorization', 'proxy-connection', 'te', 'trailer', 'upgrade'];
    const headers = { ...Object.fromEntries(names.map((name) => [name, 'x'])), 'transfer-encoding': 'chunked' };
    const handler: Handler = ({ response }) => void raw(response).writeHead(200, headers).end('abc');
    const { post } = await serveRoute(platform, handler, ANSWERS);
    expect((await post()).headers).toMatchObject(headers);
    const repeat = await post();
    expect([repeat.isReplay, Object.keys(headers).filter((name) => name in repeat.headers)]).toEqual([true, []]);
  });

  it.each([
    [399, 1],
    [400, 2],
  ])('a handler that sends a %i and throws has run %i time(s) after a repeat', async (status, runs) => {
    const handler: Handler = ({ response }) => {
      raw(response).writeHead(status).end();
      throw new HttpException('late', 500);
    };
    const { post, state } = await serveRoute(platform, handler, { ...ANSWERS, options: { storeIf: () => false } });
    expect([(await post()).status, (await post()).status, state.runs]).toEqual([status, status, runs]);
  });

  it('a handler that writes after a hang-up never waits for the client, up to the size that is stored', async () => {
    const accepted: boolean[] = [];
    const handler: Handler = ({ response }) => {
      accepted.push(raw(response).writeHead(200).write(Buffer.alloc(MIB)), raw(response).write('x'));
    };
    const { post, hangUp, end } = await serveSlowRoute(platform, handler, ANSWERS);
    await hangUp();
    end.open();
    expectGoneSince(await post(), TOO_LARGE);
    expect(accepted).toEqual([true, false]);
  });

  it('a handler whose client is there is told when to wait for it', async () => {
    const handler: Handler = ({ response }) => void raw(response).end(`${raw(response).write(Buffer.alloc(MIB / 2))}`);
    const { post } = await serveRoute(platform, handler, ANSWERS);
    expect((await post()).body.subarray(MIB / 2).toString()).toBe('false');
  });

  it('a file of over 1 MiB is no longer read when its client leaves', async () => {
    const endless = new Readable({ read: () => void setImmediate(() => endless.push(Buffer.alloc(MIB / 4))) });
    const { post, hangUp } = await serveRoute(platform, () => new StreamableFile(endless));
    await hangUp(() => warnings().length > 0);
    expectGoneSince(await post(), TOO_LARGE);
    await until(() => endless.destroyed);
  });

  it('a file that is shorter than it says is a 410 after a hang-up too', async () => {
    const short = () => new StreamableFile(Readable.from(['abc']), { length: 4 });
    const { post, hangUp, end } = await serveSlowRoute(platform, short);
    await hangUp();
    end.open();
    expectGoneSince(await post(), BROKEN);
  });

  it.each(['', '\xff\x00'])(
    'the file %j keeps its headers, though a hang-up keeps it from being sent',
    async (text) => {
      const handler: Handler = ({ response }) => {
        response.header('Content-Disposition', 'inline').header('X-Receipt', '7');
        return new StreamableFile(Readable.from(text ? [Buffer.from(text, 'latin1')] : []), {
          type: 'text/csv',
          disposition: 'attachment',
        });
      };
      const { post, hangUp, end } = await serveSlowRoute(platform, handler);
      await hangUp();
      end.open();
      const { headers, body } = await post();
      expect(headers).toMatchObject({ 'content-type': 'text/csv', 'content-disposition': 'inline', 'x-receipt': '7' });
      expect(body.toString('latin1')).toBe(text);
    },
  );

  it('a repeat that hangs up while it waits ends as a 499, and never runs', async () => {
    const errors: any[] = [];
    const filter = { catch: (error, host) => (errors.push(error), host.getArgByIndex(1).status(500).send()) };
    const failing = () => Promise.reject(new Error('flaky'));
    const route = await serveSlowRoute(platform, failing, { decorators: [UseFilters(filter)] });
    const first = route.post();
    await route.started();
    await route.hangUp(() => route.state.arrived === 2);
    const left = await until(() => errors[0]);
    route.end.open();
    await first;
    expect([left.getStatus(), left.message, route.state.runs]).toEqual([499, 'The client left.', 1]);
  });

  it.each([
    ['returns', counted, 1],
    ['fails', ({ run }) => (run === 1 ? Promise.reject(new HttpException('flaky', 500)) : {}), 2],
  ])('a waiting repeat that a middleware has answered is left alone when the first %s', async (_, handler, runs) => {
    const { responses, decorators } = noting();
    const { post, end, started, state } = await serveSlowRoute(platform, handler, { decorators });
    const first = post();
    await started();
    const waiting = post();
    await until(() => responses.length === 2);
    raw(responses[1]).writeHead(503).write('Timed ');
    end.open();
    await first;
    expect((await post()).status).toBe(201);
    raw(responses[1]).end('out');
    expect([(await waiting).body.toString(), state.runs, logged]).toEqual(['Timed out', runs, []]);
  });

  it("a handler does not start after a middleware's timeout during a pipe", async () => {
    const [slow, errors, { responses, decorators }] = [gate(), [] as any[], noting()];
    const pipe = { transform: () => slow.opened };
    const watching = { intercept: (_context, next) => next.handle().pipe(tap({ error: (e) => errors.push(e) })) };
    const setup = { pipe, decorators: [...decorators, UseInterceptors(watching), UseFilters({ catch() {} })] };
    const [acquired, { post, state }] = [messagesOn('acquired'), await serveRoute(platform, counted, setup)];
    const first = post();
    await until(() => acquired.length > 0);
    responses[0].status(503).send('Timed out');
    await first;
    slow.open();
    await until(() => errors.length > 0);
    expect([errors[0].message, state.runs]).toEqual([
      '@Idempotent: the request was answered before its handler started.',
      0,
    ]);
  });

  it('a request that a pipe has refused does not keep its key while its error is being sent', async () => {
    const [caught, sent] = [gate(), gate()];
    const filter = { catch: (_, host) => (caught.open(), sent.opened.then(() => host.getArgByIndex(1).send('bad'))) };
    const pipe = { transform: (body) => body.amount ?? Promise.reject(new Error('no amount')) };
    const { post } = await serveRoute(platform, counted, { pipe, decorators: [UseFilters(filter)] });
    const refused = post({ body: '{}' });
    await caught.opened;
    expect((await post()).json).toEqual({ run: 1 });
    sent.open();
    await refused;
  });

  it('the answer to a HEAD is replayed, though it has no body of its Content-Length', async () => {
    const handler: Handler = ({ response }) => void raw(response).writeHead(200, { 'Content-Length': 9 }).end();
    const { post } = await serveRoute(platform, handler, { ...ANSWERS, route: Head('pay') });
    expectReplayOf(await post({ method: 'HEAD' }), await post({ method: 'HEAD' }), 'content-length');
  });

  it('a client is told what is wrong with its key, and to retry only if that can help', async () => {
    const { post } = await serveRoute(platform, counted);
    for (const [key, problem] of [
      [undefined, 'is missing'],
      [['a', 'b'], 'must be sent only once'],
      ['"a";p=1', 'starts with a quote, but is not one quoted string'],
      ['""', 'is empty'],
      ['k'.repeat(256), 'is longer than 255 characters'],
    ]) {
      const { json } = await post({ headers: { 'idempotency-key': key } });
      expect(json.message).toBe(`The Idempotency-Key header ${String(problem)}.`);
    }
    const headers = { 'idempotency-key': 'a, b"', 'access-control-request-headers': 'Idempotency-Key' };
    expect((await post({ headers })).status).toBe(201);
    const mismatch = await post({ headers, body: '{}' });
    expect([mismatch.status, mismatch.headers['retry-after']]).toEqual([422, undefined]);
  });
});

describe('on Fastify', () => {
  const webStream = () => new Blob([randomUUID()]).stream();
  const sending = (make: (reply) => unknown): Handler => {
    return ({ response }) => void response.send(make(response));
  };
  const withHook = (hook) => ({ prepare: (app) => void app.getHttpAdapter().getInstance().addHook('onSend', hook) });

  // prettier-ignore
  it.each<[string, Handler]>([
    ["the web's ReadableStream", sending(webStream)],
    ["the web's Response without a body", sending(() => new Response(null, { status: 202 }))],
    ['a stream of Node', sending(() => Readable.from([randomUUID()]))],
    ['text whose wrong Content-Length Fastify has corrected', sending((reply) => (reply.header('Content-Length', 99), 'abc'))],
    ['a head with a list of pairs', ({ response }) => void response.raw.writeHead(200, [['Link', '<a>'], ['X-Id', randomUUID()], ['link', '<b>'], ['LINK', '<c>']]).end()],
  ])('a repeat gets %s', async (_name, handler) => {
    const { post } = await serveRoute('fastify', handler, ANSWERS);
    expectReplayOf(await post(), await post());
  });

  // prettier-ignore
  it.each<[string, string, (reply) => unknown]>([
    ['a payload that Fastify refuses', FAILED, (reply) => (reply.type('text/csv'), { row: 1 })],
    ['a stream that another reader has locked', FAILED, () => { const stream = webStream(); stream.getReader(); return stream; }],
    ['a Response that has been read', FAILED, () => { const used = new Response('abc'); void used.text(); return used; }],
    ['a header whose name cannot be sent', FAILED, (reply) => (reply.header('bad name', 'x'), 'abc')],
    ['a stream that is shorter than its Content-Length', BROKEN, (reply) => (reply.header('Content-Length', 4), Readable.from(['abc']))],
  ])('after %s, a repeat is told that %s', async (_name, why, make) => {
    const later: Handler = ({ response }) => void setImmediate(() => void response.send(make(response)));
    const { post } = await serveRoute('fastify', later, ANSWERS);
    await post().catch(() => {});
    expectGoneSince(await post(), why);
  });

  it.each([
    ['a buffer', () => Buffer.from([0xff]), true],
    ['nothing', () => {}, false],
  ])('a later hook gets %s both times', async (_name, handler, isBuffer) => {
    const seen: boolean[] = [];
    const hook = async (_request, _reply, payload) => void seen.push(payload && Buffer.isBuffer(payload));
    const { post } = await serveRoute('fastify', sending(handler), { ...ANSWERS, ...withHook(hook) });
    expectReplayOf(await post(), await post());
    expect(seen.map(Boolean)).toEqual([isBuffer, isBuffer]);
  });

  it('a stream of the old kind, which can be neither resumed nor destroyed, is replayed', async () => {
    const old = Object.assign(new Stream(), { readable: true });
    const { post } = await serveRoute(
      'fastify',
      sending(() => old),
      ANSWERS,
    );
    const first = post();
    await until(() => old.listenerCount('data') > 0);
    old.emit('data', randomUUID());
    old.emit('end');
    expectReplayOf(await first, await post());
  });

  it('an app has one hook, however many of its modules use the decorator', async () => {
    @Controller()
    @Idempotent()
    class Refunds {}
    @Module({ controllers: [Refunds] })
    class RefundsModule {}
    const adapter = await adapterFor('fastify');
    const addHook = jest.spyOn(adapter.getInstance(), 'addHook');
    const root = {
      module: class Root {},
      imports: [RedisLockModule.forTesting(), RefundsModule],
      controllers: [Refunds],
    };
    const app = await NestFactory.create(root, adapter, { logger: false, abortOnError: false });
    afterTest(() => app.close());
    await app.init();
    expect(addHook.mock.calls.filter(([name]) => name === 'onSend')).toHaveLength(1);
  });

  it('a file is stored as soon as it has been read, while its own client still waits for it', async () => {
    const [stalled, go] = [gate(), gate()];
    const stalling = async (_request, reply) => {
      if (reply.hasHeader('idempotent-replayed')) return;
      stalled.open();
      await go.opened;
    };
    const { post } = await serveRoute('fastify', () => new StreamableFile(Buffer.from('abc')), withHook(stalling));
    const first = post();
    await stalled.opened;
    const repeat = await post();
    go.open();
    expectReplayOf(await first, repeat);
  });
});

it('a late response is stored if its client stays, or if it comes within 5 s of the hang-up', async () => {
  const [staying, leaving] = [noting(), noting()];
  const stays = await serveRoute('express', () => {}, { ...ANSWERS, decorators: staying.decorators });
  const leaves = await serveRoute('express', () => {}, { ...ANSWERS, decorators: leaving.decorators });
  const first = stays.post();
  await Promise.all([until(() => stays.state.runs), leaves.hangUp()]);
  await sleep(200);
  leaving.responses[0].send('soon');
  await sleep(5000);
  staying.responses[0].send('late');
  expectReplayOf(await first, await stays.post());
  expect((await leaves.post()).body.toString()).toBe('soon');
});

describe("a handler's error", () => {
  const endless = () => Object.defineProperty(new Error('deep'), 'cause', { get: endless });
  const circular = () => ((error) => Object.assign(error, { cause: error, errors: 7 }))(new Error('round'));

  it.each<[string, () => unknown]>([
    ['is undefined', () => undefined],
    ['is its own cause', circular],
    ['has causes without end', endless],
    ['is a loss before any result', () => new LockLostError('k', 'gone')],
    ['only has a field like that of a loss', () => ({ code: 'MINE', hasResult: true })],
  ])('that %s lets a repeat run', async (_name, make) => {
    const filter = { catch: (_error, host) => host.getArgByIndex(1).status(500).send() };
    const { post, state } = await serveRoute('express', () => Promise.reject(make()), {
      decorators: [UseFilters(filter)],
    });
    expect([(await post()).status, (await post()).status, state.runs]).toEqual([500, 500, 2]);
  });

  it('is stored with a warning if storeIf gives no boolean', async () => {
    const failing = () => Promise.reject(new HttpException('no', 502));
    const { post } = await serveRoute('express', failing, { options: { storeIf: () => 0 as any } });
    expectReplayOf(await post(), await post());
    expect(warnings()).toEqual([
      '@Idempotent stores a 502, since "storeIf" failed: TypeError: it must return true or false, not number',
    ]);
  });
});

describe('a request whose lock is lost', () => {
  /** The clock jumps past any lease, as it does for a process that was suspended. */
  function outlastLease(): void {
    const now = performance.now.bind(performance);
    const clock = jest.spyOn(performance, 'now').mockImplementation(() => now() + 3_600_000);
    afterTest(() => clock.mockRestore());
  }

  it('before its handler has started does not start it, and leaves the key unused', async () => {
    const locks = testLocks();
    const { post } = await serveRoute('express', counted);
    locks.failNext('lost');
    expect([(await post()).json.code, (await post()).json]).toEqual(['LOCK_LOST', { run: 1 }]);
  });

  it.each([
    [{ wait: 30_000, lease: 20_000 }, 30_000],
    [{ wait: 0, lease: 20_000 }, 20_000],
    [{ wait: 0, lease: 8000 }, 10_000],
  ])('with %j tries for %i ms to store its response, and warns of nothing if it can', async (options, wait) => {
    const { calls } = testLocks();
    const handler = () => (outlastLease(), thrownBy(assertLocksHeld).code);
    const { post } = await serveRoute('express', handler, { options });
    const first = await post();
    await until(() => calls[1]?.outcome === 'acquired');
    expectReplayOf(first, await post());
    expect(calls.map((call) => call.options)).toMatchObject([options, { wait }, options]);
    expect([first.body.toString(), warnings()]).toEqual(['LOCK_LOST', []]);
  });

  it('says so if a repeat has run meanwhile', async () => {
    const [{ calls }, end] = [testLocks(), gate()];
    const handler: Handler = ({ run }) => (run > 1 ? {} : (outlastLease(), end.opened));
    const { post, state } = await serveRoute('express', handler);
    const first = post();
    await until(() => state.runs);
    await post();
    end.open();
    await first;
    expect(await until(() => warnings()[0])).toBe(
      `A request to Payments.pay lost "${calls[0].keys[0]}", and a repeat has run the handler too.`,
    );
  });

  it('says why if it cannot store its response', async () => {
    const { calls, failNext } = testLocks();
    const { post } = await serveRoute('express', () => (outlastLease(), failNext('busy')));
    await post();
    expect(await until(() => warnings()[0])).toBe(
      `A request to Payments.pay lost "${calls[0].keys[0]}", and its response is not stored, so a repeat may run: ` +
        'LockBusyError: The lock is busy. Try again later.',
    );
  });
});

describe('the identity of a request', () => {
  const asUser = (user) => ({ decorators: [guarding((request) => (request.user = user))] });
  const BAD_SCOPE = '@Idempotent: "scope" must return a number or a string that is not empty, and cannot be async.';
  const UNPARSED = 'This route needs its own "fingerprint", since its body is not parsed yet.';
  const withBody = (body) => ({ decorators: [guarding((request) => (request.body = body))] });
  const csv = { 'content-type': 'text/csv' };

  // prettier-ignore
  it.each<[string, RouteSetup, object, string]>([
    ['no user', asUser(null), {}, `@Idempotent keeps the keys of users apart, but this request has neither "user.id" nor "user.sub". Set one in a guard, or give the option "scope". A public route writes scope: () => 'public'.`],
    ['an empty binary scope', { options: { scope: () => Buffer.alloc(0) as any } }, {}, BAD_SCOPE],
    ['a fingerprint that is a number', { options: { fingerprint: () => 7 as any } }, {}, '@Idempotent: "fingerprint" must return a string, not number.'],
    ['a form', withBody({ a: 1 }), { 'content-type': 'Multipart/Mixed' }, 'This route needs its own "fingerprint", since its body is a multipart form.'],
    ['an unread body in chunks', {}, { ...csv, 'transfer-encoding': 'chunked' }, UNPARSED],
    ['an unread body that Express 4 gives as {}', withBody({}), csv, UNPARSED],
    ['a body that is a stream', withBody(new PassThrough()), {}, UNPARSED],
  ])('cannot be told with %s', async (_name, setup, headers: any, message) => {
    const { post } = await serveRoute('express', counted, setup);
    expect((await post({ headers })).json.message).toBe(message);
  });

  // prettier-ignore
  it.each<[string, RouteSetup, object]>([
    ['the user 0', asUser({ id: 0 }), {}],
    ['a bigint in the body', withBody({ amount: 5n }), { headers: csv }],
    ['a body that a guard has made into text', withBody(''), { headers: csv }],
    ['no body, and no type', {}, { body: '', headers: { 'content-type': undefined } }],
    ['a type that only mentions forms', {}, { headers: { 'content-type': 'application/json; was="multipart/mixed"' } }],
  ])('can be told with %s', async (_name, setup, sending) => {
    const { post } = await serveRoute('express', counted, setup);
    expectReplayOf(await post(sending), await post(sending));
  });

  it('has the URL that the client sent, though a middleware rewrites it', async () => {
    const prepare = (app) => app.use((request, _response, next) => ((request.url = '/pay'), next()));
    const { post } = await serveRoute('express', counted, { prepare });
    expect([(await post({}, '/1')).status, (await post({}, '/2')).status]).toEqual([201, 422]);
  });

  // Other releases compare this digest. If the text changes, repeats become a 422 after a deploy.
  it.each<[object, any, string]>([
    [{}, [VERSION_NEUTRAL, '2'], '[],null,["Symbol(VERSION_NEUTRAL)","2"]'],
    [{ version: '1' }, '2', '[],null,["2"]'],
    [{ host: /^127\./ }, undefined, '["/^127\\\\./"],{},[]'],
  ])(
    'is stored for 24 hours, in a fixed form, for the controller %p and the version %p',
    async (given, version, routing) => {
      @Controller(given)
      class Payments {
        @Post('pay')
        @((version ? Version(version) : () => {}) as MethodDecorator)
        @Idempotent(PUBLIC)
        pay() {}
      }
      const [prefix, client] = [`${randomUUID()}:`, connect(redis.url)];
      const { url } = await bootHttpApp(
        { connection: redis.url, prefix },
        { controllers: [Payments] },
        'express',
        (app) => (version ? app.enableVersioning({ type: VersioningType.HEADER, header: 'x-version' }) : undefined),
      );
      await send(`${url}/pay`, { body: '{"b":1,"c":2,"a":3}', headers: { 'x-version': '2' } });
      const name = await until(async () => (await client.keys(`${prefix}*result*`))[0]);
      const record = await client.get(name);
      expect(Math.round((await client.ttl(name)) / 3600)).toBe(24);
      const text = `["POST","/pay",{"a":3,"b":1,"c":2},${routing}]`;
      expect(record).toContain(createHash('sha256').update(text, 'utf16le').digest('base64url'));
    },
  );
});

describe('the handler of a route', () => {
  it('may call itself, and a pipe may call that of another route, without counting as a start', async () => {
    const pipe = { transform: () => Shop.prototype.quote() };
    @Controller()
    @Idempotent(PUBLIC)
    class Shop {
      @Post('quote')
      quote() {
        return 2;
      }

      @Post('pay')
      pay(@Body(pipe) parts: number) {
        return parts > 0 ? `${this.pay(parts - 1)}.` : randomUUID();
      }
    }
    const { url } = await boot({ controllers: [Shop] });
    const first = await send(`${url}/pay`);
    expectReplayOf(first, await send(`${url}/pay`));
    expect(first.body.toString()).toMatch(/^[\w-]{36}\.\.$/);
  });

  it('is not started again by an interceptor after it has returned', async () => {
    const twice = { intercept: (_context, next) => concat(next.handle(), next.handle()) };
    const { post, state } = await serveRoute('express', counted, { decorators: [UseInterceptors(twice)] });
    const message = '@Idempotent: an interceptor has called the handler again, although it had not failed.';
    expect([(await post()).json.message, state.runs]).toEqual([message, 1]);
    expect(logged[0].text).toContain(message);
  });

  it('is refused if the constructor of a request-scoped controller has replaced it', async () => {
    @Controller({ scope: Scope.REQUEST })
    @Idempotent(PUBLIC)
    class Payments {
      constructor() {
        this.pay = this.pay.bind(this);
      }

      @Post()
      pay() {}
    }
    const { url } = await boot({ controllers: [Payments] });
    expect((await send(url)).json.message).toBe(
      '@Idempotent cannot follow Payments.bound pay, because a constructor has replaced it.',
    );
  });

  it('is wrapped once, however many modules and apps have it, and a test can still spy on it', async () => {
    class Base {
      @Post()
      @Idempotent(PUBLIC)
      pay() {}
    }
    @Controller('a')
    class Payments extends Base {}
    @Controller('b')
    class Refunds extends Base {}
    @Module({ controllers: [Refunds] })
    class RefundsModule {}
    const metadata = { controllers: [Payments], imports: [RefundsModule] };
    await bootApp(RedisLockModule.forTesting(), metadata);
    const wrapped = Object.getOwnPropertyDescriptor(Payments.prototype, 'pay');
    const { app, url } = await boot(metadata);
    expect(Object.getOwnPropertyDescriptor(Payments.prototype, 'pay')).toEqual(wrapped);
    expect(wrapped).toMatchObject({ writable: true, configurable: true });
    expect(app.get(ApplicationConfig).getGlobalInterceptors()).toHaveLength(1);
    expectReplayOf(await send(`${url}/b`), await send(`${url}/b`));
  });

  it('is refused on another transport, where the other handlers of its controller work', async () => {
    @Controller()
    class Hybrid {
      @Post()
      @Idempotent()
      pay() {}

      ping() {
        return 'pong';
      }
    }
    const { app } = await boot({ controllers: [Hybrid], providers: [Hybrid] });
    const [creator, hybrid] = [app.get(ExternalContextCreator), app.get<any>(Hybrid)];
    const unset = [undefined, undefined, undefined, undefined] as const;
    const call = (name) => creator.create(hybrid, hybrid[name], name, ...unset, { interceptors: true }, 'rpc')({});
    const message = '@Idempotent replays HTTP responses, and Hybrid.pay was called over rpc. Use "once" there.';
    expect([await call('ping'), (await rejection(call('pay'))).message]).toEqual(['pong', message]);
    expect(logged).toEqual([{ level: 'error', text: expect.stringContaining(message) }]);
  });
});

it.each(['{"version":1,"gone":"a-new-reason"}', '{"version":2}', 'null'])(
  'a repeat is told that the stored response %s is of another release',
  async (value) => {
    const [client, prefix] = [connect(redis.url), `${randomUUID()}:`];
    const { post } = await serveRoute('express', counted, { locks: { connection: redis.url, prefix } });
    await post();
    const name = await until(async () => (await client.keys(`${prefix}*result*`))[0]);
    await client.set(name, (await client.get(name))!.replace(/\{.*/, value));
    expectGoneSince(await post(), 'its response is stored in a format that this release does not know');
  },
);

it('a first request takes four round trips', async () => {
  const [client, stored] = [connect(redis.url), messagesOn('once')];
  const locks = { connection: redis.url, prefix: `${randomUUID()}:` };
  const { post } = await serveRoute('express', counted, { locks, options: { lease: '1h' } });
  // The first of all also loads the scripts.
  await post({ headers: { 'idempotency-key': 'warm-up' } });
  await until(() => stored.length === 1);
  const monitor = await client.monitor();
  afterTest(() => monitor.disconnect());
  const sent: string[] = [];
  monitor.on('monitor', (_time, [command], source) => source !== 'lua' && sent.push(command.toLowerCase()));
  await post();
  await until(() => stored.length === 2);
  await client.echo('end');
  await until(() => sent.includes('echo'));
  expect(sent.filter((command) => !['echo', 'ping'].includes(command))).toHaveLength(4);
});
