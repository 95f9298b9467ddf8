import { describe, expect, it } from '@jest/globals';
import { Controller, Get, HttpCode, Injectable, NotFoundException, Param, ParseIntPipe } from '@nestjs/common';
import { SetMetadata, UseGuards } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule, OnEvent } from '@nestjs/event-emitter';
import { Cron, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import { currentLock, Locked } from 'nestjs-locked';
import { bootApp, bootHttpApp, logged, useRedis } from '../support/apps.js';
import { until } from '../support/waiting.js';
import { Section, together } from './probes.js';

const redis = useRedis();

/** The three ways in which other libraries' decorators replace a method. */
const WRAPPERS: Record<string, MethodDecorator> = {
  'changes the descriptor': (_target, _name, descriptor: PropertyDescriptor) => {
    descriptor.value = wrap(descriptor.value);
  },
  'returns a new descriptor': (_target, _name, descriptor: PropertyDescriptor) => ({
    ...descriptor,
    value: wrap(descriptor.value),
  }),
  'uses a Proxy': (_target, _name, descriptor: PropertyDescriptor) => {
    descriptor.value = new Proxy(descriptor.value, { apply: (method, self, args) => wrap(method).apply(self, args) });
  },
};

function wrap(method) {
  return async function (this: unknown, ...args) {
    return `wrapped ${await method.apply(this, args)}`;
  };
}

describe.each(['above', 'below'])('@Locked %s', (position) => {
  /** Applies the decorators as if they were written in a column, with the lock first or last. */
  const stack =
    (lock, ...others): MethodDecorator =>
    (target, name, descriptor) =>
      Reflect.decorate(position === 'above' ? [lock, ...others] : [...others, lock], target, name, descriptor);

  it("a route's decorators keeps the route, its guard, its pipes, its status and its own errors", async () => {
    const guard = { canActivate: (context) => context.switchToHttp().getRequest().params.id !== '13' };
    @Controller()
    class Items {
      @stack(Locked('item:<id>'), Get(':id'), UseGuards(guard), HttpCode(202))
      async read(@Param('id', ParseIntPipe) id: number) {
        if (id === 0) throw new NotFoundException();
        return currentLock().key;
      }
    }
    const { url } = await bootHttpApp({ connection: redis.url }, { controllers: [Items] });
    const answers = await Promise.all(['01', '13', 'x', '0'].map((id) => fetch(`${url}/${id}`)));
    expect(answers.map(({ status }) => status)).toEqual([202, 403, 400, 404]);
    expect(await answers[0].text()).toBe('item:1');
  });

  it('SetMetadata keeps the metadata, and the method its name and its async nature', () => {
    class Reports {
      @stack(Locked('k'), SetMetadata('role', 'admin'))
      async monthly(month: string) {
        return month;
      }
    }
    const method = Reflect.get(Reports.prototype, 'monthly');
    expect(Reflect.getMetadata('role', method)).toBe('admin');
    expect([method.name, method.constructor.name]).toEqual(['monthly', 'AsyncFunction']);
    expect(Reflect.getMetadata('design:paramtypes', Reports.prototype, 'monthly')).toEqual([String]);
  });

  it.each(Object.keys(WRAPPERS))('a decorator that %s reads the right key', async (way) => {
    class Items {
      @stack(Locked('item:<id>'), WRAPPERS[way])
      async read(first: string, id: string) {
        return `${first} ${id} ${currentLock().key}`;
      }
    }
    const { app } = await bootApp({ connection: redis.url }, { providers: [Items] });
    expect(await app.get(Items).read('a', 'b')).toBe('wrapped a b item:b');
  });

  it('another @Locked takes both keys', async () => {
    class Items {
      @stack(Locked('a:<id>'), Locked('b:<id>'))
      async read(id: string) {
        return [currentLock(`a:${id}`).key, currentLock().key];
      }
    }
    const { app } = await bootApp({ connection: redis.url }, { providers: [Items] });
    expect(await app.get(Items).read('1')).toEqual(['a:1', position === 'above' ? 'b:1' : 'a:1']);
  });

  it('@OnEvent hears events one at a time, and after a holder that emits them', async () => {
    const section = new Section();
    @Injectable()
    class Listener {
      @stack(Locked('order:<order.id>', { reentrant: false }), OnEvent('placed'))
      async onPlaced(order: { id: number }) {
        await section.visit();
        return [order.id, currentLock().key];
      }
    }
    const metadata = { imports: [EventEmitterModule.forRoot()], providers: [Listener] };
    const { app, locks } = await bootApp({ connection: redis.url }, metadata);
    const emit = () => app.get(EventEmitter2).emitAsync('placed', { id: 5 });
    const { heard } = await locks.withLock('order:5', async () => {
      const heard = together(3, emit);
      await section.visit(20);
      return { heard };
    });
    expect(await heard).toEqual(Array(3).fill([[5, 'order:5']]));
    expect(section).toMatchObject({ visits: 4, mostAtOnce: 1 });
  });

  it('@Cron fires the job under the lock', async () => {
    const keys: string[] = [];
    @Injectable()
    class Jobs {
      @stack(Locked('job'), Cron('* * * * * *'))
      async run() {
        keys.push(currentLock().key);
      }
    }
    await bootApp({ connection: redis.url }, { imports: [ScheduleModule.forRoot()], providers: [Jobs] });
    expect(await until(() => keys[0])).toBe('job');
  });
});

describe('@Locked above a decorator that has already redefined the property', () => {
  it('reads the names from the descriptor', async () => {
    const redefine: MethodDecorator = (target, name, descriptor) => {
      Object.defineProperty(target, name, { ...descriptor, value: wrap(descriptor.value) });
    };
    class Items {
      @Locked('item:<id>')
      @redefine
      async read(id: string) {
        return `${id} ${currentLock().key}`;
      }
    }
    const { app } = await bootApp({ connection: redis.url }, { providers: [Items] });
    expect(await app.get(Items).read('b')).toContain('b item:b');
  });
});

describe('a short cron job whose tick comes to each replica after the run on the last has ended', () => {
  it.each([
    { minHold: 60_000, runs: 1 },
    { minHold: 0, runs: 3 },
  ])('runs on $runs of 3 replicas with a minHold of $minHold ms', async ({ minHold, runs }) => {
    const section = new Section();
    for (let replica = 0; replica < 3; replica++) {
      @Injectable()
      class Reports {
        @Cron('* * * * * *', { name: 'report', disabled: true, waitForCompletion: true })
        @Locked(`report:${minHold}`, { wait: 0, minHold, onBusy: 'skip' })
        async send() {
          await section.visit(5);
        }
      }
      const metadata = { imports: [ScheduleModule.forRoot()], providers: [Reports] };
      const { app } = await bootApp({ connection: redis.url }, metadata);
      await app.get(SchedulerRegistry).getCronJob('report').fireOnTick();
    }
    expect(section.visits).toBe(runs);
    expect(logged).toEqual([]);
  });
});
