// What a developer is told about a mistake. A message must say where it is, what is wrong, and what to write in its place.
import { describe, expect, it, jest } from '@jest/globals';
import { Controller, Get, Injectable, Next, Post, Res, Scope, Sse } from '@nestjs/common';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import * as library from 'nestjs-locked';
import { createLocks as createPostgresLocks, PostgresLockModule } from 'nestjs-locked/postgres';
import { lastValueFrom, Observable, of } from 'rxjs';
import { bootApp, logged } from '../support/apps.js';
import { rejection } from '../support/waiting.js';
import { collect, thrownBy } from './probes.js';

// Nearly every call here is one that the types forbid.
const { HoldLocks, Idempotent, Leader, Locked, LockedRequest, OnOneInstance, Partitioned, RateLimited } =
  library as any;
const { LockService, RedisLockModule } = library;

const RATE = { limit: 1, per: '1s' };
const WINDOW = { window: '1m' };
const nothing = () => {};
const duration = (least: number) =>
  `a whole number of milliseconds from ${least} to 1e+12, or such a duration as text with a whole number and a ` +
  `lowercase unit ('500ms', '30s', '5m', '2h', '1d')`;

/** A class whose method `work` has the decorators, from the top down. */
function shopWith(decorators: any, returnType: unknown = Promise, method: unknown = async (_id) => {}): any {
  class Shop {}
  const descriptor = { value: method, configurable: true, writable: true };
  Object.defineProperty(Shop.prototype, 'work', descriptor);
  Reflect.defineMetadata('design:returntype', returnType, Shop.prototype, 'work');
  const decorated = Reflect.decorate([decorators].flat(), Shop.prototype, 'work', descriptor);
  Object.defineProperty(Shop.prototype, 'work', decorated);
  return Shop;
}

const parameter = (decorator) => (target, property) => decorator(target, property, 0);
const onClass = (type, ...decorators) => Reflect.decorate(decorators, type);
const boot = (metadata = {}) => bootApp(RedisLockModule.forTesting(), metadata);
/** Nest passes a logger the message, a stack, which these lines do not have, and the context. */
const errorLine = (message: string, context: string) => ({ level: 'error', text: `${message} undefined ${context}` });

const AFTER_RELEASE = 'an Observable would run after the release. Await it with lastValueFrom().';
const ONE_RESULT = '"once" stores one result, so it cannot take an Observable.';
const ONLY_RETURNED = '"once" replays what is returned, so it cannot take @Res() or @Next().';
const NO_TEMPLATE = 'the key must be a template, an array of templates, or a function.';
const FIXED_KEY = 'takes one fixed key, without placeholders. For any other, use';
const REMEDY = 'If the build minifies or renames them, use a position such as <0>, or a key function.';

describe('as the class is defined', () => {
  // prettier-ignore
  it.each<[string, () => unknown]>([
    [`@HoldLocks on Shop.work: ${AFTER_RELEASE}`, () => shopWith(HoldLocks(), Observable)],
    ['@HoldLocks() takes no key and no options.', () => HoldLocks('k')],
    [`@OnOneInstance on Shop.work: ${AFTER_RELEASE}`, () => shopWith(OnOneInstance('k', WINDOW), Observable)],
    ['@OnOneInstance on Shop.work: the key must be one template, or a function.', () => shopWith(OnOneInstance(['k'], WINDOW))],
    [`@OnOneInstance: "window" is required. It must be ${duration(1)}.`, () => OnOneInstance('k')],
    ['@RateLimited: "limit" is required. It must be a whole number from 1 to 1e+6.', () => RateLimited('k')],
    ['@RateLimited has no option "signal". It has: limit, per, wait, name, onBusy, onUnavailable, observable.', () => RateLimited('k', { signal: 1 })],
    ['@RateLimited on Shop.work: put @Locked above it. Below it, calls would pile up at the lock and then start together.', () => shopWith([RateLimited('k', RATE), Locked('k')])],
    ['@Leader on Shop.work: nobody would subscribe to its Observable. Await it with lastValueFrom().', () => shopWith(Leader('k'), Observable)],
    [`@Leader ${FIXED_KEY} lead().`, () => Leader('a:<id>:b')],
    ['@Partitioned on Shop.work: a method can lead under one key only.', () => shopWith([Partitioned('a', { ids: [] }), Leader('b')])],
    [`@Partitioned ${FIXED_KEY} partition().`, () => Partitioned(7, { ids: [] })],
    ['@Partitioned: the options must be an object with "ids".', () => Partitioned('k', ['a'])],
    ['@Locked on Shop.work: a generator would run after the release. Return an array or an Observable, or use acquire() inside it.', () => shopWith(Locked('k'), Object, function* () {})],
    ['@Leader on Object.work: only an instance method can be locked, not a property, accessor or static.', () => Leader('k')({}, 'work')],
    [`@Locked on Shop.work: ${NO_TEMPLATE}`, () => shopWith(Locked(['k', '']))],
    [`@LockedRequest: ${NO_TEMPLATE}`, () => LockedRequest(7)],
    ['The list of lock keys is empty.', () => LockedRequest([])],
    ['@Locked on Shop.work: <this.#a.b> cannot read a # field. Give the class a getter for it.', () => shopWith(Locked('<this.#a.b>'))],
    [`@Locked on Shop.work: <id> names no parameter. The parameters are: (none). ${REMEDY}`, () => shopWith(Locked('<id>'), Promise, async () => {})],
    [`@Locked on Shop.work: <id> names no parameter. The parameters are: idle2, id2x. ${REMEDY}`, () => shopWith(Locked('<id>'), Promise, async (_a, idle2, id2x) => [idle2, id2x])],
    [`@Locked on Shop.work: <1st> names no parameter. The parameters are: first. ${REMEDY}`, () => shopWith(Locked('<1st>'), Promise, async (first) => first)],
    [`@Locked on Shop.work: ${ONE_RESULT}`, () => shopWith(Locked('k', { once: true, observable: true }))],
    [`@LockedRequest on Shop.work: ${ONE_RESULT}`, () => shopWith(LockedRequest('k', { once: true }), Observable)],
    [`@Locked on Shop.work: ${ONLY_RETURNED}`, () => shopWith([Locked('k', { once: true }), parameter(Res())])],
    [`@LockedRequest on Shop.work: ${ONLY_RETURNED}`, () => shopWith([LockedRequest('k', { once: true }), parameter(Next())])],
    ['@Locked: "once" needs one key, not several.', () => Locked(['a', 'b'], { once: true })],
    ['@LockedRequest: "once" needs one key, not several.', () => LockedRequest(['a', 'b'], { once: true })],
    ['@LockedRequest: <cookies> is not a part of a request. The parts are: params, query, body, headers, user.', () => LockedRequest('<cookies.id>')],
    ['@LockedRequest on Shop is used twice. Keep one of them, and give it an array of keys.', () => onClass(shopWith([]), LockedRequest('a'), LockedRequest('b'))],
    ['@Idempotent on Shop.work is there twice.', () => shopWith([Idempotent(), Idempotent()])],
    ['@Idempotent on field: it belongs on a controller or one of its routes.', () => Idempotent()({}, 'field')],
    ['@Idempotent on fixed: it belongs on a controller or one of its routes.', () => Idempotent()(class {}, 'fixed', { value: nothing })],
    ['@Idempotent: "header" must be the name of a header, not 7.', () => Idempotent({ header: 7 })],
    [`@Idempotent: "omitHeaders" must be an array of names of headers, not [ 'a', 'b c' ].`, () => Idempotent({ omitHeaders: ['a', 'b c'] })],
    [`@Idempotent: "keepFor" must be ${duration(1000)}, not 999.`, () => Idempotent({ keepFor: 999 })],
  ])('%s', (message, mistake) => {
    expect(thrownBy(mistake).message).toBe(message);
  });

  it.each(['a:${id}', 'a>', '<0 1>', '<0[1]>', '<0?.id>', '<0..id>', '<<0>>'])(
    'the template %s is malformed',
    (key) => {
      expect(thrownBy(() => shopWith(Locked(key))).message).toBe(
        `@Locked on Shop.work: the key template "${key}" is malformed. Placeholders look like <id> or <a.b>.`,
      );
    },
  );

  // prettier-ignore
  it.each<[object, string]>([
    [{ wait: -1 }, `@Locked: "wait" must be ${duration(0)}, or Infinity, not -1.`],
    [{ fair: { a: { b: 1 } } }, '@Locked: "fair" must be true or false, not { a: [Object] }.'],
    [{ mode: 'read' }, `@Locked: "mode" must be 'exclusive' or 'shared', not 'read'.`],
    [{ permits: '2' }, `@Locked: "permits" must be a whole number from 1 to 1e+9, not '2'.`],
    [{ name: '' }, `@Locked: "name" must be a string that is not empty, not ''.`],
    [{ label: 7 }, '@Locked: "label" must be a string of at most 256 bytes, not 7.'],
    [{ onBusy: 'run' }, `@Locked: "onBusy" must be 'skip' or a function, not 'run'.`],
    [{ onUnavailable: 1 }, `@Locked: "onUnavailable" must be 'skip', 'run' or a function, not 1.`],
    [{ once: [] }, '@Locked: "once" must be true, false or an object, not [].'],
    [{ once: { keepFor: 1 } }, `@Locked's "once": "keepFor" must be ${duration(1000)}, or a function, not 1.`],
    [{ once: { revive: 1 } }, `@Locked's "once": "revive" must be a function, not 1.`],
    [{ once: true, permits: 2 }, '@Locked: "once" needs an exclusive lock, so it cannot take "permits" or a shared "mode".'],
    [{ once: true, onUnavailable: 'run' }, `@Locked: "once" cannot take "onUnavailable: 'run'", which could run a second time.`],
    [{ mode: 'shared', permits: 2 }, '@Locked: "mode" and "permits" cannot be used together. Choose one.'],
    [{ weight: 2 }, '@Locked: "weight" (2) cannot exceed "permits" (not set).'],
    [{ weight: 3, permits: 2 }, '@Locked: "weight" (3) cannot exceed "permits" (2).'],
    [[], '@Locked: the options must be an object.'],
  ])('the options %j are refused with the values that work', (options, message) => {
    expect(thrownBy(() => Locked('k', options)).message).toBe(message);
  });

  it.each<[string, () => unknown]>([
    ['the longest label', () => Locked('k', { label: 'é'.repeat(128) })],
    ['the largest weight', () => Locked('k', { weight: 1000, permits: 1000 })],
    ['the largest limit', () => RateLimited('k', { limit: 1_000_000, per: 1 })],
    ['once with a list of one key, and one permit', () => Locked(['k'], { once: true, permits: 1 })],
    ['once: false on a shared lock with two keys', () => Locked(['a', 'b'], { once: false, mode: 'shared' })],
    ['no omitted header', () => Idempotent({ omitHeaders: [] })],
    ['a placeholder with spaces, beside a dollar sign', () => shopWith(Locked('$< 10.id >{}'))],
    ['@Res() without once', () => onClass(shopWith([Get(), parameter(Res())]), LockedRequest('k'))],
  ])('%s is no mistake', (_name, define) => {
    expect(define).not.toThrow();
  });
});

describe("in the module's options", () => {
  const [redis, postgres] = [library.createLocks, createPostgresLocks];
  const BAD_TABLE =
    'PostgresLockModule: "table" must be a name or schema.name, each of 1 to 63 bytes and without control characters';

  // prettier-ignore
  it.each<[string, (options: any) => unknown, object]>([
    [`RedisLockModule: "prefix" must be a string without braces, not '{'.`, redis, { prefix: '{' }],
    ['RedisLockModule: "defaults" must be an object, not null.', redis, { defaults: null }],
    ['RedisLockModule defaults has no option "name". It has: wait, lease, maxHold, fair, reentrant.', redis, { defaults: { name: 'a' } }],
    ['RedisLockModule: "replicas" must be a whole number from 0 to 1e+2, not 101.', redis, { replicas: '101' }],
    [`RedisLockModule: "leaders" must be true or false, not 'yes'.`, redis, { leaders: ' yes ' }],
    ['RedisLockModule: "connection" must be a URL, ioredis options or an ioredis client.', redis, { connection: ' ' }],
    ['RedisLockModule: "credentials" must be a function.', redis, { credentials: 'hunter2' }],
    ['PostgresLockModule: "connection" must be a URL, pg options or a pg Pool.', postgres, { connection: ' ' }],
    ['PostgresLockModule: "connection" must be a URL, pg options or a pg Pool.', postgres, { connection: 5432 }],
    ['PostgresLockModule: "connection" must be a URL, pg options or a pg Pool, and is undefined. Is its variable set?', postgres, { connection: undefined }],
    [`${BAD_TABLE}, not 7.`, postgres, { table: 7 }],
    [`${BAD_TABLE}, not 'a.'.`, postgres, { table: 'a.' }],
    [`${BAD_TABLE}, not '\\ta'.`, postgres, { table: '\ta' }],
  ])('%s', (message, create, options) => {
    expect(thrownBy(() => create({ connection: 'memory://', ...options })).message).toBe(message);
  });

  it("PostgresLockModule's forTesting checks them too", async () => {
    await expect(bootApp(PostgresLockModule.forTesting({ table: '' }))).rejects.toThrow('"table" must be');
  });

  it('options that are no object stop the boot', async () => {
    const booting = bootApp(RedisLockModule.forTesting('memory://' as any));
    await expect(booting).rejects.toThrow('RedisLockModule: the options must be an object.');
  });

  it('the longest table name, "Infinity" as text, and frozen options are no mistake', async () => {
    const table = `${'s'.repeat(63)}.${'t'.repeat(63)}`;
    const options: any = Object.freeze({ connection: 'memory://', table, maxWaiters: 'Infinity', leaders: 'TRUE' });
    await boot();
    await using locks = postgres(options);
    expect(await locks.withLock('k', () => 'ran')).toBe('ran');
  });
});

describe('at the call, where it is logged once', () => {
  const nest = (locks, outer, inner) => locks.withLock('k', () => locks.withLock('k', nothing, inner), outer);
  const stricter = (asked: string, held: string) =>
    `LOCK_USAGE on "k": A nested call asks for a lock (${asked}) that is stricter than the one its caller holds on ` +
    `the same key (${held}), and would wait for itself. Take the stricter one in the outer call.`;
  const unusable = (what: string) => `LOCK_KEY: The lock key cannot be built: the key is ${what}.`;
  const named = (text: unknown) => Object.create(Object.assign(Object.create({}), { toString: text }));

  async function expectLogged(call: () => unknown, line: string): Promise<void> {
    const error = await rejection(Promise.resolve().then(call));
    expect(logged).toEqual([errorLine(line, 'RedisLock')]);
    expect(line.endsWith(`: ${error.message}`)).toBe(true);
  }

  // prettier-ignore
  it.each<[string, (locks: any) => unknown]>([
    ['LOCK_USAGE: withLock takes a key, then a function, then options.', (locks) => locks.withLock('k')],
    ['LOCK_USAGE: holdLocks takes a function.', (locks) => locks.holdLocks()],
    ['LOCK_USAGE: lead takes a key, then a function, then options.', (locks) => locks.lead('k')],
    ['LOCK_USAGE: lead: the options must be an object.', (locks) => locks.lead('k', nothing, 1)],
    ['LOCK_USAGE: partition takes a key, ids, a function, then options.', (locks) => locks.partition('k', [])],
    ['LOCK_USAGE: partition: the options must be an object.', (locks) => locks.partition('k', [], nothing, 1)],
    ['LOCK_USAGE: onOneInstance takes a key, a function, then options.', (locks) => locks.onOneInstance('k', WINDOW)],
    ['LOCK_USAGE: onOneInstance has no option "wait". It has: window, lease, maxHold, name, label.', (locks) => locks.onOneInstance('k', nothing, { wait: 0 })],
    ['LOCK_USAGE on "k": onOneInstance takes the lock itself, and its caller already holds that key.', (locks) => locks.withLock(['a', 'k'], () => locks.onOneInstance('k', nothing, WINDOW))],
    ['LOCK_USAGE: rateLimit: "signal" must be an AbortSignal, not null.', (locks) => locks.rateLimit('k', { signal: null })],
    ['LOCK_USAGE: list takes the start of a key, as a string.', (locks) => collect(locks.list(7))],
    ['LOCK_USAGE: acquire: "reentrant" must be false, since a handle never re-enters, not true.', (locks) => locks.acquire('k', { reentrant: true })],
    [`LOCK_USAGE: tryAcquire: "wait" must be 0, since it tries once, not 'soon'.`, (locks) => locks.tryAcquire('k', { wait: 'soon' })],
    ['LOCK_USAGE: withLock: the options must be an object, not a promise.', (locks) => locks.withLock('k', nothing, Promise.resolve())],
    [stricter('exclusive', "mode: 'shared'"), (locks) => nest(locks, { mode: 'shared' }, {})],
    [stricter('permits: 2', 'permits: 3'), (locks) => nest(locks, { permits: 3 }, { permits: 2 })],
    [stricter('permits: 3, weight: 2', 'permits: 3'), (locks) => nest(locks, { permits: 3 }, { permits: 3, weight: 2 })],
    ['LOCK_KEY: This call takes one key. For several, use withLock or @Locked.', (locks) => locks.inspect(['a'])],
    ['LOCK_KEY: One call can take 1000 lock keys, not 1001.', (locks) => locks.acquire([...Array(1001).keys()])],
    ['LOCK_KEY: The lock key is longer than 1024 bytes.', (locks) => locks.forget(`${'锁'.repeat(341)}xx`)],
    ['LOCK_KEY: The lock key is not well-formed text: it has half a character (a lone surrogate).', (locks) => locks.forceRelease('a\udc00')],
    [unusable('an empty string'), (locks) => locks.acquire('')],
    [unusable('an array'), (locks) => locks.acquire([['a']])],
    [unusable('an invalid date'), (locks) => locks.acquire(new Date(NaN))],
    [unusable('null'), (locks) => locks.acquire(null)],
    [unusable('undefined'), (locks) => locks.acquire(undefined)],
    [unusable('NaN'), (locks) => locks.acquire(NaN)],
    [unusable('a function'), (locks) => locks.acquire(nothing)],
    [unusable('an object without its own toString()'), (locks) => locks.acquire(named(() => 7))],
    [unusable('an object without its own toString()'), (locks) => locks.acquire(named(undefined))],
  ])('%s', async (line, call) => {
    const { locks } = await boot();
    await expectLogged(() => call(locks), line);
  });

  // prettier-ignore
  it.each<[string, unknown, unknown?, unknown?]>([
    [`LOCK_USAGE: @Locked's options function: the options must be an object.`, Locked('k', () => 1)],
    [`LOCK_USAGE: @Locked on Shop.work: ${ONE_RESULT}`, Locked('k', () => ({ once: true })), Observable],
    ['LOCK_USAGE: @Locked on Shop.work: the method is declared as "observable", but did not return an Observable.', Locked('k'), Observable],
    [`LOCK_USAGE: @RateLimited's options function: "per" is required. It must be ${duration(1)}.`, RateLimited('k', () => ({ limit: 1 })), Observable],
    ['LOCK_USAGE: @RateLimited on Shop.work: the method returned an Observable, which would start later. Set the option "observable: true".', RateLimited('k', RATE), Promise, () => of(1)],
    ['LOCK_KEY: The lock key cannot be built: <0> is undefined.', OnOneInstance('<0>', WINDOW)],
    [unusable('undefined'), RateLimited(nothing, RATE)],
  ])('%s', async (...[line, decorator, returnType, method]) => {
    const Shop = shopWith(decorator, returnType, method);
    const { app } = await boot({ providers: [Shop] });
    const result = app.get(Shop).work();
    await expectLogged(() => (result instanceof Observable ? lastValueFrom(result) : result), line);
  });

  it.each([
    [999, '999'],
    [null, 'null'],
    [{ password: 'hunter2' }, 'an object'],
  ])('a keepFor function that returns %j gets a warning that shows %s', async (returned: any, shown) => {
    const { locks } = await boot();
    await locks.withLock('k', nothing, { once: { keepFor: () => returned } });
    expect(logged[0].text).toContain(`"once.keepFor" must return ${duration(1000)}, not ${shown}.`);
  });

  it.each([
    [{}, { permits: 3, weight: 3 }],
    [{ permits: 3 }, { permits: 3 }],
    [{ permits: 3, weight: 2 }, { permits: 4 }],
    [{ permits: 3 }, { mode: 'shared' }],
  ])(
    'inside a lock with %j, one with %j is no mistake, and nor is a handle that does not re-enter',
    async (outer, inner) => {
      const { locks } = await boot();
      await nest(locks, outer, inner);
      await (await locks.acquire('k', { reentrant: false } as object)).release();
      expect(logged).toEqual([]);
    },
  );

  it('text that only resembles a mistake is a key, and an error shows it as it was given', async () => {
    const { locks } = await boot();
    const texts = ['[object Object] 7', '7 [object Object]', '\u{10000}rate:k', `${'锁'.repeat(341)}x`];
    for (const text of texts) {
      await using _handle = await locks.acquire(named(() => text));
      expect((await rejection(locks.acquire(text, { wait: 0 }))).key).toBe(text);
    }
  });

  it('a call without an app says how a test gets locks', async () => {
    const Shop = shopWith(Locked('k'));
    const { app, close } = await boot({ providers: [Shop, { provide: 'made', useFactory: () => new Shop() }] });
    const mocked = new Shop();
    for (const injected of Object.getOwnPropertySymbols(app.get(Shop))) mocked[injected] = jest.fn();
    const made = app.get('made');
    await made.work();
    await close();
    await Promise.all([rejection(made.work()), rejection(mocked.work())]);
    thrownBy(() => new LockService(jest.fn() as never));
    const problems = [
      '@Locked on Shop.work was called on an instance that no running Nest app made, or from its constructor, so it ' +
        'has no locks. Make the class a provider and inject it.',
      '@Locked on Shop.work was called on an instance whose dependencies are mocks, so it has no locks.',
      'LockService was given a mock for its locks.',
    ];
    const remedy =
      "In a test, call useTestLocks() from 'nestjs-locked/testing', or import the lock module's forTesting().";
    expect(logged).toEqual(problems.map((each) => errorLine(`LOCK_USAGE: ${each} ${remedy}`, 'Locks')));
  });
});

describe('as the app boots', () => {
  const NOT_HTTP =
    'it replays HTTP responses, so it belongs on a controller or one of its routes. Use "once" elsewhere.';
  const controller = (type, ...more) => ({ controllers: [onClass(type, Controller(), ...more)] });
  const dropping = (_target, _property, descriptor) => void (descriptor.value = () => {});
  const onceBase = () => onClass(class {}, LockedRequest('k', { once: true })) as any;

  // prettier-ignore
  it.each<[string, () => object]>([
    ['RedisLockModule is imported more than once. It is global, so import it in the root module only. In a test, replace it with overrideModule().', () => ({ imports: [RedisLockModule.forTesting({ prefix: 'other:' })] })],
    ['@Leader needs a singleton, and Shop is transient, request-scoped, or depends on a provider that is request-scoped.', () => ({ providers: [onClass(shopWith(Leader('k')), Injectable({ scope: Scope.REQUEST }))] })],
    [`@Idempotent on Shop: ${NOT_HTTP}`, () => ({ providers: [onClass(shopWith([]), Idempotent())] })],
    ['@Idempotent on Shop.work: a stream of events cannot be replayed.', () => controller(shopWith([Sse(), Idempotent()]))],
    ['@Idempotent on Shop.work: it takes the place of "once" in @LockedRequest. Remove one of the two.', () => controller(shopWith([Post(), Idempotent()]), LockedRequest('k', { once: true }))],
    ['@Idempotent on Shop.work: a decorator above it has replaced the method and dropped its metadata. Put @Idempotent above that one.', () => controller(shopWith([Post(), dropping, Idempotent()]))],
    [`@LockedRequest on Files.send: ${ONLY_RETURNED}`, () => { class Files extends onceBase() { @Get() send(@Res() _response) {} } return controller(Files); }],
  ])('%s', async (message, metadata) => {
    expect((await rejection(boot(metadata()))).message).toBe(message);
  });
});

describe('an error', () => {
  const { LockBusyError, LockKeyError, LockLostError, LockMismatchError, LockUnavailableError } = library;

  it.each([
    ['expired', 'its lease ran out before it could be renewed'],
    ['gone', 'the store no longer has it'],
    ['forced', 'it was released by force'],
    ['max-hold', 'it was held for longer than maxHold'],
    ['shutdown', 'the app shut down while it was held'],
    ['released', 'it has already been released'],
  ] as const)('explains the loss "%s", and keeps the result from loggers', (reason, why) => {
    const error = new LockLostError('k', reason, 'hunter2');
    expect(error.getResponse()).toEqual({ statusCode: 500, code: 'LOCK_LOST', message: `The lock was lost: ${why}.` });
    expect([error.result, JSON.stringify(Object.entries(error)).includes('hunter2')]).toEqual(['hunter2', false]);
  });

  it('has a holder and a deadlock only if they are known, and no more of the holder than who it is', () => {
    const who = { owner: 'web-1', name: 'stock', label: 'request-7' };
    expect(new LockBusyError('k', 'Busy.', { ...who, fence: 7 } as any).holder).toEqual(who);
    expect(Object.keys(new LockBusyError('k')).filter((name) => /holder|deadlock/.test(name))).toEqual([]);
  });

  // prettier-ignore
  it.each([
    [3, 'LOCK_KEY: No id.', new LockKeyError('No id.', 400)],
    [9, 'LOCK_MISMATCH: The key has already been used for another request.', new LockMismatchError('k')],
    [10, 'LOCK_BUSY: The lock is busy. Try again later.', new LockBusyError('k')],
    [13, 'LOCK_KEY: No id.', new LockKeyError('No id.')],
    [14, 'LOCK_UNAVAILABLE: Locks are unavailable: it is down.', new LockUnavailableError('k', 'it is down')],
  ])('has the gRPC status %i for "%s", also if the request is empty', async (code, details, error) => {
    const host = new ExecutionContextHost([undefined, {}, { sendMetadata: nothing }]);
    const sent = await rejection(lastValueFrom(new library.LockRpcExceptionFilter().catch(error, host)));
    expect(sent).toEqual({ code, details, message: details });
  });
});
