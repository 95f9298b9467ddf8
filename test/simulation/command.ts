import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';

const MAIN = fileURLToPath(new URL('main.ts', import.meta.url));

/** The time limit of a spec that runs the command. */
export const PATIENCE = 1_800_000;

/** Runs `npm run simulate` with these arguments, for the specs. */
export function simulate(args: string): Promise<{ code: number | null; output: string; last: string }> {
  return new Promise((resolve) => {
    const command = ['--import', 'tsx', MAIN, ...args.split(' ')];
    // A run that outlived its test would keep Jest's worker from exiting.
    const child = execFile(process.execPath, command, { timeout: PATIENCE - 5000 }, (_, stdout, stderr) =>
      resolve({ code: child.exitCode, output: stdout + stderr, last: stdout.trimEnd().split('\n').at(-1)! }),
    );
  });
}
