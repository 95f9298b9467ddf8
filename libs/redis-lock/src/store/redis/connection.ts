import type { Redis } from 'ioredis';
import { ownClient } from './clients.js';

const TICK_MS = 250;
const SILENT_TICKS = 4;
const CONNECTING_TICKS = 8;
/** After this many new connections have not helped, the server may only be slow, and gets longer. */
const QUICK_RESETS = 5;

export interface ConnectionEvents {
  ready(): void;
  /** The connection broke, fell silent or could not be made. It reconnects by itself. */
  trouble(error: Error): void;
}

/** One connection that notices silence. TCP alone takes minutes to give up on a frozen or unreachable server. */
export class Connection {
  readonly client: Redis;
  /** Why it is not ready. */
  lastError: Error = new Error('The connection to Redis is not open yet');
  unanswered = 0;
  private inDatabase = false;
  private silentTicks = 0;
  private silences = 0;
  private readonly ticker: NodeJS.Timeout;

  constructor(
    template: Redis,
    private readonly events: ConnectionEvents,
  ) {
    this.client = ownClient(template);
    let explained = false;
    this.client.on('connect', () => (this.silentTicks = 0));
    this.client.on('ready', () => {
      explained = false;
      // An earlier refusal, such as a wrong password, must not be given as the cause of the next outage.
      this.lastError = new Error('The connection to Redis is not open');
      this.silentTicks = 0;
      this.enterDatabase();
    });
    this.client.on('error', (error: Error) => {
      explained = true;
      // With several addresses for a host, Node reports an AggregateError that has no message.
      this.lastError = (error as Partial<AggregateError>).errors?.at(-1) ?? error;
      events.trouble(this.lastError);
    });
    this.client.on('reconnecting', () => {
      if (!explained) events.trouble((this.lastError = new Error('Redis closed the connection')));
      explained = false;
    });
    this.client.connect().catch(() => {});
    this.ticker = setInterval(() => this.tick(), TICK_MS).unref();
  }

  get isReady(): boolean {
    return this.inDatabase && this.client.status === 'ready' && this.client.stream.writable;
  }

  /** Follows a command that was just sent. Exactly one of the two callbacks is called, within seconds. */
  follow<T>(command: Promise<T>, answered: (reply: T) => void, failed: (error: Error) => void): void {
    this.unanswered++;
    command.then(
      (reply) => {
        this.unanswered--;
        if (this.silentTicks < SILENT_TICKS) this.silences = 0;
        this.silentTicks = 0;
        answered(reply);
      },
      (error: Error) => {
        this.unanswered--;
        this.silentTicks = 0;
        failed(error.name === 'MaxRetriesPerRequestError' ? this.lastError : error);
      },
    );
  }

  /** `follow`, as a promise. */
  request<T>(send: (client: Redis) => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) =>
      this.isReady ? this.follow(send(this.client), resolve, reject) : reject(this.lastError),
    );
  }

  /** Drops the socket and connects afresh, which with Sentinel also looks the master up again. */
  reset(error: Error): void {
    this.client.stream?.destroy(error);
  }

  close(): void {
    clearInterval(this.ticker);
    this.client.disconnect();
  }

  /** When its own SELECT is refused, ioredis goes on in database 0, where locks would not exclude those of others. */
  private enterDatabase(): void {
    const { db } = this.client.options;
    this.inDatabase = !db;
    if (!db) return this.events.ready();
    this.follow(
      this.client.select(db),
      () => {
        this.inDatabase = true;
        this.events.ready();
      },
      (error) => this.events.trouble((this.lastError = error)),
    );
  }

  private tick(): void {
    const { status } = this.client;
    // ioredis 5 gives up for good if Sentinel announces a failover while it is asking for the master.
    if (status === 'end') this.client.connect().catch(() => {});
    else if (status === 'ready' && !this.inDatabase && this.unanswered === 0) this.enterDatabase();
    else this.watchSilence();
  }

  /** Counts ticks rather than time, so that a blocked event loop is not taken for a silent server. */
  private watchSilence(): void {
    this.silentTicks = this.patience === Infinity ? 0 : this.silentTicks + 1;
    if (this.silentTicks <= this.patience) return;
    this.silences++;
    this.silentTicks = 0;
    this.reset(new Error('Redis did not answer in time'));
  }

  /** For how many ticks the server may be silent now. */
  private get patience(): number {
    const { status, stream } = this.client;
    const isQuick = this.silences < QUICK_RESETS;
    // TCP asks ever more rarely, so it may miss the end of an outage by seconds. In the end `connectTimeout` decides.
    if (status === 'connecting') return isQuick && stream?.destroyed === false ? CONNECTING_TICKS : Infinity;
    if (this.unanswered === 0 && status !== 'connect') return Infinity;
    return isQuick ? SILENT_TICKS : SILENT_TICKS * 5;
  }
}
