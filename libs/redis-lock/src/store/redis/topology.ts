import { type Cluster, Command, type Redis } from 'ioredis';
import { Batcher, type BatcherSettings } from './batcher.js';
import { reconnectDelay } from './clients.js';
import type { ConnectionEvents } from './connection.js';

/** Which master has which bucket. */
export interface Topology {
  /** `undefined` while that is not known. */
  masterOf(bucket: number): Batcher | undefined;
  readonly masters: readonly Batcher[];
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

  close(): void {
    this.masters[0].connection.close();
  }
}

const REFRESH_PAUSE_MS = 100;

/**
 * ioredis only finds the slots here. Its own routing would send a command again without saying so, and would send a
 * WAIT to a random node.
 */
export class ClusterMasters implements Topology {
  masters: readonly Batcher[] = [];
  private readonly finder: Cluster;
  private readonly slots: number[];
  private byAddress = new Map<string, Batcher>();
  private byBucket: (Batcher | undefined)[] = [];
  private refreshTimer: NodeJS.Timeout | undefined;
  private closed = false;

  constructor(
    template: Cluster,
    private readonly settings: BatcherSettings,
    private readonly events: ConnectionEvents,
  ) {
    this.slots = settings.layout.buckets.map(({ mark }) => new Command('get', [mark]).getSlot() as number);
    this.finder = template.duplicate([], {
      lazyConnect: true,
      enableReadyCheck: false,
      shardedSubscribers: false,
      clusterRetryStrategy: reconnectDelay,
      redisOptions: { ...template.options.redisOptions, lazyConnect: true, disconnectTimeout: 100 },
    });
    this.finder.on('refresh', () => this.follow());
    this.finder.on('error', (error: Error & { lastNodeError?: Error }) => events.trouble(error.lastNodeError ?? error));
    this.finder.connect().catch(() => {});
  }

  masterOf(bucket: number): Batcher | undefined {
    const master = this.byBucket[bucket];
    if (!master) this.refreshSoon();
    return master;
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.refreshTimer);
    this.finder.disconnect();
    for (const { connection } of this.masters) connection.close();
  }

  /** Any trouble may mean that slots have moved: a redirect, a dead or silent master, missing replicas. */
  private refreshSoon(): void {
    if (this.closed) return;
    this.refreshTimer ??= setTimeout(() => {
      this.refreshTimer = undefined;
      if (this.finder.status === 'ready') this.finder.refreshSlotsCache();
    }, REFRESH_PAUSE_MS);
  }

  private follow(): void {
    if (this.closed) return;
    const nodes = new Map(
      this.finder.nodes('master').map((node) => [`${node.options.host}:${node.options.port}`, node]),
    );
    const previous = this.byAddress;
    this.byAddress = new Map();
    for (const [address, node] of nodes) this.byAddress.set(address, previous.get(address) ?? this.connect(node));
    for (const [address, { connection }] of previous) if (!nodes.has(address)) connection.close();
    this.masters = [...this.byAddress.values()];
    this.byBucket = this.slots.map((slot) => this.byAddress.get(this.finder.slots[slot]?.[0]));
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
