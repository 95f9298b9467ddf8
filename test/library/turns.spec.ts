// How the callers of one process share its place in Redis's queue, and its turn with the key.
import { randomUUID } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import { bootApp, connect, type TestApp, useRedis } from '../support/apps.js';
import { contend, hold, rejection, until, untilFree, untilWaiting } from '../support/waiting.js';
import { enqueue, together } from './probes.js';

const redis = useRedis();

async function twoApps() {
  const prefix = `${randomUUID()}:`;
  const [ours, { locks: theirs }] = await together(2, () => bootApp({ connection: redis.url, prefix }));
  return { prefix, ours, theirs, holder: await hold(theirs, 'k') };
}

describe('a process with a backlog', () => {
  it.each([
    ['time out', (index) => ({ wait: 300 + index * 20 })],
    ['are cancelled', (index) => ({ signal: AbortSignal.timeout(300 + index * 20) })],
    ['are cancelled in one tick', () => ({ signal: AbortSignal.timeout(300) })],
  ])('keeps its place while its oldest callers %s', async (_, impatience) => {
    const { ours, theirs, holder } = await twoApps();
    const refusals = together(5, (index) => rejection(contend(ours.locks, 'k', impatience(index)).entered));
    const patient = contend(ours.locks, 'k');
    await untilWaiting(theirs, 'k', 1);
    const later = await enqueue(theirs, 'k');
    await refusals;

    await holder.release();

    expect(await until(() => (patient.lock ? 'patient' : later.lock && 'later'))).toBe('patient');
    await patient.release();
    await later.release();
    await untilFree(theirs, 'k');
  });

  it('leaves the queue with the last of them', async () => {
    const { ours, theirs } = await twoApps();

    await together(5, (index) => rejection(contend(ours.locks, 'k', { wait: 50 + (index >> 1) * 20 }).entered));

    expect((await ours.locks.inspect('k'))?.waiting).toBe(0);
    expect((await theirs.inspect('k'))?.holders).toHaveLength(1);
  });

  it('gives a caller with another lease a place of its own, after those who came first', async () => {
    const { ours, theirs, holder } = await twoApps();
    const order: number[] = [];
    const calls = [5000, 5000, 7000, 5000].map((lease, i) => ours.locks.withLock('k', () => order.push(i), { lease }));
    await untilWaiting(theirs, 'k', 4);

    await Promise.all([holder.release(), ...calls]);

    expect(order).toEqual([0, 1, 2, 3]);
  });
});

describe('a short hold, with another process queued behind it', () => {
  async function between<T>(call: (app: TestApp) => Promise<T>) {
    const { prefix, ours, theirs, holder } = await twoApps();
    const called = call(ours);
    await untilWaiting(theirs, 'k', 1);
    const next = await enqueue(theirs, 'k');
    await holder.release();
    return { prefix, outcome: await called, next };
  }

  it('is released though the app closes straight after the call', async () => {
    const { prefix, outcome: fence } = await between(async ({ locks, close }) => {
      const { fence } = await locks.withLock('k', (lock) => lock);
      await close();
      return fence;
    });

    expect(String(await connect(redis.url).hvals(`${prefix}{742}:lock:k`))).not.toContain(`H ${fence} `);
  });

  it('is gone once release() has resolved', async () => {
    const { outcome } = await between(async ({ locks }) => {
      const handle = await locks.acquire('k');
      await handle.release();
      return { fence: handle.fence, state: await locks.inspect('k') };
    });

    expect(outcome.state?.holders.map(({ fence }) => fence)).not.toContain(outcome.fence);
  });
});
