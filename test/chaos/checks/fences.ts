import type { History, Hold } from '../history/history.js';
import { describe } from './exclusion.js';

export function exclusiveHolds(history: History): Hold[][] {
  return history.holdGroups().map((holds) => holds.filter(({ call }) => call.limit === 1 && !call.outer));
}

const fell = (earlier: Hold, later: Hold): string =>
  `"${later.key}" gave fence ${earlier.fence} to ${describe(earlier)}, and then ${later.fence} to ${describe(later)}`;

export function* fencesRise(history: History): Iterable<string> {
  for (const holds of exclusiveHolds(history)) {
    for (let i = 1; i < holds.length; i++) if (holds[i].fence <= holds[i - 1].fence) yield fell(holds[i - 1], holds[i]);
  }
}

export function* reentryKeepsTheFence(history: History): Iterable<string> {
  for (const { call, keys, fences, outer } of history.calls.values()) {
    if (!outer || !fences) continue;
    const caller = history.calls.get(outer)!;
    const expected = caller.fences![caller.keys.indexOf(keys[0])];
    if (fences[0] !== expected) yield `${call} re-entered ${outer} with fence ${fences[0]} instead of ${expected}`;
  }
}

/** Each write adds one to what its call read, so one that does not add one to the last has undone another. */
export function* noWriteIsLost(history: History): Iterable<string> {
  const values = new Map<string, number>();
  for (const { call, key, value } of history.all('written')) {
    const last = values.get(key) ?? 0;
    if (value !== last + 1) yield `${call} wrote ${value} to "${key}" over ${last}`;
    values.set(key, value);
  }
}
