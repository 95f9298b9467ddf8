import type { Entry, Holder } from '../world/store.js';
import type { Call } from '../workload/call.js';
import type { SimulatedProcess } from '../world/process.js';
import type { World } from '../world/world.js';
import { mayLose } from './outcomes.js';
import {
  holdersOf,
  isOld,
  isOverfull,
  isVoid,
  mayKeepAfterStoredResult,
  ms,
  RELEASE_PATIENCE_MS,
  type Rule,
  staysInLine,
} from './rule.js';

/** How long a process may take, after a fault, to put right what it has in Redis. */
const RECOVERY_MS = 1000;
/** A request that arrives late is undone by a release that is repeated each second. */
const UNDO_MS = 1500;
/** A release that fails is repeated for at least this long. */
const RELEASE_RETRY_MS = 10_000;
const DEAD_WAITERS_MS = 3000;
/** A waiter whose place was lost with Redis's data may only notice when it next refreshes it, at its second heartbeat. */
const LOST_PLACE_MS = 1300;

const isAbsent = (world: World, process: SimulatedProcess | undefined, recovery: number): boolean =>
  !process || process.isGone || process.state === 'closed' || process.troubles.until + recovery > world.now;

/** How many holders of `key` the process has a use for. A call that takes several keys holds some while it waits. */
function usesOf(world: World, key: string, process: SimulatedProcess | undefined): number {
  const roots = new Set<Call>();
  for (const call of world.open) {
    if (call.process !== process || !call.keys.includes(key)) continue;
    if (call.isWorking) roots.add(call.holds.find((hold) => hold.key === key)!.root.call);
    else if (call.isWaiting && call.keys.length > 1) roots.add(call);
  }
  return roots.size + Number(mayKeepAfterStoredResult(world, process, key));
}

/** The holders that are rightly there: in use, kept for `minHold`, or of a process that cannot give them back. */
function rightfulHolders(world: World, key: string): Holder[] {
  const counted: Holder[] = [];
  return holdersOf(world, key).filter((holder) => {
    const { process, kept, orphan, vouched } = holder;
    if (kept || orphan || (vouched && isAbsent(world, process, UNDO_MS))) return true;
    if (world.store.setBackBy > 0 && isAsGoodAsOver(world, holder)) return true;
    counted.push(holder);
    return counted.filter((other) => other.process === process).length <= usesOf(world, key, process);
  });
}

/** Whether the process's waiters stand behind a call that has yet to learn that Redis has forgotten it. */
const isBehindForgotten = (world: World, key: string, process: SimulatedProcess): boolean =>
  world.store.voidedAt(key) > -Infinity &&
  [...world.open].some(
    (other) =>
      other.process === process &&
      other.isWorking &&
      other.holds.some(
        (hold) =>
          hold.key === key && isVoid(world, hold) && world.now < world.store.voidedAt(key) + hold.root.call.lease,
      ),
  );

/** A key that has room lets a waiter in: at once, within 1 s of an expiry, and within 3 s behind dead waiters. */
export function progress(world: World): Rule {
  const states = new Map(
    world.plan.keys.map((key) => [
      key,
      {
        wasFull: false,
        roomSince: 0,
        expiredAt: -Infinity,
        deadAt: -Infinity,
        lastSignAt: -Infinity,
        dead: new Set<Entry['process']>(),
      },
    ]),
  );

  const isDead = (entry: Entry): boolean =>
    entry.expiry > world.now && (entry.orphan || isAbsent(world, entry.process, UNDO_MS));

  function check(key: string): void {
    const { now } = world;
    const state = states.get(key)!;
    const waiters = world.waitersOn(key);
    if (waiters.length === 0) return;
    const holders = rightfulHolders(world, key);
    // A nested call that may or may not re-enter the key can be first in the queue too.
    const all = [...world.open].filter((call) => call.isWaiting && call.keys.includes(key));
    // So can a place that a request from long ago has taken, which stays until its turn comes or it drops out.
    const orphans = world.store.stored(key).waiters.filter(({ orphan, expiry }) => orphan && expiry > now);
    const processes = new Set(waiters.map(({ process }) => process));
    const isFull =
      [...all, ...orphans].some((waiter) => isOverfull([...holders, waiter])) ||
      [...processes].some((process) => isBehindForgotten(world, key, process));
    if (isFull || state.wasFull) state.roomSince = now;
    state.wasFull = isFull;

    const stored = world.store.stored(key);
    const admitted = stored.holders.filter((holder) => !holders.includes(holder));
    const dead = [...admitted, ...stored.waiters].filter(isDead);
    if (dead.length > 0) state.deadAt = now;
    // The store cannot tell a dead process's request that arrives late from a sign of life.
    for (const { process } of dead) state.lastSignAt = Math.max(state.lastSignAt, world.store.lateSignOf(process, key));
    // A process that has died only now, ahead of every live waiter, has been sending requests until now.
    const firstAlive = stored.waiters.findIndex((waiter) => waiter.expiry > now && !isDead(waiter));
    const ahead: Entry[] = [...admitted, ...stored.waiters.slice(0, Math.max(0, firstAlive))];
    if (dead.some((entry) => !state.dead.has(entry.process) && ahead.includes(entry))) state.lastSignAt = now;
    state.dead = new Set(dead.map(({ process }) => process));
    if (stored.holders.some(({ expiry }) => expiry <= now)) state.expiredAt = now;

    for (const call of waiters) {
      if (call.keys.length > 1 || call.cancelledAt < Infinity || !staysInLine(world, call)) continue;
      const from = Math.max(state.roomSince, call.askedAt, call.process.troubles.until, world.store.caughtUpAt);
      const isSmooth = state.expiredAt < from && world.troubledUntil + 2 * RECOVERY_MS < from;
      const atOnce = world.plan.pubSub === 'works' ? 10 + 4 * world.moment : 250;
      const afterFault = world.store.forgotAt >= call.askedAt ? LOST_PLACE_MS : RECOVERY_MS;
      const allowed = state.deadAt >= from ? DEAD_WAITERS_MS : isSmooth ? atOnce : afterFault;
      if (now - Math.max(from, state.lastSignAt) > allowed && !isOld(call)) {
        world.violation('progress', `${key} has had room for ${ms(now - from)}, and ${call.name} still waits.`);
      }
    }
  }

  return {
    started(call) {
      for (const key of call.keys) if (call.takes(key)) states.get(key)!.roomSince = world.now;
    },
    stepped() {
      if (!world.hasFirstRelease) world.plan.keys.forEach(check);
    },
  };
}

/** How many waits for `key` ended in an outage that outlasted their release. Their records stay until they drop out. */
const abandonedWaits = (world: World, key: string, process: SimulatedProcess): number =>
  world.calls.filter((call) => {
    if (call.process !== process || call.lock || !call.keys.includes(key) || world.open.has(call)) return false;
    const triedFor = Math.max(call.lease, RELEASE_RETRY_MS);
    return process.troubles.exceed(triedFor, 0, call.settledAt, call.settledAt + triedFor);
  }).length;

/**
 * A process ends a lease early by what the clocks may differ, and has then nothing to release. If that happened in an
 * outage, it cannot know that the store's clock was set back, and that the holder lasts so much longer.
 */
function isAsGoodAsOver({ now, store }: World, { expiry, term, since, process }: Holder): boolean {
  const unknown = process?.troubles.any(since) ? store.setBackBy : 0;
  return expiry - unknown - now < term * 0.02 + 3;
}

/** What a process has no use for, it gives back. By the time that a call resolves, Redis has its release. */
export function releases(world: World): Rule {
  /** By process and key: since when Redis has had more entries than there are calls. */
  let unused = new Map<string, number>();
  const looks = new Set<number>();
  let unusedBefore = new Map<string, number>();
  const violation = (text: string): void => world.violation('released', text);

  /** An idle process makes no steps, and the rules run only after one. */
  function lookAt(time: number): void {
    if (!looks.has(time)) world.after(time - world.now + 0.01, () => {});
    looks.add(time);
  }

  function checkUnused(key: string, process: SimulatedProcess, entries: Entry[]): void {
    const { now } = world;
    let users = 0;
    for (const call of world.open) if (call.process === process && call.keys.includes(key)) users++;
    if (entries.length <= users || process.plan.release || process.isGone || process.state === 'closed') return;
    if (process.troubles.until > now) return lookAt(process.troubles.until);
    const waiting = entries.filter((entry) => 'arrival' in entry).length;
    if (entries.length <= users + Math.min(waiting, abandonedWaits(world, key, process))) return;
    const name = `${process.name} ${key}`;
    const since = unusedBefore.get(name) ?? now;
    unused.set(name, since);
    const allowed = process.troubles.any(since - 15_000) ? UNDO_MS : 3 * world.moment;
    if (now - since > allowed)
      violation(`${process.name} has left ${entries.map(({ id }) => id).join(', ')} on ${key}.`);
    else lookAt(since + allowed);
  }

  return {
    stepped() {
      if (unused.size + unusedBefore.size > 0) [unusedBefore, unused] = [unused, new Map()];
      for (const key of world.plan.keys) {
        const { holders, waiters } = world.store.stored(key);
        if (holders.length + waiters.length === 0) continue;
        const entries = [
          ...holders.filter((holder) => !holder.kept && !isAsGoodAsOver(world, holder)),
          ...waiters,
        ].filter(({ expiry, orphan }) => expiry > world.now && !orphan);
        for (const process of new Set(entries.map((entry) => entry.process!))) {
          checkUnused(
            key,
            process,
            entries.filter((entry) => entry.process === process),
          );
        }
      }
    },
    settled(call) {
      const { process, endedAt } = call;
      const wasSilent =
        (world.now - endedAt) * process.plan.clockRate >= RELEASE_PATIENCE_MS - 1 && process.troubles.any(endedAt);
      if (wasSilent || process.plan.release || isPastClose(world, process)) return;
      for (const hold of call.holds) {
        const { key, fence, parent, family } = hold;
        // The method's own error hides a loss, after which nobody waits for the release.
        if (call.thrown && mayLose(world, hold, 'expired')) continue;
        const isWanted = [...world.open].some((other) => other.process === process && other.keys.includes(key));
        const left = holdersOf(world, key).find(
          (holder) => holder.process === process && holder.fence === fence && !holder.kept && !holder.orphan,
        );
        // Of the calls that share a hold, the one that ends last waits for its release.
        const isLast = family.every((other) => other.call.endedAt <= endedAt);
        if (left && (!parent || call.isKeeper) && isLast && !isWanted && call.outcome === 'done') {
          violation(`${call.name} has resolved, and Redis still has ${left.id} on ${key}.`);
        }
      }
    },
    closed(process) {
      if (process.troubles.until > -Infinity) return;
      for (const key of world.plan.keys) {
        const left = holdersOf(world, key).filter((holder) => holder.process === process && !holder.kept);
        const aborted = world.calls.filter(
          (call) => call.process === process && call.lock && call.keys.includes(key) && call.outcome !== 'done',
        );
        if (left.length > aborted.length && !isPastClose(world, process)) {
          violation(`${process.name} has closed, and has left ${key} taken.`);
        }
        const isWaiting = world.server
          .stored(key)
          .waiters.some((waiter) => waiter.process === process && waiter.expiry > world.now);
        if (isWaiting) violation(`${process.name} has closed, and still waits for ${key}.`);
      }
    },
  };
}

/** The holders that outlast `drainTimeout` are left to expire. */
function isPastClose(world: World, process: SimulatedProcess): boolean {
  const cutOff = process.closingSince + world.plan.drainTimeout * 0.99 - 1;
  return (
    world.now >= cutOff && world.calls.some((call) => call.process === process && call.lock && call.settledAt >= cutOff)
  );
}
