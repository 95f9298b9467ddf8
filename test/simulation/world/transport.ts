// What ioredis and TCP do for the store in production, with the faults that they let through.
import type { Link, Transport, TransportListener } from '../../../libs/redis-lock/src/store/redis/transport.js';
import { QUIET_MS, SILENCE_MS } from '../../../libs/redis-lock/src/time/timing.js';
import type { SimulatedProcess } from './process.js';
import { Lane } from './scheduler.js';
import type { World } from './world.js';

const RECONNECT_MS = 20;
const TICK_MS = 250;
const SILENT_TICKS = 4;
const SILENCE = 'Redis did not answer in time';

/** Commands that arrive together. */
export interface Packet {
  readonly sentAt: number;
  readonly commands: string[][];
}

/** Whether it is a batch of the locks' script, or the WAIT behind one. */
export const isAboutLocks = (words: string[]): boolean =>
  words[0] === 'wait' || words.slice(2).some((word) => /^lock:\{\d+\}:(lock:|due$)/.test(word));

/** One TCP connection for commands. */
export class Connection {
  readonly requests: Lane;
  readonly replies: Lane;
  readonly unanswered: { answered(reply: unknown): void; failed(error: Error): void }[] = [];
  /** Requests that were on their way may still arrive. */
  broken = false;
  silentTicks = 0;
  /** The process's `awake` when the last reply arrived. */
  answeredAt = -Infinity;
  /** The last packet, if more may join it. */
  packet: Packet | undefined;

  constructor(
    { scheduler, server }: World,
    readonly process: SimulatedProcess,
  ) {
    this.requests = new Lane(scheduler, { kind: 'request', process, heldUntil: () => server.pausedUntil });
    this.replies = new Lane(scheduler, { kind: 'reply', process, heldUntil: () => process.heldUntil('reply') });
  }

  answer(replies: unknown[]): void {
    this.silentTicks = 0;
    this.answeredAt = this.process.awake;
    for (const reply of replies) {
      const command = this.unanswered.shift()!;
      if (reply instanceof Error) command.failed(reply);
      else command.answered(reply);
    }
  }
}

class SimulatedLink implements Link {
  down: Error | undefined = new Error('The connection to Redis is not open yet');
  connection: Connection | undefined;
  /** Since when Redis has owed an answer or a new connection, and has sent nothing. */
  private owedSince: number | undefined;

  constructor(
    private readonly world: World,
    private readonly process: SimulatedProcess,
    private readonly transport: SimulatedTransport,
    /** Its latency, against the plan's. */
    private readonly distance: number,
  ) {}

  /** An attempt to connect never fails here: it stays silent until Redis can be reached. */
  get outage(): Error | undefined {
    return this.silentFor >= SILENCE_MS ? new Error(SILENCE) : undefined;
  }

  get isQuiet(): boolean {
    return this.silentFor >= QUIET_MS;
  }

  /** Silence from before the end of a freeze does not count. */
  private get silentFor(): number {
    return this.owedSince === undefined ? 0 : this.world.now - Math.max(this.owedSince, this.process.frozenUntil);
  }

  /** Only the second release reads this. */
  get silent(): boolean {
    return (this.connection?.silentTicks ?? 0) >= SILENT_TICKS - 1;
  }

  send(words: string[], answered: (reply: unknown) => void, failed: (error: Error) => void): void {
    const { world, connection } = this;
    if (!connection) throw new Error('The store sent a command on a link that is down.');
    connection.unanswered.push({ answered, failed });
    this.owedSince ??= world.now;
    if (connection.broken) return;
    // The check of a new connection is dozens of commands. They travel as one packet, and so are one step.
    const joins = !isAboutLocks(words);
    if (joins && connection.packet?.sentAt === world.now) return void connection.packet.commands.push(words);
    const packet = { sentAt: world.now, commands: [words] };
    connection.packet = joins ? packet : undefined;
    connection.requests.push(world.latency() * this.distance, () => {
      const { replies, takes } = world.server.run(connection, packet);
      if (connection.broken) return;
      connection.replies.push(takes + world.latency(), () => {
        this.owedSince = connection.unanswered.length > replies.length ? world.now : undefined;
        connection.answer(replies);
      });
    });
  }

  reset(why: Error): void {
    this.break(why);
  }

  connect(): void {
    this.owedSince ??= this.world.now;
    this.transport.whenReachable(() => {
      this.owedSince = undefined;
      this.connection = new Connection(this.world, this.process);
      this.connection.requests.stall(this.transport.unreachableUntil);
      this.down = undefined;
      this.transport.listener.ready(this);
    });
  }

  /** Replies on their way are lost. Requests are not, unless the caller clears them. */
  break(why: Error): void {
    const { connection, transport } = this;
    if (!connection || connection.broken) return;
    connection.broken = true;
    connection.replies.clear();
    this.process.after(this.world.latency(), 'world', () => {
      this.connection = undefined;
      this.down = why;
      for (const command of connection.unanswered.splice(0)) command.failed(why);
      if (transport.closed) return;
      transport.listener.trouble(why);
      this.process.troubles.prolong(this.world.now + RECONNECT_MS + this.world.moment);
      this.process.after(RECONNECT_MS, 'world', () => this.connect());
    });
  }
}

export class SimulatedTransport implements Transport {
  readonly clustered: boolean;
  readonly links: SimulatedLink[];
  listener!: TransportListener;
  channel = '';
  closed = false;
  unreachableUntil = 0;
  /** While Redis has its subscription. */
  messages: Lane | undefined;
  private watchedUntil = 0;

  constructor(
    private readonly world: World,
    private readonly process: SimulatedProcess,
  ) {
    this.clustered = world.plan.topology === 'cluster';
    // Neighbours are nearer to different masters, so that each gets a part of the keys that they race for.
    const distances = !this.clustered ? [1] : world.processes.length % 2 === 0 ? [1, 1.4] : [1.4, 1];
    this.links = distances.map((distance) => new SimulatedLink(world, process, this, distance));
  }

  get connections(): Connection[] {
    return this.links.map((link) => link.connection).filter((connection) => connection !== undefined);
  }

  open(channel: string, listener: TransportListener): void {
    this.channel = channel;
    this.listener = listener;
    for (const link of this.links) link.connect();
    this.subscribe();
  }

  linkOf(bucket: number): Link {
    return this.links[bucket % this.links.length];
  }

  async refresh(): Promise<void> {}

  checkSubscription(): void {}

  close(): void {
    this.closed = true;
    this.breakLinks('The connection is closed');
    this.breakSubscription(0);
  }

  /** The messages of one script mostly come in one packet, and are then heard in one tick. */
  hear(messages: string[]): void {
    const packets = this.world.random.chance(0.9) ? [messages] : messages.map((message) => [message]);
    for (const packet of packets) {
      this.messages?.push(this.world.latency(), () => packet.forEach((message) => this.listener.heard(message)));
    }
  }

  breakLinks(why: string): void {
    for (const link of this.links) link.break(new Error(why));
  }

  /** Messages on their way are lost, and it subscribes again after `ms`. */
  breakSubscription(ms: number): void {
    if (!this.messages) return;
    this.messages.clear();
    this.messages = undefined;
    this.world.server.unsubscribe(this);
    this.process.troubles.prolong(this.world.now + ms + RECONNECT_MS + this.world.moment);
    this.process.after(this.world.latency(), 'world', () => this.listener.unsubscribed());
    this.process.after(ms + RECONNECT_MS, 'world', () => this.subscribe());
  }

  /** Nothing gets through in either direction, and nothing says so. */
  cutOff(until: number): void {
    this.unreachableUntil = Math.max(this.unreachableUntil, until);
    for (const { requests, replies } of this.connections) for (const lane of [requests, replies]) lane.stall(until);
    this.messages?.stall(until);
    this.watchSilence(until);
  }

  /** A connection that stays silent for a second is given up. Only a fault makes one silent, so each says how long. */
  watchSilence(until: number): void {
    const isWatching = this.watchedUntil > 0;
    this.watchedUntil = Math.max(this.watchedUntil, until);
    if (!isWatching) this.process.after(this.world.random.range(0, TICK_MS), 'world', () => this.tick());
  }

  /** Calls `connected` after a handshake. */
  whenReachable(connected: () => void): void {
    const { world, process } = this;
    world.scheduler.after(2 * world.latency(), {
      kind: 'world',
      process,
      heldUntil: () => Math.max(process.heldUntil('world'), this.unreachableUntil, world.server.pausedUntil),
      run: () => (this.closed ? undefined : connected()),
    });
  }

  private subscribe(): void {
    const { world, process } = this;
    this.whenReachable(() => {
      if (world.plan.pubSub === 'no-subscribe') {
        return this.listener.subscribed(Object.assign(new Error('ERR unknown command'), { name: 'ReplyError' }));
      }
      const heldUntil = (): number => process.heldUntil('message');
      this.messages = new Lane(world.scheduler, { kind: 'message', process, heldUntil });
      world.server.subscribe(this);
      this.listener.subscribed();
    });
  }

  private tick(): void {
    for (const link of this.links) {
      const { connection } = link;
      if (!connection) continue;
      connection.silentTicks = connection.unanswered.length > 0 ? connection.silentTicks + 1 : 0;
      if (connection.silentTicks <= SILENT_TICKS) continue;
      link.break(new Error(SILENCE));
      this.breakSubscription(0);
    }
    if (this.world.now < this.watchedUntil) this.process.after(TICK_MS, 'world', () => this.tick());
    else this.watchedUntil = 0;
  }
}
