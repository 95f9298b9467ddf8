import { setTimeout as sleep } from 'node:timers/promises';
import type { Worker } from '../worker.js';
import { FREEZE_WORKER } from '../history/events.js';
import type { Fault } from './schedule.js';

export function freeze(worker: Worker, least: number, most: number): Fault {
  return {
    name: FREEZE_WORKER,
    async inject(random) {
      worker.process.signal('SIGSTOP');
      await sleep(random.between(least, most));
      worker.process.signal('SIGCONT');
    },
  };
}

export function processFaults(worker: Worker): Fault[] {
  const kill: Fault = { name: 'kill a worker', inject: () => worker.process.kill().then(() => worker.replace()) };
  const close: Fault = {
    name: 'shut a worker down',
    inject: () => worker.process.close().then(() => worker.replace()),
  };
  // The long freeze outlasts a place in the queue, and every lease.
  const others = [{ ...freeze(worker, 20, 1000), copies: 8 }, freeze(worker, 2000, 3000), close];
  // A boot costs a second of processor time, so only one worker opens with a kill.
  return worker.number === 1 ? [kill, ...others] : [...others, kill];
}
