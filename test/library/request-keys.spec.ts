import { describe, expect, it } from '@jest/globals';
import { Body, Controller, Get, Param, ParseIntPipe, Post, UseGuards } from '@nestjs/common';
import { currentLock, LockedRequest, LockError } from 'nestjs-locked';
import { bootHttpApp, logged, PLATFORMS, useRedis } from '../support/apps.js';
import { hold } from '../support/waiting.js';
import { Section, together } from './probes.js';

const redis = useRedis();

const signIn = {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    request.user = { id: 'u7' };
    return request.query.deny === undefined;
  },
};

// prettier-ignore
@Controller()
class Keys {
  @Post('params/:id') @LockedRequest('k:<params.id>') params(@Param('id', ParseIntPipe) id: number) { return `${currentLock().key} ${id}`; }
  @LockedRequest('k:<query.x>') @Post('query') query() { return currentLock().key; }
  @Post('body') @LockedRequest('k:<body.a.b>') body() { return currentLock().key; }
  @Post('headers') @LockedRequest('k:<headers.idempotency-key>') headers() { return currentLock().key; }
  @Post('capitals') @LockedRequest('k:<headers.Idempotency-Key>') capitals() { return currentLock().key; }
  @Post('user') @UseGuards(signIn) @LockedRequest('k:<user.id>') user() { return currentLock().key; }
  @Post('function') @LockedRequest((context) => [context.getHandler().name, 'b']) computed() { return currentLock().key + currentLock('b').key; }
  @Post('several') @LockedRequest(['k:<body.to>', 'k:<body.from>']) several(@Body('from') from: string) { return currentLock().key + currentLock(`k:${from}`).key; }
}

class Inherited {
  @Get('inherited')
  inherited() {
    return currentLock().key;
  }
}

@Controller('carts/:id')
@LockedRequest('cart:<params.id>', { wait: 0 })
class Carts extends Inherited {
  @Get()
  read() {
    return this.helper();
  }

  @Get('own')
  @LockedRequest('own:<params.id>')
  own() {
    return currentLock().key;
  }

  @Get('skip')
  @LockedRequest('cart:<params.id>', { wait: 0, onBusy: 'skip' })
  skip() {
    return 'ran';
  }

  @Get('fallback')
  @LockedRequest('cart:<params.id>', { wait: 0, onBusy: (error, context) => `${error.code} ${context.getType()}` })
  fallback() {
    return 'ran';
  }

  /** Not a route, so it must stay synchronous. */
  helper() {
    return `${currentLock().key}`;
  }
}

describe.each(PLATFORMS)('@LockedRequest on %s', (platform) => {
  async function boot(controllers: any[] = [Keys, Carts]) {
    const { url, locks, app } = await bootHttpApp({ connection: redis.url }, { controllers }, platform);
    const headers = { 'content-type': 'application/json' };
    const post = (path, body = {}, extra = {}) =>
      fetch(url + path, { method: 'POST', body: JSON.stringify(body), headers: { ...headers, ...extra } });
    const get = async (path) => {
      const answer = await fetch(url + path);
      return [answer.status, await answer.text()];
    };
    return { url, locks, app, post, get };
  }

  it('reads the key from the request, after guards and before pipes', async () => {
    const { post } = await boot();
    const cases: [Promise<Response>, string][] = [
      [post('/params/01'), 'k:01 1'],
      [post('/query?x=a%20b'), 'k:a b'],
      [post('/body', { a: { b: 0 } }), 'k:0'],
      [post('/headers', {}, { 'Idempotency-Key': 'abc' }), 'k:abc'],
      [post('/capitals', {}, { 'Idempotency-Key': 'def' }), 'k:def'],
      [post('/user'), 'k:u7'],
      [post('/function'), 'computedb'],
      [post('/several', { from: 1, to: 2 }), 'k:2k:1'],
    ];
    const texts = await Promise.all(cases.map(async ([answer]) => (await answer).text()));
    expect(texts).toEqual(cases.map(([, text]) => text));
  });

  it('answers 400 to a missing or unusable value, and logs no error', async () => {
    const { post } = await boot();
    const bodies = [undefined, null, '', {}, ['x'], { toString: 'x' }, 'x'.repeat(1100)].map((b) => ({ a: { b } }));
    const answers = await Promise.all([
      ...['/query', '/query?x=', '/query?x=1&x=2', '/headers', '/body'].map((path) => post(path)),
      ...bodies.map((body) => post('/body', body)),
    ]);
    for (const answer of answers) {
      expect([answer.status, await answer.json()]).toMatchObject([400, { code: 'LOCK_KEY' }]);
    }
    expect(logged).toEqual([]);
  });

  it('lets a guard refuse without waiting for the lock, and frees the key when a pipe refuses', async () => {
    const { post, locks } = await boot();
    await hold(locks, 'k:u7');
    expect((await post('/user?deny')).status).toBe(403);
    expect((await post('/params/x')).status).toBe(400);
    expect(await locks.withLock('k:x', () => 'free', { wait: 1000 })).toBe('free');
  });

  it("covers every route of a controller, and a route's own replaces it", async () => {
    const { get, locks, app } = await boot();
    expect(await get('/carts/1')).toEqual([200, 'cart:1']);
    expect(await get('/carts/1/inherited')).toEqual([200, 'cart:1']);
    await hold(locks, 'cart:1');
    expect(await get('/carts/1/own')).toEqual([200, 'own:1']);
    expect(await locks.withLock('direct', () => app.get(Carts).helper())).toBe('direct');
  });

  it('answers a busy key with 409 and Retry-After, or as onBusy says', async () => {
    const { url, get, locks } = await boot();
    await hold(locks, 'cart:1');
    const busy = await fetch(`${url}/carts/1`);
    expect([busy.status, await busy.json()]).toMatchObject([409, { code: 'LOCK_BUSY' }]);
    expect(busy.headers.get('retry-after')).toMatch(/^[1-9]\d*$/);
    expect(await get('/carts/1/skip')).toEqual([200, '']);
    expect(await get('/carts/1/fallback')).toEqual([200, 'LOCK_BUSY http']);
  });

  it("leaves the app's own Retry-After alone", async () => {
    const patient = { canActivate: (context) => !!context.getArgByIndex(1).header('Retry-After', '30') };
    @Controller()
    class Reports {
      @Get() @UseGuards(patient) @LockedRequest('report', { wait: 0 }) report() {}
    }
    const { url, locks } = await bootHttpApp({ connection: redis.url }, { controllers: [Reports] });
    await hold(locks, 'report');
    const busy = await fetch(url);
    expect([busy.status, busy.headers.get('retry-after')]).toEqual([409, '30']);
  });

  it('runs simultaneous requests one at a time across replicas, each once', async () => {
    const section = new Section();
    @Controller()
    @LockedRequest('k')
    class Work {
      @Get()
      @LockedRequest('k', { reentrant: false })
      async run() {
        await section.visit(3);
      }
    }
    const replicas = [await boot([Work]), await boot([Work])];
    expect(await together(12, (index) => replicas[index % 2].get('/'))).toEqual(Array(12).fill([200, '']));
    expect(section).toMatchObject({ visits: 12, mostAtOnce: 1 });
  });
});

describe('@LockedRequest', () => {
  it.each(['k:<id>', 'k:<param.id>', 'k:<>', ''])('refuses the template %p as the class is defined', (template) => {
    expect(() => LockedRequest(template)(class {})).toThrow(LockError);
  });

  it('refuses to stand twice on a route, where one key would be left out', () => {
    const define = () => {
      class Twice {
        @LockedRequest('a')
        @LockedRequest('b')
        route() {}
      }
      return Twice;
    };
    expect(define).toThrow(/Twice\.route.*array of keys/);
  });
});
