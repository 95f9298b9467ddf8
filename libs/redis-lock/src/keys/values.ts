import { isDate } from 'node:util/types';
import { LockKeyError } from '../errors.js';

const MAX_KEY_BYTES = 1024;
const MAX_KEYS = 1000;
const LONE_SURROGATE = /\p{Surrogate}/u;

function describe(value: unknown): string {
  if (value === '') return 'an empty string';
  if (Array.isArray(value)) return 'an array';
  if (isDate(value)) return 'an invalid date';
  if (value === null || value === undefined || typeof value === 'number') return String(value);
  return typeof value === 'object' ? 'an object without its own toString()' : `a ${typeof value}`;
}

function objectText(value: object): string {
  if (isDate(value)) return Number.isNaN(value.getTime()) ? '' : value.toISOString();
  const prototype: object | null = Object.getPrototypeOf(value);
  // Only the root of a prototype chain has no prototype. Comparing with Object.prototype would miss other realms'.
  if (Array.isArray(value) || prototype === null || Object.getPrototypeOf(prototype) === null) return '';
  const text: unknown = (value as { toString?: () => unknown }).toString?.();
  return typeof text !== 'string' || /^\[object .*]$/.test(text) ? '' : text;
}

/** The text of a value in a key. Refuses what would make unrelated calls share one key, such as `undefined`. */
export function keyText(value: unknown, label: string): string {
  let text = '';
  if (typeof value === 'string') text = value;
  else if (typeof value === 'number') text = Number.isFinite(value) ? String(value) : '';
  else if (typeof value === 'bigint' || typeof value === 'boolean') text = String(value);
  else if (typeof value === 'object' && value !== null) text = objectText(value);
  if (text === '') throw new LockKeyError(`The lock key cannot be built: ${label} is ${describe(value)}.`);
  return text;
}

function checkedKey(value: unknown): string {
  const key = keyText(value, 'the key');
  // A UTF-16 code unit is at most three bytes, so short keys need no counting.
  if (key.length * 3 > MAX_KEY_BYTES && Buffer.byteLength(key) > MAX_KEY_BYTES) {
    throw new LockKeyError(`The lock key is longer than ${MAX_KEY_BYTES} bytes.`);
  }
  // UTF-8 cannot hold it, so Redis would have the key under another name than the one that is asked for.
  if (LONE_SURROGATE.test(key))
    throw new LockKeyError('The lock key is not well-formed text: it has half a character (a lone surrogate).');
  return key;
}

/** One key, checked. */
export function singleKey(value: unknown): string {
  if (Array.isArray(value)) throw new LockKeyError('This call takes one key. For several, use withLock or @Locked.');
  return checkedKey(value);
}

/** One key or several, checked, in the order written and without duplicates. */
export function keyList(value: unknown): string[] {
  if (!Array.isArray(value)) return [checkedKey(value)];
  const keys = [...new Set([...value].map(checkedKey))];
  if (keys.length === 0) throw new LockKeyError('The list of lock keys is empty.');
  if (keys.length > MAX_KEYS) throw new LockKeyError(`One call can take ${MAX_KEYS} lock keys, not ${keys.length}.`);
  return keys;
}
