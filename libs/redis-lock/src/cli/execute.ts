import { ArgumentError, HELP, readArguments } from './arguments.js';

export interface Ending {
  /** 0 if the store answered, 1 if it did not or refused, and 2 for a bad argument. */
  readonly status: 0 | 1 | 2;
  readonly text: string;
}

/** Does what a command line asks for. It prints nothing, and never rejects. */
export async function execute(args: string[], environment: NodeJS.ProcessEnv): Promise<Ending> {
  try {
    const invocation = readArguments(args, environment);
    // Nest and the store's client take most of the start-up time, and help and most mistakes need neither.
    return { status: 0, text: invocation === 'help' ? HELP : await (await import('./commands.js')).run(invocation) };
  } catch (error) {
    const text = `nestjs-locked: ${(error as Error).message}`;
    return error instanceof ArgumentError ? { status: 2, text: `${text} See --help.` } : { status: 1, text };
  }
}
