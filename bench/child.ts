// Both ends of a process that answers one request at a time.
import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';

/** Longer than any round. A queue that has collapsed would otherwise keep the run going for ever. */
const PATIENCE_MS = 90_000;

const running = new Set<ChildProcess>();

export class Child<Request extends object, Response> {
  private constructor(
    private readonly child: ChildProcess,
    private readonly name: string,
  ) {}

  /** Starts a file in `workers` as `install.ts` compiled it, and resolves when it has called `serve`. */
  static async start<Request extends object, Response>(
    name: string,
    ...args: string[]
  ): Promise<Child<Request, Response>> {
    const child = fork(new URL(`build/workers/${name}.js`, import.meta.url), args, {
      // A worker is idle during the other libraries' rounds. V8 would shrink its heap then, and discard its optimized code.
      execArgv: ['--expose-gc', '--no-memory-reducer'],
      serialization: 'advanced',
    });
    running.add(child);
    child.once('exit', () => running.delete(child));
    const started = new Child<Request, Response>(child, [name, ...args].join(' '));
    await started.nextMessage();
    return started;
  }

  static startSeveral<Request extends object, Response>(
    count: number,
    name: string,
    ...args: string[]
  ): Promise<Child<Request, Response>[]> {
    return Promise.all(Array.from({ length: count }, () => Child.start<Request, Response>(name, ...args)));
  }

  static async stopAll(): Promise<void> {
    await Promise.all([...running].filter((child) => child.kill('SIGKILL')).map((child) => once(child, 'exit')));
  }

  /** Rejects if the answer is too late, or the process has ended, as it does when its answer fails. */
  ask(request: Request): Promise<Response> {
    return this.nextMessage(request);
  }

  private nextMessage(request?: Request): Promise<Response> {
    return new Promise((resolve, reject) => {
      const fail = (): void => reject(new Error(`The worker "${this.name}" ended without an answer.`));
      const late = (): void => reject(new Error(`The worker "${this.name}" gave no answer in ${PATIENCE_MS} ms.`));
      const timer = setTimeout(late, PATIENCE_MS).unref();
      this.child.once('exit', fail).once('message', (response) => {
        clearTimeout(timer);
        this.child.off('exit', fail);
        resolve(response as Response);
      });
      if (request) this.child.send(request, (error) => error && fail());
    });
  }
}

export function serve<Request, Response>(answer: (request: Request) => Promise<Response>): void {
  process.on('message', (request: Request) => void answer(request).then((response) => process.send!(response)));
  process.on('disconnect', () => process.exit());
  process.send!('ready');
}
