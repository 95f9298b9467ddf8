import { describe, expect, it } from '@jest/globals';
import type { RedisServer } from '../../tools/redis-server.js';
import { bootApp, startRedis } from '../support/apps.js';
import { expectBusy, LONG_LEASE } from '../support/faults.js';
import { command } from '../support/topologies.js';
import { aborted, contend, hold, rejection, sleep, untilWaiting } from '../support/waiting.js';

const LEASE = 3000;

async function holderAndWaiter(config: string[], lease: number) {
  const server = await startRedis({ config });
  const [ours, theirs] = await Promise.all([bootApp({ connection: server.url }), bootApp({ connection: server.url })]);
  const holder = await hold(ours.locks, 'key', { lease });
  const waiter = contend(theirs.locks, 'key', { wait: 20_000 });
  await untilWaiting(ours.locks, 'key', 1);
  return { server, locks: ours.locks, holder, waiter };
}

type Fault = [name: string, inject: (server: RedisServer) => Promise<unknown>];

describe.each<Fault>([
  ['SCRIPT FLUSH', (server) => command(server, 'SCRIPT', 'FLUSH')],
  ['a restart that keeps the data', (server) => server.restart()],
])('after %s', (_, inject) => {
  const DURABLE = ['appendonly yes', 'appendfsync always'];

  it('renewals go on, and the waiter stays out', async () => {
    const { server, locks, holder, waiter } = await holderAndWaiter(DURABLE, LEASE);

    await inject(server);
    await sleep(LEASE + 200);

    await expectBusy(locks, 'key');
    expect(waiter.lock).toBeUndefined();
    expect(await holder.release()).toBe('done');
  });

  it('a release works, and serves the waiter', async () => {
    const { server, holder, waiter } = await holderAndWaiter(DURABLE, LONG_LEASE);

    await inject(server);

    expect(await holder.release()).toBe('done');
    expect((await waiter.entered).fence).toBeGreaterThan(holder.lock.fence);
  });
});

describe.each<Fault>([
  ['FLUSHALL', (server) => command(server, 'FLUSHALL')],
  ['a restart that loses the data', (server) => server.restart()],
])('after %s', (_, inject) => {
  it('the next renewal reports the loss, and the waiter enters with a higher fence', async () => {
    const { server, locks, holder, waiter } = await holderAndWaiter([], LEASE);

    await inject(server);

    expect(await aborted(holder.lock.signal)).toMatchObject({ code: 'LOCK_LOST', reason: 'gone' });
    const { fence } = await waiter.entered;
    expect(fence).toBeGreaterThan(holder.lock.fence);
    expect(await rejection(holder.release())).toMatchObject({ code: 'LOCK_LOST', result: 'done' });
    expect(await locks.inspect('key')).toMatchObject({ holders: [{ fence }] });
  });

  it('the release reports the loss, if no renewal came first', async () => {
    const { server, locks, holder, waiter } = await holderAndWaiter([], LONG_LEASE);

    await inject(server);
    await waiter.entered;
    await locks.withLock('connected-again', () => undefined);

    expect(await rejection(holder.release())).toMatchObject({ code: 'LOCK_LOST', reason: 'gone' });
    expect(await waiter.release()).toBe('done');
  });
});
