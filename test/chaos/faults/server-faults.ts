// Faults of the servers. Each leaves its topology whole again, so that no two together can lose data by accident.
import { setTimeout as sleep } from 'node:timers/promises';
import type { RedisServer } from '../../../tools/redis-server.js';
import {
  type ClusterTopology,
  command,
  type Failure,
  type SentinelTopology,
  type Topology,
} from '../../support/topologies.js';
import { untilServers } from '../../support/topology.js';
import type { Random } from '../random.js';
import { KEYS } from '../worker/workload.js';
import type { Fault } from './schedule.js';

/** Waits for a whole topology first, since a busy machine can set off a failover of its own. */
export async function wholeMasters(topology: Topology): Promise<RedisServer[]> {
  await topology.settled();
  await untilServers(async () => (await topology.masters()).length > 0);
  return topology.masters();
}

function onMaster(
  topology: Topology,
  name: string,
  inject: (master: RedisServer, random: Random) => Promise<unknown>,
): Fault {
  return {
    name,
    async inject(random) {
      await inject(random.pick(await wholeMasters(topology)), random);
    },
  };
}

async function outage(topology: Topology, server: RedisServer, how: Failure, duration: number): Promise<void> {
  await topology.fail(server, how);
  await sleep(duration);
  await topology.rejoin(server);
}

const flushScripts = (topology: Topology): Fault =>
  onMaster(topology, 'flush the scripts', (master) => command(master, 'SCRIPT', 'FLUSH'));

export function singleServerFaults(topology: Topology): Fault[] {
  const restart = onMaster(topology, 'kill and restart Redis', (master, random) =>
    outage(topology, master, 'kill', random.between(0, 400)),
  );
  return [
    { ...restart, copies: 3 },
    onMaster(topology, 'freeze Redis', (master, random) =>
      outage(topology, master, 'freeze', random.between(50, 1500)),
    ),
    flushScripts(topology),
  ];
}

function replicatedFaults(topology: Topology): Fault[] {
  const failOver = async (how: Failure, master: RedisServer): Promise<void> =>
    topology.rejoin((await topology.failOver(how, master)).old);
  return [
    // Whatever the master grants in these moments dies with it. Only `replicas` keeps that from counting.
    onMaster(topology, 'fail over to a replica that is behind', async (master, random) => {
      const reconnect = await topology.severReplica(master);
      await sleep(random.between(100, 500));
      await topology.failOver('kill', master);
      await reconnect();
      await topology.rejoin(master);
    }),
    onMaster(topology, 'fail over from a killed master', (master) => failOver('kill', master)),
    onMaster(topology, 'fail over from a frozen master', (master) => failOver('freeze', master)),
    onMaster(topology, 'freeze Redis', (master, random) => outage(topology, master, 'freeze', random.between(50, 500))),
    onMaster(topology, 'kill or freeze a replica', async (master, random) =>
      outage(topology, await topology.replicaOf(master), random.pick(['kill', 'freeze']), random.between(50, 500)),
    ),
    { ...flushScripts(topology), copies: 2 },
  ];
}

export function sentinelFaults(topology: SentinelTopology): Fault[] {
  return [
    ...replicatedFaults(topology),
    // For a while there are two masters, and both answer.
    onMaster(topology, 'fail over from a live master', async (master, random) => {
      await command(topology.sentinels[0], 'SENTINEL', 'FAILOVER', topology.address.redis.name);
      await untilServers(async () => (await topology.masters()).some((server) => server !== master));
      await sleep(random.between(0, 500));
      await topology.rejoin(master);
    }),
  ];
}

export function clusterFaults(topology: ClusterTopology): Fault[] {
  const migrate: Fault = {
    name: 'migrate a slot',
    copies: 3,
    async inject(random) {
      const masters = await wholeMasters(topology);
      const stored = (await Promise.all(masters.map((master) => command<string[]>(master, 'KEYS', '*')))).flat();
      const inUse = stored.filter((name) => KEYS.some((key) => name.endsWith(key)));
      if (inUse.length === 0) return false;
      const migration = await topology.startMigration(await topology.slotOf(random.pick(inUse)));
      await migration.moveKeys(1);
      await sleep(random.between(0, 600));
      return migration.finish();
    },
  };
  return [
    ...replicatedFaults(topology),
    migrate,
    onMaster(topology, 'fail over from a live master', async (master) => {
      const replica = await topology.replicaOf(master);
      await command(replica, 'CLUSTER', 'FAILOVER');
      await untilServers(async () => (await topology.masters()).includes(replica));
      await topology.settled();
    }),
  ];
}
