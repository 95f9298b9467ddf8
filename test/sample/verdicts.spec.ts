// A working lock never shows these kinds of damage, so the judges are given them directly.
import { expect, test } from '@jest/globals';
import type { Visit } from '../../apps/sample/src/racing/crowd.js';
import { overlapsOf } from '../../apps/sample/src/racing/overlaps.js';
import { judgePacket } from '../../apps/sample/src/racing/scenarios/red-packet.js';
import { judgeSale } from '../../apps/sample/src/racing/scenarios/sales.js';

const visits = (...statuses: number[]) =>
  statuses.map((status) => ({ status, outcome: status === 201 ? 'served' : 'turned away' }) as Visit);

test.each([
  [true, 'sold out exactly', { ordered: 2, stock: 0 }, visits(201, 201, 410)],
  [true, '1 ordered + 1 left of 2', { ordered: 1, stock: 1 }, visits(201, 409)],
  [false, 'oversold by 1', { ordered: 2, stock: 1 }, visits(201, 201)],
  [false, '1 missing', { ordered: 1, stock: 0 }, visits(201)],
  [false, 'said "sold out" too early', { ordered: 1, stock: 1 }, visits(201, 410)],
  [false, '2 confirmed', { ordered: 1, stock: 1 }, visits(201, 201)],
])('whether a sale of two items holds: %s, %s', (holds, text, totals, visits) => {
  expect(judgeSale(2, totals, visits)).toEqual({ holds, text: expect.stringContaining(text) });
});

const grab = (userId: string, amount: number) => ({ shareId: userId, userId, amount });
const intact = { amount: 5, count: 2, left: { count: 0, amount: 0 }, grabs: [grab('a', 2), grab('b', 3)], saved: 2 };

test.each([
  [true, '2 shares for 2 users, 5 of 5 cents, 2 in SQL', {}],
  [false, '2 shares for 1 user', { grabs: [grab('a', 2), grab('a', 3)] }],
  [false, '4 of 5 cents', { grabs: [grab('a', 2), grab('b', 2)] }],
  [false, '1 in SQL', { saved: 1 }],
])('whether a packet holds: %s, %s', (holds, text, damage) => {
  expect(judgePacket({ ...intact, ...damage })).toEqual({ holds, text: expect.stringContaining(text) });
});

test('an overlap is work shared with another request for the same key', () => {
  const working = (key: string, start: number, end: number) => ({ key, work: { start, end } });
  const mine = working('a', 10, 100);
  const others = [working('a', 0, 20), working('a', 15, 30), working('a', 60, 70), working('a', 100, 110)];

  expect(overlapsOf(mine, [mine, ...others, working('b', 0, 100), { key: 'a' }])).toEqual([
    { start: 10, end: 30 },
    { start: 60, end: 70 },
  ]);
});
