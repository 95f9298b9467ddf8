import { readFileSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { Redis } from 'ioredis';
import { RedisServer } from '../tools/redis-server.js';
import { type Arguments, type Plan, readArguments } from './arguments.js';
import { Child } from './child.js';
import { backlogs, idleCost } from './parts/backlog.js';
import { clusterShares } from './parts/cluster.js';
import { growth } from './parts/growth.js';
import { instructions } from './parts/instructions.js';
import { raceOverNetwork } from './parts/network.js';
import { onceCrowd } from './parts/once.js';
import { partitions } from './parts/partitions.js';
import { race } from './parts/race.js';
import { rates } from './parts/rates.js';
import { chart } from './report/chart.js';
import { withFigures } from './report/page.js';
import { printPart } from './report/tables.js';
import { losses, printTargets } from './report/targets.js';
import { describeSetting, loadResults, type Measured, type Part, PARTS, type Results } from './results.js';
import { serverName } from './server-counts.js';

const MEASURE: { [P in Part]: (admin: Redis, url: string, plan: Plan) => Promise<Measured[P]> } = {
  loopback: race,
  network: raceOverNetwork,
  instructions,
  backlog: backlogs,
  idle: idleCost,
  once: onceCrowd,
  rates,
  partitions,
  growth,
  cluster: clusterShares,
};

/** Each use has a new server, so that nothing one part leaves behind can slow the next. */
async function withServer<T>(use: (admin: Redis, url: string) => Promise<T>): Promise<T> {
  const server = await RedisServer.start();
  const admin = new Redis(server.url);
  try {
    return await use(admin, server.url);
  } finally {
    await Child.stopAll();
    admin.disconnect();
    await server.stop();
  }
}

async function run(plan: Arguments): Promise<Results> {
  const results: Results = {
    machine: `${availableParallelism()} cores of ${cpus()[0].model}`,
    node: process.versions.node,
    server: await withServer(serverName),
  };
  function save(): void {
    if (plan.save) writeFileSync(plan.save, JSON.stringify(results));
  }
  // A path that cannot be written should fail now, and not after the first part.
  save();
  console.log(describeSetting(results));
  for (const part of plan.parts) {
    try {
      Object.assign(results, { [part]: await withServer<unknown>((admin, url) => MEASURE[part](admin, url, plan)) });
    } catch (error) {
      console.error(`\nThe part "${part}" failed: ${(error as Error).message}`);
      process.exitCode = 1;
    }
    save();
    printPart(results, part);
  }
  return results;
}

function load(files: readonly string[]): Results[] {
  const loaded = loadResults(files);
  for (const results of loaded) {
    console.log(`\n${describeSetting(results)}`);
    for (const part of PARTS) printPart(results, part);
  }
  return loaded;
}

const given = readArguments();
// Exiting, unlike dying of the signal, ends the Redis servers too.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

const all = given.load ? load(given.load) : [await run(given)];
for (const results of all) printTargets(results);
if (all.some((results) => losses(results) !== 0)) process.exitCode = 1;
if (given.chart) writeFileSync(given.chart, chart(all[0]));
for (const page of given.pages) writeFileSync(page, withFigures(readFileSync(page, 'utf8'), all));
