import { channel, type Channel } from 'node:diagnostics_channel';
import type { LossReason } from './errors.js';

/** The message on the channels `nestjs-locked:acquired`, `:busy` and `:unavailable`. */
export interface LockEvent {
  readonly key: string;
  /** The lock's `name` option. */
  readonly name: string;
  /** Milliseconds spent waiting for this key. */
  readonly waited: number;
}

/** The message on the channel `nestjs-locked:released`. */
export interface LockReleasedEvent extends LockEvent {
  /** Milliseconds since the key was acquired. */
  readonly held: number;
}

/** The message on the channel `nestjs-locked:lost`. */
export interface LockLostEvent extends LockReleasedEvent {
  readonly reason: LossReason;
}

/** Publishers check `hasSubscribers` first, so that no message is built for nobody. */
export const channels: Record<'acquired' | 'busy' | 'unavailable' | 'released' | 'lost', Channel> = {
  acquired: channel('nestjs-locked:acquired'),
  busy: channel('nestjs-locked:busy'),
  unavailable: channel('nestjs-locked:unavailable'),
  released: channel('nestjs-locked:released'),
  lost: channel('nestjs-locked:lost'),
};
