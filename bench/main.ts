import { writeFileSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { Redis } from 'ioredis';
import { RedisServer } from '../tools/redis-server.js';
import { readArguments } from './arguments.js';
import { clusterShares } from './parts/cluster.js';
import { growth } from './parts/growth.js';
import { raceOverNetwork } from './parts/network.js';
import { race, type Scores } from './parts/race.js';
import { chart } from './report/chart.js';
import { printScores } from './report/tables.js';
import { figure } from './report/text.js';

const plan = readArguments();
// Exiting, unlike dying of the signal, ends the Redis servers too.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

const server = await RedisServer.start();
const admin = new Redis(server.url);
const [, product, version] = [...(await admin.info('server')).matchAll(/^(redis|valkey)_version:(\S+)/gm)].at(-1)!;
console.log(`${availableParallelism()} cores of ${cpus()[0].model}, Node ${process.version}, ${product} ${version}`);

function report(where: string, scores: Scores): void {
  printScores(`${where} (medians of ${plan.rounds} rounds; commands and scripts are for each lock)`, scores);
  const rounds = [...scores.values()].flatMap((played) => [...played.values()].flat());
  if (rounds.some(({ lostUpdates }) => lostUpdates !== 0)) process.exitCode = 1;
}

if (plan.parts.includes('loopback')) {
  const scores = await race(admin, server.url, plan);
  report('On loopback', scores);
  if (plan.chart) writeFileSync(plan.chart, chart(scores));
}
if (plan.parts.includes('network')) {
  const { scores, ping } = await raceOverNetwork(admin, plan);
  report(`With a round trip of ${figure(ping)} ms`, scores);
}
if (plan.parts.includes('growth') && (await growth(admin, server.url)) > 0) process.exitCode = 1;
if (plan.parts.includes('cluster')) await clusterShares();

admin.disconnect();
await server.stop();
