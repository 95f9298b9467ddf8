import type { HeldLock } from '../../../libs/redis-lock/src/index.js';
import type { Holder, StoredLock } from '../world/store.js';
import type { Call, Hold } from '../workload/call.js';
import { scopesOf } from '../workload/features/scopes.js';
import { MANY_WAITERS } from '../workload/plan.js';
import type { SimulatedProcess } from '../world/process.js';
import type { World } from '../world/world.js';

/** How long a caller waits to hear about its release, and the least time for which that is tried. */
export const RELEASE_PATIENCE_MS = 750;

/** A part of the promise. It sees what callers see and what Redis stores, and nothing of the library's insides. */
export interface Rule {
  asked?(call: Call): void;
  started?(call: Call): void;
  /** The method is about to return. */
  ending?(call: Call): void;
  settled?(call: Call): void;
  /** Whether a feature is the cause of the call's outcome. */
  explains?(call: Call): boolean;
  /** The store has run a command of the process, and the locks have not been read again yet. */
  ran?(process: SimulatedProcess): void;
  /** These holders were removed by a batch that forces a release. */
  evicted?(key: string, holders: Holder[], sender: SimulatedProcess): void;
  /** It has no sender if the store changed by itself, as in a failover. */
  stored?(key: string, before: StoredLock, after: StoredLock, sender: SimulatedProcess | undefined): void;
  /** When the last call of the process ended that only this rule knows of. Closing may wait for that. */
  keepsOpenUntil?(process: SimulatedProcess): number;
  closed?(process: SimulatedProcess): void;
  /** After every step. */
  stepped?(): void;
  /** All calls have ended, and all faults long ago. */
  rested?(): void;
}

/** A process passes a key among its callers for 5 ms, with a fence for each microsecond at most. */
const MOST_PASSES = 5000;

export const ms = (time: number): string => `${time.toFixed(1)} ms`;

/** Whether a process that lives would pass `assertHeld()` now. */
export function isHeld(world: World, process: SimulatedProcess, lock: HeldLock): boolean {
  try {
    world.probe(process, lock.assertHeld);
    return !process.isGone;
  } catch {
    return false;
  }
}

/** The holders that Redis has now. */
export const holdersOf = (world: World, key: string): Holder[] =>
  world.store.stored(key).holders.filter(({ expiry }) => expiry > world.now);

/** Whether these weigh more than the limit of any of them. */
export function isOverfull(holders: readonly { limit: number; weight: number }[]): boolean {
  const total = holders.reduce((sum, { weight }) => sum + weight, 0);
  return holders.some(({ limit }) => total > limit);
}

/**
 * Whether the hold can have come from this holder's grant. A caller knows no id, only its fence: that of the grant, or a
 * little more if the key was passed to it. So one permit of a process can look like another that was passed along.
 */
export function canBack(holder: Holder, { root: { call, fence } }: Hold): boolean {
  const passes = fence - holder.fence;
  const isSame = holder.process === call.process && holder.limit === call.limit && holder.weight === call.weight;
  return isSame && !holder.kept && passes >= 0 && passes <= (call.isShared ? 0 : MOST_PASSES);
}

export const backersOf = (world: World, hold: Hold): Holder[] =>
  holdersOf(world, hold.key).filter((holder) => canBack(holder, hold));

/** The holder whose grant the hold surely has, for a rule that must not take one permit for another. */
export function soleBackerOf(world: World, hold: Hold): Holder | undefined {
  const backers = world.store.stored(hold.key).holders.filter((holder) => canBack(holder, hold));
  return backers.length === 1 ? backers[0] : undefined;
}

/** One hold for each time that the key was taken: those that re-entered count with their callers. */
export const distinct = (holds: Hold[]): Hold[] =>
  holds.filter((hold, i) => holds.findIndex(({ root }) => root === hold.root) === i);

/** Whether the promise is void for the hold, since its grant may have been forced away or lost with Redis's data. */
export const isVoid = (world: World, { key, root: { call } }: Hold): boolean =>
  world.store.voidedAt(key) >= (call.keys.length > 1 || call.plan.once ? call.askedAt : call.startedAt) - call.lease;

/** An earlier release answers for safety and for being served, but not for what has been promised since. */
export const isOld = ({ process }: { readonly process: SimulatedProcess }): boolean =>
  process.plan.release !== undefined;

/** The version of format 2 keeps a key for a scope even if the call that got the key has ended in a stored result. */
export const mayKeepAfterStoredResult = (world: World, process: SimulatedProcess | undefined, key: string): boolean =>
  process?.plan.release === 2 &&
  world.calls.some(
    (call) =>
      call.process === process &&
      call.plan.once &&
      call.keys.includes(key) &&
      scopesOf(call).some(({ isOpen }) => isOpen),
  );

/** Whether the call waits for its key without a break. A candidate for leader that `maxWaiters` turns away rests first. */
export const staysInLine = (world: World, { plan }: Call): boolean =>
  plan.by !== 'lead' || world.plan.maxWaiters === MANY_WAITERS;
