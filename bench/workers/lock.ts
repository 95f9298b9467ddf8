// What the benchmark needs of each library.
import type { Terms } from '../workloads.js';

export const LEASE_MS = 10_000;

export type Work = () => Promise<void>;

export interface Lock {
  run(key: string, work: Work, terms?: Terms): Promise<unknown>;
  /** Takes several keys in one call. */
  runAll?(keys: string[], work: Work): Promise<unknown>;
  /** Shortens the retry delay, so that a round that would take minutes can end. */
  hurry?(on: boolean): void;
}
