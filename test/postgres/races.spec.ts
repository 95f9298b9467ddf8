// What can go wrong between reading a row and writing it.
import { describe, expect, it } from '@jest/globals';
import { LockBusyError, LockUnavailableError } from 'nestjs-locked/postgres';
import { MOST_CLAIMS } from '../../libs/redis-lock/src/store/postgres/driver.js';
import { writeOneSql } from '../../libs/redis-lock/src/store/postgres/pg/sql.js';
import { WRITE_WINDOW_MS } from '../../libs/redis-lock/src/store/postgres/rows.js';
import { aborted, contend, hold, rejection, sleep, until, untilWaiting } from '../support/waiting.js';
import { ascending, locksOn, newName, relayTo, session, takeTurns, usePostgres } from './support.js';

const postgres = usePostgres(['max_connections=200', 'deadlock_timeout=20ms']);

/** Only a write has a key's state in its request. */
const WRITE = '{"fence":';

/** Two instances on a new table. The first is behind a relay. */
async function pair(options = {}) {
  const table = newName();
  const { relay, url } = await relayTo(postgres.server);
  const [far, near] = [await locksOn(url, { table, ...options }), await locksOn(postgres.url, { table, ...options })];
  await Promise.all([far.health(), near.health()]);
  return { far, near, relay, table, sql: await session(postgres.url) };
}

/** The parameters of the Bind message in a request, in PostgreSQL's protocol. */
function parametersOf(request: Buffer): (string | null)[] {
  let at = 0;
  while (request[at] !== 'B'.charCodeAt(0)) at += 1 + request.readInt32BE(at + 1);
  at = request.indexOf(0, request.indexOf(0, at + 5) + 1) + 1;
  at += 2 + 2 * request.readInt16BE(at);
  const count = request.readInt16BE(at);
  at += 2;
  return Array.from({ length: count }, () => {
    const start = at + 4;
    const length = request.readInt32BE(at);
    at = start + Math.max(0, length);
    return length < 0 ? null : request.toString('utf8', start, at);
  });
}

/**
 * Takes the next write off the wire, and waits for the call that caused it, which tries again on a new connection.
 * Returns a function that lets the first write arrive after all.
 */
async function delayNextWrite({ relay, sql, table }, call: () => Promise<unknown>): Promise<() => Promise<unknown>> {
  let parameters: (string | null)[] = [];
  const trapped = relay.onRequest(WRITE, (link) => {
    link.rewrite = (text) => ((parameters = parametersOf(Buffer.from(text, 'latin1'))), text);
    link.cut();
  });
  await Promise.all([trapped, call()]);
  return () => sql(writeOneSql(table, parameters.length === 10), ...parameters);
}

describe('a row that is gone', () => {
  it('is not written again from what an instance remembers, so its holder is notified', async () => {
    const { far, near, sql, table } = await pair();
    const holder = await hold(far, 'k', { lease: 3000 });
    await sql(`DELETE FROM ${table}`);
    expect(await aborted(holder.lock.signal)).toMatchObject({ reason: 'gone' });
    expect(await near.inspect('k')).toBeNull();
  });

  it('comes back with a version that it never had, so a remembered one lets nobody in', async () => {
    const { far, near, sql, table } = await pair();
    const version = async () => (await sql(`SELECT version FROM ${table} WHERE key = 'k'`))[0].version;
    await hold(far, 'k', { permits: 2, lease: 600_000 });
    const remembered = await version();
    await sql(`DELETE FROM ${table}`);
    await hold(near, 'k', { lease: 600_000 });
    expect(await version()).not.toBe(remembered);
    expect(await far.tryAcquire('k', { permits: 2 })).toBeNull();
  });
});

describe('a write that arrives late', () => {
  it.each(['is still there', 'has been swept'])('does not lower the fence of a key whose row %s', async (row) => {
    const { far, near, ...rest } = await pair();
    const { sql, table } = rest;
    const deliver = await delayNextWrite(rest, () => far.withLock('k', () => {}, { lease: 600_000 }));
    // Otherwise the instance would release whatever the late write takes.
    rest.relay.refuse();
    const fence = await near.withLock('k', (lock) => lock.fence);
    if (row === 'has been swept') {
      // A real sweep waits twice this long.
      await sleep(WRITE_WINDOW_MS);
      await sql(`DELETE FROM ${table}`);
    }
    await deliver();
    expect(await near.inspect('k')).toBeNull();
    expect(await near.withLock('k', (lock) => lock.fence)).toBeGreaterThan(fence);
  });

  it('does not undo a later extend', async () => {
    const { far, near, ...rest } = await pair();
    const token = await (await far.acquire('k')).detach(60_000);
    const deliver = await delayNextWrite(rest, () => far.extend(token, 30_000));
    await near.extend(token, 600_000);
    await deliver();
    expect((await near.inspect('k'))!.holders[0].expiresIn).toBeGreaterThan(500_000);
  });

  it('does not forget a later result', async () => {
    const { far, near, ...rest } = await pair();
    await near.withLock('k', () => 'old', { once: true });
    const deliver = await delayNextWrite(rest, () => far.forget('k'));
    await near.withLock('k', () => 'new', { once: true });
    await deliver();
    expect(await near.withLock('k', () => 'again', { once: true })).toBe('new');
  });
});

it('takes effect once when the reply to a write is lost', async () => {
  const { far, near, relay } = await pair();
  void relay.onRequest(WRITE, (link) => (link.drop('replies'), link.nextReply().then(() => link.cut())));
  const { lock } = await hold(far, 'k', { permits: 2 });
  expect((await near.inspect('k'))!.holders).toMatchObject([{ fence: lock.fence }]);
});

it('keeps the lease of a holder that is 20 ms further away than 32 busy rivals', async () => {
  const { far, near, relay, table } = await pair({ listen: false });
  const rivals = await Promise.all(Array.from({ length: 32 }, () => locksOn(postgres.url, { table, listen: false })));
  const holder = await hold(far, 'k', { permits: 64, lease: 4000 });
  relay.delay(10);
  let isOver = false;
  const churn = rivals.map(async (locks) => {
    // On a busy machine a rival may run out of patience, which is not the point here.
    while (!isOver) await locks.withLock('k', () => {}, { permits: 64 }).catch(() => {});
  });
  await sleep(6000);
  const { holders } = (await near.inspect('k'))!;
  isOver = true;
  await Promise.all(churn);
  expect(holders.map(({ fence }) => fence)).toContain(holder.lock.fence);
  expect(await holder.release()).toBe('done');
});

it('lets a distant newcomer into the queue of a key whose row keeps changing', async () => {
  const { far, near, relay } = await pair();
  relay.delay(10);
  let isServed = false;
  const readers = Array.from({ length: 6 }, async () => {
    while (!isServed) await near.withLock('k', () => {}, { mode: 'shared', wait: 50_000 });
  });
  await expect(far.withLock('k', () => 'served', { wait: 20_000 }).finally(() => (isServed = true))).resolves.toBe(
    'served',
  );
  await Promise.all(readers);
});

describe('a row that another transaction has locked', () => {
  it('costs its own holder the lease, and none of those that are renewed with it', async () => {
    const { near, sql, table } = await pair({ defaults: { lease: 3000 } });
    const [stuck, ...others] = await Promise.all(Array.from({ length: 50 }, (_, index) => hold(near, `k${index}`)));
    await sql(`BEGIN; SELECT FROM ${table} WHERE key = 'k0' FOR UPDATE`);
    expect(await aborted(stuck.lock.signal)).toMatchObject({ reason: 'expired' });
    await sleep(500);
    expect(await Promise.all(others.map((other) => other.release()))).toEqual(others.map(() => 'done'));
    await sql('ROLLBACK');
  });

  it('is named as the cause, and is no outage', async () => {
    const { near, sql, table } = await pair();
    await near.withLock('k', () => {});
    await sql(`BEGIN; SELECT FROM ${table} WHERE key = 'k' FOR UPDATE`);
    const error = await rejection(near.withLock('k', () => 'ran', { wait: 3000, onUnavailable: 'run' }));
    expect(error).toBeInstanceOf(LockUnavailableError);
    expect(error.message).toMatch(/another transaction has locked/);
    await sql('ROLLBACK');
    expect(await near.withLock('k', () => 'ran')).toBe('ran');
  });

  it('holds up no other key while it is being inserted', async () => {
    const { near, sql, table } = await pair();
    await near.withLock('k', () => {});
    const [{ row }] = await sql(`DELETE FROM ${table} t WHERE key = 'k' RETURNING to_json(t) AS row`);
    await sql('BEGIN');
    await sql(`INSERT INTO ${table} SELECT * FROM json_populate_record(NULL::${table}, $1)`, row);
    const [stuck, other] = [contend(near, 'k'), contend(near, 'other')];
    await other.entered;
    expect(stuck.lock).toBeUndefined();
    await sql('ROLLBACK');
    await stuck.entered;
  });
});

it('does not deadlock when instances write the same keys in opposite orders', async () => {
  const { far, near } = await pair();
  const keys = Array.from({ length: 100 }, (_, index) => `k${index}`);
  const share = async (locks, order) => {
    for (let round = 0; round < 10; round++) {
      await Promise.all(order.map((key) => locks.withLock(key, () => {}, { mode: 'shared' })));
    }
  };
  await Promise.all([share(far, keys), share(near, keys.toReversed())]);
  expect(postgres.server.log).not.toMatch(/deadlock detected/);
});

it('keeps exclusion and rising fences among eight instances', async () => {
  const table = newName();
  const instances = await Promise.all(Array.from({ length: 8 }, () => locksOn(postgres.url, { table })));
  const fences = await takeTurns(instances, 'k', 2, 15);
  expect(fences).toEqual(ascending(fences));
});

describe('waiters', () => {
  it('that have died are passed over together, however many instances they were', async () => {
    const { near, sql, table } = await pair();
    const holder = await hold(near, 'k', { fair: true });
    const { relay, url } = await relayTo(postgres.server);
    for (let count = 1; count <= 6; count++) {
      contend(await locksOn(url, { table, drainTimeout: 0 }), 'k', { wait: 60_000 });
      await untilWaiting(near, 'k', count);
    }
    const live = contend(near, 'k', { fair: true, wait: 60_000 });
    await untilWaiting(near, 'k', 7);
    relay.refuse();
    await holder.release();
    // The deadlines are read, and no time is measured: every dead instance has the same one as the first, or an earlier.
    const { holders, aliveUntil } = JSON.parse((await sql(`SELECT state FROM ${table} WHERE key = 'k'`))[0].state);
    const [offer] = holders;
    expect(offer.expiresAt - offer.grantedAt).toBeLessThanOrEqual(2000);
    expect(Object.values<number>(aliveUntil).filter((time) => time <= offer.expiresAt).length).toBeGreaterThanOrEqual(
      5,
    );
    await live.entered;
    expect(await near.inspect('k')).toMatchObject({ waiting: 0 });
  });

  it('that have died do not keep out readers that would fit', async () => {
    const { far, near, relay } = await pair({ drainTimeout: 0 });
    await hold(near, 'k', { mode: 'shared' });
    contend(far, 'k', { wait: 60_000 });
    await untilWaiting(near, 'k', 1);
    relay.refuse();
    expect((await hold(near, 'k', { mode: 'shared', wait: 6000 })).lock.key).toBe('k');
  });

  it('that were passed over get their places back', async () => {
    const { far, near, relay } = await pair({ defaults: { fair: true, wait: 60_000 } });
    const holder = await hold(near, 'k');
    const cutOff = contend(far, 'k');
    await untilWaiting(near, 'k', 1);
    const [second, third] = [contend(near, 'k'), contend(near, 'k')];
    await untilWaiting(near, 'k', 3);
    relay.refuse();
    await holder.release();
    await second.entered;
    relay.heal();
    await untilWaiting(near, 'k', 2);
    await second.release();
    await cutOff.entered;
    expect(third.lock).toBeUndefined();
  });

  it.each([
    [{}, 1],
    [{ permits: 200 }, 128],
    [{ fair: true }, 150],
    [{ mode: 'shared' }, 150],
  ] as const)('of one instance with the options %j count as %d, if there are 150', async (options, count) => {
    const { far, near } = await pair({ defaults: { wait: Infinity } });
    await hold(near, 'k', { lease: 600_000 });
    for (let index = 0; index < 150; index++) contend(far, 'k', options);
    await untilWaiting(near, 'k', count);
    // This comes after all that the instance has sent for the key.
    expect(await far.inspect('k')).toMatchObject({ waiting: count });
  });

  it('are limited for each key, and one more is busy at once', async () => {
    const { far, near } = await pair({ defaults: { fair: true, wait: Infinity } });
    await hold(near, 'k');
    const stop = new AbortController();
    const waiters = Array.from({ length: MOST_CLAIMS - 1 }, () =>
      far.acquire('k', { signal: stop.signal }).catch(() => {}),
    );
    await until(async () => (await near.inspect('k'))!.waiting === MOST_CLAIMS - 1, 40_000);
    const error = await rejection(near.acquire('k'));
    expect(error).toBeInstanceOf(LockBusyError);
    expect(error.message).toContain(`${MOST_CLAIMS} holders and waiters`);
    stop.abort();
    await Promise.all(waiters);
  });

  it('refuses only the callers that do not fit, when those who shared a place each need their own', async () => {
    const { far, near } = await pair({ defaults: { wait: 50_000 } });
    await hold(near, 'k', { lease: 60_000 });
    const stop = new AbortController();
    const refused: number[] = [];
    const wait = (index: number, options = {}) =>
      far.acquire('k', { signal: stop.signal, ...options }).catch(() => refused.push(index));
    const sharing = Array.from({ length: MOST_CLAIMS + 1 }, (_, index) => wait(index));
    const withOtherTerms = wait(MOST_CLAIMS + 1, { lease: 20_000 });
    await withOtherTerms;
    expect(refused.toSorted((a, b) => a - b)).toEqual([MOST_CLAIMS - 1, MOST_CLAIMS, MOST_CLAIMS + 1]);
    stop.abort();
    await Promise.all(sharing);
  });
});
