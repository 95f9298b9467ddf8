// Promises of docs/api.md, docs/operations.md and docs/rate-limits.md that no other spec holds. Most need exact times.
import { readdirSync, readFileSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import { messagesOn } from '../../library/messages.js';
import { together } from '../../library/probes.js';
import { advance, ending, follow, forEver, nothing, now, pause, replyAfter, SILENT, start } from './stage.js';

it.each([{ permits: 2 }, { mode: 'shared' }] as const)(
  'the calls of one scope that wait for a key with %j count as one waiter',
  async (options) => {
    const { locks } = start({ maxWaiters: 1 });
    void start().locks.withLock('k', () => pause(100));
    await advance(0);
    const call = () => locks.withLock('k', () => 'ran', options);
    const scope = follow(locks.holdLocks(() => together(3, call)));
    await advance(0);
    expect((await ending(call())).error.code).toBe('LOCK_BUSY');
    await advance(100);
    expect(scope.value).toEqual(['ran', 'ran', 'ran']);
  },
);

it('a fair call with once joins the queue only after it has looked for a result', async () => {
  const [looking, plain, order] = [start(), start(), [] as string[]];
  void start().locks.withLock('k', () => pause(200));
  await advance(0);
  looking.store.on('readResult', replyAfter(100), { times: 1 });
  void looking.locks.withLock('k', () => order.push('once'), { fair: true, once: true });
  await advance(50);
  void plain.locks.withLock('k', () => order.push('plain'), { fair: true });
  await advance(1000);
  expect(order).toEqual(['plain', 'once']);
});

it('a key whose holder crashes is free after one lease, whatever its minHold', async () => {
  const crashing = start();
  crashing.store.on('renew', SILENT);
  follow(crashing.locks.withLock('k', forEver, { lease: 1000, minHold: '1m' }));
  await advance(0);
  const { at } = await ending(start().locks.withLock('k', nothing));
  expect(Math.floor(at! / 1000)).toBe(1);
});

it('a holder that has lost its key is reported as released too, when it is done', async () => {
  const [{ locks }, lost, released] = [start(), messagesOn('lost'), messagesOn('released')];
  follow(locks.withLock('k', () => pause(300)));
  await advance(100);
  await locks.forceRelease('k');
  await advance(200);
  expect([lost, released]).toMatchObject([[{ key: 'k', held: 100 }], [{ key: 'k', held: 300 }]]);
});

it('a large rate in memory remembers a start for its span, and for little over 3% more at most', async () => {
  const { locks } = start();
  const take = () => locks.rateLimit('k', { limit: 200, per: '100s', wait: '1h' });
  for (let call = 0; call < 200; call++) await take().then(() => advance(100));
  const next = follow(take());
  await advance(110_000 - now());
  expect(next.at).toBeGreaterThan(100_000);
  expect(next.at).toBeLessThan(103_100);
});

it('the reference names every export, and no type that is not exported', () => {
  const namesIn = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map(([, name]) => name);
  const reports = readdirSync('libs/redis-lock/api').map((name) => readFileSync(`libs/redis-lock/api/${name}`, 'utf8'));
  const exported = namesIn(reports.join(''), /^export (?:abstract )?(?:class|interface|type|function|const) (\w+)/gm);
  const [api, operations] = ['api', 'operations'].map((page) => readFileSync(`docs/${page}.md`, 'utf8'));
  const words = namesIn(api + operations, /(\w+)/g);
  expect(exported.filter((name) => !words.includes(name))).toEqual([]);
  expect(exported).toEqual(expect.arrayContaining(namesIn(api.split('\n## Types\n')[1], /`([A-Z]\w+)`/g)));
});
