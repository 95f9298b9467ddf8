import { describe, expect, it } from '@jest/globals';
import { bootApp, connect, startRedis, useRedis } from '../support/apps.js';
import { addressOf, expectBusy, holdersKeyOn, LONG_LEASE, SLACK, stopwatch } from '../support/faults.js';
import { aborted, contend, hold, sleep, untilFree, untilWaiting } from '../support/waiting.js';
import { Worker } from '../support/worker.js';

const HOUR = 3_600_000;
const LEASE = 1200;

describe.each([
  { clock: 'is an hour ahead', clockOffset: HOUR, jump: 0 },
  { clock: 'is an hour behind', clockOffset: -HOUR, jump: 0 },
  { clock: 'jumps an hour ahead', clockOffset: 0, jump: HOUR },
  { clock: 'jumps an hour back', clockOffset: 0, jump: -HOUR },
])('a process whose wall clock $clock', ({ clockOffset, jump }) => {
  const redis = useRedis();

  it('waits, holds, gives up and expires like any other', async () => {
    const worker = await Worker.start({ address: addressOf(redis.server), clockOffset });
    const { locks } = await bootApp({ connection: redis.url });
    const ours = await hold(locks, 'ours');
    const holding = worker.take('theirs', { lease: LEASE });
    const heldFence = await holding.entered;
    const patient = worker.take('ours', { fair: true, wait: 30_000 });
    await untilWaiting(locks, 'ours', 1);
    const sinceAsking = stopwatch();
    const impatient = worker.take('ours', { fair: true, wait: 1000 });

    await worker.shiftClock(jump);

    expect((await impatient.ended).error).toMatchObject({ code: 'LOCK_BUSY' });
    expect(sinceAsking()).toBeGreaterThan(950);
    expect(sinceAsking()).toBeLessThan(2000 + SLACK);

    // By now a lease, and a place in the queue, would have run out if they had not been renewed.
    await sleep(1200);
    await expectBusy(locks, 'theirs');
    expect(await locks.inspect('ours')).toMatchObject({ holders: [{ fence: ours.lock.fence }], waiting: 1 });
    expect(await holding.release()).toEqual({ value: 'done' });
    expect(await locks.withLock('theirs', (lock) => lock.fence)).toBeGreaterThan(heldFence);

    await ours.release();
    expect(await patient.entered).toBeGreaterThan(ours.lock.fence);

    await worker.take('abandoned', { lease: LEASE }).entered;
    await worker.kill();
    await contend(locks, 'abandoned', { wait: LEASE + 1000 + SLACK }).entered;
  });
});

describe('a Redis whose clock was set back', () => {
  it('frees a key when its method ends, even long after the process has counted the lease as over', async () => {
    const server = await startRedis();
    const { locks } = await bootApp({ connection: server.url });
    const holder = await hold(locks, 'key', { lease: LEASE, maxHold: 10 });
    expect(await aborted(holder.lock.signal)).toMatchObject({ reason: 'max-hold' });
    // Setting the clock back has this effect on a lease.
    expect(await connect(server.url).pexpire((await holdersKeyOn(server, 'key'))!, LONG_LEASE)).toBe(1);

    await sleep(2 * LEASE);
    await expectBusy(locks, 'key');
    await holder.release().catch(() => undefined);
    await untilFree(locks, 'key');
  });
});
