// Both ends of a process that answers one request at a time.
import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';

export class Child<Request extends object, Response> {
  private constructor(private readonly child: ChildProcess) {}

  /** Starts a file in `workers`, and resolves when it has called `serve`. */
  static async start<Request extends object, Response>(
    name: string,
    ...args: string[]
  ): Promise<Child<Request, Response>> {
    const child = fork(new URL(`workers/${name}.ts`, import.meta.url), args, {
      execArgv: [...process.execArgv, '--expose-gc'],
      serialization: 'advanced',
    });
    child.on('exit', (code) => {
      if (code) throw new Error(`The worker "${name} ${args.join(' ')}" failed.`);
    });
    await once(child, 'message');
    return new Child(child);
  }

  async ask(request: Request): Promise<Response> {
    this.child.send(request);
    return (await once(this.child, 'message'))[0];
  }

  async stop(): Promise<void> {
    this.child.kill('SIGKILL');
    await once(this.child, 'exit');
  }
}

export function serve<Request, Response>(answer: (request: Request) => Promise<Response>): void {
  process.on('message', (request: Request) => void answer(request).then((response) => process.send!(response)));
  process.on('disconnect', () => process.exit());
  process.send!('ready');
}
