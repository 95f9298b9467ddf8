import type { Redis } from 'ioredis';

export interface ServerCounts {
  /** Every command that ran, those inside scripts too. */
  readonly commands: number;
  readonly scripts: number;
}

/** What a server has done since its statistics were reset. */
export async function serverCounts(client: Redis): Promise<ServerCounts> {
  const stats = [...(await client.info('commandstats')).matchAll(/^cmdstat_(\S+):calls=(\d+)/gm)];
  const count = (names: RegExp): number =>
    stats.reduce((sum, [, name, calls]) => sum + (names.test(name) ? Number(calls) : 0), 0);
  return { commands: count(/^(?!config|info)/), scripts: count(/^eval/) };
}
