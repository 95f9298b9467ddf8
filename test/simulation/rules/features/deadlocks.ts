import { ERRAND_KEYS } from '../../errands/errand.js';
import { marker } from '../../markers.js';
import { Call, chainOf, type Hold } from '../../workload/call.js';
import type { World } from '../../world/world.js';
import { backersOf, holdersOf, mayKeepAfterStoredResult, type Rule } from '../rule.js';

const FOUND_WITHIN_MS = 3000;
/** A wait is shown after a second, on a clock that may be 1% fast. */
const SHOWN_AFTER_MS = 990;
/** How old the readings behind a report may be, without faults and with them. */
const [STALE_MS, STALE_AFTER_FAULTS_MS] = [800, 30_000];

const ENDED = marker('a deadlock in which one wait is ended');
const THROUGH_A_SCOPE = marker('a deadlock through a scope');

/** Every lasting cycle of waits is reported, and nothing else is. */
export function deadlocks(world: World): Rule {
  const reportedAt = new Map<string, number>();
  const violation = (text: string): void => world.violation('deadlocks', text);

  /** Follows the waits from an exclusive holder of `first`, and gives all on the way if they lead back to it. */
  function cycleFrom(first: string, waits: Call[], key: string = first, path: Call[] = []): Call[] | undefined {
    const hold = world
      .holdsOn(key)
      .find(
        (each) => (!each.parent || each.call.isKeeper) && each.call.limit === 1 && backersOf(world, each).length > 0,
      );
    // A hold that its `maxHold` ends is no longer renewed, so its key comes free.
    if (
      hold?.root.call.plan.terms.maxHold !== undefined &&
      hold.root.call.startedAt + hold.root.call.plan.terms.maxHold * 0.99 < world.now
    )
      return undefined;
    // A renewal need not move the expiry of a token's key, so the library cannot see that its holder is alive.
    if (hold?.root.call.plan.by === 'withToken') return undefined;
    if (!hold || path.includes(hold.call) || hold.call.process.state !== 'running') return undefined;
    for (const wait of waits.filter((call) => call.isUnder(hold.call))) {
      const longer = [...path, hold.call, wait];
      const cycle = wait.keys[0] === first ? longer : cycleFrom(first, waits, wait.keys[0], longer);
      if (cycle) return cycle;
    }
    return undefined;
  }

  /** Whether a `withToken` has lately shown a wait. It may be in a larger cycle, which hides those that share its keys. */
  const mayBeHidden = (): boolean =>
    world.calls.some((call) => {
      const waitedUntil = Math.min(call.startedAt, call.settledAt, world.now);
      const wasShown = waitedUntil > call.askedAt + SHOWN_AFTER_MS && waitedUntil > world.now - FOUND_WITHIN_MS;
      return wasShown && chainOf(call.outer).some((frame) => frame instanceof Call && frame.plan.by === 'withToken');
    });

  world.listen<{ keys: string[] }>('deadlock', ({ keys }) => {
    const { now, calls } = world;
    world.history.tell(world.running!.name, `reports a deadlock of ${keys.join(' and ')}`);
    // An errand judges the reports about its own keys.
    if (keys.every((key) => key.startsWith(ERRAND_KEYS))) return;
    const since = now - (world.troubledUntil > now - STALE_AFTER_FAULTS_MS ? STALE_AFTER_FAULTS_MS : STALE_MS);
    const waits = calls.filter((call) => Math.min(call.startedAt, call.settledAt) > since);
    /** The recent calls, outside the chain of `wait`, that share a hold which it re-enters. One may have the turn that it waits for. */
    const rivalsForTurn = (wait: Call): Call[] =>
      wait.keys
        .flatMap((key) => wait.outerHolds(key).flatMap(({ family }) => family.map(({ call }) => call)))
        .filter((call) => call.endedAt > since && !wait.isUnder(call));
    /** Whether a call under `holder` waits for a key of the cycle, or for the turn of a call that does. */
    function isBlocked(holder: Call, seen: Set<Call> = new Set()): boolean {
      if (seen.has(holder)) return false;
      seen.add(holder);
      // A call with several keys holds some while it waits for the next.
      const ownWaits = waits.filter((wait) => wait.isUnder(holder) && (wait !== holder || wait.keys.length > 1));
      return ownWaits.some(
        (wait) =>
          wait.keys.some((key) => keys.includes(key)) || rivalsForTurn(wait).some((rival) => isBlocked(rival, seen)),
      );
    }
    const mayEnd = ({ root, family }: Hold): boolean =>
      root.call.startedAt < since && !family.some(({ call }) => isBlocked(call)) && backersOf(world, root).length > 0;
    for (const key of keys) {
      reportedAt.set(key, now);
      const hasBlockedHolder = calls.some((call) => call.keys.includes(key) && isBlocked(call));
      // A scope of format 2 may keep a key after a stored result. No call stands for that hold, so the rule cannot see its waits.
      const isKeptUnseen = holdersOf(world, key).some(({ process }) => mayKeepAfterStoredResult(world, process, key));
      if (!hasBlockedHolder && !isKeptUnseen) violation(`No holder of ${key} waits.`);
      const holds = world.holdsOn(key);
      if (holds.some(({ call }) => call.isKeeper)) world.reach(THROUGH_A_SCOPE);
      const free = holds.find(mayEnd);
      if (free) violation(`${free.call.name} holds ${key}, waits for none of the cycle, and could make room.`);
    }
  });

  return {
    explains(call) {
      const isEnded = call.outcome === 'busy' && (call.error as { deadlock?: unknown }).deadlock !== undefined;
      if (isEnded) world.reach(ENDED);
      return isEnded && world.plan.onDeadlock === 'fail';
    },
    stepped() {
      if (world.hasFirstRelease || world.now < Math.max(world.troubledUntil, world.store.caughtUpAt) + FOUND_WITHIN_MS)
        return;
      const isLong = (call: Call): boolean =>
        call.outer !== undefined && call.isWaiting && call.askedAt + FOUND_WITHIN_MS < world.now && call.isPlain;
      const waits = [...world.open].filter(isLong);
      for (const wait of waits) {
        const cycle = cycleFrom(wait.keys[0], waits);
        const formedAt = Math.max(...(cycle ?? []).map((call) => (call.isWorking ? call.startedAt : 0)));
        if (!cycle || formedAt + FOUND_WITHIN_MS > world.now) continue;
        if (!cycle.some(({ keys }) => keys.some((key) => reportedAt.get(key)! > formedAt)) && !mayBeHidden()) {
          violation(`${cycle.map(({ name }) => name).join(', ')} wait in a cycle, which nobody has reported.`);
        }
      }
    },
  };
}
