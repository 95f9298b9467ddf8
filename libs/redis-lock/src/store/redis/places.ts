import type { Environment, Timer } from '../../time/environment.js';
import { HEARTBEAT_MS, LONGEST_HEARTBEAT_GAP_MS } from '../../time/timing.js';
import { type ClaimRef, StoreFailure } from '../protocol.js';
import { bucketOf, type KeyLayout } from './key-layout.js';
import type { Servers } from './servers.js';

/** Without messages, heartbeats are how waiters poll. They come this often, and a millisecond later for each bucket. */
const POLL_MS = 15;
/** A waiter's record is rewritten only so that it does not drop out, so a long queue spaces those writes by this. */
const REWRITE_SPACING_MS = 5;
/** The spacing grows in steps of this many claims, so that most requests of a batch have the same text. */
const CLAIMS_PER_STEP = 250;
/** A record outlasts an outage of half its lease, or of this if that is more. */
const SHORTEST_OUTLASTED_MS = 1000;

/** The time in a heartbeat's reply when Redis knows of nobody who waits in the bucket, and before the first reply. */
const NO_TIME = 0;

/** What Redis said of a claim's place: that it is as it was or new, or that it was lost and has been given back. */
export type Standing = 'intact' | 'restored';

/** Why a claim waits no longer. If it found its grant only by asking, then messages are being missed. */
export type Departure = 'granted-on-asking' | 'granted-by-message' | 'released';

/** The claims of this process that are queued for one key. */
interface Queue {
  /** When each claim's record is to be rewritten, by the claim's id, in the order of their places. */
  readonly rewriteAt: Map<number, number>;
  /** How many claims from the front were last woken together, and the id of the last of them. */
  woken: number;
  lastWoken: number;
}

interface Bucket {
  readonly queues: Map<string, Queue>;
  /** A bucket has one heartbeat on its way at most. */
  heartbeat: 'idle' | 'awaiting-reply';
  /** When the last heartbeat that was answered was sent. */
  lastHeartbeatAt: number;
  /** The time on Redis's clock up to which this process has heard what is due. */
  heardUntil: number;
}

/**
 * Keeps this process's places in Redis's queues. Any message can be lost, so no waiter may rely on one. The process
 * sends a heartbeat for each bucket in which it waits, learns from the reply which keys have something due, and wakes
 * its first claim for each of those, which then asks. See `lua/due.lua`.
 */
export class Places {
  /** How many requests have no answer yet. A burst may add all of them to the queues. */
  unanswered = 0;
  private readonly buckets = new Map<number, Bucket>();
  private queued = 0;
  private timer: Timer | undefined;
  private nextRewriteCheckAt = 0;

  constructor(
    private readonly servers: Servers,
    private readonly layout: KeyLayout,
    private readonly env: Environment,
    private readonly wake: (id: number) => void,
  ) {}

  /** After how long a record that is written now will be written again. */
  get rewriteIn(): number {
    const steps = Math.floor((this.queued + this.unanswered) / CLAIMS_PER_STEP);
    return HEARTBEAT_MS + steps * CLAIMS_PER_STEP * REWRITE_SPACING_MS;
  }

  /** How long a record must last: until its rewrite, which may be noticed two heartbeats late, and through an outage. */
  keepFor(rewriteIn: number, lease: number): number {
    return rewriteIn + HEARTBEAT_MS * 2 + Math.max(SHORTEST_OUTLASTED_MS, Math.ceil(lease / 2));
  }

  /** Redis has answered that the claim is queued, to a request that was sent at `sentAt`. */
  add({ id, key }: ClaimRef, sentAt: number, rewriteIn: number, standing: Standing): void {
    const { rewriteAt } = this.queueFor(key, sentAt);
    if (!rewriteAt.has(id)) this.queued++;
    rewriteAt.set(id, sentAt + rewriteIn);
    this.timer ??= this.env.setTimer(this.pause, this.tick);
    // Redis passes waiters over from the head on. If our first claim had lost its place, so may all those behind it.
    if (standing === 'restored' && rewriteAt.keys().next().value === id) {
      for (const other of rewriteAt.keys()) if (other !== id) this.wake(other);
    }
  }

  remove(id: number, key: string, departure: Departure): void {
    if (this.queued === 0) return;
    const number = bucketOf(key);
    const bucket = this.buckets.get(number);
    const queue = bucket?.queues.get(key);
    if (!bucket || !queue?.rewriteAt.delete(id)) return;
    this.queued--;
    if (queue.rewriteAt.size === 0) {
      bucket.queues.delete(key);
      if (bucket.queues.size === 0) this.buckets.delete(number);
    } else if (departure === 'granted-on-asking' && queue.lastWoken === id) {
      // The last claim that we woke had been admitted without hearing of it, so those behind it may have been too, as
      // when a writer leaves a key to 100 readers. Waking
      // 1, 2, 4 and so on finds them all in a few round trips.
      this.wakeFirst(queue, queue.woken * 2);
    }
  }

  close(): void {
    this.timer?.cancel();
    this.buckets.clear();
  }

  private queueFor(key: string, sentAt: number): Queue {
    const number = bucketOf(key);
    let bucket = this.buckets.get(number);
    if (!bucket) {
      // The request that queued the claim has counted as a heartbeat.
      bucket = { queues: new Map(), heartbeat: 'idle', lastHeartbeatAt: sentAt, heardUntil: NO_TIME };
      this.buckets.set(number, bucket);
    }
    let queue = bucket.queues.get(key);
    if (!queue) {
      queue = { rewriteAt: new Map(), woken: 0, lastWoken: 0 };
      bucket.queues.set(key, queue);
    }
    return queue;
  }

  private get pause(): number {
    return this.servers.hearsMessages ? HEARTBEAT_MS : Math.min(POLL_MS + this.buckets.size, HEARTBEAT_MS);
  }

  private readonly tick = (): void => {
    this.timer = undefined;
    if (this.buckets.size === 0) return;
    this.timer = this.env.setTimer(this.pause, this.tick);
    this.servers.expectMessages();
    for (const [number, bucket] of this.buckets) if (bucket.heartbeat === 'idle') this.sendHeartbeat(number, bucket);
    this.wakeForRewrites();
  };

  /** A claim that asks again rewrites its record. This visits every claim, so polling does not make it more frequent. */
  private wakeForRewrites(): void {
    const now = this.env.now();
    if (now < this.nextRewriteCheckAt) return;
    this.nextRewriteCheckAt = now + HEARTBEAT_MS / 2;
    for (const { queues } of this.buckets.values()) {
      for (const { rewriteAt } of queues.values()) {
        for (const [id, time] of rewriteAt) if (time <= now) this.wake(id);
      }
    }
  }

  private sendHeartbeat(number: number, bucket: Bucket): void {
    bucket.heartbeat = 'awaiting-reply';
    const reply = (outcome: unknown, sentAt: number): void => {
      bucket.heartbeat = 'idle';
      if (!(outcome instanceof StoreFailure)) this.wakeWhatIsDue(bucket, outcome as [number, ...string[]], sentAt);
    };
    const keys = [this.layout.buckets[number].due];
    const args = [`beat ${bucket.heardUntil}`];
    this.servers.send({ bucket: number, keys, args, claim: 0, purpose: 'keep', replicated: false, reply });
  }

  private wakeWhatIsDue(bucket: Bucket, [time, ...members]: [number, ...string[]], sentAt: number): void {
    // If Redis has lost the bucket's set, or may have passed this process over, anything may have happened to any key.
    const mayHaveMissed = time === NO_TIME || this.env.now() - bucket.lastHeartbeatAt > LONGEST_HEARTBEAT_GAP_MS;
    // A member is one letter, and then the name of a lock.
    const keys = mayHaveMissed
      ? bucket.queues.keys()
      : new Set(members.map((each) => this.layout.keyOf(each.slice(1))));
    bucket.heardUntil = time;
    bucket.lastHeartbeatAt = sentAt;
    for (const key of keys) {
      const queue = key === undefined ? undefined : bucket.queues.get(key);
      if (queue) this.wakeFirst(queue, 1);
    }
  }

  private wakeFirst(queue: Queue, count: number): void {
    queue.woken = count;
    let left = count;
    for (const id of queue.rewriteAt.keys()) {
      queue.lastWoken = id;
      this.wake(id);
      if (--left === 0) return;
    }
  }
}
