import {
  type Core,
  type EarlyVerdict,
  type LockRequest,
  PROCEED,
  type Scope,
  type Step,
  type WaitingCall,
} from '../../core/interface.js';
import { processWide } from '../../process-wide.js';
import { pause } from '../../time/retry.js';
import { LONGEST_TIMER_MS } from '../../time/timing.js';

/** For each key, the calls inside a scope that wait for it, in their order of arrival. Nested scopes share one map. */
const waitingCalls = processWide('waiting-calls', () => new WeakMap<Scope, Map<string, Set<ScopeStep>>>());

/** A call's wait behind another call. It is of use for as long as one of the scopes around both is open. */
interface Pause {
  readonly sharedScopes: readonly Scope[];
  readonly following: AbortController;
}

/** Each pause is listed under all its shared scopes. */
const pausesIn = processWide('pauses-in-scopes', () => new WeakMap<Scope, Set<Pause>>());

/** `scope` has ended. A call that now shares no open scope with the call ahead cannot get its key, and queues for itself. */
export function endPausesIn(scope: Scope): void {
  for (const { sharedScopes, following } of pausesIn.get(scope) ?? []) {
    if (!sharedScopes.some(({ isOpen }) => isOpen)) following.abort();
  }
}

/** `outer` is the scope that `scope` is nested in. */
export function shareWaitingCalls(scope: Scope, outer: Scope): void {
  waitingCalls.set(scope, waitingIn(outer));
}

function waitingIn(scope: Scope): Map<string, Set<ScopeStep>> {
  if (!waitingCalls.has(scope)) waitingCalls.set(scope, new Map());
  return waitingCalls.get(scope)!;
}

/**
 * The wait of a call that is inside a scope, and that may re-enter what the scope keeps.
 *
 * Two calls side by side can both queue for one key. The first gets it, and the scope keeps it. The second would now
 * wait for the scope's end, while the scope waits for the second. So the second starts over, and re-enters the key.
 */
export class ScopeStep implements Step {
  private call: WaitingCall | undefined;
  /** Each ends the pause of a call that waits behind this one. */
  private readonly followers: AbortController[] = [];
  private following: AbortController | undefined;

  constructor(
    private readonly core: Core,
    private readonly scopes: readonly Scope[],
    private readonly request: LockRequest,
  ) {}

  /** `scope` has begun to keep `key`. */
  static restartWaitsFor(scope: Scope, key: string): void {
    for (const step of waitingIn(scope).get(key) ?? []) if (step.scopes.includes(scope)) step.restart();
  }

  restart(): void {
    this.call!.waitAgain();
  }

  beforeWait(call: WaitingCall): EarlyVerdict | Promise<EarlyVerdict> {
    const { keys, settings } = this.request;
    const outermost = this.scopes.findLast(({ isOpen }) => isOpen);
    const ahead = outermost && settings.limit > 1 ? this.callAhead(outermost) : undefined;
    this.call = call;
    const waiting = waitingIn(this.scopes[0]);
    for (const key of keys) waiting.set(key, (waiting.get(key) ?? new Set<ScopeStep>()).add(this));
    return ahead ? this.waitBehind(ahead) : PROCEED;
  }

  afterWait(): void {
    const waiting = waitingIn(this.scopes[0]);
    for (const key of this.request.keys) {
      const calls = waiting.get(key);
      if (calls?.delete(this) && calls.size === 0) waiting.delete(key);
    }
    this.following?.abort();
    for (const follower of this.followers.splice(0)) follower.abort();
  }

  /** The scope needs one permit of a key, and not one for each call, so only the first call takes a place in the queue. */
  private async waitBehind(ahead: ScopeStep): Promise<typeof PROCEED> {
    const following = (this.following = new AbortController());
    const scopesAhead = new Set(ahead.scopes);
    const sharedScopes = this.scopes.filter((scope) => scopesAhead.has(scope));
    const own: Pause = { sharedScopes, following };
    for (const scope of sharedScopes) pausesIn.set(scope, (pausesIn.get(scope) ?? new Set<Pause>()).add(own));
    ahead.followers.push(following);
    // If the timer runs out before the call's wait does, the call simply queues for itself.
    await pause(this.core.env, Math.min(this.request.settings.wait, LONGEST_TIMER_MS), following.signal);
    for (const scope of sharedScopes) pausesIn.get(scope)!.delete(own);
    return PROCEED;
  }

  /**
   * Returns an earlier call of the scope that this one can safely wait behind. That call wants a single key, which this
   * call wants too and its chain does not hold, so the two cannot deadlock.
   */
  private callAhead(outermost: Scope): ScopeStep | undefined {
    const chain = this.core.chain();
    for (const key of this.request.keys) {
      const [first] = waitingIn(outermost).get(key) ?? [];
      if (!first?.scopes.includes(outermost)) continue;
      if (first.request.keys.length === 1 && !chain.some((link) => link.holds(key))) return first;
    }
    return undefined;
  }
}
