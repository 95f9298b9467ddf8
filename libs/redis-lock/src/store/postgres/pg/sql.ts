// All the SQL. Keys, states and results travel as parameters. The table's name is the only text that is put in, quoted.
import { createHash } from 'node:crypto';
import { LockUsageError } from '../../../errors.js';
import { DEFAULT_TABLE, LONGEST_NAME_BYTES, tableName } from '../../../settings/postgres-settings.js';
import { UNCHANGED, WRITE_WINDOW_MS } from '../rows.js';

/** The table's comment gives the version of its columns and of all that is stored in them. */
export const FORMAT_COMMENT = 'nestjs-locked format 1';

/** How long a statement waits for a row that another transaction has locked. */
export const LOCK_TIMEOUT = '100ms';
export const PAGE_SIZE = 2000;

export const quoteName = (name: string): string => `"${name.replaceAll('"', '""')}"`;
export const quoteTable = (table: string): string => table.split('.').map(quoteName).join('.');

function indexNameOf(table: string): string {
  const name = `${table.split('.').at(-1)}_keep_until`;
  if (Buffer.byteLength(name) <= LONGEST_NAME_BYTES) return name;
  // PostgreSQL would cut the name short, and two tables could then want the same one.
  return `keep_until_${createHash('sha256').update(name).digest('hex').slice(0, 32)}`;
}

/** The SQL that creates the table, for a migration. It is safe to run twice. `table` is as in the module's options. */
export function createTableSql(table: string = DEFAULT_TABLE): string {
  if (!tableName.accepts(table)) throw new LockUsageError(`createTableSql: the table must be ${tableName.expected}.`);
  const name = quoteTable(table);
  return `CREATE TABLE IF NOT EXISTS ${name} (
  id text COLLATE "C" PRIMARY KEY,
  prefix text NOT NULL,
  key text NOT NULL,
  version text NOT NULL,
  previous_version text,
  state text NOT NULL,
  result text,
  idle_from bigint NOT NULL,
  keep_until bigint NOT NULL,
  reserved_by text,
  reserved_until bigint
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX IF NOT EXISTS ${quoteName(indexNameOf(table))} ON ${name} (keep_until);
COMMENT ON TABLE ${name} IS '${FORMAT_COMMENT}';
`;
}

const micros = (time: string): string => `(date_part('epoch', ${time}) * 1000000)::bigint`;
const STARTED = micros('statement_timestamp()');
const NOW = micros('clock_timestamp()');

/**
 * A commit does not wait for the disk, unless `MAKE_DURABLE` overrides that. These settings end with the statement's own
 * transaction, so a pooler cannot pass them on to another client.
 */
const LOCAL_SETTINGS = `(SELECT set_config('lock_timeout', '${LOCK_TIMEOUT}', true) || set_config('synchronous_commit', 'off', true)) IS NOT NULL`;

/** The accesses in $1, which has a line for each, with tabs between its fields. `accesses.ts` writes it. */
const INPUT = `SELECT field[1] AS id, field[2] AS known, field[3] AS version, coalesce(field[4], '') AS key,
    field[5] AS state, field[6] AS result, field[7]::bigint AS idle_from, field[8]::bigint AS keep_until,
    field[9]::bigint AS reserve_for, field[10] AS messages
  FROM (SELECT string_to_array(unnest(string_to_array($1, E'\\n')), E'\\t', '') AS field) line`;

/**
 * The row of an access as JSON: its version, and its state and result unless they are known. As a subquery it always
 * uses the index, whereas a join could be planned to read the whole table.
 */
const lookUp = (table: string, id: string, known: string, clause: string = ''): string => `(
    SELECT CASE WHEN version = ${known} THEN json_build_array(version) ELSE json_build_array(version, state, result) END
    FROM ${table} WHERE id = ${id} ${clause})`;

/** $1: the accesses. Returns the time, and a JSON object that has for each id what `lookUp` finds, or null. */
export function readSql(table: string): string {
  return `SELECT ${STARTED}, json_object_agg(id, ${lookUp(table, 'input.id', 'input.known')}) FROM (${INPUT}) input`;
}

// The statements that write. In each, `t` is the table, $2 is the instance, $3 is when the writes were decided, and $4
// is whether they must be durable. They return what `readSql` does, but leave out the writes that were made.
//
// A row that refuses a write is looked up with a lock. That shows the loser of a race the row as the winner left it,
// where a plain read would show it as the statement found it.

const IS_IN_TIME = `${NOW} - $3::bigint <@ int8range(0, ${WRITE_WINDOW_MS * 1000}, '[]')`;
const IS_AVAILABLE = `(t.reserved_by IS NULL OR t.reserved_by = $2 OR t.reserved_until <= ${STARTED})`;
/**
 * This is returned for each write that is made, so a statement whose writes are all refused does not wait for the disk.
 * Only a warning tells of a commit that the standby has not confirmed, so the user's settings must not hide warnings.
 */
const MAKE_DURABLE = `CASE WHEN $4
  THEN set_config('synchronous_commit', 'on', true) || set_config('client_min_messages', 'warning', true) END`;

type Values = Readonly<Record<'version' | 'state' | 'result' | 'idleFrom' | 'keepUntil', string>>;

const assignments = ({ version, state, result, idleFrom, keepUntil }: Values): string => `version = ${version},
    previous_version = t.version, state = ${state}, result = CASE ${result} WHEN '${UNCHANGED}' THEN t.result ELSE ${result} END,
    idle_from = ${idleFrom}, keep_until = ${keepUntil}, reserved_by = NULL, reserved_until = NULL`;

const EXCLUDED: Values = {
  version: 'excluded.version',
  state: 'excluded.state',
  result: 'excluded.result',
  idleFrom: 'excluded.idle_from',
  keepUntil: 'excluded.keep_until',
};

/**
 * The compare-and-set. `rows` selects the new rows, and the version that each expects travels as its `previous_version`.
 * If it expects none, the comparison is NULL, and the stored row must have been idle when the write was decided.
 */
const upsert = (table: string, rows: string): string => `
  INSERT INTO ${table} AS t (id, prefix, key, version, previous_version, state, result, idle_from, keep_until)
  ${rows}
  ON CONFLICT (id) DO UPDATE SET ${assignments(EXCLUDED)}
  WHERE ${IS_AVAILABLE} AND coalesce(t.version = excluded.previous_version, t.idle_from <= $3::bigint)`;

export interface WriteVariant {
  readonly skipsLocked: boolean;
  readonly reserves: boolean;
  readonly notifies: boolean;
}

/**
 * Writes any batch. $1: the accesses, $5: the prefix. Each row is locked, compared and written before the next is touched,
 * so rows are locked in the order of $1.
 */
export function writeSql(table: string, { skipsLocked, reserves, notifies }: WriteVariant): string {
  const exists = (clause: string): string => `EXISTS (SELECT FROM ${table} WHERE id = input.id ${clause})`;
  const find = (clause?: string): string => lookUp(table, 'input.id', 'input.known', clause);
  // A write that expects a version must not insert: its row has been swept, so what the instance remembers is outdated.
  // OFFSET 0 keeps the planner from turning the look-up of one row into a scan of the table.
  const mayTry = skipsLocked
    ? `${exists('FOR UPDATE SKIP LOCKED')} OR known IS NULL AND NOT ${exists('OFFSET 0')}`
    : `known IS NULL OR ${exists('FOR UPDATE')}`;
  const rows = `SELECT id, $5, key, version, known, state, result, idle_from, keep_until FROM input
  WHERE ${LOCAL_SETTINGS} AND CASE WHEN version IS NOT NULL AND (${mayTry}) THEN ${IS_IN_TIME} END`;
  const isWritten = 'id IN (SELECT id FROM written)';
  const reservations = `, reserved AS (
  UPDATE ${table} AS t SET reserved_by = $2, reserved_until = ${NOW} + (SELECT reserve_for * 1000 FROM input WHERE id = t.id)
  WHERE ${IS_AVAILABLE} AND id = ANY (ARRAY(
    SELECT id FROM input WHERE CASE WHEN reserve_for > 0 AND NOT ${isWritten} THEN ${exists('FOR UPDATE SKIP LOCKED')} END
  ))
)`;
  // NOTIFY takes a lock for the whole database at commit, so a statement without messages must not come near it.
  const notifications = `, (
  SELECT count(pg_notify(channel, payload))
  FROM input, json_to_recordset(messages::json) AS message(channel text, payload text) WHERE ${isWritten}
)`;
  return `WITH input AS MATERIALIZED (${INPUT}
), written AS (${upsert(table, rows)} RETURNING id, ${MAKE_DURABLE}
)${reserves ? reservations : ''}
SELECT ${STARTED}, json_object_agg(id, coalesce(${find('AND input.version IS NOT NULL FOR UPDATE SKIP LOCKED')}, ${find()}
))${notifies ? notifications : ''}
FROM input WHERE NOT ${isWritten}`;
}

/**
 * Writes one row, with no reservation and no message. Most statements are of this kind, and the server needs about half
 * as long for this one as for `writeSql`. $1: the id, $5 to $9: the new values. If the row's version is known, $10 is that
 * version. If not, $10 is the prefix and $11 the key.
 */
export function writeOneSql(table: string, isKnown: boolean): string {
  const values: Values = { version: '$5', state: '$6', result: '$7::text', idleFrom: '$8', keepUntil: '$9' };
  const conditions = `${LOCAL_SETTINGS} AND ${IS_IN_TIME}`;
  const write = isKnown
    ? `UPDATE ${table} AS t SET ${assignments(values)} WHERE id = $1 AND version = $10 AND ${IS_AVAILABLE} AND ${conditions}`
    : upsert(table, `SELECT $1::text, $10, $11, $5, NULL, $6, $7, $8, $9 WHERE ${conditions}`);
  return `WITH written AS (${write} RETURNING ${MAKE_DURABLE})
SELECT ${STARTED}, CASE WHEN NOT EXISTS (SELECT FROM written)
  THEN json_build_object($1, ${lookUp(table, '$1', isKnown ? '$10' : 'NULL', 'FOR UPDATE')}) END`;
}

/** Deletes up to $1 rows that are due, of any prefix. Returns how many, and in how many ms the next is due, if any is left. */
export function sweepSql(table: string): string {
  return `WITH swept AS (
  DELETE FROM ${table} WHERE id = ANY (ARRAY(
    SELECT id FROM ${table} WHERE keep_until < ${STARTED} AND ${LOCAL_SETTINGS}
    ORDER BY keep_until LIMIT $1 FOR UPDATE SKIP LOCKED
  )) AND keep_until < ${STARTED} RETURNING 1
)
SELECT count(*), (SELECT (min(keep_until) - ${STARTED}) / 1000 FROM ${table} WHERE keep_until >= ${STARTED}) FROM swept`;
}

/**
 * $1: the prefix, $2: the start of the keys, $3: the last id of the page before. It reads a bounded part of the table, so
 * that it is quick however few rows match. Returns the last id that it read, the time, and the matches' keys and states.
 */
export function listSql(table: string): string {
  return `SELECT max(id), ${STARTED}, json_agg(json_build_array(key, state))
  FILTER (WHERE prefix = $1 AND starts_with(key, $2) AND idle_from > ${STARTED})
FROM (SELECT id, prefix, key, state, idle_from FROM ${table} WHERE id > $3 ORDER BY id LIMIT ${PAGE_SIZE}) page`;
}

/** $1: the quoted name of the table. Returns what a new connection must know of the server and the table. */
export const SURVEY_SQL = `SELECT pg_backend_pid(), ${STARTED}, current_setting('server_version_num'), current_setting('server_encoding'),
  c.oid IS NOT NULL, obj_description(c.oid, 'pg_class'), c.relpersistence,
  (SELECT string_agg(p, ', ') FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) p WHERE NOT has_table_privilege(c.oid, p))
FROM (SELECT to_regclass($1) AS oid) name LEFT JOIN pg_class c ON c.oid = name.oid`;

/**
 * For a connection that has its server process to itself. A plan is made once, and must stay good as the table grows. The
 * timeout also covers a lock on the whole table, which is waited for before a statement can set anything.
 */
export const SESSION_SQL = `SET default_transaction_isolation = 'read committed'; SET plan_cache_mode = force_generic_plan;
SET enable_seqscan = off; SET jit = off; SET lock_timeout = '${LOCK_TIMEOUT}'`;

/** Instances that boot together would otherwise collide in the catalog, despite IF NOT EXISTS. */
export function guardedCreateSql(table: string): string {
  return `SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock(hashtextextended('nestjs-locked', 0));\n${createTableSql(table)}`;
}

/**
 * Ends the server process of an abandoned connection. $1: its id, $2: a time at which it was running. The time protects
 * a newer process that has been given the same id.
 */
export const TERMINATE_SQL = `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE pid = $1 AND ${micros('backend_start')} <= $2 AND usename = session_user`;
