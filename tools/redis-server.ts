// Finds or installs a Redis binary and runs private servers, for the sample, the tests and the benchmark.
import { type ChildProcess, spawn, spawnSync } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';

const HOW_TO_INSTALL =
  'No Redis server was found, and none could be installed. Install one with "apt install redis-server", ' +
  '"brew install redis" or "conda install -c conda-forge redis-server", or point REDIS_SERVER at its binary.';

const runs = (binary: string): boolean => spawnSync(binary, ['--version']).status === 0;

/** Installs a conda-forge package such as `redis-server=7.2` under `.cache`, and gives its binary if that worked. */
export function condaBinary(spec: string): string | undefined {
  const folder = resolve('.cache', spec.replace('=', '-'));
  const binary = join(folder, 'bin', spec.split('=')[0]);
  if (!runs(binary) && runs('micromamba')) {
    console.error(`Installing ${spec} from conda-forge into ${folder}. This happens once.`);
    const args = ['create', '--yes', '--quiet', '--prefix', folder, '--override-channels', '-c', 'conda-forge', spec];
    spawnSync('micromamba', args, { stdio: ['ignore', 'ignore', 'inherit'] });
  }
  return runs(binary) ? binary : undefined;
}

/** The binary named by `REDIS_SERVER`, else the first of: the PATH, conda-forge, a build from Redis's source. */
export async function findRedisBinary(): Promise<string> {
  const found = process.env.REDIS_SERVER || ['redis-server', 'valkey-server'].find(runs) || condaBinary('redis-server');
  if (found) return found;
  console.error('Downloading and compiling Redis. This happens once and takes a few minutes.');
  try {
    return await (await import('redis-memory-server')).RedisBinary.getPath();
  } catch (cause) {
    throw new Error(HOW_TO_INSTALL, { cause });
  }
}

/**
 * A free loopback port below the range that outgoing connections use, so that it is still free when a stopped server
 * comes back. Adding 10,000, as a Cluster node does for its bus, stays below that range too.
 */
export async function freePort(): Promise<number> {
  for (;;) {
    const port = randomInt(10_000, 20_000);
    const probe = createServer().listen(port, '127.0.0.1');
    try {
      await once(probe, 'listening');
      await once(probe.close(), 'close');
      return port;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'EADDRINUSE') throw error;
    }
  }
}

/**
 * Has a server killed and its folder removed when this process ends. No handler runs after a SIGKILL, but the system
 * still closes the process's pipes, so a shell waits for the end of one.
 */
function endWithThisProcess(server: ChildProcess, folder: string): void {
  const script = 'read -r _; kill -9 "$1"; rm -rf "$2"';
  const guard = spawn('/bin/sh', ['-c', script, 'sh', String(server.pid), folder], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  server.once('exit', () => guard.kill('SIGKILL'));
}

export interface RedisServerOptions {
  /** Lines for the configuration file, such as `appendonly yes`. They override the defaults. */
  config?: string[];
  /** Runs the binary as a Sentinel. */
  sentinel?: boolean;
  /** A program and its arguments, such as a profiler, that runs the binary in its own process. */
  launcher?: string[];
}

/** A private server on a free loopback port, with a data folder of its own. */
export class RedisServer {
  port = 0;
  readonly folder: string = mkdtempSync(join(tmpdir(), 'nestjs-locked-'));
  private child: ChildProcess | undefined;

  private constructor(
    private readonly command: string[],
    private readonly sentinel: boolean,
  ) {}

  static async start({ config = [], sentinel = false, launcher = [] }: RedisServerOptions = {}): Promise<RedisServer> {
    const server = new RedisServer([...launcher, await findRedisBinary()], sentinel);
    for (;;) {
      server.port = await freePort();
      const defaults = [`port ${server.port}`, 'bind 127.0.0.1', ...(sentinel ? [] : ['save ""'])];
      writeFileSync(join(server.folder, 'redis.conf'), [...defaults, ...config, ''].join('\n'));
      try {
        await server.restart();
        return server;
      } catch (error) {
        // Another process may take the port between the probe and the server's own bind.
        if (String(error).includes('Address already in use')) continue;
        await server.stop();
        throw error;
      }
    }
  }

  get url(): string {
    return `redis://127.0.0.1:${this.port}`;
  }

  get pid(): number | undefined {
    return this.child?.pid;
  }

  /** Freezes or thaws the process. */
  signal(signal: 'SIGSTOP' | 'SIGCONT'): void {
    this.child?.kill(signal);
  }

  /** Ends the process as a crash would, and keeps its folder and port for `restart`. */
  async kill(): Promise<void> {
    const child = this.child;
    if (child?.kill('SIGKILL')) await once(child, 'exit');
  }

  /** Kills the process if it runs, and starts it again. Resolves once it accepts connections. */
  async restart(): Promise<void> {
    await this.kill();
    const [program, ...args] = this.command;
    // In a process group of its own, so that Ctrl-C reaches only the parent, which may need Redis while it shuts down.
    const child = spawn(program, [...args, './redis.conf', ...(this.sentinel ? ['--sentinel'] : [])], {
      cwd: this.folder,
      detached: true,
    });
    this.child = child;
    if (child.pid) endWithThisProcess(child, this.folder);

    await new Promise<void>((ready, fail) => {
      let log = '';
      const read = (chunk: Buffer): void => {
        log = (log + chunk.toString()).slice(-4000);
        if (/ready to accept connections|\+monitor/i.test(log)) ready();
      };
      child.stdout.on('data', read);
      child.stderr.on('data', read);
      child.once('error', fail);
      child.once('close', () => fail(new Error(`${program} ended before it was ready:\n${log}`)));
    });
  }

  /** Ends the process and removes its data. */
  async stop(): Promise<void> {
    await this.kill();
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 3 });
  }
}
