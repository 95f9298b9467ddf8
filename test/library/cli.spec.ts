import { hostname } from 'node:os';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { type Invocation, readArguments } from '../../libs/redis-lock/src/cli/arguments.js';
import { execute } from '../../libs/redis-lock/src/cli/execute.js';
import { eviction, table } from '../../libs/redis-lock/src/cli/output.js';
import { RedisTarget } from '../../libs/redis-lock/src/cli/redis-target.js';
import { keyIn } from '../../libs/redis-lock/src/keys/key-spaces.js';
import { moduleSettings } from '../../libs/redis-lock/src/settings/module-settings.js';
import { connectRedis } from '../../libs/redis-lock/src/store/redis/connect.js';
import { systemEnvironment } from '../../libs/redis-lock/src/time/system-environment.js';
import { freePort } from '../../tools/redis-server.js';
import { afterTest, bootApp, startRedis, useRedis } from '../support/apps.js';
import { certificates } from '../support/certificates.js';
import { spawnCommand } from '../support/command.js';
import { forThisTest } from '../support/faults.js';
import { tlsRedis } from '../support/stand-ins.js';
import { ClusterTopology, command, toConnection } from '../support/topologies.js';
import { aborted, contend, hold, until, untilWaiting } from '../support/waiting.js';

const OWNER = `${hostname()}:${process.pid}`;
const PASSWORD = 's3cret/p@ss';
const withPassword = (url: string, password = PASSWORD) => url.replace('//', `//:${encodeURIComponent(password)}@`);

/** Where nothing listens. It is every run's `REDIS_URL`, so that none can reach the default address. */
let deadUrl: string;
beforeAll(async () => void (deadUrl = `redis://127.0.0.1:${await freePort()}`));

/** A process takes a second to start, so most tests run the command in this one. */
async function output(args: string[], REDIS_URL = deadUrl): Promise<string> {
  const ending = await execute(args, { REDIS_URL });
  expect(ending).toMatchObject({ status: 0 });
  return ending.text;
}

async function failure(status: number, args: string[]): Promise<string> {
  const ending = await execute(args, { REDIS_URL: deadUrl });
  expect(ending).toEqual({ status, text: expect.stringMatching(/^nestjs-locked: .+$/) });
  expect(ending.text).not.toContain('s3cret');
  return ending.text.replace('nestjs-locked: ', '');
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

  test('inspect shows a holder together with a stored result', async () => {
    const { locks } = await bootApp({ connection: redis.url, prefix: 'both:' });
    await locks.withLock('k', () => 'paid', { once: true });
    const { lock } = await hold(locks, 'k');
    const inspect = (...more: string[]) => output(['inspect', 'k', '--prefix', 'both:', ...more], redis.url);
    expect(await inspect()).toMatch(/^OWNER .*\n.* k\n"k" has a stored result of \d+ bytes, which expires in .*\.$/);
    expect(JSON.parse(await inspect('--json'))).toMatchObject({
      key: 'k',
      holders: [{ fence: lock.fence }],
      result: {},
    });
  });

  test("a wait for one of the library's own keys is shown without its marker, as it is to the app", async () => {
    const options = { connection: redis.url, prefix: 'own:' };
    const store = connectRedis(moduleSettings(options), systemEnvironment(), () => {});
    afterTest(() => store.close());
    await store.open();
    const terms = { limit: 1, weight: 1, lease: 600_000, name: 'unnamed' };
    const request: any = { id: 1, key: 'k', manner: 'try', place: 0, terms, waitingFor: [keyIn('response', 'x')] };
    await new Promise((resolve) => store.acquire(request, resolve));
    const json = async (verb) => JSON.parse(await output([verb, 'k', '--json', '--prefix', 'own:'], redis.url));
    const states = [await json('inspect'), ...(await json('list')), await (await bootApp(options)).locks.inspect('k')];
    expect(states.map(({ holders }) => holders[0].waitingFor)).toEqual(Array(3).fill(['response:x']));
  });

  test("--prefix starts with the client's keyPrefix", async () => {
    await hold((await bootApp({ connection: { url: redis.url, keyPrefix: 'shop:' } })).locks, 'k');
    expect(await output(['list', '--prefix', 'shop:lock:'], redis.url)).toMatch(/ k$/);
  });

  test('release prints a line for each holder', async () => {
    const { locks } = await bootApp({ connection: redis.url });
    for (const name of ['one', 'two']) await hold(locks, 'read', { mode: 'shared', name });
    expect(await output(['release', 'read'], redis.url)).toMatch(/^Evicted .*"read"\.\nEvicted .*"read"\.$/);
  });

  test.each([
    ['list', 'No locks were found', []],
    ['inspect', 'Nobody holds that key', null],
    ['release', 'Nobody holds that key', { key: 'free', evicted: [] }],
    ['forget', 'That key has no stored result', { key: 'free', forgotten: false }],
  ])('a free key is no failure of %s, which names the prefix', async (verb, text, data) => {
    expect(await output([verb, 'free', '--prefix', 'a\n'], redis.url)).toBe(`${text} under the prefix "a\\u{a}".`);
    expect(JSON.parse(await output([verb, 'free', '--json'], redis.url))).toEqual(data);
  });

  test.each([
    [['--cluster'], 'is not a Cluster. Leave out --cluster.'],
    [['--sentinel', 'locks'], 'is not a Sentinel. Leave out --sentinel.'],
  ])('%j is refused with advice', async (option, advice) => {
    expect(await failure(1, ['list', ...option, '--url', redis.url])).toBe(
      `Redis at 127.0.0.1:${redis.server.port} ${advice}`,
    );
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
      spawnCommand(['inspect', 'k11', '--cluster'], { REDIS_URL: url }),
    ]);
    const release = await output(['release', 'k10', '--cluster', '--json'], url);

    expect(JSON.parse(list).map((state: { key: string }) => state.key)).toEqual(keys);
    const stdout = expect.stringMatching(new RegExp(`^OWNER.*\n\\S+ +${second.lock.fence} .* k11\n$`));
    expect(inspect).toEqual({ status: 0, stdout, stderr: '' });
    expect(JSON.parse(release)).toMatchObject({ key: 'k10', evicted: [{ owner: OWNER, fence: first.lock.fence }] });
    expect(await aborted(first.lock.signal)).toMatchObject({ reason: 'forced' });
  });

  test('a missing --cluster is named by every node, whichever slots it has, and so is a wrong password', async () => {
    const wrong = withPassword(cluster.servers[0].url, 's3cret-but-wrong');
    const asOneServer = cluster.servers.map((server) => failure(1, ['list', '--url', withPassword(server.url)]));
    expect(await Promise.all([...asOneServer, failure(1, ['list', '--cluster', '--url', wrong])])).toEqual([
      ...asOneServer.map(() => expect.stringMatching(/:\d+ is a node of a Cluster\. Add --cluster\.$/)),
      expect.stringContaining('WRONGPASS'),
    ]);
  });
});

test('--sentinel finds the master, with a password for each', async () => {
  const master = await startRedis({ config: [`requirepass ${PASSWORD}`] });
  const monitor = [`sentinel monitor locks 127.0.0.1 ${master.port} 1`, `sentinel auth-pass locks ${PASSWORD}`];
  const sentinel = await startRedis({ sentinel: true, config: [...monitor, 'requirepass s3cret-too'] });
  await hold((await bootApp({ connection: withPassword(master.url) })).locks, 'k');

  const run = (name: string) =>
    spawnCommand(['list', '--sentinel', name], {
      REDIS_URL: withPassword(sentinel.url),
      REDIS_SENTINEL_PASSWORD: 's3cret-too',
    });

  expect(await Promise.all([run('locks'), run('other')])).toMatchObject([
    { status: 0, stdout: expect.stringMatching(/ k\n$/) },
    { status: 1, stdout: '', stderr: expect.stringMatching(/No Sentinel named the master.*No such master/) },
  ]);
  expect(await failure(1, ['list', '--url', withPassword(sentinel.url, 's3cret-too')])).toBe(
    `Redis at 127.0.0.1:${sentinel.port} runs no scripts. If it is a Sentinel, add --sentinel and the name of the master.`,
  );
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

test('help needs no Redis, and names every command and option', async () => {
  const help = await output(['--help']);
  expect(help).toMatch(
    /list.*inspect.*release.*forget.*--url.*--table.*--prefix.*--cluster.*--sentinel.*--ca.*--cert.*--key.*--json/s,
  );
  expect([await output(['list', '-h']), await output(['help'])]).toEqual([help, help]);
});

// A target connects only when it is used, so this reads the address and never reaches it.
test.each([{}, { REDIS_URL: '' }])(
  'the address is 127.0.0.1:6379 without --url, in the environment %j',
  (variables) => {
    const { status, options } = new RedisTarget(readArguments(['list'], variables) as Invocation)['client'];
    expect([status, options.host, options.port]).toEqual(['wait', '127.0.0.1', 6379]);
  },
);

test('a process ends with the status 2 for a bad argument, and prints that as an error', async () => {
  const stderr = 'nestjs-locked: release needs a key. See --help.\n';
  expect(await spawnCommand(['release'], { REDIS_URL: deadUrl })).toEqual({ status: 2, stdout: '', stderr });
});

test('a bad argument is named, and a misplaced password is not repeated', async () => {
  const url = withPassword(deadUrl);
  const postgres = ['--url', url.replace('redis:', ' postgresql:')];
  const notPem = 'package.json';
  const cases: [string[], string | RegExp][] = [
    [[], 'The command must be list, inspect or release for a lock, or forget for a stored result.'],
    [[url, 'list'], /^The command must be list, inspect or release/],
    [['inspect'], 'inspect needs a key.'],
    [['forget', ''], 'forget needs a key.'],
    [['release', 'a', 'b'], 'release takes one key at most. Quote a key that has spaces.'],
    [['release', 'k'.repeat(5000)], /key.* 1,?024/],
    [['list', `--url ${url}`], 'Unknown option --url.'],
    [['list', '--dry-run'], 'Unknown option --dry-run.'],
    [['list', '--url', url.replace('redis:', 'http:')], /^--url or REDIS_URL must be/],
    [['list', '--url', `${deadUrl}#s3cret@host`], /URL-encoded/],
    [['list', '--url'], '--url has a missing or unexpected value.'],
    [['list', '--json=yes'], '--json has a missing or unexpected value.'],
    [['list', '--prefix', 'a{'], '--prefix cannot have braces.'],
    [['list', '--prefix', 'a}'], '--prefix cannot have braces.'],
    [['list', '--table', 'locks'], '--table needs a postgres:// URL.'],
    [['list', '--table', 'locks', '--url', `${deadUrl}/postgres:`], '--table needs a postgres:// URL.'],
    [['list', '--cluster', ...postgres], '--cluster and --sentinel do not go with a postgres:// URL.'],
    [['list', '--sentinel', 'locks', ...postgres], '--cluster and --sentinel do not go with a postgres:// URL.'],
    [['list', '--sentinel', ''], '--sentinel needs the name of the master.'],
    [['list', '--sentinel', 'locks', '--cluster'], '--sentinel and --cluster exclude each other.'],
    [['list', '--cert', notPem], '--cert and --key must be used together.'],
    [['list', '--key', notPem], '--cert and --key must be used together.'],
    [['list', '--ca', 'no-such.pem'], 'The file of --ca cannot be read (ENOENT).'],
    [['list', '--cert', notPem, '--key', notPem], 'The file of --cert is not in the PEM format.'],
  ];
  expect(await Promise.all(cases.map(([args]) => failure(2, args)))).toEqual(
    cases.map(([, text]) => (typeof text === 'string' ? `${text} See --help.` : expect.stringMatching(text))),
  );
});

test("the environment gives the URL, unless it is empty or --url is there, and a Sentinel's login", () => {
  const urlFor = (args: string[], REDIS_URL: string) => readArguments(['list', ...args], { REDIS_URL })['url'];
  expect([urlFor([], 'set'), urlFor([], ''), urlFor(['--url', 'given'], 'set')]).toEqual(['set', undefined, 'given']);
  const environment = { REDIS_SENTINEL_USERNAME: 'watcher', REDIS_SENTINEL_PASSWORD: 's3cret' };
  expect(readArguments(['list', '--sentinel', 'locks'], environment)).toMatchObject({
    sentinel: { name: 'locks', username: 'watcher', password: 's3cret' },
  });
});

describe('the output', () => {
  const holder = { owner: 'web-1:4021', name: 'unnamed', fence: 17, heldFor: 0, expiresIn: 8800, waitingFor: [] };

  test('aligns its columns, and has a row for a key that only has waiters', () => {
    const holders = [holder, { ...holder, name: 'export', waitingFor: ['a', 'b'] }];
    const states = [
      { key: 'stock:42', holders, waiting: 1 },
      { key: 'k', holders: [], waiting: 12 },
    ];
    expect(table(states).split('\n')).toEqual([
      'OWNER       FENCE  HELD  EXPIRES IN  WAITING  NAME    WAITS FOR  KEY',
      'web-1:4021  17     0ms   8.8s        1        -       -          stock:42',
      'web-1:4021  17     0ms   8.8s        1        export  a, b       stock:42',
      '-           -      -     -           12       -       -          k',
    ]);
  });

  test.each([
    [999, '999ms'],
    [1000, '1.0s'],
    [59_900, '59.9s'],
    [60_000, '1m0s'],
    [3_599_999, '59m59s'],
    [3_600_000, '1h0m'],
    [93_780_000, '26h3m'],
  ])('has %d ms as %s', (heldFor, text) => {
    expect(eviction('a\nb', { ...holder, name: 'export', label: 'job 7', heldFor })).toBe(
      `Evicted web-1:4021 (export, job 7, fence 17, held for ${text}) from "a\\u{a}b".`,
    );
  });
});
