import { execFile } from 'node:child_process';
import { compiled } from './compiled.js';

/** Runs the command `nestjs-locked` in a process of its own, which has only the given environment. */
export async function spawnCommand(
  args: string[],
  env: Record<string, string>,
): Promise<{ status: unknown; stdout: string; stderr: string }> {
  const program = await compiled('libs/redis-lock/src/cli/main.ts');
  return new Promise((resolve) =>
    execFile(process.execPath, [program, ...args], { env }, (error, stdout, stderr) =>
      resolve({ status: error ? error.code : 0, stdout, stderr }),
    ),
  );
}
