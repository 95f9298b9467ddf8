import type { LockLostError } from '../../errors.js';
import { pause } from '../../time/retry.js';
import { RELEASE_PATIENCE_MS } from '../../time/timing.js';
import type { Call } from '../calls/call.js';
import type { Tenure } from '../holds/tenure.js';
import { type Ending, type LockRequest, PROCEED, type Step, type Verdict, type WaitingCall } from '../interface.js';
import type { ListNode } from '../linked-list.js';
import { LEASE_TOO_SHORT, noAnswerFrom } from '../refusals.js';
import { Alarm, type AlarmListener } from '../scheduler.js';
import { unwatchSignal, watchSignal } from './cancellation.js';
import { Deadline } from './deadline.js';
import { KeyTaking } from './key-taking.js';
import type { Sleeper } from './key-waits.js';
import { StepRunner } from './step-runner.js';

const NO_STEPS: readonly Step[] = [];
/** How often a call looks whether a key with less than half its lease left has been renewed. */
const RENEWAL_POLL_MS = 10;

/**
 * One call on its way to its work.
 *
 *   before-wait -> taking -> before-work -> ready
 *                    ^            |
 *                    +- starting-over      (also from `taking`)
 *
 * Any phase before `ready` can lead to `ended`. Whatever happens to the call only wakes it: the call makes every move
 * itself, in `advance`, so that events and errors are reported in its own async context.
 */
export class Acquisition implements WaitingCall, Sleeper, AlarmListener {
  /** Why the call will not run, and the key that this is about. */
  ending: Ending | undefined = undefined;
  endedAtKey: string | undefined = undefined;
  /** The time of the last `advance`. */
  now: number;
  readonly taking: KeyTaking;
  /** Its place among the waits that shutdown watches. */
  node: ListNode<Acquisition> | undefined = undefined;
  private phase: 'before-wait' | 'taking' | 'before-work' | 'starting-over' | 'ready' | 'ended' = 'before-wait';
  private readonly steps: readonly Step[];
  private readonly signal: AbortSignal | undefined;
  private readonly deadline: Deadline;
  private readonly alarm: Alarm = new Alarm(this);
  /** Runs the steps of the present phase. A new phase has a new one, so a verdict that comes too late is never read. */
  private runner: StepRunner | undefined = undefined;
  private isWoken = false;
  private resume: (() => void) | undefined = undefined;

  constructor(
    readonly call: Call,
    request: LockRequest,
  ) {
    const { settings, steps, signal } = request;
    this.now = call.app.env.now();
    this.steps = steps ?? NO_STEPS;
    this.signal = signal;
    this.deadline = new Deadline(this.now + settings.wait);
    this.taking = new KeyTaking(call, request, this.deadline, this, this.now);
    call.wait = this;
    call.app.drain.add(call.generation);
    if (signal) watchSignal(signal, this);
  }

  /** Goes as far as the call can at `now`. Returns what to await before the next `advance`, or nothing when it is over. */
  advance(now: number): Promise<void> | undefined {
    this.now = now;
    this.isWoken = false;
    this.deadline.update(now);
    while (this.phase !== 'ready' && this.phase !== 'ended') {
      const verdict = this.advancePhase();
      if (verdict) this.follow(verdict);
      else if (this.deadline.phase === 'expired') this.giveUp();
      else return this.sleep();
    }
    this.cleanUp();
    return undefined;
  }

  wake(): void {
    this.isWoken = true;
    this.resume?.();
    this.resume = undefined;
  }

  onAlarm(): void {
    this.wake();
  }

  end(ending: Ending, key: string | undefined = this.taking.nextKey): void {
    if (this.phase === 'ready' || this.phase === 'ended') return;
    this.phase = 'ended';
    this.ending = ending;
    this.endedAtKey = key;
    this.taking.stopWaiting();
    this.wake();
  }

  waitAgain(): void {
    if (this.phase !== 'taking' && this.phase !== 'before-work') return;
    this.phase = 'starting-over';
    this.taking.stopWaiting();
    this.wake();
  }

  /** Gives a wait without a limit an end, for shutdown. */
  limitEndlessWait(endsAt: number): void {
    if (this.deadline.dueAt !== Infinity) return;
    this.deadline.dueAt = endsAt;
    this.wake();
  }

  /** Resolves when the store has the keys that the call has given back, or else when the call's time is up. */
  async untilGivenBack(): Promise<void> {
    const { givenBack } = this.taking;
    if (!givenBack) return;
    const released = new AbortController();
    void givenBack.then(() => released.abort());
    // A release resolves within its own patience anyway, so a longer limit needs no timer.
    const timeLeft = this.deadline.expiresAt - this.now;
    await (timeLeft < RELEASE_PATIENCE_MS
      ? pause(this.call.app.env, Math.max(0, timeLeft), released.signal)
      : givenBack);
  }

  keyLost(error: LockLostError, tenure: Tenure): void {
    // A key that the call re-enters belongs to work that has started, and that work has been told to stop.
    if (tenure.taker !== this.call) this.end({ tag: 'cancelled', reason: error });
    // The release of a key that the call has already given back may find it gone, which changes nothing.
    else if (tenure.isInUse) this.waitAgain();
  }

  /** Returns nothing if the phase has to wait. */
  private advancePhase(): Verdict | undefined {
    const { steps, now } = this;
    switch (this.phase) {
      case 'before-wait':
        if (steps.length === 0) return PROCEED;
        return (this.runner ??= new StepRunner(steps, (step) => this.beforeWait(step), this)).advance(now);
      case 'taking':
        return this.taking.advance(now);
      case 'before-work': {
        const verdict = steps.length > 0 || this.runner ? this.workRunner().advance(now) : PROCEED;
        return verdict === PROCEED ? this.checkKeys() : verdict;
      }
      default:
        this.taking.giveBackAll(now);
        this.phase = 'taking';
        this.runner = undefined;
        return this.taking.advance(now);
    }
  }

  private beforeWait(step: Step): Verdict | Promise<Verdict> | undefined {
    return this.phase === 'ended' ? undefined : step.beforeWait?.(this);
  }

  private workRunner(): StepRunner {
    return (this.runner ??= new StepRunner(this.steps, (step) => step.beforeWork?.(this.call.heldKeys), this));
  }

  /** The last look before the work. A step may have been slow, or other work of this tick may have blocked the event loop. */
  private checkKeys(): Verdict | undefined {
    const { call } = this;
    // A subscriber of the `acquired` event may have blocked too, so the clock is read anew.
    const now = (this.now = call.app.env.now());
    // A loss has come to `keyLost` by the time that this returns, and has changed the phase.
    if (call.findLoss(now)) return undefined;
    if (call.keyHolds.every(({ tenure }) => tenure.taker !== call || tenure.isFresh(now))) return PROCEED;
    // The work is promised half its lease. The renewal is overdue, so it is on its way.
    this.workRunner().repeatAt(now + RENEWAL_POLL_MS, LEASE_TOO_SHORT);
    return undefined;
  }

  private follow(verdict: Verdict): void {
    if (verdict.tag === 'wait-again') return this.waitAgain();
    if (verdict.tag !== 'proceed') return this.end(verdict);
    this.runner = undefined;
    // A step or a subscriber of an event may have ended the call meanwhile, or made it start over.
    if (this.phase === 'before-wait') this.phase = 'taking';
    else if (this.phase === 'taking') this.phase = 'before-work';
    else if (this.phase === 'before-work') this.phase = 'ready';
  }

  private giveUp(): void {
    const { lastFailure } = this.runner ?? this.taking;
    this.end(lastFailure ?? noAnswerFrom(this.call.app.claims.store.name));
  }

  private sleep(): Promise<void> {
    // A key that is re-entered is there at once. The call still awaits, or calls that each start the next would all nest
    // on the stack.
    if (this.isWoken) return Promise.resolve();
    this.call.app.scheduler.set(this.alarm, Math.min(this.deadline.dueAt, (this.runner ?? this.taking).wakeAt));
    return new Promise((resolve) => (this.resume = resolve));
  }

  private cleanUp(): void {
    const { call, signal } = this;
    call.wait = undefined;
    call.app.scheduler.clear(this.alarm);
    if (signal) unwatchSignal(signal, this);
    for (const step of this.steps) step.afterWait?.();
    if (this.ending) this.taking.giveBackAll(this.now);
    call.app.drain.remove(call.generation);
  }
}
