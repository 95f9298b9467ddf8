// Runs the PostgreSQL driver, under the real core, over simulated rows. A seed decides everything.
import { setImmediate } from 'node:timers/promises';
import { Random } from '../random.js';
import { Instance } from './instance.js';
import type { Flaw } from './server.js';
import { KEYS, Workload } from './workload.js';
import { type Tally, World } from './world.js';

const FAULTS_END_MS = 30_000;
/** By then the last delayed write has arrived, and every lease and token has run out. */
const ALL_OVER_MS = 80_000;
const SWEPT_MS = ALL_OVER_MS + 50_000;
const TICK_MS = 200;

export interface Findings extends Tally {
  episodes: number;
  /** Of the first episode that has any. */
  violations: string[];
}

export const total = (counts: Map<string, number>): number => [...counts.values()].reduce((sum, each) => sum + each, 0);

export async function runUntil(world: World, time: number): Promise<void> {
  let isOver = false;
  world.after(time - world.now, () => (isOver = true));
  while (!isOver && world.violations.length === 0) {
    const { step } = world.scheduler.next()!;
    step.run();
    // Lets the promise callbacks of a process run.
    if (step.kind !== 'world') await setImmediate();
  }
}

async function playEpisode(world: World): Promise<void> {
  const { random, server, instances } = world;
  const workload = new Workload(world);
  const living = (): Instance[] => instances.filter(({ isDead }) => !isDead);
  function boot(): void {
    const instance = new Instance(world, `p${instances.length}:1/sim`);
    instances.push(instance);
    for (let count = random.whole(1, 3); count > 0; count--) void workload.keepCalling(instance);
  }
  function tick(): void {
    const victim = random.oneOf(living());
    if (world.strikes('freeze an instance')) victim.frozenUntil = world.now + random.span(10, 6000);
    if (world.strikes('kill an instance', 0.2)) {
      victim.isDead = true;
      boot();
    }
    if (world.strikes('crash the server', 2)) server.crash();
    if (world.strikes("set the server's clock back", 0.2)) server.clockError -= random.span(1, 500);
    server.sweep();
    world.after(world.isCalm ? 1000 : TICK_MS, tick);
  }

  for (let count = random.whole(2, 4); count > 0; count--) boot();
  tick();
  await runUntil(world, FAULTS_END_MS);
  world.isCalm = true;
  await runUntil(world, ALL_OVER_MS - server.clockError);
  if (world.violations.length > 0) return;

  if (workload.callers.some(({ isDead }) => !isDead)) world.violate('a call never ended');
  let isRetaken = false;
  void living()[0].locks.withLock(KEYS, () => (isRetaken = true), { wait: 13_000, onBusy: 'skip' });
  await runUntil(world, SWEPT_MS - server.clockError);
  if (!isRetaken) world.violate('the keys could not be taken again');
  for (const { key, result } of server.rows.values()) if (!result) world.violate(`the row of ${key} was never swept`);
}

export async function simulate(seed: string, faults: number, flaw?: Flaw): Promise<Findings> {
  const findings: Findings = { faults: new Map(), reached: new Map(), episodes: 0, violations: [] };
  while (total(findings.faults) < faults && findings.violations.length === 0) {
    const world = new World(new Random(`postgres ${seed} ${++findings.episodes}`), findings, flaw);
    await playEpisode(world);
    findings.violations = world.violations;
  }
  return findings;
}
