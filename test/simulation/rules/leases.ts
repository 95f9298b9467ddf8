import type { Call, Hold } from '../workload/call.js';
import type { World } from '../world/world.js';
import { backersOf, holdersOf, isVoid, mayKeepAfterStoredResult, ms, type Rule } from './rule.js';

/** How long a turn lasts that its waiter has yet to confirm. */
const TURN_MS = 2000;

/** A method starts with its whole lease set in Redis and half of it left. No lease is longer than was asked. */
export function wholeLease(world: World): Rule {
  /** By process and key, the longest of each that a call has asked for. */
  const askedFor = new Map<string, { lease: number; minHold: number }>();

  function check(hold: Hold): void {
    const { call, key } = hold;
    const backers = backersOf(world, hold);
    if (hold.parent || backers.length === 0 || call.process.plan.release === 1) return;
    // The call may have re-entered such a key, which has the lease of the call that took it.
    if (call.outer && mayKeepAfterStoredResult(world, call.process, key)) return;
    const term = Math.max(...backers.map((holder) => holder.term));
    const left = Math.max(...backers.map((holder) => holder.expiry)) - world.now;
    const isTooLong = backers.every(
      (holder) => holder.term > Math.max(call.lease, TURN_MS) + 3 + world.store.setBackBy,
    );
    if (term < call.lease - 1 || isTooLong || left < call.lease / 2) {
      const state = `a term of ${ms(term)} on ${key}, with ${ms(left)} left`;
      world.violation('whole lease', `${call.name} has a lease of ${call.lease}, and starts with ${state}.`);
    }
  }

  return {
    asked({ process, keys, plan: { terms } }) {
      for (const key of keys) {
        const { lease = 0, minHold = 0 } = askedFor.get(`${process.name} ${key}`) ?? {};
        askedFor.set(`${process.name} ${key}`, {
          lease: Math.max(lease, terms.lease),
          minHold: Math.max(minHold, terms.minHold ?? 0),
        });
      }
    },
    started: (call) => call.holds.forEach(check),
    stored(key) {
      for (const { id, process, expiry, kept, orphan } of holdersOf(world, key)) {
        const asked = askedFor.get(`${process?.name} ${key}`);
        const longest =
          (kept ? (asked?.minHold ?? 0) : Math.max(asked?.lease ?? 0, TURN_MS)) + 3 + world.store.setBackBy;
        if (expiry - world.now > longest && !orphan && process) {
          world.violation('whole lease', `${id} has ${key} for ${ms(expiry - world.now)}, which nobody asked for.`);
        }
      }
    },
  };
}

/** A key stays taken for `minHold`, and is neither held nor renewed beyond `maxHold`. */
export function holdTimes(world: World): Rule {
  const keptBy = new Map<string, Call>();
  const overdue = new WeakSet<Call>();
  const violation = (text: string): void => world.violation('hold times', text);

  function checkMaxHold(call: Call): void {
    const { maxHold = Infinity } = call.plan.terms;
    const stopAt = call.startedAt + maxHold / call.process.plan.clockRate;
    if (world.now < stopAt + 0.01 || call.holds.some(({ parent }) => parent)) return;
    if (!overdue.has(call) && world.now > stopAt + 2 && !call.process.isFrozen && call.signal?.aborted === false) {
      violation(`The signal of ${call.name} has not aborted at its maxHold.`);
    }
    if (!overdue.has(call) && call.plan.watch === 'assert') {
      if (!world.lossOf(call)) violation(`${call.name} passes assertHeld() after its maxHold.`);
      overdue.add(call);
    }
    if (call.limit > 1 || call.process.troubles.any(call.startedAt - call.lease)) return;
    const isRenewed = call.holds.some((hold) =>
      backersOf(world, hold).some(
        ({ fence, expiry }) =>
          fence === hold.fence && expiry > stopAt + call.lease + world.moment + world.store.setBackBy,
      ),
    );
    if (isRenewed) violation(`${call.name} is renewed after its maxHold.`);
  }

  return {
    started(call) {
      for (const hold of call.holds) {
        const keeper = keptBy.get(hold.key);
        if (!keeper || hold.parent || keeper.holds.some((kept) => isVoid(world, kept))) continue;
        // It counts from the grant, which a call with `once` has a round trip before it starts.
        const keptUntil =
          keeper.startedAt + keeper.plan.terms.minHold! * 0.99 - 2 - (keeper.plan.once ? world.moment : 0);
        const isExcused = keeper.process.troubles.any(keeper.askedAt) || keeper.process.closingSince < keeper.settledAt;
        if (world.now < keptUntil && !isExcused && world.store.forgotAt < keeper.askedAt) {
          violation(`${call.name} starts ${ms(keptUntil - world.now)} before the minHold of ${keeper.name} is over.`);
        }
      }
      // Once a hold is detached, its token decides.
      if (!call.plan.terms.minHold || call.limit > 1 || call.plan.by === 'detach') return;
      if (call.isPlain) keptBy.set(call.keys[0], call);
    },
    stepped() {
      for (const call of world.open) if (call.isWorking && call.plan.terms.maxHold) checkMaxHold(call);
    },
  };
}
