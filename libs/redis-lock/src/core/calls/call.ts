import { AsyncResource } from 'node:async_hooks';
import { LockLostError } from '../../errors.js';
import type { LockSettings } from '../../settings/lock-settings.js';
import type { App } from '../app.js';
import type { Generation } from '../drain.js';
import type { Hold, Taker, Tenure } from '../holds/tenure.js';
import type { ChainLink, FinishListener, HeldKey, HeldLock, RunningCall, Scope } from '../interface.js';
import type { Reporter } from '../reporter.js';
import { firstAlive, firstOfApp, innermostLink, type Link } from './call-chain.js';
import { LockView } from './lock-view.js';
import { type KeepingScope, keepInScopes } from './scope.js';

const NO_HOLDS: readonly Hold[] = [];

/** One call of `withLock`, of a locked method or of `acquire`: the keys that it has, and the link that it is nested in. */
export class Call implements RunningCall, Link, Taker {
  readonly kind = 'call';
  outer: Link | undefined = innermostLink();
  /** In the sorted order of their keys. Until the work starts, these are the keys that the call has got so far. */
  keyHolds: readonly Hold[] = NO_HOLDS;
  /** Set while the call waits. A loss then goes to it, and not to the call's signal. */
  wait: { keyLost(error: LockLostError, tenure: Tenure): void } | undefined = undefined;
  /** How many more calls of `leave` it takes to end the call. */
  private users = 1;
  private losses: AbortController | undefined = undefined;
  /** The scopes that keep its keys, the innermost first. */
  private keepers: Set<KeepingScope> | undefined = undefined;
  private finishListeners: FinishListener[] | undefined = undefined;

  constructor(
    readonly app: App,
    readonly key: string,
    readonly settings: LockSettings,
    readonly reporter: Reporter,
    readonly generation: Generation,
    /** Whether the call ends by `leave` alone, and has no work that the library can see. */
    private readonly isHandle: boolean,
  ) {}

  get isAlive(): boolean {
    return this.keyHolds.some(({ turn }) => turn.hasKey);
  }

  get parent(): ChainLink | undefined {
    return firstOfApp(this.app, this.outer);
  }

  get heldKeys(): HeldKey[] {
    return this.keyHolds.filter(({ turn }) => turn.hasKey).map(({ tenure }) => tenure);
  }

  get signal(): AbortSignal {
    const loss = this.losses ? undefined : this.findLoss();
    this.losses ??= new AbortController();
    if (loss) this.losses.abort(loss);
    return this.losses.signal;
  }

  /** The work starts. Returns the lock of the first key. */
  start(now: number): HeldLock {
    let context: AsyncResource | undefined;
    for (const { tenure } of this.keyHolds) {
      if (tenure.taker === this) tenure.start((context ??= new AsyncResource('nestjs-locked')), now);
    }
    return this.lockOn()!;
  }

  holds(key: string): boolean {
    return this.holdOn(key) !== undefined;
  }

  holdOn(key: string): Hold | undefined {
    for (const hold of this.keyHolds) if (hold.turn.hasKey && hold.tenure.key === key) return hold;
    return undefined;
  }

  lockOn(key: string = this.key): HeldLock | undefined {
    const hold = this.holdOn(key);
    return hold && new LockView(key, hold.tenure.fence, this);
  }

  findLoss(now: number = this.app.env.now()): LockLostError | undefined {
    for (const { tenure } of this.keyHolds) if (tenure.findLoss(now)) return tenure.loss;
    return undefined;
  }

  /** As `findLoss`, but a lease that has run out since the last look does not count. */
  knownLoss(): LockLostError | undefined {
    return this.findLoss(-Infinity);
  }

  assertNoLoss(): void {
    const loss = this.findLoss();
    if (loss) throw loss;
  }

  assertHeld(): void {
    this.assertNoLoss();
    if (!this.keyHolds.every(({ turn }) => turn.hasKey)) throw new LockLostError(this.key, 'released');
  }

  keyLost(error: LockLostError, key: object): void {
    const tenure = key as Tenure;
    if (this.wait) return this.wait.keyLost(error, tenure);
    // The call may have given this key back before its work started, and have taken it anew.
    if (!tenure.hasStarted) return;
    // Nobody may ever release a lost handle, and shutdown must not wait for that.
    if (this.isHandle) tenure.stopCounting();
    this.losses?.abort(error);
  }

  moveToScopes(): { key: HeldKey; scope: Scope }[] {
    const moved: { key: HeldKey; scope: Scope }[] = [];
    for (const hold of this.keyHolds) {
      const { keepers, isNew } = keepInScopes(this, hold);
      for (const scope of keepers) (this.keepers ??= new Set()).add(scope);
      if (isNew) moved.push({ key: hold.tenure, scope: keepers.at(-1)! });
    }
    return moved;
  }

  onFinish(listener: FinishListener): void {
    (this.finishListeners ??= []).push(listener);
  }

  /**
   * Without this, a job that starts its next run from inside its lock would have every earlier run in its call chain.
   * It is repeated at each release, since the call lives on for as long as a nested call has a key that it took.
   */
  skipDeadLinks(): void {
    this.outer = firstAlive(this.outer);
  }

  retain(): void {
    this.users++;
  }

  leave(): Promise<unknown> | undefined {
    const now = this.app.env.now();
    // A lease that has run out under the work counts as lost, even if its alarm has had no chance to fire.
    this.findLoss(now);
    if (--this.users !== 0) return undefined;

    const { keyHolds, keepers, finishListeners } = this;
    for (const { tenure, turn } of keyHolds) {
      tenure.turnList.end(turn);
      // A `maxHold` limits its own call, and not the scope that keeps the key afterwards.
      if (keepers && tenure.taker === this) tenure.liftMaxHold();
    }
    const finishing = finishListeners?.map((listener) => finishAfter([...(keepers ?? [])], listener));
    const released = releaseEnded(keyHolds, now);
    this.skipDeadLinks();
    this.keepers = this.finishListeners = undefined;
    return finishing ? Promise.all([released, ...finishing]) : released;
  }
}

/** Runs `listener` once: as soon as one of the scopes has failed, or all have succeeded. They can end in any order. */
function finishAfter(scopes: readonly KeepingScope[], listener: FinishListener): Promise<unknown> | undefined {
  if (scopes.some(({ state }) => state === 'failed')) return listener('rolled-back');
  const undecided = new Set(scopes.filter(({ isOpen }) => isOpen));
  if (undecided.size === 0) return listener('committed');
  for (const scope of undecided) {
    scope.onEnd(() => {
      if (!undecided.delete(scope)) return undefined;
      if (scope.state === 'succeeded') return undecided.size === 0 ? listener('committed') : undefined;
      undecided.clear();
      return listener('rolled-back');
    });
  }
  return undefined;
}

/** Follows the end of these holds' turns. Returns a promise, which never rejects, if there are releases to wait for. */
export function releaseEnded(holds: readonly Hold[], now: number): Promise<unknown> | undefined {
  if (holds.length === 1) return holds[0].tenure.afterTurn(now);
  const releases = holds.map(({ tenure }) => tenure.afterTurn(now)).filter((release) => release !== undefined);
  return releases.length > 0 ? Promise.all(releases) : undefined;
}
