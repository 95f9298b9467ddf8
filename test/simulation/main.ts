// npm run simulate
import { type Arguments, HELP, parseArguments } from './arguments.js';
import { type Episode, type Stage, startServers } from './episode.js';
import { MARKERS } from './markers.js';
import { PLANTS } from './plants.js';
import { loadProduct } from './product/load.js';
import { everyFault, randomEpisode, randomEpisodes, smallEpisode, Tally } from './run.js';
import { describePlan } from './workload/plan.js';

const PROGRESS_MS = 5000;
/** A run of this many faults that misses a rare path shows that the workload has lost it. */
const ENOUGH_FOR_EVERY_MARKER = 100_000;

function report({ world, replay }: Episode, { plants, release, verbose }: Arguments): void {
  console.log(`\n${describePlan(world.plan)}\n${verbose ? world.history.print() : world.history.print(30, 25)}`);
  if (!world.found) return;
  const flags = [replay, ...plants.map((name) => `--plant ${name}`), ...(release ? [`--release ${release}`] : [])];
  console.log(`\nTo see all of it: npm run simulate -- ${flags.join(' ')} --verbose\n`);
}

async function* episodesOf(stage: Stage, args: Arguments, tally: Tally): AsyncIterable<Episode> {
  const { seed, episode, scenarios, strikes, depth } = args;
  if (episode !== undefined) return yield await randomEpisode(stage, seed, episode);
  if (strikes) return yield await smallEpisode(stage, scenarios[0], seed, strikes);
  if (depth !== undefined) {
    for (const scenario of scenarios) yield* everyFault(stage, scenario, seed, depth);
    return;
  }
  for await (const next of randomEpisodes(stage, seed)) {
    yield next;
    if (tally.faults >= args.faults) return;
  }
}

async function simulate(args: Arguments): Promise<number> {
  // Istanbul takes a while to load.
  const coverage = args.coverage ? new (await import('./product/coverage.js')).Coverage() : undefined;
  const product = await loadProduct(
    args.plants.flatMap((name) => PLANTS[name].patches),
    args.release,
    coverage,
  );
  const stage = { product, ...(await startServers()) };
  const tally = new Tally();
  const counts = (): string => `episodes=${tally.episodes} calls=${tally.calls} steps=${tally.steps}`;
  let shownAt = performance.now();

  for await (const episode of episodesOf(stage, args, tally)) {
    tally.add(episode);
    if (episode.world.found || args.verbose) report(episode, args);
    if (tally.failures.length >= args.violations) break;
    if (performance.now() < shownAt + PROGRESS_MS) continue;
    shownAt = performance.now();
    console.log(`${Math.round(shownAt / 1000)} s: ${counts()} faults=${tally.faults}`);
  }

  console.log(
    [...tally.byFault]
      .map(([name, count]) => `${name}: ${count}`)
      .toSorted()
      .join(', '),
  );
  if (args.isRandom) {
    console.log('Episodes that reached each rare path:');
    for (const marker of MARKERS) console.log(`${String(tally.byMarker.get(marker) ?? 0).padStart(7)}  ${marker}`);
  }
  const missed =
    args.isRandom && tally.faults >= ENOUGH_FOR_EVERY_MARKER
      ? MARKERS.filter((marker) => !tally.byMarker.has(marker))
      : [];
  for (const marker of missed) console.log(`NOT REACHED: ${marker}`);
  if (coverage) console.log(coverage.report());
  console.log(`${counts()} simulated=${(tally.time / 3_600_000).toFixed(1)}h`);
  console.log(`faults=${tally.faults} violations=${tally.failures.length} history=${tally.hash}`);
  return tally.failures.length + missed.length > 0 ? 1 : 0;
}

/** Shows that each rule can fail. */
async function catchPlants(args: Arguments): Promise<number> {
  const sound = { product: await loadProduct(), ...(await startServers()) };
  let missed = 0;
  for (const name of args.plants) {
    const { patches, scenario, rule } = PLANTS[name];
    const stage = { ...sound, product: await loadProduct(patches) };
    const tally = new Tally();
    const isByRule = ({ world }: Episode): boolean => world.found?.rule === rule;
    for await (const episode of episodesOf(
      stage,
      scenario ? { ...args, depth: 1, scenarios: [scenario] } : args,
      tally,
    )) {
      tally.add(episode);
      if (isByRule(episode)) break;
    }
    const { world, replay } = tally.failures.find(isByRule) ?? {};
    const text = world?.found?.text;
    // A violation that is there without the patch shows nothing about the rule.
    let isCaught = world !== undefined;
    if (isCaught) {
      for await (const again of episodesOf(sound, parseArguments(replay!.split(' ')), tally))
        isCaught = !again.world.found;
    }
    if (!isCaught) missed++;
    const verdict = isCaught ? `caught by "${rule}"` : `MISSED by "${rule}"`;
    console.log(`${name}: ${verdict} after ${tally.faults} faults${text ? ` (${replay}): ${text}` : ''}`);
  }
  console.log(`plants=${args.plants.length} missed=${missed}`);
  return missed > 0 ? 1 : 0;
}

// The servers are stopped as the process exits.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(2));
let exitCode = 0;
try {
  const args = parseArguments(process.argv.slice(2));
  console.log(args.help ? HELP : `seed=${args.seed}`);
  if (!args.help) exitCode = await (args.proves ? catchPlants(args) : simulate(args));
} catch (error) {
  console.error((error as Error).message);
  exitCode = 2;
}
process.stdout.write('', () => process.exit(exitCode));
