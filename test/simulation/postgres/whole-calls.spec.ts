// Promises of docs/stores.md that need the core and the PostgreSQL driver together, and a clock that the test moves.
import 'reflect-metadata';
import { expect, it } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { LockService } from 'nestjs-locked/postgres';
import { Locker } from '../../../libs/redis-lock/src/core/locker.js';
import { rateKey } from '../../../libs/redis-lock/src/features/rate/rate-key.js';
import { LockLog } from '../../../libs/redis-lock/src/log.js';
import { refTo } from '../../../libs/redis-lock/src/nest/module/locker-lookup.js';
import { moduleSettings } from '../../../libs/redis-lock/src/settings/module-settings.js';
import { StoreFailure } from '../../../libs/redis-lock/src/store/protocol.js';
import { steered } from './steered.js';

const NO_ANSWER = new StoreFailure('PostgreSQL did not answer', undefined, true);

Logger.overrideLogger(false);

/** `locks` runs on the store `one`. */
async function boot() {
  const world = await steered();
  const locker = new Locker(world.one, moduleSettings(), new LockLog(), world.clock);
  return { ...world, locks: new LockService(refTo(locker)) };
}

// The first renewal is due after a third of the lease, so the worst moment for an outage is just before that.
it.each([0, 3200, 3300, 3400].flatMap((startsAt) => [1, 900].map((failsAfter) => [startsAt, failsAfter])))(
  'a holder keeps its key through a failover of just under half its lease, from %i ms, if statements fail after %i ms',
  async (startsAt, failsAfter) => {
    const { clock, server, one, two, locks } = await boot();
    const handle = await clock.until(locks.acquire('k', { lease: 10_000 }));
    await clock.advance(startsAt);
    // A synchronous standby has exactly the writes that were durable.
    server.crash();
    const run = one.line.run.bind(one.line);
    one.line.run = (_, reply) => void clock.setTimer(failsAfter, () => reply(NO_ANSWER));
    await clock.advance(4999);
    one.line.run = run;
    await clock.advance(20_000);
    expect(handle.signal.aborted).toBe(false);
    expect(await clock.until(two.inspect('k'))).toMatchObject({ holders: [{ fence: handle.fence }] });
  },
);

it('the release of a token whose answer was lost returns false, although the key is free', async () => {
  const { clock, server, one, two, locks } = await boot();
  const token = await clock.until(locks.acquire('k').then((handle) => handle.detach('10m')));
  one.line.meddle = (batch) => {
    const findings = server.run(batch, 'one:1/nonce');
    return findings.rows[0] === 'written' ? ((one.line.meddle = undefined), NO_ANSWER) : findings;
  };
  expect([await clock.until(locks.release(token)), await clock.until(two.inspect('k'))]).toEqual([false, null]);
});

it.each([
  [100, 100],
  [150, 128],
])('%i callers of one instance that wait for a rate limit count as %i waiters', async (callers, waiting) => {
  const { clock, two, locks } = await boot();
  const take = () => locks.rateLimit('vendor', { limit: 200, per: '1h', wait: '2h' });
  await clock.until(Promise.all(Array.from({ length: 200 }, take)));
  await clock.advance(1000);
  for (let count = 0; count < callers; count++) void take();
  await clock.advance(1000);
  expect(await clock.until(two.inspect(rateKey('vendor', 200, 3_600_000)))).toMatchObject({ waiting });
});
