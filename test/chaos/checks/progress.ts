// Whether calls end, and whether all is well again once the faults are over.
import { FREEZE_WORKER, RETAKE } from '../history/events.js';
import { type History, timeOutside } from '../history/history.js';

const ALLOWED_BEYOND_WAIT = 2000;
const OUTCOMES = ['ok', 'cancelled', 'LOCK_BUSY', 'LOCK_UNAVAILABLE', 'LOCK_LOST'];

export function* callsEndInTime(history: History): Iterable<string> {
  const exits = new Map(history.all('exit').map(({ process, at }) => [process, at]));
  const freezes = history.all('fault').filter(({ name }) => name === FREEZE_WORKER);
  for (const call of history.calls.values()) {
    const end = call.endedAt ?? exits.get(call.process) ?? history.end;
    const frozen = freezes.filter(({ worker }) => worker === call.worker);
    const beforeWork = timeOutside({ from: call.at, to: call.enteredAt ?? end }, frozen);
    const afterWork = timeOutside({ from: call.leftAt ?? end, to: end }, frozen);
    if (beforeWork + afterWork <= call.wait + ALLOWED_BEYOND_WAIT) continue;
    const spent = `${beforeWork.toFixed(0)} ms before its work and ${afterWork.toFixed(0)} ms after`;
    yield `${call.call} (${call.kind}, wait ${call.wait}) spent ${spent}, and ${call.outcome ? `ended ${call.outcome}` : 'never ended'}`;
  }
}

export function* nothingUnexpectedIsThrown(history: History): Iterable<string> {
  for (const { call, outcome } of history.calls.values()) {
    if (outcome && !OUTCOMES.includes(outcome)) yield `${call} ended with ${outcome}`;
  }
  for (const { process, problem } of history.all('exit')) if (problem) yield `process ${process} ${problem}`;
}

export function* everyKeyCanBeTakenAgain(history: History): Iterable<string> {
  const [recovery] = history.all('recovery');
  if (!recovery) return yield 'the history ends before the recovery';
  const retakes = [...history.calls.values()].filter(({ kind }) => kind === RETAKE);
  for (const process of recovery.processes) {
    for (const key of recovery.keys) {
      const outcome = retakes.find((call) => call.process === process && call.keys.includes(key))?.outcome;
      if (outcome !== 'ok') yield `process ${process} could not take "${key}" again: ${outcome ?? 'no answer'}`;
    }
  }
}

export const isMark = (redisKey: string): boolean => /\{\d+\}:mark$/.test(redisKey);

export function* onlyMarksRemain(history: History): Iterable<string> {
  const [remains] = history.all('remains');
  if (!remains) return yield 'the history ends before Redis was searched';
  for (const key of remains.keys) if (!isMark(key)) yield `"${key}" is left in Redis`;
}
