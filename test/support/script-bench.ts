// Runs the Lua script on a real Redis, but on a clock that the test sets. That makes every expiry and boundary exact.
import { afterAll, beforeAll, beforeEach } from '@jest/globals';
import { Redis } from 'ioredis';
import { RedisServer } from '../../tools/redis-server.js';

/** The clock starts in the year 2096, so Redis expires no key by itself. Tests count milliseconds from here. */
export const START = 4e12;
/** Each batch carries the time on its sender's own clock. This is that time at `START`. */
export const SENDER_START = 7000;

/**
 * Wraps the script so that its commands use the time in ARGV[1], in µs. The wrapper returns the script's reply, the messages
 * that it published and the commands that it ran. A message to the process "deaf" finds no subscriber, and one to the
 * process "denied" fails, as under an ACL that forbids the channel.
 */
const observed = (script: string) => `
  local server, micros, ARGV, messages, calls = redis, tonumber(ARGV[1]), { unpack(ARGV, 2) }, {}, {}
  local now = math.floor(micros / 1000)
  local function onTestClock(run)
    return function(name, key, ...)
      local args = { ... }
      table.insert(calls, name)
      if name == 'TIME' then return { tostring(math.floor(micros / 1e6)), tostring(micros % 1e6) } end
      if name == 'PTTL' then return math.max(-2, run('PEXPIRETIME', key) - now) end
      if name == 'PEXPIRE' then return run('PEXPIREAT', key, now + args[1]) end
      if name == 'SET' and args[#args - 1] == 'PX' then args[#args - 1], args[#args] = 'PXAT', now + args[#args] end
      if name ~= 'PUBLISH' then return run(name, key, unpack(args)) end
      table.insert(messages, key .. ' ' .. args[1])
      if string.find(key, 'denied') then return run('NOSUCHCOMMAND') end
      return string.find(key, 'deaf') and 0 or 1
    end
  end
  local redis = setmetatable({ call = onTestClock(server.call), pcall = onTestClock(server.pcall) }, { __index = server })
  return { (function() ${script} end)(), messages, calls }`;

/** Deletes the keys that have expired on the test's clock. */
const EXPIRE = `
  for _, key in ipairs(redis.call('KEYS', '*')) do
    local expiry = redis.call('PEXPIRETIME', key)
    if expiry > 0 and expiry < tonumber(ARGV[1]) then redis.call('DEL', key) end
  end`;

/**
 * `id` names the claim, such as "a#1" for claim 1 of process "a". `text` is the command, such as "release 0 0". `record` is a
 * result to store. `lock` and `due` replace the default names of those two Redis keys.
 */
export type ScriptCommand = [id: string, text: string, more?: { record?: string; lock?: string; due?: string }];

function keysOf([, text, { lock = 'lock', due = 'due' } = {}]: ScriptCommand): string[] {
  if (text.startsWith('beat')) return [due];
  const keys = [due, 'mark', lock, lock.replace('lock', 'queue')];
  if (/^(handover|loan) /.test(text)) return [...keys, 'loan'];
  return /^(result|write|store|summary|versions|forget)/.test(text) ? [...keys, 'result'] : keys;
}

export class ScriptBench {
  client!: Redis;
  /** The time of the last batch in µs, and what it published and ran. Each batch comes 10 µs after the one before. */
  micros = 0;
  messages: string[] = [];
  calls: string[] = [];
  private sha = '';

  /** Starts a server for the enclosing file or `describe`, and empties it before each test. */
  constructor(script: string) {
    let server: RedisServer;
    beforeAll(async () => {
      server = await RedisServer.start();
      this.client = new Redis(server.url);
      this.sha = (await this.client.script('LOAD', observed(script))) as string;
    });
    beforeEach(async () => {
      await this.client.config('SET', 'maxmemory', 0);
      await this.client.flushall();
      this.micros = START * 1000;
    });
    afterAll(async () => {
      this.client.disconnect();
      await server.stop();
    });
  }

  /** Sets the clock to `ms` after `START`. */
  readonly at = async (ms: number): Promise<void> => {
    this.micros = (START + ms) * 1000;
    await this.client.eval(EXPIRE, 0, START + ms);
  };

  readonly batch = async (commands: ScriptCommand[]): Promise<any> => {
    this.micros += 10;
    const keys = commands.flatMap(keysOf);
    const head = `${Math.floor(this.micros / 1000) - START + SENDER_START} to:`;
    const args = commands.flatMap(([id, text, { record } = {}]) => (record ? [id, text, record] : [id, text]));
    const outcome = await this.client.evalsha(this.sha, keys.length, ...keys, this.micros, head, ...args);
    let reply: unknown;
    [reply, this.messages, this.calls] = outcome as [unknown, string[], string[]];
    return reply;
  };

  readonly send = (...command: ScriptCommand): Promise<any> => this.batch([command]);

  /** When each holder's lease ends. */
  readonly holders = async (): Promise<Record<string, number>> => {
    const [, ...holders] = await this.send('operator#0', 'inspect');
    const now = Math.floor(this.micros / 1000) - START;
    return Object.fromEntries(holders.map(([id, , , expiresIn]) => [id, now + expiresIn]));
  };

  readonly waiters = (): Promise<string[]> => this.client.zrangebyscore('queue', '1e15', '+inf');

  /** The time of each member of the bucket's `due` set. */
  readonly due = async (): Promise<Record<string, number>> => {
    const members = await this.client.zrangebyscore('due', '-inf', '+inf');
    const timeOf = async (member: string) => Math.abs(Number(await this.client.zscore('due', member))) - START;
    return Object.fromEntries(await Promise.all(members.map(async (member) => [member, await timeOf(member)])));
  };

  readonly expiries = (...keys: string[]): Promise<number[]> =>
    Promise.all(keys.map(async (key) => (await this.client.pexpiretime(key)) - START));

  readonly keys = async (): Promise<string[]> => (await this.client.keys('*')).sort();
}
