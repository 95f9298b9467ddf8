// A write travels in one of several statements. Each must make and refuse the same writes as `rows.ts` describes, and as
// the simulation's server does.
import { describe, expect, it, jest } from '@jest/globals';
import pg from 'pg';
import { clientConfig, loginWith } from '../../libs/redis-lock/src/store/postgres/pg/config.js';
import { PgRows } from '../../libs/redis-lock/src/store/postgres/pg/pg.rows.js';
import { BLOCKED, type Findings, UNCHANGED, WRITE_WINDOW_MS } from '../../libs/redis-lock/src/store/postgres/rows.js';
import { systemEnvironment } from '../../libs/redis-lock/src/time/system-environment.js';
import { afterTest } from '../support/apps.js';
import { until } from '../support/waiting.js';
import { newName, session, usePostgres } from './support.js';

const postgres = usePostgres();

const OWN = 'own:1/nonce/polls';
const HOUR = 3600e6;

/** What the key's row is like before the write. Its times are in microseconds from now. */
const ROWS = {
  absent: undefined,
  idle: { idleIn: -HOUR },
  held: { idleIn: HOUR },
  'reserved by the writer': { idleIn: -HOUR, reservedBy: OWN, reservedFor: HOUR },
  'reserved by another': { idleIn: -HOUR, reservedBy: 'other', reservedFor: HOUR },
  'reserved in the past': { idleIn: -HOUR, reservedBy: 'other', reservedFor: -HOUR },
};
const KNOWN = [undefined, 'old', 'older'];
const DECIDED = { now: 0, 'in the future': HOUR, 'too long ago': -WRITE_WINDOW_MS * 1000 - 1 };

const WAYS = {
  alone: {},
  'in a batch': { hasCompany: true },
  'skipping locked rows': { skipsLocked: true },
  'with a reservation': { reserveFor: 250 },
  'with a message': { messages: [{ instance: 'other:2/nonce', text: 'wake' }] },
};

describe.each(Object.keys(WAYS))('a write %s', (way) => {
  it.each(Object.keys(ROWS))('to a row that is %s', async (kind) => {
    const { hasCompany = false, skipsLocked = false, reserveFor = 0, messages = [] } = WAYS[way];
    const [table, sql, env, row] = [newName(), await session(postgres.url), systemEnvironment(), ROWS[kind]];
    const login = loginWith(clientConfig(postgres.url), undefined, env);
    const events = { heard() {}, resumed() {}, warn() {} };
    const rows = new PgRows(login, { table, createTable: true, prefix: 'p', instance: OWN }, env, events);
    afterTest(() => rows.close());
    const run = (batch) => new Promise((resolve) => rows.run(batch, resolve)) as Promise<Findings>;
    const look = { id: 'z', known: undefined, write: undefined };

    for (const [when, offset] of Object.entries(DECIDED)) {
      for (const known of KNOWN) {
        const id = `${when}, knowing ${known}`;
        const { time } = await run({ accesses: [look] });
        const keepUntil = time + HOUR;
        if (row) {
          const times = [time + row.idleIn, keepUntil, row.reservedBy, time + (row.reservedFor ?? 0)];
          await sql(
            `INSERT INTO ${table} VALUES ($1, 'p', 'k', 'old', NULL, '{}', '"kept"', $2, $3, $4, $5)`,
            id,
            ...times,
          );
        }
        const result = known ? UNCHANGED : undefined;
        const write = { key: 'k', version: 'new', state: '[]', result, idleFrom: 1, keepUntil, reserveFor, messages };
        const accesses = [{ id, known, write }, ...(hasCompany ? [look] : [])];
        const findings = await run({ accesses, decidedAt: time + offset, isDurable: true, skipsLocked });

        const isAvailable = kind !== 'reserved by another';
        const matches = known ? row && known === 'old' : kind !== 'held';
        const isMade = when === 'now' && isAvailable && matches;
        const seen = !row ? 'absent' : known === 'old' ? 'known' : { version: 'old', state: '{}', result: '"kept"' };
        const expected = [isMade ? 'written' : seen, ...(hasCompany ? ['absent'] : [])];
        expect({ id, findings: findings.rows }).toEqual({ id, findings: expected });

        const made = {
          version: 'new',
          state: '[]',
          result: known ? '"kept"' : null,
          idle_from: '1',
          reserved_by: null,
        };
        const reserver = reserveFor > 0 && isAvailable ? OWN : row?.reservedBy;
        const left = { version: 'old', state: '{}', result: '"kept"', reserved_by: reserver ?? null };
        expect(await sql(`SELECT * FROM ${table} WHERE id = $1`, id)).toMatchObject(
          isMade ? [{ id, prefix: 'p', key: 'k', ...made }] : row ? [{ id, ...left }] : [],
        );
      }
    }
  });
});

describe('a batch', () => {
  const WRITE = { key: 'k', version: 'new', state: '[]', idleFrom: 1, keepUntil: 9e15, reserveFor: 0, messages: [] };
  const writeTo = (id: string, known?: string, more: object = {}) => ({ id, known, write: { ...WRITE, ...more } });

  /** A table with the rows `a` and `b`, which are held and have the version `old`. */
  async function withRows() {
    const [table, sql, env] = [newName(), await session(postgres.url), systemEnvironment()];
    const login = loginWith(clientConfig(postgres.url), undefined, env);
    const events = { heard() {}, resumed() {}, warn() {} };
    const rows = new PgRows(login, { table, createTable: true, prefix: 'p', instance: OWN }, env, events);
    afterTest(() => rows.close());
    const send = (batch) => new Promise<any>((resolve) => rows.run(batch, resolve));
    async function run(accesses, more: object = {}) {
      const { time } = await send({ accesses: [{ id: 'z' }] });
      const outcome = await send({ accesses, decidedAt: time, isDurable: false, skipsLocked: false, ...more });
      return outcome.rows ?? outcome;
    }
    await run(['a', 'b'].map((id) => writeTo(id, undefined, { version: 'old', idleFrom: 9e15 })));
    return { table, sql, rows, run };
  }

  it('is blocked by a row that another transaction has locked, or else skips that row alone', async () => {
    const { table, sql, run } = await withRows();
    await sql(`BEGIN; SELECT FROM ${table} WHERE id = 'a' FOR UPDATE`);
    const both = [writeTo('a', 'old'), writeTo('b', 'old')];
    expect([await run(both), await run([both[0]])]).toEqual([BLOCKED, BLOCKED]);
    expect(await run([both[0]], { skipsLocked: true })).toEqual(['known']);
    expect(await run([writeTo('a'), both[1], writeTo('c')], { skipsLocked: true })).toEqual([
      { version: 'old', state: '[]' },
      'written',
      'written',
    ]);
    await sql('ROLLBACK');
  });

  it('reserves only the rows whose writes ask for that and are refused, for as long as they ask', async () => {
    const { table, sql, run } = await withRows();
    const reserving = { reserveFor: 600_000 };
    await run([
      writeTo('a', 'older'),
      writeTo('b', 'older', reserving),
      writeTo('c', undefined, reserving),
      { id: 'd' },
    ]);
    const minutes = `round((reserved_until / 1e6 - extract(epoch FROM now())) / 60)::int AS minutes`;
    expect(await sql(`SELECT id, reserved_by, ${minutes} FROM ${table} WHERE reserved_by IS NOT NULL`)).toEqual([
      { id: 'b', reserved_by: OWN, minutes: 10 },
    ]);
  });

  it('sends the messages of the writes that are made, to the instances that listen, in each kind of statement', async () => {
    const { run } = await withRows();
    const client = new pg.Client(postgres.url);
    await client.connect();
    afterTest(() => client.end());
    const heard: unknown[] = [];
    client.on('notification', ({ payload }) => heard.push(payload));
    await client.query('LISTEN nestjs_locked_nonce');
    const telling = (text: string) =>
      ['other:2/nonce', OWN].map((instance) => ({ instance, text: `${text} ${instance}` }));
    const expected: string[] = [];
    for (const skipsLocked of [false, true]) {
      for (const reserveFor of [0, 1]) {
        const id = `new ${skipsLocked} ${reserveFor}`;
        await run([writeTo('a', 'older', { reserveFor }), writeTo('b', 'older')], { skipsLocked });
        await run([writeTo('a', 'older', { reserveFor, messages: telling('refused') })], { skipsLocked });
        await run(
          [{ id: 'look' }, writeTo(id, undefined, { reserveFor, messages: telling(id) }), writeTo('z', 'older')],
          { skipsLocked },
        );
        expected.push(`${id} other:2/nonce`);
      }
    }
    await run([writeTo('last', undefined, { messages: telling('last') })]);
    await until(() => heard.includes('last other:2/nonce'));
    expect(heard).toEqual([...expected, 'last other:2/nonce']);
  });

  it('shows the pool that the server is quick only by a write that was made, and has waited for the disk', async () => {
    const { rows, run } = await withRows();
    const noted = jest.spyOn(rows.pool, 'noteDurableWrite');
    await run([writeTo('a', 'old')]);
    await run([writeTo('b', 'older')], { isDurable: true });
    expect(noted).not.toHaveBeenCalled();
    const startedAt = performance.now();
    await run([writeTo('b', 'old')], { isDurable: true });
    expect(noted).toHaveBeenCalledTimes(1);
    expect(noted.mock.calls[0][0]).toBeLessThanOrEqual(performance.now() - startedAt + 1);
  });
});
