// What the run and its worker processes say to each other.
import type { Release } from '../../../tools/releases.js';
import type { Address } from '../../support/topology.js';
import type { Flaw } from './toy-lock.js';

/** The exit code of a process that met the first release's own crash, which nothing can mend any more. */
export const KNOWN_CRASH = 70;

export interface WorkerSetup {
  worker: number;
  process: string;
  seed: string;
  folder: string;
  /** Of Redis, or the URL of PostgreSQL. */
  address: Address | string;
  replicas: number;
  /** One caller runs for each of these names from the workload. */
  callers: string[];
  /** Uses the toy lock, with this flaw, in place of the library. */
  toy?: Flaw;
  /** Uses the package of this earlier release in place of today's source. */
  release?: Release;
}

export type Order =
  | { verb: 'start' }
  /** Lets the callers finish, and then takes each key once. */
  | { verb: 'retake'; keys: string[] }
  /** Closes the app, whatever its callers are doing. The process must then end by itself. */
  | { verb: 'close' };

export type StorageRequest = { id: number; call: string; key: string; fence: number } & (
  { verb: 'read' } | { verb: 'write'; value: number }
);

/** A token that goes to a worker of another release, which extends it, resumes it, and detaches the hold again. */
export interface Loan {
  id: number;
  token: string;
  fence: number;
  ttl: number;
}

/** Both fields are missing if there was no borrower, or if a fault kept it from finishing in time. */
export interface LoanOutcome {
  /** The borrower's new token. */
  token?: string;
  /** What went wrong that no fault explains. */
  problem?: string;
}

/** The run's answer to a request of a worker. */
export interface Reply extends LoanOutcome {
  verb: 'reply';
  id: number;
  /** The storage's value. It is missing if the fence was refused. */
  value?: number;
}

export type ToWorker = Order | Reply | (Loan & { verb: 'borrow' });
export type FromWorker =
  | StorageRequest
  | (Loan & { verb: 'lend' })
  | { verb: 'returned'; id: number; outcome: LoanOutcome }
  | { verb: 'done'; order: Order['verb'] | 'boot' };
