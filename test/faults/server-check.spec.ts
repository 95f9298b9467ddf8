// The check of a server, on a real Redis whose commands are bent one at a time, as those of its imitations are.
import { describe, expect, it } from '@jest/globals';
import { adviceOn } from '../../libs/redis-lock/src/store/redis/check/advice.js';
import { type Ask, checkServer } from '../../libs/redis-lock/src/store/redis/check/check.js';
import { WaitCheck } from '../../libs/redis-lock/src/store/redis/check/wait-check.js';
import { silence } from '../../libs/redis-lock/src/store/redis/failures.js';
import { KeyLayout } from '../../libs/redis-lock/src/store/redis/key-layout.js';
import { afterTest, connect, startRedis, useRedis } from '../support/apps.js';
import { forThisTest } from '../support/faults.js';
import { shardsBehindOneAddress } from '../support/stand-ins.js';
import { replyError } from '../support/reply-error.js';

const redis = useRedis();
const PLAN = { layout: new KeyLayout('lock:'), processId: 'me', bucket: 7, clustered: false };
const USE_REDIS = 'Use Redis 6.2 or later, or Valkey';
const CLOSED = new Error('Redis closed the connection');
const NO_FAULT: (words: string[]) => Error | false = () => false;

/** `fault` may return an error that a command meets on its way. `bend` is Lua that may return a command's result. */
function askOf({ url = redis.url, bend = '', fault = NO_FAULT } = {}) {
  const client = connect(url);
  const prelude = `local real = redis.call
    local redis = setmetatable({ call = function(name, ...) local a = { ... } ${bend} return real(name, ...) end }, { __index = redis })`;
  const sent: string[][] = [];
  const ask: Ask = async (words) => {
    const [name, first, ...rest] = words;
    sent.push(words);
    const args = first === undefined ? [] : [name === 'eval' ? `${prelude}\n${first}` : first, ...rest];
    return fault(words) || client.call(name, ...args).catch((error: Error) => error);
  };
  return { ask, client, sent };
}
const bent = (condition: string, result: string) => askOf({ bend: `if ${condition} then return ${result} end` });

describe('a server is refused, and keeps no key of the check,', () => {
  it.each([
    ['TIME does not give the time', `name == 'TIME'`, `{ '999999999', '0' }`],
    ['SET NX overwrites a string', `name == 'SET' and a[2] == 'b'`, `real(name, a[1], a[2])`],
    ['SET NX overwrites a string', `name == 'SET' and a[2] == 'a'`, `real(name, ...) and false`],
    ['PTTL does not give what SET PX set', `name == 'PTTL'`, `0`],
    ['PTTL does not give what SET PX set', `name == 'PTTL'`, `60001`],
    ['SET GET does not swap a value', `a[3] == 'GET'`, `real(name, a[1], a[2])`],
    ['SET GET does not swap a value', `a[3] == 'GET'`, `real('GET', a[1])`],
    ['PEXPIREAT does not say whether a key exists', `name == 'PEXPIREAT'`, `1`],
    ['PEXPIREAT does not say whether a key exists', `name == 'PEXPIREAT'`, `0`],
    ['keys do not expire by the clock that TIME reads', `name == 'PEXPIREAT'`, `real(name, a[1], a[2] - 20000)`],
    ['keys do not expire by the clock that TIME reads', `name == 'PEXPIREAT'`, `real(name, a[1], a[2] + 20000)`],
    ['SET NX overwrites a hash', `name == 'SET' and a[3] == 'NX' and a[2] == 'c'`, `'OK'`],
    ['SET NX overwrites a hash', `name == 'HGET'`, `false`],
    ['MGET gives a value for a hash', `name == 'MGET'`, `{ 'c' }`],
    ['scores are rounded', `name == 'ZSCORE' and a[2] == 'b'`, `'8e15'`],
    ['scores are rounded', `name == 'ZSCORE' and a[2] == 'c'`, `'-1'`],
    ['scores are rounded', `name == 'ZRANGEBYSCORE'`, `{ 'c', 'a', 'b' }`],
    ['ZCOUNT miscounts', `name == 'ZCOUNT'`, `2`],
    ['ZREM does not count what it removes', `name == 'ZREM'`, `3`],
  ])('because %s, if with %s it gives %s', async (difference, condition, result) => {
    const { ask, client } = bent(condition, result);

    expect(await checkServer(ask, PLAN)).toMatchObject({
      why: `this server cannot exclude a second holder, because ${difference} there. ${USE_REDIS}`,
      uncertain: false,
      permanent: true,
    });
    expect(await client.dbsize()).toBe(0);
  });

  it.each([
    ['ERR unknown command', true],
    ['ERR Unknown Redis command called from script', true],
    ['ERR syntax error', true],
    ['ERR This command is not allowed from script', true],
    ['ERR not supported', true],
    ['ERR unsupported', true],
    ['WRONGTYPE Operation against a key', true],
    ['OOM command not allowed when used memory is over the limit', false],
    ['ERR the backend has timed out', false],
  ])('if a command says "%s"; for good: %s', async (text, permanent) => {
    const { ask, client } = bent(`name == 'MGET'`, `error({ err = '${text}' })`);

    const lacking = `this server does not run MGET in a script, which locks need. ${USE_REDIS}`;
    const why = permanent ? lacking : expect.stringMatching(/^Redis refused/);
    expect(await checkServer(ask, PLAN)).toMatchObject({ why, permanent, uncertain: false });
    expect(await client.dbsize()).toBe(0);
  });

  it.each([
    ['ERR unknown command eval', `this server runs no scripts. ${USE_REDIS}`],
    [
      'CROSSSLOT Keys differ',
      'keys with one hash tag are in different slots here. Hash by the text between "{" and "}"',
    ],
    ['MOVED 1 127.0.0.1:1', 'Redis is one node of a Cluster. Pass an ioredis Cluster as "connection"'],
  ])('if every script gets "%s"', async (text, why) => {
    const { ask } = askOf({ fault: ([name]) => name === 'eval' && replyError(text) });
    expect(await checkServer(ask, PLAN)).toMatchObject({ why, permanent: true, cause: { message: text } });
  });
});

describe('the check', () => {
  const PLAIN = { spansBuckets: true, partsAtBraces: false, cannotPublish: undefined };

  it('takes one round trip on one server, and writes only under the prefix', async () => {
    const { ask, sent } = askOf();
    const checked = checkServer(ask, PLAN);
    const atOnce = sent.length;

    expect([await checked, sent.length]).toEqual([PLAIN, atOnce]);
    const keys = sent.flatMap((words) => (words[0] === 'eval' ? words.slice(3) : words.slice(1)));
    expect(keys.filter((key) => !/^lock:(\{\d+\}:mark:check:\w+:me|wake:check)$/.test(key))).toEqual([]);
    expect(new Set(keys.map((key) => key.split('}')[0])).size).toBeGreaterThanOrEqual(32);
  });

  it("is one script on a Cluster's master, where a redirect is no reason to refuse for good", async () => {
    const { ask, sent } = askOf();
    const plan = { ...PLAN, clustered: true };
    expect([await checkServer(ask, plan), sent.length]).toEqual([{ ...PLAIN, spansBuckets: false }, 1]);

    const moved = askOf({ fault: () => replyError('MOVED 1 127.0.0.1:1') });
    expect(await checkServer(moved.ask, plan)).toMatchObject({ why: 'Redis refused (MOVED)', permanent: false });
  });

  it('passes a server that cannot publish, and says why', async () => {
    const { ask } = bent(`name == 'PUBLISH'`, `error({ err = 'ERR no channels' })`);
    expect(await checkServer(ask, PLAN)).toEqual({ ...PLAIN, cannotPublish: 'ERR no channels' });
  });

  it('passes a full Redis, which must still renew and release', async () => {
    const { ask } = askOf({ url: (await startRedis({ config: ['maxmemory 1'] })).url });
    expect(await checkServer(ask, PLAN)).toEqual(PLAIN);
  });

  it('leaves only keys that expire if its connection breaks', async () => {
    const { ask, client } = askOf({ fault: ([name, text]) => (name === 'del' || text.startsWith('for')) && CLOSED });
    afterTest(() => client.flushall());

    expect(await checkServer(ask, PLAN)).toMatchObject({ cause: CLOSED, permanent: false, uncertain: false });
    const [key] = await client.keys('*');
    expect(await client.pttl(key)).toBeGreaterThan(0);
  });

  it('takes a server for shards if it refuses a script across buckets, but not if the connection breaks there', async () => {
    const spans = (words: string[]) => new Set(words.join().match(/lock:\{\d+\}/g)).size > 1;
    const outcomeOf = (error: Error) => checkServer(askOf({ fault: (words) => spans(words) && error }).ask, PLAN);

    expect(await outcomeOf(replyError('ERR keys must be on one shard'))).toEqual({ ...PLAIN, spansBuckets: false });
    for (const error of [CLOSED, replyError('LOADING the dataset')]) {
      expect(await outcomeOf(error)).toMatchObject({ cause: error, permanent: false });
    }
  });

  it('decides nothing about shards if the connection breaks in its second round trip', async () => {
    const url = (await forThisTest(shardsBehindOneAddress())).connection as string;
    expect(await checkServer(askOf({ url }).ask, PLAN)).toEqual({ ...PLAIN, spansBuckets: false });

    for (const key of ['lock:{7}:mark:check:1:me', 'lock:{7}:mark:check:{1}:me']) {
      const { ask } = askOf({ url, fault: (words) => words.includes(key) && CLOSED });
      expect(await checkServer(ask, PLAN)).toMatchObject({ cause: CLOSED, permanent: false, uncertain: false });
    }
  });
});

describe('the advice on a server', () => {
  const EVICTS =
    'Redis may evict locks that are held, since its maxmemory-policy is allkeys-lru. Set it to noeviction.';
  const FULL = 'Redis is full (maxmemory), and will refuse new locks until memory is freed.';
  const REPLICA = 'Redis is a read-only replica, and will refuse locks. Connect to its master.';
  const SENTINEL = 'Redis is a Sentinel, which cannot store locks. Pass { sentinels, name } as "connection".';

  it.each([
    ['maxmemory:0 maxmemory_policy:allkeys-lru used_memory:5', []],
    ['maxmemory:9 maxmemory_policy:allkeys-lru used_memory:9', [EVICTS]],
    ['maxmemory:9 maxmemory_policy:noeviction used_memory:8', []],
    ['maxmemory:9 maxmemory_policy:noeviction used_memory:9', [FULL]],
    ['former_role:slave role:master', []],
    ['role:slave sentinel_masters:0', [REPLICA, SENTINEL]],
  ])('whose INFO has %s is %j', async (fields, advice) => {
    const { ask } = bent(`name == 'INFO'`, `'# Server\\r\\n${fields.replaceAll(' ', '\\r\\n')}\\r\\n'`);
    expect(await adviceOn(ask, 'key')).toEqual(advice);
  });

  it.each([
    ['is none if it hides INFO', replyError('NOPERM no permissions'), [], ['eval', 'info']],
    ['is not known yet if the connection breaks', CLOSED, undefined, ['eval']],
  ])('%s', async (_, error, advice, names) => {
    const { ask, sent } = askOf({ fault: () => error });
    expect([await adviceOn(ask, 'key'), sent.map(([name]) => name)]).toEqual([advice, names]);
  });
});

describe('the check for WAIT', () => {
  const BROKEN = 'Redis did not answer';
  const REFUSED = 'Redis refuses WAIT, which the "replicas" option needs. Allow it, or leave the option out';
  const SUSPECT =
    'the connection to Redis keeps breaking at WAIT, which the "replicas" option needs. ' +
    'If a proxy does not pass WAIT on, leave the option out';
  const times = <T>(count: number, item: T): T[] => Array(count).fill(item);

  /** Each connection breaks at the commands that are named for it. Returns the last outcome, and what was sent for it. */
  async function after(connections: string[], error = CLOSED) {
    const check = new WaitCheck();
    let breaksAt = '';
    const { ask, sent } = askOf({ fault: ([name]) => breaksAt.includes(name) && error });
    let failure;
    for (breaksAt of connections) {
      sent.length = 0;
      failure = await check.run(ask, 'absent');
      expect(failure?.uncertain ?? false).toBe(false);
    }
    return { why: failure?.why, suspicions: check.suspicions, sent: sent.map(([name]) => name) };
  }

  it.each<[string, string[], string | undefined, number]>([
    ['three breaks are no news', times(3, 'wait'), BROKEN, 0],
    ['the fourth is suspect', times(4, 'wait'), SUSPECT, 1],
    ['no number is a refusal while TIME is answered', times(9, 'wait'), SUSPECT, 6],
    ['six breaks at WAIT and TIME are no news', times(6, 'wait time'), BROKEN, 0],
    ['the seventh is a proxy', times(7, 'wait time'), REFUSED, 1],
    ['but not if TIME was answered in between', [...times(5, 'wait time'), 'wait', 'time', 'wait'], SUSPECT, 2],
    ['nor if it broke only twice', [...times(5, 'wait time'), 'wait'], SUSPECT, 1],
    ['a break at a read ends the suspicion', [...times(6, 'wait time'), 'get', 'wait time'], BROKEN, 0],
    ['and so does an answer', [...times(5, 'wait'), ''], undefined, 0],
  ])('%s', async (_, connections, why, suspicions) => {
    expect(await after(connections)).toMatchObject({ why, suspicions });
  });

  it('is one command, and more only after a break', async () => {
    expect((await after([''])).sent).toEqual(['wait']);
    expect((await after(['wait', ''])).sent).toEqual([...times(8, 'get'), 'time', 'wait']);
    expect(await after(['wait', 'get'])).toMatchObject({ why: BROKEN, sent: ['get'] });
    expect((await after(['wait', 'get', ''])).sent).toEqual(['wait']);
  });

  it.each([
    [silence(), BROKEN],
    [replyError('LOADING the dataset'), 'Redis refused (LOADING)'],
    [replyError('ERR unknown command'), REFUSED],
  ])('does not take %s for a break', async (error, why) => {
    expect(await after(times(7, 'wait time'), error)).toMatchObject({ why, suspicions: 0 });
  });
});
