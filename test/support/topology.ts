// What every arrangement of real Redis servers has in common.
import { Cluster, type ClusterOptions, Redis, type RedisOptions } from 'ioredis';
import { RedisServer, type RedisServerOptions } from '../../tools/redis-server.js';
import { Relay } from './relay.js';
import { sleep, until } from './waiting.js';

/** How a client reaches a topology. It is plain JSON, so that it can be sent to a child process. */
export type Address = { redis: RedisOptions } | { nodes: { host: string; port: number }[]; cluster: ClusterOptions };

/** An address whose traffic to the data servers passes through relays of its own. */
export interface RelayedAddress {
  address: Address;
  relays: Relay[];
}

export type Failure = 'kill' | 'freeze';

export const HOST = '127.0.0.1';

/** Waits for servers to reach a state. Elections take seconds, and each look opens connections, so it looks slowly. */
export async function untilServers(condition: () => Promise<boolean>): Promise<void> {
  await until(async () => (await condition()) || sleep(50, false), 45_000);
}

/** The module's `connection` option. A Cluster client is lazy: the library duplicates it, so it needs no closing. */
export function toConnection(address: Address): RedisOptions | Cluster {
  return 'redis' in address ? address.redis : new Cluster(address.nodes, { ...address.cluster, lazyConnect: true });
}

/** Runs one command on a connection of its own, and rejects if the server is dead or frozen. */
export async function command<T = string>(server: { port: number }, ...words: (string | number)[]): Promise<T> {
  const client = new Redis(server.port, HOST, {
    protocol: 2,
    retryStrategy: null,
    enableReadyCheck: false,
    disableClientInfo: true,
    commandTimeout: 5000,
    disconnectTimeout: 0,
  });
  // The command's rejection reports the same error.
  client.on('error', () => undefined);
  try {
    return (await client.call(String(words[0]), ...words.slice(1))) as T;
  } finally {
    client.disconnect();
  }
}

export abstract class Topology {
  /** The servers that hold data: masters and replicas, dead or alive. */
  readonly servers: RedisServer[] = [];
  protected readonly failed: Map<RedisServer, Failure> = new Map();
  private readonly owned: { stop(): Promise<void> }[] = [];

  /** `config` has extra lines for every data server, such as `appendfsync always`. */
  constructor(private readonly config: string[]) {}

  abstract get address(): Address;

  /** A new address with new relays, so that one client's network can fail while another's works. */
  abstract relayed(): Promise<RelayedAddress>;

  /** Promotes the replica of a failed master, or waits until the topology has done so, and gives the new master. */
  protected abstract promote(failed: RedisServer): Promise<RedisServer>;

  connection(): RedisOptions | Cluster {
    return toConnection(this.address);
  }

  /** The live servers that act as masters now. */
  async masters(): Promise<RedisServer[]> {
    const roles = await Promise.all(this.live.map((server) => command<string[]>(server, 'ROLE')));
    return this.live.filter((_, index) => roles[index][0] === 'master');
  }

  async master(): Promise<RedisServer> {
    return (await this.masters())[0];
  }

  async replicaOf(master: RedisServer): Promise<RedisServer> {
    for (const server of this.live) {
      const [role, , port] = await command<[string, string, number]>(server, 'ROLE');
      if (role === 'slave' && port === master.port) return server;
    }
    throw new Error(`The server on port ${master.port} has no replica.`);
  }

  /** Kills or freezes a master, and resolves when its replica has taken over. `old` stays down until `rejoin`. */
  async failOver(how: Failure, master?: RedisServer): Promise<{ old: RedisServer; promoted: RedisServer }> {
    const old = master ?? (await this.master());
    await this.fail(old, how);
    return { old, promoted: await this.promote(old) };
  }

  async fail(server: RedisServer, how: Failure): Promise<void> {
    this.failed.set(server, how);
    if (how === 'kill') await server.kill();
    else server.signal('SIGSTOP');
  }

  /** Keeps a master's writes from its replica, which stays up. The returned function lets it connect again. */
  async severReplica(master: RedisServer): Promise<() => Promise<unknown>> {
    const replica = await this.replicaOf(master);
    await command(replica, 'CONFIG', 'SET', 'masterauth', 'refused-by-the-master');
    await command(master, 'CLIENT', 'KILL', 'TYPE', 'replica');
    return async () => {
      await command(replica, 'CONFIG', 'SET', 'masterauth', '');
      // A promotion by Sentinel saves the configuration, and a restart would bring the wrong password back.
      await command(replica, 'CONFIG', 'REWRITE');
    };
  }

  /** Restarts or thaws a failed server, and resolves when it has a role and the topology is whole again. */
  async rejoin(server: RedisServer): Promise<void> {
    await this.revive(server);
    await this.settled();
  }

  /** Restarts or thaws a failed server, and does not wait for it to find its role. */
  async revive(server: RedisServer): Promise<void> {
    if (this.failed.get(server) === 'freeze') server.signal('SIGCONT');
    else await server.restart();
    this.failed.delete(server);
  }

  /** Resolves when every replica acknowledges writes, and the topology could fail over. */
  async settled(): Promise<void> {
    await untilServers(() => this.isSettled().catch(() => false));
  }

  /** Ends every server and relay. */
  async stop(): Promise<void> {
    await Promise.all(this.owned.map((each) => each.stop()));
  }

  protected get live(): RedisServer[] {
    return this.servers.filter((server) => !this.failed.has(server));
  }

  protected async isSettled(): Promise<boolean> {
    const infos = await Promise.all(this.live.map((server) => command(server, 'INFO', 'replication')));
    const masters = infos.filter((info) => info.includes('role:master'));
    const replicasPerMaster = this.servers.length > 1 ? 1 : 0;
    return (
      masters.every((info) => (info.match(/state=online/g) ?? []).length === replicasPerMaster) &&
      infos.every((info) => !info.includes('master_link_status:down'))
    );
  }

  protected async addServer(config: string[] = []): Promise<RedisServer> {
    // By default a master waits five seconds for more replicas before it sends its data.
    const server = await this.startServer({ config: ['repl-diskless-sync-delay 0', ...config, ...this.config] });
    this.servers.push(server);
    return server;
  }

  protected async startServer(options: RedisServerOptions): Promise<RedisServer> {
    const server = await RedisServer.start(options);
    this.owned.push(server);
    return server;
  }

  protected async startRelay(target: number): Promise<Relay> {
    const relay = await Relay.start(target);
    this.owned.push(relay);
    return relay;
  }

  /** One relay for each of `servers`, in their order, and the `natMap` that sends ioredis through them. */
  protected async relayEveryServer(): Promise<{ relays: Relay[]; natMap: NonNullable<RedisOptions['natMap']> }> {
    const relays = await Promise.all(this.servers.map((server) => this.startRelay(server.port)));
    const entries = relays.map(({ target, port }) => [`${HOST}:${target}`, { host: HOST, port }] as const);
    return { relays, natMap: Object.fromEntries(entries) };
  }
}
