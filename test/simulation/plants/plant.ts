import type { Patch } from '../product/patch.js';

export interface Plant {
  /** The rule that must catch it. */
  readonly rule: string;
  readonly about: string;
  /** A small scenario that shows it with one fault at most, where random episodes take long. */
  readonly scenario?: string;
  readonly patches: readonly Patch[];
}
