import { type ChildProcess, execFileSync, spawn, spawnSync } from 'node:child_process';
import { closeSync, mkdtempSync, openSync, readFileSync, rmSync, writeSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { condaBinary, findRedisBinary, freePort } from '../../../tools/redis-server.js';
import { BlockingClient } from './blocking-client.js';

/** Redis's time, in ms, when an episode begins. */
export const EPOCH = Date.UTC(2030, 0, 1);

/** The ACL line of the docs, which no release may outgrow. */
const RELEASED_ACL =
  '~lock:* resetchannels &lock:* +eval +evalsha +subscribe +scan +info +time +publish +get +mget +set +del +pttl ' +
  '+pexpire +pexpireat +hget +hset +hdel +hvals +hincrby +zadd +zrem +zscore +zcount +zrangebyscore +zrevrangebyscore';

/** What some commands did. An error is a reply too. */
export interface Effect {
  readonly replies: unknown[];
  readonly messages: [channel: string, message: string][];
  /** What `look.lua` saw afterwards. */
  readonly locks: string[];
}

const BACKUP = 'backup:';

const beside = (name: string): string => fileURLToPath(new URL(name, import.meta.url));

function compileClock(library: string): void {
  if (process.platform !== 'linux') throw new Error("The simulation needs Linux, to set Redis's clock.");
  if (spawnSync('cc', ['--version']).status !== 0) {
    console.error('Installing a C compiler with apt-get. This happens once.');
    const install = 'apt-get update -qq && apt-get install -y -qq gcc libc6-dev';
    const [program, ...args] = [...(process.getuid!() === 0 ? [] : ['sudo']), 'sh', '-c', install];
    execFileSync(program, args, { stdio: ['inherit', 'ignore', 'inherit'] });
  }
  execFileSync('cc', ['-shared', '-fPIC', '-O2', '-w', beside('clock.c'), '-o', library]);
}

/** A real Redis whose clock stands still between commands. */
export class OwnedRedis {
  /** What its clock shows when the simulation's shows 0. Lowering this sets the clock back. */
  epoch = EPOCH;
  private readonly folder = mkdtempSync(join(tmpdir(), 'nestjs-locked-'));
  private readonly clock = openSync(join(this.folder, 'clock'), 'w');
  private readonly micros = new Float64Array(1);
  private child: ChildProcess | undefined;
  private isFull = false;
  private admin!: BlockingClient;
  /** Sends every process's commands and has every subscription, so a reply and its messages come in one round trip. */
  private user!: BlockingClient;

  /** `sharded` makes it a Cluster node with all the slots, which refuses a script that names keys of two. */
  static async start(sharded: boolean): Promise<OwnedRedis> {
    const redis = new OwnedRedis();
    process.once('exit', () => redis.stop());
    await redis.launch(sharded);
    await redis.connect();
    if (sharded) await redis.takeAllSlots();
    return redis;
  }

  /** In ms since the episode began. */
  setTime(now: number): void {
    this.micros[0] = this.epoch * 1000 + Math.floor(now * 1000);
    writeSync(this.clock, this.micros, 0, 8, 0);
  }

  /** Runs a process's commands, and then looks at the locks with these names. */
  run(now: number, commands: string[][], names: string[]): Effect {
    this.setTime(now);
    const replies = this.user.pipeline([
      ...commands,
      ['fcall', 'look', '0', String(this.epoch + Math.floor(now)), ...names],
    ]);
    const locks = replies.pop() as string[] | Error;
    if (locks instanceof Error) throw new Error(`The locks cannot be read: ${locks.message}`);
    return { replies, messages: this.user.messages.splice(0), locks };
  }

  /** A full Redis may refuse a subscription, which is the ioredis transport's to deal with. */
  subscribe(channel: string): void {
    const { isFull } = this;
    if (isFull) this.setFull(false);
    this.user.call('subscribe', channel);
    if (isFull) this.setFull(true);
  }

  unsubscribe(channel: string): void {
    this.user.call('unsubscribe', channel);
  }

  setFull(isFull: boolean): void {
    if (isFull !== this.isFull) this.command('config', 'set', 'maxmemory', isFull ? '1' : '0');
    this.isFull = isFull;
  }

  /** A command of the operator's, whom no ACL binds. */
  command(...words: string[]): unknown {
    return this.admin.call(...words);
  }

  /** Forgets the last episode.  */
  reset(mayPublish: boolean): void {
    this.epoch = EPOCH;
    this.setTime(0);
    this.setFull(false);
    this.admin.pipeline([
      ['flushall'],
      ['script', 'flush'],
      ['acl', 'setuser', 'locks', mayPublish ? '+publish' : '-publish'],
    ]);
  }

  names(pattern: string = 'lock:*'): string[] {
    return (this.command('keys', pattern) as string[]).toSorted();
  }

  /** Deletes the keys that have expired, as SCAN does with those that it meets. Redis would do so at a time of its own choosing. */
  purgeExpired(): void {
    let cursor = '0';
    do [cursor] = this.command('scan', cursor, 'count', '1000') as string[];
    while (cursor !== '0');
  }

  /** How many writes it has made. */
  writes(): number {
    return Number(/rdb_changes_since_last_save:(\d+)/.exec(this.command('info', 'persistence') as string)![1]);
  }

  /** Copies every key aside, with its expiry. */
  backUp(): void {
    for (const name of this.names()) this.command('copy', name, BACKUP + name);
  }

  /** Leaves only what was copied aside, if anything. */
  restore(): void {
    for (const name of this.names()) this.command('del', name);
    for (const name of this.names(`${BACKUP}*`)) this.command('rename', name, name.slice(BACKUP.length));
  }

  stop(): void {
    if (!this.child) return;
    this.admin?.close();
    this.user?.close();
    this.child.kill('SIGKILL');
    this.child = undefined;
    closeSync(this.clock);
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 3 });
  }

  private async launch(sharded: boolean): Promise<void> {
    const binary = process.env.REDIS_SERVER || condaBinary('redis-server') || (await findRedisBinary());
    const library = join(this.folder, 'clock.so');
    compileClock(library);
    this.setTime(0);

    const settings = ['--bind', '127.0.0.1', '--port', '0', '--unixsocket', 'socket', '--save', ''];
    // A Cluster node must have ports, though nothing connects to them.
    if (sharded) settings.push('--cluster-enabled', 'yes', '--port', String(await freePort()));
    const env = { ...process.env, LD_PRELOAD: library, SIMULATED_CLOCK: join(this.folder, 'clock') };
    const child = (this.child = spawn(binary, settings, { cwd: this.folder, env }));
    let log = '';
    await new Promise<void>((ready, fail) => {
      child.stdout.on('data', (chunk: Buffer) => /ready to accept/i.test((log += String(chunk))) && ready());
      child.once('error', fail).once('close', () => fail(new Error(`${binary} did not start:\n${log}`)));
    });
    // Nobody reads the log during an episode, and a full pipe would block Redis.
    child.stdout.destroy();
  }

  private async connect(): Promise<void> {
    const path = join(this.folder, 'socket');
    this.admin = await BlockingClient.open(path);
    const [seconds] = this.command('time') as string[];
    if (Number(seconds) * 1000 !== EPOCH) throw new Error("This Redis does not take the simulation's clock.");
    const [loaded] = this.admin.pipeline([['function', 'load', readFileSync(beside('look.lua'), 'utf8')]]);
    if (loaded instanceof Error) throw new Error(`The simulation needs Redis 7 or later. ${loaded.message}`);
    this.command('acl', 'setuser', 'locks', 'on', '>locks', ...RELEASED_ACL.split(' '), '+fcall', '+unsubscribe');
    this.user = await BlockingClient.open(path, 'auth', 'locks', 'locks');
  }

  private async takeAllSlots(): Promise<void> {
    this.command('cluster', 'addslotsrange', '0', '16383');
    // A new node waits 2 s, by its own clock, before it serves.
    for (let now = 0; !String(this.command('cluster', 'info')).includes('cluster_state:ok'); now += 3000) {
      this.setTime(now);
      await sleep(50);
    }
  }
}
