// A write travels in one of several statements. Each must make and refuse the same writes as `rows.ts` describes, and as
// the simulation's server does.
import { describe, expect, it } from '@jest/globals';
import { clientConfig, loginWith } from '../../libs/redis-lock/src/store/postgres/pg/config.js';
import { PgRows } from '../../libs/redis-lock/src/store/postgres/pg/pg.rows.js';
import { type Findings, UNCHANGED, WRITE_WINDOW_MS } from '../../libs/redis-lock/src/store/postgres/rows.js';
import { systemEnvironment } from '../../libs/redis-lock/src/time/system-environment.js';
import { afterTest } from '../support/apps.js';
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
