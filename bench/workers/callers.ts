// One process's callers of one library.
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { serve } from '../child.js';
import { type Library, type Load, machineTime } from '../workloads.js';
import { openLibrary } from './libraries.js';
import type { Work } from './lock.js';

const HURRY_AFTER_MS = 2500;

export interface Round {
  readonly load: Load;
  /** The shared key, or the start of every key. The counter is `<key>:counter`. */
  readonly key: string;
  readonly startAt: number;
}

export interface Calls {
  /** From each call to the start of its work, in milliseconds. */
  readonly waits: number[];
  /** The calls that ended while the callers still looped. */
  readonly inTime: number;
  readonly endedAt: number;
  /** Microseconds of processor time, in all threads. */
  readonly cpu: number;
  readonly hurried: boolean;
}

const [library, url] = process.argv.slice(2);
const lock = await openLibrary[library as Library](url);
const data = new Redis(url);

async function play({ load, key, startAt }: Round): Promise<Calls> {
  const { callers, keys, terms, work: task, pause, milliseconds } = load;
  const counter = `${key}:counter`;
  const waits: number[] = [];
  let calls = 0;
  let inTime = 0;
  let hurried = false;

  const newKey = (): string => `${key}:${calls++}`;
  const call = (work: Work): Promise<unknown> => {
    if (keys === 'one') return lock.run(key, work, terms);
    return keys === 1 ? lock.run(newKey(), work) : lock.runAll!(Array.from({ length: keys }, newKey), work);
  };

  await sleep(Math.max(0, startAt - machineTime()));
  const cpuBefore = process.cpuUsage();
  const endAt = performance.now() + startAt - machineTime() + milliseconds;
  const hurry = setTimeout(() => lock.hurry?.((hurried = true)), HURRY_AFTER_MS);

  async function caller(): Promise<void> {
    let askedAt = performance.now();
    const work = async (): Promise<void> => {
      waits.push(performance.now() - askedAt);
      if (task === 'update') await data.set(counter, Number(await data.get(counter)) + 1);
      if (task === 'increment') await data.incr(counter);
      if (pause) await sleep(pause);
    };
    for (;;) {
      await call(work);
      askedAt = performance.now();
      if (askedAt >= endAt) return;
      inTime++;
    }
  }

  await Promise.all(Array.from({ length: callers }, caller));
  const { user, system } = process.cpuUsage(cpuBefore);
  clearTimeout(hurry);
  lock.hurry?.(false);
  return { waits, inTime, endedAt: machineTime(), cpu: user + system, hurried };
}

serve(play);
