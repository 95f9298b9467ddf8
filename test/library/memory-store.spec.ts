// What the memory store keeps, and which timers it sets. The contract's specs show that its locks work.
import { expect, it } from '@jest/globals';
import { MemoryStore } from '../../libs/redis-lock/src/store/memory/memory.store.js';
import { Table } from '../../libs/redis-lock/src/store/memory/table.js';
import { PLAIN_RELEASE } from '../../libs/redis-lock/src/store/protocol.js';
import { LONGEST_TIMER_MS } from '../../libs/redis-lock/src/time/timing.js';
import { ManualClock } from '../support/manual-clock.js';

function memory() {
  const clock = new ManualClock({ chance: 1 });
  const table = new Table(clock);
  const store = new MemoryStore(clock, table);
  const granted: number[] = [];
  store.listen({
    notify: (id, { tag }) => tag === 'granted' && granted.push(id),
    notifyAll() {},
    stageOf: () => 'asking',
  });
  const request = (id: number, key: string, lease: number): any => ({
    id,
    key,
    manner: 'queue',
    place: 0,
    terms: { limit: 1, weight: 1, lease, name: 'unnamed' },
  });
  const ask = (id, key, lease) => new Promise<any>((resolve) => store.acquire(request(id, key, lease), resolve));
  const leave = (id, key, order = {}) =>
    new Promise((resolve) => store.release({ id, key }, { ...PLAIN_RELEASE, ...order }, resolve));
  return { clock, table, store, granted, request, ask, leave };
}

it('keeps nothing of a key that was released', async () => {
  const { table, ask, leave } = memory();
  await ask(1, 'k', 1000);
  await leave(1, 'k');
  expect(table.states.size).toBe(0);
});

it('drops expired keys as new ones come, so that a stream of them takes bounded memory', async () => {
  const { clock, table, ask, leave } = memory();
  await ask(1, 'held', 600_000);
  const { fence } = await ask(2, 'result', 1000);
  await leave(2, 'result', { payload: { kind: 'result', record: 'r', keepFor: 600_000, version: `${fence}:0` } });
  for (let id = 3; id < 50; id++) {
    await ask(id, `k${id}`, 10);
    await clock.advance(10);
  }
  expect(table.states.size).toBeLessThanOrEqual(6);
  expect([...table.states.keys()]).toEqual(expect.arrayContaining(['held', 'result']));
});

it('does not search the whole table for each new key', async () => {
  const { clock, table, ask } = memory();
  for (let id = 1; id <= 40; id++) await ask(id, `k${id}`, 10);
  await clock.advance(10);
  await ask(41, 'new', 10);
  expect(table.states.size).toBe(41);
});

it('has a timer only while a key has waiters, and lets the first in when the holder expires', async () => {
  const { clock, granted, ask, leave } = memory();
  await clock.advance(100);
  await ask(1, 'k', 5000);
  expect(clock.due).toEqual([]);
  for (const id of [2, 3, 4]) await ask(id, 'k', 1000);
  expect(clock.due).toEqual([5000]);
  await leave(1, 'k');
  expect(clock.due).toEqual([1000]);
  await clock.advance(999);
  expect(granted).toEqual([2]);
  await clock.advance(1);
  expect([granted, clock.due]).toEqual([[2, 3], [1000]]);
  await leave(4, 'k');
  expect(clock.due).toEqual([]);
  await ask(5, 'k', 1000);
  expect(clock.due).toEqual([1000]);
});

it('waits for a hold that lasts longer than a timer can', async () => {
  const { clock, granted, ask } = memory();
  await ask(1, 'k', LONGEST_TIMER_MS + 500);
  await ask(2, 'k', 1000);
  expect(clock.due).toEqual([LONGEST_TIMER_MS]);
  await clock.advance(LONGEST_TIMER_MS + 500);
  expect(granted).toEqual([2]);
});

it('gives the event loop a turn during an endless row of requests', async () => {
  const { ask } = memory();
  let hadTurn = false;
  setImmediate(() => (hadTurn = true));
  let requests = 0;
  for (; !hadTurn && requests < 1000; requests++) await ask(1, 'k', 1000);
  expect(requests).toBe(200);
});

it('answers a renewal and a detach before the time moves, though no promise callback runs', async () => {
  const { clock, store, request, ask } = memory();
  const { fence } = await ask(1, 'k', 1000);
  const renewed = new Promise((resolve) => store.renew(request(1, 'k', 1000), fence, resolve));
  expect(clock.due).toEqual([0]);
  await renewed;
  const order = { ...PLAIN_RELEASE, grantedFence: fence, payload: { kind: 'token', secret: 'S', ttl: 1 } } as const;
  const detached = new Promise((resolve) => store.release({ id: 1, key: 'k' }, order, resolve));
  expect(clock.due).toEqual([0]);
  await detached;
  const asked = ask(2, 'other', 1000);
  expect(clock.due).toEqual([]);
  await asked;
});

it('refuses to be inspected once it has closed', async () => {
  const { store } = memory();
  await store.close();
  await expect(store.inspect('k')).rejects.toThrow('the app is closing');
});
