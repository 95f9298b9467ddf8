import { randomUUID } from 'node:crypto';
import { describe, expect, it, jest } from '@jest/globals';
import { All, Controller, Delete, Get, Injectable, Post, Scope, Sse, UseGuards, VersioningType } from '@nestjs/common';
import { ApplicationConfig } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import { Idempotent, LockedRequest, LockService, LockUsageError, RedisLockModule } from 'nestjs-locked';
import { useTestLocks } from 'nestjs-locked/testing';
import { adapterFor, afterTest, bootHttpApp, PLATFORMS } from '../../support/apps.js';
import { expectReplayOf, send } from '../../support/http-client.js';
import { gate, rejection } from '../../support/waiting.js';
import { login, serveRoute } from './route.js';

@Controller()
@UseGuards(login)
class Payments {
  @Post('pay')
  @Idempotent()
  pay() {
    return { id: randomUUID() };
  }
}

describe.each(PLATFORMS)('@Idempotent on %s', (platform) => {
  it('covers a request-scoped controller and what it inherits, but for GET, HEAD and OPTIONS', async () => {
    class Base {
      @Delete('inherited')
      inherited() {
        return randomUUID();
      }
    }
    @Controller({ scope: Scope.REQUEST })
    @Idempotent({ scope: () => 'public', fingerprint: 'any' })
    class Orders extends Base {
      @All('all')
      all() {
        return randomUUID();
      }

      @Post('own')
      @Idempotent({ required: false })
      own() {}
    }
    const { url } = await bootHttpApp(RedisLockModule.forTesting(), { controllers: [Orders] }, platform);
    const ask = (method: string, path: string, key?: string) =>
      send(`${url}/${path}`, { method, headers: { 'idempotency-key': key, 'content-type': undefined }, body: '' });

    for (const method of ['GET', 'HEAD', 'OPTIONS']) expect((await ask(method, 'all')).status).toBe(200);
    expectReplayOf(await ask('DELETE', 'inherited', 'a'), await ask('DELETE', 'inherited', 'a'));
    expectReplayOf(await ask('PUT', 'all', 'b'), await ask('PUT', 'all', 'b'));
    expect([(await ask('PATCH', 'all', 'b')).status, (await ask('POST', 'own')).status]).toEqual([422, 201]);
  });

  it("applies to a GET if it is the route's own", async () => {
    @Controller()
    class Links {
      @Get('new')
      @Idempotent({ scope: () => 'public' })
      create() {
        return randomUUID();
      }
    }
    const { url } = await bootHttpApp(RedisLockModule.forTesting(), { controllers: [Links] }, platform);
    const ask = () => send(`${url}/new`, { method: 'GET', headers: { 'content-type': undefined }, body: '' });
    expectReplayOf(await ask(), await ask());
  });

  it('works in a testing module under useTestLocks, without the lock module', async () => {
    using locks = useTestLocks();
    const module = await Test.createTestingModule({ controllers: [Payments] }).compile();
    const adapter = await adapterFor(platform);
    // In a testing module, this hook comes before the library's.
    if (platform === 'fastify') adapter.getInstance().addHook('onSend', async (_request, _reply, body) => `${body} `);
    const app = module.createNestApplication(adapter, { logger: false });
    afterTest(() => app.close());
    await app.listen(0, '127.0.0.1');
    const url = `${await app.getUrl()}/pay`;

    locks.failNext('unavailable');
    expect((await send(url)).status).toBe(503);
    expectReplayOf(await send(url), await send(url));
    expect(locks.calls.map(({ outcome }) => outcome)).toEqual(['unavailable', 'acquired', 'replayed']);
    expect(locks.calls[0]).toMatchObject({
      keys: [expect.stringMatching(/^response:[\w-]{43}$/)],
      options: { name: 'Payments.pay' },
    });
  });
});

describe('an app', () => {
  async function gains(controllers) {
    const adapter = await adapterFor('fastify');
    const addHook = jest.spyOn(adapter.getInstance(), 'addHook');
    const module = await Test.createTestingModule({ imports: [RedisLockModule.forTesting()], controllers }).compile();
    const app = await module.createNestApplication(adapter).init();
    afterTest(() => app.close());
    const hooks = addHook.mock.calls.filter(([name]) => name === 'onSend');
    return { interceptors: app.get(ApplicationConfig).getGlobalInterceptors().length, hooks: hooks.length };
  }

  it('never gives the response of one version, host or tenant to a request for another', async () => {
    const variants = [
      { version: '1' },
      { version: '2' },
      { host: 'a.test' },
      { host: 'b.test' },
      { host: ':t.c.test' },
    ];
    const controllers = variants.map((variant) => {
      @Controller(variant)
      class Variant extends Payments {}
      return Variant;
    });
    const { url } = await bootHttpApp(RedisLockModule.forTesting(), { controllers }, 'express', (app) =>
      app.enableVersioning({ type: VersioningType.HEADER, header: 'x-version' }),
    );
    const pairs = [
      [{ 'x-version': '1' }, { 'x-version': '2' }],
      [{ host: 'a.test' }, { host: 'b.test' }],
      [{ host: 'acme.c.test' }, { host: 'globex.c.test' }],
    ];
    for (const [key, [one, other]] of pairs.entries()) {
      const ask = (headers) => send(`${url}/pay`, { headers: { ...headers, 'idempotency-key': key } });
      expectReplayOf(await ask(one), await ask(one));
      expect((await ask(other)).status).toBe(422);
    }
  });

  it('gains an interceptor and a hook only if it uses the decorator', async () => {
    @Controller()
    class Plain {
      @Post()
      @LockedRequest('k')
      plain() {}
    }
    expect(await gains([Plain])).toEqual({ interceptors: 0, hooks: 0 });
    expect(await gains([Plain, Payments])).toEqual({ interceptors: 1, hooks: 1 });
  });

  it('stores a response at once, although a holdLocks scope around the request stays open and then fails', async () => {
    const end = gate();
    const prepare = (app) =>
      app.use((_request, _response, next) => {
        const failLater = () => (next(), end.opened.then(() => Promise.reject(new Error('The scope failed.'))));
        void rejection(app.get(LockService).holdLocks(failLater));
      });
    const { post } = await serveRoute('express', () => randomUUID(), { prepare });
    const first = await post();
    expectReplayOf(first, await post());
    end.open();
    expectReplayOf(first, await post());
  });
});

describe('@Idempotent refuses', () => {
  it.each([
    [{ once: true }, 'has no option "once"'],
    [{ header: 'Bad Header' }, '"header" must be the name of a header'],
    [{ omitHeaders: 'x-trace' }, '"omitHeaders" must be an array'],
    [{ scope: 'public' }, '"scope" must be a function'],
    [{ keepFor: '1M' }, '"keepFor" must be'],
    [null, 'must be an object'],
  ])('the options %j', (options: any, message) => {
    expect(() => Idempotent(options)).toThrow(message);
  });

  it('to be there twice', () => {
    class Twice {}
    Idempotent()(Twice);
    expect(() => Idempotent()(Twice)).toThrow('@Idempotent on Twice is there twice.');
  });

  it.each([
    ['an event stream', [Sse()], 'controllers', 'a stream of events'],
    ['a route with once', [Post(), LockedRequest('k', { once: true })], 'controllers', 'takes the place of "once"'],
    ['a method that is no route', [], 'controllers', 'it replays HTTP responses'],
    ['a method of a provider', [Get()], 'providers', 'it replays HTTP responses'],
  ])('%s as the app boots', async (_name, decorators: any[], kind, message) => {
    class Wrong {
      method() {}
    }
    const descriptor = Object.getOwnPropertyDescriptor(Wrong.prototype, 'method');
    Reflect.decorate([Idempotent(), ...decorators], Wrong.prototype, 'method', descriptor);
    (kind === 'controllers' ? Controller() : Injectable())(Wrong);
    const error = await rejection(bootHttpApp(RedisLockModule.forTesting(), { [kind]: [Wrong] }));
    expect(error).toBeInstanceOf(LockUsageError);
    expect(error.message).toMatch(new RegExp(`^@Idempotent on Wrong.method: .*${message}`));
  });
});
