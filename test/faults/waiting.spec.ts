// What a waiter can count on when Redis pauses, messages are lost, or the queue is long.
import { describe, expect, it } from '@jest/globals';
import { LockUnavailableError } from 'nestjs-locked';
import { blockEventLoop, enqueue, together } from '../library/probes.js';
import { bootApp, startRedis } from '../support/apps.js';
import { addressOf, bootBehindRelay, keysOn, LONG_LEASE, SLACK, stopwatch } from '../support/faults.js';
import { command } from '../support/topologies.js';
import { contend, hold, rejection, sleep, until, untilWaiting } from '../support/waiting.js';
import { Worker } from '../support/worker.js';

async function twoApps(config: string[] = []) {
  const server = await startRedis({ config });
  const [one, two] = await together(2, () => bootApp({ connection: server.url }));
  return { server, one: one.locks, two: two.locks, close: one.close };
}

describe('a caller that queued keeps its lock', () => {
  it.each([
    ['Redis pauses', (server) => command(server, 'CLIENT', 'PAUSE', 2500, 'ALL').then(() => sleep(2800))],
    ['it blocks the event loop', () => blockEventLoop(2800)],
  ])('when %s for longer than a turn as it starts', async (_, stall) => {
    const { server, one, two } = await twoApps();
    const holder = await hold(one, 'key');
    const call = two.withLock('key', async ({ fence }) => {
      await stall(server);
      return (await one.inspect('key'))?.holders[0].fence === fence;
    });
    await untilWaiting(one, 'key', 1);
    await holder.release();
    expect(await call).toBe(true);
  });
});

describe('a caller that is too far from Redis for its lease', () => {
  it('is told so, and gives the key back', async () => {
    const { server, one } = await twoApps();
    const { locks, relay } = await bootBehindRelay(server);
    relay.delay(60);
    const error = await rejection(locks.withLock('key', () => {}, { lease: 200, wait: Infinity }));
    expect(error).toBeInstanceOf(LockUnavailableError);
    expect(error.message).toContain('"lease"');
    expect(await one.withLock('key', () => 'entered')).toBe('entered');
  });
});

describe('a fair queue keeps its order', () => {
  it('through a pause of Redis in which the holder releases', async () => {
    const { server, one, two } = await twoApps();
    const holder = await hold((await bootApp({ connection: server.url })).locks, 'key');
    const order: number[] = [];
    const calls: Promise<unknown>[] = [];
    for (const [index, locks] of [one, two, two, one, two, one].entries()) {
      calls.push(locks.withLock('key', () => order.push(index), { fair: true, wait: 30_000 }));
      await untilWaiting(one, 'key', index + 1);
    }
    await command(server, 'CLIENT', 'PAUSE', 2200, 'ALL');
    await Promise.all([holder.release(), ...calls]);
    expect(order).toEqual([0, 1, 2, 3, 4, 5]);
  });

  it('for waiters that missed their turn, who are first when they are back', async () => {
    const { server, one } = await twoApps();
    const { locks, relay } = await bootBehindRelay(server, { defaults: { lease: LONG_LEASE, wait: 30_000 } });
    const holder = await hold(one, 'key');
    const away = [await enqueue(locks, 'key'), await enqueue(locks, 'key')];
    const [next, last] = [await enqueue(one, 'key'), await enqueue(one, 'key', { wait: 30_000 })];

    relay.refuse();
    await holder.release();
    await next.entered;
    relay.heal();
    await untilWaiting(one, 'key', 3);
    await next.release();

    for (const waiter of away) await waiter.entered.then(() => expect(last.lock).toBeUndefined()).then(waiter.release);
    await last.entered;
  });
});

describe('a killed writer at the head of the queue', () => {
  it('keeps the readers behind it from those who hold the key for three seconds at most', async () => {
    const { server, one, two } = await twoApps();
    const worker = await Worker.start({ address: addressOf(server) });
    await hold(one, 'key', { mode: 'shared' });
    worker.take('key', { lease: LONG_LEASE, wait: 60_000 });
    await untilWaiting(one, 'key', 1);
    const reader = await enqueue(two, 'key', { mode: 'shared' });

    await worker.kill();
    const elapsed = stopwatch();
    await reader.entered;
    expect(elapsed()).toBeLessThan(3000 + SLACK);
  });
});

describe('a process with thousands of waiters', () => {
  const WAITERS = 4000;
  const scriptCommands = async (server) =>
    Number(/cmdstat_hset:calls=(\d+)/.exec(await command(server, 'INFO', 'commandstats'))![1]);

  it('rewrites few of their records, and still finds a grant whose message was lost', async () => {
    const { server, one } = await twoApps();
    const { locks, relay } = await bootBehindRelay(server, { defaults: { wait: Infinity }, drainTimeout: 0 });
    await hold(one, 'crowded', { lease: LONG_LEASE });
    const holder = await hold(one, 'key', { lease: LONG_LEASE });
    for (let index = 0; index < WAITERS; index++) contend(locks, 'crowded', { fair: true });
    await untilWaiting(one, 'crowded', WAITERS);
    const waiter = await enqueue(locks, 'key');

    const [before, sinceQueued] = [await scriptCommands(server), stopwatch()];
    await sleep(3000);
    expect((await scriptCommands(server)) - before).toBeLessThan(WAITERS / 4 + sinceQueued() / 2);

    (await until(() => [...relay.links].find((link) => link.subscriber))).drop('replies');
    await holder.release();
    const elapsed = stopwatch();
    await waiter.entered;
    expect(elapsed()).toBeLessThan(600 + SLACK);
  });

  it('leaves no key taken when it closes in the tick of a burst', async () => {
    const server = await startRedis();
    const { locks, close } = await bootApp({ connection: server.url, drainTimeout: 0 });
    const calls = together(WAITERS, (index) =>
      locks.withLock(`k${index % 500}`, () => {}, { permits: 3 }).catch(String),
    );
    await Promise.all([close(), calls]);
    expect((await keysOn(server)).filter((key) => !key.endsWith(':due'))).toEqual([]);
  });
});

describe('a release', () => {
  it('has reached Redis when it resolves, though others are queued and the process then blocks', async () => {
    const { server, one, two } = await twoApps();
    const holder = await hold(two, 'key');
    const released = one.withLock('key', ({ fence }) => fence).then((fence) => (blockEventLoop(5), fence));
    await untilWaiting(two, 'key', 1);
    await enqueue(two, 'key');
    await holder.release();
    const fence = await released;
    const name = (await keysOn(server)).find((key) => key.endsWith(':lock:key'))!;
    expect(String(await command(server, 'HVALS', name))).not.toContain(`H ${fence} `);
  });

  it('that can never work stops after 10 s, if its lease is shorter', async () => {
    const { server, one } = await twoApps();
    const holder = await hold(one, 'key', { lease: 900 });
    const scripts = async () => /cmdstat_evalsha:calls=(\d+)/.exec(await command(server, 'INFO', 'commandstats'))![1];
    const [name] = await keysOn(server);
    await command(server, 'EVAL', "redis.call('DEL', KEYS[1]) redis.call('RPUSH', KEYS[1], 'x')", 1, name);

    await holder.release().catch(() => {});
    await sleep(10_000);
    const before = await scripts();
    await sleep(1000);
    expect(await scripts()).toBe(before);
  });
});
