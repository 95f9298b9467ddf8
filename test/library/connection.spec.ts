import { inspect } from 'node:util';
import { describe, expect, it } from '@jest/globals';
import type { RedisOptions } from 'ioredis';
import { LockUsageError } from 'nestjs-locked';
import { systemEnvironment } from '../../libs/redis-lock/src/time/system-environment.js';
import { moduleSettings } from '../../libs/redis-lock/src/settings/module-settings.js';
import { connectRedis } from '../../libs/redis-lock/src/store/redis/connect.js';
import { templateOf } from '../../libs/redis-lock/src/store/redis/ioredis/template.js';
import { bootApp, connect, logged, useRedis } from '../support/apps.js';
import { forThisTest } from '../support/faults.js';
import { Relay } from '../support/relay.js';
import { hold, until } from '../support/waiting.js';
import { thrownBy } from './probes.js';

const PASSWORD = 'hunter2/#@?%';
const ENCODED = encodeURIComponent(PASSWORD);
const STRAYED = 'but its options say 0, which locks use. Set its "db" option.';
const redis = useRedis({ config: [`requirepass "${PASSWORD}"`] });

/** Reads the options as a boot does, but never connects, so that a missed check cannot reach the default address. */
function warningsFor(options: object): string[] {
  const warnings: string[] = [];
  connectRedis(moduleSettings(options), systemEnvironment(), (message) => warnings.push(message));
  return warnings;
}

describe('"connection"', () => {
  it.each<[string, (at: string) => any, number]>([
    ['a URL with a user', (at) => `redis://default:${ENCODED}@${at}`, 0],
    ['a URL with a database, and space around it', (at) => ` redis://:${ENCODED}@${at}/2\n`, 2],
    ['a URL with a query', (at) => `redis://${at}/?password=${ENCODED}&db=3&family=0&tls=false`, 3],
    ["Valkey's scheme", (at) => `valkey://default:${ENCODED}@${at}`, 0],
    ['a bare address with options', (at) => ({ url: at, password: PASSWORD, db: 4 }), 4],
    [
      'a URL whose password and database options replace',
      (at) => ({ url: `redis://:old@${at}/1`, password: PASSWORD, db: 5 }),
      5,
    ],
    [
      'a URL with options that are not set',
      (at) => ({ url: `redis://:${ENCODED}@${at}/6`, password: undefined, host: undefined }),
      6,
    ],
    ['options as text', (at) => ({ host: '127.0.0.1', port: at.split(':')[1], password: PASSWORD, db: '7' }), 7],
  ])('may be %s', async (key, connectionTo, db) => {
    const { locks } = await bootApp({ connection: connectionTo(`127.0.0.1:${redis.server.port}`) });

    await hold(locks, key);

    expect(await connect(redis.url, { password: PASSWORD, db }).keys(`*:lock:${key}`)).toHaveLength(1);
    expect(logged).toEqual([]);
  });

  it.each<[unknown, string]>([
    ['https://:hunter2@eu1.example.test', 'REST'],
    ['amqp://:hunter2@example.test', 'another scheme'],
    ['example.test:6380,password=hunter2,ssl=True', '.NET'],
    ['"redis://:hunter2@example.test:6379"', 'URL such as'],
    ['redis-cli -u redis://:hunter2@example.test:6379', 'URL such as'],
    ['redis://:hunter2@', 'no host'],
    ['redis://', 'no host'],
    ['redis://:hunter2@undefined:6379', 'host'],
    ['undefined', 'host'],
    ['redis://:hunter2@${REDIS_HOST}:6379', 'host'],
    ['redis://:hunter2@one.test:6379,two.test:6379', 'cannot be read'],
    ['redis://:hunter2@example.test:0', 'port'],
    ['redis://:hunter2@example.test:6379/cache', 'database'],
    ['redis://:hunter2@example.test:6379/-1', 'database'],
    ['redis://app:12/hunter2@example.test', 'before its "@"'],
    ['redis://app:12#hunter2@example.test', 'before its "@"'],
    ['redis://app:12?hunter2@example.test', 'before its "@"'],
    ['example.test:6379/0', '"redis://"'],
    [{ url: new URL('redis://:hunter2@example.test') }, 'no string'],
    [new URL('redis://:hunter2@example.test'), 'as a string'],
    [{ url: '' }, 'no host'],
    [{ url: 'redis://:hunter2@example.test', port: 6380 }, 'both "url" and "port"'],
    [{ url: 'redis://:hunter2@example.test', socket: { tls: true } }, '"socket"'],
    [{ host: 'redis://:hunter2@example.test' }, 'host'],
    [{ host: 'example.test', db: 1.5 }, 'database'],
    [{ host: 'example.test', port: 65_536 }, 'port'],
    [{ host: 'example.test', port: 6379.5 }, 'port'],
    [{ host: 'example.test', port: NaN }, 'port'],
    [{ sentinels: [{ host: 'example.test' }], password: 'hunter2' }, 'name of master'],
    [{ url: 'rediss://example.test', tls: { ca: '/etc/ssl/redis.pem' } }, 'PEM text'],
    [{ url: 'rediss://example.test', tls: { ca: String.raw`-----BEGIN CERTIFICATE-----\nMIIB` } }, 'line breaks'],
    [{ isOpen: false, duplicate() {}, options: { url: 'redis://:hunter2@example.test' } }, 'node-redis'],
    [{ addresses: [{ host: 'example.test' }], credentials: { password: 'hunter2' } }, 'Write { host, port }'],
    [{ host: 'example.test', useTLS: true }, '"tls: {}"'],
    [{ invokeScript() {}, config: { credentials: { password: 'hunter2' } } }, 'valkey-glide client'],
    [{ customCommands: {}, subscriberMode: false, duplicate() {}, options: { password: 'hunter2' } }, "'memory://'"],
    [Promise.resolve('redis://:hunter2@example.test'), 'promise'],
  ])('refuses %p with the cause, and without the password', (connection, cause) => {
    const error = thrownBy(() => warningsFor({ connection }));

    expect(error).toBeInstanceOf(LockUsageError);
    expect(error.message).toContain('"connection"');
    expect(error.message).toContain(cause);
    expect(inspect(error)).not.toContain('hunter2');
  });

  const URL_FORM = 'must be a URL such as rediss://user:password@host:6379/0, with the password URL-encoded. It has';
  const FORMS =
    'Pass a URL, { url, ...options }, ioredis options such as { host, port }, or an ioredis Redis or Cluster';
  const NOT_GLIDE =
    'Write { host, port } with "tls: {}" for "useTLS", or for a cluster new Cluster([{ host, port }]) from ioredis';
  const NOT_PEM =
    'has a "tls.ca" that is not a certificate. Give the PEM text itself, with its line breaks, and not the name of its file';

  it.each<[unknown, string]>([
    ['HTTP://example.test', `${URL_FORM} the scheme of a REST endpoint, which cannot serve locks`],
    ['redis+sentinel://example.test', `${URL_FORM} another scheme`],
    ['s://example.test', `${URL_FORM} another scheme`],
    ['example.test,abortConnect=false', `${URL_FORM} the form of a .NET connection string`],
    ['rediss://user:password@/0', `${URL_FORM} no host`],
    ['redis://?db=1', `${URL_FORM} no host`],
    ['redis://example.test:65536', `${URL_FORM} a host, port or password that cannot be read`],
    ['redis://example.test/cache', `${URL_FORM} a database that is not a number`],
    ['redis://example.test/-1', `${URL_FORM} a database that is not a whole number`],
    ['redis://app:12#abc@example.test', `${URL_FORM} a "/", "?" or "#" before its "@"`],
    ['example.test:6379/0', `${URL_FORM} a path, but no "redis://" before its host`],
    ['redis://null', `${URL_FORM} a host that is not a name or an address`],
    [{ port: 0 }, 'has a port that is not from 1 to 65535'],
    [{ sentinels: [{ host: 'example.test' }] }, 'has options that ioredis refuses: Requires the name of master'],
    [{ host: 'example.test', tls: { ca: ['ca.pem'] } }, NOT_PEM],
    [{ host: 'example.test', tls: { ca: 'ca.pem', rejectUnauthorized: true } }, NOT_PEM],
    [{ isOpen: true }, `is a node-redis client, which the library cannot use. ${FORMS}`],
    [{ invokeScript() {} }, `is a valkey-glide client, which the library cannot use. ${NOT_GLIDE}`],
    ...['addresses', 'useTLS'].map((name): [object, string] => [
      { [name]: true },
      `has "${name}", an option of valkey-glide. ${NOT_GLIDE}`,
    ]),
    ...['duplicate', 'socket', 'nodes', 'rootNodes', 'redisOptions', 'uri', 'connectionString'].map(
      (name): [object, string] => [
        { [name]: {}, options: {} },
        `has "${name}", which is not an ioredis option. ${FORMS}`,
      ],
    ),
    [{ duplicate() {}, status: 'ready' }, `has "duplicate", which is not an ioredis option. ${FORMS}`],
    ...['host', 'port', 'path', 'sentinels', 'Connector'].map((name): [object, string] => [
      { url: 'redis://example.test', [name]: 'other' },
      `has both "url" and "${name}". Leave one out`,
    ]),
  ])('refuses %p in a whole sentence', (connection, fault) => {
    expect(thrownBy(() => warningsFor({ connection })).message).toBe(`RedisLockModule: "connection" ${fault}.`);
  });

  const PEM = '-----BEGIN TRUSTED CERTIFICATE-----\r\nMIIB';

  // Nothing connects here: these are the options that a connection would be made with.
  it.each<[unknown, object]>([
    [{}, { host: '127.0.0.1', port: 6379, tls: undefined }],
    [{ password: 'hunter2' }, { host: '127.0.0.1', port: 6379, password: 'hunter2' }],
    // Options that have a part of an address get the rest from ioredis, as the app's own client would.
    [{ port: 6380 }, { host: 'localhost', port: 6380 }],
    [{ host: 'example.test' }, { host: 'example.test', port: 6379 }],
    ['example.test:6380', { host: 'example.test', port: 6380, family: 0, tls: undefined }],
    ['redis://undefined.test:65535?family=6', { host: 'undefined.test', port: 65_535, family: 6 }],
    ['redis://dev-null:1', { host: 'dev-null', port: 1 }],
    ['VALKEYS://example.test', { host: 'example.test', tls: {} }],
    ['redis://example.test?tls=true', { tls: {} }],
    ['redis://example.test?ssl=10', { tls: {} }],
    ['redis://example.test?ssl=01', { tls: {} }],
    ['redis://example.test?ssl=0&tls=FALSE', { tls: undefined }],
    [{ url: 'rediss://example.test', tls: false }, { tls: {} }],
    [{ url: 'rediss://example.test', tls: null }, { tls: {} }],
    ['redis://:a,b=c@example.test', { password: 'a,b=c' }],
    ['redis://example.test/?password=a@b', { password: 'a@b' }],
    ['redis://example.test?password=https://a', { host: 'example.test', password: 'https://a' }],
    ['redis://example.test?password=redis://', { host: 'example.test', password: 'redis://' }],
    ['redis://example.test?password=valkeys://a', { password: 'valkeys://a', tls: undefined }],
    ['/run/user@1/redis.sock', { path: '/run/user@1/redis.sock' }],
    ['redis://example.test?path=/run/redis.sock', { path: '/run/redis.sock' }],
    [{ path: '/run/redis.sock', port: 0 }, { path: '/run/redis.sock' }],
    [{ sentinels: [{ host: 'example.test' }], name: 'locks', port: 0 }, { name: 'locks' }],
    [{ host: 'example.test', customCommands: {} }, { host: 'example.test' }],
    [{ host: 'example.test', subscriberMode: false }, { host: 'example.test' }],
    [{ host: 'example.test', tls: { ca: ['ca.pem', PEM] } }, { tls: { ca: ['ca.pem', PEM] } }],
    [{ host: 'example.test', tls: { ca: 'ca.pem', rejectUnauthorized: false } }, { tls: { ca: 'ca.pem' } }],
  ])('reads %p as %p', (connection, options) => {
    const client = templateOf(connection as string, () => {});
    expect([client.status, client.options]).toMatchObject(['wait', options]);
    expect(Boolean((client.options as RedisOptions).tls)).toBe(Boolean((options as RedisOptions).tls));
  });

  it.each([
    [undefined],
    [{ url: undefined }],
    [{ host: undefined, port: 6379 }],
    [{ host: '' }],
    [{ password: 'hunter2' }],
  ])('gets one warning for %p', (connection) =>
    expect(warningsFor({ connection })).toEqual([expect.stringContaining('not set')]),
  );

  it.each([
    {},
    { connection: { port: 6380 } },
    { connection: { host: 'example.test', db: Number(undefined) } },
    { connection: '/run/redis.sock?db=1' },
    { connection: 'redis://[::1]:6379' },
    { connection: { host: undefined, port: 6379, path: '/run/redis.sock' } },
    { connection: { host: undefined, port: 6379, sentinels: [{ host: 'example.test' }], name: 'locks' } },
  ])('gets none in %p', (options) => expect(warningsFor(options)).toEqual([]));

  it('gets one warning for a client that has left the database of its options, before the boot or after', async () => {
    const [early, late] = [0, 1].map(() => connect(redis.url, { password: PASSWORD }));
    await early.select(2);
    await bootApp({ connection: early });
    const { close } = await bootApp({ connection: late });
    expect(logged).toEqual([{ level: 'warn', text: expect.stringContaining(`has selected database 2, ${STRAYED}`) }]);

    await late.select(3);
    await late.select(4);

    await until(() => logged.length > 1);
    expect(logged.slice(1)).toEqual([{ level: 'warn', text: expect.stringContaining('database 3') }]);
    await close();
    expect(late.listenerCount('select')).toBe(0);
  });

  it('gets a warning for a client that is on another port than its options say, also once it has connected', async () => {
    const relay = await forThisTest(Relay.start(redis.server.port));
    const client = connect(relay.url, { password: PASSWORD, db: 2, lazyConnect: true });
    const { close } = await bootApp({ connection: client });
    client.once('connect', () => (client.options.port = redis.server.port));

    await client.connect();

    const ports = `is connected to port ${relay.port}, but its options say ${redis.server.port}, which locks use`;
    await until(() => logged.length > 0);
    expect(logged).toEqual([
      { level: 'warn', text: expect.stringContaining(`The client given as "connection" ${ports}.`) },
    ]);
    await close();
    expect(client.listenerCount('ready')).toBe(0);
  });

  it('may have options that would keep an ioredis client from running scripts', async () => {
    const relay = await forThisTest(Relay.start(redis.server.port));
    const names = new Set<string>();
    relay.rewrite((text) => {
      for (const [, name] of text.matchAll(/\*\d+\r\n\$\d+\r\n(\w+)/g)) names.add(name);
      return text;
    });
    relay.delay(5);
    const options = { monitor: true, readOnly: true, stringNumbers: true, commandTimeout: 1, socketTimeout: 1 };
    const { locks } = await bootApp({ connection: { url: relay.url, password: PASSWORD, ...options } });

    expect(await locks.withLock('key', ({ fence }) => typeof fence)).toBe('number');

    // Proxies hang up on the commands with which ioredis would introduce itself.
    expect([...names].sort()).toEqual(['auth', 'del', 'eval', 'evalsha', 'get', 'subscribe']);
  });

  it('may be a client that the app has closed', async () => {
    const client = connect(redis.url, { password: PASSWORD });
    await client.quit();

    expect(await (await bootApp({ connection: client })).locks.health()).toEqual({ available: true });
  });
});

it('"credentials" that is no function is refused, and not repeated', () => {
  const error = thrownBy(() => warningsFor({ credentials: { password: 'hunter2' } }));

  expect(error.message).toMatch(/"credentials" must be a function\.$/);
});
