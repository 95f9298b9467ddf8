import { marker } from '../markers.js';
import type { Holder, StoredLock, Waiter } from '../world/store.js';
import type { Call } from '../workload/call.js';
import { scopesOf } from '../workload/features/scopes.js';
import type { World } from '../world/world.js';
import { backersOf, holdersOf, isOld, ms, type Rule, soleBackerOf, staysInLine } from './rule.js';

/** A waiting process asks this often, and so may take this long to notice that an outage is over. */
const BEAT_MS = 700;
/** For how long a process may pass a key among its own callers while others wait. */
const TURN_MS = 5;

const LONG_QUEUE = marker('a queue of 30 in the store');

const isFair = (call: Call): boolean => call.plan.kind.fair === true;

/** Who comes first is served first: in Redis's queue, among `fair` callers, and among like callers of one process. */
export function order(world: World): Rule {
  /** Only a call that is served in the end, or waits to the end, shows that it was still in line. */
  const overtaken = new Map<Call, { by: Call; why: string }>();
  /** By id, all that have had a place in Redis, and so may come back to it. */
  const placed = new Map<string, Waiter>();
  const firstUse = new WeakMap<Holder, number>();
  const violation = (text: string): void => world.violation('order', text);

  /** Whether a fault may have cost `call` its place, or its turn at `grantedAt`. */
  function isExcused({ process: { troubles }, askedAt, lease }: Call, grantedAt: number): boolean {
    return (
      troubles.any(askedAt - BEAT_MS, askedAt + 3 * world.moment) ||
      troubles.any(grantedAt - 2 * BEAT_MS, grantedAt) ||
      troubles.exceed(lease / 2, BEAT_MS, askedAt, grantedAt) ||
      world.store.forgotAt >= askedAt
    );
  }

  /** Such a call has no place of its own in the queue for as long as the earlier call of its scope waits. */
  function waitsBehindSibling(call: Call): boolean {
    const scopes = scopesOf(call).filter(({ endedAt }) => endedAt >= call.askedAt);
    const isAhead = (other: Call): boolean =>
      other.number < call.number &&
      other.wait > 0 &&
      other.keys.includes(call.keys[0]) &&
      Math.min(other.startedAt, other.settledAt) >= call.askedAt &&
      scopesOf(other).some((scope) => scopes.includes(scope));
    return call.limit > 1 && scopes.length > 0 && world.calls.some(isAhead);
  }

  function whyFirst(first: Call, second: Call, grantedAt: number): string | undefined {
    if (!first.isPlain || first.number > second.number || first.wait === 0) return undefined;
    if (isOld(first) || !staysInLine(world, first)) return undefined;
    // A call with `once` reads its result first, and so arrives in the queue a round trip later.
    const isNeighbour = first.process === second.process && !first.plan.once;
    if (isNeighbour && first.limit === 1 && second.limit === 1 && first.lease === second.lease) {
      if (!isFair(first) && !isFair(second) && !isExcused(first, grantedAt)) return 'it came first in their process';
    }
    if (!isFair(first) || !(isFair(second) || second.isShared) || isExcused(first, grantedAt)) return undefined;
    if (waitsBehindSibling(first)) return undefined;
    if (!isNeighbour && first.askedAt + 3 * world.moment > second.askedAt) return undefined;
    // Those that may hold together are granted in order, but their grants can arrive in any.
    const mayHaveGrant = holdersOf(world, first.keys[0]).some(({ process }) => process === first.process);
    return first.limit === 1 || second.limit === 1 || !mayHaveGrant ? 'it is fair, and came first' : undefined;
  }

  function checkTurn(call: Call): void {
    const backer = soleBackerOf(world, call.holds[0]);
    // A call with `once` starts a round trip after it has got the key.
    if (!backer || call.plan.once) return;
    if (!firstUse.has(backer)) firstUse.set(backer, world.now);
    const turn = world.now - firstUse.get(backer)!;
    const others = world.store.stored(call.keys[0]).waiters.filter(({ process }) => process !== call.process);
    if (turn > TURN_MS * 1.02 && !isFair(call) && others.length > 0 && !call.process.troubles.any(world.now - turn)) {
      violation(`${call.name} gets a key that its process has had for ${ms(turn)}, while others wait.`);
    }
  }

  function checkPlace(waiter: Waiter): void {
    const earlier = placed.get(waiter.id);
    placed.set(waiter.id, waiter);
    if (!earlier || waiter.arrival <= earlier.arrival || waiter.isStray || world.hasFirstRelease) return;
    // It must have heard of its place, and have come back within half of the shortest lease that it can have.
    const { troubles } = waiter.process!;
    const lease = Math.min(...world.calls.map((call) => (call.process === waiter.process ? call.lease : Infinity)));
    const mayNotKnow =
      troubles.any(earlier.since, earlier.since + world.moment) || world.store.forgotAt >= earlier.since;
    if (!mayNotKnow && !troubles.exceed(lease / 2, BEAT_MS, earlier.since, world.now))
      violation(`${waiter.id} has lost its place.`);
  }

  function report(call: Call): void {
    const { by, why } = overtaken.get(call) ?? {};
    // A call in a scope leaves the line if the scope gets the key meanwhile.
    if (by && call.isPlain) violation(`${by.name} started before ${call.name}, though ${why}.`);
  }

  /** Such a holder has a new fence, and yet has only taken the place of a token's hold. */
  const takesOverLapsedLoan = (key: string, { process }: Holder, before: StoredLock, after: StoredLock): boolean =>
    before.holders.some((holder) => holder.secret && holder.expiry > world.now && !after.holders.includes(holder)) &&
    world.calls.some((call) => call.isFromToken && call.process === process && call.keys.includes(key) && !call.lock);

  return {
    started(call) {
      report(call);
      const backers = call.isPlain ? backersOf(world, call.holds[0]) : [];
      if (backers.length === 0 || world.hasFirstRelease) return;
      const [key] = call.keys;
      checkTurn(call);
      // An older permit of the same process can also match. The call's own grant has the highest fence.
      const grant = backers.reduce((best, each) => (each.fence > best.fence ? each : best));
      for (const waiter of world.waitersOn(key)) {
        const why = whyFirst(waiter, call, grant.since);
        if (why && !overtaken.has(waiter)) overtaken.set(waiter, { by: call, why });
      }
      const writer = world.server
        .stored(key)
        .waiters.find(({ limit, since, expiry }) => limit === 1 && since < call.askedAt && expiry > world.now);
      if (call.isShared && writer && world.store.forgotAt < writer.since) {
        violation(`${call.name} is shared, and has overtaken ${writer.id}, which is exclusive.`);
      }
    },
    settled(call) {
      const wasInLine =
        call.askedAt + call.wait * 0.99 - world.moment > (overtaken.get(call)?.by.startedAt ?? Infinity);
      if (call.outcome === 'busy' && wasInLine) report(call);
    },
    stored(key, before, after, sender) {
      if (after.waiters.length >= 30) world.reach(LONG_QUEUE);
      for (const waiter of after.waiters) checkPlace(waiter);
      for (const holder of after.holders) {
        // A holder that is kept, detached or resumed has only changed its id. One that had expired gets its place back.
        const isNewcomer =
          !holder.kept &&
          !takesOverLapsedLoan(key, holder, before, after) &&
          !placed.has(holder.id) &&
          !before.holders.some(({ id, fence }) => id === holder.id || fence === holder.fence);
        const place = isNewcomer ? Infinity : before.waiters.findIndex(({ id }) => id === holder.id);
        const passed = before.waiters
          .slice(0, Math.max(0, place))
          .find((waiter) => after.waiters.includes(waiter) && waiter.expiry > world.now);
        if (passed && sender)
          violation(`Redis gave ${key} to ${holder.id}, though ${passed.id} is ahead in its queue.`);
      }
    },
  };
}
