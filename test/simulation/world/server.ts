import { type Change, describeLock, readLock } from '../redis/ledger.js';
import { EPOCH, type OwnedRedis } from '../redis/owned-redis.js';
import type { SimulatedProcess } from './process.js';
import type { Appointment } from './scheduler.js';
import { type Holder, NOTHING_STORED, type StoredLock, type StoreView } from './store.js';
import { type Connection, isAboutLocks, type Packet, type SimulatedTransport } from './transport.js';
import type { World } from './world.js';

/** A request that arrives later than this after it was sent need not be undone. */
const FORGOTTEN_MS = 9000;

/** A time in which the replica gets nothing. */
interface Lag {
  readonly until: number;
  /** Whether it becomes the master at the end. */
  readonly promote: boolean;
  readonly writers: Set<Connection>;
}

function describeBatch(words: string[], reply: unknown): string {
  const names = words.slice(3, 3 + Number(words[2]));
  const keys = names.flatMap((name) => /:lock:(.*)/.exec(name)?.[1] ?? []);
  // The rest of an error's text differs between versions of Redis, and is no part of a history.
  const answer = JSON.stringify(reply instanceof Error ? reply.message : reply).replaceAll(
    /"([A-Z]{3,}) [^"]*"/g,
    '$1',
  );
  return `[${keys.join(' ')}] ${words.slice(3 + names.length).join(' | ')} -> ${answer}`;
}

/** Redis as the processes meet it: the real server, and round it a replica, pauses and subscriptions. */
export class Server implements StoreView {
  pausedUntil = 0;
  /** Until when it is paused, full, or ahead of its replica. */
  troubledUntil = 0;
  /** When the last request of a broken connection arrives. */
  straysUntil = 0;
  forgotAt = -Infinity;
  caughtUpAt = -Infinity;
  private readonly locks = new Map<string, { text: string; lock: StoredLock; expiring?: Appointment }>();
  private readonly names: string[];
  private readonly subscribers = new Map<string, SimulatedTransport>();
  private readonly evictedAt = new Map<string, number>();
  /** By process and key. */
  private readonly lateSigns = new Map<string, number>();
  private wipedAt = -Infinity;
  private lookedForLapsesAt = 0;
  private lag: Lag | undefined;

  constructor(
    private readonly world: World,
    readonly redis: OwnedRedis,
  ) {
    this.names = world.plan.keys.flatMap((key) => world.product.namesOf(key));
    for (const key of world.plan.keys) this.locks.set(key, { text: '0 0 0', lock: NOTHING_STORED });
  }

  get isLagging(): boolean {
    return this.lag !== undefined;
  }

  get setBackBy(): number {
    return EPOCH - this.redis.epoch;
  }

  stored(key: string): StoredLock {
    return this.locks.get(key)!.lock;
  }

  voidedAt(key: string): number {
    return Math.max(this.wipedAt, this.evictedAt.get(key) ?? -Infinity);
  }

  lateSignOf(process: SimulatedProcess | undefined, key: string): number {
    return this.lateSigns.get(`${process?.name} ${key}`) ?? -Infinity;
  }

  fenceAt(time: number): number {
    return (this.redis.epoch + time) * 1000;
  }

  leftovers(): string[] {
    this.redis.setTime(this.world.now);
    return this.redis.names().filter((name) => !/^lock:\{\d+\}:mark$/.test(name));
  }

  /** Gives the replies, and for how long Redis keeps them back. */
  run(connection: Connection, { commands, sentAt }: Packet): { replies: unknown[]; takes: number } {
    const { world, redis, lag } = this;
    const { process } = connection;
    const [words] = commands;
    if (words[0] === 'wait') return this.waitForReplica(connection, Number(words[1]), Number(words[2]));

    const writesBefore = lag && redis.writes();
    const { replies, messages, locks } = redis.run(world.now, commands, this.names);
    if (lag && redis.writes() !== writesBefore) lag.writers.add(connection);

    process.lastHeard = world.now;
    if (connection.broken) this.noteStray(process, words);
    const what = isAboutLocks(words) ? describeBatch(words, replies[0]) : `${commands.length} other commands`;
    world.history.trace(process.name, `${connection.broken ? '(late) ' : ''}${what}`);
    for (const channel of new Set(messages.map(([name]) => name))) {
      const texts = messages.filter(([name]) => name === channel).map(([, text]) => text);
      world.history.trace('redis', `to ${/wake:(\w+)/.exec(channel)?.[1]}: ${texts.join(' | ')}`);
      this.subscribers.get(channel)?.hear(texts);
    }
    if (isAboutLocks(words)) world.tell((rule) => rule.ran?.(process));
    const cause = { sender: process, isStray: connection.broken, orphans: world.now - sentAt > FORGOTTEN_MS };
    this.record(locks, cause, words.some((word) => word.startsWith('evict')) ? words : []);
    return { replies, takes: 0 };
  }

  /** Reads the locks again after the operator has changed something. */
  look(): void {
    const { locks } = this.redis.run(this.world.now, [], this.names);
    this.record(locks, { sender: undefined, isStray: false, orphans: true });
  }

  /**
   * A hold that was lent goes back to its token when the borrower's lease ends, with no command. This runs before every
   * step, since another step can be due at the very moment of the expiry, and come before the expiry's own.
   */
  lookAtLapsedLoans(): void {
    const [since, now] = [this.lookedForLapsesAt, this.world.now];
    this.lookedForLapsesAt = now;
    const hasLapsed = ({ secret, kept, expiry }: Holder): boolean =>
      !!secret && !kept && since < expiry && expiry <= now;
    for (const { lock } of this.locks.values()) if (lock.holders.some(hasLapsed)) return this.look();
  }

  setClockBack(ms: number): void {
    // An expired key that Redis has yet to delete would come back, and a seed would no longer repeat its history.
    this.redis.setTime(this.world.now);
    this.redis.purgeExpired();
    this.redis.epoch -= ms;
    this.caughtUpAt = Math.max(this.caughtUpAt, this.world.now) + ms;
    // The same text now stands for later times.
    for (const known of this.locks.values()) known.text = '';
    this.look();
  }

  subscribe(transport: SimulatedTransport): void {
    this.subscribers.set(transport.channel, transport);
    this.redis.subscribe(transport.channel);
  }

  unsubscribe({ channel }: SimulatedTransport): void {
    if (this.subscribers.delete(channel)) this.redis.unsubscribe(channel);
  }

  unsubscribeAll(): void {
    for (const channel of this.subscribers.keys()) this.redis.unsubscribe(channel);
  }

  /** Every connection ends, and new ones are accepted after `ms`. The data stays. */
  restart(ms: number): void {
    for (const process of this.world.living) {
      const { transport } = process;
      process.trouble(ms);
      transport.unreachableUntil = Math.max(transport.unreachableUntil, this.world.now + ms);
      for (const { requests } of transport.connections) requests.clear();
      transport.breakLinks('Redis closed the connection');
      transport.breakSubscription(0);
    }
    this.redis.command('script', 'flush');
  }

  /** The replica falls behind for `ms`, and then catches up or becomes the master. */
  startLag(ms: number, promote: boolean): void {
    const { world, redis } = this;
    redis.setTime(world.now);
    if (promote) redis.backUp();
    this.lag = { until: world.now + ms, promote, writers: new Set() };
    world.troubleAll(ms);
    world.after(ms, () => {
      this.lag = undefined;
      if (!promote) return;
      world.history.tell('redis', 'the replica becomes the master');
      this.restart(0);
      this.loseData();
    });
  }

  wipe(): void {
    this.wipedAt = this.world.now;
    this.world.troubleAll(0);
    this.loseData();
  }

  /** All but what the replica has. */
  private loseData(): void {
    this.forgotAt = this.world.now;
    this.redis.setTime(this.world.now);
    this.redis.restore();
    this.look();
    for (const { lock } of this.locks.values()) {
      for (const entry of [...lock.holders, ...lock.waiters]) entry.orphan = true;
    }
  }

  /** As on Redis 8, it vouches only for the writes of its own connection, and blocks that connection. */
  private waitForReplica(
    connection: Connection,
    needed: number,
    timeout: number,
  ): { replies: [number]; takes: number } {
    const { lag, world } = this;
    const behind = needed > 0 && lag?.writers.has(connection) ? lag.until - world.now : 0;
    const acknowledged = behind === 0 || (behind < timeout && !lag?.promote);
    const takes = acknowledged ? behind + world.latency() : timeout;
    connection.requests.stall(world.now + takes);
    if (behind > 0) connection.process.troubles.prolong(world.now + takes + world.moment);
    world.history.trace(connection.process.name, `wait -> ${Number(acknowledged)}`);
    return { replies: [Number(acknowledged)], takes };
  }

  /** A sign of life counts for a whole bucket, so a request gives one for each key that shares a bucket with it. */
  private noteStray(process: SimulatedProcess, words: string[]): void {
    const { plan, product, now } = this.world;
    process.trouble(0);
    for (const key of plan.keys) {
      const bucket = product.namesOf(key)[2].replace(/mark$/, '');
      if (words.some((word) => word.startsWith(bucket))) this.lateSigns.set(`${process.name} ${key}`, now);
    }
  }

  /** `evicting` has the words of a batch that forces a release. */
  private record(
    texts: string[],
    cause: Pick<Change, 'sender' | 'isStray' | 'orphans'>,
    evicting: string[] = [],
  ): void {
    const { world } = this;
    const change = {
      ...cause,
      now: world.now,
      epoch: this.redis.epoch,
      processOf: (id: string) => world.processOf(id),
    };
    world.plan.keys.forEach((key, i) => {
      const known = this.locks.get(key)!;
      if (known.text === texts[i]) return;
      const before = known.lock;
      const described = describeLock(before);
      known.text = texts[i];
      known.lock = readLock(texts[i], before, change);
      if (cause.isStray) this.markAbandoned(before, known.lock);
      if (describeLock(known.lock) !== described) world.history.trace('redis', `${key}: ${describeLock(known.lock)}`);
      if (evicting.length > 0 && evicting.includes(world.product.namesOf(key)[0])) {
        const gone = before.holders.filter(
          (holder) => holder.expiry > world.now && !known.lock.holders.includes(holder),
        );
        if (gone.length > 0) this.evictedAt.set(key, world.now);
        world.tell((rule) => rule.evicted?.(key, gone, cause.sender!));
      }
      world.tell((rule) => rule.stored?.(key, before, known.lock, cause.sender));
      this.stepAtExpiry(key);
    });
  }

  /** A process stops releasing in an outage that is long enough. Its place in a queue can last longer, and a stray can let that in. */
  private markAbandoned(before: StoredLock, { holders }: StoredLock): void {
    const { now } = this.world;
    for (const holder of holders.filter(({ id }) => before.waiters.some((waiter) => waiter.id === id))) {
      const outage = holder.process?.troubles.within(now, now) ?? [];
      holder.orphan ||= outage.some(({ from, to }) => to - from >= holder.term);
    }
  }

  /** The rules run after each step, and so need one at the very moment when a holder expires. */
  private stepAtExpiry(key: string): void {
    const { world } = this;
    const known = this.locks.get(key)!;
    if (known.expiring) known.expiring.cancelled = true;
    const next = Math.min(...known.lock.holders.map(({ expiry }) => (expiry > world.now ? expiry : Infinity)));
    if (next === Infinity) return;
    known.expiring = world.after(next - world.now, () => this.stepAtExpiry(key));
  }
}
