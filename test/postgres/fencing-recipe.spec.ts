// Runs the fencing example of docs/guarantees.md, as it is written there, against a real database.
import { readFileSync } from 'node:fs';
import { beforeEach, expect, it } from '@jest/globals';
import { currentLock, type LockService } from 'nestjs-locked';
import pg from 'pg';
import { afterTest, bootApp } from '../support/apps.js';
import { gate, rejection } from '../support/waiting.js';
import { usePostgres } from './support.js';

const PAGE = readFileSync('docs/guarantees.md', 'utf8');
const [, COLUMN] = /Add a column `(.*?)`/.exec(PAGE)!;
const [, BODY] = /^async deduct\(productId: string\).*?\n(.*?)^}/ms.exec(PAGE)!;
const AsyncFunction = (async () => {}).constructor as FunctionConstructor;

const postgres = usePostgres();
let client: pg.Client;
let locks: LockService;

beforeEach(async () => {
  client = new pg.Client(postgres.url);
  await client.connect();
  afterTest(() => client.end());
  await client.query(
    `CREATE TEMP TABLE products (id text, stock int, ${COLUMN}); INSERT INTO products VALUES ('p', 10)`,
  );
  ({ locks } = await bootApp({ connection: 'memory://' }));
});

const stock = async () => (await client.query('SELECT stock FROM products')).rows[0].stock;
const deduct = (db: object = client, body = BODY) =>
  locks.withLock('stock:p', () => new AsyncFunction('db', 'currentLock', 'productId', body)(db, currentLock, 'p'));

/** Starts a call that freezes before its read (1) or its write (2), and gives the function that lets it go on. */
async function frozenBefore(statement: number): Promise<() => Promise<unknown>> {
  const [reached, thawed] = [gate(), gate()];
  let statements = 0;
  const query = async (text: string, values: unknown[]) => {
    if (++statements === statement) await (reached.open(), thawed.opened);
    return client.query(text, values);
  };
  const call = deduct({ query });
  await reached.opened;
  return () => (thawed.open(), call);
}

it.each([
  [1, 'a later holder has it'],
  [2, 'A later holder has read this row'],
])(
  "a holder that lost its lock before statement %i is refused between the next one's read and write",
  async (at, why) => {
    const thawLate = await frozenBefore(at);
    await locks.forceRelease('stock:p');
    const thawNext = await frozenBefore(2);

    expect([(await rejection(thawLate())).message, await stock()]).toEqual([expect.stringContaining(why), 10]);

    await thawNext();
    await deduct();
    expect(await stock()).toBe(8);
  },
);

it('a nested call has the same token, so it needs <= to read the row again', async () => {
  await locks.withLock('stock:p', async () => {
    await deduct();
    await expect(deduct()).rejects.toThrow('a later holder has it');
    await deduct(client, BODY.replace('fence < $2', 'fence <= $2'));
  });

  expect(await stock()).toBe(8);
});
