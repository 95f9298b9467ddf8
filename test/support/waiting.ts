// Lets a test wait for what it means instead of for a length of time.
import { setTimeout as sleep } from 'node:timers/promises';
import type { HeldLock, LockOptions, LockService } from 'nestjs-locked';

export { sleep };

/** Polls until the condition gives something truthy, and resolves with that. */
export async function until<T>(condition: () => T | Promise<T>, timeout = 10_000): Promise<NonNullable<T>> {
  const deadline = performance.now() + timeout;
  for (;;) {
    const value = await condition();
    if (value) return value;
    if (performance.now() > deadline) throw new Error(`Still false after ${timeout} ms: ${condition.toString()}`);
    await sleep(5);
  }
}

export interface Gate {
  readonly opened: Promise<void>;
  readonly open: () => void;
}

const gates = new Set<Gate>();

/** A promise that the test resolves when it chooses to. */
export function gate(): Gate {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  const created = { opened, open };
  gates.add(created);
  return created;
}

/** Lets everything that waits at a gate end, so that a test's apps have nothing left to drain. */
export function openAllGates(): void {
  for (const { open } of gates) open();
  gates.clear();
}

/** Resolves with the reason once the signal has aborted. */
export async function aborted(signal: AbortSignal): Promise<any> {
  await until(() => signal.aborted);
  return signal.reason;
}

/** The error that the promise rejects with. It is a failure if it resolves. */
export function rejection(promise: Promise<unknown>): Promise<any> {
  return promise.then(
    (value) => Promise.reject(new Error(`Expected a rejection, but got ${String(value)}`)),
    (error: unknown) => error,
  );
}

/** Sends a command of a store, which takes a callback, and resolves to the reply. */
export const replyTo = (send: (reply: (outcome: any) => void) => void): Promise<any> => new Promise(send);

/** A `withLock` call whose body, once it has started, runs until the test ends it. */
export interface Contender {
  /** Undefined until the body has started. */
  lock: HeldLock | undefined;
  /** Resolves when the body starts, and rejects if the call is refused. */
  readonly entered: Promise<HeldLock>;
  /** Lets the body return 'done', and gives the outcome of the whole call. */
  readonly release: () => Promise<unknown>;
}

/** Asks for the lock without waiting for it. */
export function contend(locks: LockService, key: string | string[], options?: LockOptions): Contender {
  const end = gate();
  let call!: Promise<unknown>;
  const entered = new Promise<HeldLock>((resolve, reject) => {
    const body = async (lock: HeldLock): Promise<string> => {
      // A store may start the body before `contender` exists.
      await Promise.resolve();
      contender.lock = lock;
      resolve(lock);
      await end.opened;
      return 'done';
    };
    call = locks.withLock(key, body, options);
    call.catch(reject);
  });
  // A test may leave a contender to be refused by the shutdown.
  entered.catch(() => {});
  const contender: Contender = { lock: undefined, entered, release: () => (end.open(), call) };
  return contender;
}

export type Holder = Contender & { lock: HeldLock };

/** Takes the lock, and holds it until `release()` or the end of the test. */
export async function hold(locks: LockService, key: string | string[], options?: LockOptions): Promise<Holder> {
  const contender = contend(locks, key, options);
  await contender.entered;
  return contender as Holder;
}

/** Resolves once the store has exactly this many requests queued for the key. */
export async function untilWaiting(locks: LockService, key: string, count: number): Promise<void> {
  await until(async () => ((await locks.inspect(key))?.waiting ?? 0) === count);
}

/** Resolves once nobody holds the key or waits for it. */
export async function untilFree(locks: LockService, key: string): Promise<void> {
  await until(async () => (await locks.inspect(key)) === null);
}
