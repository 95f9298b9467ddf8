// The commands about holds that belong to no process. Such a hold is an ordinary holder of the kind `token`, so the key
// is never free while it moves from a claim to a token or back. `../tokens.ts` describes loans.
import { type Busy, GONE, RELEASED, type TakeOver, type TokenPayload } from '../protocol.js';
import { lentTo, TOKEN_GONE, type TokenHold } from '../tokens.js';
import { endClaim, type Leaving } from './claims.js';
import { type Holder, onLoan } from './state.js';
import { type Admission, describeHolder, type Step } from './step.js';

interface BySecret {
  readonly secret: string;
}

/** Returns the hold that belongs to the token, also while a claim has borrowed it. */
function tokenHold(step: Step, secret: string): Holder | undefined {
  return step.state.holders.find((holder) => holder.secret === secret);
}

/** Ends the claim, and keeps its hold under the token's secret. */
export function detach(
  step: Step,
  command: Leaving & { readonly grantedFence: number; readonly token: TokenPayload },
): typeof RELEASED | typeof GONE {
  const { claim, grantedFence, lastFence, keepFor, token } = command;
  const held = step.holdOf(claim);
  // The fencing token must match. A delayed `acquire` of this claim may have taken the key again after the token was
  // spent, and detaching that new hold would make the spent token valid again.
  if (held?.fence === grantedFence) {
    const expiresAt = step.noSoonerThan(Math.max(token.ttl, keepFor));
    step.updateHolder(held, { kind: 'token', secret: token.secret, fence: lastFence || grantedFence, expiresAt });
    step.skipFences(lastFence);
    return RELEASED;
  }
  endClaim(step, { claim, lastFence, keepFor: 0 });
  if (tokenHold(step, token.secret)?.kind !== 'token') return GONE;
  step.confirm();
  return RELEASED;
}

/** Gives the token's hold to the claim, with a whole lease. The token is spent, unless the claim only borrows. */
export function takeOver(
  step: Step,
  command: { readonly claim: number; readonly lease: number; readonly token: TakeOver },
): Admission | Busy {
  const { claim, lease, token } = command;
  const { now } = step.context;
  // When the command is repeated, the claim may have the hold already.
  const own = step.holdOf(claim);
  const found = own ?? tokenHold(step, token.secret);
  if (!found) return TOKEN_GONE;
  if (found.loan && !own) return lentTo(describeHolder(found, now));

  const { limit, weight } = found;
  const terms = { limit, weight, name: token.name ?? found.name, label: token.label ?? found.label };
  const fence = found.kind === 'lapsed' ? step.nextFence() : found.fence;
  const tenancy = token.borrows
    ? onLoan({ leaseEndsAt: now + lease, tokenExpiresAt: found.loan?.tokenExpiresAt ?? found.expiresAt })
    : { secret: undefined, expiresAt: now + lease };
  step.updateHolder(found, { ...step.claimant(claim), ...terms, kind: 'claim', fence, ...tenancy });
  return { tag: 'granted', fence, mostPasses: 0, terms };
}

/** Makes a borrowed hold the claim's own. */
export function spendToken(step: Step, { claim }: { readonly claim: number }): typeof RELEASED | typeof GONE {
  const held = step.holdOf(claim);
  if (!held) return GONE;
  // A repeat writes again too, which makes sure that the change is also on disk, and on the standby if there is one.
  step.updateHolder(held, { secret: undefined, loan: undefined, expiresAt: held.loan?.leaseEndsAt ?? held.expiresAt });
  return RELEASED;
}

/** Gives the holds whose borrowers have not renewed in time back to their tokens. */
export function lapseLoans(step: Step): void {
  for (const holder of step.state.holders) {
    if (holder.loan && holder.loan.leaseEndsAt <= step.context.now) {
      step.updateHolder(holder, { kind: 'lapsed', loan: undefined });
    }
  }
}

export function findToken(step: Step, { secret }: BySecret): TokenHold | undefined {
  const found = tokenHold(step, secret);
  return found && { holder: describeHolder(found, step.context.now), isLent: found.loan !== undefined };
}

export function extendToken(step: Step, { secret, ttl }: BySecret & { readonly ttl: number }): TokenHold | undefined {
  const found = tokenHold(step, secret);
  if (!found) return undefined;
  const { loan } = found;
  const expiresAt = step.noSoonerThan(ttl);
  step.updateHolder(
    found,
    loan ? onLoan({ ...loan, tokenExpiresAt: Math.max(loan.tokenExpiresAt, expiresAt) }) : { expiresAt },
  );
  return findToken(step, { secret });
}

export function releaseToken(step: Step, { secret }: BySecret): TokenHold | undefined {
  const found = findToken(step, { secret });
  if (!found) step.confirm();
  else if (!found.isLent) step.removeHolder(tokenHold(step, secret)!);
  return found;
}

/** Ends a hold whose detach got no answer, whether the claim still has it or the token. */
export function abandon(
  step: Step,
  { claim, secret }: BySecret & { readonly claim: number },
): typeof RELEASED | typeof GONE {
  const ofToken = tokenHold(step, secret);
  const found = [step.holdOf(claim), ofToken?.kind === 'token' ? ofToken : undefined];
  step.removeUnreported((holder) => found.includes(holder));
  return found.some(Boolean) ? RELEASED : GONE;
}
