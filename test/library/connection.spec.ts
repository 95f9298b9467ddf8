import { inspect } from 'node:util';
import { describe, expect, it } from '@jest/globals';
import { LockUsageError } from 'nestjs-locked';
import { systemEnvironment } from '../../libs/redis-lock/src/time/system-environment.js';
import { moduleSettings } from '../../libs/redis-lock/src/settings/module-settings.js';
import { connectRedis } from '../../libs/redis-lock/src/store/redis/connect.js';
import { bootApp, connect, logged, useRedis } from '../support/apps.js';
import { hold, until } from '../support/waiting.js';
import { thrownBy } from './probes.js';

const PASSWORD = 'hunter2/#@?%';
const ENCODED = encodeURIComponent(PASSWORD);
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
  ])('gets none in %p', (options) => expect(warningsFor(options)).toEqual([]));

  it('gets one warning for a client that has left the database of its options, before the boot or after', async () => {
    const [early, late] = [0, 1].map(() => connect(redis.url, { password: PASSWORD }));
    await early.select(2);
    await bootApp({ connection: early });
    const { close } = await bootApp({ connection: late });
    expect(logged).toEqual([{ level: 'warn', text: expect.stringContaining('database 2') }]);

    await late.select(3);
    await late.select(4);

    await until(() => logged.length > 1);
    expect(logged.slice(1)).toEqual([{ level: 'warn', text: expect.stringContaining('database 3') }]);
    await close();
    expect(late.listenerCount('select')).toBe(0);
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
