import { type Grant, type LockHolder, MAX_PASSES } from '../protocol.js';
import { DETACHED_OWNER } from '../tokens.js';
import { type Claimant, hasClaim, type Holder, isSame, type KeyState } from './state.js';

/** All that the rule knows besides a key's state and the command. */
export interface Context {
  /** The instance that sent the command. */
  readonly sender: string;
  /** The time that leases are counted in, in milliseconds. */
  readonly now: number;
  /** `now` is never ahead of the true time, and may be behind it by up to this many milliseconds. */
  readonly lag: number;
  /** The time that fencing tokens and places start from, in microseconds. */
  readonly micros: number;
  /** Whether all instances live in one process, where none dies alone or misses a message. */
  readonly isOneProcess: boolean;
  /** How many holders and waiters a key can have. */
  readonly mostClaims: number;
}

/** A grant without its `since`, which is on the receiver's clock and so is added by the store. */
export type Admission = Omit<Grant, 'since'>;

/** What a claim is told without having asked. `stored` says that its key has a result now. */
export type News =
  Admission | { readonly tag: 'evicted'; readonly fence: number } | { readonly tag: 'wake' | 'stored' };

export interface Message extends Claimant {
  readonly news: News;
}

/** The run of one command. It replaces `state` as it goes, and leaves the state that it started from as it was. */
export class Step {
  readonly messages: Message[] = [];
  /** A command sets this if no promise is broken when a crash of the store undoes it. That saves a flush to disk. */
  mayBeUndone = false;

  constructor(
    public state: KeyState,
    readonly context: Context,
  ) {}

  /** Every state is built here with the same fields in the same order, which is much faster than spreading two objects. */
  change(changes: Partial<KeyState>): void {
    const { state } = this;
    const {
      holders = state.holders,
      waiters = state.waiters,
      aliveUntil = state.aliveUntil,
      fence = state.fence,
    } = changes;
    this.state = { holders, waiters, aliveUntil, fence, result: 'result' in changes ? changes.result : state.result };
  }

  /**
   * For a command that finds its work done, perhaps by an earlier attempt that got no answer. That attempt can be visible
   * although it is not yet on disk or on the standby. Writing the state again makes the reply wait until it is.
   */
  confirm(): void {
    this.change({});
  }

  notify({ instance, claim }: Claimant, news: News): void {
    this.messages.push({ instance, claim, news });
  }

  /**
   * Returns the expiry of something that must last at least `ms`. It adds `lag`, because `now` may be behind the true
   * time. A lease needs no such margin, because the store tells its holder when it began.
   */
  noSoonerThan(ms: number): number {
    return this.context.now + this.context.lag + ms;
  }

  /** The sender's claim with this number. */
  claimant(claim: number): Claimant {
    return { instance: this.context.sender, claim };
  }

  /**
   * The hold of the sender's claim. Holds of the kinds `kept`, `token` and `lapsed` are left out, so that a delayed
   * command of a claim that has ended cannot change them.
   */
  holdOf(claim: number): Holder | undefined {
    const claimant = this.claimant(claim);
    return this.state.holders.find((each) => isSame(each, claimant) && hasClaim(each));
  }

  /**
   * Returns the next fencing token: the time in microseconds, or the last token plus one if that is higher. The time
   * keeps tokens rising if the state is lost, and the last token keeps them rising if the clock is set back.
   */
  nextFence(): number {
    this.change({ fence: Math.max(this.context.micros, this.state.fence + 1) });
    return this.state.fence;
  }

  /** Makes sure that every later fencing token is above `fence`. */
  skipFences(fence: number): void {
    if (fence > this.state.fence) this.change({ fence });
  }

  addHolder(holder: Holder): void {
    this.change({ holders: [...this.state.holders, holder] });
  }

  updateHolder(holder: Holder, changes: Partial<Holder>): Holder {
    const updated: Holder = { ...holder, ...changes };
    this.change({ holders: this.state.holders.with(this.state.holders.indexOf(holder), updated) });
    return updated;
  }

  removeHolder(holder: Holder): void {
    this.change({ holders: this.state.holders.toSpliced(this.state.holders.indexOf(holder), 1) });
  }

  /**
   * Removes holders that end without a release, as by expiry. An instance may pass a key among its own callers up to
   * `MAX_PASSES` times, each time with the next fencing token, and only its release reports the last one. So all the
   * tokens that it could have used are skipped: after a holder with the token 5000, the next token is above 6000.
   */
  removeUnreported(isRemoved: (holder: Holder) => boolean): void {
    if (!this.state.holders.some(isRemoved)) return;
    const removed = this.state.holders.filter(isRemoved);
    this.change({ holders: this.state.holders.filter((each) => !isRemoved(each)) });
    for (const { fence } of removed) this.skipFences(fence + MAX_PASSES);
  }
}

export const admissionOf = ({ fence }: Holder): Admission => ({ tag: 'granted', fence, mostPasses: MAX_PASSES });

/** A holder as callers see it. */
export function describeHolder(holder: Holder, now: number): LockHolder {
  const { kind, instance, name, label, fence, grantedAt, expiresAt, waitingFor = [] } = holder;
  return {
    owner: kind === 'token' ? DETACHED_OWNER : instance.split('/')[0],
    name,
    ...(label !== undefined && { label }),
    fence,
    heldFor: Math.max(0, Math.floor(now - grantedAt)),
    expiresIn: Math.floor(expiresAt - now),
    waitingFor: [...waitingFor],
  };
}
