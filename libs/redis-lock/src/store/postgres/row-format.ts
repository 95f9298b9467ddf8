// How a key's state is written in a row. Instances of different releases share the table, so this is a stored format,
// which `test/library/postgres-format.spec.ts` pins.
import crypto from 'node:crypto';
import { MAX_PASSES, type Terms } from '../protocol.js';
import { type Holder, type KeyState, lastDeadline, type Waiter } from '../rule/state.js';
import { KEEP_IDLE_ROW_MS, type Row } from './rows.js';

/** `keep_until` has an index. It moves in steps, so that most writes leave the index alone. */
const KEEP_STEP_MS = 10_000;

/** The `state` column. Times are milliseconds since 1970 on the server's clock. What is empty is left out. */
interface StoredState {
  fence: number;
  holders?: readonly Holder[];
  aliveUntil?: Readonly<Record<string, number>>;
  /** The different terms of the waiters. */
  terms?: Terms[];
  /**
   * A long queue is rewritten with every change, so each waiter is only four numbers: the index of its instance in
   * `aliveUntil`, its claim, its place minus the place before it, and the index of its terms.
   */
  waiters?: number[];
  resultExpiresAt?: number;
}

/** Text as a column can hold it: NUL and half a surrogate pair are escaped, as in JSON. */
export const escapeText = (text: string): string => JSON.stringify(text).slice(1, -1);
export const unescapeText = (text: string): string => JSON.parse(`"${text}"`) as string;

/** `crypto.hash` takes a third of the time, but needs Node 20.12. */
const sha256: (text: string) => string = crypto.hash
  ? (text) => crypto.hash('sha256', text, 'base64url')
  : (text) => crypto.createHash('sha256').update(text).digest('base64url');

/** A hash, since a prefix and a key can be longer than an index allows. */
export const rowId = (escapedPrefix: string, escapedKey: string): string =>
  sha256(`["${escapedPrefix}","${escapedKey}"]`);

export function encodeState({ fence, holders, waiters, aliveUntil, result }: KeyState): string {
  if (holders.length === 0 && waiters.length === 0 && !result) return `{"fence":${fence}}`;
  const stored: StoredState = { fence };
  if (holders.length > 0) stored.holders = holders;
  if (waiters.length > 0) Object.assign(stored, { aliveUntil }, encodeWaiters(waiters, Object.keys(aliveUntil)));
  if (result) stored.resultExpiresAt = result.expiresAt;
  return JSON.stringify(stored);
}

function encodeWaiters(waiters: readonly Waiter[], instances: string[]): Pick<StoredState, 'terms' | 'waiters'> {
  const instanceIndexes = new Map(instances.map((instance, index) => [instance, index]));
  const termsIndexes = new Map<string, number>();
  const terms: Terms[] = [];
  function indexOf({ limit, weight, lease, name, label }: Terms): number {
    const plain: Terms = { limit, weight, lease, name, label };
    const text = JSON.stringify(plain);
    if (!termsIndexes.has(text)) termsIndexes.set(text, terms.push(plain) - 1);
    return termsIndexes.get(text)!;
  }

  const numbers: number[] = [];
  let previous: Waiter | undefined;
  let termsIndex = 0;
  for (const waiter of waiters) {
    // Neighbours mostly have the same terms, and comparing them is much cheaper than looking them up.
    if (!previous || !areEqual(previous.terms, waiter.terms)) termsIndex = indexOf(waiter.terms);
    numbers.push(
      instanceIndexes.get(waiter.instance)!,
      waiter.claim,
      waiter.place - (previous?.place ?? 0),
      termsIndex,
    );
    previous = waiter;
  }
  return { terms, waiters: numbers };
}

function areEqual(a: Terms, b: Terms): boolean {
  return (
    a.limit === b.limit && a.weight === b.weight && a.lease === b.lease && a.name === b.name && a.label === b.label
  );
}

export const encodeResult = (record: string): string => JSON.stringify(record);

/** Returns `undefined` for a row that somebody has spoiled by hand. */
export function decodeRow({ state, result }: Pick<Row, 'state' | 'result'>): KeyState | undefined {
  try {
    const stored = JSON.parse(state) as StoredState;
    return typeof stored.fence === 'number' ? expand(stored, result) : undefined;
  } catch {
    return undefined;
  }
}

function expand(stored: StoredState, record: string | undefined): KeyState {
  const { fence, holders = [], aliveUntil = {}, terms = [], waiters: numbers = [], resultExpiresAt } = stored;
  const instances = Object.keys(aliveUntil);
  const waiters: Waiter[] = [];
  for (let at = 0, place = 0; at < numbers.length; at += 4) {
    place += numbers[at + 2];
    waiters.push({ instance: instances[numbers[at]], claim: numbers[at + 1], place, terms: terms[numbers[at + 3]] });
  }
  const hasResult = record !== undefined && resultExpiresAt !== undefined;
  const result = hasResult ? { record: JSON.parse(record) as string, expiresAt: resultExpiresAt } : undefined;
  return { fence, holders, waiters, aliveUntil, result };
}

/** The columns that say when the row may be overwritten unread, and when it may be swept. In microseconds. */
export function lifetimeOf(state: KeyState, now: number): { idleFrom: number; keepUntil: number } {
  const lastFence = state.fence + (state.holders.length > 0 ? MAX_PASSES : 0);
  const idleFrom = Math.max(Math.ceil(lastDeadline(state) * 1000), lastFence + 1);
  // A step ahead of the present, so that taking a key with the default lease and releasing it come to the same value.
  const keepUntil = Math.max(idleFrom / 1000, now + KEEP_STEP_MS) + KEEP_IDLE_ROW_MS;
  return { idleFrom, keepUntil: Math.ceil(keepUntil / KEEP_STEP_MS) * KEEP_STEP_MS * 1000 };
}
