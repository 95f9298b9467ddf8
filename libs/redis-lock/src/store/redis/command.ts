import type { KeyLayout } from './key-layout.js';

/** One command of the script. */
export interface Command {
  readonly bucket: number;
  /** Appended to KEYS. All are in `bucket`. */
  readonly keys: readonly string[];
  /** Appended to ARGV, after the claim's id. */
  readonly args: readonly string[];
  /** The number of its claim, or 0. The commands of one claim run in the order of sending, or fail. */
  readonly claim: number;
  /** An `ask` could start a new hold. A `keep` is a renewal, a release or a heartbeat, and goes first. */
  readonly purpose: 'ask' | 'keep' | 'query';
  /** Whether its reply counts only once the Redis replicas have it. */
  readonly replicated: boolean;
  /**
   * Called once, and never before `send` returns, with the script's reply or a `StoreFailure`. `sentAt` is the time just
   * before its batch was written.
   */
  reply(outcome: unknown, sentAt: number): void;
}

export interface ServersSettings {
  readonly layout: KeyLayout;
  readonly processId: string;
  readonly replicas: number;
}
