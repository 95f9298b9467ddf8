// The commands about the result of a call that runs once.
import { DECLINED, GONE, type Release, RELEASED, type ResultPayload, type StoreFailure } from '../protocol.js';
import type { Reading, ResultSummary } from '../results.js';
import { endClaim, type Leaving } from './claims.js';
import type { Holder } from './state.js';
import type { Step } from './step.js';

type Stored = Exclude<Release, StoreFailure>;

interface Writing {
  readonly claim: number;
  readonly result: ResultPayload;
}

/**
 * A run reads this version before it starts, and may store its result only if the version is still the same. `forget`
 * changes it. So does a new grant, so a run that lost the key cannot store through a delayed `acquire` that took it
 * again.
 */
const versionOf = ({ fence, forgets = 0 }: Holder): string => `${fence}:${forgets}`;

export function readResult(
  step: Step,
  { claim }: { readonly claim: number | undefined },
): Exclude<Reading, StoreFailure> {
  const { result } = step.state;
  if (result) return { tag: 'found', record: result.record };
  if (claim === undefined) return { tag: 'none', version: '' };
  const held = step.holdOf(claim);
  return held ? { tag: 'none', version: versionOf(held) } : GONE;
}

export function summarizeResult({ state: { result }, context }: Step): ResultSummary | undefined {
  return result && { bytes: Buffer.byteLength(result.record), expiresIn: Math.floor(result.expiresAt - context.now) };
}

export function writeResult(step: Step, { claim, result: { record, keepFor, version } }: Writing): Stored {
  const { result, waiters } = step.state;
  if (result?.record === record) {
    step.confirm();
    return RELEASED;
  }
  const held = step.holdOf(claim);
  if (!held || !version.startsWith(`${held.fence}:`)) return GONE;
  if (result || version !== versionOf(held)) return DECLINED;

  step.change({ result: { record, expiresAt: step.noSoonerThan(keepFor) } });
  const informed = new Set([step.context.sender]);
  for (const waiter of waiters) {
    if (!informed.has(waiter.instance)) step.notify(waiter, { tag: 'stored' });
    informed.add(waiter.instance);
  }
  return RELEASED;
}

export function releaseWithResult(step: Step, command: Writing & Leaving): Stored {
  const outcome = writeResult(step, command);
  endClaim(step, command);
  return outcome;
}

/** Drops the result, and keeps a run in progress from storing its own. Returns whether there was a result. */
export function forget(step: Step): boolean {
  const { result, holders } = step.state;
  if (result) step.change({ result: undefined });
  else step.confirm();
  for (const holder of holders) step.updateHolder(holder, { forgets: (holder.forgets ?? 0) + 1 });
  return result !== undefined;
}
