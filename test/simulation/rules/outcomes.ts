import { marker } from '../markers.js';
import type { Call, Hold } from '../workload/call.js';
import type { LockLostError } from '../../../libs/redis-lock/src/index.js';
import type { SimulatedProcess } from '../world/process.js';
import type { World } from '../world/world.js';
import { holdersOf, isOld, isOverfull, isVoid, ms, type Rule } from './rule.js';

/** The longest pause before a failed request is sent again. */
const RETRY_MS = 400;
/** No call ends later than this after its `wait`. */
const OVERRUN_MS = 1000;

const TAKEN_AGAIN = marker('a call that lost a key while it waited for another, and then started');
const FOUR_KEYS_LATE = marker('a call with four keys that ends in its overtime');
const VETERAN = marker('a start in a process that has been through 40 faults');

/** Whether the process's `drainTimeout` has run out. */
const isPastDrain = (world: World, { process }: Call): boolean =>
  (world.now - process.closingSince) * process.plan.clockRate >= world.plan.drainTimeout - 1;

const hasWaited = (world: World, { process, askedAt, wait }: Call): boolean =>
  (world.now - askedAt) * process.plan.clockRate >= wait - 1;

/** Whether the hold may be lost by now, for this reason. An outage shorter than half the lease costs no lock. */
export function mayLose(world: World, hold: Hold, reason: LockLostError['reason']): boolean {
  const { call } = hold.root;
  const { process, lease, askedAt, startedAt, keys, plan } = call;
  if (reason === 'shutdown') return isPastDrain(world, call);
  if (reason === 'max-hold')
    return (world.now - startedAt) * process.plan.clockRate >= (plan.terms.maxHold ?? Infinity) - 0.01;
  if (reason === 'released') return false;
  if (isVoid(world, hold) || reason === 'forced') return isVoid(world, hold);
  const from = (keys.length > 1 || plan.once ? askedAt : startedAt) - lease;
  return process.troubles.exceed(lease / 2, Math.min(RETRY_MS, lease / 10), from, world.now, lease);
}

/** Before its method starts a call has nothing to lose, unless it is to re-enter a hold of its chain. */
function mayEndLost(world: World, call: Call): boolean {
  const { key, reason } = call.error as LockLostError;
  const holds = call.lock ? call.holds : call.keys.flatMap((each) => call.outerHolds(each));
  return holds.some((hold) => hold.key === key && mayLose(world, hold, reason));
}

function mayBeUnavailable(world: World, call: Call): boolean {
  const { process, askedAt, wait, lease } = call;
  const { message } = call.error as Error;
  if (message.includes('closing')) return askedAt >= process.closingSince || isPastDrain(world, call);
  if (message.includes('"lease"')) return process.troubles.exceed(lease / 2, 0, askedAt - lease, world.now);
  if (message.includes('refuses WAIT')) return false;
  // A detach has a patience of its own.
  if (call.lock) return process.troubles.any(askedAt);
  // Closing cuts every wait short.
  if (isPastDrain(world, call)) return process.troubles.any(world.now - 1000);
  return hasWaited(world, call) && process.troubles.any(Math.max(askedAt, askedAt + wait * 0.99 - 1000));
}

/** Whether a request for `key` that does not queue could be turned away now. */
function isTaken(world: World, call: Call, key: string): boolean {
  const isFull = isOverfull([...holdersOf(world, key), call]);
  if (isFull || world.store.stored(key).waiters.some(({ expiry }) => expiry > world.now)) return true;
  // One batch can hold another call's request, this one, and the other's release.
  return [...world.open].some((other) => other !== call && other.process === call.process && other.keys.includes(key));
}

/** Whether a key that the call's process has got since it asked has expired. */
const hasExpiredKey = (world: World, call: Call): boolean =>
  call.keys.some((key) =>
    world.store
      .stored(key)
      .holders.some(
        ({ process, since, expiry }) => process === call.process && since > call.askedAt && expiry <= world.now,
      ),
  );

/** No call is busy, unavailable, lost or cancelled without a cause, or before its time. */
export function causes(world: World): Rule {
  const metTakenKey = new WeakSet<Call>();
  const hadKeyExpire = new WeakSet<Call>();

  // The event names no call, so any of the process's calls that have started on the key will do.
  world.listen<{ key: string }>('lost', ({ key }) => {
    const process = world.running!;
    // Jobs, rates and partitions have keys and rules of their own.
    if (!world.plan.keys.includes(key)) return;
    const hasStarted = (sender: SimulatedProcess): boolean =>
      world.calls.some((call) => call.lock && call.process === sender && call.keys.includes(key));
    if (process.plan.release || [process, ...world.probedInStep].some(hasStarted)) return;
    world.violation('causes', `${process.name} reports the loss of ${key}, under which no method has started.`);
  });

  function hasCause(call: Call): boolean {
    switch (call.outcome!) {
      case 'done':
      case 'cancelled':
        return true;
      case 'busy':
        return hasWaited(world, call) && (metTakenKey.has(call) || call.process.troubles.any(call.askedAt));
      case 'unavailable':
        return mayBeUnavailable(world, call);
      case 'lost':
        return mayEndLost(world, call);
      default:
        return false;
    }
  }

  /** The calls that met this one on a key, those that met them, and so on. */
  function rivalsOf(call: Call): Set<Call> {
    const end = ({ settledAt, plan }: Call): number =>
      plan.ttls ? Infinity : settledAt + (plan.terms.minHold ?? 0) * 1.01 + world.moment;
    const rivals = new Set([call]);
    for (const rival of rivals) {
      for (const other of world.calls) {
        const overlaps = other.askedAt <= end(rival) && rival.askedAt <= end(other);
        if (overlaps && other.keys.some((key) => rival.keys.includes(key))) rivals.add(other);
      }
    }
    return rivals;
  }

  return {
    stepped() {
      for (const call of world.open) {
        if (!call.isWaiting) continue;
        if (call.keys.length > 1 && hasExpiredKey(world, call)) hadKeyExpire.add(call);
        if (metTakenKey.has(call)) continue;
        if (call.keys.some((key) => isTaken(world, call, key))) metTakenKey.add(call);
      }
    },
    started(call) {
      if (hadKeyExpire.has(call)) world.reach(TAKEN_AGAIN);
      if (call.cancelledAt < world.now) world.violation('causes', `${call.name} starts after it was cancelled.`);
    },
    settled(call) {
      if (isOld(call) || call.isKeeper) return;
      // A nested call is turned away within its own tick.
      if (!call.isPlain && call.outer) metTakenKey.add(call);
      if (!hasCause(call) && !world.rules.some((rule) => rule.explains?.(call)))
        world.violation(
          'causes',
          `Nothing explains that ${call.name} is ${call.outcome}${call.lock ? '' : ' before its start'}: ${String(call.error)}`,
        );
      const { signal, holds, outcome, plan } = call;
      const isAlone =
        holds.every(({ family }) => family.length === 1) &&
        !plan.nested &&
        !plan.by &&
        !call.thrown &&
        plan.onUnavailable !== 'run';
      if (outcome === 'done' && isAlone && signal?.aborted) {
        world.violation('causes', `${call.name} has ended well, and its signal has aborted.`);
      }
    },
    rested() {
      const firstTrouble = Math.min(
        ...world.processes.flatMap(({ troubles, closingSince }) => [
          closingSince,
          troubles.within(0, Infinity).at(0)?.from ?? Infinity,
        ]),
      );
      for (const call of world.calls) {
        if (call.outcome !== 'busy' || call.keys.length === 1 || call.settledAt > firstTrouble || world.hasFirstRelease)
          continue;
        if ([...rivalsOf(call)].every(({ outcome, wait }) => outcome === 'busy' && wait === 0)) {
          world.violation('causes', `${call.name} raced for free keys, and nobody won.`);
        }
      }
    },
  };
}

/** Every wait, every release and every shutdown ends in time. A process's freezes do not count. */
export function timeliness(world: World): Rule {
  function bound(call: Call, what: string, most: number): void {
    const took = call.process.awake - call.awakeAt;
    if (took > most / call.process.plan.clockRate + world.moment && !isOld(call)) {
      world.violation('in time', `${call.name} took ${ms(took)} to ${what}, and ${ms(most)} are allowed.`);
    }
  }

  const isSlowed = ({ process, askedAt }: Call): boolean => process.troubles.any(askedAt - world.moment);

  function checkWait(call: Call, what: string): void {
    // A call that has a part of its keys waits a moment for a rival to give back the rest.
    bound(call, what, call.wait + (isSlowed(call) || call.keys.length > 1 ? OVERRUN_MS : 2 * world.moment));
    if (call.keys.length === 4 && world.now > call.askedAt + call.wait + 500) world.reach(FOUR_KEYS_LATE);
  }

  /** Free keys cost one round trip, however many they are. */
  function checkRoundTrips(call: Call): void {
    const { plan, calls, now, troubledUntil } = world;
    const isWarm = call.askedAt > call.process.bootedAt + 100 && plan.replicas === 0 && troubledUntil === -Infinity;
    if (!isWarm || now - call.askedAt <= 3 * plan.latency + 0.05 || isOld(call)) return;
    // With `once` it reads the result too. And a wait that ends before the answer is followed by a try.
    if (call.plan.once || (call.wait > 0 && call.wait < world.moment)) return;
    // Closing can end a wait without a limit before the answer too.
    if (call.wait === Infinity && isPastDrain(world, call)) return;
    const isRival = (other: Call): boolean =>
      other !== call &&
      other.keys.some((key) => call.keys.includes(key)) &&
      (other.plan.ttls !== undefined || other.settledAt + (other.plan.terms.minHold ?? 0) * 1.01 + 100 > call.askedAt);
    if (!calls.some(isRival)) world.violation('in time', `${call.name} took more than one round trip for free keys.`);
  }

  return {
    started(call) {
      checkWait(call, 'start');
      checkRoundTrips(call);
      if (call.process.troubles.count >= 40) world.reach(VETERAN);
    },
    settled(call) {
      if (call.lock) return bound(call, 'return after its work', isSlowed(call) ? (call.plan.ttls ? 2000 : 1000) : 0);
      checkWait(call, 'be turned away');
      if (call.cancelledAt < Infinity && !isSlowed(call) && world.now > call.cancelledAt + 2 * world.moment) {
        world.violation('in time', `${call.name} went on waiting after it was cancelled.`);
      }
    },
    closed(process) {
      const { closingSince, troubles } = process;
      if (troubles.any(closingSince - 1000) || process.plan.release) return;
      const ends = world.calls.filter((call) => call.process === process).map(({ settledAt }) => settledAt);
      ends.push(...world.rules.map((rule) => rule.keepsOpenUntil?.(process) ?? -Infinity));
      const due = Math.min(closingSince + world.plan.drainTimeout * 1.01, Math.max(closingSince, ...ends));
      if (world.now > due + 3 * world.moment)
        world.violation('in time', `${process.name} closed ${ms(world.now - due)} late.`);
    },
  };
}
