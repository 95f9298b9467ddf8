import type { Socket } from 'node:net';
import pg, { type ClientConfig } from 'pg';
import type { Environment } from '../../../time/environment.js';
import { StoreFailure } from '../../protocol.js';
import { failureOf, Unreachable } from './failures.js';
import { type Statement, TextQuery, type TextRow } from './text-query.js';

/** Silence is counted in ticks of a timer, so that a pause of this process is one tick and is not blamed on the server. */
export const TICK_MS = 100;
/**
 * The server is silent while it receives a statement, so the timeout grows by one tick for each this many characters.
 */
const CHARACTERS_PER_TICK = 50_000;
const GOODBYE_MS = 200;

export interface ConnectionEvents {
  /** Called on each tick while an answer is awaited, with the number of ticks since bytes last arrived. */
  silentFor?(ticks: number): void;
  notified?(payload: string): void;
  closed(): void;
}

/**
 * One connection. It runs one statement at a time, and is closed if the server stays silent for too long. Its methods
 * return failures, and never reject.
 */
export class Connection {
  isClosed = false;
  private readonly client: pg.Client;
  /** Ends the wait for the answer that is owed. */
  private settle: ((failure: StoreFailure) => void) | undefined;
  private warning: Error | undefined;

  constructor(
    config: ClientConfig,
    private readonly env: Environment,
    private readonly events: ConnectionEvents,
    /** After how many silent ticks it is given up. */
    private readonly patience: () => number,
    /** Whether the process stays alive while an answer is owed. An idle connection never keeps it alive. */
    private readonly keepsAlive: boolean = true,
  ) {
    this.client = new pg.Client(config);
    this.client.on('error', (error) => this.destroy(failureOf(error, true)));
    this.client.on('notification', ({ payload }) => events.notified?.(payload ?? ''));
    this.client.on('notice', ({ code, message }) => {
      if (code === '01000') this.warning = new Error(message);
    });
  }

  /** The id that the server, or a pooler in its place, gave at the login. */
  get processId(): string {
    return String((this.client as unknown as { processID: number }).processID);
  }

  /** Returns the failure, if there is one. */
  async connect(): Promise<StoreFailure | undefined> {
    const connecting = this.watch<void>((done) => void this.client.connect().then(() => done(null), done), 0, false);
    this.socket.unref?.();
    const outcome = await connecting;
    if (!(outcome instanceof StoreFailure)) return undefined;
    this.destroy(outcome);
    return outcome;
  }

  async query(statement: Statement): Promise<TextRow[] | StoreFailure> {
    if (this.isClosed) return new Unreachable(new Error('The connection to PostgreSQL has closed'), false);
    this.warning = undefined;
    let size = 0;
    for (const value of statement.values ?? []) if (typeof value === 'string') size += value.length;
    const extraTicks = Math.floor(size / CHARACTERS_PER_TICK);
    const outcome = await this.watch<TextRow[]>(
      (done) => this.client.query(new TextQuery(statement, done)),
      extraTicks,
      true,
    );
    if (outcome instanceof StoreFailure) return outcome;
    // When somebody cancels the wait for a synchronous standby, the commit succeeds, and only a warning says so.
    if (this.warning) return new StoreFailure('PostgreSQL did not confirm the commit', this.warning, true);
    return outcome;
  }

  /** Says goodbye, so that the server's log does not report a lost client. */
  async close(failure: StoreFailure): Promise<void> {
    if (!this.isClosed && !this.settle) {
      this.isClosed = true;
      await new Promise<void>((resolve) => {
        const timer = this.env.setTimer(GOODBYE_MS, resolve);
        timer.keepAlive(true);
        this.client.end(() => (timer.cancel(), resolve()));
      });
    }
    this.destroy(failure);
  }

  /** `failure` is for whoever waits for an answer. */
  destroy(failure: StoreFailure): void {
    this.isClosed = true;
    this.settle?.(failure);
    this.socket.destroy();
    this.events.closed();
  }

  private get socket(): Socket {
    return this.client.connection.stream as Socket;
  }

  /** Calls `request`, and waits until that calls `done` or the server has been silent for too long. */
  private watch<T>(
    request: (done: (error: Error | null | undefined, answer: T) => void) => void,
    extraTicks: number,
    isStatement: boolean,
  ): Promise<T | StoreFailure> {
    return new Promise((resolve) => {
      let { bytesRead } = this.socket;
      let ticks = -extraTicks;
      const tick = (): void => {
        ticks = this.socket.bytesRead === bytesRead ? ticks + 1 : 0;
        bytesRead = this.socket.bytesRead;
        timer = this.env.setTimer(TICK_MS, tick);
        timer.keepAlive(this.keepsAlive);
        this.events.silentFor?.(Math.max(0, ticks));
        if (ticks >= this.patience()) this.destroy(new Silence(isStatement));
      };
      let timer = this.env.setTimer(TICK_MS, tick);
      timer.keepAlive(this.keepsAlive);

      const settle = (outcome: T | StoreFailure): void => {
        if (this.settle === settle) this.settle = undefined;
        timer.cancel();
        resolve(outcome);
      };
      this.settle = settle;
      request((error, answer) => settle(error ? failureOf(error, isStatement) : answer));
    });
  }
}

/** The connection was given up because nothing came. */
export class Silence extends Unreachable {
  constructor(uncertain: boolean) {
    super(new Error('PostgreSQL did not answer in time'), uncertain);
  }
}
