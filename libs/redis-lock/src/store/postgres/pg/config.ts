// Turns the `connection` and `credentials` options into the settings of the library's own connections.
import pg, { type ClientConfig } from 'pg';
import { LockUsageError } from '../../../errors.js';
import type { PostgresCredentials, PostgresLockModuleOptions } from '../../../postgres-options.js';
import type { Environment } from '../../../time/environment.js';
import { StoreFailure } from '../../protocol.js';

const CREDENTIALS_PATIENCE_MS = 10_000;

/** What other libraries call a setting. `pg` would ignore these, and connect somewhere else or as somebody else. */
const FOREIGN_NAMES: Readonly<Record<string, string>> = { url: 'connectionString', username: 'user', hostname: 'host' };

/** The library keeps its own time, and has the server send every value as text. */
const OWN_SETTINGS = {
  connectionTimeoutMillis: 0,
  query_timeout: 0,
  binary: false,
  keepAlive: true,
  keepAliveInitialDelayMillis: 10_000,
  fallback_application_name: 'nestjs-locked',
} as ClientConfig;

type Credentials = PostgresLockModuleOptions['credentials'];

/** Returns the settings for one new connection. It is a function so that printing the store shows no password. */
export type Login = () => Promise<ClientConfig | StoreFailure>;

function refuse(problem: string): never {
  throw new LockUsageError(`PostgresLockModule: "connection" ${problem}.`);
}

export function clientConfig(connection: string | object): ClientConfig {
  const given = typeof connection === 'string' ? { connectionString: connection.trim() } : optionsOf(connection);
  // `pg` takes any other text for the name of a database on a host called "base".
  if (given.connectionString !== undefined && !/^(postgres(ql)?:\/\/|socket:|\/)/.test(given.connectionString)) {
    refuse('must be a URL that starts with postgres:// or postgresql://');
  }
  const config = { ...given, ...OWN_SETTINGS };
  try {
    // This reads the URL and any certificate files that it names, and connects to nothing.
    new pg.Client(config);
  } catch (error) {
    refuse(`cannot be used: ${(error as Error).message}`);
  }
  return config;
}

function optionsOf(connection: object): ClientConfig {
  const { query, options, totalCount } = connection as Record<string, unknown>;
  const isPool = typeof query === 'function' && totalCount !== undefined;
  const source = (isPool ? options : connection) as ClientConfig;
  if (!isPool && (typeof query === 'function' || 'sendCommand' in connection)) {
    refuse('must be a URL, the options of pg or a pg Pool, and no other client');
  }
  for (const [foreign, own] of Object.entries(FOREIGN_NAMES)) {
    if (foreign in source && !(own in source)) refuse(`has "${foreign}", which pg calls "${own}"`);
  }
  if (!isPool && Object.keys(source).join() === 'connectionString' && !source.connectionString) {
    refuse('has only a "connectionString" that is undefined or empty, as from a variable that is not set');
  }
  // A pool hides its password from a spread.
  return { ...source, password: source.password };
}

export function loginWith(config: ClientConfig, credentials: Credentials, env: Environment): Login {
  if (!credentials) return async () => config;
  const ask = async (): Promise<ClientConfig> => withCredentials(config, { ...(await credentials()) });
  return () =>
    new Promise((resolve) => {
      // Only the message is kept: the errors of HTTP clients carry their request, with its token.
      const fail = (how: string): void =>
        resolve(
          new StoreFailure('the "credentials" function failed', new Error(`The "credentials" function ${how}`), false),
        );
      const timer = env.setTimer(CREDENTIALS_PATIENCE_MS, () =>
        fail(`did not answer within ${CREDENTIALS_PATIENCE_MS} ms`),
      );
      void ask()
        .then(resolve, (error: unknown) => fail(`failed: ${(error as Error | undefined)?.message ?? String(error)}`))
        .finally(() => timer.cancel());
    });
}

function withCredentials(config: ClientConfig, { username, password }: PostgresCredentials): ClientConfig {
  if (typeof password !== 'string' || password === '' || typeof (username ?? '') !== 'string') {
    throw new Error('It must return { password } or { username, password }, as strings');
  }
  const login: Record<string, string> = username ? { user: username, password } : { password };
  const url = config.connectionString;
  if (url === undefined || url.startsWith('/')) return { ...config, ...login };
  // In `pg`, a URL overrides the other options, and its query overrides the rest of it.
  return {
    ...config,
    connectionString: `${url}${url.includes('?') ? '&' : '?'}${new URLSearchParams(login).toString()}`,
  };
}
