// Runs the rule over rows, by compare-and-set and with no open transaction.
//
// The driver applies a key's commands to the row as it last saw it, or to a free key if it has not seen the row. It
// writes the new state on the condition that the row has not changed. If that holds, the commands have their replies
// after one round trip. If not, the server returns the current row, and the driver applies the commands to that.
// Commands that change nothing only read the row, which this folder calls a "look".
import type { Environment } from '../../time/environment.js';
import { backoff } from '../../time/retry.js';
import { StoreFailure } from '../protocol.js';
import type { Command } from '../rule/rule.js';
import { type KeyState, UNUSED } from '../rule/state.js';
import type { Context, Message } from '../rule/step.js';
import { encodeMessages } from './messages.js';
import type { Decision, OpenKey, Pending } from './open-key.js';
import { decodeRow, encodeResult, encodeState, lifetimeOf } from './row-format.js';
import { type Access, type BatchOutcome, BLOCKED, type Finding, type Rows, type RowWrite, UNCHANGED } from './rows.js';
import { ServerClock, type TimeBounds } from './server-clock.js';

/** A key's whole state is written with every change, so its holders and waiters are limited to this many. */
export const MOST_CLAIMS = 2500;

/** With two statements at once, one that is slow or waits for a row does not hold up every renewal. */
const MOST_STATEMENTS = 2;
/** Small enough that the server works on one part of a burst while this process works on another. */
const MOST_KEYS_IN_BATCH = 128;
/**
 * Each command takes time for every holder of its key. Deciding thousands at once would stop the event loop for seconds,
 * in which no other lock is renewed.
 */
const MOST_COMMANDS_FOR_KEY = 128;
const MOST_TEXT_IN_BATCH = 1_000_000;
/** A stored result can have a megabyte, and the server is silent for as long as it takes to gather a batch's results. */
const MOST_RESULTS_IN_BATCH = 16;

/**
 * An instance that is further from the server than its rivals would lose every race for the row: a holder would lose its
 * lease, and a newcomer would never get into the queue. So a write that keeps being refused reserves the row for this
 * long, plus the time that a statement takes.
 */
const RESERVATION_MS = 250;
const LONGEST_RESERVATION_MS = 1000;
const STARVING_MS = 350;
/**
 * Rivals for one row pause for a random time, so that they do not keep meeting. Its limit doubles with each refusal, up to
 * the first of these. On an overloaded machine a crowd's attempts would still overlap, and cause most of the load. So
 * where statements are slow, the limit rises to the time that several of them take, up to the second.
 */
const USUAL_PAUSE_MS = 64;
const LONGEST_PAUSE_MS = 300;
const ROUND_TRIPS_IN_PAUSE = 16;
/**
 * A command fails if its row could not be written for this long. That is less than `OVERTIME_MS`, so a call whose
 * `wait` has ended still gets this failure as its cause.
 */
const PATIENCE_MS = 600;
/** However slow the link, it first gets enough attempts to reserve the row and use that. */
const LEAST_ATTEMPTS = 4;

const ROW_IS_BUSY = new StoreFailure(
  "PostgreSQL could not write the key's row, which another transaction has locked or others keep changing",
  undefined,
  false,
);

const UNREADABLE = new StoreFailure(
  "the key's row in PostgreSQL was not written by this library",
  undefined,
  false,
  true,
);

export interface DriverEvents {
  /** A message of the rule for one of this instance's own claims. */
  delivered(open: OpenKey, message: Message, since: number): void;
  /** A statement for the key has ended. `before` is the state that had been seen until then. */
  settled(open: OpenKey, before: KeyState): void;
}

/** One key's part in a statement, which is for its first `count` pending commands. Without a decision it is a look. */
interface Attempt extends Access {
  readonly open: OpenKey;
  readonly count: number;
  readonly decision: Decision | undefined;
  /** Set once the statement is answered. */
  finding: Finding | undefined;
}

export class Driver {
  readonly clock: ServerClock;
  /** The keys whose commands wait for a statement, in the order in which they came to. */
  private readonly ready = new Set<OpenKey>();
  private statements = 0;
  private writes = 0;
  private isFlushDue = false;
  private lastRoundTrip = 0;

  constructor(
    private readonly rows: Rows,
    private readonly instance: string,
    private readonly env: Environment,
    private readonly events: DriverEvents,
  ) {
    this.clock = new ServerClock(env);
  }

  submit(open: OpenKey, command: Command, answered: Pending['answered']): void {
    open.pending.push({ command, madeAt: this.env.now(), answered });
    if (open.phase === 'idle') this.makeReady(open);
  }

  contextAt({ earliest, latest }: TimeBounds): Context {
    const now = Math.floor(earliest / 1000);
    const lag = Math.ceil(latest / 1000) - now;
    return {
      sender: this.instance,
      now,
      lag,
      micros: Math.floor(earliest),
      isOneProcess: false,
      mostClaims: MOST_CLAIMS,
    };
  }

  private makeReady(open: OpenKey): void {
    open.phase = 'ready';
    this.ready.add(open);
    this.flushSoon();
  }

  /** Sends at the end of this tick of the event loop, so that all the commands of the tick share one statement. */
  private flushSoon(): void {
    if (this.isFlushDue || this.ready.size === 0) return;
    this.isFlushDue = true;
    this.env.defer(() => {
      this.isFlushDue = false;
      while (this.ready.size > 0 && this.statements < MOST_STATEMENTS) this.send();
    });
  }

  private send(): void {
    const sentAt = this.env.now();
    const bounds = this.clock.now();
    const context = bounds && this.contextAt(bounds);
    const attempts = this.takeBatch(context);
    const sorted = attempts.toSorted((a, b) => (a.id < b.id ? -1 : 1));
    const batch = {
      accesses: sorted,
      decidedAt: context?.micros ?? 0,
      isDurable: attempts.some(({ decision }) => decision?.mustSurvive),
      skipsLocked: attempts.some(({ open }) => open.blocks > 0),
    };
    this.statements++;
    this.rows.run(batch, (outcome) => {
      this.statements--;
      this.receive(attempts, sorted, outcome, sentAt, context?.now ?? 0);
      this.flushSoon();
    });
  }

  /** Holders go first, so that a burst of new requests does not delay a renewal. */
  private takeBatch(context: Context | undefined): Attempt[] {
    let keys = [...this.ready];
    if (keys.length > MOST_KEYS_IN_BATCH) {
      const isHeld = (open: OpenKey): boolean => open.isHeldBy(this.instance);
      keys = [...keys.filter(isHeld), ...keys.filter((open) => !isHeld(open))];
    }
    // A statement is blocked if another transaction has locked one of its rows. The next attempt uses SKIP LOCKED, but
    // that still waits for a row that is being inserted. So after a second block, each key gets a statement of its own.
    const goesAlone = (open: OpenKey): boolean => open.blocks > 1;
    const together = keys.filter((open) => !goesAlone(open)).slice(0, MOST_KEYS_IN_BATCH);

    const attempts: Attempt[] = [];
    let text = 0;
    let results = 0;
    for (const open of goesAlone(keys[0]) ? [keys[0]] : together) {
      const attempt = this.plan(open, context);
      attempts.push(attempt);
      open.phase = 'sent';
      this.ready.delete(open);
      text += (attempt.write?.state.length ?? 0) + (attempt.write?.result?.length ?? 0);
      if (open.mayBringResult) results++;
      if (text > MOST_TEXT_IN_BATCH || results === MOST_RESULTS_IN_BATCH) break;
    }
    return attempts;
  }

  /**
   * `context` is undefined while the server's time is unknown. The attempt is then a look, whose answer has the time.
   */
  private plan(open: OpenKey, context: Context | undefined): Attempt {
    const { id, version: known } = open;
    const count = Math.min(open.pending.length, MOST_COMMANDS_FOR_KEY);
    const decision = context && !open.isOutdated ? open.decide(count, context) : undefined;
    open.isOutdated = false;
    const write = decision && decision.state !== open.state ? this.writeOf(open, decision, context!.now) : undefined;
    return { id, known, open, count, decision: write && decision, write, finding: undefined };
  }

  private writeOf(open: OpenKey, { state, messages }: Decision, now: number): RowWrite {
    const reserves = open.refusals > 0 && this.shouldReserve(open);
    const { idleFrom, keepUntil } = lifetimeOf(state, now);
    return {
      key: open.escapedKey,
      version: `${this.instance}#${++this.writes}`,
      state: encodeState(state),
      result: state.result && (state.result === open.state.result ? UNCHANGED : encodeResult(state.result.record)),
      idleFrom,
      keepUntil,
      reserveFor: reserves ? Math.min(RESERVATION_MS + Math.ceil(this.lastRoundTrip), LONGEST_RESERVATION_MS) : 0,
      messages: encodeMessages(
        open.id,
        messages.filter(({ instance }) => instance !== this.instance),
      ),
    };
  }

  /** Whether the key's commands are a holder's, and its lease is at stake or others wait for it. */
  private isUrgent(open: OpenKey): boolean {
    const { pending, state } = open;
    const canWait = state.waiters.length === 0 && pending.every(({ command }) => command.verb === 'release');
    return !canWait && open.isHeldBy(this.instance);
  }

  /**
   * An urgent write reserves from its second attempt on. Others do so only after a while, and with every other attempt. If
   * they did it as readily, a crowd would keep the row reserved all the time, and a distant holder would never get its turn.
   */
  private shouldReserve(open: OpenKey): boolean {
    const { refusals, pending } = open;
    return this.isUrgent(open) || (refusals % 2 === 0 && this.env.now() - pending[0].madeAt > STARVING_MS);
  }

  /** The findings come in the order of `sorted`. The replies go out in that of `attempts`, in which they were asked for. */
  private receive(
    attempts: Attempt[],
    sorted: Attempt[],
    outcome: BatchOutcome,
    sentAt: number,
    decidedAtMs: number,
  ): void {
    if (outcome instanceof StoreFailure) {
      for (const attempt of attempts) this.fail(attempt, outcome);
    } else if (outcome === BLOCKED) {
      for (const attempt of attempts) {
        attempt.open.blocks++;
        this.tryAgain(attempt, attempt.open.state, attempt.open.blocks > 1);
      }
    } else {
      const { time, rows } = outcome;
      this.clock.learn(time, sentAt);
      this.lastRoundTrip = this.env.now() - sentAt;
      // A lease runs from `decidedAtMs` on the server's clock. That clock showed `time` or less when the statement was sent,
      // so on this process's clock the lease began no sooner than this. For example, with a decision at 100 ms and a `time`
      // of 103,000 µs, the lease began at most 3 ms before `sentAt`.
      const since = sentAt - Math.max(0, time / 1000 - decidedAtMs);
      sorted.forEach((attempt, index) => (attempt.finding = rows[index]));
      for (const attempt of attempts) this.found(attempt, attempt.finding!, time, since);
    }
  }

  private found(attempt: Attempt, finding: Finding, time: number, since: number): void {
    const { open, count, write, decision } = attempt;
    const before = open.state;
    if (finding === 'written') {
      open.see(write!.version, decision!.state);
      return this.answer(open, decision!, before, since);
    }
    if (finding === 'absent') open.see(undefined, UNUSED);
    else if (finding !== 'known') {
      const state = decodeRow(finding);
      if (!state) return this.fail(attempt, UNREADABLE);
      open.see(finding.version, state);
    }

    // The row was seen after these commands were made. So if they leave it as it is, that is their answer.
    const anew = open.decide(count, this.contextAt({ earliest: time, latest: time }));
    if (anew.state === open.state) return this.answer(open, anew, before, since);
    if (write) open.refusals++;
    // The driver pauses from the second refusal on, unless this write has just reserved the row. If the row is unchanged,
    // somebody else has locked or reserved it, so the reservation has failed and the driver pauses all the same.
    const pauses = open.refusals > 1 && (finding === 'known' || !write?.reserveFor);
    this.tryAgain(attempt, before, pauses);
  }

  private answer(open: OpenKey, { replies, messages }: Decision, before: KeyState, since: number): void {
    open.refusals = open.blocks = 0;
    open.pending.splice(0, replies.length).forEach(({ answered }, index) => answered(replies[index], since));
    for (const message of messages) if (message.instance === this.instance) this.events.delivered(open, message, since);
    this.proceed(open, before);
  }

  private fail({ open, count, write }: Attempt, failure: StoreFailure): void {
    const { why, cause, uncertain, permanent } = failure;
    const own = uncertain && !write ? new StoreFailure(why, cause, false, permanent) : failure;
    for (const { answered } of open.pending.splice(0, count)) answered(own, 0);
    this.proceed(open, open.state);
  }

  private tryAgain({ open }: Attempt, before: KeyState, pauses: boolean): void {
    const overdue = open.pending.findLastIndex(({ madeAt }) => this.env.now() - madeAt > PATIENCE_MS) + 1;
    if (open.refusals + open.blocks >= LEAST_ATTEMPTS)
      for (const { answered } of open.pending.splice(0, overdue)) answered(ROW_IS_BUSY, 0);
    if (!pauses || open.pending.length === 0) return this.proceed(open, before);
    open.phase = 'pausing';
    const forLoad = this.isUrgent(open) ? 0 : Math.min(ROUND_TRIPS_IN_PAUSE * this.lastRoundTrip, LONGEST_PAUSE_MS);
    const longest = backoff(open.refusals + open.blocks, 1, Math.max(USUAL_PAUSE_MS, forLoad));
    this.env.setTimer(this.env.random() * longest, () => this.makeReady(open)).keepAlive(true);
    this.events.settled(open, before);
  }

  private proceed(open: OpenKey, before: KeyState): void {
    open.phase = 'idle';
    if (open.pending.length > 0) this.makeReady(open);
    this.events.settled(open, before);
  }
}
