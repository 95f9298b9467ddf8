import { LockUnavailableError } from '../../errors.js';
import { shownKey } from '../../keys/key-spaces.js';
import type { Environment } from '../../time/environment.js';
import { retry } from '../../time/retry.js';
import { DECLINED, GONE, type Release, RELEASED, StoreFailure } from '../protocol.js';
import type { Command } from './command.js';
import { bucketOf, type KeyLayout } from './key-layout.js';
import type { Servers } from './servers.js';

/** A query that keeps failing is tried again for this long. */
const QUERY_PATIENCE_MS = 1000;

/** The replies of the commands that renew, release or store, as `lua/constants.lua` has them. */
export const REPLY = { gone: 0, done: 1, declined: 2 } as const;

/** How a command is sent, and the keys and arguments that it takes beyond the usual. */
export interface Delivery extends Pick<Command, 'purpose' | 'replicated'> {
  readonly keys?: readonly string[];
  readonly args?: readonly string[];
}

export const QUERY: Delivery = { purpose: 'query', replicated: false };

export interface QueryOutcome<T> {
  readonly reply: T;
  /** Whether an earlier attempt may have run too, so that this one may have found its work done. */
  readonly isRepeat: boolean;
}

/** What the reply of a command that releases or stores means. */
export function releaseOf(outcome: unknown): Release {
  if (outcome === REPLY.done) return RELEASED;
  if (outcome instanceof StoreFailure) return outcome;
  return outcome === REPLY.declined ? DECLINED : GONE;
}

/** Sends the script's commands about one lock. See `lua/batch.lua`. */
export class LockCommands {
  constructor(
    private readonly servers: Servers,
    private readonly layout: KeyLayout,
    private readonly env: Environment,
    private readonly hear: (message: string) => void,
  ) {}

  /** Sends a command once. `claim` is the id of the claim that it is for, or 0. */
  send(claim: number, key: string, text: string, delivery: Delivery, answered: Command['reply']): void {
    const { layout } = this;
    const bucket = bucketOf(key);
    const { due, mark } = layout.buckets[bucket];
    const keys = [due, mark, layout.nameOf('lock', key, bucket), layout.nameOf('queue', key, bucket)];
    const args = [text];
    if (delivery.keys) keys.push(...delivery.keys);
    if (delivery.args) args.push(...delivery.args);
    const reply = (outcome: unknown, sentAt: number): void => {
      if (!Array.isArray(outcome) || outcome[0] !== 'told') return answered(outcome, sentAt);
      // The command had messages for this very process, which come after its own reply.
      answered(outcome[1], sentAt);
      for (let i = 2; i < outcome.length; i++) this.hear(outcome[i]);
    };
    this.servers.send({ bucket, keys, args, claim, purpose: delivery.purpose, replicated: delivery.replicated, reply });
  }

  /** Sends a command that is for no claim until it is answered, or rejects with a `LockUnavailableError`. */
  async query<T>(key: string, text: string, delivery: Delivery): Promise<QueryOutcome<T>> {
    let isRepeat = false;
    const attempt = async (): Promise<unknown> => {
      const outcome = await new Promise((resolve) => this.send(0, key, text, delivery, resolve));
      if (outcome instanceof StoreFailure && outcome.uncertain) isRepeat = true;
      return outcome;
    };
    const last = await retry(this.env, attempt, {
      shouldRetry: (outcome) => outcome instanceof StoreFailure && !outcome.permanent,
      until: this.env.now() + QUERY_PATIENCE_MS,
    });
    if (last instanceof StoreFailure) throw new LockUnavailableError(shownKey(key), last.why, last.cause);
    return { reply: last as T, isRepeat };
  }
}
