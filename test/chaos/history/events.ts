// What a run records. Every time is in milliseconds on the machine's monotonic clock, which all its processes share.
import type { Release } from '../../../tools/releases.js';

export const now = (): number => Number(process.hrtime.bigint()) / 1e6;

/** The `limit` of a shared lock. JSON has no infinity. */
export const SHARED = Number.MAX_SAFE_INTEGER;

export interface Asked {
  type: 'asked';
  call: string;
  /** A worker keeps its number, and its network, when a new process replaces one that ended. */
  worker: number;
  process: string;
  /** Set if the process runs the package of an earlier release. */
  release?: Release;
  kind: string;
  keys: string[];
  limit: number;
  /** How much of the limit the call takes. One, if not given. */
  weight?: number;
  wait: number;
  lease: number;
  fair?: boolean;
  minHold?: number;
  maxHold?: number;
  /** Set for a call with `once`. */
  keepFor?: number;
  /** The call whose lock this one re-enters. */
  outer?: string;
}

export type CallEvent =
  /** The work starts. There is one fence for each key. */
  | { type: 'entered'; call: string; fences: number[] }
  /** Its time was read between two successful `assertHeld()` calls. */
  | { type: 'held'; call: string }
  /** `assertHeld()` threw. */
  | { type: 'lost'; call: string; reason: string; aborted: boolean }
  /** The work is over. */
  | { type: 'left'; call: string }
  /** The caller has its answer: `ok`, `cancelled`, the code of a lock error, or the text of any other error. */
  | { type: 'ended'; call: string; outcome: string };

/** The storage acknowledged a write of what the call had read, plus one. */
export interface Written {
  type: 'written';
  call: string;
  key: string;
  value: number;
}

/** A call with `once` did not run, and got the result of another. */
export interface Copied {
  type: 'copied';
  call: string;
  of: string;
}

/** A worker of another release resumed the call's token and detached it again, and the call resumed that new token. */
export interface Lent {
  type: 'lent';
  call: string;
}

/** The storage turned away a stale fence. */
export interface Refused {
  type: 'refused';
  call: string;
  key: string;
}

/** Recorded when the fault is over. One with no `worker` is a fault of the servers. */
export interface Fault {
  type: 'fault';
  name: string;
  from: number;
  worker?: number;
}

export const FREEZE_WORKER = 'freeze a worker';

export interface Exit {
  type: 'exit';
  process: string;
  /** Set unless the run killed the process, or it ended by itself when its app was closed. */
  problem?: string;
}

/** The faults are over, and each of these processes is about to take each of these keys in a call of kind `RETAKE`. */
export interface Recovery {
  type: 'recovery';
  processes: string[];
  keys: string[];
}

export const RETAKE = 'retake';

/** Every key that is in Redis at the end. */
export interface Remains {
  type: 'remains';
  keys: string[];
}

export type Event = Asked | CallEvent | Written | Copied | Lent | Refused | Fault | Exit | Recovery | Remains;

export type Timed<E extends Event = Event> = E & { at: number };
