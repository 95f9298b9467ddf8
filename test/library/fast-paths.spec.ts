// The script's fast paths must do what its general stages would. This runs each random batch twice from the same keys, with
// and without them, and compares the replies, the messages and the keys. FAST_PATHS_RUNS and FAST_PATHS_SEED change the run.
import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { SCRIPT } from '../../libs/redis-lock/src/store/redis/script.generated.js';
import { connect, useRedis } from '../support/apps.js';

const redis = useRedis();

/** The end of the loop's head in each fast path. A loop that runs up to 0 leaves every command to the general stages. */
const FAST_LOOP = '(#ARGV - 1) / 2 do';
const GENERAL_SCRIPT = SCRIPT.replaceAll(FAST_LOOP, '0 do');

/** Two locks in one bucket, with the four keys of a command about each. */
const LOCKS = ['a', 'b'].map((key) => ['due', 'mark', `lock:${key}`, `queue:${key}`]);
const ALL_KEYS = [...new Set(LOCKS.flat())];
const PROCESSES = ['host:1/x', 'host:2/y', 'host:3/deaf'];
/** The test's clock starts in the year 2096, so Redis expires no key by itself. */
const START = 4e12;

/** Runs a script at the time in ARGV[1], and returns its reply, its messages and the keys that it leaves. */
const observed = (script: string) => `
  local server, now, ARGV, messages = redis, tonumber(ARGV[1]), { unpack(ARGV, 2) }, {}
  local function onTestClock(run)
    return function(name, key, ...)
      local args = { ... }
      if name == 'TIME' then return { tostring(math.floor(now / 1000)), tostring(now % 1000 * 1000) } end
      if name == 'PTTL' then return math.max(-2, run('PEXPIRETIME', key) - now) end
      if name == 'PEXPIRE' then return run('PEXPIREAT', key, now + args[1]) end
      if name == 'SET' and args[#args - 1] == 'PX' then args[#args - 1], args[#args] = 'PXAT', now + args[#args] end
      if name ~= 'PUBLISH' then return run(name, key, unpack(args)) end
      table.insert(messages, { key, args[1] })
      return string.find(key, 'deaf') and 0 or 1
    end
  end
  -- The mutation tool's probes write to the log.
  local redis = { call = onTestClock(server.call), pcall = onTestClock(server.pcall), log = server.log }
  local reply = (function() ${script} end)()

  local keys = {}
  for _, key in ipairs({ '${ALL_KEYS.join("', '")}' }) do
    local type = server.call('TYPE', key).ok
    local value = type == 'zset' and server.call('ZRANGE', key, 0, -1, 'WITHSCORES')
      or type == 'hash' and server.call('HGETALL', key) or server.call('GET', key)
    table.insert(keys, { key, type, value, server.call('PEXPIRETIME', key) })
  end
  return { reply, messages, keys }`;

/** Expires the keys of database 0 that are due at ARGV[1], and copies the others to database 1. */
const EXPIRE_AND_COPY = `
  redis.call('SELECT', 1)
  redis.call('FLUSHDB')
  redis.call('SELECT', 0)
  for _, key in ipairs(KEYS) do
    local expiry = redis.call('PEXPIRETIME', key)
    if expiry > 0 and expiry <= tonumber(ARGV[1]) then redis.call('DEL', key) end
    redis.call('COPY', key, key, 'DB', 1)
  end`;

/**
 * Leaves out what may differ. Either side may skip a fence or a place, so those lose their last three digits. The general
 * stages also raise the mark for a request that they do not grant.
 */
function comparable([reply, messages, keys]) {
  const stored = {};
  for (const [key, type, value, expiry] of keys) {
    const pairs = Array.isArray(value) ? value.flatMap((item, i) => (i % 2 ? [] : [[item, value[i + 1]]])) : [];
    if (type === 'hash') stored[key] = [Object.fromEntries(pairs), expiry];
    else if (key !== 'mark') stored[key] = [value, expiry];
  }
  return JSON.parse(JSON.stringify({ reply, messages, stored }).replaceAll(/(\d{13})\d{3}/g, '$1000'));
}

const anyCommand = fc.record({
  verb: fc.constantFrom(
    'queue',
    'queue',
    'queue',
    'queue',
    'try',
    'repeat',
    'finish',
    'finish',
    'finish',
    'leave',
    'keep',
    'beat',
  ),
  lock: fc.constantFrom(0, 0, 0, 0, 1),
  // Each has the stored limit, and then what is shown: the true limit, the weight and the name.
  terms: fc.constantFrom(
    [1, ''],
    [1, ''],
    [1, ''],
    [1, ' 1 1 {"name":"a #\\n"}'],
    [2, ''],
    [1, ' 10 2 {}'],
    [10, ' 10 1 {}'],
  ),
  lease: fc.constantFrom(3000, 3000, 3000, 50, 9000),
  push: fc.constantFrom(1, 1, 1, 1, 0),
  which: fc.nat(3),
});
const anyBatch = fc.record({
  // A negative pause is a clock that is set back.
  pause: fc.constantFrom(1, 1, 1, 1, 1, 1, 1, 1, 20, 20, 20, 150, 1300, -30),
  process: fc.constantFrom(0, 0, 0, 1, 1, 2),
  commands: fc.array(anyCommand, { minLength: 1, maxLength: 3 }),
});

/** Turns random commands into the script's keys and arguments. `holder` is the claim that a "finish" releases. */
function wordsOf({ verb, lock, terms, lease, push, which }, process: string, requests, holder?: string) {
  if (verb === 'beat') return { keys: ['due'], args: [`${process}#0`, 'beat 0'] };
  if (verb === 'queue' || verb === 'try') {
    const text = `${verb} ${terms[0]} ${lease} 0 ${1800 + lease / 2} ${push}${terms[1]}`;
    requests.push({ keys: LOCKS[lock], args: [`${process}#${requests.length + 1}`, text] });
    return requests.at(-1);
  }
  const own = requests.filter(({ args }) => args[0].startsWith(process));
  const request =
    (verb !== 'leave' && verb !== 'repeat' && own.find(({ args }) => args[0] === holder)) || own.at(-1 - which);
  if (request && verb === 'repeat') return request;
  const text = verb === 'keep' ? 'release 0 200' : 'release 0 0';
  return { keys: request?.keys ?? LOCKS[lock], args: [request?.args[0] ?? `${process}#0`, text] };
}

it('the fast paths do what the general stages would', async () => {
  expect(SCRIPT.split(FAST_LOOP)).toHaveLength(3);
  const [fast, general] = [0, 1].map((db) => connect(redis.url, { db }));
  const fastSha = (await fast.script('LOAD', observed(SCRIPT))) as string;
  const generalSha = (await fast.script('LOAD', observed(GENERAL_SCRIPT))) as string;

  const agree = async (batches) => {
    await fast.flushall();
    const requests = [];
    let now = START;
    let holder: string | undefined;
    for (const { pause, process, commands } of batches) {
      now += pause;
      // A batch that starts with "finish" comes from the holder's process.
      const sender = commands[0].verb === 'finish' && holder ? holder.split('#')[0] : PROCESSES[process];
      const words = commands.map((command) => wordsOf(command, sender, requests, holder));
      const keys = words.flatMap((each) => each.keys);
      const call = [keys.length, ...keys, now, '77 a #\nprefix:', ...words.flatMap((each) => each.args)] as [number];
      await fast.eval(EXPIRE_AND_COPY, ALL_KEYS.length, ...ALL_KEYS, now);
      const [got, wanted]: any[] = await Promise.all([
        fast.evalsha(fastSha, ...call),
        general.evalsha(generalSha, ...call),
      ]);

      expect(comparable(got)).toEqual(comparable(wanted));
      const [, [, , mark], [, , lock], [, , queue]] = got[2];
      for (const [, fence] of JSON.stringify(got[2]).matchAll(/\bH (\d+)/g)) expect(+fence).toBeLessThanOrEqual(+mark);
      holder = typeof lock === 'string' ? lock.split(' ')[0] : queue?.[0].replace(/^=/, '');
    }
  };
  const { FAST_PATHS_RUNS = 60, FAST_PATHS_SEED = 1 } = process.env;
  const games = fc.array(anyBatch, { minLength: 1, maxLength: 60, size: 'max' });
  await fc.assert(fc.asyncProperty(games, agree), { numRuns: +FAST_PATHS_RUNS, seed: +FAST_PATHS_SEED });
}, 600_000);
