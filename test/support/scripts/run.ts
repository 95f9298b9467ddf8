import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { compiled } from '../compiled.js';

/** Runs a script of this folder, which must exit by itself, and gives the JSON that it printed. */
export async function runScript(name: string, ...args: string[]): Promise<unknown> {
  const path = await compiled(`test/support/scripts/${name}.ts`);
  const { stdout } = await promisify(execFile)(process.execPath, [path, ...args], {
    timeout: 50_000,
  });
  return JSON.parse(stdout);
}
