// Arrangements of real Redis servers on loopback ports. Each `start` resolves when the topology is ready to fail over.
import type { RedisServer } from '../../tools/redis-server.js';
import type { Relay } from './relay.js';
import { type Address, command, HOST, type RelayedAddress, Topology, untilServers } from './topology.js';

export { ClusterTopology } from './cluster-topology.js';
export { type Address, command, type Failure, type RelayedAddress, toConnection, Topology } from './topology.js';

export interface TopologyOptions {
  /** Extra lines for the configuration of every data server. */
  config?: string[];
}

export class SingleTopology extends Topology {
  static async start({ config = [] }: TopologyOptions = {}): Promise<SingleTopology> {
    const topology = new SingleTopology(config);
    await topology.addServer();
    return topology;
  }

  get address(): Address {
    return { redis: { host: HOST, port: this.servers[0].port } };
  }

  async relayed(): Promise<RelayedAddress> {
    const relay = await this.startRelay(this.servers[0].port);
    return { address: { redis: { host: HOST, port: relay.port } }, relays: [relay] };
  }

  protected promote(): Promise<RedisServer> {
    throw new Error('A single server has no replica to fail over to.');
  }
}

/** A master and a replica behind one address that moves at a failover, as hosted Redis services offer. */
export class ReplicatedTopology extends Topology {
  /** The moving address. */
  front!: Relay;

  static async start({ config = [] }: TopologyOptions = {}): Promise<ReplicatedTopology> {
    const topology = new ReplicatedTopology(config);
    const master = await topology.addServer();
    await topology.addServer([`replicaof ${HOST} ${master.port}`]);
    topology.front = await topology.startRelay(master.port);
    await topology.settled();
    return topology;
  }

  get address(): Address {
    return { redis: { host: HOST, port: this.front.port } };
  }

  async relayed(): Promise<RelayedAddress> {
    const relay = await this.startRelay(this.front.port);
    return { address: { redis: { host: HOST, port: relay.port } }, relays: [relay] };
  }

  override async revive(server: RedisServer): Promise<void> {
    await super.revive(server);
    const role = server.port === this.front.target ? ['NO', 'ONE'] : [HOST, this.front.target];
    await command(server, 'REPLICAOF', ...role);
  }

  protected async promote(failed: RedisServer): Promise<RedisServer> {
    const replica = await this.replicaOf(failed);
    await command(replica, 'REPLICAOF', 'NO', 'ONE');
    this.front.target = replica.port;
    this.front.cut();
    return replica;
  }
}

const MASTER_NAME = 'locks';

/** A master, a replica and three sentinels, which notice a failure after one second. */
export class SentinelTopology extends Topology {
  readonly sentinels: RedisServer[] = [];

  static async start({ config = [] }: TopologyOptions = {}): Promise<SentinelTopology> {
    const topology = new SentinelTopology(config);
    const master = await topology.addServer();
    await topology.addServer([`replicaof ${HOST} ${master.port}`]);
    // A sentinel looks for replicas as it starts, and then only every ten seconds.
    await topology.settled();
    const monitor = [
      `sentinel monitor ${MASTER_NAME} ${HOST} ${master.port} 2`,
      `sentinel down-after-milliseconds ${MASTER_NAME} 1000`,
      `sentinel failover-timeout ${MASTER_NAME} 2000`,
    ];
    const starting = [1, 2, 3].map(() => topology.startServer({ sentinel: true, config: monitor }));
    topology.sentinels.push(...(await Promise.all(starting)));
    await topology.settled();
    return topology;
  }

  get address(): { redis: { name: string; sentinels: { host: string; port: number }[]; failoverDetector: boolean } } {
    const sentinels = this.sentinels.map(({ port }) => ({ host: HOST, port }));
    // Without `failoverDetector`, ioredis stays connected to a frozen master.
    return { redis: { name: MASTER_NAME, sentinels, failoverDetector: true } };
  }

  /** The sentinels themselves are reached directly. */
  async relayed(): Promise<RelayedAddress> {
    const { relays, natMap } = await this.relayEveryServer();
    return { address: { redis: { ...this.address.redis, natMap } }, relays };
  }

  /** The master that the sentinels agree on. A server that came back may still think that it is one. */
  override async masters(): Promise<RedisServer[]> {
    const ask = (sentinel: RedisServer): Promise<string[]> =>
      command(sentinel, 'SENTINEL', 'GET-MASTER-ADDR-BY-NAME', MASTER_NAME);
    const answers = await Promise.all(this.sentinels.map(ask));
    return this.live.filter((server) => answers.every(([, port]) => Number(port) === server.port));
  }

  /** Sentinels would turn the old master into a replica too, but they take more than ten seconds over it. */
  override async rejoin(server: RedisServer): Promise<void> {
    const [master] = await this.masters();
    await this.revive(server);
    if (master) await command(server, 'REPLICAOF', HOST, master.port);
    await this.settled();
  }

  protected async promote(): Promise<RedisServer> {
    await untilServers(async () => (await this.masters()).length > 0);
    return this.master();
  }

  protected override async isSettled(): Promise<boolean> {
    const isReady = async (sentinel: RedisServer): Promise<boolean> => {
      const peers = await command<string[][]>(sentinel, 'SENTINEL', 'SENTINELS', MASTER_NAME);
      const [replica] = await command<string[][]>(sentinel, 'SENTINEL', 'REPLICAS', MASTER_NAME);
      const field = (name: string): string => replica[replica.indexOf(name) + 1];
      return peers.length === 2 && field('flags') === 'slave' && field('master-link-status') === 'ok';
    };
    return (await super.isSettled()) && (await Promise.all(this.sentinels.map(isReady))).every(Boolean);
  }
}
