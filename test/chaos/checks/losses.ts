// Whether holders learn that they have lost their lock.
import type { History } from '../history/history.js';

export function* lossesReachTheCaller(history: History): Iterable<string> {
  for (const { call, loss, outcome } of history.calls.values()) {
    if (loss && !loss.aborted) yield `${call} lost its lock (${loss.reason}), and its signal did not abort`;
    if (loss && outcome === 'ok') yield `${call} lost its lock (${loss.reason}), and its call succeeded`;
  }
}
