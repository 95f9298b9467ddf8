import type { LossReason } from '../../errors.js';
import type { ClaimStore } from '../../store/lock-store.js';
import type { Grant, ReleaseOrder, Request } from '../../store/protocol.js';
import type { Environment } from '../../time/environment.js';
import { backoff } from '../../time/retry.js';
import { RELEASE_RETRY_MS, STRAY_RELEASE_PAUSE_MS, STRAY_REQUEST_MS } from '../../time/timing.js';
import type { ChurningMap } from '../churning-map.js';
import type { Failure, Refusal, ReleaseOutcome } from '../interface.js';
import type { ListNode } from '../linked-list.js';
import { LEASE_TOO_SHORT, noAnswerFrom } from '../refusals.js';
import { Alarm, type AlarmListener, type Scheduler } from '../scheduler.js';
import type { Asking, Event, Held, Lost, Queued, ReleasePlan, Releasing, State } from './claim-states.js';

/** For how long after a grant an instance may pass the key among its own callers, before other instances get it. */
const PASSING_MS = 5;
const MOST_LATE_GRANTS = 3;

/** The part of a lease that is safe to rely on, given clocks that drift by 1% and a store that rounds to milliseconds. */
const safePart = (lease: number): number => lease * 0.99 - 2;

/** What the claims of one app share. */
export interface ClaimHost {
  readonly env: Environment;
  readonly scheduler: Scheduler;
  readonly store: ClaimStore;
  /** Every claim that is not done, by its id, apart from those that were lost over a lease ago. */
  readonly live: ChurningMap<number, Claim>;
}

/** The line that has made a claim. It is notified once the claim is in its new state, so it may call back at once. */
export interface ClaimOwner {
  granted(claim: Claim, now: number): void;
  refused(claim: Claim, refusal: Refusal): void;
}

/** One request for one key in the store, from its first message to its last. Every transition is in this file. */
export class Claim implements AlarmListener {
  state: State = { tag: 'queued', lateGrants: 0 };
  readonly alarm: Alarm = new Alarm(this);
  /** Its place among its owner's claims, until it is granted. */
  node: ListNode<Claim> | undefined = undefined;
  /** Whoever has the key now. */
  holder: { lost(reason: LossReason): void } | undefined = undefined;
  /** The grant's fence. The holder's own is higher by one for each time that the key was passed along. */
  fence = 0;
  passes = 0;
  /** Why the last request came to nothing, and how many have failed in a row. */
  lastFailure: Failure | undefined = undefined;
  failures = 0;
  /** What the store may have of it: nothing, the claim, or also a stray request that may yet arrive. */
  storeMayHave: 'none' | 'stored' | 'stray' = 'none';
  /** Notices and answers travel on different connections, so an eviction can overtake the grant that it ends. */
  evictedFence = 0;

  constructor(
    readonly host: ClaimHost,
    readonly owner: ClaimOwner,
    readonly request: Request,
  ) {
    host.live.set(request.id, this);
    ask(this, this.state as Queued);
  }

  handle(event: Event, now: number = this.host.env.now()): void {
    (TRANSITIONS[event.tag][this.state.tag] as Transition<State, Event> | null)?.(this, this.state, now, event);
  }

  onAlarm(now: number): void {
    this.handle({ tag: 'alarm' }, now);
  }

  /** Whether work may start. With less than half the lease left, a short pause would lose the key. */
  isFresh(now: number): boolean {
    return this.state.tag === 'held' && this.state.leaseEndsAt - now >= this.request.terms.lease / 2;
  }

  /** Takes the next fence for another caller of this instance, if that is allowed. */
  tryToPass(now: number): boolean {
    if (this.state.tag !== 'held' || !this.isFresh(now)) return false;
    const heldFor = now - this.state.grantedAt;
    if (heldFor >= PASSING_MS) return false;
    // The store's fences are its clock in microseconds. At one fence for each microsecond at most, ours stay behind it.
    if (this.passes + 1 > Math.min(this.state.mostPasses, heldFor * 1000)) return false;
    this.passes++;
    return true;
  }
}

type Transition<S, E> = (claim: Claim, state: S, now: number, event: E) => void;
type EventOf<Tag> = Extract<Event, { tag: Tag }>;
type Row<E> = { [S in State as S['tag']]: Transition<S, E> | null };

/** What each event does in each state. `null` is nothing. The compiler checks that no pair is left out. */
const TRANSITIONS: { [E in Event as E['tag']]: Row<E> } = {
  answer: { asking: onAnswer, queued: null, held: noteEffect, lost: noteEffect, releasing: noteEffect, done: null },
  granted: { asking: onGrantNotice, queued: onGrantNotice, held: null, lost: null, releasing: null, done: null },
  evicted: { asking: noteEviction, queued: noteEviction, held: onEviction, lost: null, releasing: null, done: null },
  wake: { asking: askSoon, queued: ask, held: retryRenewal, lost: null, releasing: retryRelease, done: null },
  alarm: { asking: null, queued: ask, held: watchLease, lost: untrack, releasing: continueRelease, done: null },
  renewal: { asking: null, queued: null, held: onRenewal, lost: null, releasing: null, done: null },
  refresh: { asking: null, queued: null, held: renewNow, lost: null, releasing: null, done: null },
  lose: { asking: null, queued: null, held: lose, lost: null, releasing: null, done: null },
  leave: { asking: leave, queued: leave, held: leave, lost: leaveAfterLoss, releasing: null, done: leaveTooLate },
  'release-reply': { asking: null, queued: null, held: null, lost: null, releasing: onReleaseReply, done: null },
  closed: { asking: finish, queued: finish, held: finish, lost: finish, releasing: finish, done: null },
};

// ---- Getting the key

function ask(claim: Claim, { lateGrants }: Queued): void {
  claim.state = { tag: 'asking', lateGrants, isOutdated: false };
  claim.host.scheduler.clear(claim.alarm);
  claim.host.store.acquire(claim.request, (answer) => claim.handle({ tag: 'answer', answer }));
}

/** A claim has one request on its way at most, so that answers cannot cross. */
function askSoon(claim: Claim, state: Asking | Queued): void {
  if (state.tag === 'asking') state.isOutdated = true;
  else ask(claim, state);
}

function noteEffect(claim: Claim, _state: State, _now: number, { answer }: EventOf<'answer'>): void {
  if (answer.tag === 'failed' && answer.uncertain) claim.storeMayHave = 'stray';
  else if (claim.storeMayHave === 'none' && (answer.tag === 'granted' || answer.tag === 'queued'))
    claim.storeMayHave = 'stored';
}

function onAnswer(claim: Claim, state: Asking, now: number, event: EventOf<'answer'>): void {
  const { answer } = event;
  noteEffect(claim, state, now, event);
  claim.lastFailure = answer.tag === 'failed' ? answer : undefined;
  if (answer.tag !== 'failed') claim.failures = 0;
  if (answer.tag === 'granted') {
    if (!accept(claim, answer, now)) onLateGrant(claim, state);
    return;
  }

  claim.state = { tag: 'queued', lateGrants: answer.tag === 'queued' ? 0 : state.lateGrants };
  if (answer.tag === 'busy' || (answer.tag === 'failed' && answer.permanent)) return claim.owner.refused(claim, answer);
  if (answer.tag === 'queued') claim.request.place = answer.place;
  if (state.isOutdated) return ask(claim, claim.state);
  // The store cuts this pause short, with a `wake`, when the key is free or the connection is back.
  const pause = answer.tag === 'queued' ? answer.askIn : backoff(claim.failures++);
  if (pause !== Infinity) claim.host.scheduler.set(claim.alarm, now + pause);
}

/** Asking again renews a late grant if it still stands, and queues the claim if it does not. */
function onLateGrant(claim: Claim, { lateGrants }: Asking): void {
  claim.lastFailure = LEASE_TOO_SHORT;
  claim.state = { tag: 'queued', lateGrants: lateGrants + 1 };
  if (claim.state.lateGrants === MOST_LATE_GRANTS) claim.owner.refused(claim, LEASE_TOO_SHORT);
  else ask(claim, claim.state);
}

function onGrantNotice(claim: Claim, state: Asking | Queued, now: number, grant: Grant): void {
  if (claim.storeMayHave === 'none') claim.storeMayHave = 'stored';
  if (!accept(claim, grant, now)) askSoon(claim, state);
}

function noteEviction(claim: Claim, state: Asking | Queued, _now: number, { fence }: EventOf<'evicted'>): void {
  claim.evictedFence = fence;
  askSoon(claim, state);
}

/** Returns false for a grant that is too old to start work on, or that has been evicted since. */
function accept(claim: Claim, grant: Grant, now: number): boolean {
  const { request } = claim;
  const { lease } = request.terms;
  const leaseEndsAt = grant.since + safePart(lease);
  if (leaseEndsAt - now < lease / 2 || grant.fence === claim.evictedFence) return false;
  const { fence, since, mostPasses } = grant;
  claim.state = { tag: 'held', grantedAt: now, mostPasses, leaseEndsAt, renewAt: since + lease / 3, isRenewing: false };
  claim.fence = fence;
  // A hold that is taken over keeps its own terms, and every renewal must write those.
  if (grant.terms) request.terms = { ...grant.terms, lease };
  claim.host.scheduler.set(claim.alarm, claim.state.renewAt);
  claim.owner.granted(claim, now);
  return true;
}

// ---- Keeping the key

/** The watchdog: it renews the lease when that is due, and declares the key lost when the lease has run out. */
function watchLease(claim: Claim, state: Held, now: number): void {
  if (now >= state.leaseEndsAt) return lose(claim, state, now, { reason: 'expired' });
  if (now >= state.renewAt && !state.isRenewing) {
    state.isRenewing = true;
    state.renewAt = Infinity;
    claim.host.store.renew(claim.request, claim.fence, (renewal) => claim.handle({ tag: 'renewal', renewal }));
  }
  const nextLookAt = state.isRenewing ? state.leaseEndsAt : Math.min(state.renewAt, state.leaseEndsAt);
  claim.host.scheduler.set(claim.alarm, nextLookAt);
}

function renewNow(claim: Claim, state: Held, now: number): void {
  state.renewAt = now;
  watchLease(claim, state, now);
}

function retryRenewal(claim: Claim, state: Held, now: number): void {
  if (claim.failures > 0) renewNow(claim, state, now);
}

function onRenewal(claim: Claim, state: Held, now: number, { renewal }: EventOf<'renewal'>): void {
  if (renewal.tag === 'gone') return lose(claim, state, now, { reason: 'gone' });
  const { lease } = claim.request.terms;
  let nextRenewalAt: number;
  if (renewal.tag === 'renewed') {
    claim.failures = 0;
    state.leaseEndsAt = renewal.since + safePart(lease);
    nextRenewalAt = renewal.since + lease / 3;
  } else {
    nextRenewalAt = now + Math.min(backoff(claim.failures++), lease / 10);
  }
  // A `refresh` may have asked for an earlier one while this renewal was on its way.
  state.renewAt = Math.min(state.renewAt, nextRenewalAt);
  state.isRenewing = false;
  watchLease(claim, state, now);
}

function onEviction(claim: Claim, state: Held, now: number, { fence }: EventOf<'evicted'>): void {
  if (fence === claim.fence) lose(claim, state, now, { reason: 'forced' });
}

function lose(claim: Claim, _state: Held, now: number, { reason }: { reason: LossReason }): void {
  claim.state = { tag: 'lost' };
  // One lease after the claim's last request has arrived, the store sends no more notices about it.
  const lastArrivalAt = claim.storeMayHave === 'stray' ? now + STRAY_REQUEST_MS : now;
  claim.host.scheduler.set(claim.alarm, lastArrivalAt + claim.request.terms.lease, false);
  claim.holder?.lost(reason);
}

/** Drops a lost claim from `live`. Its holder might never call `release`, and the claim would then stay in memory for good. */
function untrack({ host, request }: Claim): void {
  host.live.delete(request.id);
}

// ---- Giving the key up

/**
 * Sends the release however long ago the lease ended, since a store whose clock was set back may still have the holder.
 * `untrack` may have dropped the claim from `live`, so the claim is put back for as long as the release takes.
 */
function leaveAfterLoss(claim: Claim, state: Lost, now: number, plan: ReleasePlan): void {
  claim.host.live.set(claim.request.id, claim);
  leave(claim, state, now, plan);
}

function leave(claim: Claim, state: State, now: number, plan: ReleasePlan): void {
  // A request that is on its way may be taking the key. The store runs the release after it.
  if (claim.storeMayHave === 'none' && state.tag !== 'asking') return finish(claim, state);
  const leaseEndsAt = state.tag === 'held' ? state.leaseEndsAt : 0;
  claim.state = { tag: 'releasing', plan, beganAt: now, sendAt: now, leaseEndsAt, mayHaveReleased: false };
  continueRelease(claim, claim.state, now);
}

function leaveTooLate(claim: Claim, _state: State, _now: number, plan: ReleasePlan): void {
  stopWaitingForRelease(claim, plan);
}

function continueRelease(claim: Claim, state: Releasing, now: number): void {
  // A stray request can arrive after the release and take the key again, so the release is repeated for as long as one
  // may come. When that period ends, one last release is sent, and retried like any other: this process may have been
  // frozen or cut off throughout the period.
  if (claim.storeMayHave === 'stray' && now >= state.beganAt + STRAY_REQUEST_MS) {
    claim.storeMayHave = 'stored';
    state.beganAt = state.sendAt = now;
  }
  const { host, request } = claim;
  const { plan, beganAt } = state;
  // By `giveUpAt` a holder has expired, and a place that is still queued is released when its turn comes. So the release can stop.
  const giveUpAt = beganAt + Math.max(request.terms.lease, RELEASE_RETRY_MS);
  if (now >= giveUpAt) return finish(claim, state);
  if (now >= beganAt + plan.patience) stopWaitingForRelease(claim, plan);
  if (state.sendAt !== 'in-flight' && now >= state.sendAt) {
    state.sendAt = 'in-flight';
    host.store.release(request, orderOf(claim, plan, now), (release) =>
      claim.handle({ tag: 'release-reply', release }),
    );
  }
  const isAwaited = plan.listener !== undefined;
  const sendAt = state.sendAt === 'in-flight' ? Infinity : state.sendAt;
  host.scheduler.set(claim.alarm, Math.min(sendAt, isAwaited ? beganAt + plan.patience : giveUpAt), isAwaited);
}

function orderOf({ fence, passes, request: { takeOver } }: Claim, plan: ReleasePlan, now: number): ReleaseOrder {
  const { keepUntil, payload, spendsToken = false } = plan;
  const keepFor = Math.max(0, Math.ceil((keepUntil ?? now) - now));
  const loan = takeOver?.borrows ? { secret: takeOver.secret, spendsToken } : undefined;
  return { grantedFence: fence, lastFence: passes > 0 ? fence + passes : 0, keepFor, payload, loan };
}

function retryRelease(claim: Claim, state: Releasing, now: number): void {
  if (state.sendAt !== 'in-flight') state.sendAt = now;
  continueRelease(claim, state, now);
}

function onReleaseReply(claim: Claim, state: Releasing, now: number, { release }: EventOf<'release-reply'>): void {
  if (release.tag === 'failed') {
    claim.lastFailure = release;
    if (release.permanent) return finish(claim, state);
    if (release.uncertain) state.mayHaveReleased = true;
    state.sendAt = now + backoff(claim.failures++);
    return continueRelease(claim, state, now);
  }
  const { plan, mayHaveReleased: mayBeRepeat, leaseEndsAt } = state;
  plan.payload = undefined;
  notify(plan, release.tag === 'gone' ? { tag: 'gone', mayBeRepeat, isWithinLease: now < leaseEndsAt } : release);
  if (claim.storeMayHave !== 'stray') return finish(claim, state);
  state.sendAt = now + STRAY_RELEASE_PAUSE_MS;
  continueRelease(claim, state, now);
}

function stopWaitingForRelease({ lastFailure, host }: Claim, plan: ReleasePlan): void {
  if (plan.listener) notify(plan, { tag: 'unconfirmed', failure: lastFailure ?? noAnswerFrom(host.store.name) });
}

function notify(plan: ReleasePlan, outcome: ReleaseOutcome): void {
  const { listener } = plan;
  plan.listener = undefined;
  listener?.(outcome);
}

/** Every claim ends here, unless it was lost and is never released. */
function finish(claim: Claim, state: State): void {
  claim.state = { tag: 'done' };
  claim.host.scheduler.clear(claim.alarm);
  claim.host.live.delete(claim.request.id);
  if (state.tag === 'releasing') stopWaitingForRelease(claim, state.plan);
}
