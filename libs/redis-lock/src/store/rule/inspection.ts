// The commands of an operator.
import type { LockHolder, LockState } from '../protocol.js';
import { hasClaim } from './state.js';
import { describeHolder, type Step } from './step.js';

/** Returns `null` if nobody holds the key or waits for it. */
export function inspect(step: Step): Omit<LockState, 'key'> | null {
  const { holders, waiters } = step.state;
  if (holders.length + waiters.length === 0) return null;
  return { holders: holders.map((holder) => describeHolder(holder, step.context.now)), waiting: waiters.length };
}

/** Removes the holders and returns them. This is the one command that is not safe to repeat. */
export function evict(step: Step): LockHolder[] {
  const { holders } = step.state;
  for (const holder of holders.filter(hasClaim)) step.notify(holder, { tag: 'evicted', fence: holder.fence });
  step.removeUnreported(() => true);
  return holders.map((holder) => describeHolder(holder, step.context.now));
}
