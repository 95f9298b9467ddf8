import { setTimeout as sleep } from 'node:timers/promises';
import type { Cluster, Redis } from 'ioredis';
import type { StoreListener } from '../lock-store.js';
import type { Batcher, BatcherSettings } from './batcher.js';
import type { ConnectionEvents } from './connection.js';
import { serverProblems } from './server-check.js';
import { Subscriber } from './subscriber.js';
import { ClusterMasters, SingleMaster, type Topology } from './topology.js';

const LONGEST_START_MS = 1500;
const LONGEST_SURVEY_MS = 1000;
const LONGEST_CLOSE_MS = 500;
const SUBSCRIBER_CHECK_MS = 1000;

/** Waits for `promise`, but no longer than `ms`, and leaves no timer behind. */
async function atMost(ms: number, promise: Promise<unknown>): Promise<void> {
  const timer = new AbortController();
  await Promise.race([promise, sleep(ms, undefined, timer)]).finally(() => timer.abort());
}

/** All the connections of one app, from start to close, and the warnings about them. */
export class Servers implements ConnectionEvents {
  readonly topology: Topology;
  lastError: Error = new Error('The slots of the Redis Cluster are not known yet');
  /** Resolves when locks work, or are known not to, or after a moment in any case. */
  readonly started: Promise<void>;
  private endStart!: () => void;
  private subscriber: Subscriber | undefined;
  private readonly checked = new WeakSet<Batcher>();
  private readonly warnings = new Set<string>();
  private checkSubscriberAt = 0;
  private wasReady = false;
  private closed = false;

  constructor(
    template: Redis | Cluster,
    private readonly settings: BatcherSettings,
    private readonly listener: StoreListener,
    private readonly warn: (message: string) => void,
  ) {
    this.topology = settings.clustered
      ? new ClusterMasters(template as Cluster, settings, this)
      : new SingleMaster(template as Redis, settings, this);
    this.started = atMost(LONGEST_START_MS, new Promise<void>((resolve) => (this.endStart = resolve)));
  }

  ready(): void {
    if (this.closed) return;
    this.wasReady = true;
    this.listener.wake();
    this.keepSubscribed();
    const { masters } = this.topology;
    const ready = masters.filter(({ connection }) => connection.isReady);
    const checks = ready.filter((master) => !this.checked.has(master)).map((master) => this.check(master));
    if (ready.length === masters.length) void Promise.all([this.subscriber?.tried, ...checks]).then(this.endStart);
  }

  trouble(error: Error): void {
    if (this.closed) return;
    this.lastError = error;
    if (!this.wasReady) {
      this.warnOnce('start', `Redis cannot be reached. Locks are unavailable until it can. ${error.message}`);
      this.endStart();
    }
    this.keepSubscribed();
  }

  /**
   * Called while a waiter or holder depends on messages. On a Cluster they may come through a master that has none of
   * this app's keys, whose silence would then never be noticed.
   */
  checkSubscriber(): void {
    if (!this.settings.clustered || performance.now() < this.checkSubscriberAt) return;
    this.checkSubscriberAt = performance.now() + SUBSCRIBER_CHECK_MS;
    const master = this.topology.masters.find(({ connection }) => connection.client === this.subscriber?.master);
    master?.connection.request((client) => client.time()).catch(() => {});
  }

  /** Takes a moment to find and connect to every master. Only trouble would otherwise show that one has joined. */
  async survey(): Promise<void> {
    const giveUpAt = performance.now() + LONGEST_SURVEY_MS;
    await atMost(LONGEST_SURVEY_MS, this.topology.refresh());
    const isConnecting = (): boolean => this.topology.masters.some(({ connection }) => !connection.isReady);
    while (!this.closed && isConnecting() && performance.now() < giveUpAt) await sleep(10);
  }

  /** Gives what was already sent, above all releases, a moment to be answered. */
  async close(): Promise<void> {
    this.closed = true;
    this.endStart();
    this.subscriber?.close();
    await atMost(LONGEST_CLOSE_MS, Promise.all(this.topology.masters.map((master) => master.idle())));
    this.topology.close();
  }

  /** A subscriber sends nothing and cannot notice silence, so it lives and dies with its master's other connection. */
  private keepSubscribed(): void {
    const working = this.topology.masters
      .filter(({ connection }) => connection.isReady)
      .map(({ connection }) => connection.client);
    if (this.subscriber && working.includes(this.subscriber.master)) return;
    this.subscriber?.close();
    this.subscriber = undefined;
    if (working.length === 0) return;
    const { layout, processId, replicas } = this.settings;
    this.subscriber = new Subscriber(
      working[Math.floor(Math.random() * working.length)],
      layout.channelPrefix + processId,
      this.listener,
      replicas > 0,
      (message) => this.warnOnce('subscribe', message),
    );
  }

  private async check(master: Batcher): Promise<void> {
    this.checked.add(master);
    const problems = await serverProblems(master.connection, this.settings.clustered);
    for (const problem of problems) this.warnOnce(problem, problem);
  }

  private warnOnce(topic: string, message: string): void {
    if (!this.warnings.has(topic)) this.warn(message);
    this.warnings.add(topic);
  }
}
