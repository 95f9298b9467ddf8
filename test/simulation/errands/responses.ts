// Requests to an idempotent route, from several processes with one key. HTTP is left to the library's tests.
import { isDeepStrictEqual } from 'node:util';
import type { Outcome } from '../../../libs/redis-lock/src/features/idempotency/stored-response.js';
import { RELEASE_PATIENCE_MS } from '../rules/rule.js';
import { codeOf } from '../workload/caller.js';
import { MANY_WAITERS } from '../workload/plan.js';
import type { World } from '../world/world.js';
import { type Errand, ERRAND_KEYS, type Story } from './errand.js';

/** Shorter than the 10 s for which a process goes on trying to store a response. */
const KEEP_FOR_MS = 8000;

export interface RequestPlan {
  readonly fingerprint: string;
  /** What the handler stores for a repeated request: its response, a note that the response is gone, or nothing. */
  readonly kind: 'response' | 'gone' | 'nothing';
  readonly work: number;
  readonly lease: number;
  readonly wait: number;
}

/** A request whose handler has returned. */
interface Served {
  readonly errand: Errand;
  readonly fingerprint: string;
  readonly outcome: Outcome;
  readonly at: number;
}

/** Whether the request has ended in a way that leaves a response in the store: its own, or one that was there first. */
function hasLeftResponse({ errand: { world, process, beganAt, endedAt } }: Served): boolean {
  if (endedAt === Infinity || process.closingSince <= endedAt || world.store.forgotAt >= beganAt) return false;
  // A request that has lost its lock makes a second attempt to store its response. A full store refuses that at once,
  // and `maxWaiters` may turn that attempt away.
  return !process.troubles.any(endedAt - RELEASE_PATIENCE_MS, endedAt) && world.plan.maxWaiters === MANY_WAITERS;
}

function outcomeOf(kind: RequestPlan['kind'], name: string): Outcome | undefined {
  if (kind === 'nothing') return undefined;
  if (kind === 'gone') return { gone: 'broken' };
  return { status: 201, headers: [['location', name]], body: Buffer.from(name), isText: true };
}

/** Requests for one key. Each episode has its own record of those that were served. */
export function requests(plans: readonly RequestPlan[]): Story[] {
  const servedIn = new WeakMap<World, Served[]>();
  return plans.map(({ fingerprint, kind, work, lease, wait }) => {
    return async (errand) => {
      const { world, app, name, beganAt } = errand;
      const served = servedIn.get(world) ?? [];
      servedIn.set(world, served);
      let hasRun = false;
      const request = app.runIdempotent({
        key: `${ERRAND_KEYS}request`,
        fingerprint,
        keepFor: KEEP_FOR_MS,
        terms: { lease, wait },
        async serve() {
          errand.always(!hasRun, 'a request runs its handler once');
          hasRun = true;
          const isKept = served.length > 0 && world.now < served[0].at + KEEP_FOR_MS - 2;
          const first = served.find((each) => each.errand.endedAt < beganAt && hasLeftResponse(each));
          const mayBeLost = served.some((each) => world.store.forgotAt >= each.errand.beganAt);
          errand.always(!isKept || !first || mayBeLost, `no handler runs after that of ${first?.errand.name}`);
          await errand.sleep(work);
          const outcome = outcomeOf(kind, name);
          if (outcome) served.push({ errand, fingerprint, outcome, at: world.now });
          return outcome;
        },
      });

      const replay = await request.catch((error: unknown) => {
        errand.always(!hasRun, `a request that has run does not fail, but it has: ${String(error)}`);
        const isMismatch = codeOf(error) === 'LOCK_MISMATCH' && served.some((each) => each.fingerprint !== fingerprint);
        if (!isMismatch && codeOf(error) !== 'LOCK_BUSY') throw error;
        return 'refused' as const;
      });
      if (replay === 'refused') return;
      errand.always(hasRun === (replay === undefined), 'a request either runs or gets a replay');
      if (!replay) return;
      const isReplayOf = ({ outcome, fingerprint: its }: Served): boolean =>
        its === fingerprint && isDeepStrictEqual({ ...outcome, version: 1 }, replay);
      errand.always(served.some(isReplayOf), 'a replay is the outcome of a request with the same fingerprint');
    };
  });
}
