import { expect, it } from '@jest/globals';
import { createTableSql } from 'nestjs-locked/postgres';
import { execute } from '../../libs/redis-lock/src/cli/execute.js';
import { freePort } from '../../tools/redis-server.js';
import { certificates } from '../support/certificates.js';
import { spawnCommand } from '../support/command.js';
import { aborted, hold } from '../support/waiting.js';
import { forThisTest, locksOn, newName, relayTo, session, urlOf, usePostgres } from './support.js';

const postgres = usePostgres();

const command = (...args: string[]) => execute(args, {});

it('lists, inspects, releases and forgets', async () => {
  const locks = await locksOn(postgres.url, { table: 'Own', prefix: 'shop:' });
  const json = async (...args) =>
    JSON.parse((await command(...args, '--url', postgres.url, '--table', 'Own', '--prefix', 'shop:', '--json')).text);
  const { lock } = await hold(locks, 'k', { lease: 600_000 });
  await locks.withLock('paid', () => 'first', { once: true });

  expect(await json('list')).toMatchObject([{ key: 'k', holders: [{ fence: lock.fence }] }]);
  expect(await json('inspect', 'paid')).toMatchObject({ holders: [], result: { expiresIn: expect.any(Number) } });
  expect(await json('release', 'k')).toMatchObject({ evicted: [{ fence: lock.fence }] });
  expect(await aborted(lock.signal)).toMatchObject({ reason: 'forced' });
  expect(await json('forget', 'paid')).toEqual({ key: 'paid', forgotten: true });
  expect(await locks.withLock('paid', () => 'again', { once: true })).toBe('again');
}, 120_000);

it('needs only SELECT to look, also on a standby, and takes the password from PGPASSWORD', async () => {
  const [sql, name] = [await session(postgres.url), newName()];
  await sql(`${createTableSql(name)} CREATE USER ${name} PASSWORD 'sesame'; GRANT SELECT ON ${name} TO ${name}`);
  await hold(await locksOn(postgres.url, { table: name }), 'k', { lease: 600_000 });
  const standby = await forThisTest(postgres.server.startStandby());
  const shown = expect.stringContaining(`:${process.pid} `);
  expect(
    await spawnCommand(['inspect', 'k', '--url', urlOf(standby, name), '--table', name], { PGPASSWORD: 'sesame' }),
  ).toEqual({ status: 0, stdout: shown, stderr: '' });

  const asReader = ['--url', ` ${urlOf(postgres.server, `${name}:sesame`)}`, '--table', name];
  expect(await command('list', ...asReader)).toEqual({ status: 0, text: shown });
  expect(await command('release', 'k', ...asReader)).toEqual({
    status: 1,
    text: expect.stringMatching(/lacks a privilege on the table for locks\. Grant it INSERT, UPDATE, DELETE\.?$/),
  });
});

it('never creates the table, does not listen, and sweeps nothing when it only looks', async () => {
  const sql = await session(postgres.url);
  expect(await command('release', 'k', '--url', postgres.url)).toEqual({
    status: 1,
    text: 'nestjs-locked: PostgreSQL has no such table for locks. Check the database in the URL, and --table.',
  });
  await sql(createTableSql().replace('IF NOT EXISTS', ''));
  const { relay, url } = await relayTo(postgres.server);
  let requests = '';
  relay.rewrite((text) => ((requests += text), text));
  expect(await command('list', '--url', url)).toEqual({
    status: 0,
    text: 'No locks were found under the prefix "lock:".',
  });
  expect(await command('inspect', 'k', '--url', url)).toMatchObject({ status: 0 });
  expect(requests).not.toMatch(/LISTEN|DELETE FROM/);
});

it('needs only the client of its own store, and says so if that is missing', async () => {
  const asModule = (text: string) => `data:text/javascript,${encodeURIComponent(text)}`;
  const without = (name: string) => {
    const hook = `export const resolve = (name, context, next) => next(name === '${name}' ? 'not-installed' : name, context);`;
    return {
      NODE_OPTIONS: `--import=${asModule(`import { register } from 'node:module'; register("${asModule(hook)}");`)}`,
    };
  };
  const table = newName();
  await (
    await session(postgres.url)
  )(createTableSql(table));
  const args = ['list', '--json', '--url', postgres.url, '--table', table];
  expect(await Promise.all(['ioredis', 'pg'].map((name) => spawnCommand(args, without(name))))).toEqual([
    { status: 0, stdout: '[]\n', stderr: '' },
    { status: 1, stdout: '', stderr: 'nestjs-locked: A postgres:// URL needs the package "pg". Install it.\n' },
  ]);
});

it.each([
  ['a wrong password', 1, /refused the password/, async () => [urlOf(postgres.server, 'app:sesame')]],
  ['no server', 1, /did not answer.*ECONNREFUSED/, async () => [urlOf({ port: await freePort() }, 'app:sesame')]],
  ['a bad URL', 2, /^nestjs-locked: --url cannot be used/, async () => ['postgres://app:sesame@127.0.0.1:port/shop']],
  [
    'a bad table',
    2,
    /^nestjs-locked: --table must be a name .* control characters\. See --help\.$/,
    async () => [postgres.url, '--table', 'a.b.\nsesame'],
  ],
  ['a server without TLS', 1, /does not offer TLS/, async () => [postgres.url, '--ca', certificates().files.ca]],
  ['TLS that the URL asks for in vain', 1, /does not offer TLS/, async () => [`${postgres.url}?ssl=true`]],
  [
    'TLS options in two places',
    2,
    /Give TLS options in the URL or as --ca and --cert, not both\./,
    async () => [`${postgres.url}?application_name=x&sslmode=disable`, '--ca', certificates().files.ca],
  ],
])('names %s, and shows no password', async (_, status, message, args) => {
  const ending = await command('list', '--url', ...(await args()));
  expect(ending).toEqual({ status, text: expect.stringMatching(message) });
  expect(ending.text).not.toMatch(/sesame|Redis/);
});
