// Whether holders learn that they have lost their lock.
import type { Wipe } from '../history/events.js';
import { type Call, type History, timeOutside } from '../history/history.js';
import { isGrantedByRedis } from './fences.js';

/** What a reconnect, a retry and a busy machine may add to a renewal. */
const RENEWAL_SLACK = 1500;

function wasWiped(call: Call, { from, key, grantedAfter }: Wipe): boolean {
  if (!call.held || call.held.from > from || call.held.to < from) return false;
  if (key !== undefined) return call.keys.includes(key);
  return grantedAfter === undefined || (isGrantedByRedis(call) && call.at > grantedAfter);
}

/** A holder whose lock Redis forgot knows by its deadline whatever happens, and by its next renewal if it can renew. */
export function* wipedHoldersAreTold(history: History): Iterable<string> {
  const faults = history.all('fault');
  for (const wipe of history.all('wipe')) {
    for (const call of history.calls.values()) {
      if (!wasWiped(call, wipe)) continue;
      const unaware = { from: wipe.at, to: call.held!.to };
      const hindrances = faults.filter(({ worker }) => worker === undefined || worker === call.worker);
      const still = `${call.call} still held ${(unaware.to - unaware.from).toFixed(1)} ms after Redis forgot its lock`;
      if (unaware.to - unaware.from > call.lease) yield `${still}, past its lease of ${call.lease}`;
      else if (timeOutside(unaware, hindrances) > call.lease / 3 + RENEWAL_SLACK)
        yield `${still}, past its next renewal`;
    }
  }
}

export function* lossesReachTheCaller(history: History): Iterable<string> {
  for (const { call, loss, outcome } of history.calls.values()) {
    if (loss && !loss.aborted) yield `${call} lost its lock (${loss.reason}), and its signal did not abort`;
    if (loss && outcome === 'ok') yield `${call} lost its lock (${loss.reason}), and its call succeeded`;
  }
}
