import type { Redis } from 'ioredis';
import type { StoreListener } from '../lock-store.js';
import { Connection } from './connection.js';
import { failureOf } from './failures.js';

/** Hears this process's one channel, on one master. On a Cluster, what any node publishes reaches every other. */
export class Subscriber {
  private readonly connection: Connection;
  /** Settles once the first attempt to subscribe has been answered. */
  readonly tried: Promise<void>;

  /** With `confirm`, a pushed grant is only a reason to ask: no replica is known to have it. */
  constructor(
    readonly master: Redis,
    channel: string,
    private readonly listener: StoreListener,
    private readonly confirm: boolean,
    warn: (message: string) => void,
  ) {
    let answered!: () => void;
    this.tried = new Promise((resolve) => (answered = resolve));
    this.connection = new Connection(master, {
      ready: () =>
        void this.connection
          .request((client) => client.subscribe(channel))
          .then(
            // Whatever was published while nobody listened is gone.
            () => listener.wake(),
            (error: Error) => {
              if (!failureOf(error, true).permanent) return this.connection.reset(error);
              warn(`Redis refused to subscribe to ${channel}, so waiters are served late. ${error.message}`);
            },
          )
          .finally(answered),
      trouble: () => answered(),
    });
    this.connection.client.on('message', (_channel: string, message: string) => this.hear(message));
  }

  close(): void {
    this.connection.close();
  }

  /** See `lua/queue.lua` for the messages. Others come from a later release, and are left alone. */
  private hear(message: string): void {
    const [verb, id, fence, since, term, passable, contended] = message.split(' ');
    if (verb === 'evicted') this.listener.evicted(+id, +fence);
    else if (verb === 'wake' || (verb === 'granted' && this.confirm)) this.listener.wake(+id);
    else if (verb === 'granted') {
      this.listener.granted(+id, {
        fence: +fence,
        since: +since,
        term: +term,
        provisional: true,
        passable: passable === '1',
        contended: contended === '1',
      });
    }
  }
}
