import { compileFunction } from 'node:vm';
import { describe, expect, it, jest } from '@jest/globals';
import { Injectable, Logger } from '@nestjs/common';
import { currentLock, Locked, LockError, LockKeyError, RedisLockModule } from 'nestjs-locked';
import { bootApp } from '../support/apps.js';
import { hold, rejection } from '../support/waiting.js';
import { collect, thrownBy } from './probes.js';

class ObjectId {
  toString() {
    return '65f0';
  }
}
class DerivedId extends ObjectId {}
class Entity {
  get id() {
    return 'from a getter';
  }
}

const held = (..._unused: unknown[]) => currentLock().key;

// prettier-ignore
@Injectable()
class Keys {
  readonly #suffix = '!';
  tenant: { id?: string } = { id: 'acme' };
  @Locked('<this.tenant.id>:<id>') async instance(id) { return held(id); }
  @Locked('v:<value>') async value(value) { return held(value); }
  @Locked('constant') async constant() { return held(); }
  @Locked('<b><a>:<a>') async several(a, b) { return held(a, b); }
  @Locked('<order.item.id>') async path(order) { return held(order); }
  @Locked('<1>:<0.id>') async position(first, second) { return held(first, second); }
  @Locked('<1>') async beyondRest(...all) { return held(all); }
  @Locked('<id>:<sku>') async destructured(first, { id, item: { sku } }) { return held(first, id, sku); }
  @Locked('<local.id>') async renamed({ remote: local }) { return held(local); }
  @Locked('<others.id>') async objectRest({ first, ...others }) { return held(first, others); }
  @Locked('<0>') async defaultByPosition(id = 7) { return held(id); }
  @Locked('<id>') async inModule(id) { return held(id, import.meta.url); }
  @Locked('<second>') async element([, second]) { return held(second); }
  @Locked('<text>:<count>:<flag>') async defaults(text = 'a,b)', count = -1, flag = false) { return held(text, count, flag); }
  @Locked('<region>') async nestedDefault({ region = 'eu' } = {}) { return held(region); }
  @Locked('<$é_1>') async awkward(/* id, */ callback = (x, y) => [x, y], $é_1: string) { return held(callback, $é_1) + this.#suffix; }
  @Locked((a: string, b: number) => `<${a}>${b}`) async computed(a: string, b: number) { return held(a, b); }
  @Locked(['to:<to>', 'from:<from>']) async templates(from, to) { return held(to) + currentLock(`from:${from}`).key; }
  @Locked((keys) => keys) async given(keys) { return held(keys); }
}

async function bootKeys() {
  const { app, locks } = await bootApp(RedisLockModule.forTesting({ defaults: { wait: 0 } }), { providers: [Keys] });
  return { keys: app.get(Keys), locks };
}

describe('the key of @Locked', () => {
  it.each([
    ['constant', [], 'constant'],
    ['several', ['A', 'B'], 'BA:A'],
    ['path', [{ item: { id: 7 } }], '7'],
    ['path', [{ item: new Entity() }], 'from a getter'],
    ['position', [{ id: 'x' }, 'y'], 'y:x'],
    ['beyondRest', ['x', 'y'], 'y'],
    ['destructured', [0, { id: 1, item: { sku: 2 } }], '1:2'],
    ['renamed', [{ remote: { id: 'r' } }], 'r'],
    ['element', [['x', 'y']], 'y'],
    ['inModule', [7], '7'],
    ['objectRest', [{ id: 7 }], '7'],
    ['defaults', [], 'a,b):-1:false'],
    ['defaults', ['x', 0, true], 'x:0:true'],
    ['nestedDefault', [], 'eu'],
    ['nestedDefault', [{ region: 'us' }], 'us'],
    ['awkward', [undefined, 'z'], 'z!'],
    ['computed', ['a', 1], '<a>1'],
    ['templates', [1, 2], 'to:2from:1'],
    ['given', [['z', 'a']], 'z'],
    ['instance', [7], 'acme:7'],
  ])('%s(%j) is %p', async (method, args, key) => {
    const { keys } = await bootKeys();
    expect(await keys[method](...args)).toBe(key);
  });

  it.each([
    ['<value> $& {a}', '<value> $& {a}'],
    [0, '0'],
    [-1.5, '-1.5'],
    [2n ** 70n, '1180591620717411303424'],
    [false, 'false'],
    [new Date(1000), '1970-01-01T00:00:01.000Z'],
    [new ObjectId(), '65f0'],
    [new DerivedId(), '65f0'],
    ['x'.repeat(1022), 'x'.repeat(1022)],
  ])('takes usable value %# as text', async (value, text) => {
    const { keys } = await bootKeys();
    expect(await keys.value(value)).toBe(`v:${text}`);
  });

  it.each([
    ['undefined', undefined],
    ['null', null],
    ['an empty string', ''],
    ['NaN', NaN],
    ['Infinity', Infinity],
    ['an invalid date', new Date(NaN)],
    ['an array', ['a']],
    ['a plain object', { id: 1 }],
    ['a plain object with a toString of its own', { toString: () => 'x' }],
    ['an object without a prototype', Object.create(null)],
    ['an instance without toString', new Entity()],
    ['a promise', Promise.resolve('a')],
    ['a function', () => 'a'],
    ['a symbol', Symbol('a')],
  ])('refuses %s, and names the placeholder', async (_, value) => {
    const { keys } = await bootKeys();
    const error = await rejection(keys.value(value));
    expect(error).toBeInstanceOf(LockKeyError);
    expect(error.message).toContain('<value>');
  });

  it.each([
    ['path', [{}], '<order.item.id>'],
    ['path', [null], '<order.item.id>'],
    ['destructured', [], '<id>'],
    ['defaults', [null], '<text>'],
    ['defaultByPosition', [], '<0>'],
    ['templates', [undefined, 1], '<from>'],
  ])('refuses %s(%j), and names %s', async (method, args, placeholder) => {
    const { keys } = await bootKeys();
    const error = await rejection(keys[method](...args));
    expect(error).toMatchObject({ code: 'LOCK_KEY', message: expect.stringContaining(placeholder) });
  });

  it.each([
    ['nothing', undefined],
    ['an empty key', ''],
    ['an object', {}],
    ['an empty list', []],
    ['a list with a hole', ['a', undefined]],
    ['1,025 bytes', 'x'.repeat(1025)],
    ['1,026 bytes in 342 characters', '锁'.repeat(342)],
  ])('refuses %s from a function, as the service does', async (_, key: any) => {
    const { keys, locks } = await bootKeys();
    const body = jest.fn();
    const calls = [keys.given(key), locks.withLock(key, body), locks.acquire(key), locks.tryAcquire(key)];
    const errors = await Promise.all(calls.map(rejection));
    expect(errors.slice(0, 2)).toEqual([expect.any(LockKeyError), expect.any(LockKeyError)]);
    expect(errors.slice(2)).toEqual([expect.any(LockError), expect.any(LockError)]);
    expect(body).not.toHaveBeenCalled();
    expect(await collect(locks.list())).toEqual([]);
  });

  it('reads the instance at each call', async () => {
    const { keys } = await bootKeys();
    keys.tenant = { id: 'other' };
    expect(await keys.instance(7)).toBe('other:7');
    keys.tenant = {};
    expect(await rejection(keys.instance(7))).toMatchObject({
      code: 'LOCK_KEY',
      message: expect.stringContaining('<this.tenant.id>'),
    });
  });

  it('refuses a template that grows past 1,024 bytes', async () => {
    const { keys } = await bootKeys();
    await expect(keys.value('x'.repeat(1023))).rejects.toBeInstanceOf(LockKeyError);
  });

  it('is one lock for any method and the service, whether the id is a number or text', async () => {
    const { keys, locks } = await bootKeys();
    await hold(locks, 'v:42');
    const errors = await Promise.all([keys.value(42), keys.value('42'), keys.given('v:42')].map(rejection));
    expect(errors.map(({ code }) => code)).toEqual(Array(3).fill('LOCK_BUSY'));
  });
});

describe('a key that cannot work', () => {
  const define = (key) => () => {
    class Orders {
      @Locked(key)
      async place(productId, { quantity }, at = Date.now()) {
        return [productId, quantity, at];
      }
    }
    return Orders;
  };

  it.each([['stock:<productID>'], [['stock:<productId>', 'stock:<productID>']]])(
    '%j throws as the class is defined, and lists the names that exist',
    (key) => {
      const error = thrownBy(define(key));
      expect(error).toBeInstanceOf(LockError);
      for (const name of ['productID', 'productId', 'quantity']) expect(error.message).toContain(name);
    },
  );

  it.each([
    [''],
    [[]],
    [undefined],
    [7],
    ['stock:<>'],
    ['stock:<productId'],
    ['stock:<productId.>'],
    ['<constructor>'],
    ['<this.#tenant>'],
  ])('%j throws as the class is defined', (key) => expect(define(key)).toThrow(LockError));

  it('is a parameter that was left to a computed default', async () => {
    const Orders = define('at:<at>')();
    const { app } = await bootApp(RedisLockModule.forTesting(), { providers: [Orders] });
    expect(await app.get(Orders).place('p', { quantity: 1 }, 5)).toEqual(['p', 1, 5]);
    await expect(app.get(Orders).place('p', { quantity: 1 })).rejects.toBeInstanceOf(LockKeyError);
  });
});

// The packaging tests run the real tools. These are the rules, on names as a build leaves them.
describe('a placeholder whose parameter may have been renamed', () => {
  async function outcome(template: string | string[], method: (...args: any[]) => Promise<string>) {
    class Built {}
    const descriptor = { value: method, configurable: true };
    Object.defineProperty(Built.prototype, 'run', descriptor);
    const warn = jest.spyOn(Logger.prototype, 'warn').mockImplementation(() => {});
    let warnings: unknown[];
    try {
      Locked(template)(Built.prototype, 'run', descriptor);
    } finally {
      warnings = warn.mock.calls.flat();
      warn.mockRestore();
    }
    Object.defineProperty(Built.prototype, 'run', descriptor);
    const { app } = await bootApp(RedisLockModule.forTesting(), { providers: [Built] });
    return { key: await app.get<any>(Built).run('first', 'second'), warnings };
  }
  const doubt = expect.stringMatching(/^@Locked on Built\.run: .*<0>/);

  it.each([
    ['<id>', 'first', [], async (id, id2) => held(id, id2)],
    ['<id2>', 'second', [], async (id, id2) => held(id, id2)],
    ['<id>', 'second', [doubt], async (idle, id2) => held(idle, id2)],
    ['<id>', 'second', [doubt], async (other, id$1) => held(other, id$1)],
    [['<id>', 'b:<id>'], 'first', [doubt], async (id12) => held(id12)],
    ['<id2>', 'first', [doubt], async (id2, id22) => held(id2, id22)],
    ['<at>', 'first', [expect.stringContaining('key function')], async (at = Date.now()) => held(at)],
  ])('%j is the %s argument, with the warnings %j, in %s', async (template, key, warnings, method) => {
    expect(await outcome(template, method)).toEqual({ key, warnings });
  });

  const TO_BE_SURE = 'To be sure, use a position such as <0>, or a key function.';
  const COMPUTED =
    '<id> has a default that is not a literal, so a call that relies on it is refused. Write the value out, or use ' +
    'a key function with the same default.';

  // prettier-ignore
  it.each([
    ['<id>', `<id> names no parameter. A build seems to have renamed it, so it is assumed to be id2. ${TO_BE_SURE}`, async (id2, no3) => held(id2, no3)],
    ['<id2>', `<id2> is assumed to be id2, but a bundler may have renamed it to id22 or id2$1. ${TO_BE_SURE}`, async (id2, id22, id2$1) => held(id2, id22, id2$1)],
    ['<id>', COMPUTED, async ([id] = String(held)) => held(id)],
    ['<id>', COMPUTED, async ([id = 'a'] = String(held)) => held(id)],
    ['<id>', COMPUTED, compileFunction('return async function (_0, _1 = Date.now()) { var [id] = [_0, _1]; }')()],
  ])('%s gets the warning: %s', async (template, warning, method) => {
    expect((await outcome(template, method)).warnings).toEqual([`@Locked on Built.run: ${warning}`]);
  });

  it.each([
    ['<a1b>', async (a1b, a1b2) => held(a1b, a1b2)],
    ['<id>', async (id = 'a') => held(id)],
    ['<id>', async (id = void 0) => held(id)],
  ])('%s is in no doubt in %s', async (template, method) => {
    expect(await outcome(template, method)).toEqual({ key: 'first', warnings: [] });
  });

  it.each([
    ['two parameters could be meant', async (id2, id22) => held(id2, id22)],
    [
      'it names a local',
      async (order) => {
        const { id } = order;
        return held(id);
      },
    ],
  ])('is refused if %s', async (_, method) => {
    await expect(outcome('<id>', method)).rejects.toMatchObject({ code: 'LOCK_USAGE', message: doubt });
  });
});
