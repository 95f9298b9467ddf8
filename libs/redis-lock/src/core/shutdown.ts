import { setMaxListeners } from 'node:events';
import type { LockStore } from '../store/lock-store.js';
import type { Acquisition } from './acquiring/acquisition.js';
import type { App } from './app.js';
import { callChain } from './calls/call-chain.js';
import type { Call } from './calls/call.js';
import type { Generation } from './drain.js';
import type { Tenure } from './holds/tenure.js';
import { LinkedList } from './linked-list.js';
import { CLOSING } from './refusals.js';

/** How an app's locks end. Calls are served until the last step, and only what outlasts `drainTimeout` is aborted. */
export class Shutdown {
  private phase: 'running' | 'closing' | 'closed' = 'running';
  private readonly closing = new AbortController();
  /** Aborts as closing begins. */
  readonly signal: AbortSignal = this.closing.signal;
  private readonly waiting = new LinkedList<Acquisition>();
  /** When the waits without a limit end, once closing has begun. */
  private endlessWaitsEndAt = Infinity;
  private closed: Promise<void> | undefined;
  /** The keys of the locked methods that have asked for the shutdown, and may be waiting for it. */
  private readonly keysOfClosers = new Set<Tenure>();

  constructor(
    private readonly app: App,
    private readonly store: Pick<LockStore, 'close'>,
    private readonly drainTimeout: number,
  ) {
    // Node warns of a leak at eleven listeners, and an app may well have more that wait for this signal.
    setMaxListeners(0, this.signal);
  }

  /** That of a call which begins now. */
  get generation(): Generation {
    return this.phase === 'running' ? 'earlier' : 'later';
  }

  get waitingCalls(): Call[] {
    return this.waiting.toArray().map(({ call }) => call);
  }

  /** Lets shutdown limit or end the call's wait, until `stopWatching`. */
  startWatching(acquisition: Acquisition): void {
    if (this.phase === 'closing') acquisition.limitEndlessWait(this.endlessWaitsEndAt);
    if (this.phase === 'closed') acquisition.end(CLOSING);
    acquisition.node = this.waiting.insert(acquisition);
  }

  stopWatching({ node }: Acquisition): void {
    this.waiting.remove(node!);
  }

  /** Locks are served as before, but no wait lasts for ever any more. */
  begin(): void {
    if (this.phase !== 'running') return;
    this.phase = 'closing';
    this.endlessWaitsEndAt = this.app.env.now() + this.drainTimeout;
    for (const acquisition of this.waiting.toArray()) acquisition.limitEndlessWait(this.endlessWaitsEndAt);
    this.closing.abort();
  }

  /** Waits for the calls and handles that began before closing did, and aborts nobody. */
  drainEarlier(): Promise<void> {
    return this.drainFor(this.keysOfCaller(), ['earlier']);
  }

  /**
   * Waits for all that is left, for the rest of `drainTimeout`. Then it refuses, aborts and disconnects.
   *
   * A locked method that awaits this would wait for itself. So for such a caller it resolves once all other calls have
   * ended. The method keeps its lock, and the rest follows in the background when it has ended too.
   */
  async close(): Promise<void> {
    const own = this.keysOfCaller();
    this.begin();
    const closed = (this.closed ??= this.drainAndDisconnect());
    if (own.length > 0) {
      // The caller may be a timer that a leader has started. That leader is not waiting, and steps down in this turn.
      await new Promise<void>((resolve) => this.app.env.afterInput(resolve));
      await this.drainFor(own, ['earlier', 'later']);
    }
    if (!own.some(({ isInUse }) => isInUse)) await closed;
  }

  /** Waits for these generations. A caller that has keys of its `own` does not wait for what cannot end before it has. */
  private drainFor(own: readonly Tenure[], generations: readonly Generation[]): Promise<void> {
    const { drain } = this.app;
    for (const tenure of own) this.keysOfClosers.add(tenure);
    return drain.waitUntil(() => {
      const heldUp = own.length > 0 ? this.heldUpByClosers() : { earlier: 0, later: 0 };
      return generations.every((generation) => drain.unfinished[generation] === heldUp[generation]);
    });
  }

  /** Counts as the drain does: the closers' keys, the calls that wait for those, the keys that these have taken, and so on. */
  private heldUpByClosers(): Record<Generation, number> {
    const waitersFor = new Map<string | undefined, Call[]>();
    for (const { call, taking } of this.waiting.toArray()) {
      if (!waitersFor.has(taking.nextKey)) waitersFor.set(taking.nextKey, []);
      waitersFor.get(taking.nextKey)!.push(call);
    }
    const heldUp = { earlier: 0, later: 0 };
    const keys = new Set([...this.keysOfClosers].filter(({ isInUse }) => isInUse));
    // This loop also visits the keys that it adds.
    for (const { key, taker, settings, loss } of keys) {
      heldUp[taker.generation]++;
      // Others can enter beside this holder.
      if (settings.limit > 1 || loss) continue;
      for (const call of waitersFor.get(key) ?? []) {
        heldUp[call.generation]++;
        for (const { tenure } of call.keyHolds) if (tenure.taker === call) keys.add(tenure);
      }
    }
    return heldUp;
  }

  private async drainAndDisconnect(): Promise<void> {
    const { drain, claims, env } = this.app;
    await drain.waitUntil(() => drain.unfinished.earlier + drain.unfinished.later === 0);
    this.phase = 'closed';
    // The last call goes first, so that no claim is made for a call that is about to be refused too.
    for (const acquisition of this.waiting.toArray().reverse()) acquisition.end(CLOSING);
    // In this tick, the calls that were refused give back the keys that they had taken so far.
    await new Promise<void>((resolve) => env.defer(resolve));
    // The work of the other calls may still be running, so their keys are left to expire.
    claims.notifyAll({ tag: 'lose', reason: 'shutdown' });
    await this.store.close();
    claims.notifyAll({ tag: 'closed' });
  }

  /** The keys of this app that the running code's call chain holds. */
  private keysOfCaller(): Tenure[] {
    const tenures = new Set<Tenure>();
    for (let link = callChain.getStore(); link; link = link.outer) {
      if (link.app === this.app) for (const key of link.heldKeys) tenures.add(key as Tenure);
    }
    return [...tenures];
  }
}
