import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { History } from '../history.js';
import type { Product } from '../product/load.js';
import type { Random } from '../random.js';
import type { OwnedRedis } from '../redis/owned-redis.js';
import type { Rule } from '../rules/rule.js';
import type { Call, Hold } from '../workload/call.js';
import type { Action, Plan } from '../workload/plan.js';
import { SimulatedProcess } from './process.js';
import { type Appointment, Scheduler, type Step } from './scheduler.js';
import { Server } from './server.js';
import type { StoreView } from './store.js';
import type { Topic } from './topic.js';

export interface Violation {
  readonly rule: string;
  readonly text: string;
}

/** All that exists in one episode. */
export class World {
  readonly scheduler = new Scheduler();
  readonly history = new History(this.scheduler);
  /** The store for the processes and the faults, and as the rules see it. */
  readonly server: Server;
  readonly store: StoreView;
  /** Also those that have ended. */
  readonly processes: SimulatedProcess[] = [];
  readonly calls: Call[] = [];
  /** The calls that have not settled, of the processes that live. */
  readonly open = new Set<Call>();
  /** What processes have put off until the end of the step. */
  readonly deferred: [SimulatedProcess, () => void][] = [];

  /** A few round trips, in ms. What should happen at once may take this long. */
  readonly moment: number;
  /** Whether some processes are of the first release, beside which bounds on time and order are looser. */
  readonly hasFirstRelease: boolean;
  /** The markers of the rare paths that it has reached. */
  readonly reached = new Set<string>();
  rules: Rule[] = [];
  /** The process whose code runs. */
  running: SimulatedProcess | undefined;
  /** Whether a rule has run a process's code since the last tick ended. */
  probed = false;
  /** The processes whose code a rule has run in this step. Their promise callbacks run later, under another `running`. */
  readonly probedInStep = new Set<SimulatedProcess>();
  /** The first, which ends the episode. */
  found: Violation | undefined;
  /** The tasks that have not ended, each with its process once it has begun. */
  private readonly busy = new Map<object, SimulatedProcess | undefined>();
  private readonly slots: SimulatedProcess[] = [];
  private readonly listeners = new Map<object, ((message: never) => void)[]>();
  private readonly subscriptions: [channel: string, listener: (message: unknown) => void][] = [];
  private named = 0;

  constructor(
    readonly plan: Plan,
    readonly random: Random,
    readonly product: Product,
    redis: OwnedRedis,
  ) {
    this.store = this.server = new Server(this, redis);
    this.moment = 3 + plan.latency * (plan.replicas > 0 ? 24 : 12);
    this.hasFirstRelease = plan.processes.some(({ release }) => release === 1);
  }

  get now(): number {
    return this.scheduler.now;
  }

  get living(): SimulatedProcess[] {
    return this.processes.filter((process) => !process.isGone && process.state !== 'closed');
  }

  /** When the last fault stops acting on anybody. */
  get troubledUntil(): number {
    return this.processes.reduce((until, { troubles }) => Math.max(until, troubles.until), -Infinity);
  }

  /** Whether all that was planned has ended, or has died with its process. */
  get isServed(): boolean {
    return this.open.size === 0 && [...this.busy.values()].every((process) => process?.isGone);
  }

  latency(): number {
    return this.plan.latency * this.random.range(0.9, 1.1);
  }

  after(ms: number, run: Step['run']): Appointment {
    return this.scheduler.after(ms, { kind: 'world', run });
  }

  /** The process of this plan. If the last one has ended, a new one boots. */
  processIn(slot: number): SimulatedProcess {
    if (this.living.includes(this.slots[slot])) return this.slots[slot];
    const process = new SimulatedProcess(this, `p${this.processes.length + 1}`, this.plan.processes[slot]);
    this.processes.push((this.slots[slot] = process));
    // What is wrong with Redis is wrong for a newcomer too.
    if (this.server.troubledUntil > this.now) process.trouble(this.server.troubledUntil - this.now);
    if (this.server.pausedUntil > this.now) process.transport.watchSilence(this.server.pausedUntil);
    this.running = process;
    process.app = this.product.boot(process, this.plan);
    return process;
  }

  /** After `ms`, the process of this slot starts all of `callers` in one tick. Each does its actions in turn. */
  spawn(ms: number, slot: number, callers: readonly (readonly Action[])[]): void {
    this.busy.set(callers, undefined);
    this.after(ms, () => {
      const process = this.processIn(slot);
      const perform = async (actions: readonly Action[]): Promise<void> => {
        for (const action of actions) await action({ world: this, process, frame: undefined });
      };
      this.busy.set(callers, process);
      process.after(0, 'caller', () => {
        this.busy.delete(callers);
        for (const actions of callers) this.track(process, perform(actions));
      });
    });
  }

  /** The episode lasts until this has ended, or its process has died. */
  track(process: SimulatedProcess, task: Promise<unknown>): void {
    this.busy.set(task, process);
    void task.then(() => this.busy.delete(task));
  }

  processOf(id: string): SimulatedProcess | undefined {
    return this.processes.find((process) => id.startsWith(process.id));
  }

  troubleAll(ms: number): void {
    this.server.troubledUntil = Math.max(this.server.troubledUntil, this.now + ms);
    for (const process of this.living) process.trouble(ms);
  }

  /** The holds on `key` whose methods are running. */
  holdsOn(key: string): Hold[] {
    const holds: Hold[] = [];
    for (const call of this.open) {
      if (call.isWorking) for (const hold of call.holds) if (hold.key === key) holds.push(hold);
    }
    return holds;
  }

  /** The calls that wait for `key` for themselves. */
  waitersOn(key: string): Call[] {
    const waiters: Call[] = [];
    for (const call of this.open) if (call.isWaiting && call.takes(key)) waiters.push(call);
    return waiters;
  }

  /** Runs code of the process at once, also if it is frozen. */
  probe<T>(process: SimulatedProcess, code: () => T): T {
    const { running } = this;
    this.running = process;
    this.probed = true;
    this.probedInStep.add(process);
    try {
      return code();
    } finally {
      this.running = running;
    }
  }

  /** Calls `assertHeld()`, and gives what that throws. */
  lossOf(call: Call): unknown {
    try {
      return this.probe(call.process, () => call.lock!.assertHeld());
    } catch (error) {
      return error;
    }
  }

  emit<Message>(topic: Topic<Message>, message: Message): void {
    for (const listener of this.listeners.get(topic) ?? []) if (!this.found) listener(message as never);
  }

  on<Message>(topic: Topic<Message>, listener: (message: Message) => void): void {
    this.listeners.set(topic, [...(this.listeners.get(topic) ?? []), listener]);
  }

  /** Hears one of the library's diagnostics channels, until `stopListening`. */
  listen<Message>(channel: string, listener: (message: Message) => void): void {
    const subscription = [`nestjs-locked:${channel}`, listener as (message: unknown) => void] as const;
    subscribe(...subscription);
    this.subscriptions.push([...subscription]);
  }

  stopListening(): void {
    for (const subscription of this.subscriptions.splice(0)) unsubscribe(...subscription);
  }

  reach(marker: string): void {
    this.reached.add(marker);
  }

  /** A name for the history, for something that is not a call. */
  nameFor(what: string): string {
    return `${what} ${++this.named}`;
  }

  tell(event: (rule: Rule) => void): void {
    if (!this.found) this.rules.forEach(event);
  }

  violation(rule: string, text: string): void {
    if (this.found) return;
    this.found = { rule, text };
    this.history.tell('', `VIOLATION of "${rule}": ${text}`);
  }
}
