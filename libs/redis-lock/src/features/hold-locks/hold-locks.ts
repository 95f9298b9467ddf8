// `holdLocks`: the locks that calls inside a function take stay held until that function has ended.
import { type Core, type LockRequest, PROCEED, type Scope, type Step, type Work } from '../../core/interface.js';
import { LockLostError } from '../../errors.js';
import { channels, type LockKeptEvent } from '../../events.js';
import { shownKey } from '../../keys/key-spaces.js';
import { lazyResultError } from '../../lazy-results.js';
import { endPausesIn, ScopeStep, shareWaitingCalls } from './scope-step.js';

/** Runs `fn` in a scope. */
export async function holdLocks(core: Core, fn: () => unknown): Promise<unknown> {
  if (!core.defaults.reentrant) {
    core.log.warnOnce(
      'The default is "reentrant: false", so holdLocks keeps only the locks that set "reentrant: true".',
    );
  }
  const outerScopes = openScopes(core);
  const scope = core.openScope();
  if (outerScopes.length > 0) shareWaitingCalls(scope, outerScopes[0]);
  let result: unknown;
  try {
    // A query builder only runs once its `then` is called, and that too must happen inside the scope.
    result = await scope.run(() => Promise.resolve(fn()));
    const lazy = lazyResultError(result, undefined);
    if (lazy) throw core.log.report(lazy);
  } catch (error) {
    await end(scope, false);
    throw error;
  }
  const outerLoss = findLoss(outerScopes);
  const loss = (await end(scope, !outerLoss)) ?? outerLoss;
  if (loss) throw new LockLostError(loss.key, loss.reason, result);
  return result;
}

function end(scope: Scope, hasSucceeded: boolean): Promise<LockLostError | undefined> {
  // The scope counts as ended at once. Its promise only waits for the releases.
  const ended = scope.end(hasSucceeded);
  endPausesIn(scope);
  return ended;
}

/** Makes a call obey the scopes that it is in: it does not start once they have lost a key, and they keep its keys. */
export function insideScopes(core: Core, request: LockRequest): LockRequest {
  const scopes = openScopes(core);
  if (scopes.length === 0) return request;
  const { settings } = request;
  // The check is a step, because an error from a step counts as part of the wait. The call's time limit then also covers the
  // release of the keys that the call has taken by then.
  const proceedUnlessLost = (): typeof PROCEED => {
    refuseAfterLoss(scopes);
    return PROCEED;
  };
  const refusing: Step = { beforeWait: proceedUnlessLost, beforeWork: proceedUnlessLost };
  const work: Work = (lock, call) => {
    // The check is repeated here. A scope may have lost a key while a later step ran, and a call that runs without its lock
    // (`onUnavailable: 'run'`) skips `beforeWork`.
    refuseAfterLoss(scopes);
    for (const { key, scope } of settings.reentrant ? call.moveToScopes() : []) {
      ScopeStep.restartWaitsFor(scope, key.key);
      if (!channels.kept.hasSubscribers) continue;
      channels.kept.publish({ key: shownKey(key.key), name: key.settings.name } satisfies LockKeptEvent);
    }
    return request.work(lock, call);
  };
  return { ...request, work, steps: [...(request.steps ?? []), refusing] };
}

/** Lets the calls of a scope that wait for one key all have it, once the first of them has. */
export function sharingWaits(core: Core, request: LockRequest): LockRequest {
  const { reentrant, wait } = request.settings;
  // A call that only tries once has nothing to gain from starting over.
  const scopes = reentrant && wait > 0 ? openScopes(core) : [];
  if (scopes.length === 0) return request;
  return { ...request, steps: [...(request.steps ?? []), new ScopeStep(core, scopes, request)] };
}

function openScopes(core: Core): Scope[] {
  if (!core.hasOpenScopes) return [];
  return core.chain().filter((link): link is Scope => link.kind === 'scope' && (link as Scope).isOpen);
}

/** A scope that has ended no longer concerns the code that outlives it. */
function findLoss(scopes: readonly Scope[]): LockLostError | undefined {
  for (const scope of scopes) {
    const loss = scope.isOpen && scope.findLoss();
    if (loss) return loss;
  }
  return undefined;
}

function refuseAfterLoss(scopes: readonly Scope[]): void {
  const loss = findLoss(scopes);
  if (loss) throw loss;
}
