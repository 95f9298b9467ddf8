import { AsyncResource } from 'node:async_hooks';
import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Command as RedisCommand, type Redis } from 'ioredis';
import { type Reply, StoreFailure } from '../lock-store.js';
import { Connection, type ConnectionEvents } from './connection.js';
import { failureOf, unacknowledged } from './failures.js';
import type { KeyLayout } from './key-layout.js';
import { SCRIPT } from './script.generated.js';

const SCRIPT_SHA = createHash('sha1').update(SCRIPT).digest('hex');

/** Keeps one script call to a millisecond or two of Redis's time. */
const BATCH_SIZE = 64;
/** Two of these fit in the time that a caller allows for an answer. */
const REPLICA_TIMEOUT_MS = 300;
/** A new connection wakes every claim, so without a pause a server that stays read-only would be flooded with them. */
const READ_ONLY_PAUSE_MS = 500;

/** One command of the script. See `lua/uncontended.lua`. */
export interface Command {
  /** The number of the claim, or 0. */
  readonly id: number;
  readonly key: string;
  readonly bucket: number;
  readonly text: string;
  /** Whether its reply counts only once the replicas have it. */
  readonly replicated: boolean;
  readonly reply: Reply<unknown>;
}

export interface BatcherSettings {
  readonly layout: KeyLayout;
  readonly processId: string;
  readonly replicas: number;
  /** On a Cluster, one script call can only touch one bucket. */
  readonly clustered: boolean;
}

/** Sends what was asked of one master in one tick as one script call, or as a few bounded ones. */
export class Batcher {
  readonly connection: Connection;
  private pending: Command[] = [];
  private flushing = false;
  private scriptLoaded = false;
  private mayResetAt = 0;
  /** Replies run here, not in the async context of whichever caller came first in the tick. */
  private readonly scope = new AsyncResource('nestjs-locked');

  constructor(
    template: Redis,
    private readonly settings: BatcherSettings,
    private readonly events: ConnectionEvents,
  ) {
    this.connection = new Connection(template, {
      ready: () => {
        this.scriptLoaded = false;
        events.ready();
      },
      trouble: (error) => events.trouble(error),
    });
  }

  push(command: Command): void {
    this.pending.push(command);
    if (this.flushing) return;
    this.flushing = true;
    process.nextTick(this.flushInScope);
  }

  /** Resolves once all that was pushed has been answered or has failed. */
  async idle(): Promise<void> {
    while (this.flushing || this.connection.unanswered > 0) await sleep(5);
  }

  private readonly flushInScope = (): void => this.scope.runInAsyncScope(() => this.flush());

  private flush(): void {
    const commands = this.pending;
    this.pending = [];
    this.flushing = false;
    if (commands.length === 0) return;
    if (!this.connection.isReady) {
      const failure = failureOf(this.connection.lastError, false);
      return commands.forEach((command) => command.reply(failure));
    }
    if (this.settings.replicas > 0 && commands.some(({ replicated }) => replicated))
      return this.sendReplicated(commands);
    this.send(commands, (command, reply) => command.reply(reply));
  }

  /**
   * WAIT vouches for the writes before it on its own connection, and every grant and renewal is such a write. It also
   * blocks that connection, so the next flush holds back until it is answered, and shares the next WAIT.
   */
  private sendReplicated(commands: Command[]): void {
    const { replicas } = this.settings;
    const replies = new Map<Command, unknown>();
    const settle = (failure: StoreFailure | undefined): void => {
      for (const [command, reply] of replies) command.reply(reply instanceof StoreFailure ? reply : (failure ?? reply));
      this.flush();
    };
    this.flushing = true;
    this.send(commands, (command, reply) => (command.replicated ? replies.set(command, reply) : command.reply(reply)));
    this.connection.follow(
      this.connection.client.wait(replicas, REPLICA_TIMEOUT_MS),
      (count) => {
        const failure = count < replicas ? unacknowledged(count, replicas) : undefined;
        // A master that lost its replicas may have been replaced.
        if (failure) this.events.trouble(failure.cause!);
        settle(failure);
      },
      (error) => {
        // However WAIT failed, the script before it may have run.
        const { why, permanent } = failureOf(error, true);
        settle(new StoreFailure(why, error, true, permanent));
      },
    );
  }

  private send(commands: Command[], deliver: (command: Command, reply: unknown) => void): void {
    if (!this.settings.clustered) return this.sendBatches(commands, deliver);
    const buckets = new Map<number, Command[]>();
    for (const command of commands) {
      const bucket = buckets.get(command.bucket);
      if (bucket) bucket.push(command);
      else buckets.set(command.bucket, [command]);
    }
    const { stream } = this.connection.client;
    stream.cork();
    for (const bucket of buckets.values()) this.sendBatches(bucket, deliver);
    stream.uncork();
  }

  private sendBatches(commands: Command[], deliver: (command: Command, reply: unknown) => void): void {
    for (let start = 0; start < commands.length; start += BATCH_SIZE) {
      const batch = commands.slice(start, start + BATCH_SIZE);
      this.connection.follow(
        this.runScript(batch),
        (replies) =>
          batch.forEach((command, i) => {
            const reply = replies[i];
            deliver(command, typeof reply === 'string' ? this.refusal(new Error(reply)) : reply);
          }),
        (error) => {
          if (error.message.startsWith('NOSCRIPT')) {
            this.scriptLoaded = false;
            return batch.forEach((command) => this.push(command));
          }
          const failure = this.refusal(error);
          for (const command of batch) deliver(command, failure);
        },
      );
    }
  }

  private runScript(batch: Command[]): Promise<unknown[]> {
    const { layout, processId, clustered } = this.settings;
    // Not `client.evalsha`, which flattens its arguments: a tenth of all the time that a lock takes in a large batch.
    const script = new RedisCommand(this.scriptLoaded ? 'evalsha' : 'eval', [], { replyEncoding: 'utf8' });
    const { args } = script;
    args.push(this.scriptLoaded ? SCRIPT_SHA : SCRIPT, String(batch.length * 3 + (clustered ? 1 : 0)));
    this.scriptLoaded = true;

    for (const { key, bucket } of batch) {
      const names = layout.buckets[bucket];
      args.push(names.lock + key, names.queue + key, names.mark);
    }
    // While a slot migrates, Redis runs a script only if all its keys are there, and then fails it halfway if it
    // deletes one and comes back to it. A key that never exists keeps the script out until the slot has moved.
    if (clustered) args.push(`${layout.buckets[batch[0].bucket].mark}:absent`);
    args.push(`${processId}#`, layout.channelPrefix);
    for (const { id, text } of batch) args.push(String(id), text);
    return this.connection.client.sendCommand(script) as Promise<unknown[]>;
  }

  private refusal(error: Error): StoreFailure {
    const failure = failureOf(error, true);
    // A master that has become a replica. A new connection finds the new one, through Sentinel or DNS.
    if (failure.why.includes('READONLY') && performance.now() >= this.mayResetAt) {
      this.mayResetAt = performance.now() + READ_ONLY_PAUSE_MS;
      this.connection.reset(error);
    } else {
      this.events.trouble(error);
    }
    return failure;
  }
}
