import { expect, it } from '@jest/globals';
import { Random } from '../random.js';
import { Instance } from './instance.js';
import { runUntil, simulate } from './run.js';
import { FLAWS } from './server.js';
import { World } from './world.js';

it('finds no violation in the PostgreSQL driver, and reaches its rare paths', async () => {
  const { violations, reached } = await simulate('1', 4000);
  expect(violations).toEqual([]);
  expect([...reached.keys()]).toEqual(
    expect.arrayContaining([
      'a crash undid a write',
      'a delayed write was made',
      'a write was too late',
      'a write was early',
      'a row was reserved',
      'a row was swept',
      'a result was replayed',
      'a token was used',
    ]),
  );
}, 180_000);

it.each([2, 3])('lets one of %d calls win that race for 300 keys with wait: 0', async (count) => {
  const keys = Array.from({ length: 300 }, (_, index) => `k${index}`);
  for (let seed = 0; seed < 5; seed++) {
    const world = new World(new Random(`race ${seed}`), { faults: new Map(), reached: new Map() }, undefined);
    world.isCalm = true;
    const calls = Array.from({ length: count }, (_, index) => {
      const instance = new Instance(world, `p${index}:1/sim`);
      world.instances.push(instance);
      const order = index % 2 ? keys.toReversed() : keys;
      return instance.locks.withLock(order, () => instance.sleep(2000).then(() => 'ran'), { wait: 0, onBusy: 'skip' });
    });
    await runUntil(world, 10_000);
    expect((await Promise.all(calls)).filter(Boolean)).toEqual(['ran']);
  }
});

it.each(FLAWS)(
  'finds one if the statement has the flaw %s',
  async (flaw) => {
    expect((await simulate('1', 30_000, flaw)).violations).not.toEqual([]);
  },
  180_000,
);
