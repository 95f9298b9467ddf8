import { expect } from '@jest/globals';
import type { LockService } from 'nestjs-locked';
import { afterTest } from '../support/apps.js';
import { sleep, until } from '../support/waiting.js';

/** Calls without pause until stopped. Each call raises a counter in a way that loses updates if two overlap. */
export function startLoad(callers: { locks: LockService; keys: string[] }[]) {
  const load = { running: true, calls: 0, counter: 0, fences: [] as number[], errors: [] as unknown[] };
  const guarded = async (fence: number) => {
    const read = load.counter;
    load.fences.push(fence);
    await sleep(1);
    load.counter = read + 1;
  };
  const loops = callers.map(async ({ locks, keys }) => {
    while (load.running) {
      await locks
        .withLock(keys, (lock) => guarded(lock.fence), { wait: 30_000 })
        .catch((error) => load.errors.push(error));
      load.calls++;
    }
  });
  const stop = async () => {
    load.running = false;
    await Promise.all(loops);
  };
  afterTest(stop);
  const progress = async (calls: number) => {
    const target = load.calls + calls;
    await until(() => load.calls >= target, 30_000);
  };
  /** Stops, checks that no call failed or overlapped another, and gives the fences in the order of their use. */
  const expectFlawless = async () => {
    await stop();
    expect(load).toMatchObject({ errors: [], counter: load.calls });
    return load.fences;
  };
  return { progress, expectFlawless };
}
