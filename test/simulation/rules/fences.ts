import { marker } from '../markers.js';
import type { Hold } from '../workload/call.js';
import type { World } from '../world/world.js';
import { backersOf, isOld, isVoid, type Rule } from './rule.js';

const ABOVE_THE_CLOCK = marker('a grant while the clock is behind where it has been');

/** Each exclusive holder has a higher fence than all before it, and one that Redis cannot give out again. */
export function fences(world: World): Rule {
  const { store, plan } = world;
  const setBackFrom = plan.marksAhead > 0 ? store.fenceAt(plan.marksAhead) : 0;
  const highest = new Map<string, Hold>();

  /** With the clock set back, a fence rests on the mark, which lost data or a pass that went unreported leaves too low. */
  const mayFallBelow = ({ call }: Hold): boolean =>
    store.setBackBy > 0 &&
    (store.forgotAt >= call.askedAt || call.process.troubles.any(call.startedAt) || call.process.state !== 'running');

  function check(hold: Hold): void {
    const { call, key, fence, parent } = hold;
    const violation = (why: string): void => world.violation('fences', `The fence of ${call.name} on ${key} ${why}.`);
    if (!Number.isSafeInteger(fence)) return violation('is not a safe integer');
    if (parent) return;
    // A call that only tries once keeps its own grant, if its scope got the key while the try was on its way.
    // A scope's hold gets its number as it begins, so the numbers give that order even within one microsecond.
    // In the second release, a call can do so after a wait too.
    const mustReenter = (outer: Hold): boolean =>
      outer.call.isWorking && ((call.wait > 0 && !isOld(call)) || outer.call.number < call.number);
    if (call.outerHolds(key).some(mustReenter)) return violation("is not its caller's");
    if (call.inherits) return fence === call.inherits ? undefined : violation("is not its token's");
    // The rule `loans` checks the others that come from a token.
    if (call.limit !== 1 || call.isFromToken) return;

    const backer = backersOf(world, hold).at(0);
    // A handle's other fences are read from the store, which after a loss may have another call of the process there.
    const isReadFromStore = call.fenceOf !== undefined && key !== call.keys[0];
    if (isVoid(world, hold) && (isReadFromStore || backer?.fence !== fence)) return;
    if (fence <= setBackFrom) return violation('is not above those from before the clock was set back');
    const before = highest.get(key);
    if (before && fence <= before.fence && !mayFallBelow(before))
      return violation(`is not above that of ${before.call.name}`);
    highest.set(key, hold);
    if (world.now < store.caughtUpAt) world.reach(ABOVE_THE_CLOCK);
    if (store.setBackBy > 0) return;

    // If the process died now, the next fence would come from the mark, or from the clock as the lease ends.
    const nextFence = Math.max(store.stored(key).mark + 1, store.fenceAt(backer?.expiry ?? world.now));
    if (fence >= nextFence) violation('is so high that Redis could give it out again');
  }

  return { started: (call) => call.holds.forEach(check) };
}
