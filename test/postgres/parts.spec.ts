// The parts of the PostgreSQL store that do no I/O, with the times and errors that a real server does not give on cue.
import { describe, expect, it } from '@jest/globals';
import pg from 'pg';
import { decodeMessage, encodeMessages } from '../../libs/redis-lock/src/store/postgres/messages.js';
import { clientConfig, loginWith } from '../../libs/redis-lock/src/store/postgres/pg/config.js';
import { failureOf, isBlock, Unreachable } from '../../libs/redis-lock/src/store/postgres/pg/failures.js';
import { Reachability } from '../../libs/redis-lock/src/store/postgres/pg/reachability.js';
import { Sweeper } from '../../libs/redis-lock/src/store/postgres/pg/sweeper.js';
import { decodeRow, encodeState, lifetimeOf } from '../../libs/redis-lock/src/store/postgres/row-format.js';
import { ServerClock } from '../../libs/redis-lock/src/store/postgres/server-clock.js';
import { StoreFailure } from '../../libs/redis-lock/src/store/protocol.js';
import { UNUSED } from '../../libs/redis-lock/src/store/rule/state.js';
import { ManualClock } from '../support/manual-clock.js';

const FAILURE = new StoreFailure('PostgreSQL did not answer', undefined, false);

describe("the estimate of the server's clock", () => {
  /** Each answer is the time that the server showed, in ms, and how long the statement took. */
  async function estimateAfter(...answers: [number, number][]) {
    const clock = new ManualClock({ chance: 1 });
    const server = new ServerClock(clock);
    await clock.advance(1000);
    for (const [time, roundTrip] of answers) {
      const sentAt = clock.now();
      await clock.advance(roundTrip);
      server.learn(time * 1000, sentAt);
    }
    const bounds = () => [server.now()!.earliest, server.now()!.latest].map((time) => Math.round(time / 1000));
    return { clock, bounds };
  }

  it('is as wide as the round trip, and widens by a ten-thousandth of the time since, on each side', async () => {
    const { clock, bounds } = await estimateAfter([5000, 20]);
    expect(bounds()).toEqual([5000, 5020]);
    await clock.advance(50_000);
    expect(bounds()).toEqual([54_995, 55_025]);
  });

  it.each<[string, [number, number], number[]]>([
    ['a slow answer does not blur it', [5050, 100], [5100, 5120]],
    ['a quick one sharpens it', [5010, 2], [5010, 5012]],
    ['it starts anew if the clock was set back', [1000, 10], [1000, 1010]],
    ['it starts anew if the clock was set forward', [9000, 10], [9000, 9010]],
  ])('%s', async (_, answer, expected) => {
    expect((await estimateAfter([5000, 20], answer)).bounds()).toEqual(expected);
  });
});

describe('the sweeper', () => {
  /** `answer` gets the statement's limit, and returns how many rows it deleted and when the next is due. */
  function sweeping(answer: (limit: number) => unknown, takes = () => 1) {
    const clock = new ManualClock({ chance: 1 });
    const sweeps: { at: number; limit: number }[] = [];
    const run = ({ values: [limit] }) => {
      sweeps.push({ at: clock.now(), limit });
      return new Promise((resolve) => clock.setTimer(takes(), () => resolve(answer(limit))));
    };
    const sweeper = new Sweeper({ run } as never, 'locks', clock);
    return { clock, sweeper, times: () => sweeps.map(({ at }) => at), limits: () => sweeps.map(({ limit }) => limit) };
  }

  it('runs at the first write, and then 5 s after a write, however many follow', async () => {
    const { clock, sweeper, times } = sweeping(() => [['0', null]]);
    sweeper.wrote();
    await clock.advance(100);
    for (let count = 0; count < 3; count++) {
      sweeper.wrote();
      await clock.advance(1000);
    }
    await clock.advance(60_000);
    expect([times(), clock.due]).toEqual([[0, 5100], []]);
  });

  it.each([
    ['just after the next row is due', [['3', '20000']], 20_001],
    ['no sooner than in 5 s', [['3', '10']], 5000],
    ['no later than in an hour', [['3', '86400000']], 3_600_000],
    ['at once if it had to leave rows', [['200', '20000']], 1],
    ['in 5 s if it failed', FAILURE, 5000],
  ])('comes back %s, and keeps no process alive for that', async (_, answer, pause) => {
    const { clock, sweeper } = sweeping(() => answer);
    sweeper.wrote();
    await clock.advance(1);
    expect([clock.due, clock.keepsProcessAlive]).toEqual([[pause], false]);
  });

  it('comes sooner than it had planned after a write', async () => {
    const { clock, sweeper } = sweeping(() => [['0', '600000']]);
    sweeper.wrote();
    await clock.advance(1);
    sweeper.wrote();
    expect(clock.due).toEqual([5000]);
  });

  it('doubles its limit up to 2,000 while statements are quick, and starts small after one that is slow or fails', async () => {
    const durations = [1, 1, 1, 1, 299, 300, 1, 1, 1];
    const answer = (limit) => (durations.length === 1 ? FAILURE : [[durations.length ? `${limit}` : '0', null]]);
    const { clock, sweeper, limits } = sweeping(answer, () => durations.shift()!);
    await clock.advance(1000);
    sweeper.wrote();
    await clock.advance(60_000);
    expect(limits()).toEqual([200, 400, 800, 1600, 2000, 2000, 200, 400, 200]);
  });

  it('runs one statement at a time', async () => {
    const { clock, sweeper, times } = sweeping(
      () => [['0', null]],
      () => 7000,
    );
    sweeper.wrote();
    sweeper.wrote();
    await clock.advance(6999);
    expect(times()).toEqual([0]);
  });

  it.each([0, 1])('stops for good when it is closed after %d ms', async (ms) => {
    const { clock, sweeper, times } = sweeping(() => [['0', '10']]);
    sweeper.wrote();
    await clock.advance(ms);
    sweeper.close();
    await clock.advance(1);
    sweeper.wrote();
    expect([times(), clock.due]).toEqual([[0], []]);
  });
});

describe('an outage', () => {
  function watching(pingTakes = 0) {
    const clock = new ManualClock({ chance: 1 });
    const seen = { pings: [] as number[], resumed: 0, began: [] as unknown[] };
    const ping = () => (seen.pings.push(clock.now()), new Promise<void>((done) => clock.setTimer(pingTakes, done)));
    const server = new Reachability(clock, ping, () => seen.resumed++);
    const watch = (key: string) => server.watch([key], (...told) => seen.began.push(told));
    return { clock, seen, server, watch };
  }

  it('is suspected after five silent ticks of any connection, until bytes arrive', () => {
    const { server } = watching();
    const quietAfter = (ticks: number) => (server.silentFor(ticks), server.isQuiet());
    expect([4, 5, 1, 0, 5].map(quietAfter)).toEqual([false, true, true, false, true]);
    server.answered();
    expect(server.isQuiet()).toBe(false);
  });

  it.each([
    [9, 5, true],
    [8, 5, false],
    [9, 4, false],
  ])('after %d silent ticks, %d of them on a new connection: %s', (all, onNew, isOutage) => {
    const { server } = watching();
    server.silentFor(all);
    server.newConnectionSilentFor(onNew, 0);
    expect(server.current()).toEqual(
      isOutage ? new StoreFailure(FAILURE.why, new Error('PostgreSQL did not answer in time'), false) : undefined,
    );
  });

  it('keeps its cause when silence follows', () => {
    const { server } = watching();
    server.failed(FAILURE, 0);
    expect(server.isQuiet()).toBe(true);
    server.silentFor(9);
    server.newConnectionSilentFor(9, 0);
    expect(server.current()).toBe(FAILURE);
  });

  it('does not begin with a connection that was tried before the last answer', async () => {
    const { clock, server } = watching();
    await clock.advance(10);
    server.answered();
    server.failed(FAILURE, 9);
    expect(server.current()).toBeUndefined();
    server.failed(FAILURE, 10);
    expect(server.current()).toBe(FAILURE);
  });

  it('is told once to each watcher, also to one that comes later, and never within its own call', async () => {
    const { clock, seen, server, watch } = watching();
    watch('early');
    watch('left')();
    server.failed(FAILURE, 0);
    watch('late');
    expect(seen.began).toEqual([['early', FAILURE]]);
    await clock.advance(0);
    expect(seen.began).toEqual(['early', 'late'].map((key) => [key, FAILURE]));
  });

  it('is not told to a new watcher if it has ended meanwhile', async () => {
    const { clock, seen, server, watch } = watching();
    server.failed(FAILURE, 0);
    watch('k');
    server.answered();
    await clock.advance(0);
    expect(seen.began).toEqual([]);
  });

  it('has the server tried every 300 ms until it answers, which is reported once', async () => {
    const { clock, seen, server } = watching();
    server.failed(FAILURE, 0);
    server.failed(FAILURE, 0);
    await clock.advance(1000);
    server.answered();
    server.answered();
    await clock.advance(1000);
    expect([seen.pings, seen.resumed, clock.due]).toEqual([[300, 600, 900], 1, []]);
  });

  it('is looked for every 100 ms while somebody watches, unless the server has just answered', async () => {
    const { clock, seen, server, watch } = watching();
    const stop = watch('k');
    await clock.advance(250);
    server.answered();
    await clock.advance(150);
    server.answered();
    await clock.advance(100);
    stop();
    await clock.advance(1000);
    expect([seen.pings, clock.due]).toEqual([[100, 200, 400, 500], []]);
  });

  it('is looked for with one ping at a time', async () => {
    const { clock, seen, watch } = watching(500);
    watch('a');
    await clock.advance(200);
    watch('b');
    await clock.advance(500);
    expect(seen.pings).toEqual([100, 700]);
  });

  it('ends with the store, and none begins after that', () => {
    const { clock, server, watch } = watching();
    server.failed(FAILURE, 0);
    server.close();
    server.failed(FAILURE, 0);
    watch('k');
    expect([server.current(), clock.due]).toEqual([undefined, []]);
  });
});

describe('an error of pg', () => {
  const fromServer = (code: string, message = 'text') => Object.assign(new Error(message), { severity: 'ERROR', code });
  const fromNode = (code: string | undefined, message = 'text') => Object.assign(new Error(message), { code });
  const POOLER = 'the pooler before PostgreSQL refused the password, the user or the database (08P01)';
  const UNTRUSTED = 'the TLS certificate of PostgreSQL is not trusted';

  function expectFailure(cause: Error, why: string, traits: string[]) {
    const failure = failureOf(cause, true);
    const { uncertain, permanent } = failure;
    const found = Object.entries({
      outage: failure instanceof Unreachable,
      uncertain,
      permanent,
      block: isBlock(failure),
    });
    expect([failure.why, failure.cause, found.filter(([, has]) => has).map(([name]) => name)]).toEqual([
      why,
      cause,
      traits,
    ]);
    expect(failureOf(cause, false).uncertain).toBe(false);
  }

  it.each([
    [fromServer('28P01'), 'PostgreSQL refused the password (28P01)'],
    [
      fromServer('28000'),
      'PostgreSQL refused the login: it does not know the user, or has no rule for it in pg_hba.conf (28000)',
    ],
    [fromServer('3D000'), 'the database does not exist in PostgreSQL (3D000)'],
    [fromServer('3F000'), 'the schema of the table for locks does not exist in PostgreSQL (3F000)'],
    [fromServer('42501'), 'the PostgreSQL user lacks a privilege: permission denied (42501)'],
    [fromServer('42703'), 'the table for locks in PostgreSQL has other columns than createTableSql() gives it (42703)'],
    [fromServer('42809'), 'the name of the table for locks belongs to something else in PostgreSQL (42809)'],
    [fromServer('08P01', 'SASL authentication failed'), POOLER],
    [fromServer('08P01', 'No such user'), POOLER],
    [fromServer('08P01', 'no such database: shop'), POOLER],
    [fromServer('08P01', 'login not allowed'), POOLER],
    [fromNode('DEPTH_ZERO_SELF_SIGNED_CERT'), UNTRUSTED],
    [fromNode('UNABLE_TO_VERIFY_LEAF_SIGNATURE'), UNTRUSTED],
    [fromNode('ERR_TLS_INVALID_PROTOCOL_VERSION'), UNTRUSTED],
    [fromNode('ERR_SSL_TLSV1_ALERT_UNKNOWN_CA'), UNTRUSTED],
    [fromNode(undefined, 'The server does not support SSL connections'), 'PostgreSQL does not offer TLS'],
    [
      fromNode(undefined, 'SASL: client password must be a string'),
      'PostgreSQL wants a password, and the login failed',
    ],
  ])('is a wrong set-up, which no retry mends: %#', (error, why) => expectFailure(error, why, ['permanent']));

  it.each([
    fromNode('ECONNRESET'),
    fromNode('EPIPE'),
    fromNode(undefined, 'Connection terminated unexpectedly'),
    fromServer('08006', 'not allowed'),
    fromServer('08P01', 'server conn crashed?'),
    fromServer('57P01'),
    fromServer('57P03'),
  ])('is an outage, and the commit may have come first: %#', (error) => {
    expectFailure(error, 'PostgreSQL did not answer', ['outage', 'uncertain']);
  });

  it.each([
    ['25006', 'PostgreSQL is read-only, as a standby is (25006). Connect to the primary', []],
    ['53100', 'the disk of PostgreSQL is full (53100)', []],
    ['53300', 'PostgreSQL has too many connections (53300)', []],
    ['55P03', 'another transaction has locked the table for locks in PostgreSQL (55P03)', ['block']],
    ['40P01', 'PostgreSQL refused (40P01)', ['block']],
    ['40001', 'PostgreSQL refused (40001)', ['block']],
    ['42P01', 'PostgreSQL refused (42P01)', []],
    ['57014', 'PostgreSQL refused (57014)', ['uncertain']],
    ['XX000', 'PostgreSQL refused (XX000)', ['uncertain']],
  ])('with the state %s is a refusal that may pass', (state, why, traits) => {
    expectFailure(fromServer(state), why, traits);
  });
});

describe('the settings of a connection', () => {
  /** What `pg` makes of them. A client connects to nothing until it is told to. */
  const readByPg = (config) => {
    const client: any = new pg.Client(config);
    return { ...client.connectionParameters, password: client.password };
  };
  const loginOf = (connection, credentials, clock = new ManualClock({ chance: 1 })) =>
    loginWith(clientConfig(connection), credentials, clock)();

  it.each([
    ' postgres://old:old@127.0.0.1:1/shop\n',
    'postgresql://127.0.0.1:1/shop?user=old&password=old',
    'socket:/nowhere?db=shop',
    '/nowhere shop',
    { host: '127.0.0.1', database: 'shop', user: 'old', username: 'ignored', password: 'old' },
    { connectionString: undefined, host: '127.0.0.1', database: 'shop' },
    { connectionString: 'postgres://127.0.0.1:1/shop' },
  ])('may be %j, and "credentials" replaces the login', async (connection) => {
    const login = await loginOf(connection, () => ({ username: 'new', password: 'p&ss' }));
    expect(readByPg(login)).toMatchObject({ database: 'shop', user: 'new', password: 'p&ss' });
  });

  it('keep their user if "credentials" names none, and no timer is left', async () => {
    const clock = new ManualClock({ chance: 1 });
    const login = await loginOf('postgres://app:old@127.0.0.1:1/shop', async () => ({ password: 'new' }), clock);
    await clock.advance(0);
    expect([readByPg(login), clock.due]).toMatchObject([{ user: 'app', password: 'new' }, []]);
  });

  it("do not take the app's timeouts or binary mode, and find a dead peer by TCP keep-alive", () => {
    const config = clientConfig({ connectionTimeoutMillis: 5, query_timeout: 5, binary: true, keepAlive: false });
    expect(config).toMatchObject({ connectionTimeoutMillis: 0, query_timeout: 0, binary: false, keepAlive: true });
    expect(readByPg(config).fallback_application_name).toBe('nestjs-locked');
  });

  it.each([
    ['shop', 'must be a URL that starts with postgres:// or postgresql://'],
    ['jdbc:postgresql://127.0.0.1/shop', 'must be a URL that starts with postgres:// or postgresql://'],
    [{ hostname: '127.0.0.1' }, 'has "hostname", which pg calls "host"'],
    [{ sendCommand() {} }, 'must be a URL, the options of pg or a pg Pool, and no other client'],
    [
      { connectionString: undefined },
      'has only a "connectionString" that is undefined or empty, as from a variable that is not set',
    ],
  ])('may not be %j', (connection, problem) => {
    expect(() => clientConfig(connection)).toThrow(`PostgresLockModule: "connection" ${problem}.`);
  });

  it('may be a pool that leaves them to the environment', () => {
    expect(() => clientConfig(new pg.Pool({ connectionString: undefined }))).not.toThrow();
  });

  const MISSHAPEN = 'failed: It must return { password } or { username, password }, as strings';
  it.each([
    [() => undefined, MISSHAPEN],
    [() => ({ password: '' }), MISSHAPEN],
    [() => ({ password: 7 }), MISSHAPEN],
    [() => ({ username: 7, password: 'p' }), MISSHAPEN],
    [() => Promise.reject(Object.assign(new Error('sealed'), { request: 'with a token' })), 'failed: sealed'],
    [() => Promise.reject('sealed'), 'failed: sealed'],
    [() => Promise.reject(undefined), 'failed: undefined'],
    [() => new Promise(() => {}), 'did not answer within 10000 ms'],
  ])('are not had if "credentials" fails, and only its message is kept: %#', async (credentials, how) => {
    const clock = new ManualClock({ chance: 1 });
    const { cause, ...failure }: any = await clock.until(loginOf('postgres://127.0.0.1:1/shop', credentials, clock));
    expect(failure).toEqual({
      tag: 'failed',
      why: 'the "credentials" function failed',
      uncertain: false,
      permanent: false,
    });
    expect({ ...cause, message: cause.message }).toEqual({ message: `The "credentials" function ${how}` });
  });
});

describe('a row', () => {
  const TERMS = { limit: 3, weight: 1, lease: 1000, name: 'a', label: 'a' };
  const holder: any = { instance: 'a', claim: 1, kind: 'claim', fence: 1, expiresAt: 1000 };

  it("has each waiter's own terms, and writes equal ones once", () => {
    const others = Object.entries({ limit: 2, weight: 2, lease: 2, name: 'b', label: 'b' });
    const terms = others.flatMap(([field, value]) => [TERMS, TERMS, { ...TERMS, [field]: value }]);
    const waiters = terms.map((each, claim) => ({ instance: 'ab'[claim % 2], claim, place: 70 + claim, terms: each }));
    const state = { ...UNUSED, waiters, aliveUntil: { b: 2, a: 1 } };
    const text = encodeState(state);
    expect(decodeRow({ state: text, result: undefined })).toEqual(state);
    expect(Object.keys(JSON.parse(text))).toEqual(['fence', 'aliveUntil', 'terms', 'waiters']);
    expect(JSON.parse(text).terms).toHaveLength(6);
  });

  it('leaves out what is empty', () => {
    expect(encodeState({ ...UNUSED, fence: 7 })).toBe('{"fence":7}');
    expect(JSON.parse(encodeState({ ...UNUSED, holders: [holder] }))).toEqual({ fence: 0, holders: [holder] });
  });

  it('has no result unless it has both the record and its expiry', () => {
    expect(decodeRow({ state: '{"fence":0}', result: '"r"' })).toEqual(UNUSED);
    expect(decodeRow({ state: '{"fence":0,"resultExpiresAt":5}', result: undefined })).toEqual(UNUSED);
  });

  it.each([
    ['its fencing token', { fence: 5e6 }, 5e6 + 1, 30],
    ['the tokens that its holder may pass along', { fence: 5e6, holders: [holder] }, 5e6 + 1001, 30],
    ['its last holder', { holders: [{ ...holder, expiresAt: 45_000 }, holder] }, 45e6, 60],
    ['its last waiter', { aliveUntil: { a: 45_000, b: 6000 } }, 45e6, 60],
    ['its result', { result: { record: 'r', expiresAt: 45_000 }, aliveUntil: { a: 1 } }, 45e6, 60],
  ])('is idle once the clock has passed %s, and is kept for 10 to 30 s more', (_, state, idleFrom, keptUntilSecond) => {
    expect(lifetimeOf({ ...UNUSED, ...state }, 5000)).toEqual({ idleFrom, keepUntil: keptUntilSecond * 1e6 });
  });
});

it('an instance gets one message, however many of its waiters are let in', () => {
  const messages = ['a', 'a', 'b'].map((instance, claim) => ({ instance, claim, news: { tag: 'wake' as const } }));
  expect(encodeMessages('ID', messages)).toEqual(['a', 'b'].map((instance) => ({ instance, text: 'wake ID' })));
  expect(['wake ID', 'stored ID', 'evicted ID 4 17'].map(decodeMessage)).toEqual([
    { tag: 'wake', id: 'ID' },
    { tag: 'stored', id: 'ID' },
    { tag: 'evicted', id: 'ID', claim: 4, fence: 17 },
  ]);
});
