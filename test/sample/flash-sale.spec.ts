import { describe, expect, test } from '@jest/globals';
import { bootApp } from '../support/apps.js';
import { hold, until, untilWaiting } from '../support/waiting.js';
import { atOnce, BOTH_REPLICAS, httpClient, newId, replicasOf, statuses } from './support/http.js';
import { BROKEN_STRATEGIES, untilDamaged } from './support/races.js';
import { sharedSample } from './support/running-sample.js';
import { newProduct } from './support/shop.js';
import { query } from './support/sql.js';

const { url, redisUrl, databaseUrl } = sharedSample();

async function oversell(segments: number, buyers: number, search: string) {
  return untilDamaged(async () => {
    const product = await newProduct(url, 20, segments);
    await atOnce(buyers, () => product.order(search));
    const { ordered, stock } = await product.totals();
    return ordered + stock > 20 && { ordered };
  });
}

describe('one segment', () => {
  test('orders plus stock stay constant, and it sells out exactly', async () => {
    const product = await newProduct(url, 10);

    const crowd = atOnce(24, () => product.order());
    await until(async () => {
      const { ordered, stock } = await product.totals();
      expect(ordered + stock).toBe(10);
      return stock === 0;
    });
    const answers = await crowd;

    expect(statuses(answers)).toEqual({ 201: 10, 410: 14 });
    expect(replicasOf(answers)).toEqual(BOTH_REPLICAS);
    expect(new Set(answers.flatMap(({ body }) => body.orderId ?? [])).size).toBe(10);
  });

  test.each(BROKEN_STRATEGIES)('%s oversells', async (strategy) => {
    expect(await oversell(1, 8, `strategy=${strategy}`)).toEqual({ ordered: 8 });
  });

  test('try-once keeps the books right in a crowd', async () => {
    const product = await newProduct(url, 30);

    const { 201: sold, ...others } = statuses(await atOnce(30, () => product.order('strategy=try-once')));

    expect(others).toEqual({ 409: 30 - sold });
    expect(await product.totals()).toEqual({ ordered: sold, stock: 30 - sold });
  });

  test('try-once turns a buyer away where locked waits', async () => {
    const product = await newProduct(url, 1);
    const { locks } = await bootApp({ connection: redisUrl });
    const holder = await hold(locks, `stock:${product.id}`);
    const patient = product.order();
    await untilWaiting(locks, `stock:${product.id}`, 1);

    expect(await product.order('strategy=try-once')).toMatchObject({ status: 409, body: { code: 'LOCK_BUSY' } });

    await holder.release();
    expect((await patient).status).toBe(201);
  });

  test('an order that is under way does not touch a new stock', async () => {
    const product = await newProduct(url, 5);
    const { locks } = await bootApp({ connection: redisUrl });
    const holder = await hold(locks, `stock:${product.id}`);
    const order = product.order();
    await untilWaiting(locks, `stock:${product.id}`, 1);

    expect(await product.restock(9)).toMatchObject({ status: 200, body: { ordered: 0, stock: 9 } });
    await holder.release();

    expect((await order).status).toBe(201);
    expect(await product.totals()).toEqual({ ordered: 0, stock: 9 });
  });

  test('an unknown product is a 404', async () => {
    const { get, post } = httpClient(url);

    expect(statuses([await get(`/products/${newId()}`), await post(`/products/${newId()}/orders`)])).toEqual({
      404: 2,
    });
  });
});

describe('several segments', () => {
  test.each([
    { buyers: 60, stock: 50, expected: { 201: 50, 410: 10 } },
    { buyers: 23, stock: 23, expected: { 201: 23 } },
    { buyers: 12, stock: 3, expected: { 201: 3, 410: 9 } },
  ])('$buyers buyers empty $stock items in 10 segments', async ({ buyers, stock, expected }) => {
    const product = await newProduct(url, stock, 10);

    const answers = await atOnce(buyers, () => product.order());

    expect(statuses(answers)).toEqual(expected);
    expect(await product.totals()).toEqual({ ordered: stock, stock: 0 });
  });

  test('each has its own lock, and a buyer moves on from one that ran out during the wait', async () => {
    const product = await newProduct(url, 2, 2);
    const { locks } = await bootApp({ connection: redisUrl });
    const keys = [0, 1].map((segment) => `segment:${product.id}:${segment}`);
    const holders = await Promise.all(keys.map((key) => hold(locks, key)));
    const order = product.order();
    const awaitedSegment = async () =>
      (await Promise.all(keys.map((key) => locks.inspect(key)))).findIndex((state) => state?.waiting);
    await until(async () => (await awaitedSegment()) >= 0);
    const first = await awaitedSegment();

    const sellOut = 'UPDATE sample_stock SET remaining = 0 WHERE product_id = $1 AND segment = $2';
    await query(databaseUrl, sellOut, [product.id, first]);
    await holders[first].release();

    await untilWaiting(locks, keys[1 - first], 1);
    await holders[1 - first].release();
    expect((await order).status).toBe(201);
    expect((await product.order()).status).toBe(410);
  });

  test.each(BROKEN_STRATEGIES)('%s oversells', async (strategy) => {
    expect(await oversell(2, 12, `strategy=${strategy}`)).toEqual({ ordered: 12 });
  });

  test('a strategy for one segment is a 400', async () => {
    const product = await newProduct(url, 4, 2);

    expect(await product.order('strategy=fenced')).toMatchObject({
      status: 400,
      body: { message: [expect.stringMatching(/^strategy: /)] },
    });
  });
});

describe('work that outlasts its lease', () => {
  test('a fixed expiry lets a second holder in', async () => {
    expect(await oversell(1, 2, 'strategy=set-nx&work=slow')).toEqual({ ordered: 2 });
  });

  test('the watchdog does not', async () => {
    const product = await newProduct(url, 2);

    const answers = await atOnce(2, () => product.order('strategy=watchdog&work=slow'));

    expect(statuses(answers)).toEqual({ 201: 2 });
    expect(await product.totals()).toEqual({ ordered: 2, stock: 0 });
  });
});
