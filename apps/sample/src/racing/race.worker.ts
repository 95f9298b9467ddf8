import { parentPort, workerData } from 'node:worker_threads';
import { type RacePlan, runRace } from './run-race.js';

const { url, plan } = workerData as { url: string; plan: RacePlan };
parentPort?.postMessage(await runRace(url, plan));
