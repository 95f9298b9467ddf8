import { randomUUID } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import { afterTest, bootApp, connect, useRedis } from '../support/apps.js';
import { contend, hold, sleep, until, untilWaiting } from '../support/waiting.js';
import { collect, stopwatch, together } from './probes.js';

const redis = useRedis();

/** Two connected replicas whose scripts Redis already knows, and a way to see what an action sends. */
async function bootWatched() {
  const [{ locks: one }, { locks: two }] = await together(2, () => bootApp({ connection: redis.url }));
  await together(4, (index) => [one, two][index % 2].withLock('warm-up', () => sleep(10)));
  const client = connect(redis.url);
  const monitor = await client.monitor();
  afterTest(() => monitor.disconnect());
  const seen: { words: string[]; inScript: boolean }[] = [];
  monitor.on('monitor', (_time, words, source) => seen.push({ words, inScript: source === 'lua' }));

  async function mark(): Promise<number> {
    const marker = await client.echo(randomUUID());
    return until(() => seen.findIndex(({ words }) => words[1] === marker) + 1);
  }

  async function watch(action: () => Promise<unknown>) {
    const start = await mark();
    await action();
    const commands = seen.slice(start, (await mark()) - 1);
    const published = commands.filter(({ words }) => words[0].toLowerCase() === 'publish');
    return {
      sent: commands.filter(({ inScript }) => !inScript).length,
      channels: [...new Set(published.map((c) => c.words[1]))],
    };
  }
  const namesSent = () => seen.filter(({ inScript }) => !inScript).map(({ words }) => words[0].toLowerCase());
  /** The names of the commands that scripts run during the action. */
  async function inScripts(action: () => unknown): Promise<string> {
    const start = await mark();
    await action();
    const commands = seen.slice(start, await mark()).filter(({ inScript }) => inScript);
    return commands.map(({ words }) => words[0].toLowerCase()).join(' ');
  }
  return { one, two, client, watch, namesSent, inScripts };
}

describe('commands sent to Redis', () => {
  it.each([{}, { fair: true }, { mode: 'shared' } as const, { permits: 3 }, { minHold: 50 }])(
    'are two for an uncontended lock with %j, however often it is re-entered',
    async (options) => {
      const { one, watch } = await bootWatched();
      const key = randomUUID();
      const nested = () => together(5, () => one.withLock(key, () => {}, options));
      expect(await watch(() => one.withLock(key, nested, options))).toEqual({ sent: 2, channels: [] });
    },
  );

  it('are one for a try that fails', async () => {
    const { one, two, watch } = await bootWatched();
    await hold(one, 'k', { lease: 600_000 });
    expect((await watch(() => two.tryAcquire('k'))).sent).toBe(1);
  });

  it.each([
    { count: 50, fair: false, queued: 1 },
    { count: 1, fair: true, queued: 1 },
    { count: 50, fair: true, queued: 50 },
  ])(
    'are a slow heartbeat for $count waiting with fair: $fair, and the release wakes the first',
    async ({ count, fair, queued }) => {
      const { one, two, watch } = await bootWatched();
      const holder = await hold(one, 'k', { lease: 600_000 });
      const waiters = Array.from({ length: count }, () => contend(two, 'k', { fair }));
      await untilWaiting(one, 'k', queued);
      const elapsed = stopwatch();
      const { sent } = await watch(() => sleep(1300));
      expect(sent).toBeLessThanOrEqual(Math.ceil(elapsed() / 500));
      const { channels } = await watch(() => holder.release().then(() => waiters[0].entered));
      expect(channels).toEqual([expect.stringMatching(/^lock:wake:/)]);
    },
  );

  it('are one renewal for every third of the lease, and none after the release', async () => {
    const { one, watch } = await bootWatched();
    const holder = await hold(one, 'k', { lease: 900 });
    const elapsed = stopwatch();
    const { sent } = await watch(() => sleep(1050));
    expect(sent).toBeGreaterThanOrEqual(2);
    expect(sent).toBeLessThanOrEqual(elapsed() / 300 + 1);
    await holder.release();
    expect((await watch(() => sleep(400))).sent).toBe(0);
  });

  it.each([
    ['a key each', (index) => `k${index}`],
    ['one hot key', () => 'k'],
  ])('are far fewer than the calls when 500 ask for %s in one tick', async (_, keyOf) => {
    const { one, watch } = await bootWatched();
    const { sent } = await watch(() => together(500, (index) => one.withLock(keyOf(index), () => {})));
    expect(sent).toBeLessThan(250);
  });

  it('are two for several free keys', async () => {
    const { one, watch } = await bootWatched();
    const keys = Array.from({ length: 30 }, (_, index) => `several:${index}`);
    expect((await watch(() => one.withLock(keys, () => {}))).sent).toBe(2);
  });

  it("page through Redis for list(), and take none of the app's own keys for a lock", async () => {
    const { one, client, watch, namesSent } = await bootWatched();
    await client.mset(Array.from({ length: 2000 }, (_, index) => [`lock:listed:${index}`, 'data']).flat());
    await hold(one, ['listed:a', 'listed:b']);
    await watch(async () => expect(await collect(one.list('listed:'))).toHaveLength(2));
    expect(namesSent().filter((name) => name === 'scan').length).toBeGreaterThan(1);
    expect(namesSent()).not.toContain('keys');
  });
});

// The general path gives the same answers, so only its commands show that a fast path was missed. Those of a queue
// depend on the time since the last heartbeat, so script.spec.ts counts them on its own clock.
describe('the commands inside the script', () => {
  it('are few for a free lock', async () => {
    const { one, inScripts } = await bootWatched();
    expect(await inScripts(() => one.withLock(randomUUID(), () => {}))).toBe('time set set mget del');
  });
});
