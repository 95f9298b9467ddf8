import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { splitKey } from '../../keys/key-spaces.js';
import type { PostgresSettings } from '../../settings/postgres-settings.js';
import type { Environment } from '../../time/environment.js';
import { outside } from '../../time/outside.js';
import { pause } from '../../time/retry.js';
import type { LockStore } from '../lock-store.js';
import type { Outages } from '../outages.js';
import { type LockState, StoreFailure, WAKE } from '../protocol.js';
import { applyRule } from '../rule/rule.js';
import { POLLS } from './pg/accesses.js';
import { clientConfig, type Login, loginWith } from './pg/config.js';
import { PgRows } from './pg/pg.rows.js';
import { listSql, quoteTable } from './pg/sql.js';
import { decodeRow, escapeText, unescapeText } from './row-format.js';
import { RowStore } from './row.store.js';

/** An app's boot waits this long for the first connections, and its shutdown for the last answers. */
const OPEN_PATIENCE_MS = 2000;
const CLOSE_PATIENCE_MS = 500;
const CLOSE_STEP_MS = 5;

/** A store on the PostgreSQL that the settings name. It connects at first use. */
export function connectPostgres(
  settings: PostgresSettings,
  env: Environment,
  warn: (message: string) => void,
): LockStore {
  return new PostgresStore(
    loginWith(clientConfig(settings.connection), settings.credentials, env),
    settings,
    env,
    warn,
  );
}

/** Locks in PostgreSQL: the rows of `RowStore` on a real server. */
class PostgresStore extends RowStore {
  readonly name = 'PostgreSQL';
  readonly outages: Outages;
  private readonly server: PgRows;
  private readonly table: string;
  private opening: Promise<void> | undefined;

  constructor(
    login: Login,
    { prefix, table, createTable, listen }: PostgresSettings,
    env: Environment,
    warn: (message: string) => void,
  ) {
    const owner = `${hostname().replace(/[^\w.-]/g, '_')}:${process.pid}`;
    const instance = `${owner}/${randomBytes(12).toString('base64url')}${listen ? '' : POLLS}`;
    const server = new PgRows(login, { table, createTable, prefix: escapeText(prefix), instance }, env, {
      heard: (text) => this.hear(text),
      resumed: () => this.listener.notifyAll(WAKE),
      warn,
    });
    super(server, { prefix, instance }, env);
    this.server = server;
    this.table = quoteTable(table);
    this.outages = server.pool.outages;
  }

  open(): Promise<void> {
    return (this.opening ??= outside(async () => {
      const stop = new AbortController();
      await Promise.race([this.connect(), pause(this.env, OPEN_PATIENCE_MS, stop.signal)]);
      stop.abort();
    }));
  }

  async *list(keyPrefix: string): AsyncIterable<LockState> {
    // Half a character at the end would be escaped, and the whole one in a key is not.
    const start = escapeText(keyPrefix.replace(/[\ud800-\udbff]$/, ''));
    for (let lastId: string | null = ''; lastId !== null;) {
      const values: string[] = [this.escapedPrefix, start, lastId];
      const readPage = () => outside(() => this.server.pool.run({ text: listSql(this.table), values }));
      const [[nextId, time, matches]] = await this.persist(undefined, readPage);
      const context = this.driver.contextAt({ earliest: Number(time), latest: Number(time) });
      for (const [escaped, text] of JSON.parse(matches ?? '[]') as [string, string][]) {
        const key = unescapeText(escaped);
        const state = key.startsWith(keyPrefix) && !splitKey(key) && decodeRow({ state: text, result: undefined });
        const found = state && applyRule(state, { verb: 'inspect' }, context).reply;
        if (found) yield { key, ...found };
      }
      lastId = nextId;
    }
  }

  async close(): Promise<void> {
    this.stop();
    const until = this.env.now() + CLOSE_PATIENCE_MS;
    while (this.isBusy && this.env.now() < until) await pause(this.env, CLOSE_STEP_MS);
    await this.server.close();
  }

  private async connect(): Promise<void> {
    const { pool, listener } = this.server;
    if ((await pool.ping()) instanceof StoreFailure) return;
    // The listener tests itself with a NOTIFY. Behind a pooler that test usually times out, so the boot does not wait
    // for it. Waiters poll in the meantime.
    const { isDirect } = pool;
    const listening = listener?.start();
    if (isDirect) await listening;
  }
}
