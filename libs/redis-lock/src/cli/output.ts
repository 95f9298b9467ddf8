import { printable } from '../log.js';
import type { LockHolder, LockState } from '../store/lock-store.js';

/** The key comes last, where its length and its wide characters push no other column aside. */
const HEADINGS = ['OWNER', 'FENCE', 'HELD', 'EXPIRES IN', 'WAITING', 'KEY'];

function duration(ms: number): string {
  if (ms < 1000) return `${ms}ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)}s`;
  const minutes = Math.floor(ms / 60_000);
  return minutes < 60 ? `${minutes}m${Math.floor(ms / 1000) % 60}s` : `${Math.floor(minutes / 60)}h${minutes % 60}m`;
}

function rowsOf({ key, holders, waiting }: LockState): string[][] {
  const cells = holders.map(({ owner, fence, heldFor, expiresIn }) => [
    printable(owner),
    String(fence),
    duration(heldFor),
    duration(expiresIn),
  ]);
  // A holder has expired, and no waiter has noticed yet.
  if (cells.length === 0) cells.push(['-', '-', '-', '-']);
  return cells.map((holder) => [...holder, String(waiting), printable(key)]);
}

/** One row for each holder. */
export function table(states: LockState[]): string {
  const rows = [HEADINGS, ...states.flatMap(rowsOf)];
  const widths = HEADINGS.slice(0, -1).map((_, i) => rows.reduce((width, row) => Math.max(width, row[i].length), 0));
  return rows.map((row) => row.map((cell, i) => cell.padEnd(widths[i] ?? 0)).join('  ')).join('\n');
}

export function eviction(key: string, { owner, fence, heldFor }: LockHolder): string {
  return printable(`Evicted ${owner} (fence ${fence}, held for ${duration(heldFor)}) from "${key}".`);
}

/** `JSON.stringify` escapes only the first 32 of the characters that can drive a terminal. */
export function json(value: unknown): string {
  const escape = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return JSON.stringify(value).replace(/[^ -~]/gu, (character) =>
    printable(character) === character ? character : character.split('').map(escape).join(''),
  );
}
