// How the result of a run gets into the store, and what its caller is told if it does not.
import type { Core, Failure, HeldKey, ReleaseOutcome, RunningCall } from '../../core/interface.js';
import { shownKey } from '../../keys/key-spaces.js';
import { processWide } from '../../process-wide.js';
import { DEFAULT_KEEP_FOR_MS, keepForOf } from '../../settings/once-settings.js';
import type { ResultPayload } from '../../store/protocol.js';
import { pause } from '../../time/retry.js';
import { RELEASE_PATIENCE_MS } from '../../time/timing.js';
import { repeatForLease } from '../repeat-for-lease.js';
import { announce } from './once-events.js';
import type { Once } from './once-options.js';
import { writeRecord } from './record.js';
import { SingleFlight } from './single-flight.js';

/** A run whose method has returned. */
export interface Run {
  readonly call: RunningCall;
  readonly held: HeldKey;
  readonly once: Once;
  readonly version: string;
}

/** The results that wait for the end of a `holdLocks` scope. */
const unstored = processWide('unstored-results', () => new WeakMap<HeldKey, ResultPayload>());

/** The record of an earlier run under the same hold, unless `forget` has changed the version since. */
export function unstoredRecord(held: HeldKey, version: string): string | undefined {
  const payload = unstored.get(held);
  return payload?.version === version ? payload.record : undefined;
}

/** Stores `result` when the call, and any scope around it, has ended well. Returns why repeats cannot get a copy, if so. */
export function planStoring(core: Core, { call, held, once, version }: Run, result: unknown): string | undefined {
  // The record is written now, since the caller may change the result before the key is released.
  const { record, problem, warning } = writeRecord(result, held.fence, once);
  if (warning) core.log.warnOnce(warning);
  const payload: ResultPayload = { kind: 'result', record, version, keepFor: keepFor(core, held, once, result) };
  unstored.set(held, payload);

  call.onFinish((outcome) => {
    // After a `forget`, a later run of the same scope has replaced this one.
    if (unstored.get(held) !== payload) return undefined;
    // A method that was told of a loss may have stopped halfway.
    if (outcome === 'rolled-back' || held.loss) return void unstored.delete(held);
    return store(core, held, payload).then((stored) => {
      // Not sooner: a call that waits for its turn may have sent its reading before the result was written.
      if (stored.tag === 'released' && unstored.get(held) === payload) unstored.delete(held);
      conclude(core, held, once, stored, problem ? 'unstorable' : 'stored');
    });
  });
  return problem;
}

/** The method has run, so its result is stored even if the option fails. Otherwise a repeat would run it again. */
function keepFor({ log }: Core, { key }: HeldKey, once: Once, result: unknown): number {
  try {
    return keepForOf(once.keepFor, result);
  } catch (error) {
    const message = `The result of "${shownKey(key)}" is kept for 24 hours, since "once.keepFor" failed: ${String(error)}`;
    log.warnSparingly('keepFor', message);
    return DEFAULT_KEEP_FOR_MS;
  }
}

/**
 * The release usually carries the result. But a nested call that nobody awaits can keep the key long after the run's
 * caller has its answer, and may even lose it. So the result is then written at once, and the release only carries it
 * for as long as that has not been answered.
 */
async function store(core: Core, held: HeldKey, payload: ResultPayload): Promise<ReleaseOutcome> {
  const released = held.releaseWith(payload);
  if (!held.isInUse) return released;

  const written = write(core, held, payload);
  const answered = new AbortController();
  void written.then(({ tag }) => {
    answered.abort();
    if (tag !== 'unconfirmed') void held.releaseWith(undefined);
  });
  await pause(core.env, RELEASE_PATIENCE_MS, answered.signal);
  const failure: Failure = { tag: 'failed', why: `${core.store.name} did not answer`, cause: undefined };
  return answered.signal.aborted ? written : { tag: 'unconfirmed', failure };
}

/** Stores the result without a release. It is repeated for one lease at most. */
async function write(core: Core, held: HeldKey, payload: ResultPayload): Promise<ReleaseOutcome> {
  let mayBeRepeat = false;
  const answer = await repeatForLease(core, held, (reply) =>
    core.store.results.write(held.claim, payload, (each) => {
      mayBeRepeat ||= each.tag === 'failed' && each.uncertain;
      reply(each);
    }),
  );
  if (answer.tag === 'failed') return { tag: 'unconfirmed', failure: answer };
  return answer.tag === 'gone' ? { tag: 'gone', mayBeRepeat, isWithinLease: !held.loss } : answer;
}

function conclude(core: Core, held: HeldKey, once: Once, outcome: ReleaseOutcome, kind: 'stored' | 'unstorable'): void {
  // A `forget` has covered the run.
  if (outcome.tag === 'declined') return;
  if (outcome.tag === 'released') {
    announce(held, kind);
    // The waiters read the result themselves, since a `forget` may have overtaken the answer to the release.
    return void SingleFlight.at(core, held.key)?.read();
  }
  // If an attempt has gone unanswered, it may have stored the result, which a `forget` may have dropped since.
  const isLost = outcome.tag === 'gone' && !(outcome.mayBeRepeat && outcome.isWithinLease);
  if (isLost) return held.lose('gone');
  const message = `${core.store.name} has not confirmed that the result of "${shownKey(held.key)}" is stored, so a repeat may run.`;
  core.log.warnSparingly('unconfirmed', message);
  announce(held, 'unconfirmed');
  once.onUnconfirmed?.();
}
