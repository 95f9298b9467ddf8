import type { Environment } from '../../time/environment.js';
import { StoreFailure } from '../protocol.js';
import { Backlog } from './backlog.js';
import type { Command, ServersSettings } from './command.js';
import { failureOf, NOT_SENT } from './failures.js';
import { ReplicaWait } from './replica-wait.js';
import { BATCH_SIZE, batchesOf, repliesTo, ScriptCalls } from './script-call.js';
import type { Link } from './transport.js';

/** How many commands may be unanswered before asks wait in the backlog, where a renewal can still overtake them. */
const WINDOW = 8 * BATCH_SIZE;
/** The window for urgent commands is wider, so that a renewal does not wait for room that asks have taken. */
const URGENT_WINDOW = 2 * WINDOW;

/** Whether asks go out, wait in the backlog, or fail with this failure. */
export type AskPolicy = 'sent' | 'held' | StoreFailure;

export interface BatcherListener {
  /** The server has run a batch, whose first command was about `bucket`. */
  served(bucket: number): void;
  /** A batch or a single command about `bucket` has met an error. */
  failed(bucket: number, error: Error): void;
  /** Too few Redis replicas have acknowledged a write. A master that has lost them may have been replaced. */
  unreplicated(error: Error): void;
  /** The server has begun to refuse scripts that span buckets. */
  sharded(): void;
}

/**
 * Sends the commands that one master gets in one tick as one script call, or as a few calls of bounded size.
 *
 * A command goes from `arrivals` to the link, by way of the `backlog` if it cannot go at once. If Redis turns its batch
 * away for the way it was sent (NOSCRIPT, CROSSSLOT), it waits in `toResend` and then goes again, ahead of all others.
 */
export class Batcher {
  /** Whether one script call may touch several buckets. */
  spansBuckets = false;
  answeredBatches = 0;
  private asks: AskPolicy = 'held';
  private arrivals: Command[] = [];
  private readonly backlog = new Backlog();
  private toResend: Command[] = [];
  /** How many commands are on the link. */
  private unanswered = 0;
  /** The WAIT that is on the link, if there is one. */
  private replicaWait: ReplicaWait | undefined;
  private isFlushScheduled = false;
  private onIdle: (() => void) | undefined;
  private readonly calls: ScriptCalls;

  constructor(
    private readonly link: Link,
    private readonly settings: ServersSettings,
    private readonly env: Environment,
    private readonly listener: BatcherListener,
  ) {
    this.calls = new ScriptCalls(settings);
  }

  push(command: Command): void {
    this.arrivals.push(command);
    this.flushSoon();
  }

  /** The link has come up, perhaps to another server. */
  restart(): void {
    this.calls.forgetScript();
    this.spansBuckets = false;
  }

  treatAsks(asks: AskPolicy): void {
    this.asks = asks;
    this.flushSoon();
  }

  /** Resolves once all that was pushed, and all that its replies led to, has been answered or has failed. */
  idle(): Promise<void> {
    this.flushSoon();
    return new Promise((resolve) => (this.onIdle = resolve));
  }

  /**
   * Whether nothing may be sent until more replies have come. WAIT blocks the connection, so the commands that arrive
   * meanwhile lose nothing by waiting here, and they share the next WAIT. Commands to resend wait until the link is
   * empty, because the batches behind theirs may be turned away too, and all must go again in their order.
   */
  private get isBlocked(): boolean {
    return this.replicaWait !== undefined || (this.toResend.length > 0 && this.unanswered > 0);
  }

  private flushSoon(): void {
    if (this.isFlushScheduled) return;
    this.isFlushScheduled = true;
    this.env.defer(this.flush);
  }

  private readonly flush = (): void => {
    this.isFlushScheduled = false;
    if (this.isBlocked) return;
    const commands = this.takeNext();
    const { down } = this.link;
    if (down) this.fail(commands, failureOf(down, false));
    else this.send(this.asks === 'sent' ? commands : this.failAsks(commands));

    // A reply brings the next flush. If none is expected, the rest of the backlog needs one from here.
    if (this.unanswered > 0 || this.isFlushScheduled) return;
    if (this.backlog.size === 0) this.onIdle?.();
    else if (commands.length > 0) this.flushSoon();
  };

  /** Takes the commands for which there is room on the link. If it is down, that is all of them, since they will fail. */
  private takeNext(): Command[] {
    const { arrivals, backlog, unanswered } = this;
    this.arrivals = [];
    if (this.toResend.length > 0) backlog.putBack(this.toResend.splice(0));
    // The usual case: nothing waits, and what has come is too little for its order to delay anything.
    const isLight = backlog.size === 0 && arrivals.length <= BATCH_SIZE && unanswered + arrivals.length <= WINDOW;
    if (isLight && this.asks === 'sent') return arrivals;
    for (const command of arrivals) backlog.add(command);
    if (this.link.down) return backlog.take(Infinity, Infinity);
    return backlog.take(URGENT_WINDOW - unanswered, this.asks === 'held' ? 0 : WINDOW - unanswered);
  }

  /**
   * Fails the asks among `commands`, and returns the rest. While asks are held, one comes here only if a later command
   * of its claim, such as its release, has pushed it out of the backlog.
   */
  private failAsks(commands: Command[]): Command[] {
    const asks = commands.filter(({ purpose }) => purpose === 'ask');
    this.fail(asks, this.asks instanceof StoreFailure ? this.asks : NOT_SENT);
    return commands.filter(({ purpose }) => purpose !== 'ask');
  }

  private fail(commands: readonly Command[], failure: StoreFailure): void {
    const now = this.env.now();
    for (const command of commands) command.reply(failure, now);
  }

  private send(commands: Command[]): void {
    if (commands.length === 0) return;
    for (const batch of batchesOf(commands, this.spansBuckets)) this.sendBatch(batch);
    if (this.settings.replicas > 0 && commands.some(({ replicated }) => replicated)) this.awaitReplicas();
  }

  private sendBatch(batch: Command[]): void {
    const { spansBuckets } = this;
    const sentAt = this.env.now();
    this.unanswered += batch.length;
    this.link.send(
      this.calls.wordsFor(batch, spansBuckets, sentAt),
      (reply) => {
        this.listener.served(batch[0].bucket);
        this.settle(batch, repliesTo(batch, reply), sentAt);
      },
      (error) => {
        if (error.message.startsWith('NOSCRIPT')) {
          this.calls.forgetScript();
          this.resendLater(batch);
        } else if (spansBuckets && error.message.includes('CROSSSLOT')) {
          this.listener.sharded();
          this.resendLater(batch);
        } else {
          this.settle(batch, this.failureFor(batch[0], error), sentAt);
        }
      },
    );
  }

  private resendLater(batch: Command[]): void {
    this.unanswered -= batch.length;
    this.toResend.push(...batch);
    this.flushSoon();
  }

  /** Passes each command of a batch its own reply, or the failure of the whole batch. */
  private settle(batch: Command[], replies: unknown[] | StoreFailure, sentAt: number): void {
    this.unanswered -= batch.length;
    this.answeredBatches++;
    if (this.toResend.length > 0) this.dropOvertaken(batch);
    for (let i = 0; i < batch.length; i++) {
      const command = batch[i];
      const reply = replies instanceof StoreFailure ? replies : replies[i];
      // The script catches the error of a single command, and puts its text in the place of the reply.
      const outcome = typeof reply === 'string' ? this.failureFor(command, new Error(reply)) : reply;
      if (this.replicaWait && command.replicated) this.replicaWait.hold(command, outcome, sentAt);
      else command.reply(outcome, sentAt);
    }
    if (this.onIdle || this.toResend.length + this.backlog.size + this.arrivals.length > 0) this.flushSoon();
  }

  private failureFor({ bucket }: Command, error: Error): StoreFailure {
    this.listener.failed(bucket, error);
    return failureOf(error, true);
  }

  /**
   * Fails the commands to resend that a `later` command of the same claim has overtaken. For example, an ask gets
   * NOSCRIPT, another process loads the script, and the release behind the ask runs. If the ask went again now, it would
   * take a lock that nobody releases.
   */
  private dropOvertaken(later: Command[]): void {
    const claims = new Set(later.map(({ claim }) => claim));
    const isOvertaken = ({ claim }: Command): boolean => claim !== 0 && claims.has(claim);
    const overtaken = this.toResend.filter(isOvertaken);
    this.toResend = this.toResend.filter((command) => !isOvertaken(command));
    this.fail(overtaken, NOT_SENT);
  }

  private awaitReplicas(): void {
    this.replicaWait = new ReplicaWait(this.link, this.settings.replicas, {
      unreplicated: (error) => this.listener.unreplicated(error),
      ended: () => {
        this.replicaWait = undefined;
        this.flushSoon();
      },
    });
  }
}
