import { setImmediate } from 'node:timers/promises';
import type { Schedule } from './faults/schedule.js';
import { simulateGlobals } from './product/globals.js';
import type { Product } from './product/load.js';
import { Random } from './random.js';
import { EPOCH, OwnedRedis } from './redis/owned-redis.js';
import { allRules } from './rules/index.js';
import type { CallerPlan, Plan } from './workload/plan.js';
import type { SimulatedProcess } from './world/process.js';
import type { Step } from './world/scheduler.js';
import { World } from './world/world.js';

/** Longer than the library goes on undoing what a lost request may have done. */
const LINGER_MS = 13_000;
const MOST_STEPS = 50_000;
const LONGEST_MS = 3_600_000;

/** What all the episodes of a run share. */
export interface Stage {
  readonly product: Product;
  readonly plain: OwnedRedis;
  readonly sharded: OwnedRedis;
}

export async function startServers(): Promise<Omit<Stage, 'product'>> {
  return { plain: await OwnedRedis.start(false), sharded: await OwnedRedis.start(true) };
}

/** The first release can throw this as it reconnects. Its process dies, as a real one would, and the others go on. */
const FIRST_RELEASE_CRASH = /reading 'front'\)\s+at LocalQueues\.heirOf/;

/** Lets all promise callbacks run, since Node turns to its ticks only once there are none. */
const promiseCallbacks = (): Promise<void> => new Promise((resolve) => process.nextTick(resolve));

/** One plan, played on an empty Redis from the first connection to the last. */
export class Episode {
  readonly world: World;
  readonly faults: string[] = [];
  steps = 0;

  constructor(
    stage: Stage,
    plan: Plan,
    seed: string,
    /** The arguments that play it again. */
    readonly replay: string,
  ) {
    this.world = new World(
      plan,
      new Random(seed),
      stage.product,
      plan.topology === 'single' ? stage.plain : stage.sharded,
    );
    this.world.rules = allRules(this.world);
  }

  async play(schedule: Schedule): Promise<void> {
    const { world } = this;
    const crashed = (error: unknown): void => world.violation('crash', String((error as Error).stack ?? error));
    process.on('unhandledRejection', crashed);
    simulateGlobals(world);
    try {
      this.prepare();
      await this.runUntil(() => world.isServed, schedule);
      await this.linger();
      for (const rule of world.rules) if (!world.found) rule.rested?.();
      await this.closeAll();
    } catch (error) {
      crashed(error);
    } finally {
      // An episode never waits for the event loop, which has signals and rejections to report.
      await setImmediate();
      world.server.unsubscribeAll();
      world.stopListening();
      process.off('unhandledRejection', crashed);
    }
  }

  private prepare(): void {
    const { world } = this;
    const { plan, server, product } = world;
    server.redis.reset(plan.pubSub !== 'no-publish');
    if (plan.marksAhead > 0) {
      const mark = (EPOCH + plan.marksAhead) * 1000;
      for (const key of plan.keys) server.redis.command('set', product.namesOf(key)[2], String(mark));
      server.look();
    }
    plan.processes.forEach((_, slot) => world.after(0, () => void world.processIn(slot)));
    // Callers with the same time and process call in one tick.
    const ticks = new Map<string, CallerPlan[]>();
    for (const caller of plan.callers) {
      const tick = `${caller.at} ${caller.process}`;
      ticks.set(tick, [...(ticks.get(tick) ?? []), caller]);
    }
    for (const callers of ticks.values()) {
      const all = callers.map(({ actions }) => actions);
      world.spawn(callers[0].at, callers[0].process, all);
    }
  }

  /** Waits until all that the faults have left behind should be gone. */
  private async linger(): Promise<void> {
    const { world } = this;
    const restsAt = (): number => {
      const expiries = world.plan.keys
        .map((key) => world.store.stored(key))
        .flatMap(({ expiry, result }) => [expiry, result?.expiry ?? 0]);
      return (
        Math.max(servedAt, world.troubledUntil, world.server.straysUntil, world.store.caughtUpAt, ...expiries) +
        LINGER_MS
      );
    };
    const servedAt = world.now;
    for (let until = restsAt(); world.now < until && !world.found; until = Math.max(until, restsAt())) {
      world.after(until - world.now + 1, () => {});
      await this.runUntil(() => world.now >= until);
    }
  }

  private async closeAll(): Promise<void> {
    const { world } = this;
    const closable = (): SimulatedProcess[] => world.living.filter(({ plan }) => plan.release !== 1);
    for (const process of closable())
      if (process.state === 'running') process.after(0, 'caller', () => void process.close());
    await this.runUntil(() => closable().length === 0);
  }

  private async runUntil(isDone: () => boolean, schedule?: Schedule): Promise<void> {
    const { world } = this;
    while (!world.found && !isDone()) {
      const appointment = world.scheduler.next();
      if (!appointment || ++this.steps > MOST_STEPS || world.now > LONGEST_MS) {
        const stuck = [...world.open].map(({ name }) => name).join(', ') || 'a process';
        return world.violation('served', `After ${this.steps} steps, ${stuck} will not end.`);
      }
      const { step } = appointment;
      world.server.lookAtLapsedLoans();
      world.running = step.process ?? world.running;
      const chosen = schedule && world.now < schedule.endsAt ? schedule.choose(world, step) : undefined;
      if (chosen) {
        const { fault, ms } = chosen;
        const process = step.process!;
        this.faults.push(fault.name);
        world.history.tell(process.name, `FAULT: ${fault.name}${fault.lasts ? ` for ${ms} ms` : ''}`);
        fault.strike({ world, process, ms, until: world.now + ms });
        world.scheduler.put(appointment);
      } else {
        this.run(step);
      }
      await this.finishTick();
      world.tell((rule) => rule.stepped?.());
      if (world.probed) await this.finishTick();
      world.probedInStep.clear();
    }
  }

  private run(step: Step): void {
    try {
      step.run();
    } catch (error) {
      if (step.process?.plan.release !== 1 || !FIRST_RELEASE_CRASH.test((error as Error).stack ?? '')) throw error;
      this.world.history.tell(step.process.name, 'crashes');
      step.process.end('killed');
    }
  }

  private async finishTick(): Promise<void> {
    const { deferred } = this.world;
    this.world.probed = false;
    await promiseCallbacks();
    for (let rounds = 0; deferred.length > 0; rounds++) {
      if (rounds > 10_000) throw new Error('A process never ends its tick.');
      for (const [process, action] of deferred.splice(0)) {
        this.world.running = process;
        action();
      }
      await promiseCallbacks();
    }
  }
}
