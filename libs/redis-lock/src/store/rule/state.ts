// Everything that is known about one key. Nothing here is ever changed in place, so a state that is the same object is
// the same state. PostgreSQL stores these as JSON (see `postgres/row-format.ts`), so their fields are a stored format.
import type { Terms } from '../protocol.js';

/** Names a claim among those of all instances. */
export interface Claimant {
  /** `host:pid/nonce`. Only the part before the slash is ever shown. */
  readonly instance: string;
  readonly claim: number;
}

export interface Holder extends Claimant, Omit<Terms, 'lease'> {
  /**
   * - `claim`: its claim has the key.
   * - `offer`: a waiter has been let in, and must ask again before the offer expires, to show that it is alive.
   * - `kept`: its claim has ended, and the key stays taken for `minHold`.
   * - `token`: its claim has ended, and whoever knows `secret` may take the hold over.
   * - `lapsed`: the same, because the lease of a claim that had borrowed it has run out.
   */
  readonly kind: 'claim' | 'offer' | 'kept' | 'token' | 'lapsed';
  readonly fence: number;
  readonly grantedAt: number;
  readonly expiresAt: number;
  readonly secret?: string | undefined;
  /** Set while a claim has borrowed the hold from the token with `secret`. `expiresAt` is the later of the two times. */
  readonly loan?: Loan | undefined;
  readonly waitingFor?: readonly string[] | undefined;
  /** Set if its call tried several keys at once. That call releases this key again if it did not get the others. */
  readonly tentative?: true | undefined;
  /** How often `forget` has been called during this hold, if ever. */
  readonly forgets?: number | undefined;
}

export interface Loan {
  readonly leaseEndsAt: number;
  readonly tokenExpiresAt: number;
}

export interface Waiter extends Claimant {
  /** Rises with the time of arrival, also from one queue of the key to the next. */
  readonly place: number;
  readonly terms: Terms;
}

export interface StoredResult {
  readonly record: string;
  readonly expiresAt: number;
}

export interface KeyState {
  readonly holders: readonly Holder[];
  /** In the order of their places. */
  readonly waiters: readonly Waiter[];
  /** For each instance that waits: when it counts as dead, unless it sends a heartbeat first. */
  readonly aliveUntil: Readonly<Record<string, number>>;
  /** The highest fencing token that is known to have been used. */
  readonly fence: number;
  readonly result: StoredResult | undefined;
}

/** The state of a key that nobody has ever used. */
export const UNUSED: KeyState = { holders: [], waiters: [], aliveUntil: {}, fence: 0, result: undefined };

export const isSame = (a: Claimant, b: Claimant): boolean => a.claim === b.claim && a.instance === b.instance;

/** Whether the hold still belongs to the claim that took it. A `kept`, `token` or `lapsed` hold no longer does. */
export const hasClaim = ({ kind }: Holder): boolean => kind === 'claim' || kind === 'offer';

/** The fields of a hold that is lent on these terms. */
export function onLoan(loan: Loan): Pick<Holder, 'loan' | 'expiresAt'> {
  return { loan, expiresAt: Math.max(loan.leaseEndsAt, loan.tokenExpiresAt) };
}

/** When the first holder expires or the first instance counts as dead, which is when time alone can move the queue. */
export function nextDeadline({ holders, aliveUntil }: KeyState): number {
  return holders.reduce((first, { expiresAt }) => Math.min(first, expiresAt), Math.min(...Object.values(aliveUntil)));
}

/** When everything in the state has expired, if no command comes before. */
export function lastDeadline({ holders, aliveUntil, result }: KeyState): number {
  const others = Math.max(result?.expiresAt ?? 0, ...Object.values(aliveUntil));
  return holders.reduce((last, { expiresAt }) => Math.max(last, expiresAt), others);
}
