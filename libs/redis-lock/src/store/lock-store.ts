/** One acquisition of one key. Everything that a store does for a claim is safe to do twice. */
export interface Claim {
  /** Unique among the claims of one store. */
  readonly id: number;
  readonly key: string;
  /** How many holders the key may have, this one included. */
  readonly limit: number;
  readonly lease: number;
}

/** A claim's admission to its key. */
export interface Grant {
  readonly fence: number;
  /** The store keeps the key for at least `term` ms from `since`, a time on this process's monotonic clock. */
  readonly since: number;
  readonly term: number;
  /** Made while the claim waited. Its term is short until the first renewal. */
  readonly provisional: boolean;
  /** Whether up to `MAX_PASSES` fences above this one may be used, at no more than one a microsecond. */
  readonly passable: boolean;
  /** Whether others were queued behind it. */
  readonly contended: boolean;
}

export const MAX_PASSES = 1000;

/** A grant, a refusal to a claim that would not queue, or the milliseconds after which a queued one must ask again. */
export type Answer = Grant | 'busy' | number;

/** Why a store could not answer. */
export class StoreFailure {
  constructor(
    /** Fit to show a client: it names no host and no key. */
    readonly why: string,
    readonly cause: Error | undefined,
    /** Whether the request may have taken effect all the same. */
    readonly uncertain: boolean,
    /** Whether trying again is pointless, as with a wrong password. */
    readonly permanent: boolean = false,
  ) {}
}

/** Called exactly once. The hot path uses callbacks because every promise is dear under `AsyncLocalStorage`. */
export type Reply<T> = (outcome: T | StoreFailure) => void;

/** One holder of a key. */
export interface LockHolder {
  /** The holder's host and process, as `host:pid`. */
  owner: string;
  fence: number;
  /** Milliseconds since the grant. */
  heldFor: number;
  /** Milliseconds until the lease runs out, unless it is renewed. */
  expiresIn: number;
}

/** Who holds a key, and how many wait for it. */
export interface LockState {
  key: string;
  holders: LockHolder[];
  /** The requests queued in Redis. A process may have more callers behind each. */
  waiting: number;
}

/** What a store tells unasked. Any of it may be lost or late, so nothing but speed may depend on it. */
export interface StoreListener {
  granted(id: number, grant: Grant): void;
  evicted(id: number, fence: number): void;
  /** It is worth asking again now: for one claim, or after an outage for all. */
  wake(id?: number): void;
}

/**
 * Where locks live. The head of a key's queue enters when the holders, with it, exceed neither its own limit nor any
 * holder's. The methods that give promises reject with a `LockUnavailableError`.
 */
export interface LockStore {
  listen(listener: StoreListener): void;
  /** Connects. Resolves soon, whether or not that works; calls that come sooner connect by themselves. */
  open(): Promise<void>;
  /**
   * Takes the key, or else queues (keeping the claim's place, if it has one) or leaves the queue. A claim that already
   * holds the key gets its grant again, with a full lease. Never replies before it returns.
   */
  acquire(claim: Claim, sentAt: number, queue: boolean, reply: Reply<Answer>): void;
  /** Extends the lease, and replies whether the claim still holds the key. May reply before it returns. */
  renew(claim: Claim, fence: number, reply: Reply<boolean>): void;
  /**
   * Ends the claim, held or queued, and replies whether it was held. `lastFence` is the last one passed along, or 0.
   * The key stays taken for `keepFor` ms more.
   */
  release(claim: Claim, lastFence: number, keepFor: number, reply: Reply<boolean>): void;
  inspect(key: string): Promise<LockState | null>;
  list(keyPrefix: string): AsyncIterable<LockState>;
  /** Removes the key's holders and gives them. */
  evict(key: string): Promise<LockHolder[]>;
  /** Keys that start with `stem`, one on each server. */
  probeKeys(stem: string): string[];
  close(): Promise<void>;
}
