import { marker } from '../../markers.js';
import { codeOf } from '../../workload/caller.js';
import { JOB_CALLED, JOB_SETTLED, JOB_STARTS, type JobCall } from '../../workload/features/schedules.js';
import type { World } from '../../world/world.js';
import { isHeld, ms, type Rule } from '../rule.js';

const LATE_RUN = marker('a scheduled job that runs late, after an outage');
const LATE_SKIP = marker('a call of a job that is skipped after its window has ended');

/** A window has one run at most, runs do not overlap, and no tick is lost without a cause. */
export function schedules(world: World): Rule {
  const calls: JobCall[] = [];
  const violation = (text: string): void => world.violation('schedules', text);

  world.on(JOB_CALLED, (call) => calls.push(call));

  world.on(JOB_STARTS, (call) => {
    const { key, window, lease } = call.job;
    if (world.now - call.madeAt > 300) world.reach(LATE_RUN);
    for (const other of calls) {
      if (other === call || other.job !== call.job || !other.hasRun) continue;
      if (world.store.voidedAt(key) >= Math.min(other.madeAt, call.madeAt) - lease) continue;
      // A process measures its call's age, which is at most half a window and a second, on a clock that is off by 1%.
      const apart = Math.abs(call.madeAt - other.madeAt);
      if (apart < window - 0.01 * (window + 2000))
        violation(`${other.name} and ${call.name}, ${ms(apart)} apart, ran.`);
      if (other.lock && isHeld(world, other.process, other.lock)) violation(`${call.name} overlaps ${other.name}.`);
    }
  });

  world.on(JOB_SETTLED, (call) => {
    const { name, process, madeAt, error, job } = call;
    if (call.hasRun) return;
    if (error === undefined && world.now > madeAt + job.window) world.reach(LATE_SKIP);
    if (error === undefined) return;
    // A scope that has lost a key starts nothing.
    if (codeOf(error) === 'LOCK_LOST' && call.isNested) return;
    if (codeOf(error) !== 'LOCK_UNAVAILABLE') return violation(`${name} has failed with ${(error as Error).message}`);
    if (process.closingSince <= world.now) return;
    const hasWaited = (world.now - madeAt) * process.plan.clockRate >= job.window / 2 - 1;
    const mayGiveUp = (error as Error).message.includes('"lease"')
      ? process.troubles.exceed(job.lease / 2, 0, madeAt - job.lease, world.now)
      : hasWaited && process.troubles.any(world.now - 1000);
    if (!mayGiveUp) violation(`${name} has given up after ${ms(world.now - madeAt)}, without an outage that long.`);
  });

  /** Whether a call of another tick can have kept `call` from running: by its run, its lock or its record. */
  function isInTheWay(other: JobCall, call: JobCall): boolean {
    const { window, lease } = other.job;
    if (other.madeAt > call.settledAt) return false;
    if (Math.abs(other.madeAt - call.madeAt) < window * 1.02 + world.moment) return true;
    // A run that outlasts its app's `drainTimeout` leaves its lock to expire.
    const wasCutOff = other.settledAt >= other.process.closingSince + world.plan.drainTimeout * 0.99 - 1;
    if (other.hasRun && wasCutOff && other.settledAt + lease > call.madeAt) return true;
    if (!other.process.troubles.any(other.madeAt, call.settledAt)) return other.settledAt + world.moment > call.madeAt;
    // A late command leaves a record or a lock that looks newer than its call.
    const endedAt = other.process.isGone ? other.process.troubles.until : other.settledAt;
    return Math.max(endedAt, other.process.troubles.until, world.server.straysUntil) + lease + window > call.madeAt;
  }

  return {
    keepsOpenUntil: (process) =>
      Math.max(...calls.filter((call) => call.process === process).map((call) => call.settledAt)),
    rested() {
      for (const call of calls) {
        const tick = calls.filter((other) => other.job === call.job && (other.tick === call.tick || other === call));
        const allSkipped = tick.every(({ hasRun, error, settledAt }) => !hasRun && !error && settledAt < Infinity);
        // A clock that is set back makes every record look newer.
        if (!allSkipped || world.store.setBackBy > 0) continue;
        const others = calls.filter((other) => other.job === call.job && !tick.includes(other));
        if (!others.some((other) => tick.some((each) => isInTheWay(other, each)))) {
          violation(`${call.name} and all other calls of its tick were skipped.`);
        }
      }
    },
  };
}
