import { LockUnavailableError } from '../errors.js';
import { printable } from '../log.js';
import { postgresSettings } from '../settings/postgres-settings.js';
import type { LockStore } from '../store/lock-store.js';
import { connectPostgres } from '../store/postgres/postgres.store.js';
import { systemEnvironment } from '../time/system-environment.js';
import { ArgumentError, type Invocation } from './arguments.js';
import { readTls, type Target } from './target.js';

/** The PostgreSQL that the command line names. */
export class PostgresTarget implements Target {
  readonly prefix: string;
  private readonly store: LockStore;

  constructor({ url, prefix, table, tlsFiles }: Invocation) {
    const ssl = readTls(tlsFiles);
    // In `pg`, such a parameter replaces all other TLS options.
    if (ssl && /[?&]ssl\w*=/.test(url!))
      throw new ArgumentError('Give TLS options in the URL or as --ca and --cert, not both.');
    try {
      const connection = { connectionString: url!.trim(), ssl };
      // A wrong name must not look like a table without locks, so none is created.
      const settings = postgresSettings({ connection, prefix, table, createTable: false, listen: false });
      this.prefix = settings.prefix;
      this.store = connectPostgres(settings, systemEnvironment(), () => {});
    } catch (error) {
      const { message } = error as Error;
      throw new ArgumentError(
        message.replace(/^.*?"connection"/, '--url').replace(/^.*?"table"(.*?), not .*/s, '--table$1.'),
      );
    }
  }

  async use<T>(action: (store: LockStore) => Promise<T>): Promise<T> {
    try {
      await this.store.open();
      return await action(this.store);
    } catch (error) {
      throw error instanceof LockUnavailableError ? new Error(printable(explain(error))) : error;
    } finally {
      await this.store.close();
    }
  }
}

function explain({ message, cause }: LockUnavailableError): string {
  if (message.includes('table for locks does not exist')) {
    return 'PostgreSQL has no such table for locks. Check the database in the URL, and --table.';
  }
  const detail = (cause as Error | undefined)?.message;
  return detail ? `${message} (${detail})` : message;
}
