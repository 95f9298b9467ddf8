import type { LockLostError } from '../../../../libs/redis-lock/src/index.js';
import { marker } from '../../markers.js';
import { DETACHED, type Token, type Use, USE_BEGINS, USE_ENDS } from '../../workload/features/tokens.js';
import type { Holder } from '../../world/store.js';
import type { World } from '../../world/world.js';
import { holdersOf, isOld, ms, type Rule } from '../rule.js';

const EXTENDED_TWICE = marker('an extend after one that had trouble');
const ACROSS_RELEASES = marker('a token that another release resumes');
const DETACHED_AGAIN = marker('a resumed hold that is detached again');

/** A `detach` or an `extend`, which gives the token its expiry. */
interface Setter {
  readonly ttl: number;
  readonly askedAt: number;
  readonly use?: Use;
}

class TokenState {
  /** Those that may yet be the last to have set the expiry. */
  setters: Setter[];
  /** How many calls have tried to end it, and which one has. */
  enders = 0;
  endedBy: Use['step'] | undefined;

  constructor({ ttl, from }: Token) {
    this.setters = [{ ttl, askedAt: from.endedAt }];
  }

  /** Until when it must be held. */
  get until(): number {
    return Math.min(...this.setters.map(({ askedAt, ttl }) => askedAt + ttl - 2));
  }

  /**
   * An `extend` that has worked overrides the `detach`, and those that had ended before it began. An earlier release's
   * may still arrive late itself, and does nothing to stop another that does.
   */
  overrideBy(last: Use): void {
    const mayComeLater = (use: Use): boolean => use === last || use.endedAt > last.askedAt || isOld(use) || isOld(last);
    this.setters = this.setters.filter(({ use }) => use && mayComeLater(use));
  }
}

/**
 * A token is resumed at most once. Until then its key stays taken for the `ttl` that it was last given, whatever its
 * last owner has sent, and whichever earlier `extend` arrives late.
 */
export function tokens(world: World): Rule {
  const states = new Map<Token, TokenState>();
  const violation = (text: string): void => world.violation('tokens', text);
  const isPromised = ({ from }: Token): boolean => world.store.voidedAt(from.keys[0]) < from.askedAt - from.lease;
  /** Two permits can have the same fence, so the token's secret must match too. */
  const holderOf = ({ text, from: { holds } }: Token): Holder | undefined =>
    holdersOf(world, holds[0].key).find(
      ({ fence, process, secret }) => fence === holds[0].fence && !process && secret === text.split('.').at(-2),
    );

  function checkRefusal({ token, step, askedAt }: Use, state: TokenState): void {
    const isAlone = state.enders === (typeof step === 'number' ? 0 : 1);
    // A command that is sent again, after its reply was lost, finds its own work: a release at once, and a resume when
    // the lease that it began has run out.
    const mayHaveEnded = step === 'release' || (step === 'resume' && world.now - askedAt >= token.from.lease);
    const mayBeRepeat = mayHaveEnded && world.troubledUntil >= askedAt;
    if (isAlone && world.now < state.until && isPromised(token) && !mayBeRepeat) {
      violation(`The token of ${token.from.name} is refused before its time.`);
    }
  }

  function checkSuccess(use: Use, state: TokenState): void {
    const { token, step, process } = use;
    if (typeof step === 'number') {
      if (state.setters.some((setter) => setter.use?.process.troubles.any(setter.askedAt, use.askedAt)))
        world.reach(EXTENDED_TWICE);
      return state.overrideBy(use);
    }
    // A release does not wait for the replica, so a failover can undo it.
    const isUndone = (step === 'release' || state.endedBy === 'release') && world.store.forgotAt > token.from.askedAt;
    if (state.endedBy && !isUndone)
      violation(`The token of ${token.from.name} could ${step} after a ${state.endedBy}.`);
    state.endedBy = step;
    if (step === 'resume' && process.plan.release !== token.from.process.plan.release) world.reach(ACROSS_RELEASES);
  }

  world.on(DETACHED, (token) => {
    states.set(token, new TokenState(token));
    if (token.from.inherits) world.reach(DETACHED_AGAIN);
  });
  world.on(USE_BEGINS, (use) => {
    const state = states.get(use.token)!;
    if (typeof use.step === 'number') state.setters.push({ ttl: use.step, askedAt: use.askedAt, use });
    else state.enders++;
  });
  world.on(USE_ENDS, (use) => {
    if (use.wasHeld !== undefined) (use.wasHeld ? checkSuccess : checkRefusal)(use, states.get(use.token)!);
  });

  return {
    // A detach that is sent again after its ttl finds the hold over.
    explains: ({ outcome, error, plan, process, endedAt }) =>
      outcome === 'lost' &&
      (error as LockLostError).reason === 'gone' &&
      plan.ttls !== undefined &&
      world.now > endedAt + plan.ttls[0] - 2 &&
      process.troubles.any(endedAt),
    stored(key, _before, _after, sender) {
      for (const [token, { setters, enders }] of states) {
        const holder = sender && enders === 0 && token.from.keys[0] === key ? holderOf(token) : undefined;
        if (!holder || Math.abs(holder.moved) <= 2) continue;
        const left = holder.expiry - world.now;
        if (!setters.some(({ ttl }) => Math.abs(left - ttl) <= 2)) {
          violation(`The token of ${token.from.name} is given ${ms(left)}, which a later extend had overridden.`);
        }
      }
    },
    stepped() {
      for (const [token, state] of states) {
        if (state.enders === 0 && world.now < state.until && isPromised(token) && !holderOf(token)) {
          violation(`Redis no longer has the token of ${token.from.name}, before its time.`);
        }
      }
    },
  };
}
