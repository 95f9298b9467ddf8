// The names of keys and channels. Two releases in a rolling deploy must agree on every one, so none may change.
import { keyIn, type KeySpace, splitKey } from '../../keys/key-spaces.js';

export const BUCKETS = 1024;

/** FNV-1a over the key's UTF-16 code units, folded so that the high bits count too. */
export function bucketOf(key: string): number {
  let hash = 0x811c9dc5;
  for (let i = 0; i < key.length; i++) hash = Math.imul(hash ^ key.charCodeAt(i), 0x01000193);
  return (hash ^ (hash >>> 16)) & (BUCKETS - 1);
}

/** The names in one bucket. Its number is their hash tag, so they share a Cluster slot whatever braces a key has. */
export interface BucketNames {
  /** What every name in the bucket starts with. */
  readonly stem: string;
  /** These three are followed by a user's key. */
  readonly lock: string;
  readonly queue: string;
  readonly result: string;
  readonly mark: string;
  readonly due: string;
}

const escapeGlob = (text: string): string => text.replace(/[*?[\]\\]/g, '\\$&');

export class KeyLayout {
  readonly buckets: readonly BucketNames[];
  /** Followed by a process id. */
  readonly channelPrefix: string;

  constructor(private readonly prefix: string) {
    this.channelPrefix = `${prefix}wake:`;
    this.buckets = Array.from({ length: BUCKETS }, (_, bucket) => ({
      stem: `${prefix}{${bucket}}:`,
      lock: `${prefix}{${bucket}}:lock:`,
      queue: `${prefix}{${bucket}}:queue:`,
      result: `${prefix}{${bucket}}:result:`,
      mark: `${prefix}{${bucket}}:mark`,
      due: `${prefix}{${bucket}}:due`,
    }));
  }

  /** The name of one of the things that `key` has, such as `lock:{7}:queue:job`, or `lock:{7}:rate:queue:job` in a space. */
  nameOf(kind: 'lock' | 'queue' | 'result', key: string, bucket: number = bucketOf(key)): string {
    const names = this.buckets[bucket];
    const parts = splitKey(key);
    return parts ? `${names.stem}${parts.space}:${kind}:${parts.text}` : names[kind] + key;
  }

  /** The name of the record that a token's hold on `key` has while it is lent. See `lua/loans.lua`. */
  loanOf(key: string, secret: string): string {
    return `${this.buckets[bucketOf(key)].stem}loan:${secret}:${key}`;
  }

  /** A `SCAN` pattern for the locks whose keys start with `keyPrefix`. It can match more: check with `userKeyOf`. */
  pattern(keyPrefix: string): string {
    return `${escapeGlob(this.prefix)}{*}:lock:${escapeGlob(keyPrefix)}*`;
  }

  /** The user's key in the name of a lock, or `undefined` for any other name. */
  userKeyOf(name: string): string | undefined {
    return /^\{\d+\}:lock:(.*)$/s.exec(name.slice(this.prefix.length))?.[1];
  }

  /** The key, a user's or one in a space, of a name that is known to be a lock's. */
  keyOf(lock: string): string | undefined {
    const userKey = this.userKeyOf(lock);
    if (userKey !== undefined) return userKey;
    const inSpace = /^\{\d+\}:([a-z]+):lock:(.*)$/s.exec(lock.slice(this.prefix.length));
    return inSpace ? keyIn(inSpace[1] as KeySpace, inSpace[2]) : undefined;
  }
}
