import { randomBytes, randomUUID } from 'node:crypto';
import { Readable } from 'node:stream';
import { describe, expect, it } from '@jest/globals';
import { Header, HttpCode, HttpException, Redirect, StreamableFile, UseFilters, UseGuards } from '@nestjs/common';
import { APP_INTERCEPTOR } from '@nestjs/core';
import { map, of } from 'rxjs';
import { logged, PLATFORMS } from '../../support/apps.js';
import { expectGone, expectReplayOf } from '../../support/http-client.js';
import { type Handler, type RouteSetup, serveRoute } from './route.js';

const MIB = 1024 * 1024;
const raw = (response) => response.raw ?? response;
const fail = (status: number) => Promise.reject(new HttpException({ id: randomUUID() }, status));

class Receipt {
  id = randomUUID();
  toJSON() {
    return { receipt: this.id };
  }
}
const envelope = { intercept: (_context, next) => next.handle().pipe(map((data) => ({ data, at: randomUUID() }))) };
const declining = { catch: (_error, host) => host.getArgByIndex(1).status(402).send({ declined: randomUUID() }) };

const KINDS: [name: string, status: number, handler: Handler, setup?: RouteSetup][] = [
  ['an instance of a class', 201, () => new Receipt()],
  ['text', 201, () => `größer ${randomUUID()} 💳`],
  ['nothing', 201, () => {}],
  ['a 204', 204, () => 'dropped', { decorators: [HttpCode(204)] }],
  ['an Observable', 201, () => of(1, { id: randomUUID() })],
  ['a computed status and Location', 202, ({ response }) => void response.status(202).header('Location', randomUUID())],
  ['a header with two values', 201, ({ response }) => void response.header('Link', ['<a>', randomUUID()])],
  ['a removed header', 201, ({ response }) => void response.removeHeader('X-Powered-By')],
  ['a computed @Header()', 201, () => 'ok', { decorators: [Header('X-Receipt', () => randomUUID())] }],
  ['a global envelope', 201, () => 1, { providers: [{ provide: APP_INTERCEPTOR, useValue: envelope }] }],
  ['a declined card', 402, () => fail(402)],
  ["a filter's answer", 402, () => Promise.reject(new Error('no')), { decorators: [UseFilters(declining)] }],
  ['a redirect', 303, () => ({ url: `/${randomUUID()}` }), { decorators: [Redirect('/', 303)] }],
  ['a file', 201, () => new StreamableFile(randomBytes(999), { type: 'image/png', disposition: 'attachment' })],
  ['a streamed file', 201, () => new StreamableFile(Readable.from([randomBytes(99_999), randomUUID()]))],
  ['an empty file', 201, () => new StreamableFile(Readable.from([]))],
  ['a file of exactly 1 MiB', 201, () => new StreamableFile(randomBytes(MIB))],
  ['@Res()', 200, ({ response }) => void response.status(200).send({ id: randomUUID() }), { answers: true }],
  [
    '@Res() that answers after its handler has returned',
    201,
    ({ response }) => void setImmediate(() => void response.send(randomUUID())),
    { answers: true },
  ],
  [
    'writes to the raw response, without a type',
    207,
    ({ response }) => {
      raw(response).writeHead(207, ['X-Part', 'a', 'X-Id', randomUUID()]).write('00ff', 'hex');
      raw(response).end(randomBytes(9));
    },
    { answers: true },
  ],
  [
    'a stream that is piped to the raw response',
    201,
    ({ response }) => void Readable.from([randomBytes(99_999), 'end']).pipe(raw(response)),
    { answers: true },
  ],
];

describe.each(PLATFORMS)('what an idempotent route replays on %s', (platform) => {
  it.each(KINDS)('%s', async (...[, status, handler, setup]) => {
    const { post, state } = await serveRoute(platform, handler, setup);
    const first = await post();
    expectReplayOf(first, await post());
    expect([first.status, state.runs, logged]).toEqual([status, 1, []]);
  });

  it.each([
    ['text', () => 'x'.repeat(MIB + 1), MIB + 1],
    ['a stream', () => new StreamableFile(Readable.from(Array(48).fill(Buffer.alloc(MIB / 16)))), 3 * MIB],
  ])('sends %s of over 1 MiB whole, and then answers 410', async (_name, handler, size) => {
    const { post, state } = await serveRoute(platform, handler);
    expect((await post()).body.length).toBe(size);
    expectGone(await post());
    expect([state.runs, logged]).toEqual([1, [{ level: 'warn', text: expect.stringContaining('too large') }]]);
  });

  it.each([
    [60_000, 201],
    [66_000, 410],
  ])('answers the repeat of a response with %i bytes of headers with %i', async (size, status) => {
    const { post, state } = await serveRoute(
      platform,
      ({ response }) => void response.header('X-Big', 'x'.repeat(size)),
    );
    expect((await post()).headers['x-big']).toHaveLength(size);
    expect([(await post()).status, state.runs]).toEqual([status, 1]);
  });

  it('gives no replay to a user who has lost access', async () => {
    const guard = { hasAccess: true, canActivate: () => guard.hasAccess };
    const { post } = await serveRoute(platform, () => 'private', { decorators: [UseGuards(guard)] });
    expect((await post()).status).toBe(201);
    guard.hasAccess = false;
    expect(await post()).toMatchObject({ status: 403, isReplay: false });
  });

  it("leaves out cookies, headers of the connection and omitted ones, and keeps a guard's own", async () => {
    const tracing = {
      canActivate: (context) => !!context.getArgByIndex(1).header('X-Guard', context.getArgByIndex(0).headers['x-n']),
    };
    const handler: Handler = ({ response }) => {
      response.header('Set-Cookie', 'session=secret').header('X-Trace', 't').header('X-Kept', 'k');
      response.header('Connection', 'close, X-Hop').header('X-Hop', 'h').header('Proxy-Authenticate', 'Basic');
    };
    const setup = { decorators: [UseGuards(tracing)], options: { omitHeaders: ['X-TRACE'] } };
    const { post } = await serveRoute(platform, handler, setup);
    await post({ headers: { 'x-n': '1' } });
    const { headers } = await post({ headers: { 'x-n': '2' } });
    expect(headers).toMatchObject({ 'x-guard': '2', 'x-kept': 'k', connection: 'close' });
    expect(['set-cookie', 'x-trace', 'x-hop', 'proxy-authenticate'].filter((name) => name in headers)).toEqual([]);
  });

  it('stores an error below 500, unless it says to try again', async () => {
    const { post } = await serveRoute(platform, ({ request }) => fail(Number(request.query.status)));
    const stored: number[] = [];
    for (const status of [400, 402, 404, 408, 409, 410, 422, 425, 429, 500, 503]) {
      const ask = () => post({ headers: { 'idempotency-key': status } }, `?status=${status}`);
      const [first, repeat] = [await ask(), await ask()];
      expect([repeat.status, repeat.json.id === first.json.id]).toEqual([status, repeat.isReplay]);
      if (repeat.isReplay) stored.push(status);
    }
    expect(stored).toEqual([400, 402, 404, 410, 422]);
  });

  it.each([
    [502, (status) => status === 502, true, 0],
    [402, () => false, false, 0],
    [502, () => JSON.parse('{'), true, 1],
    [502, async () => false, true, 1],
  ])('asks storeIf about a %i: %s', async (status, storeIf: any, isReplay, warnings) => {
    const { post } = await serveRoute(platform, () => fail(status), { options: { storeIf } });
    await post();
    expect(await post()).toMatchObject({ status, isReplay });
    expect(logged).toHaveLength(warnings);
  });

  it('does not ask storeIf about a handler that returned', async () => {
    const { post } = await serveRoute(platform, () => randomUUID(), { options: { storeIf: () => false } });
    expectReplayOf(await post(), await post());
  });
});

describe('on Fastify', () => {
  it('runs a later onSend hook once for each response, and gives it a string both times', async () => {
    const sign = async (_request, _reply, payload) => `${typeof payload}:${payload}`;
    const prepare = (app) => void app.getHttpAdapter().getInstance().addHook('onSend', sign);
    const { post } = await serveRoute('fastify', ({ run }) => ({ run }), { prepare });
    const first = await post();
    expectReplayOf(first, await post());
    expect(first.body.toString()).toBe('string:{"run":1}');
  });

  it("replays the web's Response", async () => {
    const made = () => new Response(randomUUID(), { status: 202, headers: { 'x-id': randomUUID() } });
    const { post } = await serveRoute('fastify', ({ response }) => void response.send(made()), { answers: true });
    const first = await post();
    expectReplayOf(first, await post());
    expect([first.status, first.body.length]).toEqual([202, 36]);
  });
});
