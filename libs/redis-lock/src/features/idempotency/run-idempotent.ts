// One request with an idempotency key, as a call with `once` whose result is the response. Nothing here knows HTTP.
import type { Core, HeldLock, LockRequest } from '../../core/interface.js';
import { LockLostError } from '../../errors.js';
import { shownKey } from '../../keys/key-spaces.js';
import type { Duration } from '../../options.js';
import type { LockSettings } from '../../settings/lock-settings.js';
import type { Once, Recorder, Surroundings } from '../once/once-options.js';
import { digestOf } from '../once/record.js';
import { runLocked } from '../run.js';
import { explainGone, fromStored, LARGEST_STORED_BYTES, type Outcome, toStored } from './stored-response.js';

export interface IdempotentRequest {
  /** From `responseKey`. */
  readonly key: string;
  readonly fingerprint: string;
  readonly keepFor: Duration | undefined;
  readonly settings: LockSettings;
  /** Cancels the wait. */
  readonly signal: AbortSignal;
  /** Runs the route, which answers its own client. Resolves to what repeats get, or to nothing if they are to run. */
  serve(lock: HeldLock): Promise<Outcome | undefined>;
}

/**
 * Calls `serve`, unless an outcome is stored for the key. Resolves to the stored outcome, which the caller must send,
 * or to `undefined` if `serve` was called. If the lock was lost but `serve` has resolved, this still resolves.
 */
export async function runIdempotent(core: Core, request: IdempotentRequest): Promise<Outcome | undefined> {
  const { key, keepFor, signal } = request;
  // A `holdLocks` scope keeps only reentrant locks. So a scope around the request cannot delay the storing of the
  // outcome, and cannot discard the outcome when the scope fails.
  const settings: LockSettings = { ...request.settings, reentrant: false };
  const digest = digestOf(request.fingerprint);
  const once: Once = { digest, keepFor, revive: undefined, largestBytes: LARGEST_STORED_BYTES };

  let record!: Recorder;
  let served: { readonly outcome: Outcome | undefined } | undefined;
  const surroundings: Surroundings = { prepare: (recorder) => (record = recorder), replay: (copy) => copy() };
  const work = async (lock: HeldLock): Promise<void> => {
    const outcome = await request.serve(lock);
    served = { outcome };
    // Work that records nothing leaves no result and shares no error, so the next waiter runs the route.
    if (!outcome) return;
    if ('gone' in outcome) warnOfGone(core, settings, explainGone(outcome));
    await record(() => toStored(outcome));
  };

  let isInDoubt = false;
  const features = { once: { ...once, surroundings, onUnconfirmed: () => (isInDoubt = true) } };
  try {
    const stored = await runLocked(core, { keys: [key], settings, signal, work }, features);
    if (!served) return fromStored(stored);
  } catch (error) {
    if (!served || !(error instanceof LockLostError)) throw error;
    isInDoubt = true;
  }
  if (isInDoubt && served.outcome) await storeAgain(core, { keys: [key], settings }, once, served.outcome);
  return undefined;
}

function warnOfGone({ log }: Core, { name }: LockSettings, why: string): void {
  log.warnSparingly('gone', `A request to ${name} has run, but ${why}. Its repeats get a 410.`);
}

/**
 * The lock was lost, or the store did not answer, so the outcome may not be stored. The work is done all the same, so
 * this takes the key again, for a run that only returns the outcome. `once` leaves in place any that is there by then.
 */
async function storeAgain(
  core: Core,
  { keys, settings }: Pick<LockRequest, 'keys' | 'settings'>,
  once: Once,
  outcome: Outcome,
): Promise<void> {
  // The client has its answer, so a short `wait` is no reason to give up early in an outage.
  const patient: LockSettings = { ...settings, wait: Math.max(settings.wait, settings.lease, core.defaults.wait) };
  const ours = toStored(outcome);
  const warn = (what: string): void =>
    core.log.warnSparingly('lost-response', `A request to ${settings.name} lost "${shownKey(keys[0])}", and ${what}`);

  try {
    const stored = await runLocked(core, { keys, settings: patient, work: () => ours }, { once });
    if (JSON.stringify(stored) !== JSON.stringify(ours)) warn('a repeat has run the handler too.');
  } catch (error) {
    warn(`its response is not stored, so a repeat may run: ${String(error)}`);
  }
}
