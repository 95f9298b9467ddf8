import type { Timer } from '../../time/environment.js';
import { applyRule, type Command } from '../rule/rule.js';
import { type Claimant, hasClaim, type KeyState, UNUSED } from '../rule/state.js';
import type { Context, Message } from '../rule/step.js';
import { escapeText, rowId } from './row-format.js';

/** A command that has no answer yet. */
export interface Pending {
  readonly command: Command;
  readonly madeAt: number;
  readonly answered: (reply: unknown, since: number) => void;
}

/** What would come of some commands, if the row is as it was last seen. */
export interface Decision {
  readonly state: KeyState;
  readonly replies: readonly unknown[];
  readonly messages: readonly Message[];
  readonly mustSurvive: boolean;
}

/** A key for which this instance has commands, holders or waiters, and its row as it was last seen. */
export class OpenKey {
  /** At most one statement is on its way for a key, which is what keeps its commands in order. */
  phase: 'idle' | 'ready' | 'sent' | 'pausing' = 'idle';
  readonly pending: Pending[] = [];
  /** Without a version, the state is the guess that the key is free. */
  version: string | undefined;
  state: KeyState = UNUSED;
  /** Set by a message that the row has changed, so that no write is wasted on finding that out. */
  isOutdated = false;
  /** How often in a row a write was refused, and how often a statement with this key was blocked. */
  refusals = 0;
  blocks = 0;
  /** If this instance's waiter is first in the queue, this timer sends a heartbeat when the holder expires. */
  alarm: Timer | undefined;

  readonly escapedKey: string;
  readonly id: string;

  constructor(
    escapedPrefix: string,
    readonly key: string,
  ) {
    this.escapedKey = escapeText(key);
    this.id = rowId(escapedPrefix, this.escapedKey);
  }

  /** Whether the next statement looks for a stored result in a row that has not been seen yet. */
  get mayBringResult(): boolean {
    return this.version === undefined && this.pending[0].command.verb === 'readResult';
  }

  see(version: string | undefined, state: KeyState): void {
    this.version = version;
    this.state = state;
  }

  /** Runs the first `count` pending commands on the state, one after the other. It changes nothing. */
  decide(count: number, context: Context): Decision {
    let { state } = this;
    let mustSurvive = false;
    const replies: unknown[] = [];
    const messages: Message[] = [];
    for (let index = 0; index < count; index++) {
      const outcome = applyRule(state, this.pending[index].command, context);
      state = outcome.state;
      mustSurvive ||= outcome.mustSurvive;
      replies.push(outcome.reply);
      for (const message of outcome.messages) messages.push(message);
    }
    // A write with no known version may replace an idle row that was never read. That row's fencing token is below the
    // present time, so the new state must have at least the present time. Otherwise a repeated release, which reports
    // an old token, would lower the stored one.
    const replacesUnread = this.version === undefined && state !== this.state;
    if (replacesUnread && state.fence < context.micros) state = { ...state, fence: context.micros };
    return { state, replies, messages, mustSurvive };
  }

  /** An offer counts too, since the whole queue waits for it to be answered. */
  isHeldBy(instance: string): boolean {
    return this.state.holders.some((each) => each.instance === instance && hasClaim(each));
  }

  /** The numbers of the instance's claims that have the key or an offer. */
  holdersOf(instance: string): number[] {
    return claimsOf(instance, this.state.holders.filter(hasClaim));
  }

  /** Whether the instance has a claim in the queue, or an offer to answer. */
  isAwaitedBy(instance: string): boolean {
    const { holders, waiters } = this.state;
    return (
      waiters.some((each) => each.instance === instance) ||
      holders.some((each) => each.instance === instance && each.kind === 'offer')
    );
  }
}

/** The numbers of the instance's claims among `claimants`. */
export function claimsOf(instance: string, claimants: readonly Claimant[]): number[] {
  const claims: number[] = [];
  for (const each of claimants) if (each.instance === instance) claims.push(each.claim);
  return claims;
}
