import type { LockSettings } from '../../settings/lock-settings.js';
import type { Request, TakeOver } from '../../store/protocol.js';
import { RELEASE_PATIENCE_MS } from '../../time/timing.js';
import type { Failure, Refusal } from '../interface.js';
import { LinkedList, type ListNode } from '../linked-list.js';
import { Claim, type ClaimHost, type ClaimOwner } from './claim.js';

/**
 * A line has no more claims than this on their way, however many permits its key has, and each grant makes room for the
 * next. So a backlog behind a semaphore of thousands does not make a queue of thousands in the store. The exception is
 * after `addRoom(Infinity)`, when every waiter gets a claim.
 */
const MOST_PENDING = 128;

/** One who waits in a line. */
export interface Waiter {
  readonly key: string;
  readonly settings: LockSettings;
  readonly manner: Request['manner'];
  readonly takeOver: TakeOver | undefined;
  /** The waiter has left the line, and the claim is its own. */
  admit(claim: Claim, now: number): void;
  /** The waiter must leave the line. */
  refuse(refusal: Refusal): void;
}

export interface LineHost extends ClaimHost {
  nextClaimId(): number;
}

/**
 * The waiters of one instance that want one key on the same terms, in their order of arrival. Claims belong to the
 * line, and each grant goes to its first waiter. So the store has only as many requests as could enter next, a waiter
 * that gives up leaves its place to the one behind it, and a key can go from caller to caller with no round trip.
 */
export class Line implements ClaimOwner {
  private readonly waiters = new LinkedList<Waiter>();
  /** The line's claims that have not been granted yet. */
  private readonly pending = new LinkedList<Claim>();

  constructor(
    private readonly host: LineHost,
    readonly settings: LockSettings,
    /** How many more of its waiters could hold the key beside those that already do. */
    private room: number,
  ) {}

  /** Why the store has not granted the key, if the reason is a failure. */
  get lastFailure(): Failure | undefined {
    return this.pending.first?.value.lastFailure;
  }

  join(waiter: Waiter): ListNode<Waiter> {
    const place = this.waiters.insert(waiter);
    this.adjustClaims();
    return place;
  }

  leave(place: ListNode<Waiter>): void {
    this.waiters.remove(place);
    this.adjustClaims();
  }

  /** One of the line's claims has been released or lost. With `Infinity`, every waiter gets a claim of its own. */
  addRoom(more: number): void {
    this.room += more;
    this.adjustClaims();
  }

  /** Hands a claim that its holder is done with to the next waiter, if there is one and the claim allows it. */
  tryToPass(claim: Claim, now: number): boolean {
    const isPassed = this.waiters.size > 0 && claim.tryToPass(now);
    if (isPassed) this.admitFirst(claim, now);
    return isPassed;
  }

  granted(claim: Claim, now: number): void {
    this.dropPending(claim);
    this.room--;
    this.admitFirst(claim, now);
  }

  /**
   * All waiters have the same terms, so a failure ends them all. "Busy" can mean that the store's queue is full, and the
   * line's other claims may have places in it, so one waiter stays for each of those. The last waiter goes first, so that
   * no new claim is made.
   */
  refused(claim: Claim, refusal: Refusal): void {
    const { waiters, pending } = this;
    const staying = refusal.tag === 'busy' ? pending.size - 1 : 0;
    // Claims are withdrawn from the end as waiters leave, and this one must be the first to go.
    pending.remove(claim.node!);
    claim.node = pending.insert(claim);
    while (waiters.size > staying) waiters.last!.value.refuse(refusal);
  }

  private admitFirst(claim: Claim, now: number): void {
    const place = this.waiters.first!;
    this.leave(place);
    place.value.admit(claim, now);
  }

  /** Makes or withdraws claims, until there is one for each waiter that could enter next. */
  private adjustClaims(): void {
    const { host, waiters, pending } = this;
    // With infinite room, each waiter must get its place in the store now, ahead of one that has come after it.
    const wanted = this.room === Infinity ? waiters.size : Math.min(waiters.size, this.room, MOST_PENDING);
    while (pending.size < wanted) {
      // The claim shows the name and label of the waiter that it is likeliest to go to.
      const { key, settings, manner, takeOver } = (pending.size === 0 ? waiters.first : waiters.last)!.value;
      const id = host.nextClaimId();
      const claim = new Claim(host, this, {
        id,
        key,
        terms: settings,
        manner,
        waitingFor: undefined,
        place: 0,
        takeOver,
      });
      claim.node = pending.insert(claim);
    }
    while (pending.size > wanted) {
      const surplus = pending.last!.value;
      this.dropPending(surplus);
      const patience = RELEASE_PATIENCE_MS;
      surplus.handle({ tag: 'leave', keepUntil: undefined, payload: undefined, patience, listener: undefined });
    }
  }

  private dropPending(claim: Claim): void {
    this.pending.remove(claim.node!);
    claim.node = undefined;
  }
}
