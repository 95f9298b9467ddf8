import { once } from 'node:events';
import { Global, Logger, Module, type OnApplicationShutdown } from '@nestjs/common';
import { Redis } from 'ioredis';
import { Pool } from 'pg';
import { REPLICA_SETTINGS, type ReplicaSettings } from '../supervisor/settings.js';
import { migrate } from './migrations.js';

const TIMEOUT = 10_000;

function unusable(variable: string, cause: NodeJS.ErrnoException): Error {
  // A host name with several addresses fails with an AggregateError, whose message is empty.
  return new Error(`Cannot use the server at ${variable}: ${cause.message || cause.code}.`, { cause });
}

async function openRedis({ redisUrl }: ReplicaSettings): Promise<Redis> {
  try {
    // A script whose answer was lost must not be sent again: it would pop a second share.
    const redis = new Redis(redisUrl, { autoResendUnfulfilledCommands: false, commandTimeout: TIMEOUT });
    await once(redis, 'ready');
    // An outage shows in the commands that fail, so each attempt to reconnect need not be logged.
    return redis.on('error', () => {});
  } catch (error) {
    throw unusable('REDIS_URL', error as Error);
  }
}

async function openDatabase({ databaseUrl }: ReplicaSettings): Promise<Pool> {
  const sql = new Pool({ connectionString: databaseUrl, connectionTimeoutMillis: TIMEOUT, idleTimeoutMillis: 0 });
  sql.on('error', (error) => new Logger('Database').warn(`Lost an idle connection: ${error.message}`));
  try {
    await migrate(sql);
    return sql;
  } catch (error) {
    throw unusable('DATABASE_URL', error as Error);
  }
}

/** The app's own Redis client and SQL pool. The locks have connections of their own. */
@Global()
@Module({
  providers: [
    { provide: Redis, inject: [REPLICA_SETTINGS], useFactory: openRedis },
    { provide: Pool, inject: [REPLICA_SETTINGS], useFactory: openDatabase },
  ],
  exports: [Redis, Pool],
})
export class StorageModule implements OnApplicationShutdown {
  constructor(
    private readonly redis: Redis,
    private readonly sql: Pool,
  ) {}

  async onApplicationShutdown(): Promise<void> {
    this.redis.disconnect();
    await this.sql.end();
  }
}
