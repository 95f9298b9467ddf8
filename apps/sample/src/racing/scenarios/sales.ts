import type { Totals } from '../../cases/stock/stock.repository.js';
import { LIMITS } from '../../limits.js';
import { SHORT_LEASE, WORK, type WorkKind } from '../../strategies/durations.js';
import type { Visit } from '../crowd.js';
import {
  type Contender,
  type Contest,
  countServed,
  type Scenario,
  type Setting,
  usualContenders,
  type Verdict,
} from '../scenario.js';

const FLASH_SALE = 'cases/flash-sale/flash-sale.service.ts';
const SHORT_LEASE_SALE = 'cases/flash-sale/short-lease.service.ts';
const SEGMENTS = 10;

export function judgeSale(items: number, { ordered, stock }: Totals, visits: Visit[]): Verdict {
  const books = `${ordered} ordered + ${stock} left of ${items}`;
  const broken = (fault: string): Verdict => ({ holds: false, text: `${fault}: ${books}` });
  const surplus = ordered + stock - items;
  if (surplus > 0) return broken(`oversold by ${surplus}`);
  if (surplus < 0) return broken(`${-surplus} missing`);
  if (stock > 0 && visits.some(({ status }) => status === 410)) return broken('said "sold out" too early');
  if (countServed(visits) !== ordered) return broken(`${countServed(visits)} confirmed`);
  return { holds: true, text: stock === 0 ? `sold out exactly: ${books}` : books };
}

async function prepareSale(
  { client, id, strategy, requests }: Setting,
  segments: number,
  workOf: (buyer: number) => WorkKind = () => 'normal',
): Promise<Contest> {
  // Five items for every six buyers, so that some have to hear "sold out".
  const stock = Math.ceil((requests * 5) / 6);
  const path = `/products/${encodeURIComponent(id)}`;
  await client.expect('PUT', path, { stock, segments });
  return {
    calls: Array.from({ length: requests }, (_, buyer) => ({
      method: 'POST',
      path: `${path}/orders?strategy=${strategy}&work=${workOf(buyer)}`,
    })),
    judge: async (visits) => judgeSale(stock, await client.expect<Totals>('GET', path), visits),
  };
}

const setNx: Contender = {
  strategy: 'set-nx',
  safe: false,
  about: `A plain SET NX lock, which expires after ${SHORT_LEASE} ms and lets a second holder in.`,
  code: { file: 'strategies/set-nx-lock.ts', method: 'run' },
};

const watchdog = (safe: boolean, about: string): Contender => ({
  strategy: 'watchdog',
  safe,
  about,
  code: { file: SHORT_LEASE_SALE, method: 'order' },
});

export const flashSale: Scenario = {
  name: 'flash-sale',
  title: 'Flash sale',
  story: 'There are five items for every six buyers. Orders plus stock must stay constant.',
  requests: { usual: 60, most: LIMITS.crowd },
  contenders: [
    ...usualContenders(FLASH_SALE, 'order', 'One lock for the product: buyers take turns, across replicas.'),
    {
      strategy: 'try-once',
      safe: true,
      about: 'The same lock with no waiting: right, but nearly every buyer is turned away as busy.',
      code: { file: FLASH_SALE, method: 'orderOrGiveUp' },
    },
  ],
  prepare: (setting) => prepareSale(setting, 1),
};

export const segmentedStock: Scenario = {
  name: 'segmented-stock',
  title: 'Segmented stock',
  story: `The flash sale with its stock in ${SEGMENTS} segments. Nobody may hear "sold out" while any has stock left.`,
  requests: flashSale.requests,
  contenders: usualContenders(
    'cases/segmented-stock/segmented-stock.service.ts',
    'orderFrom',
    `One lock for each segment, so ${SEGMENTS} buyers are served at a time.`,
  ),
  prepare: (setting) => prepareSale(setting, SEGMENTS),
};

export const slowWork: Scenario = {
  name: 'slow-work',
  title: 'Slow work',
  story: `A flash sale in which each order takes ${WORK.slow} ms, under a lease of ${SHORT_LEASE} ms.`,
  requests: { usual: 4, most: 10 },
  contenders: [setNx, watchdog(true, 'The same lease, renewed by the watchdog until the work is done.')],
  prepare: (setting) => prepareSale(setting, 1, () => 'slow'),
};

export const stalledReplica: Scenario = {
  name: 'stalled-replica',
  title: 'Stalled replica',
  story: `The first buyer's replica freezes for ${WORK.stall} ms under a lease of ${SHORT_LEASE} ms, and then writes.`,
  requests: { usual: 8, most: 50 },
  contenders: [
    setNx,
    watchdog(false, 'The watchdog freezes with its replica. The call reports the lost lock, but its write has landed.'),
    {
      strategy: 'fenced',
      safe: true,
      about: 'Each holder stamps its fence on the row as it reads. The row refuses the late write.',
      code: { file: SHORT_LEASE_SALE, method: 'orderFenced' },
    },
  ],
  // The head start makes the stalling buyer the first holder. As the last, it would have nobody to overwrite.
  prepare: async (setting) => ({
    ...(await prepareSale(setting, 1, (buyer) => (buyer === 0 ? 'stall' : 'normal'))),
    headStart: 150,
  }),
};
