// When a connection to a real Redis is made, tested and replaced. The test moves the clock, so every pause is exact.
import { Socket } from 'node:net';
import { describe, expect, it, jest } from '@jest/globals';
import type { RedisOptions } from 'ioredis';
import { NoCredentials } from '../../libs/redis-lock/src/store/redis/failures.js';
import { Connection, type ConnectionPlan } from '../../libs/redis-lock/src/store/redis/ioredis/connection.js';
import { PingSupport } from '../../libs/redis-lock/src/store/redis/ioredis/ping-support.js';
import { watchSentinels } from '../../libs/redis-lock/src/store/redis/ioredis/sentinel-watch.js';
import { subscriber } from '../../libs/redis-lock/src/store/redis/ioredis/subscriber.js';
import { request } from '../../libs/redis-lock/src/store/redis/waiting.js';
import { afterTest, connect, startRedis, useRedis } from '../support/apps.js';
import { forThisTest } from '../support/faults.js';
import { Relay } from '../support/relay.js';
import { ManualClock } from '../support/manual-clock.js';
import { command } from '../support/topologies.js';
import { HOST } from '../support/topology.js';
import { rejection, until } from '../support/waiting.js';

const redis = useRedis();
const CLOSED_BY_REDIS = 'Redis closed the connection';
const SILENCE = 'Redis did not answer in time';

async function setUp(port = redis.server.port, extra: RedisOptions = {}) {
  const [clock, relay] = [new ManualClock(), await forThisTest(Relay.start(port))];
  /** The names of the commands that were sent, and what the connection has reported. */
  const [sent, events]: string[][] = [[], []];
  let breaksAt: string | undefined;
  const record = () =>
    relay.rewrite((text) => {
      const names = [...text.matchAll(/\*\d+\r\n\$\d+\r\n(\w+)/g)].map(([, name]) => name);
      sent.push(...names);
      if (breaksAt && names.includes(breaksAt)) relay.cut();
      return text;
    });
  record();
  let attempts = 0;
  const options = async () => (attempts++, { host: HOST, port: relay.port, ...extra });

  function open(plan: Partial<ConnectionPlan> = {}): Connection {
    const listener = { ready: () => events.push('ready'), trouble: ({ message }: Error) => events.push(message) };
    const connection = new Connection({ options, greeting: ['get', 'absent'], ...listener, ...plan }, clock);
    afterTest(() => connection.close());
    return connection;
  }
  async function openAndUp(plan: Partial<ConnectionPlan> = {}): Promise<Connection> {
    const connection = open(plan);
    expect(await nextEvent()).toBe('ready');
    return connection;
  }
  const nextEvent = () => until(() => events.shift());
  /** Moves the clock on until the next attempt to connect, and returns how long that took. */
  function pause(): number {
    const [start, before] = [clock.now(), attempts];
    while (attempts === before && clock.now() - start < 100_000) clock.advanceSync(5);
    return clock.now() - start;
  }
  async function pausesAfterFailures(count: number): Promise<number[]> {
    const pauses: number[] = [];
    while (pauses.length < count) pauses.push(await nextEvent().then(pause));
    return pauses;
  }
  const breakAt = (name?: string) => (breaksAt = name);
  const send = (connection: Connection, ...words: string[]) => request(clock, connection, words);
  return { clock, relay, sent, events, options, open, openAndUp, nextEvent, pause, pausesAfterFailures, breakAt, send };
}

describe('a connection', () => {
  it('sends nothing but its greeting, and is down until that is answered', async () => {
    const { relay, open, sent, nextEvent } = await setUp();
    relay.hold('replies');
    const connection = open();
    await until(() => sent.length > 0);
    expect([connection.down?.message, connection.isUp]).toEqual(['The connection to Redis is not open yet', false]);

    relay.heal();

    expect([await nextEvent(), connection.down, connection.isUp, sent]).toEqual(['ready', undefined, true, ['get']]);
  });

  it('is up even if its greeting is refused, and does not say so twice when it repeats that', async () => {
    const { openAndUp, events } = await setUp();
    const refusals: string[] = [];
    const connection = await openAndUp({ greeting: ['nonsense'], greeted: (error) => refusals.push(error!.name) });

    connection.ping('doubt');

    await until(() => refusals.length === 2);
    expect([refusals, events]).toEqual([['ReplyError', 'ReplyError'], []]);
  });

  it('is tried again 5 ms later after each failure, and starts over once it was up', async () => {
    const { open, breakAt, pausesAfterFailures, nextEvent, relay, pause } = await setUp();
    breakAt('get');
    const connection = open();
    expect(await pausesAfterFailures(3)).toEqual([25, 30, 35]);
    expect(connection.outage?.message).toBe(CLOSED_BY_REDIS);
    breakAt();
    expect([await nextEvent(), connection.outage]).toEqual(['ready', undefined]);

    relay.cut();

    expect([await nextEvent(), connection.down?.message]).toEqual([CLOSED_BY_REDIS, CLOSED_BY_REDIS]);
    expect([connection.outage, pause()]).toEqual([undefined, 25]);
  });

  it.each([
    [new Error('No address'), 97, [490, 495, 500, 500]],
    [new NoCredentials('The vault is sealed'), 6, [200, 400, 800, 1000]],
  ])('that keeps failing with %s ends its first %i pauses with %j', async (error, count, last) => {
    const { clock, open, options, pause, events } = await setUp();
    const connection = open({ options: () => options().then(() => Promise.reject(error)) });
    const pauses: number[] = [];

    while (pauses.length < count) pauses.push(await clock.advanceSyncAndSettle().then(pause));

    expect([pauses.slice(-4), events[0], connection.down]).toEqual([last, error.message, error]);
  });

  it.each([
    ['ERR max number of clients reached', false],
    ['NOAUTH Authentication required.', false],
    ['WRONGPASS invalid username-password pair', false],
    ['DENIED Redis is running in protected mode', false],
    ['ERR this command is DENIED', true],
  ])('that is greeted with "%s" is up: %s', async (refusal, isUp) => {
    const { open, nextEvent } = await setUp();
    const hangUps: Error[] = [];

    open({ greeting: ['eval', `return { err = '${refusal}' }`, '0'], hungUp: (error) => hangUps.push(error) });

    expect([await nextEvent(), hangUps]).toEqual([isUp ? 'ready' : expect.stringContaining(refusal), []]);
  });

  it('that is reset fails what is unanswered with the reason, and is down at once', async () => {
    const { openAndUp, relay, send, sent, nextEvent, pause } = await setUp();
    const connection = await openAndUp();
    relay.hold('replies');
    const unanswered = rejection(send(connection, 'time'));
    await until(() => sent.includes('time'));
    const why = new Error('The master has changed');

    connection.reset(why);
    connection.reset(new Error('A later reason'));

    expect([connection.down, connection.isUp]).toEqual([why, false]);
    expect([await unanswered, await rejection(send(connection, 'time')), await nextEvent()]).toEqual([
      why,
      why,
      why.message,
    ]);
    relay.heal();
    pause();
    expect([await nextEvent(), sent.filter((name) => name === 'time')]).toEqual(['ready', ['time']]);
  });

  it.each(['before its first attempt', 'while it gets its options', 'while it greets', 'while it is up', 'in a pause'])(
    'that is closed %s leaves no timer and no socket, and reports nothing',
    async (when) => {
      const { clock, relay, open, options, sent, events, nextEvent } = await setUp();
      if (when === 'while it greets') relay.hold('replies');
      let attempts = 0;
      const connection: Connection = open({
        options: () => (attempts++, when === 'while it gets its options' && connection.close(), options()),
        hungUp: () => events.push('hung up'),
      });
      if (when === 'while it greets') await until(() => sent.length > 0);
      if (when === 'while it is up' || when === 'in a pause') await nextEvent();
      if (when === 'in a pause') await (relay.cut(), nextEvent());

      if (when !== 'while it gets its options') connection.close();
      await clock.advanceSyncAndSettle();
      relay.heal();
      await command(redis.server, 'PING');

      await until(() => relay.links.size === 0);
      expect([clock.timers.size, events, connection.down?.message]).toEqual([
        0,
        [],
        'The connection to Redis is closed',
      ]);
      expect(attempts).toBe(when === 'before its first attempt' ? 0 : 1);
    },
  );

  it.each([
    ['a short word', 'x'],
    ['words beyond ASCII', 'é€😀'],
    ['a long word', 'x'.repeat(256)],
    ['a long word beyond ASCII', 'é'.repeat(200)],
  ])('carries %s unchanged, also several in one tick', async (_, word) => {
    const { openAndUp, send } = await setUp();
    const connection = await openAndUp();
    expect(await Promise.all([0, 1, 2].map(() => send(connection, 'echo', word)))).toEqual([word, word, word]);
  });

  it('sends the short commands of one tick in two writes', async () => {
    const { openAndUp, send, relay } = await setUp();
    const connection = await openAndUp();
    const writes = ['_write', '_writev'].map((name) => jest.spyOn(Socket.prototype, name as '_write'));
    afterTest(() => jest.restoreAllMocks());

    await Promise.all(Array.from({ length: 20 }, () => send(connection, 'time')));

    const sockets = writes.flatMap(({ mock }) => mock.contexts as { remotePort: number }[]);
    expect(sockets.filter(({ remotePort }) => remotePort === relay.port)).toHaveLength(2);
  });
});

describe('a connection whose server falls silent', () => {
  it.each([
    ['a small request', [30_000], 0],
    ['250 KB', [250_000], 1000],
    ['the first of two large requests', [500_000, 250_000], 2000],
  ])('after %s is replaced a second after that could have arrived', async (_, sizes, upload) => {
    const { clock, openAndUp, relay, send, nextEvent } = await setUp();
    const connection = await openAndUp();
    await send(connection, 'exists', 'x'.repeat(1_000_000));
    clock.advanceSync(300);
    relay.hold('replies');
    const failures = sizes.map((size) => rejection(send(connection, 'exists', 'x'.repeat(size - 100))));
    await clock.advanceSyncAndSettle();

    clock.advanceSync(upload + 1000);
    expect([connection.isUp, connection.isQuiet, connection.outage?.message]).toEqual([true, true, SILENCE]);
    clock.advanceSync(50);

    expect([connection.isUp, (await failures[0]).message, await nextEvent()]).toEqual([false, SILENCE, SILENCE]);
  });

  it('as it logs in is replaced too, and is not taken for one that hangs up', async () => {
    const { clock, open, relay, sent, nextEvent } = await setUp(undefined, { password: 'any' });
    relay.hold('replies');
    open();
    await until(() => sent.includes('auth'));

    clock.advanceSync(1100);

    expect(await nextEvent()).toBe(SILENCE);
  });

  it('has no outage once Redis answers, even with an error', async () => {
    const { clock, openAndUp, relay, send } = await setUp();
    const connection = await openAndUp();
    clock.advanceSync(300);
    relay.hold('replies');
    const refused = rejection(send(connection, 'nonsense'));
    await clock.advanceSyncAndSettle();
    clock.advanceSync(900);
    expect(connection.outage?.message).toBe(SILENCE);

    relay.heal();

    expect([(await refused).name, connection.outage]).toEqual(['ReplyError', undefined]);
  });
});

describe('a connection that is tested', () => {
  it('sends its greeting until PING has worked while it was idle, and nothing while an answer is owed', async () => {
    const { openAndUp, sent, send } = await setUp();
    const support = new PingSupport();
    const connection = await openAndUp({ pingSupport: () => support });

    for (const occasion of ['doubt', 'idle', 'doubt'] as const) {
      connection.ping(occasion);
      connection.ping(occasion);
      await send(connection, 'time');
    }

    expect(sent.join(' ')).toBe('get get time ping time ping time');
  });

  it('sends nothing while it is down', async () => {
    const { openAndUp, relay, nextEvent, clock } = await setUp();
    const support = new PingSupport();
    const connection = await openAndUp({ pingSupport: () => support });
    relay.cut();
    await nextEvent();

    connection.ping('idle');

    await clock.advanceSyncAndSettle();
    expect(support.allows('idle')).toBe(true);
  });

  it.each([
    ['NOPERM', [['ACL', 'SETUSER', 'default', '-ping']], true],
    ['NOAUTH', [['CONFIG', 'SET', 'requirepass', 'new'], ['RESET']], false],
  ])('and gets %s for PING stays up: %j', async (_, commands, staysUp) => {
    const { openAndUp, send } = await setUp((await startRedis()).port);
    const support = new PingSupport();
    const connection = await openAndUp({ pingSupport: () => support });
    for (const words of commands) await send(connection, ...words);

    connection.ping('idle');
    await send(connection, 'time').catch(String);

    expect(connection.isUp).toBe(staysUp);
  });
});

describe('the connection for messages', () => {
  async function subscribe(port?: number, extra?: RedisOptions) {
    const all = await setUp(port, extra);
    const heard: string[] = [];
    const reports: string[] = [];
    const listener = {
      subscribed: (refusal?: Error) => reports.push(refusal?.message ?? 'subscribed'),
      unsubscribed: () => all.events.push('unsubscribed'),
      heard: (message: string) => heard.push(message),
    };
    const connection = subscriber(all.options, 'news', new PingSupport(), listener, all.clock);
    afterTest(() => connection.close());
    return { ...all, connection, heard, reports };
  }

  it('selects no database, hears its channel, and reports each subscription once', async () => {
    const { connection, reports, heard, sent, relay, nextEvent, pause } = await subscribe(undefined, { db: 3 });
    await until(() => reports.length > 0);
    connection.ping('doubt');
    await until(() => sent.length === 2 && connection.awaited === 'nothing');
    await command(redis.server, 'PUBLISH', 'news', 'hello');
    await until(() => heard.length > 0);
    expect([sent, heard, reports]).toEqual([['subscribe', 'subscribe'], ['hello'], ['subscribed']]);

    relay.cut();

    expect([await nextEvent(), pause()]).toEqual(['unsubscribed', 25]);
    await until(() => reports.length === 2);
  });

  it('reports the third hang-up in a row, and then pauses for up to a minute, until it has worked', async () => {
    const { breakAt, pausesAfterFailures, reports, relay } = await subscribe();
    breakAt('subscribe');
    expect([await pausesAfterFailures(2), reports]).toEqual([[25, 50], []]);

    expect((await pausesAfterFailures(7)).slice(1)).toEqual([2000, 4000, 8000, 16_000, 32_000, 60_000]);
    breakAt();
    await until(() => reports.length === 2);
    relay.cut();

    expect([await pausesAfterFailures(1), reports]).toEqual([[25], [CLOSED_BY_REDIS, 'subscribed']]);
  });

  it('pauses for two seconds at most after other failures, which say nothing about pub/sub', async () => {
    const { breakAt, pausesAfterFailures, reports } = await subscribe(undefined, { password: 'any' });
    breakAt('auth');
    expect([await pausesAfterFailures(8), reports]).toEqual([[25, 50, 100, 200, 400, 800, 1600, 2000], []]);
  });

  it('that was refused subscribes again when it has been idle', async () => {
    const server = await startRedis({ config: ['user default on nopass ~* resetchannels +@all'] });
    const { clock, reports } = await subscribe(server.port);
    await until(() => reports.length > 0);
    await command(server, 'ACL', 'SETUSER', 'default', 'allchannels');

    clock.advanceSync(10_050);

    await until(() => reports.length > 1);
    expect(reports).toEqual([expect.stringContaining('NOPERM'), 'subscribed']);
  });
});

// To those who only listen, a Sentinel is a Redis that publishes.
it("as many Sentinels as the options allow are heard with their own password, but only about the app's master", async () => {
  const server = await startRedis({ config: ['requirepass sentinel-secret'] });
  const [client, clock] = [connect(server.url, { password: 'sentinel-secret' }), new ManualClock()];
  const sentinels = Array.from({ length: 3 }, () => ({ host: HOST, port: server.port }));
  const options = { sentinels, name: 'locks', sentinelPassword: 'sentinel-secret', sentinelMaxConnections: 2 };
  let switches = 0;
  const connections = watchSentinels(options, () => switches++, clock);
  afterTest(() => connections.forEach((each) => each.close()));
  await until(() => connections.every(({ isUp }) => isUp));

  for (const name of ['locks-2', 'cache', 'locks']) await client.publish('+switch-master', `${name} old 1 new 2`);
  await client.client('KILL', 'TYPE', 'pubsub');

  await until(() => connections.every(({ isUp }) => !isUp));
  expect([switches, Math.max(...clock.due)]).toEqual([2, 1000]);
});
