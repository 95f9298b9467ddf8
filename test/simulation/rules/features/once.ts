import type { LockOnceEvent } from '../../../../libs/redis-lock/src/index.js';
import { ERRAND_KEYS } from '../../errands/errand.js';
import { marker } from '../../markers.js';
import type { Call } from '../../workload/call.js';
import { codeOf } from '../../workload/caller.js';
import { FORGETS, type Forgetting } from '../../workload/features/once.js';
import { type Scope, SCOPE_SETTLED, scopesOf } from '../../workload/features/scopes.js';
import type { StoredLock } from '../../world/store.js';
import type { World } from '../../world/world.js';
import { backersOf, isOld, isVoid, type Rule } from '../rule.js';

const FORGOTTEN_RUN = marker('a forget while the method runs');
const COPY_IN_SCOPE = marker('a copy of a result that a scope has yet to store');
const RUN_AFTER_SAVEPOINT = marker('a second run in a scope, after an inner scope failed');
const STORED_UNDER_LISTENER = marker('a result that is stored while an unawaited call has the key');
const SHARED_ERROR = marker("a waiter that gets the method's error");
const UNCONFIRMED = marker('an unconfirmed result');
const ACROSS_RELEASES = marker('a result that another release replays');

/** A call with `once` whose method has started. */
class Run {
  readonly key: string;
  /** The scopes that keep its key, and so its result. */
  readonly scopes: Scope[];
  /** When the store first had its result, and until when it is to have it. */
  storedAt = Infinity;
  storedUntil = -Infinity;
  /** Whether its process has published that the result is unconfirmed. */
  isDoubted = false;
  /** Whether its caller has every reason to think that the result is stored. */
  isConfirmed = false;

  constructor(
    readonly call: Call,
    /** When it got the key, at the earliest. */
    readonly since: number,
  ) {
    this.key = call.keys[0];
    this.scopes = call.isReentrant ? scopesOf(call).filter(({ isOpen }) => isOpen) : [];
  }

  get hasReturned(): boolean {
    return !this.call.isWorking && !this.call.thrown;
  }

  /** Whether a scope has thrown with its result inside. */
  get isDropped(): boolean {
    return this.scopes.some(({ thrown, endedAt }) => thrown && endedAt >= this.call.endedAt);
  }

  isAlike({ keys, plan }: Call): boolean {
    return keys[0] === this.key && plan.once!.fingerprint === this.call.plan.once!.fingerprint;
  }

  /** Whether `call` may have got the result from a scope that both are in, before the store had it. */
  mayReach(call: Call): boolean {
    const { askedAt } = call;
    const wasDropped = this.scopes.some(
      ({ thrown, endedAt }) => thrown && endedAt < askedAt && endedAt >= this.call.endedAt,
    );
    const wasPending = [this.call, ...this.scopes].some(({ settledAt }) => settledAt >= askedAt);
    const sharesScope = scopesOf(call).some((scope) => scopesOf(this.call).includes(scope));
    return this.hasReturned && wasPending && !wasDropped && sharesScope;
  }

  /** Whether a scope that `call` is in has the result now, so that `call` must get a copy. */
  isKeptFor(call: Call): boolean {
    const isSound =
      this.call.outcome === 'done' && this.hasReturned && this.scopes.every(({ thrown, error }) => !thrown && !error);
    return isSound && scopesOf(call).some((scope) => scope.isOpen && this.scopes.includes(scope));
  }
}

/**
 * A successful call has its result stored, unless it was forgotten. The method then does not start again within
 * `keepFor`, and only the same fingerprint gets a copy. Nobody gets a result that was forgotten before they came.
 */
export function results(world: World): Rule {
  const runs: Run[] = [];
  const forgettings: Forgetting[] = [];
  const violation = (text: string): void => world.violation('once', text);
  const runNamed = (name: unknown): Run | undefined => runs.find(({ call }) => call.name === name);
  const runOf = (record: string): Run | undefined => runNamed(/call \d+/.exec(record)?.[0]);

  /** A `forget` reaches nothing that was set after it ended, unless it is an earlier release's. */
  const mayBeForgotten = ({ key, since }: Run): boolean =>
    forgettings.some((each) => each.key === key && (each.endedAt >= since || isOld(each)));

  /** Whether a `forget` that covers the run had resolved before `time`. An earlier release covers no run in progress. */
  const wasForgotten = ({ key, call, storedAt }: Run, time: number): boolean =>
    forgettings.some((each) => {
      const coversFrom = isOld(each) || isOld(call) ? storedAt : call.startedAt;
      return (
        each.key === key && each.hasResolved && each.askedAt > coversFrom && each.endedAt <= time && each.askedAt < time
      );
    });

  /** The rules read Redis between scripts, so they miss a result that one batch of its process both stores and forgets. */
  const mayHaveBeenStored = (run: Run): boolean =>
    run.storedAt < Infinity ||
    (run.hasReturned &&
      !run.isDropped &&
      forgettings.some(
        ({ key, process, askedAt, endedAt }) =>
          key === run.key &&
          process === run.call.process &&
          endedAt > run.call.endedAt &&
          askedAt <= Math.max(...[run.call, ...run.scopes].map(({ settledAt }) => settledAt)),
      ));

  function checkSharedError(call: Call, error: Error): void {
    const run = runs.find((each) => each.call.thrown === error && each.isAlike(call));
    if (!run || run.call.process !== call.process || run.call.settledAt < call.askedAt) {
      violation(`${call.name} has got an error that is not from a run that it waited for.`);
    } else if ((error.name === 'AbortError' || codeOf(error)) && !isOld(call)) {
      const what = (error as { deadlock?: unknown }).deadlock ? 'deadlock' : error.name;
      violation(`${call.name} has got the ${what} of ${run.call.name}, which is not about the work.`);
    }
    world.reach(SHARED_ERROR);
  }

  function checkCopy(call: Call): void {
    const { process, askedAt } = call;
    const run = runNamed(call.error);
    if (!run?.isAlike(call))
      return violation(`${call.name} has got the result of a call with another key or fingerprint.`);
    const got = `${call.name} has got the result of ${run.call.name}`;
    if (run.call.process.plan.release !== process.plan.release) world.reach(ACROSS_RELEASES);
    if (run.mayReach(call)) return world.reach(COPY_IN_SCOPE);
    if (!mayHaveBeenStored(run)) violation(`${got}, which is not stored.`);
    if (wasForgotten(run, askedAt) && !isOld(call)) violation(`${got}, which was forgotten before it came.`);
    if (run.storedAt < Infinity && run.storedUntil + world.moment < askedAt && !process.troubles.any(run.storedUntil))
      violation(`${got}, which had expired.`);
  }

  function checkNewResult(run: Run | undefined, key: string, before: StoredLock, expiry: number): void {
    const wasHolder = before.holders.some(
      (holder) => holder.process === run?.call.process && holder.expiry > world.now,
    );
    if (!run?.hasReturned || run.key !== key || !wasHolder)
      return violation(`Redis has a result for ${key} that is not its holder's.`);
    const { call, scopes } = run;
    const subject = `The result of ${call.name}`;
    if (Math.abs(expiry - world.now - call.plan.once!.keepFor) > 2)
      violation(`${subject} is not kept for its keepFor.`);
    if (wasForgotten(run, world.now))
      violation(`${subject} is stored, though it was forgotten after its method had started.`);
    if (scopes.some(({ isOpen }) => isOpen) || run.isDropped)
      violation(`${subject} is stored, though its scope has not returned.`);
    if (world.holdsOn(key).some(({ root }) => root.call === call)) world.reach(STORED_UNDER_LISTENER);
    run.storedAt = Math.min(run.storedAt, world.now);
  }

  /** The call, or one of its scopes, has settled. */
  function conclude(run: Run): void {
    const { call, scopes } = run;
    const hasSucceeded =
      call.outcome === 'done' &&
      run.hasReturned &&
      scopes.every(({ settledAt, error }) => settledAt < Infinity && !error);
    if (!hasSucceeded || run.isDoubted || isOld(call) || call.process.closingSince < world.now) return;
    if (run.storedAt < Infinity) run.isConfirmed = true;
    else if (mayBeForgotten(run)) world.reach(FORGOTTEN_RUN);
    else violation(`${call.name} has ended well, and its result is neither stored nor unconfirmed.`);
  }

  world.on(FORGETS, (forgetting) => forgettings.push(forgetting));
  world.on(SCOPE_SETTLED, (scope) => runs.filter(({ scopes }) => scopes.includes(scope)).forEach(conclude));
  world.listen<LockOnceEvent>('once', ({ key, outcome }) => {
    if (outcome !== 'unconfirmed' || key.startsWith(ERRAND_KEYS)) return;
    const process = world.running!;
    world.history.tell(process.name, `has no confirmation of the result of ${key}`);
    world.reach(UNCONFIRMED);
    const doubted = runs.filter(
      (run) => run.key === key && run.call.process === process && run.hasReturned && !run.isConfirmed,
    );
    for (const run of doubted) run.isDoubted = true;
    if (
      !process.plan.release &&
      !doubted.some(({ call }) => process.troubles.any(call.endedAt) || process.state !== 'running')
    ) {
      violation(`${process.name} calls a result of ${key} unconfirmed, though the store has answered.`);
    }
  });

  return {
    stored(key, before, { result }, sender) {
      const isSame = result?.record === before.result?.record;
      const earlier = before.result && before.result.expiry > world.now + 1 ? runOf(before.result.record) : undefined;
      if (sender && earlier && !isSame && !mayBeForgotten(earlier))
        violation(`The result of ${earlier.call.name} is dropped before its time.`);
      const run = result && runOf(result.record);
      if (sender && result && !isSame) checkNewResult(run, key, before, result.expiry);
      if (run) run.storedUntil = result.expiry;
    },
    started(call) {
      if (!call.plan.once) return;
      const [hold] = call.holds;
      const earlier = runs.filter((run) => run.key === hold.key && !mayBeForgotten(run));
      const grantedAt = Math.min(call.startedAt, ...backersOf(world, hold).map(({ since }) => since));
      runs.push(new Run(call, isVoid(world, hold) ? call.askedAt : Math.max(call.askedAt, grantedAt)));
      if (hold.parent) world.reach(RUN_AFTER_SAVEPOINT);
      if (isVoid(world, hold)) return;
      const isStored = (run: Run): boolean =>
        run.isConfirmed &&
        run.call.endedAt + run.call.plan.once!.keepFor - 2 > world.now &&
        world.store.voidedAt(run.key) < run.call.askedAt;
      if (earlier.some(isStored) || (world.store.stored(hold.key).result?.expiry ?? 0) > world.now) {
        violation(`The method of ${call.name} starts, though a result is stored.`);
      }
      const first = earlier.find((run) => run.isKeptFor(call));
      if (first) violation(`The method of ${call.name} starts, though its scope has the result of ${first.call.name}.`);
    },
    explains(call) {
      if (!call.plan.once) return false;
      if (call.outcome === 'copied') return true;
      if (call.outcome === 'mismatch') {
        return runs.some(
          (run) => run.key === call.keys[0] && !run.isAlike(call) && (mayHaveBeenStored(run) || run.mayReach(call)),
        );
      }
      // It is refused a key that its scope has for another purpose, or that it is not to re-enter.
      const outermost = scopesOf(call).at(-1);
      const isOtherUse = (other: Call): boolean =>
        other !== call &&
        other.keys.includes(call.keys[0]) &&
        scopesOf(other).includes(outermost!) &&
        (!call.isReentrant || !(other.plan.once || other.isKeeper));
      return codeOf(call.error) === 'LOCK_USAGE' && world.calls.some(isOtherUse);
    },
    settled(call) {
      if (!call.plan.once) return;
      if (call.lock) conclude(runNamed(call.name)!);
      else if (call.outcome === 'copied' && call.error instanceof Error) checkSharedError(call, call.error);
      else if (call.outcome === 'copied') checkCopy(call);
    },
  };
}
