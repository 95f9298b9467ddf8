// `withToken`: a function runs with a token's keys, and the token is spent only if the function succeeds.
//
// The call borrows the token's holds, as `store/tokens.ts` describes. So it is the store that keeps others away while
// the function runs, and a crash needs no clean-up: the loan lapses, and the token works again.
import type { Core, HeldKey, HeldLock, LockRequest, Work } from '../../core/interface.js';
import { LockUsageError } from '../../errors.js';
import { lazyResultError } from '../../lazy-results.js';
import { signal as signalRule } from '../../settings/lock-settings.js';
import { check } from '../../settings/rules.js';
import { pause } from '../../time/retry.js';
import { RELEASE_PATIENCE_MS } from '../../time/timing.js';
import { repeatForLease } from '../repeat-for-lease.js';
import { runLocked } from '../run.js';
import { type ResumeOptions, TAKE_OVER_RULES, takeOverRequest } from './take-over.js';
import { parseToken } from './token-text.js';
import { announceStep, refuseInsideLoan } from './tokens.js';

/** The options of `LockService.withToken`. */
export interface WithTokenOptions extends ResumeOptions {
  /** Cancels the wait. It has no effect once the function has started. */
  signal?: AbortSignal | undefined;
}

type TokenWork = (lock: HeldLock) => unknown;

export async function withToken(core: Core, text: string, fn: TokenWork, options: WithTokenOptions): Promise<unknown> {
  let request: LockRequest;
  try {
    request = borrowingRequest(core, text, fn, options);
  } catch (error) {
    throw core.log.report(error);
  }
  return runLocked(core, request);
}

function borrowingRequest(core: Core, text: string, fn: TokenWork, options: WithTokenOptions): LockRequest {
  const token = parseToken(text);
  if (typeof fn !== 'function') throw new LockUsageError('withToken takes a token, then a function, then options.');
  check('withToken', options, { ...TAKE_OVER_RULES, signal: signalRule });
  refuseInsideLoan(core, 'withToken', token);
  const { signal }: WithTokenOptions = options;
  // The call is reentrant whatever the module's defaults say, since a `holdLocks` scope keeps only reentrant locks.
  return {
    ...takeOverRequest(core, token, options, { borrows: true, reentrant: true }),
    signal,
    work: workOf(core, fn),
  };
}

function workOf(core: Core, fn: TokenWork): Work {
  return async (lock, call) => {
    const { heldKeys } = call;
    let hasSucceeded = false;
    call.onFinish((outcome) => endLoan(core, heldKeys, hasSucceeded && outcome === 'committed'));
    for (const { key, settings } of heldKeys) announceStep('borrowed', key, settings.name);
    const result = await fn(lock);
    // The core refuses a result that has not run yet, such as an `Observable`, so such a result counts as a failure.
    hasSucceeded = !lazyResultError(result, lock.key);
    return result;
  };
}

/** Decides what the releases will do: free the keys, or give them back to the token. */
function endLoan(core: Core, heldKeys: readonly HeldKey[], hasSucceeded: boolean): Promise<void> | undefined {
  // If a lock was lost, the function may have stopped halfway, so the token stays valid for a retry. The exception is
  // `forceRelease`: it has removed one key for good, so no retry could succeed, and the other keys are freed.
  const isSpent = hasSucceeded && heldKeys.every(({ loss }) => !loss);
  const isBroken = heldKeys.some(({ loss }) => loss?.reason === 'forced');
  for (const held of heldKeys) {
    if (isSpent || isBroken) held.spendTokenOnRelease();
    if (!held.loss) announceStep(isSpent || isBroken ? 'released' : 'returned', held.key, held.settings.name);
  }
  const outliving = isSpent ? heldKeys.filter(({ isInUse }) => isInUse) : [];
  return outliving.length > 0 ? spendNow(core, outliving) : undefined;
}

/**
 * The release usually spends the token. But a nested call that nobody awaits can keep a key long after `withToken` has
 * resolved. If the lease ran out meanwhile, the loan would lapse, and the token would work a second time. So the token is
 * then spent at once. That is awaited for as long as a release is, and repeated for one lease at most.
 */
function spendNow(core: Core, keys: readonly HeldKey[]): Promise<void> {
  const spending = keys.map((held) =>
    repeatForLease(core, held, (reply) => core.store.tokens.spend(held.claim, held.takeOver!.secret, reply)),
  );
  const answered = new AbortController();
  void Promise.all(spending).then(() => answered.abort());
  return pause(core.env, RELEASE_PATIENCE_MS, answered.signal);
}
