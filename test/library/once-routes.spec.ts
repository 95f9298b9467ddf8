import { describe, expect, it } from '@jest/globals';
import {
  Body,
  Controller,
  ForbiddenException,
  Post,
  RequestTimeoutException,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { LockedRequest, RedisLockModule } from 'nestjs-locked';
import { from, map, mergeMap, race } from 'rxjs';
import { bootHttpApp, PLATFORMS } from '../support/apps.js';
import { gate, until, untilFree } from '../support/waiting.js';

describe.each(PLATFORMS)('a route with once on %s', (platform) => {
  async function serve() {
    const seen: string[] = [];
    const [end, timeout] = [gate(), gate()];
    const login = {
      canActivate(context) {
        const request = context.switchToHttp().getRequest();
        request.user = JSON.parse(request.headers['x-user'] ?? 'null');
        return seen.push('guard') > 0;
      },
    };
    const pipe = { transform: (body) => (seen.push('pipe'), body) };
    const wrap = { intercept: (_context, next) => next.handle().pipe(map((data) => ({ data }))) };
    const timedOut = from(timeout.opened).pipe(mergeMap(() => Promise.reject(new RequestTimeoutException())));
    const impatient = {
      intercept: (context, next) =>
        context.switchToHttp().getRequest().headers['x-hurry'] ? race(next.handle(), timedOut) : next.handle(),
    };

    @Controller()
    @UseGuards(login)
    class Orders {
      @Post('order')
      @UseInterceptors(wrap)
      @LockedRequest('k', { once: true })
      order(@Body(pipe) _body: object) {
        return seen.push('handler');
      }

      @Post('slow')
      @UseInterceptors(impatient)
      @LockedRequest('k', { once: true })
      async slow() {
        seen.push('handler');
        await end.opened;
        return { late: true };
      }

      @Post('declined')
      @LockedRequest('k', { once: true })
      async declined() {
        seen.push('handler');
        await end.opened;
        throw new ForbiddenException();
      }

      @Post('own')
      @LockedRequest('k', (context) => ({ once: { fingerprint: () => context.getHandler().name } }))
      own() {
        return { run: seen.push('handler') };
      }
    }
    const { url, locks } = await bootHttpApp(RedisLockModule.forTesting(), { controllers: [Orders] }, platform);
    async function post(path: string, body = '{}', headers = {}) {
      const request = { method: 'POST', body, headers: { 'content-type': 'application/json', ...headers } };
      const response = await fetch(`${url}/${path}`, request);
      return [response.status, response.headers.get('idempotent-replayed'), await response.json()];
    }
    return { post, locks, seen, end, timeout };
  }

  it('replaces only the handler, whatever the order of the fields', async () => {
    const { post, seen } = await serve();
    expect(await post('order', '{"a":1,"b":2}')).toEqual([201, null, { data: 3 }]);
    expect(await post('order', '{"b":2,"a":1}')).toEqual([201, 'true', { data: 3 }]);
    expect(seen).toEqual(['guard', 'pipe', 'handler', 'guard', 'pipe']);
  });

  it('tells requests apart by URL, body and user', async () => {
    const { post } = await serve();
    const ann = { 'x-user': '{"sub":"ann"}' };
    await post('order', '{}', ann);
    const others = [post('order?x=1', '{}', ann), post('order', '{"a":1}', ann), post('order')];
    expect((await Promise.all(others)).map(([status]) => status)).toEqual([422, 422, 422]);
    expect((await post('order', '{}', ann))[1]).toBe('true');
  });

  it('stores what the handler returns after a timeout has answered', async () => {
    const { post, locks, seen, end, timeout } = await serve();
    const first = post('slow', '{}', { 'x-hurry': 'yes' });
    await until(() => seen.includes('handler'));
    timeout.open();
    expect((await first)[0]).toBe(408);
    end.open();
    await untilFree(locks, 'k');
    expect(await post('slow')).toEqual([201, 'true', { late: true }]);
  });

  it("gives the handler's error to a request that waited, and runs again for a later one", async () => {
    const { post, seen, end } = await serve();
    const both = Promise.all([post('declined'), post('declined')]);
    await until(() => seen.length === 3);
    end.open();
    expect((await both).map((answer) => answer.slice(0, 2))).toEqual(Array(2).fill([403, null]));
    await post('declined');
    expect(seen.filter((step) => step === 'handler')).toHaveLength(2);
  });

  it('needs its own fingerprint for a user without an id, or a body that is not parsed', async () => {
    const { post, seen } = await serve();
    const nameless = { 'x-user': '{"email":"a@example.test"}' };
    const refused = [await post('order', '{}', nameless)];
    // Fastify turns such a body away by itself.
    if (platform === 'express') refused.push(await post('order', 'bytes', { 'content-type': 'image/png' }));
    if (platform === 'express') refused.push(await post('order', '--b--', { 'content-type': 'multipart/form-data' }));
    for (const [, , body] of refused) expect(body).toMatchObject({ message: expect.stringContaining('fingerprint') });
    expect(seen).not.toContain('handler');
    const [, , answer] = await post('own', '{}', nameless);
    expect(await post('own', '{"a":1}', nameless)).toEqual([201, 'true', answer]);
  });

  it('answers 400 to a body that is too deep to compare', async () => {
    const { post } = await serve();
    expect((await post('order', '['.repeat(40_000) + ']'.repeat(40_000)))[0]).toBe(400);
  });
});
