import type { RedisServer } from '../../tools/redis-server.js';
import { type Address, command, HOST, type RelayedAddress, Topology, untilServers } from './topology.js';

const SLOTS = 16_384;
const MASTERS = 3;
const SETTINGS = ['cluster-enabled yes', 'cluster-node-timeout 1500', 'cluster-replica-validity-factor 0'];

type SlotRange = [first: number, last: number, master: [host: string, port: number]];

/** A slot on its way from one master to another. */
export interface Migration {
  source: RedisServer;
  target: RedisServer;
  /** Moves that many of the slot's keys, and gives the number that it found to move. */
  moveKeys(count: number): Promise<number>;
  /** Moves the remaining keys and hands the slot over. */
  finish(): Promise<void>;
}

/** Three masters, each with a replica if asked for, which notice a failure after a second and a half. */
export class ClusterTopology extends Topology {
  static async start({
    config = [],
    replicas = false,
  }: { config?: string[]; replicas?: boolean } = {}): Promise<ClusterTopology> {
    const topology = new ClusterTopology(config);
    await Promise.all(Array.from({ length: replicas ? 2 * MASTERS : MASTERS }, () => topology.addServer(SETTINGS)));
    const { servers } = topology;

    for (const [index, server] of servers.entries()) {
      const owned = Array.from({ length: SLOTS }, (_, slot) => slot).filter(
        (slot) => Math.floor((slot * MASTERS) / SLOTS) === index,
      );
      if (owned.length > 0) await command(server, 'CLUSTER', 'ADDSLOTS', ...owned);
      await command(server, 'CLUSTER', 'SET-CONFIG-EPOCH', index + 1);
    }
    for (const [index, server] of servers.entries()) {
      for (const other of servers.slice(0, index)) await command(server, 'CLUSTER', 'MEET', HOST, other.port);
    }
    for (const [index, replica] of servers.slice(MASTERS).entries()) {
      const id = await command(servers[index], 'CLUSTER', 'MYID');
      await untilServers(async () => (await command(replica, 'CLUSTER', 'NODES')).includes(id));
      await command(replica, 'CLUSTER', 'REPLICATE', id);
    }
    await topology.settled();
    return topology;
  }

  get address(): Address {
    return { nodes: this.servers.map(({ port }) => ({ host: HOST, port })), cluster: {} };
  }

  async relayed(): Promise<RelayedAddress> {
    const { relays, natMap } = await this.relayEveryServer();
    return { address: { nodes: relays.map(({ port }) => ({ host: HOST, port })), cluster: { natMap } }, relays };
  }

  /** The slot of a Redis key, which is not the same as a lock's key. */
  slotOf(redisKey: string): Promise<number> {
    return command(this.live[0], 'CLUSTER', 'KEYSLOT', redisKey);
  }

  async masterOf(slot: number): Promise<RedisServer> {
    const ranges = await command<SlotRange[]>(this.live[0], 'CLUSTER', 'SLOTS');
    const port = ranges.find(([first, last]) => first <= slot && slot <= last)?.[2][1];
    const master = this.servers.find((server) => server.port === port);
    if (!master) throw new Error(`No master serves slot ${slot}.`);
    return master;
  }

  /** Adds a master without slots to a Cluster without replicas. */
  async addMaster(): Promise<RedisServer> {
    // It stays a master when it gives up its last slot.
    const added = await this.addServer([...SETTINGS, 'cluster-allow-replica-migration no']);
    await command(added, 'CLUSTER', 'SET-CONFIG-EPOCH', this.servers.length);
    for (const other of this.servers.slice(0, -1)) await command(added, 'CLUSTER', 'MEET', HOST, other.port);
    const id = await command(added, 'CLUSTER', 'MYID');
    for (const server of this.servers) {
      await untilServers(async () => (await command(server, 'CLUSTER', 'NODES')).includes(id));
    }
    await this.settled();
    return added;
  }

  /** Moves a slot and its keys to another master, as `redis-cli --cluster reshard` does. */
  async migrate(slot: number, to?: RedisServer): Promise<void> {
    await (await this.startMigration(slot, to)).finish();
  }

  /** Marks a slot as migrating to another master, and leaves the pace to the caller. */
  async startMigration(slot: number, to?: RedisServer): Promise<Migration> {
    const source = await this.masterOf(slot);
    const candidates = (await this.masters()).filter((master) => master !== source);
    const target = to ?? candidates[0];
    const others = candidates.filter((master) => master !== target);
    const targetId = await command(target, 'CLUSTER', 'MYID');
    await command(target, 'CLUSTER', 'SETSLOT', slot, 'IMPORTING', await command(source, 'CLUSTER', 'MYID'));
    await command(source, 'CLUSTER', 'SETSLOT', slot, 'MIGRATING', targetId);

    const moveKeys = async (count: number): Promise<number> => {
      const keys = await command<string[]>(source, 'CLUSTER', 'GETKEYSINSLOT', slot, count);
      if (keys.length > 0) await command(source, 'MIGRATE', HOST, target.port, '', 0, 5000, 'KEYS', ...keys);
      return keys.length;
    };
    const finish = async (): Promise<void> => {
      while ((await moveKeys(100)) > 0);
      for (const master of [target, source, ...others]) {
        await command(master, 'CLUSTER', 'SETSLOT', slot, 'NODE', targetId);
      }
    };
    return { source, target, moveKeys, finish };
  }

  protected async promote(failed: RedisServer): Promise<RedisServer> {
    const replica = await this.replicaOf(failed);
    await untilServers(async () => (await this.masters()).includes(replica) && (await this.agrees()));
    return replica;
  }

  protected override async isSettled(): Promise<boolean> {
    if (this.servers.length < 2 * MASTERS) return this.agrees();
    // A master votes only for a node that it knows as a replica.
    const views = await Promise.all(this.live.map((server) => command(server, 'CLUSTER', 'NODES')));
    const knowsReplicas = (view: string): boolean => view.match(/slave/g)?.length === MASTERS && !view.includes('fail');
    return views.every(knowsReplicas) && (await super.isSettled()) && this.agrees();
  }

  /** Whether every live node says that all slots are served. */
  private async agrees(): Promise<boolean> {
    const infos = await Promise.all(this.live.map((server) => command(server, 'CLUSTER', 'INFO')));
    return infos.every((info) => info.includes('cluster_state:ok') && info.includes(`cluster_slots_ok:${SLOTS}`));
  }
}
