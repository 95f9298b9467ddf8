import { builtRelease } from '../../tools/releases.js';
import { ClusterTopology, command, SentinelTopology, SingleTopology, type Topology } from '../support/topologies.js';
import { DURING_A_DEPLOY, type Rules, THE_PROMISE } from './checks/checker.js';
import { networkFaults } from './faults/network-faults.js';
import { freeze, processFaults } from './faults/process-faults.js';
import type { Fault, Lane } from './faults/schedule.js';
import { clusterFaults, sentinelFaults, singleServerFaults } from './faults/server-faults.js';
import { PostgresTopology } from './postgres-topology.js';
import type { Worker } from './worker.js';
import type { WorkerSetup } from './worker/messages.js';
import type { Flaw } from './worker/toy-lock.js';
import { EVERY_KIND, FIRST_RELEASE_KINDS } from './worker/workload.js';

export interface Scenario<T extends Topology | PostgresTopology = Topology> {
  about: string;
  rules: Rules;
  workers: number;
  app(worker: number): Pick<WorkerSetup, 'replicas' | 'callers' | 'toy' | 'release'>;
  start(): Promise<T>;
  lanes(topology: T, workers: Worker[]): Lane[];
}

/** The first worker is spared, so that somebody is always ready to take a key that another has wrongly given up. */
function everyLane(serverFaults: Fault[], workers: Worker[], calm: Lane['calm'] = [1000, 3000]): Lane[] {
  return [
    { faults: serverFaults, calm },
    ...workers.slice(1).flatMap((worker): Lane[] => [
      { worker: worker.number, faults: processFaults(worker), calm: [1000, 4000] },
      { worker: worker.number, faults: networkFaults(worker.relays), calm: [100, 900] },
    ]),
  ];
}

const single: Scenario = {
  about: 'one server with "appendfsync always", which is killed, restarted and frozen',
  rules: THE_PROMISE,
  workers: 5,
  app: () => ({ replicas: 0, callers: EVERY_KIND }),
  start: () => SingleTopology.start({ config: ['appendonly yes', 'appendfsync always'] }),
  lanes: (topology, workers) => everyLane(singleServerFaults(topology), workers),
};

const sentinel: Scenario<SentinelTopology> = {
  ...single,
  about: 'a master, a replica and three sentinels, with "replicas: 1" and failovers',
  app: () => ({ replicas: 1, callers: EVERY_KIND }),
  async start() {
    const topology = await SentinelTopology.start();
    // A sentinel takes a second to connect to a new master. If that counted as down, it would fail over again, to a
    // server that has just come back empty.
    const setting = [topology.address.redis.name, 'down-after-milliseconds', 2000];
    await Promise.all(topology.sentinels.map((each) => command(each, 'SENTINEL', 'SET', ...setting)));
    return topology;
  },
  lanes: (topology, workers) => everyLane(sentinelFaults(topology), workers, [2000, 5000]),
};

const cluster: Scenario<ClusterTopology> = {
  ...single,
  about: 'three masters with a replica each, with "replicas: 1", failovers and slot migrations',
  app: () => ({ replicas: 1, callers: EVERY_KIND }),
  start: () => ClusterTopology.start({ replicas: true }),
  lanes: (topology, workers) => everyLane(clusterFaults(topology), workers),
};

const mixedReleases: Scenario = {
  ...single,
  about: `as "single", while a third of the workers run release 1, a third release 2, and the rest today's source`,
  rules: DURING_A_DEPLOY,
  workers: 6,
  app(worker) {
    const release = ([undefined, 1, 2] as const)[worker % 3];
    return { replicas: 0, callers: release === 1 ? FIRST_RELEASE_KINDS : EVERY_KIND, release };
  },
  start() {
    // Building takes longer than a worker has for its boot.
    for (const release of [1, 2] as const) builtRelease(release);
    return single.start();
  },
  // One worker of each release is spared, so that the faults cannot be why a release goes without.
  lanes: (topology, workers) => everyLane(singleServerFaults(topology), workers.slice(2)),
};

const postgres: Scenario<PostgresTopology> = {
  ...single,
  about: 'one PostgreSQL with "synchronous_commit = off", which is killed and restarted',
  start: () => PostgresTopology.start({ standby: false }),
  lanes: (topology, workers) => everyLane(topology.faults(), workers),
};

const postgresFailover: Scenario<PostgresTopology> = {
  ...postgres,
  about: 'a PostgreSQL primary and a synchronous standby, with failovers',
  start: () => PostgresTopology.start({ standby: true }),
  lanes: (topology, workers) => everyLane(topology.faults(), workers, [3000, 6000]),
};

export type AnyScenario = Scenario<Topology | PostgresTopology>;

function toy(flaw: Flaw, about: string): Scenario {
  return {
    about,
    rules: THE_PROMISE,
    workers: 3,
    app: () => ({ replicas: 0, callers: ['toy', 'toy', 'toy'], toy: flaw }),
    start: () => SingleTopology.start(),
    lanes: (_, workers) =>
      workers.map((worker) => ({ worker: worker.number, faults: [freeze(worker, 400, 600)], calm: [400, 1200] })),
  };
}

/** What a run does unless it is told otherwise. */
export const LIBRARY_SCENARIOS: Record<string, AnyScenario> = {
  single,
  sentinel,
  cluster,
  'mixed-releases': mixedReleases,
  postgres,
  'postgres-failover': postgresFailover,
};

export const SCENARIOS: Record<string, AnyScenario> = {
  ...LIBRARY_SCENARIOS,
  toy: toy('none', 'a small sound lock in place of the library, from which the mutants are made'),
  'mutant-no-owner-check': toy('no-owner-check', 'must fail: its release deletes the key, whoever holds it'),
  'mutant-no-deadline': toy('no-deadline', 'must fail: it believes that it holds until Redis says otherwise'),
};
