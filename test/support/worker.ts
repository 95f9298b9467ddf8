// Runs Nest apps in child processes, so that a test can kill, freeze or terminate a real holder or waiter.
import { type ChildProcess, fork } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import type { LockOptions } from 'nestjs-locked';
import { afterTest, type ModuleOptions } from './apps.js';
import { compiled } from './compiled.js';
import type { Address } from './topology.js';

export interface WorkerSetup {
  address: Address;
  options?: Omit<ModuleOptions, 'connection'>;
  /** How far the process's wall clock is ahead, in milliseconds. */
  clockOffset?: number;
  /** Leaves SIGTERM to Nest's `enableShutdownHooks`. Otherwise SIGTERM calls `app.close()` and nothing more. */
  shutdownHooks?: boolean;
}

type Task =
  | { verb: 'take'; key: string; options?: LockOptions }
  | { verb: 'release'; call: number }
  | { verb: 'churn'; count: number }
  | { verb: 'shift-clock'; by: number };

export type Order = Task & { id: number };

export interface Report {
  id: number;
  event: 'entered' | 'aborted' | 'ended';
  value: unknown;
}

export interface RemoteError {
  code: string;
  message: string;
  reason?: string;
  result?: unknown;
}

export interface Outcome {
  value?: unknown;
  error?: RemoteError;
}

/** A `withLock` call in a worker. Its body runs until `release`, and then returns 'done'. */
export interface RemoteCall {
  /** Resolves with the fence when the body starts. */
  entered: Promise<number>;
  aborted: Promise<RemoteError>;
  ended: Promise<Outcome>;
  release(): Promise<Outcome>;
}

export class Worker {
  readonly exited: Promise<{ code: number | null; signal: string | null }>;
  private readonly reports: EventEmitter = new EventEmitter().setMaxListeners(0);
  private lastId = 0;

  private constructor(private readonly child: ChildProcess) {
    this.exited = new Promise((resolve) => child.once('close', (code, signal) => resolve({ code, signal })));
    child.on('message', ({ id, event, value }: Report) => this.reports.emit(`${id} ${event}`, value));
  }

  /** Resolves once the app has booted. The process is killed when the test ends. */
  static async start(setup: WorkerSetup): Promise<Worker> {
    const main = await compiled('test/support/worker-main.ts');
    const worker = new Worker(fork(main, [JSON.stringify(setup)], { execArgv: ['--expose-gc'] }));
    afterTest(() => worker.kill());
    const booted = await Promise.race([worker.next(0, 'entered').then(() => true), worker.exited.then(() => false)]);
    if (!booted) throw new Error('The worker ended before its app had booted.');
    return worker;
  }

  get pid(): number | undefined {
    return this.child.pid;
  }

  take(key: string, options?: LockOptions): RemoteCall {
    const id = this.order({ verb: 'take', key, options });
    const ended = this.next<Outcome>(id, 'ended');
    const release = (): Promise<Outcome> => (this.order({ verb: 'release', call: id }), ended);
    return { entered: this.next(id, 'entered'), aborted: this.next(id, 'aborted'), ended, release };
  }

  /** Locks that many new keys once each, and gives the bytes in use on the worker's heap after a collection. */
  async churn(count: number): Promise<number> {
    const { value, error } = await this.next<Outcome>(this.order({ verb: 'churn', count }), 'ended');
    if (error) throw new Error(`The worker failed with ${error.code}: ${error.message}`);
    return value as number;
  }

  async shiftClock(by: number): Promise<void> {
    await this.next(this.order({ verb: 'shift-clock', by }), 'ended');
  }

  signal(signal: 'SIGSTOP' | 'SIGCONT' | 'SIGTERM'): void {
    this.child.kill(signal);
  }

  async kill(): Promise<void> {
    this.child.kill('SIGKILL');
    await this.exited;
  }

  private order(task: Task): number {
    this.child.send({ ...task, id: ++this.lastId });
    return this.lastId;
  }

  private async next<T>(id: number, event: Report['event']): Promise<T> {
    const [value] = await once(this.reports, `${id} ${event}`);
    return value as T;
  }
}
