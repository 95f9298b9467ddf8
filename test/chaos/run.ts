// One scenario from start to verdict.
import { once, setMaxListeners } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { command, type Topology } from '../support/topologies.js';
import { check, type Violation } from './checks/checker.js';
import { isMark } from './checks/progress.js';
import { Schedule } from './faults/schedule.js';
import { wholeMasters } from './faults/server-faults.js';
import { now } from './history/events.js';
import { Journal, readHistory } from './history/journal.js';
import { PostgresTopology } from './postgres-topology.js';
import { Random } from './random.js';
import { type AnyScenario, SCENARIOS } from './scenarios.js';
import { FencedStorage } from './storage.js';
import { summarize, type Summary } from './summary.js';
import { WorkerProcess } from './worker-process.js';
import { Worker } from './worker.js';
import type { WorkerSetup } from './worker/messages.js';
import { KEYS } from './worker/workload.js';

const PROGRESS_EVERY = 5000;
/** The longest lease, the two seconds for which an expired holder's keys linger, and a margin. */
const LONGEST_LINGER = 10_000;

export interface RunOptions {
  scenario: string;
  seed: string;
  /** For how long faults begin. */
  seconds: number;
  /** Ends every process of the run, which then rejects with the signal's reason. */
  signal?: AbortSignal;
  onProgress?: (progress: { seconds: number; faults: number; writes: number }) => void;
}

export interface Result {
  summary: Summary;
  violations: Violation[];
  /** The folder with the history, which is kept only if there are violations. */
  kept?: string;
}

class Run {
  private readonly workers: Worker[] = [];
  private readonly journal: Journal;
  private readonly storage: FencedStorage;
  private readonly random: Random;
  private readonly borrowers: Random;
  private readonly faultsOver: AbortController = new AbortController();
  private progress: NodeJS.Timeout | undefined;

  constructor(
    private readonly scenario: AnyScenario,
    private readonly topology: Topology | PostgresTopology,
    private readonly folder: string,
    private readonly options: RunOptions,
  ) {
    this.journal = new Journal(folder, 'run');
    this.storage = new FencedStorage(this.journal);
    this.random = new Random(options.seed).fork(options.scenario);
    this.borrowers = this.random.fork('borrowers');
    setMaxListeners(0, this.faultsOver.signal);
  }

  async play(): Promise<void> {
    const { signal = new AbortController().signal } = this.options;
    try {
      await this.spawnWorkers();
      signal.throwIfAborted();
      await Promise.race([this.injectFaults().then(() => this.recover()), once(signal, 'abort')]);
      signal.throwIfAborted();
    } finally {
      this.faultsOver.abort();
      clearInterval(this.progress);
      await Promise.all(this.workers.map((worker) => worker.retire()));
      await this.topology.stop();
      this.journal.close();
    }
  }

  private async spawnWorkers(): Promise<void> {
    const { scenario, folder, journal, storage } = this;
    for (let worker = 0; worker < scenario.workers; worker++) {
      const { address, relays } = await this.topology.relayed();
      const spawn = (process: string): WorkerProcess => {
        const { seed } = this.random.fork(process);
        const setup = { ...scenario.app(worker), worker, process, seed, folder, address };
        return new WorkerProcess(setup, journal, storage, () => this.findBorrower(setup));
      };
      this.workers.push(new Worker(worker, relays, spawn));
    }
  }

  /** A process that runs another release than the lender, and knows tokens. */
  private findBorrower(lender: WorkerSetup): WorkerProcess | undefined {
    const candidates = this.workers
      .map(({ process }) => process)
      .filter(({ setup }) => setup.release !== lender.release && setup.callers.includes('token'));
    return candidates.length > 0 ? this.borrowers.pick(candidates) : undefined;
  }

  private async injectFaults(): Promise<void> {
    const { signal } = this.faultsOver;
    await this.everyProcess((process) => process.booted);
    await this.everyProcess((process) => process.order({ verb: 'start' }));
    signal.throwIfAborted();

    const schedule = new Schedule(this.journal, signal);
    const start = now();
    this.progress = setInterval(() => {
      const seconds = Math.round((now() - start) / 1000);
      this.options.onProgress?.({ seconds, faults: schedule.injected, writes: this.storage.writes });
    }, PROGRESS_EVERY);
    const lanes = this.scenario.lanes(this.topology, this.workers);
    await Promise.all([
      ...lanes.map((lane, index) => schedule.run(lane, this.random.fork(index))),
      sleep(this.options.seconds * 1000, undefined, { signal }).then(() => this.faultsOver.abort()),
    ]);
  }

  /** The workers stay up until the store has been searched, so that a lock which one of them still renews is found. */
  private async recover(): Promise<void> {
    this.journal.record({ type: 'recovery', processes: this.workers.map(({ process }) => process.name), keys: KEYS });
    await this.everyProcess((process) => process.order({ verb: 'retake', keys: KEYS }));

    const giveUpAt = now() + LONGEST_LINGER;
    let keys: string[];
    do {
      await sleep(200);
      keys = await this.storedKeys();
    } while (!keys.every(isMark) && now() < giveUpAt);
    this.journal.record({ type: 'remains', keys });
    await this.everyProcess((process) => process.close());
  }

  private async storedKeys(): Promise<string[]> {
    if (this.topology instanceof PostgresTopology) return this.topology.liveKeys();
    const masters = await wholeMasters(this.topology);
    return (await Promise.all(masters.map((master) => command<string[]>(master, 'KEYS', '*')))).flat();
  }

  private async everyProcess(action: (process: WorkerProcess) => Promise<void>): Promise<void> {
    await Promise.all(this.workers.map(({ process }) => action(process)));
  }
}

export async function runScenario(options: RunOptions): Promise<Result> {
  const scenario = SCENARIOS[options.scenario];
  const histories = resolve('.cache', 'chaos');
  mkdirSync(histories, { recursive: true });
  const folder = mkdtempSync(join(histories, `${options.scenario}-${options.seed}-`));
  const discard = (): void => rmSync(folder, { recursive: true });
  try {
    await new Run(scenario, await scenario.start(), folder, options).play();
  } catch (cause) {
    if (options.signal?.aborted) discard();
    options.signal?.throwIfAborted();
    throw new Error(`The scenario "${options.scenario}" broke off. Its history is in ${folder}`, { cause });
  }

  const history = await readHistory(folder);
  const result = { summary: summarize(history), violations: check(history, scenario.rules) };
  if (result.violations.length === 0) {
    discard();
    return result;
  }
  writeFileSync(
    join(folder, 'violations.txt'),
    result.violations.map(({ rule, detail }) => `${rule}: ${detail}\n`).join(''),
  );
  return { ...result, kept: folder };
}
