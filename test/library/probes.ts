// Ways to see from outside what a lock does.
import { expect } from '@jest/globals';
import type { LockOptions, LockService } from 'nestjs-locked';
import { contend, type Contender, sleep, untilWaiting } from '../support/waiting.js';

/** Stands for guarded work, and records how many calls were ever in it at once. */
export class Section {
  visits = 0;
  mostAtOnce = 0;
  private inside = 0;

  readonly visit = async (duration = 1): Promise<void> => {
    this.visits++;
    this.mostAtOnce = Math.max(this.mostAtOnce, ++this.inside);
    await sleep(duration);
    this.inside--;
  };
}

/** Starts that many calls in one tick. */
export function together<T>(count: number, call: (index: number) => Promise<T>): Promise<T[]> {
  return Promise.all(Array.from({ length: count }, (_, index) => call(index)));
}

/** Whether a newcomer would be turned away right now. */
export async function isTaken(locks: LockService, key: string): Promise<boolean> {
  const handle = await locks.tryAcquire(key);
  await handle?.release();
  return handle === null;
}

/** Joins the store's own queue, and resolves once the request has its place there. */
export async function enqueue(locks: LockService, key: string, options?: LockOptions): Promise<Contender> {
  const ahead = (await locks.inspect(key))?.waiting ?? 0;
  const contender = contend(locks, key, { fair: true, ...options });
  await untilWaiting(locks, key, ahead + 1);
  return contender;
}

/** Nothing announces that a call did not start, so this gives a wrong start some time to happen. */
export const letMistakesHappen = (): Promise<void> => sleep(40);

export async function expectKeptOut(...contenders: Contender[]): Promise<void> {
  await letMistakesHappen();
  expect(contenders.filter((contender) => contender.lock)).toEqual([]);
}

/** Stops the event loop, as a long garbage collection would, without using the processor. */
export function blockEventLoop(duration: number): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, duration);
}

/** Starts a stopwatch that reads milliseconds. */
export function stopwatch(): () => number {
  const start = performance.now();
  return () => performance.now() - start;
}

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all: T[] = [];
  for await (const item of items) all.push(item);
  return all;
}

export function expectRising(values: number[]): void {
  expect(values.length).toBeGreaterThan(1);
  expect(values).toEqual([...new Set(values)].sort((a, b) => a - b));
}

/** The error that the function throws. It is a failure if it returns. */
export function thrownBy(action: () => unknown): any {
  try {
    action();
  } catch (error) {
    return error;
  }
  throw new Error(`Expected this to throw: ${action.toString()}`);
}
