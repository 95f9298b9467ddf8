import type { Random } from '../random.js';
import type { Feature } from './features/feature.js';
import { CLOSE_COMPANY, FEATURES } from './features/index.js';
import { type CallerPlan, MANY_WAITERS, type Plan, WARM } from './plan.js';
import { Planner } from './planner.js';

/** The docs allow a process's clock to differ from Redis's by 1%. The extremes find the most. */
const CLOCK_RATES = [0.991, 0.991, 1, 1.009];

function burst(planner: Planner, at: number): CallerPlan[] {
  const { random, processes } = planner;
  const anyProcess = (): number => random.whole(0, processes.length - 1);
  const together = random.chance(0.5) ? anyProcess() : undefined;
  return Array.from({ length: random.whole(1, 4) }, () => {
    const process = together ?? anyProcess();
    const length = random.oneOf([1, 1, 1, 2, 6]);
    return { at, process, actions: Array.from({ length }, () => planner.spotIn(process).action()) };
  });
}

/** The features that are on, each with the chance that a call uses it. */
function drawFeatures(random: Random): Map<Feature, number> {
  // Some episodes have hardly any feature, since the lock's own rare paths need plain calls, and some have most.
  const appetite = random.oneOf([0.3, 0.3, 1, 1, 2]);
  const on = FEATURES.filter(({ share }) => random.chance(share * appetite));
  const rates = new Map(on.map((feature) => [feature, random.oneOf([0.1, 0.3, 0.6])]));
  // Chance alone would seldom bring three features together in one call, so some episodes insist on a few.
  const stressed = random.chance(0.35) ? [...random.oneOf(CLOSE_COMPANY), random.oneOf(FEATURES)] : [];
  for (const feature of stressed) rates.set(feature, 0.7);
  return new Map(FEATURES.flatMap((feature) => (rates.has(feature) ? [[feature, rates.get(feature)!]] : [])));
}

/** A few processes and a few dozen calls, of which many come in bursts, with a random set of the features. */
export function randomPlan(random: Random): Plan {
  const pubSub = random.chance(0.92) ? 'works' : random.oneOf(['no-publish', 'no-subscribe'] as const);
  const earlier = random.chance(0.25) ? random.oneOf([[1], [2], [2], [2, 1]] as const) : [];
  const processes = Array.from({ length: random.whole(2, 4) }, (_, i) => ({
    clockRate: random.oneOf(CLOCK_RATES),
    release: i % 2 === 1 ? (earlier.at((i - 1) / 2) ?? earlier.at(0)) : undefined,
  }));
  const hasFirstRelease = processes.some(({ release }) => release === 1);

  const rates = drawFeatures(random);
  const features = [...rates.keys()];
  // Waiters that poll make hundreds of steps a second, all alike.
  const planner = new Planner(random, processes, pubSub === 'works', rates);

  const times = [random.chance(0.15) ? 0 : WARM];
  for (let left = random.whole(1, 6); left > 0; left--) times.push(times.at(-1)! + random.span(1, 2000));
  const callers = [
    ...times.flatMap((at) => burst(planner, at)),
    ...features.flatMap((feature) => feature.callers?.(planner, random.oneOf(times) + random.oneOf([0, 700])) ?? []),
  ];

  const plan: Plan = {
    keys: planner.keys,
    features: features.map(({ name }) => name),
    leases: planner.leases,
    topology: hasFirstRelease ? 'single' : random.oneOf(['single', 'single', 'single', 'shards', 'cluster']),
    pubSub,
    replicas: !hasFirstRelease && random.chance(0.25) ? 1 : 0,
    latency: random.oneOf([0.05, 0.05, 0.3, 0.7]),
    marksAhead: random.chance(0.15) ? random.oneOf([random.span(10, 5000), 60_000]) : 0,
    drainTimeout: random.oneOf([0, 300, 10_000]),
    maxWaiters: MANY_WAITERS,
    onDeadlock: random.oneOf(['log', 'fail']),
    processes,
    callers: callers.toSorted((a, b) => a.at - b.at),
  };
  return features.reduce((sofar, feature) => ({ ...sofar, ...feature.configure?.(random) }), plan);
}
