// Small scenarios, which are tried with every fault and every pair of faults at every step.
import { runErrand } from '../errands/errand.js';
import { requests } from '../errands/responses.js';
import { locked } from './caller.js';
import { forceRelease } from './features/force-release.js';
import { lead } from './features/leaders.js';
import { book, inScope, query, takeOver, type Use } from './features/loans.js';
import { forget } from './features/once.js';
import { fallbacks } from './features/options.js';
import { takePart, type Work } from './features/partitions.js';
import { limited, type Rate } from './features/rates.js';
import { callJob, type Job } from './features/schedules.js';
import { holdLocks } from './features/scopes.js';
import { detach, type UsePlan } from './features/tokens.js';
import {
  type Action,
  type CallPlan,
  KEYS,
  type Kind,
  MANY_WAITERS,
  type Nested,
  type Plan,
  type Terms,
  WARM,
} from './plan.js';

const [A, B, C, D] = KEYS;

type Options = Kind & Partial<Terms>;

function call(work: number, { mode, permits, fair, ...terms }: Options = {}, keys: string[] = [A]): CallPlan {
  return {
    keys,
    work,
    kind: { mode, permits, fair },
    terms: { lease: 3000, wait: Infinity, ...terms },
    watch: 'assert',
  };
}

const actionOf = (what: CallPlan | Action): Action => (typeof what === 'function' ? what : locked(what));

/** Each caller is its process, how many ms after the first it calls, and what it does. */
function scenario(
  callers: [process: number, delay: number, what: CallPlan | Action][],
  rest: Partial<Plan> = {},
): Plan {
  return {
    keys: [A],
    features: [],
    leases: [],
    topology: 'single',
    pubSub: 'works',
    replicas: 0,
    latency: 0.3,
    marksAhead: 0,
    drainTimeout: 1000,
    maxWaiters: MANY_WAITERS,
    onDeadlock: 'log',
    processes: [...new Set(callers.map(([process]) => process))].map(() => ({ clockRate: 0.991 })),
    callers: callers.map(([process, delay, what]) => ({ at: WARM + delay, process, actions: [actionOf(what)] })),
    ...rest,
  };
}

const nest = (manner: Nested['manner'], ...all: (CallPlan | Action)[]): Nested[] =>
  all.map((what) => ({ manner, action: actionOf(what) }));

const inTurn =
  (first: CallPlan, second: CallPlan): Action =>
  (at) =>
    locked(first)(at).then(() => locked(second)(at));

const once = (fingerprint: string, options: Options = {}, key: string = A): CallPlan => ({
  ...call(20, options, [key]),
  once: { keepFor: 5000, fingerprint },
});
const leader = (standsFor: number): Action => lead(call(0, { lease: 1000 }), standsFor);
const crossing = (
  held: string,
  wanted: string,
  outer: Options = {},
  inner: Options = { wait: 3500, ...outer },
): CallPlan => ({
  ...call(0, { lease: 10_000, ...outer }, [held]),
  nestsAfter: 5,
  nested: nest('beside', call(0, inner, [wanted])),
});
const token = (ttl: number, ...uses: UsePlan[]): Action => detach(call(5), { ttl, uses });
/** Two that race, and one that comes when the key is free again. */
const RESUMES = [1600, 1600, 1700].map((after, i): UsePlan => ({ steps: ['resume'], process: i % 2, after }));
const handedTo = (process: number): Action => token(900, { process, after: 10, steps: [1200, 'resume'] });
const sale = (options: Partial<CallPlan>, lease: number = 3000): Use =>
  takeOver('withToken', { ...call(50, { lease, wait: 4000 }), ...options });
/** Each user is [process, when, ...uses]. The token lasts through all faults of a small scenario. */
const seats = (keys: string[], ...users: [number, number, ...Use[]][]): Action =>
  book(
    call(0, FAIR, keys),
    [12_000],
    users.map(([process, after, ...uses]) => ({ process, after, uses })),
  );
const savepoint = holdLocks({ work: 0, nested: nest('in turn', once('x')), throws: 'error' });

const JOB: Job = { key: 'job', window: 2400, lease: 1000 };
const tick = (number: number): Action => callJob(JOB, number, { work: 5 });
const paced = limited({ limit: 1, per: 1000 }, Infinity);
const BRISK: Rate = { limit: 1, per: 150 };
const WORK: Work = { lease: 2000, ids: ['a', 'b'], laterIds: [], changesAt: Infinity };

const A_AND_C: Partial<Plan> = { keys: [A, C] };
const TWO_PROCESSES: Partial<Plan> = { processes: [{ clockRate: 0.991 }, { clockRate: 0.991 }] };
const TWO_SERVERS: Partial<Plan> = { ...A_AND_C, ...TWO_PROCESSES, topology: 'cluster' };
const BESIDE_RELEASE_2: Partial<Plan> = { processes: [{ clockRate: 0.991 }, { clockRate: 0.991, release: 2 }] };
const FAIR = { fair: true, lease: 6000 };
/** Too long for a message to grant it. */
const LONG = { fair: true, lease: 20_000 };
const TWO = { permits: 2 };
const ONCE = { wait: 0 };

/** The first is still at work a second after any freeze has ended. */
const [firstRequest, repeatedRequest] = requests(
  [4500, 10].map((work) => ({ fingerprint: 'usual', kind: 'response', work, lease: 3000, wait: 2000 })),
);

// prettier-ignore
export const SCENARIOS: Record<string, Plan> = {
  'hand-over': scenario([[0, 0, call(50)], [1, 10, call(10)]]),
  'long-lease': scenario([[0, 0, call(50, FAIR)], [1, 10, call(0, FAIR)], [0, 55, call(0, FAIR)]]),
  renewal: scenario([[0, 0, call(2100, { lease: 1500 })], [1, 2080, call(2200, ONCE)]]),
  far: scenario([[0, 0, call(2100, { lease: 1500 })]], { latency: 10 }),
  boot: scenario([[0, -WARM, call(0, { wait: 3000 })]]),
  passing: scenario([[0, 0, call(2)], [0, 0, call(2)], [1, 1, call(0)]]),
  'quiet-passing': scenario([[0, 0, call(2)], [0, 0, call(2)], [1, 20, call(0)]]),
  fair: scenario([[0, 0, call(100, FAIR)], [0, 25, call(0, FAIR)], [1, 50, call(0, FAIR)], [0, 75, call(0, FAIR)]]),
  'passed-over': scenario([[0, 0, call(50, LONG)], [1, 20, call(0, LONG)], [0, 40, call(1900, LONG)]]),
  readers: scenario([[0, 0, call(50, { mode: 'shared' })], [1, 10, call(0)], [0, 20, call(0, { mode: 'shared' })]]),
  permits: scenario([[0, 0, call(50, TWO)], [0, 0, call(30, TWO)], [1, 10, call(0, TWO)]]),
  race: scenario([[0, 0, call(5, ONCE, [A, D])], [1, 0, call(5, ONCE, [D, A])]], { keys: [A, D], topology: 'cluster' }),
  'four-keys': scenario([[0, 0, call(5, { wait: 20 }, [A, B, C, D])], [1, 0, call(50, ONCE, [D, C])]], { keys: KEYS, topology: 'cluster' }),
  'second-key': scenario([[0, 0, call(300, {}, [C])], [1, 10, call(0, { lease: 1000 }, [A, C])]], A_AND_C),
  'clock-set-back': scenario([[0, 0, call(2)], [0, 0, call(2)]], { marksAhead: 60_000 }),
  replicas: scenario([[0, 0, call(50)], [1, 10, call(450)]], { replicas: 1 }),
  shards: scenario([[0, 0, call(20, { wait: 5000 }, [A, C])], [1, 10, call(0, {}, [C])]], { ...A_AND_C, topology: 'shards' }),
  fallback: scenario([[0, 0, call(300)], [1, 10, { ...call(0), onUnavailable: 'run' }]], { features: [fallbacks.name] }),
  once: scenario([[0, 0, once('x')], [1, 5, once('x')], [1, 60, once('y')]]),
  replay: scenario([[0, 0, once('x')], [0, 100, inTurn(once('x'), call(0, ONCE))], [0, 100, call(0)]]),
  'once-at-once': scenario([[0, 0, once('x', { lease: 10_000, wait: 0 })]]),
  'min-hold': scenario([[0, 0, call(10, { minHold: 200 })], [1, 5, call(10)]]),
  request: scenario([[0, 0, runErrand('request', firstRequest)], [1, 5000, runErrand('request', repeatedRequest)]]),
  'once-listener': scenario([[0, 0, { ...once('x', { maxHold: 100 }), nested: nest('unawaited', call(200)) }], [0, 50, once('x')]]),
  'once-in-scope': scenario([[0, 0, holdLocks({ work: 5, nested: nest('in turn', savepoint, once('x'), once('x')) })], [0, 200, once('x')]]),
  forget: scenario([[0, 0, once('x')], [1, 10, forget(A)], [0, 1200, once('x')], [0, 1800, once('x')]]),
  force: scenario([[0, 0, call(50)], [1, 10, forceRelease(A)], [0, 1200, call(500)]]),
  leaders: scenario([[0, 0, leader(500)], [1, 10, leader(3000)]]),
  token: scenario([[0, 0, token(2000, ...RESUMES)], [1, 8, call(0)]]),
  extend: scenario([[0, 0, token(2000, { process: 0, after: 10, steps: [500, 4000] })]], { replicas: 1 }),
  job: scenario([[0, 0, tick(1)], [1, 2300, tick(1)], [0, 4800, tick(2)]]),
  rate: scenario([[0, 0, paced], [1, 5, paced]]),
  'impatient-rate': scenario([[0, 0, limited(BRISK, 0)], [0, 5, limited(BRISK, 100)], [1, 10, limited(BRISK, Infinity)]]),
  partition: scenario([[0, 0, takePart(WORK, 13_000)], [1, 10, takePart(WORK, 13_000)]]),
  webhook: scenario([[0, 0, seats([C, A], [0, 10, sale({ throws: 'error' }, 600)], [1, 30, sale({})], [0, 90, query('release', 4000)])]], TWO_SERVERS),
  'slow-webhook': scenario([[0, 0, seats([A], [0, 10, sale({ work: 900, throws: 'error' }, 600)], [1, 30, query(20)], [1, 2000, sale({})])]], TWO_PROCESSES),
  'webhook-in-scope': scenario([[0, 0, seats([A], [0, 10, inScope(sale({}), { work: 20, throws: 'error' })], [1, 200, sale({})])]], TWO_PROCESSES),
  'seats-resumed': scenario([[0, 0, seats([A, C], [0, 10, takeOver('resume', call(20))], [1, 10, takeOver('resume', call(20))])]], TWO_SERVERS),
  'hold-locks': scenario([[0, 0, holdLocks({ work: 50, nested: nest('in turn', call(0)) })], [1, 10, call(0)]]),
  circle: scenario([[0, 0, crossing(A, C)], [1, 0, crossing(C, A)]], { ...A_AND_C, onDeadlock: 'fail' }),
  'open-circle': scenario([[0, 0, call(2500, TWO)], [0, 0, crossing(A, C, TWO)], [1, 0, crossing(C, A, {}, TWO)]], A_AND_C),
  'first-release': scenario([[0, 0, call(50)], [1, 10, call(20)], [0, 60, call(0)]], {
    processes: [{ clockRate: 0.991 }, { clockRate: 0.991, release: 1 }],
  }),
  'old-token': scenario([[1, 0, handedTo(0)], [0, 100, handedTo(1)]], BESIDE_RELEASE_2),
  'old-result': scenario([[1, 0, once('x')], [0, 5, once('x')], [0, 100, once('x', {}, C)], [1, 105, once('x', {}, C)]], {
    ...A_AND_C, ...BESIDE_RELEASE_2,
  }),
};
