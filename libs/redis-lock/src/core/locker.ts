import { type Activity, addActivitySource } from '../activity.js';
import { LockBusyError, LockLostError, LockUnavailableError } from '../errors.js';
import { lazyResultError } from '../lazy-results.js';
import type { LockLog } from '../log.js';
import type { LockSettings } from '../settings/lock-settings.js';
import type { ModuleSettings } from '../settings/module-settings.js';
import type { LockStore } from '../store/lock-store.js';
import type { Environment } from '../time/environment.js';
import { Acquisition } from './acquiring/acquisition.js';
import type { App } from './app.js';
import { callChain, type Link } from './calls/call-chain.js';
import { Call } from './calls/call.js';
import { KeylessCall } from './calls/keyless-call.js';
import { KeepingScope } from './calls/scope.js';
import { Claims } from './claims/claims.js';
import { Drain } from './drain.js';
import type { Tenure } from './holds/tenure.js';
import type { ChainLink, Core, HeldLock, LockRequest, RunningCall, Scope, Wait, Work } from './interface.js';
import { CLOSING } from './refusals.js';
import { type Reporter, reporterTo, SILENT_REPORTER } from './reporter.js';
import { Scheduler } from './scheduler.js';
import { Shutdown } from './shutdown.js';

/** A query builder only runs once its `then` is called, and that too must happen inside the call chain. */
const startWork = (work: Work, lock: HeldLock, call: RunningCall): Promise<unknown> =>
  Promise.resolve(work(lock, call));

/** The locks of one app: the core's interface, and what the app's lifecycle needs besides. */
export class Locker implements Core {
  readonly defaults: LockSettings;
  readonly shutdown: Shutdown;
  readonly closing: AbortSignal;
  private readonly app: App;
  private readonly reporter: Reporter;
  private readonly removeFromGauges: () => void;

  constructor(
    readonly store: LockStore,
    { defaults, maxWaiters, drainTimeout }: Pick<ModuleSettings, 'defaults' | 'maxWaiters' | 'drainTimeout'>,
    readonly log: LockLog,
    readonly env: Environment,
  ) {
    const scheduler = new Scheduler(env);
    const claims = new Claims(store, env, scheduler);
    const drain = new Drain(env, scheduler, drainTimeout);
    this.app = { env, scheduler, claims, drain, maxWaiters, nestedWaitListeners: [], openScopes: 0 };
    this.defaults = defaults;
    this.reporter = reporterTo(log);
    this.shutdown = new Shutdown(this.app, store, drainTimeout);
    this.closing = this.shutdown.signal;
    this.removeFromGauges = addActivitySource(this);
  }

  get hasOpenScopes(): boolean {
    return this.app.openScopes > 0;
  }

  run(request: LockRequest): Promise<unknown> {
    return this.execute(request, this.reporter, false);
  }

  acquire(request: LockRequest): Promise<unknown> {
    return this.execute(request, this.reporter, true);
  }

  acquireUnreported(request: LockRequest): Promise<unknown> {
    return this.execute(request, SILENT_REPORTER, true);
  }

  async runWithoutKeys({ keys, work }: LockRequest, reason: LockUnavailableError): Promise<unknown> {
    const call = new KeylessCall(this.app, keys, reason);
    try {
      return this.unlessLazy(await callChain.run(call, startWork, work, call.lockOn()!, call), call.key);
    } finally {
      await call.leave();
    }
  }

  openScope(): Scope {
    return new KeepingScope(this.app);
  }

  chain(): ChainLink[] {
    const links: Link[] = [];
    for (let link = callChain.getStore(); link; link = link.outer) if (link.app === this.app) links.push(link);
    return links;
  }

  outsideChain<T>(fn: () => T): T {
    return callChain.run(undefined, fn);
  }

  onNestedWait(listener: (wait: Wait) => void): void {
    this.app.nestedWaitListeners.push(listener);
  }

  /** The machine has been suspended, so every lease is renewed at once. */
  clockJumped(): void {
    this.app.claims.notifyAll({ tag: 'refresh' });
  }

  /** What the app's calls hold and wait for now. The library's own bookkeeping is left out, as it is of the events. */
  activity(): Activity {
    const now = this.env.now();
    const waiting = this.shutdown.waitingCalls.filter(({ reporter }) => reporter === this.reporter);
    const held = this.app.claims.live
      .values()
      .flatMap(({ state, holder }) => (state.tag === 'held' && holder ? (holder as Tenure) : []))
      .filter(({ taker }) => taker.reporter === this.reporter);
    return {
      waiting: waiting.map(({ settings }) => settings.name),
      held: held.map(({ settings, grantedAt }) => ({ name: settings.name, heldFor: now - grantedAt })),
    };
  }

  async close(): Promise<void> {
    await this.shutdown.close();
    this.removeFromGauges();
  }

  /** The life of one call. It is a single `async` function, since each further one would slow every call down. */
  private async execute(request: LockRequest, reporter: Reporter, isHandle: boolean): Promise<unknown> {
    const { app, shutdown } = this;
    const call = new Call(app, request.keys[0], request.settings, reporter, shutdown.generation, isHandle);
    let acquisition: Acquisition | undefined = new Acquisition(call, request);
    shutdown.startWatching(acquisition);
    let sleep = acquisition.advance(acquisition.now);
    while (sleep) {
      await sleep;
      sleep = acquisition.advance(app.env.now());
    }
    shutdown.stopWatching(acquisition);
    if (acquisition.ending) return this.endWithoutWork(acquisition, request);

    const lock = call.start(acquisition.now);
    // This function's variables stay in memory for as long as the work runs.
    acquisition = undefined;
    if (isHandle) return request.work(lock, call);
    let result: unknown;
    try {
      result = await callChain.run(call, startWork, request.work, lock, call);
    } finally {
      const released = call.leave();
      if (released) await released;
    }
    // The clock was read as the work ended, but the release itself may have found a key gone.
    const loss = call.knownLoss();
    if (loss) throw new LockLostError(loss.key, loss.reason, result);
    return this.unlessLazy(result, call.key);
  }

  private unlessLazy(result: unknown, key: string): unknown {
    const error = lazyResultError(result, key);
    if (error) throw this.log.report(error);
    return result;
  }

  protected async endWithoutWork(acquisition: Acquisition, { onBusy, onFailure }: LockRequest): Promise<unknown> {
    const { call, taking, now } = acquisition;
    const about = { key: acquisition.endedAtKey ?? call.key, settings: call.settings };
    let ending = acquisition.ending!;
    // Only shutdown ends a wait that has no limit.
    if (ending.tag === 'busy' && !ending.why && call.settings.wait === Infinity) ending = CLOSING;

    if (ending.tag === 'failed') {
      call.reporter.waitEnded('unavailable', about, now - taking.waitingSince);
      // The call does not wait for its releases. In an outage they would only make the error late.
      const error = call.reporter.failed(new LockUnavailableError(about.key, ending.why, ending.cause));
      if (onFailure) return onFailure(error, ending);
      throw error;
    }

    if (ending.tag === 'busy') call.reporter.waitEnded('busy', about, now - taking.waitingSince);
    await acquisition.untilGivenBack();
    if (ending.tag === 'answered') return ending.answer();
    if (ending.tag === 'cancelled') throw ending.reason;
    if (onBusy === 'skip') return undefined;
    const error = new LockBusyError(about.key, ending.why, ending.holder, ending.deadlock);
    if (onBusy) return onBusy(error);
    throw error;
  }
}
