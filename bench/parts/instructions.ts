// Counts the instructions that Redis executes for each lock, under Valgrind. Unlike a time, that is the same on a busy machine.
import { execFile } from 'node:child_process';
import { readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { Redis } from 'ioredis';
import { RedisServer } from '../../tools/redis-server.js';
import { Child } from '../child.js';
import { progress } from '../report/text.js';
import { BARE_FENCED, BARE_HAND_OVER, type Library, type Load, OURS } from '../workloads.js';
import { type Callers, play } from './race.js';

const DUMP = 'instructions';
const VALGRIND = ['valgrind', '--tool=callgrind', '--quiet', `--callgrind-out-file=${DUMP}`];
const WARM_UP_MS = 1500;
const COUNTED_MS = 4000;

/** Neither load does any work under the lock, so that all the instructions are the lock's. */
const CASES = {
  'free lock': { load: { processes: 1, callers: 1, keys: 1 }, libraries: [OURS, BARE_FENCED, 'redis-semaphore'] },
  'hand-over': { load: { processes: 8, callers: 1, keys: 'one' }, libraries: [OURS, BARE_HAND_OVER] },
} satisfies Record<string, { load: Omit<Load, 'milliseconds'>; libraries: Library[] }>;

/** For each case, the instructions for one lock of each library, from its request to its release. */
export type Instructions = Record<keyof typeof CASES, Partial<Record<Library, number>>>;

/** Returns how many instructions the server has executed since the last call. */
function counterOf({ pid, folder }: RedisServer): () => Promise<number> {
  let dumps = 0;
  return async () => {
    await promisify(execFile)('vgdb', [`--pid=${pid}`, 'dump']);
    const file = join(folder, `${DUMP}.${++dumps}`);
    const [, total] = /^totals: (\d+)/m.exec(await readFile(file, 'utf8'))!;
    await rm(file);
    return Number(total);
  };
}

export async function instructions(): Promise<Instructions> {
  const server = await RedisServer.start({ launcher: VALGRIND });
  const admin = new Redis(server.url);
  const count = counterOf(server);
  const counts: Instructions = { 'free lock': {}, 'hand-over': {} };
  try {
    for (const [name, { load, libraries }] of Object.entries(CASES)) {
      for (const library of libraries) {
        progress(`instructions: ${name}, ${library}`);
        const pool: Callers[] = await Child.startSeveral(load.processes, 'callers', library, server.url);
        await play(admin, pool, { ...load, milliseconds: WARM_UP_MS });
        await count();
        const { locks } = await play(admin, pool, { ...load, milliseconds: COUNTED_MS });
        counts[name as keyof Instructions][library] = (await count()) / locks;
        await Child.stopAll();
      }
    }
    return counts;
  } finally {
    await Child.stopAll();
    admin.disconnect();
    await server.stop();
  }
}
