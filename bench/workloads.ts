export const OURS = 'nestjs-locked';
export const DECORATOR = 'nestjs-locked, @Locked';
export const FIRST_RELEASE = 'first release';
export const BARE_FENCED = 'bare fenced lock';
export const BARE_HAND_OVER = 'bare hand-over';
export const LIBRARIES = [
  OURS,
  DECORATOR,
  FIRST_RELEASE,
  'redis-semaphore',
  'redis-semaphore, pipelined',
  'redlock',
  '@sesamecare-oss/redlock',
  'murlock',
  'bare SET NX',
  BARE_FENCED,
  BARE_HAND_OVER,
] as const;
export type Library = (typeof LIBRARIES)[number];

/** What each call asks for. A peer that has no `fair` takes its ordinary lock. */
export interface Terms {
  readonly fair?: boolean;
  readonly permits?: number;
}

/** How the callers of one round behave. */
export interface Load {
  readonly processes: number;
  /** In each process. */
  readonly callers: number;
  /** One key for all, or this many new ones for each call. */
  readonly keys: 'one' | number;
  readonly terms?: Terms;
  /** What is done under the lock, to a counter in Redis: a GET and then a SET, or one INCR. */
  readonly work?: 'update' | 'increment';
  /** For how many milliseconds the work then waits, as it would for a database. */
  readonly pause?: number;
  /** How long the callers loop. With 0 each calls once. */
  readonly milliseconds: number;
}

export interface Workload extends Load {
  /**
   * For how many milliseconds each library runs it before the rounds that count. V8 optimizes code only after some
   * thousands of calls, which takes long when each of eight processes gets an eighth of one key's turns.
   */
  readonly warmUp: number;
  /** Our rate is divided by that of the fastest of these. */
  readonly peers: readonly Library[];
  /** Others that a target needs. */
  readonly beside: readonly Library[];
  /** Every library that can do it. */
  readonly able: readonly Library[];
  /** The bare lock that shows the best rate that this library's promises allow, where a peer without them can be faster. */
  readonly limit?: Library;
  /** The least ratio of rates on loopback, and the one to aim for: against the limit if there is one, or else the peer. */
  readonly floor: number;
  readonly aim: number;
  /** The highest ratio of worst waits on loopback. */
  readonly worstWait?: number;
}

const plain = { peers: ['redis-semaphore'], beside: [FIRST_RELEASE], able: LIBRARIES, warmUp: 2000 } as const;
const ownKeys = { ...plain, beside: [DECORATOR, FIRST_RELEASE], processes: 1, keys: 1, milliseconds: 1000 } as const;
const hot = { ...plain, processes: 4, callers: 25, keys: 'one', work: 'update', milliseconds: 2000 } as const;
const fleet = { ...hot, processes: 8, callers: 1, beside: [], limit: BARE_HAND_OVER } as const;
const against = (...peers: Library[]): Pick<Workload, 'peers' | 'beside' | 'able'> => ({
  peers,
  beside: [],
  able: [OURS, FIRST_RELEASE, ...peers],
});

export const WORKLOADS: Record<string, Workload> = {
  serial: { ...ownKeys, callers: 1, limit: BARE_FENCED, floor: 0.9, aim: 1 },
  spread: { ...ownKeys, callers: 256, peers: ['redis-semaphore', 'redis-semaphore, pipelined'], floor: 2, aim: 3 },
  hot: { ...hot, floor: 1.8, aim: 3, worstWait: 0.1 },
  burst: { ...hot, callers: 50, milliseconds: 0, warmUp: 0, floor: 10, aim: 15 },
  fleet: { ...fleet, warmUp: 20_000, floor: 0.7, aim: 0.9, worstWait: 0.25 },
  work: { ...fleet, pause: 2, floor: 0.9, aim: 1 },
  fair: { ...hot, ...against('redis-semaphore'), terms: { fair: true }, floor: 0.8, aim: 1, worstWait: 0.1 },
  permits: {
    ...hot,
    ...against('redis-semaphore'),
    terms: { permits: 4 },
    work: 'increment',
    floor: 1.5,
    aim: 3,
    worstWait: 0.1,
  },
  keys: { ...ownKeys, ...against('redlock', '@sesamecare-oss/redlock'), callers: 1, keys: 10, floor: 0.6, aim: 1 },
};

export function describeLoad({ processes, callers, keys, pause, milliseconds }: Load): string {
  const taken = keys === 'one' ? 'one key' : keys === 1 ? 'own keys' : `${keys} keys a call`;
  return `${processes} × ${callers}, ${taken}${pause ? `, ${pause} ms of work` : ''}${milliseconds ? '' : ', once'}`;
}

/** The kinds of lock in a backlog. On each key, the callers take these options in turn. */
export const BACKLOGS: Record<string, (Terms & { mode?: 'shared' })[]> = {
  exclusive: [{}],
  fair: [{ fair: true }],
  permits: [{ permits: 2 }],
  readers: [{ mode: 'shared' }, { mode: 'shared' }, { mode: 'shared' }, {}],
};

/** Milliseconds on a clock that all the processes of one machine share. */
export const machineTime = (): number => Number(process.hrtime.bigint()) / 1e6;

/** The limit of the part "rates", and the libraries that keep it. Bottleneck has two ways to say it. */
export const RATE = { limit: 1000, per: 1000 } as const;
export const PACERS = [OURS, 'Bottleneck, reservoir', 'Bottleneck, minTime'] as const;
export type Pacer = (typeof PACERS)[number];
