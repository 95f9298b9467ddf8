import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Header, Injectable, Post, Redirect, Scope, StreamableFile } from '@nestjs/common';
import { APP_INTERCEPTOR, ExternalContextCreator } from '@nestjs/core';
import { currentLock, LockedRequest, LockInterceptor, LockUsageError } from 'nestjs-locked';
import { defer, map } from 'rxjs';
import { bootApp, bootHttpApp, PLATFORMS, useRedis } from '../support/apps.js';
import { gate, hold, rejection, untilFree, untilWaiting } from '../support/waiting.js';
import { isTaken, letMistakesHappen } from './probes.js';

const redis = useRedis();

describe.each(PLATFORMS)('a handler with @LockedRequest on %s', (platform) => {
  async function boot(controller, providers: any[] = []) {
    const booted = await bootHttpApp({ connection: redis.url }, { controllers: [controller], providers }, platform);
    const { locks: other } = await bootApp({ connection: redis.url });
    const get = (path = '/', init = {}) => fetch(booted.url + path, { redirect: 'manual', ...init });
    const text = async (path?: string) => (await get(path)).text();
    return { ...booted, other, get, text };
  }

  it('may answer in any way that Nest knows', async () => {
    // prettier-ignore
    @Controller()
    @LockedRequest('k')
    class Answers {
      @Get('header') @Header('x-mine', 'yes') header() {}
      @Get('redirect') @Redirect('/there', 307) redirect() {}
      @Get('file') file() { return new StreamableFile(Buffer.from('bytes')); }
      @Get('observable') observable() { return defer(letMistakesHappen).pipe(map(() => currentLock().key)); }
    }
    const { get, text, other } = await boot(Answers);
    expect((await get('/header')).headers.get('x-mine')).toBe('yes');
    expect((await get('/redirect')).status).toBe(307);
    expect([await text('/file'), await text('/observable')]).toEqual(['bytes', 'k']);
    expect(await isTaken(other, 'k')).toBe(false);
  });

  it('takes the whole family of options', async () => {
    // prettier-ignore
    @Controller()
    class Family {
      @Get('shared') @LockedRequest('shared', { mode: 'shared', wait: 0 }) shared() {}
      @Get('permit') @LockedRequest('permit', { permits: 2, wait: 0 }) permit() {}
      @Get('once') @LockedRequest('once:<query.on>', { minHold: 60_000, wait: 0 }) once() {}
    }
    const { get, other } = await boot(Family);
    await hold(other, 'shared', { mode: 'shared' });
    await hold(other, 'permit', { permits: 2 });
    const statuses = async () => {
      const answers = await Promise.all(['/shared', '/permit', `/once?on=${platform}`].map((path) => get(path)));
      return answers.map(({ status }) => status);
    };
    expect(await statuses()).toEqual([200, 200, 200]);
    await hold(other, 'permit', { permits: 2 });
    expect(await statuses()).toEqual([200, 409, 409]);
  });

  it.each([Scope.DEFAULT, Scope.REQUEST])(
    'has its controller as `this`, as its fallback does (scope %p)',
    async (scope) => {
      @Controller({ scope })
      class Shop {
        readonly name = 'shop';

        @Get()
        @LockedRequest('k', {
          wait: 0,
          onBusy(this: Shop) {
            return `${this.name} is busy`;
          },
        })
        buy() {
          return `${this.name} holds ${currentLock().key}`;
        }
      }
      const { text, other } = await boot(Shop);
      expect(await text()).toBe('shop holds k');
      await hold(other, 'k');
      expect(await text()).toBe('shop is busy');
    },
  );

  it('is locked once, and other routes not at all, when LockInterceptor is also global', async () => {
    // prettier-ignore
    @Controller()
    class Mixed {
      @Get('locked') @LockedRequest('k', { wait: 0, reentrant: false }) locked() { return currentLock().key; }
      @Get('open') open() { return 'open'; }
    }
    const { text, other } = await boot(Mixed, [{ provide: APP_INTERCEPTOR, useClass: LockInterceptor }]);
    expect(await text('/locked')).toBe('k');
    await hold(other, 'k');
    expect(await text('/open')).toBe('open');
  });

  it('that a constructor has replaced is refused, since its end could not be seen', async () => {
    @Controller()
    @LockedRequest('k')
    class Bound {
      constructor() {
        this.read = this.read.bind(this);
      }

      @Get()
      read() {
        return 'ran';
      }
    }
    const { get } = await boot(Bound);
    expect(await (await get('/')).json()).toMatchObject({ code: 'LOCK_USAGE' });
  });

  it('that a subclass adds to a locked controller keeps the lock after its client has left', async () => {
    const [started, end] = [gate(), gate()];
    @LockedRequest('k')
    class Base {}
    @Controller()
    class Derived extends Base {
      @Get()
      added() {
        started.open();
        return end.opened;
      }
    }
    const { get, other } = await boot(Derived);
    const client = new AbortController();
    const leaving = rejection(get('/', { signal: client.signal }));
    await started.opened;
    client.abort();
    await leaving;
    await letMistakesHappen();
    expect(await isTaken(other, 'k')).toBe(true);
    end.open();
    await untilFree(other, 'k');
  });

  it('ends during a shutdown, and so do the requests that wait for it', async () => {
    const [started, end] = [gate(), gate()];
    @Controller()
    class Work {
      @Post()
      @LockedRequest('k', { wait: Infinity, fair: true })
      async run() {
        started.open();
        await end.opened;
      }
    }
    const { get, other, close } = await boot(Work);
    const post = () => get('/', { method: 'POST', headers: { connection: 'close' } });
    const running = post();
    await started.opened;
    const waiting = post();
    await untilWaiting(other, 'k', 1);
    const closed = close();
    await letMistakesHappen();
    end.open();
    expect([(await running).status, (await waiting).status]).toEqual([201, 201]);
    await closed;
    expect(await other.inspect('k')).toBeNull();
  });
});

it('@LockedRequest on a controller leaves its methods that are no routes as they are', async () => {
  @Controller()
  @LockedRequest('k')
  class Shop {
    @Get()
    buy() {}

    priceOf() {}
  }
  const methods = () => Object.getOwnPropertyDescriptors(Shop.prototype);
  const { buy, priceOf } = methods();
  await bootApp({ connection: redis.url }, { controllers: [Shop] });
  expect(methods().buy.value).not.toBe(buy.value);
  expect(methods().priceOf.value).toBe(priceOf.value);
});

describe('a handler with @LockedRequest on another transport', () => {
  // prettier-ignore
  @Injectable()
  class Consumer {
    @LockedRequest((context) => `job:${context.switchToRpc().getData().id}`, { wait: 0 }) byFunction() { return currentLock().key; }
    @LockedRequest('job:<body.id>') byTemplate() { return 'ran'; }
  }

  /** Calls a method through its interceptors, by the means that Nest gives to the authors of transports. */
  async function boot() {
    const { app, locks } = await bootApp({ connection: redis.url }, { providers: [Consumer] });
    const [creator, consumer] = [app.get(ExternalContextCreator), app.get(Consumer)];
    const unset = [undefined, undefined, undefined, undefined] as const;
    const send = (method, data) =>
      creator.create(consumer as any, consumer[method], method, ...unset, { interceptors: true }, 'rpc')(data);
    return { send, locks };
  }

  it('takes its key from a function', async () => {
    const { send, locks } = await boot();
    await hold(locks, 'job:2');
    expect(await send('byFunction', { id: 1 })).toBe('job:1');
    await expect(send('byFunction', { id: 2 })).rejects.toMatchObject({ code: 'LOCK_BUSY' });
  });

  it('does not run with a template, and the error names the remedy', async () => {
    const { send } = await boot();
    const error = await rejection(send('byTemplate', { id: 1 }));
    expect(error).toBeInstanceOf(LockUsageError);
    expect(error.message).toContain('function');
  });
});
