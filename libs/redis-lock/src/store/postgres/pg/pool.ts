import { randomBytes } from 'node:crypto';
import type { ClientConfig } from 'pg';
import type { Environment } from '../../../time/environment.js';
import { StoreFailure } from '../../protocol.js';
import { CLOSED } from '../../rule/rule.store.js';
import type { Login } from './config.js';
import { Connection, Silence } from './connection.js';
import { isBlock, noTable, stateOf, Unreachable } from './failures.js';
import { Reachability } from './reachability.js';
import { TERMINATE_SQL } from './sql.js';
import { type Survey, survey, type TableSettings } from './survey.js';
import type { Statement, TextRow } from './text-query.js';

/**
 * Two for the driver's statements, and one for sweeps, lists and pings. Each is opened only when the others are busy.
 */
const MOST_CONNECTIONS = 3;

/**
 * A connection is closed after this many silent ticks. The limit doubles after every three such timeouts, up to
 * `MOST_PATIENCE`, so that a server which is only slow can still answer.
 */
const LEAST_PATIENCE = 9;
const MOST_PATIENCE = 72;
/** A commit that takes less than this shows that the server is no longer slow. */
const QUICK_COMMIT_MS = 500;
/**
 * After this many silent ticks, a second connection is tried. It shows whether the server is down, or only the first
 * connection or its statement is stuck.
 */
const SUSPICIOUS_TICKS = 2;
/** A server that is merely busy must not be burdened with a new connection for each statement. */
const PROBE_SPACING_MS = 1000;

/** For this long after a connection could not be made, statements fail in the same way, and no other is tried. */
const RECONNECT_PAUSE_MS = 100;

export interface Job extends Omit<Statement, 'name'> {
  readonly writes?: boolean;
  /** Whether it runs often enough to be worth preparing. */
  readonly isFrequent?: boolean;
}

interface Session extends Survey {
  readonly connection: Connection;
  /** The names of prepared statements, by their text. */
  readonly names: Map<string, string>;
}

/** The library's own few connections for statements. The app's pool cannot starve them. */
export class Pool {
  readonly outages: Reachability;
  private readonly connections = new Set<Connection>();
  private readonly idle: Session[] = [];
  private running = 0;
  private readonly queue: (() => void)[] = [];
  private refusal: { readonly failure: StoreFailure; readonly until: number } | undefined;
  private silences = 0;
  /** Server processes whose connections were given up. They may still wait, for a lock or a standby, and hold rows. */
  private readonly abandoned: NonNullable<Survey['backend']>[] = [];
  private isProbing = false;
  private probedAt = -Infinity;
  private isClosed = false;

  constructor(
    private readonly login: Login,
    private readonly settings: TableSettings,
    private readonly env: Environment,
    resumed: () => void,
  ) {
    this.outages = new Reachability(env, () => this.ping(), resumed);
  }

  /** Whether there is no pooler in between, as far as is known. */
  get isDirect(): boolean {
    return this.idle.some(({ backend }) => backend !== undefined);
  }

  ping(): Promise<TextRow[] | StoreFailure> {
    return this.run({ text: 'SELECT 1' });
  }

  async run(job: Job): Promise<TextRow[] | StoreFailure> {
    if (this.running < MOST_CONNECTIONS) this.running++;
    else await new Promise<void>((resolve) => this.queue.push(resolve));
    try {
      const session = this.idle.pop() ?? (await this.connect());
      return session instanceof StoreFailure ? session : await this.runOn(session, job);
    } finally {
      const next = this.queue.shift();
      if (next) next();
      else this.running--;
    }
  }

  /**
   * A write has been made and has reached the disk, in `ms`. No other statement can show that the server is quick again:
   * with a slow disk or standby, reads and refused writes are still answered at once.
   */
  noteDurableWrite(ms: number): void {
    if (ms < QUICK_COMMIT_MS) this.silences = 0;
  }

  async close(): Promise<void> {
    this.isClosed = true;
    this.outages.close();
    this.idle.length = 0;
    await Promise.all([...this.connections].map((connection) => connection.close(CLOSED)));
  }

  private async runOn(session: Session, { text, values, writes, isFrequent }: Job): Promise<TextRow[] | StoreFailure> {
    const { connection, backend, cannotWrite } = session;
    const name = isFrequent && backend ? nameOf(session, text) : undefined;
    const outcome = (writes && cannotWrite) || (await connection.query({ text, values, name }));
    if (!(outcome instanceof Unreachable) && outcome !== CLOSED) this.outages.answered();

    if (!(outcome instanceof StoreFailure) || isBlock(outcome)) {
      if (!connection.isClosed) this.idle.push(session);
      return outcome;
    }
    if (outcome instanceof Silence) {
      this.silences++;
      if (backend) this.abandoned.push(backend);
    }
    // The next connection looks at the table and the privileges anew, and may be led to another server after a failover.
    void connection.close(outcome);
    if (outcome instanceof Unreachable) void this.probe();
    if (cannotWrite && stateOf(outcome.cause) === '42501') return cannotWrite;
    return stateOf(outcome.cause) === '42P01' && !this.settings.createTable ? noTable(outcome.cause) : outcome;
  }

  private async connect(): Promise<Session | StoreFailure> {
    if (this.isClosed) return CLOSED;
    if (this.refusal && this.env.now() < this.refusal.until) return this.refusal.failure;
    const config = await this.login();
    const triedAt = this.env.now();
    const outcome = config instanceof StoreFailure ? config : this.isClosed ? CLOSED : await this.openSession(config);
    if (outcome instanceof Unreachable) this.outages.failed(outcome, triedAt);
    else if (!(config instanceof StoreFailure) && outcome !== CLOSED) this.outages.answered();
    if (outcome instanceof Silence) this.silences++;
    if (!(outcome instanceof StoreFailure)) return outcome;
    // Whatever became of the connection's own statements, the job was never sent.
    const failure = outcome instanceof Unreachable ? new Unreachable(outcome.cause!, false) : outcome;
    this.refusal = { failure, until: this.env.now() + RECONNECT_PAUSE_MS };
    return failure;
  }

  private async openSession(config: ClientConfig): Promise<Session | StoreFailure> {
    const triedAt = this.env.now();
    let session: Session | undefined;
    const events = {
      silentFor: (ticks: number): void => {
        this.outages.silentFor(ticks);
        if (!session) this.outages.newConnectionSilentFor(ticks, triedAt);
        else if (ticks === SUSPICIOUS_TICKS && this.env.now() >= this.probedAt + PROBE_SPACING_MS) void this.probe();
      },
      closed: (): void => {
        this.connections.delete(connection);
        if (session && this.idle.includes(session)) this.idle.splice(this.idle.indexOf(session), 1);
      },
    };
    const patience = (): number => Math.min(LEAST_PATIENCE * 2 ** Math.floor(this.silences / 3), MOST_PATIENCE);
    const connection = new Connection(config, this.env, events, patience);
    this.connections.add(connection);

    const found = (await connection.connect()) ?? (await survey(connection, this.settings));
    if (found instanceof StoreFailure) {
      void connection.close(found);
      return found;
    }
    // End the server processes of abandoned connections. Otherwise each attempt during a stall would leave one behind,
    // until the server had no connections left.
    for (const values of found.backend ? this.abandoned.splice(0) : [])
      await connection.query({ text: TERMINATE_SQL, values });
    return (session = { ...found, connection, names: new Map() });
  }

  /** Tries a new connection. If that works, it replaces the idle ones, which may be as stale as the one that was silent. */
  private async probe(): Promise<void> {
    if (this.isProbing) return;
    this.isProbing = true;
    this.probedAt = this.env.now();
    const stale = [...this.idle];
    const session = await this.connect();
    this.isProbing = false;
    for (const each of stale.filter((one) => this.idle.includes(one))) {
      this.idle.splice(this.idle.indexOf(each), 1);
      void each.connection.close(CLOSED);
    }
    if (session instanceof StoreFailure || session.connection.isClosed) return;
    if (this.idle.length + this.running < MOST_CONNECTIONS) this.idle.push(session);
    else void session.connection.close(CLOSED);
  }
}

function nameOf({ names }: Session, text: string): string {
  if (!names.has(text)) names.set(text, `nestjs_locked_${randomBytes(8).toString('hex')}`);
  return names.get(text)!;
}
