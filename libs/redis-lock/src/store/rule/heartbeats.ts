// How dead waiters leave a queue.
//
// Each instance that waits has one deadline for all its waiters, and its heartbeats move that deadline forward. Moving
// it costs a write, so it is 10 s away while the key is held, when a dead waiter delays nobody. As soon as a dead
// waiter could block the queue, the deadlines of all instances are cut to 2 s.
//
// For example, three dead instances are ahead of a live one when the holder leaves. The first gets an offer, all four
// deadlines are cut to 2 s, and only the live instance moves its own. After 2 s the other three are removed together,
// so any number of dead waiters cost one delay.
import { hasRoom } from './queue.js';
import type { Holder, KeyState } from './state.js';
import type { Step } from './step.js';

/** A store sends the `heartbeat` command at least this often for each key in whose queue it stands. */
export const HEARTBEAT_MS = 600;

/** A deadline is set `lasts` ms ahead. To save writes, a heartbeat moves it only after `renewAfter` ms have passed. */
const RELAXED = { lasts: 10_000, renewAfter: 3000 };
const URGENT = { lasts: 2000, renewAfter: 400 };

const isOffer = ({ kind }: Holder): boolean => kind === 'offer';
const hasQueue = ({ waiters, holders }: KeyState): boolean => waiters.length > 0 || holders.some(isOffer);

/** Whether a dead waiter could be keeping others out: it has an offer, or it blocks a queue although there is room. */
function waitsForWaiter(state: KeyState): boolean {
  if (state.holders.some(isOffer)) return true;
  return state.waiters.length > 0 && hasRoom(state, { limit: Infinity, weight: 1 });
}

/** Removes the waiters of instances whose deadline has passed. One that was only slow gets its places back when it asks. */
export function dropDeadWaiters(step: Step): void {
  const { now, sender } = step.context;
  const { waiters, aliveUntil } = step.state;
  if (waiters.length === 0) return;
  const dead = new Set(
    Object.keys(aliveUntil).filter((instance) => aliveUntil[instance] <= now && instance !== sender),
  );
  if (dead.size > 0) step.change({ waiters: waiters.filter(({ instance }) => !dead.has(instance)) });
}

/** Brings the deadlines up to date after a command. `before` is the state that the command found. */
export function updateDeadlines(step: Step, before: KeyState): void {
  const { now, sender, isOneProcess } = step.context;
  const { state } = step;
  if (isOneProcess || !(hasQueue(before) || hasQueue(state))) return;
  const { lasts, renewAfter } = waitsForWaiter(state) ? URGENT : RELAXED;
  const latest = now + lasts;
  // Any command is a heartbeat of its sender, which is free of charge if the state has to be written anyway.
  if (state === before && (state.aliveUntil[sender] ?? Infinity) > latest - renewAfter) return;

  const aliveUntil: Record<string, number> = {};
  for (const { instance } of state.waiters) {
    aliveUntil[instance] ??= instance === sender ? latest : Math.min(state.aliveUntil[instance], latest);
  }
  const holders = state.holders.map((holder) =>
    holder.kind === 'offer' && holder.expiresAt > latest ? { ...holder, expiresAt: latest } : holder,
  );
  step.change({ aliveUntil, holders });
}
