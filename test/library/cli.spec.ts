import { execFile } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { hostname } from 'node:os';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { freePort } from '../../tools/redis-server.js';
import { bootApp, startRedis, useRedis } from '../support/apps.js';
import { certificates } from '../support/certificates.js';
import { forThisTest } from '../support/faults.js';
import { tlsRedis } from '../support/stand-ins.js';
import { ClusterTopology, command, toConnection } from '../support/topologies.js';
import { aborted, contend, hold, until, untilWaiting } from '../support/waiting.js';

const OWNER = `${hostname()}:${process.pid}`;
const PASSWORD = 's3cret/p@ss';
const withPassword = (url: string, password = PASSWORD) => url.replace('//', `//:${encodeURIComponent(password)}@`);

let built: string;
/** Where nothing listens. It is every run's `REDIS_URL`, so that none can reach the default address. */
let deadUrl: string;

// One compilation costs less than a TypeScript loader in each process.
beforeAll(async () => {
  mkdirSync('build', { recursive: true });
  built = mkdtempSync('build/cli-');
  deadUrl = `redis://127.0.0.1:${await freePort()}`;
  const flags = ['-p', 'libs/redis-lock/tsconfig.lib.json', '--outDir', built, '--declaration', 'false'];
  await promisify(execFile)(process.execPath, [
    'node_modules/typescript/bin/tsc',
    ...flags,
    '--noCheck',
    '--noResolve',
  ]);
});
afterAll(() => rmSync(built, { recursive: true }));

function cli(
  args: string[],
  REDIS_URL = deadUrl,
  env = {},
): Promise<{ status: unknown; stdout: string; stderr: string }> {
  return new Promise((resolve) =>
    execFile(
      process.execPath,
      [`${built}/cli/main.js`, ...args],
      { env: { REDIS_URL, ...env } },
      (error, stdout, stderr) => resolve({ status: error ? error.code : 0, stdout, stderr }),
    ),
  );
}

async function output(args: string[], url?: string): Promise<string> {
  const { status, stdout, stderr } = await cli(args, url);
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
  return stdout.trimEnd();
}

async function failure(expectedStatus: number, args: string[]): Promise<string> {
  const { status, stdout, stderr } = await cli(args);
  expect({ status, stdout, stderr }).toEqual({
    status: expectedStatus,
    stdout: '',
    stderr: expect.stringMatching(/^nestjs-locked: .+\n$/),
  });
  expect(stderr).not.toContain('s3cret');
  return stderr;
}

describe('on one server', () => {
  const redis = useRedis();

  test('list prints a row for each holder, in the order of the keys, and escapes control characters', async () => {
    const { locks } = await bootApp({ connection: redis.url });
    const holders = [
      await hold(locks, 'a\n\u001b[2J\u009b'),
      await hold(locks, 'b', { mode: 'shared' }),
      await hold(locks, 'b', { mode: 'shared' }),
    ];
    contend(locks, 'b', { wait: Infinity });
    await untilWaiting(locks, 'b', 1);

    const [headings, ...rows] = (await output(['list'], redis.url)).split('\n').map((line) => line.split(/ {2,}/));

    const time = expect.stringMatching(/^\d+(ms|\.\ds)$/);
    const row = (i: number, waiting: string, key: string) => [
      OWNER,
      `${holders[i].lock.fence}`,
      time,
      time,
      waiting,
      key,
    ];
    expect(headings).toEqual(['OWNER', 'FENCE', 'HELD', 'EXPIRES IN', 'WAITING', 'KEY']);
    expect(rows).toHaveLength(3);
    expect(rows[0]).toEqual(row(0, '0', String.raw`a\u{a}\u{1b}[2J\u{9b}`));
    expect(rows).toEqual(expect.arrayContaining([row(1, '1', 'b'), row(2, '1', 'b')]));
  });

  test('inspect shows that a key has a stored result, but not its content, and forget drops it', async () => {
    const { locks } = await bootApp({ connection: redis.url });
    const pay = (result: string) => locks.withLock('paid', () => result, { once: { keepFor: '2h' } });
    await pay('s3cret é');
    const [text, json] = await Promise.all([
      output(['inspect', 'paid'], redis.url),
      output(['inspect', 'paid', '--json'], redis.url),
    ]);
    expect(text).toMatch(/^Nobody holds that key\.\n"paid" has a stored result of 80 bytes, which expires in 1h59m\.$/);
    expect(JSON.parse(json)).toEqual({
      key: 'paid',
      holders: [],
      waiting: 0,
      result: { bytes: 80, expiresIn: expect.any(Number) },
    });

    expect(await output(['forget', 'paid'], redis.url)).toBe('Dropped the stored result of "paid".');
    expect(await output(['forget', 'paid'], redis.url)).toBe('That key has no stored result under the prefix "lock:".');
    expect(await pay('anew')).toBe('anew');
  });

  test('list shows names, labels and waits where there are any', async () => {
    const { locks } = await bootApp({ connection: redis.url });
    const blocker = await hold(locks, 'wanted');
    const waiting = locks.withLock('held', () => locks.withLock('wanted', () => {}, { wait: Infinity }), {
      name: 'export',
      label: 'job\n7',
    });
    await until(async () => (await locks.inspect('held'))?.holders[0].waitingFor.length);

    const lines = (await output(['list'], redis.url)).split('\n').map((line) => line.split(/ {2,}/).slice(5));

    expect(lines).toEqual([
      ['NAME', 'LABEL', 'WAITS FOR', 'KEY'],
      ['export', String.raw`job\u{a}7`, 'wanted', 'held'],
      ['-', '-', '-', 'wanted'],
    ]);
    await Promise.all([blocker.release(), waiting]);
  });

  test('list takes its start and --prefix as plain text, and its JSON is safe to print', async () => {
    const { locks } = await bootApp({ connection: redis.url, prefix: 'app[1]:' });
    const key = 'a*锁\u009b\u202e\u{e0041}';
    const { lock } = await hold(locks, key);
    await hold(locks, 'ab');

    const text = await output(['list', 'a*', '--json', '--prefix', 'app[1]:', '--url', redis.url]);

    expect(text).toContain(String.raw`"a*锁\u009b\u202e\udb40\udc41"`);
    const holder = { owner: OWNER, fence: lock.fence, heldFor: expect.any(Number), expiresIn: expect.any(Number) };
    expect(JSON.parse(text)).toEqual([{ key, holders: [{ ...holder, name: 'unnamed', waitingFor: [] }], waiting: 0 }]);
  });

  test('release says whom it evicted, tells the holder, and serves the waiter', async () => {
    const { locks } = await bootApp({ connection: redis.url });
    const holder = await hold(locks, '-k', { fair: true });
    const waiter = contend(locks, '-k', { fair: true, wait: Infinity });
    await untilWaiting(locks, '-k', 1);

    const text = await output(['release', '--', '-k'], redis.url);

    expect(text.replace(/for \S+\)/, 'for _)')).toBe(
      `Evicted ${OWNER} (fence ${holder.lock.fence}, held for _) from "-k".`,
    );
    expect(await aborted(holder.lock.signal)).toMatchObject({ reason: 'forced' });
    expect((await waiter.entered).fence).toBeGreaterThan(holder.lock.fence);
  });

  test('a free key is no failure', async () => {
    expect(
      await Promise.all([output(['release', 'k'], redis.url), output(['inspect', 'k', '--json'], redis.url)]),
    ).toEqual(['Nobody holds that key under the prefix "lock:".', 'null']);
  });

  test('--cluster is refused with advice', async () => {
    expect(await failure(1, ['list', '--cluster', '--url', redis.url])).toContain('Leave out --cluster');
  });
});

describe('on a Cluster with a password', () => {
  let cluster: ClusterTopology;
  let url: string;

  beforeAll(async () => {
    cluster = await ClusterTopology.start();
    for (const server of cluster.servers) await command(server, 'CONFIG', 'SET', 'requirepass', PASSWORD);
    url = withPassword(cluster.servers[0].url);
  });
  afterAll(() => cluster.stop());

  test('list, inspect and release reach every master', async () => {
    const nodes = cluster.servers.map(({ port }) => ({ host: '127.0.0.1', port }));
    const connection = toConnection({ nodes, cluster: { redisOptions: { password: PASSWORD } } });
    const { locks } = await bootApp({ connection });
    const keys = Array.from({ length: 30 }, (_, i) => `k${i + 10}`);
    const [first, second] = await Promise.all(keys.map((key) => hold(locks, key)));

    const [list, inspect] = await Promise.all([
      output(['list', '--cluster', '--json'], url),
      output(['inspect', 'k11', '--cluster'], url),
    ]);
    const release = await output(['release', 'k10', '--cluster', '--json'], url);

    expect(JSON.parse(list).map((state: { key: string }) => state.key)).toEqual(keys);
    expect(inspect).toMatch(new RegExp(`^OWNER.*\n\\S+ +${second.lock.fence} .* k11$`));
    expect(JSON.parse(release)).toMatchObject({ key: 'k10', evicted: [{ owner: OWNER, fence: first.lock.fence }] });
    expect(await aborted(first.lock.signal)).toMatchObject({ reason: 'forced' });
  });

  test('a missing --cluster and a wrong password are named', async () => {
    const wrong = withPassword(cluster.servers[0].url, 's3cret-but-wrong');
    expect(
      await Promise.all([failure(1, ['list', '--url', url]), failure(1, ['list', '--cluster', '--url', wrong])]),
    ).toEqual([expect.stringContaining('Add --cluster'), expect.stringContaining('WRONGPASS')]);
  });
});

test('--sentinel finds the master, with a password for each', async () => {
  const master = await startRedis({ config: [`requirepass ${PASSWORD}`] });
  const monitor = [`sentinel monitor locks 127.0.0.1 ${master.port} 1`, `sentinel auth-pass locks ${PASSWORD}`];
  const sentinel = await startRedis({ sentinel: true, config: [...monitor, 'requirepass s3cret-too'] });
  await hold((await bootApp({ connection: withPassword(master.url) })).locks, 'k');

  const run = (name: string) =>
    cli(['list', '--sentinel', name], withPassword(sentinel.url), { REDIS_SENTINEL_PASSWORD: 's3cret-too' });

  expect(await Promise.all([run('locks'), run('other')])).toMatchObject([
    { status: 0, stdout: expect.stringMatching(/ k\n$/) },
    { status: 1, stderr: expect.stringMatching(/No Sentinel named the master.*No such master/) },
  ]);
});

test('--ca, --cert and --key reach a server with a private CA', async () => {
  const { files, texts } = certificates();
  const url = `rediss://127.0.0.1:${(await forThisTest(tlsRedis(['tls-auth-clients yes']))).port}`;
  await hold((await bootApp({ connection: { url, tls: texts } })).locks, 'k');

  expect(
    await Promise.all([
      output(['list', '--ca', files.ca, '--cert', files.cert, '--key', files.key], url),
      failure(1, ['list', '--url', url]),
    ]),
  ).toEqual([expect.stringMatching(/ k$/), expect.stringContaining('Add --ca')]);
});

test('a server that is down, frozen or repeats the password is one line without the password', async () => {
  const [frozen, echoing] = await Promise.all([
    startRedis(),
    startRedis({ config: ['rename-command HELLO ""', 'rename-command AUTH ""'] }),
  ]);
  frozen.signal('SIGSTOP');

  const urls = [deadUrl, frozen.url, echoing.url];
  expect(await Promise.all(urls.map((url) => failure(1, ['list', '--url', withPassword(url)])))).toEqual([
    expect.stringContaining(`Redis at ${new URL(deadUrl).host} cannot be used: connect ECONNREFUSED`),
    expect.stringContaining('did not answer'),
    expect.stringContaining('***'),
  ]);
});

test('--help needs no Redis', async () => {
  expect(await output(['--help'])).toMatch(/list.*inspect.*release.*--url.*--prefix.*--cluster.*--json/s);
});

test('a bad argument is named, and a misplaced password is not repeated', async () => {
  const url = withPassword(deadUrl);
  const cases: [string[], string][] = [
    [[url, 'list'], 'must be list, inspect or release'],
    [['release'], 'release needs a key'],
    [['release', 'a', 'b'], 'one key at most'],
    [['list', `--url ${url}`], 'Unknown option'],
    [['list', '--url', url.replace('redis:', 'http:')], '--url or REDIS_URL must be'],
    [['list', '--url', `${deadUrl}#s3cret@host`], 'URL-encoded'],
    [['list', '--url'], '--url has a missing'],
    [['list', '--prefix', '{a}'], '--prefix cannot have braces'],
    [['list', '--sentinel', 'locks', '--cluster'], 'exclude each other'],
    [['list', '--ca', 'no-such.pem'], '--ca cannot be read'],
  ];
  expect(await Promise.all(cases.map(([args]) => failure(2, args)))).toEqual(
    cases.map(([, text]) => expect.stringContaining(text)),
  );
});
