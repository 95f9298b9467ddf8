// Faults come in lanes: one for each worker's process, one for its network, and one for the servers. A lane injects one
// fault at a time, and lanes run side by side, so faults of different lanes overlap.
import { setTimeout as sleep } from 'node:timers/promises';
import { now } from '../history/events.js';
import type { Journal } from '../history/journal.js';
import type { Random } from '../random.js';

export interface Fault {
  name: string;
  /** How often it comes in one round of its lane. Once, if not given. */
  copies?: number;
  /** Resolves when the fault is over; with `false` if it found nothing to hit, and is not to be counted. */
  inject(random: Random): Promise<boolean | void>;
}

export interface Lane {
  worker?: number;
  faults: Fault[];
  /** The least and the most milliseconds between two faults. */
  calm: [number, number];
}

/** Shuffled rounds, so that no kind stays out for long. The first kind opens the lane, so even a short run has it. */
export function* deal<T extends { copies?: number }>(faults: T[], random: Random): Generator<T, never> {
  const round = faults.flatMap((fault) => Array<T>(fault.copies ?? 1).fill(fault));
  yield round[0];
  yield* random.shuffled(round.slice(1));
  for (;;) yield* random.shuffled(round);
}

export class Schedule {
  injected = 0;

  /** Once `over` aborts, no fault begins. */
  constructor(
    private readonly journal: Journal,
    private readonly over: AbortSignal,
  ) {}

  /** Resolves when the lane's last fault is over. */
  async run({ worker, faults, calm }: Lane, random: Random): Promise<void> {
    let turn = 0;
    for (const fault of deal(faults, random)) {
      await sleep(random.between(...calm), undefined, { signal: this.over }).catch(() => undefined);
      if (this.over.aborted) return;
      const from = now();
      if ((await fault.inject(random.fork(turn++))) === false) continue;
      this.injected++;
      this.journal.record({ type: 'fault', name: fault.name, from, worker });
    }
  }
}
