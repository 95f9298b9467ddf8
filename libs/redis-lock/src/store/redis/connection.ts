import type { Redis } from 'ioredis';
import { ownClient } from './clients.js';

const TICK_MS = 250;
const SILENT_TICKS = 4;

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
  private silentTicks = 0;
  private silences = 0;
  private readonly ticker: NodeJS.Timeout;

  constructor(template: Redis, events: ConnectionEvents) {
    this.client = ownClient(template);
    let explained = false;
    this.client.on('ready', () => {
      explained = false;
      this.silentTicks = 0;
      events.ready();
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
    return this.client.status === 'ready' && this.client.stream.writable;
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

  /** Counts ticks rather than time, so that a blocked event loop is not taken for a silent server. */
  private tick(): void {
    const expectsAnswer = this.unanswered > 0 || this.client.status === 'connect';
    this.silentTicks = expectsAnswer ? this.silentTicks + 1 : 0;
    // If new connections do not help, the server may only be slow, and gets longer.
    if (this.silentTicks <= SILENT_TICKS * (this.silences < 5 ? 1 : 5)) return;
    this.silences++;
    this.silentTicks = 0;
    this.reset(new Error('Redis did not answer in time'));
  }
}
