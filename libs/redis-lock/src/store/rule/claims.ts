// The commands of a claim: it asks for its key, renews it, and lets it go.
import {
  type Busy,
  GONE,
  type Queued,
  RELEASED,
  type ReleaseOrder,
  type Request,
  type Terms,
  WAKE,
} from '../protocol.js';
import { admitWaiters, hasRoom } from './queue.js';
import { type Holder, isSame, onLoan, type Waiter } from './state.js';
import { type Admission, admissionOf, describeHolder, type Step } from './step.js';

/**
 * A release need not wait for the disk if the hold would expire within this time anyway. If a crash of the store undoes
 * that release, the key stays taken for this long at most.
 */
const LONGEST_UNDONE_HOLD_MS = 10_000;

/** With more holders than this, a key's kept holds are merged. */
const CROWD_OF_HOLDERS = 100;

/** What a request says about its claim, copied when the command is made. */
export interface Asking extends Pick<Request, 'manner' | 'waitingFor' | 'place'> {
  readonly claim: number;
  readonly terms: Terms;
}

/** Takes the key, or else queues or is busy. A claim that already holds the key gets its grant again. */
export function acquire(step: Step, asking: Asking): Admission | Queued | Busy {
  const held = step.holdOf(asking.claim);
  if (held) return admissionOf(extendLease(step, held, asking));
  const claimant = step.claimant(asking.claim);
  const { holders, waiters } = step.state;
  const waiter = waiters.find((each) => isSame(each, claimant));
  if (!waiter && holders.length + waiters.length >= step.context.mostClaims) return crowded(step);
  if (waiters.length === 0 && hasRoom(step.state, asking.terms)) return admissionOf(enter(step, asking));
  return asking.manner === 'queue' ? enqueue(step, waiter ?? takePlace(step, asking), asking) : tryOnce(step, asking);
}

function crowded(step: Step): Busy & { readonly why: string } {
  const why = `The lock is busy, and has the ${step.context.mostClaims} holders and waiters that its store allows. Try again later.`;
  return { tag: 'busy', holder: undefined, tentative: false, why };
}

function tryOnce(step: Step, asking: Asking): Admission | Busy {
  admitWaiters(step);
  if (step.state.waiters.length === 0 && hasRoom(step.state, asking.terms)) return admissionOf(enter(step, asking));
  step.mayBeUndone = true;
  const first = step.state.holders.reduce((a, b) => (b.expiresAt < a.expiresAt ? b : a));
  return { tag: 'busy', holder: describeHolder(first, step.context.now), tentative: first.tentative === true };
}

function enter(step: Step, { claim, manner, terms, waitingFor }: Asking): Holder {
  const { sender, now } = step.context;
  const holder: Holder = {
    instance: sender,
    claim,
    kind: 'claim',
    limit: terms.limit,
    weight: terms.weight,
    name: terms.name,
    label: terms.label,
    fence: step.nextFence(),
    grantedAt: now,
    expiresAt: now + terms.lease,
    waitingFor,
    tentative: manner === 'tentative' || undefined,
  };
  step.addHolder(holder);
  return holder;
}

function enqueue(step: Step, { place }: Waiter, asking: Asking): Admission | Queued {
  admitWaiters(step, asking.claim);
  const held = step.holdOf(asking.claim);
  if (held) return admissionOf(extendLease(step, held, asking));
  step.mayBeUndone = true;
  return { tag: 'queued', place, askIn: Infinity };
}

/** A newcomer goes to the end of the queue. A claim that was dropped from it gets back the place that it had. */
function takePlace(step: Step, { claim, terms, place: earlier }: Asking): Waiter {
  const { waiters } = step.state;
  const place = earlier || Math.max(step.context.micros, (waiters.at(-1)?.place ?? 0) + 1);
  const waiter: Waiter = { instance: step.context.sender, claim, place, terms };
  step.change({ waiters: waiters.toSpliced(waiters.findLastIndex((each) => each.place <= place) + 1, 0, waiter) });
  return waiter;
}

/** Gives the hold a whole lease from now, and brings what is shown with it up to date. */
function extendLease(step: Step, holder: Holder, { terms: { lease, name, label }, waitingFor }: Asking): Holder {
  const leaseEndsAt = step.context.now + lease;
  const expiry = holder.loan ? onLoan({ ...holder.loan, leaseEndsAt }) : { expiresAt: leaseEndsAt };
  return step.updateHolder(holder, { kind: 'claim', ...expiry, name, label, waitingFor });
}

export function renew(step: Step, asking: Asking & { readonly fence: number }): { readonly tag: 'renewed' | 'gone' } {
  const held = step.holdOf(asking.claim);
  if (held?.fence !== asking.fence) return GONE;
  extendLease(step, held, asking);
  return { tag: 'renewed' };
}

export interface Leaving extends Pick<ReleaseOrder, 'lastFence' | 'keepFor'> {
  readonly claim: number;
  /** Without it, a borrowed hold goes back to its token. */
  readonly spendsToken?: boolean | undefined;
}

/** Ends the claim, held or queued. */
export function endClaim(
  step: Step,
  { claim, lastFence, keepFor, spendsToken }: Leaving,
): typeof RELEASED | typeof GONE {
  const { waiters } = step.state;
  const claimant = step.claimant(claim);
  const held = step.holdOf(claim);
  step.skipFences(lastFence);
  if (held?.loan && !spendsToken && held.loan.tokenExpiresAt > step.context.now) {
    step.updateHolder(held, { kind: 'token', loan: undefined, expiresAt: held.loan.tokenExpiresAt });
  } else if (held && !held.loan && keepFor > 0) {
    keep(step, held, keepFor);
    // Nobody will release the key now, so its first waiter must learn when to come back.
    if (waiters.length > 0) step.notify(waiters[0], WAKE);
  } else if (held) {
    step.removeHolder(held);
  } else {
    const index = waiters.findLastIndex((each) => isSame(each, claimant));
    if (index >= 0) step.change({ waiters: waiters.toSpliced(index, 1) });
    // The waiter that is first now does not know yet when a kept hold ends.
    const hasKeptHold = step.state.holders.some(({ kind }) => kind === 'kept');
    if (index === 0 && waiters.length > 1 && hasKeptHold) step.notify(waiters[1], WAKE);
  }
  return held ? RELEASED : GONE;
}

/**
 * Keeps a hold after its claim has ended. A rate limit of 5,000 an hour keeps 5,000 holds, and a state that large would
 * be slow to copy and to write. So on a key with many holders, holds that began and end within 1% of `keepFor` of each
 * other are merged: their weights are added, and the later expiry applies. That never lets in more than the limit, and
 * a permit becomes free at most 2% of `keepFor` late.
 */
function keep(step: Step, held: Holder, keepFor: number): void {
  const { holders } = step.state;
  const expiresAt = step.noSoonerThan(keepFor);
  const isNear = (a: number, b: number): boolean => Math.abs(a - b) <= keepFor / CROWD_OF_HOLDERS;
  const isAlike = (other: Holder): boolean =>
    other.kind === 'kept' &&
    other.limit === held.limit &&
    isNear(other.grantedAt, held.grantedAt) &&
    isNear(other.expiresAt, expiresAt);
  const alike = holders.length > CROWD_OF_HOLDERS ? holders.findLast(isAlike) : undefined;
  if (!alike) return void step.updateHolder(held, { kind: 'kept', expiresAt });
  step.removeHolder(held);
  step.updateHolder(alike, { weight: alike.weight + held.weight, expiresAt: Math.max(alike.expiresAt, expiresAt) });
}

/** Ends a claim that leaves nothing behind, except perhaps a key that is kept for `minHold`. */
export function release(step: Step, leaving: Leaving): typeof RELEASED | typeof GONE {
  const held = step.holdOf(leaving.claim);
  const endsSoonAnyway = !held || held.expiresAt <= step.context.now + LONGEST_UNDONE_HOLD_MS;
  // A token that is brought back could be used a second time.
  step.mayBeUndone = endsSoonAnyway && leaving.keepFor === 0 && held?.secret === undefined && !leaving.spendsToken;
  if (!held && !step.mayBeUndone) step.confirm();
  return endClaim(step, leaving);
}
