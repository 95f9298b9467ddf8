import type { Environment } from '../../../time/environment.js';
import { type Reply, StoreFailure } from '../../protocol.js';
import { type Access, type Batch, type BatchOutcome, BLOCKED, type Rows, type RowWrite } from '../rows.js';
import { channelOf, decodeFindings, encodeAccesses, isHeard } from './accesses.js';
import type { Login } from './config.js';
import { isBlock } from './failures.js';
import { Listener } from './listener.js';
import { type Job, Pool } from './pool.js';
import { readSql, quoteTable, writeOneSql, writeSql, type WriteVariant } from './sql.js';
import type { TableSettings } from './survey.js';
import { Sweeper } from './sweeper.js';

export interface PgSettings extends TableSettings {
  /** Escaped for a column. */
  readonly prefix: string;
  readonly instance: string;
}

export interface PgEvents {
  heard(text: string): void;
  /** The server answers again after an outage. */
  resumed(): void;
  warn(message: string): void;
}

/** The table on a real server, through the `pg` package. */
export class PgRows implements Rows {
  readonly pool: Pool;
  readonly listener: Listener | undefined;
  private readonly sweeper: Sweeper;
  private readonly table: string;
  private readonly readSql: string;
  private readonly writeKnownSql: string;
  private readonly writeUnknownSql: string;
  private readonly writeSqls = new Map<number, string>();

  constructor(
    login: Login,
    private readonly settings: PgSettings,
    private readonly env: Environment,
    events: PgEvents,
  ) {
    const channel = channelOf(settings.instance);
    this.table = quoteTable(settings.table);
    this.readSql = readSql(this.table);
    this.writeKnownSql = writeOneSql(this.table, true);
    this.writeUnknownSql = writeOneSql(this.table, false);
    this.pool = new Pool(login, settings, env, () => events.resumed());
    this.listener = channel === undefined ? undefined : new Listener(channel, login, this.pool, env, events);
    this.sweeper = new Sweeper(this.pool, this.table, env);
  }

  get hearsMessages(): boolean {
    return this.listener?.isHearing ?? false;
  }

  run(batch: Batch, reply: Reply<BatchOutcome>): void {
    const job = this.jobFor(batch);
    const sentAt = this.env.now();
    void this.pool.run(job).then((outcome) => {
      if (outcome instanceof StoreFailure) return reply(isBlock(outcome) ? BLOCKED : outcome);
      const findings = decodeFindings(batch.accesses, outcome[0]);
      if (batch.isDurable && findings.rows.includes('written')) this.pool.noteDurableWrite(this.env.now() - sentAt);
      reply(findings);
      void this.listener?.start();
      if (job.writes) this.sweeper.wrote();
    });
  }

  async close(): Promise<void> {
    this.sweeper.close();
    await Promise.all([this.listener?.close(), this.pool.close()]);
  }

  private jobFor(batch: Batch): Job {
    const { accesses, skipsLocked } = batch;
    const { write } = accesses[0];
    const isPlain = write && write.reserveFor === 0 && write.messages.length === 0 && !skipsLocked;
    if (isPlain && accesses.length === 1) return this.writingOne(batch, accesses[0], write);
    return accesses.some((each) => each.write) ? this.writing(batch) : this.reading(batch);
  }

  private reading({ accesses }: Batch): Job {
    return { text: this.readSql, values: [encodeAccesses(accesses)], isFrequent: true };
  }

  private writing({ accesses, decidedAt, isDurable, skipsLocked }: Batch): Job {
    const reserves = accesses.some(({ write }) => write?.reserveFor);
    const notifies = accesses.some(({ write }) => write?.messages.some(isHeard));
    const text = this.writeSqlFor({ skipsLocked, reserves, notifies });
    const { prefix, instance } = this.settings;
    const values = [encodeAccesses(accesses), instance, decidedAt, isDurable, prefix];
    return { text, values, writes: true, isFrequent: true };
  }

  private writingOne({ decidedAt, isDurable }: Batch, { id, known }: Access, write: RowWrite): Job {
    const { prefix, instance } = this.settings;
    const { key, version, state, result = null, idleFrom, keepUntil } = write;
    const values = [id, instance, decidedAt, isDurable, version, state, result, idleFrom, keepUntil];
    if (known === undefined) values.push(prefix, key);
    else values.push(known);
    const text = known === undefined ? this.writeUnknownSql : this.writeKnownSql;
    return { text, values, writes: true, isFrequent: true };
  }

  private writeSqlFor(variant: WriteVariant): string {
    const name = Number(variant.skipsLocked) * 4 + Number(variant.reserves) * 2 + Number(variant.notifies);
    if (!this.writeSqls.has(name)) this.writeSqls.set(name, writeSql(this.table, variant));
    return this.writeSqls.get(name)!;
  }
}
