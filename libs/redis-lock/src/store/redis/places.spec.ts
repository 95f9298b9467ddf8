import { describe, expect, it } from '@jest/globals';
import { ManualClock } from '../../../../../test/support/manual-clock.js';
import { keyIn } from '../../keys/key-spaces.js';
import type { Command } from './command.js';
import { NOT_SENT } from './failures.js';
import { bucketOf, KeyLayout } from './key-layout.js';
import { Places } from './places.js';
import type { Servers } from './servers.js';

const layout = new KeyLayout('lock:');
const KEYS = Array.from({ length: 5000 }, (_, index) => `key-${index}`);
const NEIGHBOUR = KEYS.find((key) => bucketOf(key) === bucketOf('key'))!;
const NEVER = 1e9;
const dueFor = (key: string) => `e${layout.nameOf('lock', key)}`;

function setUp(hearsMessages = true) {
  const clock = new ManualClock();
  const heartbeats: Command[] = [];
  const woken: number[] = [];
  const servers = {
    hearsMessages,
    checks: 0,
    expectMessages: () => servers.checks++,
    send: (each) => heartbeats.push(each),
  };
  const places = new Places(servers as unknown as Servers, layout, clock, (id) => woken.push(id));
  const queue = (key: string, ...ids: number[]) => {
    for (const id of ids) places.add({ id, key }, clock.now(), NEVER, 'intact');
  };
  /** Answers the heartbeats on their way, and returns the claims that were woken since the last time. */
  const answer = (reply: unknown, sentAt = clock.now()) => {
    for (const heartbeat of heartbeats.splice(0)) heartbeat.reply(reply, sentAt);
    return woken.splice(0);
  };
  return { clock, places, servers, heartbeats, woken, queue, answer };
}

describe('heartbeats', () => {
  it('go out every 600 ms, one for each bucket, ahead of requests and without waiting for replicas', () => {
    const { clock, heartbeats, queue, servers } = setUp();
    queue('key', 1, 2);
    queue(NEIGHBOUR, 3);
    queue('elsewhere', 4);

    clock.advanceSync(599);
    expect(heartbeats).toEqual([]);
    clock.advanceSync(1);

    const sentFor = (key: string) => ({ keys: [`lock:{${bucketOf(key)}}:due`], purpose: 'keep', replicated: false });
    expect(heartbeats).toMatchObject([sentFor('key'), sentFor('elsewhere')]);
    expect([servers.checks, clock.timers.size]).toEqual([1, 1]);
  });

  it.each([
    [1, 16],
    [100, 115],
    [700, 600],
  ])('poll %i buckets every %i ms when no messages come', (buckets, pause) => {
    const { clock, heartbeats, queue, answer } = setUp(false);
    const keys = [...new Map(KEYS.map((key) => [bucketOf(key), key])).values()].slice(0, buckets);
    keys.forEach((key, index) => queue(key, index + 1));
    clock.advanceSync(16);
    answer([1]);

    clock.advanceSync(pause - 1);
    expect(heartbeats).toHaveLength(0);
    clock.advanceSync(1);
    expect(heartbeats).toHaveLength(buckets);
  });

  it('do not pile up behind one that is unanswered, and ask for what came due since the last answer', () => {
    const { clock, heartbeats, queue, answer } = setUp();
    const texts = () => heartbeats.map(({ args }) => args[0]);
    queue('key', 1);
    clock.advanceSync(1200);
    expect(texts()).toEqual(['beat 0']);

    answer([777]);
    clock.advanceSync(600);
    expect([texts(), answer(NOT_SENT)]).toEqual([['beat 777'], []]);
    clock.advanceSync(600);
    expect(texts()).toEqual(['beat 777']);
  });

  it('end with the last waiter of a bucket, leave no timer, and begin again with the next', () => {
    const { clock, places, heartbeats, queue, answer } = setUp();
    queue('key', 1, 2);
    queue(NEIGHBOUR, 3);
    places.remove(1, 'key', 'released');
    for (const key of ['key', 'elsewhere', KEYS.findLast((each) => bucketOf(each) === bucketOf('key'))!]) {
      places.remove(9, key, 'released');
    }
    places.remove(3, NEIGHBOUR, 'released');
    clock.advanceSync(600);
    expect(answer([0])).toEqual([2]);

    places.remove(2, 'key', 'granted-by-message');
    clock.advanceSync(600);
    expect([heartbeats, clock.timers.size]).toEqual([[], 0]);

    queue('key', 4);
    clock.advanceSync(600);
    expect(heartbeats).toHaveLength(1);
    places.close();
    expect(clock.timers.size).toBe(0);
  });
});

describe('the answer to a heartbeat', () => {
  function afterHeartbeat() {
    const all = setUp();
    all.queue('key', 1, 2, 3, 4, 5, 6, 7, 8, 9);
    all.queue(NEIGHBOUR, 21, 22);
    all.clock.advanceSync(600);
    return all;
  }

  it.each([
    ['nobody if nothing is due', [5], []],
    ['the first claim of a key that is due, once', [5, dueFor('key'), `c${dueFor('key').slice(1)}`], [1]],
    ['nobody for the keys of others', [5, dueFor('theirs'), 'elock:unknown'], []],
    ['the first claim of every key if Redis knows of no waiter', [0], [1, 21]],
  ])('wakes %s', (_, reply, woken) => expect(afterHeartbeat().answer(reply)).toEqual(woken));

  it('wakes a claim for a key in a space', () => {
    const { clock, queue, answer } = setUp();
    queue(keyIn('rate', 'key'), 1);
    clock.advanceSync(600);
    expect(answer([5, dueFor(keyIn('rate', 'key'))])).toEqual([1]);
  });

  it.each([
    [1500, []],
    [1501, [1, 21]],
  ])('that comes %i ms after the one before was sent wakes %j, who may have been passed over', (gap, woken) => {
    const { clock, answer } = afterHeartbeat();
    answer([5], 600);
    clock.advanceSync(gap);
    expect(answer([6])).toEqual(woken);
  });

  it('leads to ever more claims being woken, for as long as the last of them finds a grant that it had missed', () => {
    const { places, woken, answer } = afterHeartbeat();
    const grant = (...ids: number[]) => {
      for (const id of ids) places.remove(id, 'key', 'granted-on-asking');
      return woken.splice(0);
    };
    answer([5, dueFor('key')]);

    expect([grant(1), grant(2), grant(3)]).toEqual([[2, 3], [], [4, 5, 6, 7]]);
    places.remove(7, 'key', 'granted-by-message');
    expect(woken).toEqual([]);
  });
});

it('a place that was lost wakes the claims behind it, if it was the first of its process', () => {
  const { places, woken, queue } = setUp();
  queue('key', 1, 2, 3, 1);
  places.add({ id: 2, key: 'key' }, 0, NEVER, 'restored');
  expect(woken).toEqual([]);

  places.add({ id: 1, key: 'key' }, 0, NEVER, 'restored');
  expect(woken).toEqual([2, 3]);
});

describe("a waiter's record", () => {
  it('is rewritten at the first heartbeat from its time on', () => {
    const { clock, places, woken } = setUp();
    places.add({ id: 1, key: 'key' }, 0, 601, 'intact');
    places.add({ id: 2, key: 'key' }, -100, 700, 'intact');

    clock.advanceSync(600);
    expect(woken.splice(0)).toEqual([2]);
    places.add({ id: 2, key: 'key' }, 600, 601, 'intact');
    clock.advanceSync(600);
    expect(woken).toEqual([1]);
  });

  it('is looked at only every 300 ms, however fast the process polls', () => {
    const { clock, places, woken } = setUp(false);
    places.add({ id: 1, key: 'key' }, 0, 0, 'intact');

    clock.advanceSync(1000);

    expect(woken).toHaveLength(4);
  });

  it('is rewritten more rarely for each 250 claims that wait or are about to', () => {
    const { places, queue } = setUp();
    const ids = Array.from({ length: 249 }, (_, index) => index + 1);
    queue('key', ...ids, ...ids);
    expect(places.rewriteIn).toBe(600);

    queue('key', 250);
    places.remove(999, 'key', 'released');
    expect(places.rewriteIn).toBe(1850);
    places.unanswered = 250;
    expect(places.rewriteIn).toBe(3100);
    places.remove(1, 'key', 'released');
    expect(places.rewriteIn).toBe(1850);
  });

  it.each([
    [500, 2800],
    [10_001, 6801],
  ])('with a lease of %i lasts %i ms: past a late rewrite, and an outage of half the lease or a second', (lease, ms) =>
    expect(setUp().places.keepFor(600, lease)).toBe(ms),
  );
});
