import { describe, expect, it } from '@jest/globals';
import { Controller, Global, Inject, Injectable, Module, Scope } from '@nestjs/common';
import { ContextIdFactory, LazyModuleLoader, ModuleRef } from '@nestjs/core';
import {
  createLocks,
  currentLock,
  HoldLocks,
  Leader,
  Locked,
  LockUsageError,
  Partitioned,
  RedisLockModule,
} from 'nestjs-locked';
import { useTestLocks } from 'nestjs-locked/testing';
import { bootApp, connect, startRedis, useRedis } from '../support/apps.js';
import { aborted, hold, rejection, until } from '../support/waiting.js';
import { Section, together } from './probes.js';

const redis = useRedis();

class Base {
  readonly label: string = 'mine';

  @Locked('item:<id>')
  async work(id: number, section?: Section) {
    await section?.visit();
    return `${this.label} ${id} under ${currentLock().key}`;
  }
}

@Injectable()
class Singleton extends Base {}

@Injectable({ scope: Scope.REQUEST })
class PerRequest extends Base {}

@Injectable({ scope: Scope.TRANSIENT })
class Transient extends Base {}

@Injectable()
class Overriding extends Base {
  @Locked('item:<renamed>')
  override async work(renamed: number, section?: Section) {
    return super.work(renamed, section);
  }
}

describe('@Locked on a provider', () => {
  it.each([
    ['that declares the method', { useClass: Base }],
    ['that inherits it', { useClass: Singleton }],
    ['that overrides it and calls super', { useClass: Overriding }],
    ['in request scope', { useClass: PerRequest }],
    ['in transient scope', { useClass: Transient }],
    ['from a factory', { useFactory: () => new Base() }],
    ['from an async factory', { useFactory: async () => new Singleton() }],
    ['given as a value', { useValue: new Base() }],
  ])('%s excludes, and keeps `this` and the arguments', async (_, recipe) => {
    const { app } = await bootApp({ connection: redis.url }, { providers: [{ provide: 'subject', ...recipe }] });
    const section = new Section();
    const results = await together(4, async () => {
      const subject = await app.resolve('subject', ContextIdFactory.create());
      return subject.work(7, section);
    });
    expect(results).toEqual(Array(4).fill('mine 7 under item:7'));
    expect(section.mostAtOnce).toBe(1);
  });

  it('works in a module that is loaded lazily, and on an instance from ModuleRef.create', async () => {
    @Module({ providers: [Singleton] })
    class LazyModule {}
    const { app } = await bootApp({ connection: redis.url });
    const lazy = await app.get(LazyModuleLoader).load(() => LazyModule);
    for (const subject of [lazy.get(Singleton), await app.get(ModuleRef).create(Base)]) {
      expect(await subject.work(1)).toBe('mine 1 under item:1');
    }
  });

  it("works through `this.` and from onModuleInit, even before the library's own", async () => {
    class Starter extends Base {
      result?: string;
      async onModuleInit() {
        this.result = await this.work(1);
      }
    }
    @Global()
    @Module({ providers: [Starter, { provide: 'made', useFactory: () => new Starter() }] })
    class EarlyModule {}
    const imports = [RedisLockModule.forRoot({ connection: redis.url })];
    const { app } = await bootApp({ module: EarlyModule }, { imports });
    expect([app.get(Starter).result, app.get('made').result]).toEqual(Array(2).fill('mine 1 under item:1'));
  });

  it("leaves a subclass's and its siblings' injected properties alone, and keeps the instance serialisable", async () => {
    class Parent {
      @Inject('first') first!: string;
    }
    class Child extends Parent {
      @Locked('k')
      async read() {
        return [this.first, this.second];
      }
      @Inject('second') second!: string;
    }
    const values = ['first', 'second'].map((name) => ({ provide: name, useValue: name }));
    const { app } = await bootApp({ connection: redis.url }, { providers: [Parent, Child, ...values] });
    expect(await app.get(Child).read()).toEqual(['first', 'second']);
    expect(JSON.stringify(app.get(Child))).toBe('{"first":"first","second":"second"}');
    expect(Reflect.ownKeys(app.get(Parent))).toEqual(['first']);
  });

  it('refuses to run on an instance that Nest never saw, or on none', async () => {
    const { app } = await bootApp({ connection: redis.url }, { providers: [Base] });
    const section = new Section();
    for (const self of [new Base(), undefined]) {
      const error = await rejection(app.get(Base).work.call(self, 1, section));
      expect(error).toBeInstanceOf(LockUsageError);
      expect(error.message).toContain('work');
    }
    expect(section.visits).toBe(0);
  });

  it('takes the whole family of options', async () => {
    // prettier-ignore
    class Family {
      @Locked('shared', { mode: 'shared' }) async shared() {}
      @Locked('permit', { permits: 2 }) async permit() {}
      @Locked('once', { minHold: 60_000 }) async once() {}
      @Locked('hung', { maxHold: 20 }) async hung() { return aborted(currentLock().signal); }
    }
    const { app, locks } = await bootApp({ connection: redis.url, defaults: { wait: 0 } }, { providers: [Family] });
    const outcome = (method) =>
      app
        .get(Family)
        [method]()
        .catch((error) => error.reason ?? error.code);
    const outcomes = () => Promise.all(['shared', 'permit', 'once', 'hung'].map(outcome));
    await hold(locks, 'shared', { mode: 'shared' });
    await hold(locks, 'permit', { permits: 2 });
    expect(await outcomes()).toEqual([undefined, undefined, undefined, 'max-hold']);
    await hold(locks, 'permit', { permits: 2 });
    expect(await outcomes()).toEqual([undefined, 'LOCK_BUSY', 'LOCK_BUSY', 'max-hold']);
  });

  it.each([
    ['a static method', Base, { value: async () => {} }],
    ['an accessor', Base.prototype, { get: () => async () => {} }],
    ['a property', Base.prototype, undefined],
  ])('refuses %s as the class is defined', (_, target, descriptor: any) => {
    expect(() => Locked('k')(target, 'member', descriptor)).toThrow(/member: only an instance method/);
  });

  it('hands a fallback the error, the arguments and `this`', async () => {
    class Shop {
      readonly apology = 'sorry';
      @Locked('item:<id>', {
        wait: 0,
        onBusy(this: Shop, error, id: number, note: string) {
          return `${this.apology} ${error.code} ${id} ${note}`;
        },
      })
      async buy(id: number, note: string) {
        return `bought ${id} ${note}`;
      }
    }
    const { app, locks } = await bootApp({ connection: redis.url }, { providers: [Shop] });
    await hold(locks, 'item:1');
    expect(await app.get(Shop).buy(1, 'x')).toBe('sorry LOCK_BUSY 1 x');
    expect(await app.get(Shop).buy(2, 'x')).toBe('bought 2 x');
  });
});

describe('two apps in one process', () => {
  const providers = [Base, { provide: 'made', useFactory: () => new Base() }];

  it.each([Base, 'made'])('each use their own Redis and options for %p', async (token) => {
    const elsewhere = await startRedis();
    const impatient = await bootApp({ connection: redis.url, defaults: { wait: 0 } }, { providers });
    const other = await bootApp({ connection: elsewhere.url }, { providers });
    await hold(impatient.locks, 'item:1');
    await expect(impatient.app.get(token).work(1)).rejects.toMatchObject({ code: 'LOCK_BUSY' });
    expect(await other.app.get(token).work(1)).toBe('mine 1 under item:1');
    await other.close();
    expect(await impatient.app.get(token).work(2)).toBe('mine 2 under item:2');
  });

  it("do not take the other's hold on the same key for re-entry", async () => {
    const one = await bootApp({ connection: redis.url, prefix: 'one:' });
    const two = await bootApp({ connection: redis.url, prefix: 'two:', defaults: { wait: 0 } });
    await hold(two.locks, 'k');
    const error = await one.locks.withLock('k', () => rejection(two.locks.withLock('k', () => {})));
    expect(error).toMatchObject({ code: 'LOCK_BUSY' });
  });
});

describe('the methods that start at the boot', () => {
  it('are found in base classes, controllers and proxies, start once each, and no other provider is touched', async () => {
    const [started, ids] = [[] as string[], ['b']];
    // prettier-ignore
    class Relay {
      @Leader('inherited') inherited() { started.push('inherited'); }
      @Leader('replaced') replaced() {}
    }
    // prettier-ignore
    class Outbox extends Relay {
      readonly ids = ['a'];
      @Leader('own', { name: 'chosen' }) override replaced() { started.push('own'); }
      @Partitioned('sync', { ids() { return this.ids; } }) sync(id: string) { started.push(id); }
    }
    // prettier-ignore
    @Controller()
    class Status {
      constructor() { return new Proxy(this, {}); }
      @Partitioned('status', { ids, name: 'named' }) watch(id: string) { started.push(id); }
    }
    ids.push('added later');
    const touchy = new Proxy({}, { getPrototypeOf: () => JSON.parse('{') });
    const values = [null, 7, 'text', Relay, Object.create(null)].map((useValue, at) => ({
      provide: `v${at}`,
      useValue,
    }));
    const providers = [
      Outbox,
      { provide: 'alias', useExisting: Outbox },
      { provide: 'touchy', useFactory: () => touchy },
    ];
    using test = useTestLocks();
    await bootApp(RedisLockModule.forTesting(), { providers: [...providers, ...values], controllers: [Status] });
    await until(() => started.length >= 4);
    expect(started.sort()).toEqual(['a', 'b', 'inherited', 'own']);
    expect(test.calls.map(({ keys, options }) => `${keys[0]} ${options.name}`).sort()).toEqual([
      'inherited inherited',
      'own chosen',
      'status:b named',
      'sync:a sync',
    ]);
  });

  it('do not start in a process with `leaders: false`, which still refuses one that is no singleton', async () => {
    class Relay {
      @Leader('relay')
      relay() {}
    }
    using test = useTestLocks();
    const setup = () => RedisLockModule.forTesting({ leaders: false });
    await bootApp(setup(), { providers: [Relay] });
    const transient = { provide: Relay, useClass: Relay, scope: Scope.TRANSIENT };
    await expect(bootApp(setup(), { providers: [transient] })).rejects.toThrow('needs a singleton');
    expect(test.calls).toEqual([]);
  });
});

describe('a locked method', () => {
  it('keeps its length and the properties of its function, and is named after all its templates', async () => {
    const marked = (_target, _property, descriptor) => void (descriptor.value.mark = 'kept');
    class Accounts {
      @Locked(['from:<from>', 'to:<to>'])
      @marked
      async move(from: number, to: number) {
        return from + to;
      }
    }
    using test = useTestLocks();
    await new Accounts().move(1, 2);
    const { length, mark } = Reflect.get(Accounts.prototype, 'move') as any;
    expect([length, mark, test.calls[0].options.name]).toEqual([2, 'kept', 'from:<from>, to:<to>']);
  });

  it('gives its `this` and arguments to its key, its options and its fingerprint, under @HoldLocks too', async () => {
    function own(this: Reports, year: number) {
      return `${this.kind}:${year}`;
    }
    class Reports {
      kind = 'tax';

      @HoldLocks()
      @Locked(own, function (this: Reports, year: number) {
        return { label: own.call(this, year), once: { fingerprint: own } };
      })
      async build(year: number) {
        return year;
      }
    }
    using test = useTestLocks();
    await new Reports().build(2030);
    expect(test.calls).toMatchObject([{ keys: ['tax:2030'], options: { label: 'tax:2030' } }]);
    expect(await test.service.withLock('tax:2030', () => 0, { once: { fingerprint: 'tax:2030' } })).toBe(2030);
  });
});

describe('LockService', () => {
  it('gives a function nothing but the lock, and a handle that skips an outage is null', async () => {
    using test = useTestLocks();
    expect(await test.service.withLock('k', (...args) => args.length)).toBe(1);
    for (const method of ['acquire', 'tryAcquire']) {
      test.failNext('unavailable');
      expect(await test.service[method]('k', { onUnavailable: 'skip' })).toBeNull();
    }
  });

  it('connects for health(), with one connection for commands and one for messages, but not once it has closed', async () => {
    const { url } = await startRedis();
    const admin = connect(url);
    const closed = createLocks({ connection: url });
    await closed.close();
    expect((await closed.health()).available).toBe(false);
    await using locks = createLocks({ connection: url });
    expect(await locks.health()).toEqual({ available: true });
    await until(async () => (await admin.pubsub('CHANNELS')).length > 0);
    // The third is the test's own.
    expect(await admin.info('clients')).toMatch(/^connected_clients:3\b/m);
  });

  // Other releases compare the digests of these, so a change would make repeats a mismatch after a deploy.
  it('stores a result under the fingerprint "withLock", as a decorator does under "Class.method"', async () => {
    class Reports {
      @Locked('decorated', { once: true })
      async build() {
        return 'first';
      }
    }
    using test = useTestLocks();
    await Promise.all([new Reports().build(), test.service.withLock('plain', () => 'first', { once: true })]);
    const repeat = (key, fingerprint) => test.service.withLock(key, () => 'second', { once: { fingerprint } });
    expect([await repeat('plain', 'withLock'), await repeat('decorated', 'Reports.build')]).toEqual(['first', 'first']);
  });

  it("has the manual's defaults", async () => {
    using test = useTestLocks();
    await test.service.withLock('k', () => {});
    const times = { wait: 10_000, lease: 10_000, maxHold: Infinity, minHold: 0 };
    const kind = { fair: false, mode: 'exclusive', weight: 1, reentrant: true, name: 'unnamed' };
    expect(test.calls[0].options).toEqual({ ...times, ...kind });
  });
});
