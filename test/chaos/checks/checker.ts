import type { History } from '../history/history.js';
import { holdsStayWithinLimits, maxHoldEndsHolds, minHoldKeepsOthersOut } from './exclusion.js';
import { fencesRise, noWriteIsLost, reentryKeepsTheFence } from './fences.js';
import { lossesReachTheCaller } from './losses.js';
import { callsEndInTime, everyKeyCanBeTakenAgain, nothingUnexpectedIsThrown, onlyMarksRemain } from './progress.js';
import { everyReleaseIsServed, resultsCrossReleases, tokensCrossReleases } from './releases.js';
import { storedResultsAreNotRunAgain } from './results.js';

export interface Violation {
  rule: string;
  detail: string;
}

export type Rules = Record<string, (history: History) => Iterable<string>>;

export const THE_PROMISE: Rules = {
  holdsStayWithinLimits,
  minHoldKeepsOthersOut,
  fencesRise,
  storedResultsAreNotRunAgain,
  maxHoldEndsHolds,
  reentryKeepsTheFence,
  noWriteIsLost,
  lossesReachTheCaller,
  callsEndInTime,
  nothingUnexpectedIsThrown,
  everyKeyCanBeTakenAgain,
  onlyMarksRemain,
};

/** What holds during a deploy, when some processes still run an earlier release. */
export const DURING_A_DEPLOY: Rules = {
  ...THE_PROMISE,
  everyReleaseIsServed,
  tokensCrossReleases,
  resultsCrossReleases,
};

export function check(history: History, rules: Rules): Violation[] {
  return Object.entries(rules).flatMap(([rule, find]) => Array.from(find(history), (detail) => ({ rule, detail })));
}
