// A run deletes and rewrites what is in its folder, so it first makes sure that all of that is its own.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, readdirSync, realpathSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';

/**
 * Keeps other runs out of the folder until this process ends. Two runs would swap each other's mutants in the middle of
 * a check, and overwrite each other's state.
 */
export async function reserveFolder(folder: string): Promise<void> {
  mkdirSync(folder, { recursive: true });
  // A socket whose name begins with a zero byte has no file, so Linux frees the name even if the process is killed.
  const name = `\0mutation-${createHash('sha1').update(realpathSync(folder)).digest('hex')}`;
  await once(createServer().listen(name).unref(), 'listening').catch((error: NodeJS.ErrnoException) => {
    throw error.code === 'EADDRINUSE' ? new Error(`Another run is using ${folder}.`) : error;
  });
}

/** Throws if a new run would replace something: its snapshot is `project`, and its copies are `project-0` and so on. */
export function refuseToOverwrite(folder: string): void {
  const taken = readdirSync(folder).find((name) => /^project(-\d+)?$/.test(name));
  if (taken) throw new Error(`A new run would replace ${join(folder, taken)}. Delete it, or give another --folder.`);
}
