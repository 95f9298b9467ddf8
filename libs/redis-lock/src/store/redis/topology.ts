import { type Cluster, Command, type Redis } from 'ioredis';
import { Batcher, type BatcherSettings } from './batcher.js';
import { reconnectDelay } from './clients.js';
import type { ConnectionEvents } from './connection.js';

/** Which master has which bucket. */
export interface Topology {
  /** `undefined` while that is not known. */
  masterOf(bucket: number): Batcher | undefined;
  readonly masters: readonly Batcher[];
  /** Looks for masters that have come or gone. Never rejects. */
  refresh(): Promise<void>;
  close(): void;
}

/** One server, or whichever one Sentinel names. */
export class SingleMaster implements Topology {
  readonly masters: readonly Batcher[];

  constructor(template: Redis, settings: BatcherSettings, events: ConnectionEvents) {
    this.masters = [new Batcher(template, settings, events)];
  }

  masterOf(): Batcher {
    return this.masters[0];
  }

  /** The connection finds its master by itself. */
  async refresh(): Promise<void> {}

  close(): void {
    this.masters[0].connection.close();
  }
}

const REFRESH_PAUSE_MS = 100;

/** ioredis passes on what a node replied, but not why a connection to it failed. */
function whyNoSlots(error: Error & { lastNodeError?: Error }): Error {
  const cause = error.lastNodeError ?? error;
  if (cause.name === 'ReplyError') return cause;
  return new Error(`No node of the Redis Cluster answered; check their addresses and TLS settings (${cause.message})`);
}

/**
 * ioredis only finds the slots here. Its own routing would send a command again without saying so, and would send a
 * WAIT to a random node.
 */
export class ClusterMasters implements Topology {
  masters: readonly Batcher[] = [];
  /** One; and while none of the nodes that it knows answers, a second that starts from the app's addresses. */
  private finders: Cluster[] = [];
  private readonly slots: number[];
  private byAddress = new Map<string, Batcher>();
  private byBucket: (Batcher | undefined)[] = [];
  private refreshTimer: NodeJS.Timeout | undefined;

  constructor(
    private readonly template: Cluster,
    private readonly settings: BatcherSettings,
    private readonly events: ConnectionEvents,
  ) {
    this.slots = settings.layout.buckets.map(({ mark }) => new Command('get', [mark]).getSlot() as number);
    this.addFinder();
  }

  masterOf(bucket: number): Batcher | undefined {
    const master = this.byBucket[bucket];
    if (!master) this.refreshSoon();
    return master;
  }

  async refresh(): Promise<void> {
    const [finder] = this.finders;
    if (finder?.status !== 'ready') return;
    const failed = await new Promise((resolve) => finder.refreshSlotsCache(resolve));
    // Every node may have come back at a new address.
    if (failed && this.finders.length === 1) this.addFinder();
  }

  close(): void {
    clearTimeout(this.refreshTimer);
    for (const finder of this.finders.splice(0)) finder.disconnect();
    for (const { connection } of this.masters) connection.close();
  }

  private addFinder(): void {
    const finder = this.template.duplicate([], {
      lazyConnect: true,
      enableReadyCheck: false,
      shardedSubscribers: false,
      clusterRetryStrategy: reconnectDelay,
      redisOptions: { ...this.template.options.redisOptions, lazyConnect: true, disconnectTimeout: 100 },
    });
    this.finders.push(finder);
    finder.on('refresh', () => this.finders.includes(finder) && this.follow(finder));
    finder.on('error', (error: Error) => this.events.trouble(whyNoSlots(error)));
    finder.connect().catch(() => {});
  }

  /** Any trouble may mean that slots have moved: a redirect, a dead or silent master, missing replicas. */
  private refreshSoon(): void {
    if (this.finders.length === 0) return;
    this.refreshTimer ??= setTimeout(() => {
      this.refreshTimer = undefined;
      void this.refresh();
    }, REFRESH_PAUSE_MS);
  }

  private follow(finder: Cluster): void {
    for (const other of this.finders) if (other !== finder) other.disconnect();
    this.finders = [finder];

    const nodes = new Map(finder.nodes('master').map((node) => [`${node.options.host}:${node.options.port}`, node]));
    const previous = this.byAddress;
    this.byAddress = new Map();
    for (const [address, node] of nodes) this.byAddress.set(address, previous.get(address) ?? this.connect(node));
    this.masters = [...this.byAddress.values()];
    this.byBucket = this.slots.map((slot) => this.byAddress.get(finder.slots[slot]?.[0]));

    const gone = [...previous.values()].filter((master) => !this.masters.includes(master));
    for (const { connection } of gone) connection.close();
    // The subscriber may be on one of them.
    if (gone.length > 0) this.events.ready();
  }

  private connect(node: Redis): Batcher {
    return new Batcher(node, this.settings, {
      ready: () => this.events.ready(),
      trouble: (error) => {
        this.refreshSoon();
        this.events.trouble(error);
      },
    });
  }
}
