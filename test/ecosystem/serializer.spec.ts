// What `once` replays for results with classes, through the real class-transformer and ClassSerializerInterceptor.
import { describe, expect, it, jest } from '@jest/globals';
import { ClassSerializerInterceptor, Controller, Get, SerializeOptions, UseInterceptors } from '@nestjs/common';
import { Exclude, Expose, instanceToPlain, plainToInstance, Transform, Type } from 'class-transformer';
import { LockedRequest } from 'nestjs-locked';
import { bootApp, bootHttpApp, connect, logged, useRedis } from '../support/apps.js';

const redis = useRedis();
const SECRET = 'hunter2';

let apps = 0;
const setup = () => ({ connection: redis.url, prefix: `app${++apps}:` });
const warnings = () => logged.filter(({ level }) => level === 'warn').map(({ text }) => text);

/** The `revive` of the docs, which restores the root alone. */
const shallow = (type) => (plain) => Object.assign(new type(), plain);

class Order {
  constructor(public part?: unknown) {}
}
class User {
  name = 'ann';
  @Exclude() password = SECRET;
}
class Admin extends User {}
class Address {
  city = 'Oslo';
}
class Money {
  cents = 150;
  toJSON() {
    return '1.50';
  }
}

// Nest remembers the package for the whole process, so these tests come before any that creates an interceptor.
describe('in a process that has no interceptor', () => {
  async function runTwice(result: unknown) {
    const { locks } = await bootApp(setup());
    const call = () => locks.withLock('k', () => result, { once: { revive: shallow(Order) } });
    await call();
    return call();
  }

  it('decorators count all the same, since another process may replay the result', async () => {
    await expect(runTwice(new Order([new Money(), new User()]))).rejects.toThrow(/ClassSerializerInterceptor/);
  });

  it('so they do beside a toJSON() in a Set, and in a Map at the root', async () => {
    await expect(runTwice(new Order(new Set([new Money(), new User()])))).rejects.toThrow(/ClassSerializerInterceptor/);
    const { locks } = await bootApp(setup());
    const byName = new Map<string, object>([['price', new Money()]]).set('buyer', new User());
    const call = () => locks.withLock('k', () => byName, { once: { revive: (plain) => plain } });
    await expect(call().then(call)).rejects.toThrow(/ClassSerializerInterceptor/);
  });

  it('so does a decorator that reads a private field', async () => {
    class Profile {
      #isPrivate = true;
      @Transform(({ obj, value }) => (obj.#isPrivate ? '***' : value)) phone = SECRET;
    }
    const { locks } = await bootApp(setup());
    const revive = (plain) => plain;
    const call = () => locks.withLock('k', () => new Profile(), { once: { revive } });
    await expect(call().then(call)).rejects.toThrow(/ClassSerializerInterceptor/);
  });

  it('an object with toJSON() is replayed as what that returns', async () => {
    expect(await runTwice(new Order({ price: new Money() }))).toStrictEqual(new Order({ price: '1.50' }));
    expect(warnings()).toEqual([expect.stringContaining('Money at result.part.price')]);
  });
});

/** Returns the first answer of a route and the answer to its repeat. */
async function askTwice(make: () => unknown, revive, serializeOptions = {}) {
  const handler = jest.fn(make);
  @Controller()
  @UseInterceptors(ClassSerializerInterceptor)
  @SerializeOptions(serializeOptions)
  class Orders {
    @Get()
    @LockedRequest('order', { once: { revive } })
    show() {
      return handler();
    }
  }
  const { url } = await bootHttpApp(setup(), { controllers: [Orders] });
  const ask = () => fetch(url).then(async (response) => ({ status: response.status, body: await response.text() }));
  const [first, repeat] = [await ask(), await ask()];

  expect(first.status).toBe(200);
  expect(handler).toHaveBeenCalledTimes(1);
  expect(first.body + repeat.body).not.toContain(SECRET);
  return { first, repeat };
}

async function expectRefused(make: () => unknown, revive, serializeOptions = {}) {
  const { repeat } = await askTwice(make, revive, serializeOptions);
  expect(repeat).toMatchObject({ status: 500, body: expect.stringContaining('LOCK_USAGE') });
}

async function expectReplayed(make: () => unknown, revive) {
  const { first, repeat } = await askTwice(make, revive);
  expect(repeat.status).toBe(200);
  expect(JSON.parse(repeat.body)).toEqual(JSON.parse(first.body));
}

describe('a lost class that changes the answer is not stored', () => {
  it.each([
    ['an object', () => ({ buyer: new User() }), 'User at result.part.buyer'],
    ['an array', () => [{ by: new User() }, { by: new User() }], 'User at result.part[].by'],
    ['a Set', () => ({ set: new Set([new User()]) }), 'User at result.part.set[]'],
    ['a dictionary', () => ({ ids: { 7: new User(), 'a@b.c': new User() } }), 'User at result.part.ids[]'],
    ['a subclass', () => new Admin(), 'Admin at result.part'],
  ])('in %s', async (_, part, place) => {
    await expectRefused(() => new Order(part()), shallow(Order));
    expect(warnings()).toEqual([expect.stringContaining(`does not restore the class ${place}. `)]);
  });

  @Exclude()
  class ExcludedClass {
    @Expose() id = 7;
    token = SECRET;
  }
  class Grouped {
    @Expose({ groups: ['admin'] }) token = SECRET;
  }
  class Since {
    @Expose({ since: 2 }) token = SECRET;
  }
  class Until {
    @Expose({ until: 2 }) token = SECRET;
  }
  class Renamed {
    @Expose({ name: 'uid' }) id = 7;
  }
  class Masked {
    @Transform(() => '***') token = SECRET;
  }
  class MaskedForGuests {
    @Transform(() => '***', { groups: ['guest'] }) token = SECRET;
  }
  class AsksIfGuest {
    @Transform(({ value, options }) => (options.groups?.includes('guest') ? '***' : value)) token = SECRET;
  }
  class SearchesForGuest {
    @Transform(({ value, options }) => (options.groups?.some((group) => group === 'guest') ? '***' : value))
    token = SECRET;
  }
  class WithGetter {
    @Expose() get total() {
      return 3;
    }
  }
  class Converted {
    @Type(() => String) id = 7;
  }
  class Typed {
    @Type(() => User) user = { name: 'ann', password: SECRET };
  }
  class ShownByToJSON {
    @Exclude() token = SECRET;
    toJSON() {
      return { token: this.token };
    }
  }

  it.each<[any, object]>([
    [ExcludedClass, {}],
    [Grouped, { groups: ['guest'] }],
    [Since, { version: 1 }],
    [Until, { version: 3 }],
    [Renamed, {}],
    [Masked, {}],
    [MaskedForGuests, { groups: ['guest'] }],
    [AsksIfGuest, { groups: ['guest'] }],
    [SearchesForGuest, { groups: ['guest'] }],
    [WithGetter, {}],
    [Converted, {}],
    [Typed, {}],
    [ShownByToJSON, {}],
    [Money, {}],
  ])('%p, with the options %j', async (type, options) => {
    await expectRefused(() => new Order(new type()), shallow(Order), options);
    expect(warnings()).toEqual([expect.stringContaining(`${type.name} at result.part`)]);
  });

  it.each([
    ['returns its argument', (plain) => plain],
    ['returns another class', shallow(Address)],
    ['returns nothing', () => {}],
    ['returns a promise', async (plain) => shallow(User)(plain)],
    ['rejects', () => Promise.reject(new Error(SECRET))],
    ['throws', () => JSON.parse(SECRET)],
  ])('at the root, if revive %s', (_, revive) => expectRefused(() => new User(), revive));

  it('in an array at the root', () =>
    expectRefused(
      () => [new Address(), new Admin()],
      (plain) => plain,
    ));

  // class-transformer reads the classes of a Map's values only at the root. Elsewhere it takes them from @Type.
  it('in a Map at the root', async () => {
    await expectRefused(
      () => new Map([['ann', new User()]]),
      (plain) => plain,
    );
    expect(warnings()).toEqual([expect.stringContaining('User at result[]')]);
  });

  it('if revive restores only the base class', async () => {
    class Customer extends Address {
      @Exclude() card = SECRET;
    }
    await expectRefused(() => new Customer(), shallow(Address));
  });
});

describe('a copy with the right classes is not stored if it shows hidden data', () => {
  it('because a private field did the hiding', async () => {
    class Profile {
      #isPrivate: boolean;
      @Transform(({ obj, value }) => (obj.#isPrivate ? '***' : value)) phone = SECRET;
      constructor(isPrivate = false) {
        this.#isPrivate = isPrivate;
      }
    }
    await expectRefused(() => new Profile(true), shallow(Profile));
  });

  it('because toJSON() stores the field under another name', async () => {
    class Account extends User {
      toJSON() {
        return { name: this.name, pass: this.password };
      }
    }
    await expectRefused(() => new Account(), shallow(Account));
  });

  it('because revive moves the object', () =>
    expectRefused(
      () => new Order(new User()),
      ({ part }) => Object.assign(new Order(), { moved: part }),
    ));
});

describe('a lost class that does not change the answer is replayed, with one warning', () => {
  class TypedOrder {
    @Type(() => User) buyer = new User();
  }
  class ExcludingOrder {
    id = 7;
    @Exclude() seller = new User();
  }
  class TypedMap {
    @Type(() => User) byName: Map<string, User> = new Map([['ann', new User()]]);
  }
  class SelfSerializing extends User {
    toJSON() {
      return instanceToPlain(this);
    }
  }
  class Wrapper {
    user = new SelfSerializing();
  }
  class Delivery {
    @Expose() stops = [new Address(), new Address()];
  }

  it.each<[any, string]>([
    [Delivery, 'Address at result.stops[]'],
    [TypedOrder, 'User at result.buyer'],
    [ExcludingOrder, 'User at result.seller'],
    [TypedMap, 'User at result.byName[]'],
    [Wrapper, 'SelfSerializing at result.user'],
  ])('in %p', async (type, place) => {
    await expectReplayed(() => new type(), shallow(type));
    expect(warnings()).toEqual([expect.stringContaining(`does not restore the class ${place}. `)]);
  });

  it('beside a field that is different each time', async () => {
    let reads = 0;
    class Counted extends Order {
      @Expose() get reads() {
        return ++reads;
      }
    }
    const { repeat } = await askTwice(() => new Counted(new Address()), shallow(Counted));
    expect(repeat.status).toBe(200);
  });
});

describe('a revive that restores every class is replayed without a warning', () => {
  class Team {
    @Type(() => User) members = [new User()];
    @Type(() => Address) @Exclude() office = new Address();
    founded = new Date(0);
  }

  it('by plainToInstance', async () => {
    await expectReplayed(
      () => new Team(),
      (plain) => plainToInstance(Team, plain),
    );
    expect(logged).toEqual([]);
  });

  it('and may add a field', async () => {
    const { repeat } = await askTwice(
      () => new User(),
      (plain) => shallow(User)({ ...plain, isReplay: true }),
    );
    expect(JSON.parse(repeat.body)).toEqual({ name: 'ann', isReplay: true });
    expect(logged).toEqual([]);
  });
});

it('does not let the serializer call a function that is behind a toJSON()', async () => {
  const remove = jest.fn();
  class Model {
    remove = remove;
    toJSON() {
      return { id: 7 };
    }
  }
  const { locks } = await bootApp(setup());
  const call = () => locks.withLock('k', () => new Order(new Model()), { once: { revive: shallow(Order) } });
  await call();

  expect(await call()).toStrictEqual(new Order({ id: 7 }));
  expect(remove).not.toHaveBeenCalled();
});

it("hides the fields of a result that an earlier release stored unchecked, once today's revive is right", async () => {
  const { prefix } = setup();
  const { locks } = await bootApp({ connection: redis.url, prefix });
  const client = connect(redis.url);
  await locks.withLock('k', () => 0, { once: true });
  const [resultKey] = await client.keys(`${prefix}*:result:k`);
  const unchecked = `revive {"part":{"name":"ann","password":"${SECRET}"}}`;
  await client.set(resultKey, (await client.get(resultKey))!.replace('plain 0', unchecked), 'KEEPTTL');

  const revive = ({ part }) => new Order(shallow(User)(part));
  const replay = await locks.withLock('k', () => new Order(), { once: { revive } });
  expect(instanceToPlain(replay)).toEqual({ part: { name: 'ann' } });
});

describe('what is behind a toJSON()', () => {
  const behind = (hidden: unknown) => Object.assign(new Money(), { hidden });
  const circular = () => ((object) => Object.assign(object, { self: [object] }))({});

  async function replayOf(part: unknown) {
    const { locks } = await bootApp(setup());
    const call = () => locks.withLock('k', () => new Order(part), { once: { revive: shallow(Order) } });
    await call();
    return call();
  }

  it.each([
    ['a Set', new Set([1])],
    ['a Map', new Map([[1, {}]])],
    ['a typed array', Object.assign(new Uint8Array(1), { method() {} })],
    ['a constructor of its own, as in decimal.js', { constructor: Money, digits: [1] }],
    ['one object twice', ((shared) => [shared, shared])({})],
  ])('counts as sent by the interceptor if it is %s', async (_, hidden) => {
    await expect(replayOf(behind(hidden))).rejects.toThrow(
      '"once.revive" does not restore a class in it, which would change what ClassSerializerInterceptor sends.',
    );
  });

  it.each([
    ['a cycle', circular],
    ['a function in a Set', () => new Set([1, () => 1])],
    ['a function in a Map', () => new Map<number, unknown>([[1, 1]]).set(2, () => 1)],
  ])('is left unread if it has %s', async (_, hidden) => {
    expect(await replayOf(behind(hidden()))).toStrictEqual(new Order('1.50'));
  });

  const unread = () => behind(() => 1);

  it.each([
    ['an array', () => [1, unread()], [1, '1.50']],
    ['a Set', () => new Set([1, unread()]), new Set([1, '1.50'])],
    ['a Map', () => new Map([['a', unread()]]), new Map([['a', '1.50']])],
    ['an object with a Date and a Buffer', () => ({ a: unread(), b: new Date(0), c: Buffer.from('a') }), { a: '1.50' }],
  ])('is replayed as its toJSON() in %s', async (_, part, expected) => {
    expect(await replayOf(part())).toMatchObject({ part: expected });
  });

  it('does not hide a lost class around it', async () => {
    await expect(replayOf(Object.assign(new User(), { balance: unread() }))).rejects.toThrow(/ClassSerializer/);
  });
});

it.each([
  [2, 'every class is restored', {}, false],
  [6, 'a class is lost', new Address(), false],
  [9, 'a class is lost, and a field differs each time', new Address(), true],
])('the check serializes a result %i times if %s', async (times, _, part, varies) => {
  let count = 0;
  class Counted extends Order {
    @Transform(() => (count++, varies ? count : 0)) stamp = 0;
  }
  const { locks } = await bootApp(setup());
  await locks.withLock('k', () => new Counted(part), { once: { revive: shallow(Counted) } });
  expect(count).toBe(times);
});
