// What the script promises about times, messages and work. The files in `store/redis/lua` explain its commands.
import { describe, expect, it } from '@jest/globals';
import { SCRIPT } from '../../libs/redis-lock/src/store/redis/script.generated.js';
import { ScriptBench, type ScriptCommand, SENDER_START, START } from '../support/script-bench.js';

const bench = new ScriptBench(SCRIPT);
const { at, batch, send, holders, waiters, due, expiries, keys } = bench;

const [GONE, DONE, DECLINED] = [0, 1, 2];
const LONG = 60_000;

/** The text of a request. With a weight or a name, the true terms are in what is shown. */
function request({
  verb = 'queue',
  limit = 1,
  weight = 1,
  lease = 5000,
  place = 0,
  keepFor = LONG,
  push = 1,
  name = '',
}) {
  const shown = weight > 1 || name ? ` ${limit} ${weight} ${JSON.stringify({ name })}` : '';
  return `${verb} ${weight > 1 ? 1 : limit} ${lease} ${place} ${keepFor} ${push}${shown}`;
}
const ask = (id: string, terms: Parameters<typeof request>[0] = {}) => send(id, request(terms));
const release = (id: string, keepFor = 0) => send(id, `release 0 ${keepFor}`);
const beat = (process: string, since?: number) => send(`${process}#0`, `beat ${since ? START + since : 0}`);
const many = (count: number, text: string): ScriptCommand[] =>
  Array.from({ length: count }, (_, index) => [`b#${index + 1}`, text]);
const fenceOf = async (): Promise<number> => Number((await send('operator#0', 'inspect'))[1][1]);
const fillRedis = () => bench.client.config('SET', 'maxmemory', 1);

/** Lets time pass from 0 while these processes send their heartbeats, the last of them at the end. */
async function beatUntil(end: number, ...processes: string[]) {
  for (let time = end % 600; time <= end; time += 600) {
    if (time > 0) await at(time);
    for (const process of processes) await beat(process, time);
  }
}

describe('a heartbeat', () => {
  const queueBehindHolder = async (lease = 3000) => [await ask('a#1', { lease }), await ask('b#1')];

  it('says that nobody waits in the bucket, and then stores nothing', async () => {
    expect(await beat('a')).toEqual([0]);
    expect(await keys()).toEqual([]);
  });

  it.each([
    { now: 3000, since: 600, reported: [] },
    { now: 3001, since: 600, reported: ['elock'] },
    { now: 3100, since: 3002, reported: [] },
    { now: 3001, since: 9000, reported: ['elock'] },
  ])(
    'at $now, after one at $since, reports $reported of a hold that ends at 3001',
    async ({ now, since, reported }) => {
      await queueBehindHolder();
      await at(now);
      expect(await beat('b', since)).toEqual([START + now, ...reported]);
    },
  );

  it.each([
    [99, 0],
    [100, 100],
    [-99, 0],
    [-100, -100],
  ])('at %i ms from the last is recorded as of %i, and the set lasts 4 s from then', async (now, recorded) => {
    await queueBehindHolder();
    await at(now);
    await beat('b');
    expect(await due()).toEqual({ elock: 3001, '@b': recorded, '~': recorded, '^': 0 });
    expect(await expiries('due')).toEqual([recorded + 4000]);
  });

  it.each([
    [1200, 0],
    [1201, 1201],
  ])('after %i ms without any puts the end of the last silence at %i', async (now, end) => {
    await queueBehindHolder();
    await at(now);
    await beat('b');
    expect((await due())['^']).toBe(end);
  });

  it('clears out what is ten seconds old, once in each ten seconds', async () => {
    await ask('old#1');
    await ask('a#1', { lease: LONG });
    await ask('b#1');
    await release('old#1');
    await ask('a#1', { lease: LONG });
    await beatUntil(9900, 'b', 'recent');

    await at(10_500);
    await beat('b', 10_100);
    expect(Object.keys(await due()).sort()).toEqual(['@a', '@b', '@old', '@recent', '^', 'clock', 'elock', '~']);
    await beat('b', 9900);
    expect(Object.keys(await due()).sort()).toEqual(['@b', '@recent', 'elock', '~']);
    expect(await beat('b', 9900)).toEqual([START + 10_500]);
  });

  it.each([
    [99, 0],
    [100, 100],
  ])('is part of a request or a release at %i ms from the last', async (now, recorded) => {
    await queueBehindHolder();
    await beat('a');
    await ask('b#2');
    await at(now);
    await ask('b#3');
    await release('a#1');
    expect(await due()).toMatchObject({ '@a': recorded, '@b': recorded });
  });
});

// The fast path hands a key over only if a second waiter is there.
describe.each(['alone', 'with another behind it'])('the first waiter, %s,', (company) => {
  async function releaseTo(id: string, now: number, terms = {}) {
    await ask('a#1', { lease: LONG });
    await ask(id, terms);
    if (company !== 'alone') await ask('a#9');
    await beatUntil(now, 'a');
    return release('a#1');
  }
  /** Its own clock showed `SENDER_START` as it asked, and may be 1% slow. */
  const sinceAt = (now: number) => SENDER_START + Math.floor((now - 1) * 0.99);

  it.each([300, 1200, 1201, 1999])('gets its whole lease by message %i ms after its heartbeat', async (now) => {
    expect(await releaseTo('b#2', now)).toBe(DONE);

    expect(bench.messages).toEqual(['to:b turn 2 lock', `to:b yours 2 ${bench.micros} ${sinceAt(now)} 1 lock`]);
    expect(await holders()).toEqual({ 'b#2': now + 5000 });
    expect(await due()).toMatchObject({ elock: now + 5000, clock: now });
  });

  it("gets it with the release's reply if it is of the same process", async () => {
    const reply = await releaseTo('a#2', 2500);

    expect(reply).toEqual(['told', DONE, `yours 2 ${bench.micros} ${sinceAt(2500)} 1 lock`]);
    expect([bench.messages, await holders()]).toEqual([[], { 'a#2': 7500 }]);
  });

  it.each([
    ['does not hear', 'deaf', 1],
    ['has a channel that is denied', 'denied', 1],
    ['may not start on a message', 'b', 0],
  ])('has until two seconds after its heartbeat if it %s, and then its lease by asking', async (_, process, push) => {
    await releaseTo(`${process}#2`, 300, { push });
    const fence = bench.micros;

    expect([bench.messages, await holders()]).toEqual([[`to:${process} turn 2 lock`], { [`${process}#2`]: 2000 }]);
    await at(1999);
    expect([await ask(`${process}#2`, { push }), await holders()]).toEqual([fence, { [`${process}#2`]: 6999 }]);
  });

  it('has two seconds from now if it is of the same process, and may not start on a message', async () => {
    expect(await releaseTo('a#2', 50, { push: 0 })).toEqual(['told', DONE, 'turn 2 lock']);
    expect(await holders()).toEqual({ 'a#2': 2050 });
  });

  it('has no more than two seconds if the clock was set back since its heartbeat', async () => {
    await at(900);
    await releaseTo('deaf#2', 300);
    expect(await holders()).toEqual({ 'deaf#2': 2300 });
  });

  it.each([
    ['two seconds after its heartbeat', 2000, LONG],
    ['when its record has run out', 1000, 1000],
  ])('is passed over %s', async (_, now, keepFor) => {
    await releaseTo('b#2', now, { keepFor });

    expect(bench.messages).toEqual([]);
    expect([Object.keys(await holders()), await waiters()]).toEqual([company === 'alone' ? [] : ['a#9'], []]);
  });

  it('is let in by a full Redis, with a fencing token that is recorded', async () => {
    for (const id of company === 'alone' ? ['a#1', 'a#2'] : ['a#1', 'a#2', 'a#9']) await ask(id);
    await fillRedis();

    await release('a#1');

    const fence = String(bench.micros);
    expect([await bench.client.get('mark'), await holders()]).toEqual([fence, { 'a#2': 5000 }]);
  });

  it('is let in at the last moment of its record', async () => {
    await releaseTo('b#2', 999, { keepFor: 1000 });
    expect(await holders()).toEqual({ 'b#2': 5999 });
  });

  it('is told not to pass a fencing token along that is far ahead of the clock', async () => {
    await ask('a#1');
    await ask('b#2');
    if (company !== 'alone') await ask('a#9');
    const mark = bench.micros + 5000;
    await bench.client.set('mark', mark);

    await release('a#1');

    expect(bench.messages[1]).toBe(`to:b yours 2 ${mark + 1} ${SENDER_START - 1} 0 lock`);
  });
});

describe('a queue', () => {
  it('gives every process two seconds after a silence of all, however many are dead', async () => {
    await ask('a#1', { lease: LONG });
    for (const id of ['b#1', 'c#1', 'd#1', 'a#2']) await ask(id);

    await at(3000);
    await release('a#1');
    expect([bench.messages, await holders()]).toEqual([['to:b turn 1 lock'], { 'b#1': 5000 }]);

    for (const time of [4000, 5000]) await at(time).then(() => beat('a'));
    expect([await ask('a#2', { place: 1 }), bench.messages]).toEqual([bench.micros + 2, []]);
    expect([await holders(), await waiters()]).toEqual([{ 'a#2': 10_000 }, []]);
  });

  it('gives a waiter that was passed over its place back, and says so once', async () => {
    await ask('a#1', { lease: LONG });
    const [, place] = await ask('b#1');
    expect([await ask('a#2'), await ask('a#3')]).toEqual([1, 2].map((behind) => ['queued', place + behind, 0, 0]));
    await beatUntil(2000, 'a');
    await release('a#1');

    expect(await ask('b#1', { place })).toEqual(['queued', place, 0, 1]);
    expect(await ask('b#1', { place })).toEqual(['queued', place, 0, 0]);
    expect(await ask('b#1')).toEqual(['queued', place, 0, 0]);
    expect(await waiters()).toEqual(['b#1', 'a#3']);
  });

  it('puts a waiter of an earlier queue of the key before all of a later one', async () => {
    await ask('a#1');
    for (const id of ['b#1', 'b#2']) await ask(id);
    const [, place] = await ask('b#3');
    await bench.client.flushall();
    await ask('c#1');
    for (const id of ['c#2', 'c#3']) await ask(id);

    await ask('b#3', { place });

    expect(await waiters()).toEqual(['b#3', 'c#2', 'c#3']);
  });

  it.each([
    { now: 3000, renewal: DONE, shown: ['a#1'], next: 'queued' },
    { now: 3001, renewal: GONE, shown: [], next: undefined },
  ])('at $now has the holders $shown, if a lease ends at 3001', async ({ now, renewal, shown, next }) => {
    const fence = await ask('a#1', { lease: 3000 });
    await ask('b#1');
    await at(now);

    expect(Object.keys(await holders())).toEqual(shown);
    expect(await send('a#1', `renew ${fence} 3000`)).toBe(renewal);
    expect((await ask('b#1'))[0]).toBe(next);
  });

  it("takes an expired holder's request for a newcomer's", async () => {
    await ask('a#1', { lease: 1000 });
    await ask('b#1');
    await at(1001);
    await beat('a');

    expect((await ask('a#1'))[0]).toBe('queued');
    expect([await holders(), await waiters()]).toEqual([{ 'b#1': 6001 }, ['a#1']]);
  });

  it('renews a hold for a repeat of its request, and for no other fencing token', async () => {
    const fence = await ask('a#1');
    await at(100);
    expect([await ask('a#1'), await holders()]).toEqual([fence, { 'a#1': 5100 }]);

    await at(200);
    expect([await send('a#1', `renew ${fence - 1} 5000`), await send('b#1', `renew ${fence} 5000`)]).toEqual([0, 0]);
    await ask('b#1');
    expect([await send('a#1', `renew ${fence - 1} 5000`), await send('b#1', `renew ${fence} 5000`)]).toEqual([0, 0]);
    expect(await holders()).toEqual({ 'a#1': 5101 });
  });

  it('that had emptied is due when its holder expires, and numbers its places by the clock', async () => {
    const fence = await ask('a#1');
    await ask('b#1');
    await release('b#1');
    await send('a#1', `renew ${fence} 9000`);

    await ask('b#2', { keepFor: 3000 });
    expect((await due()).elock).toBe(9000);

    await bench.client.hdel('lock', 'arrivals');
    expect(await ask('b#3', { keepFor: 3000 })).toEqual(['queued', bench.micros, 0, 0]);
  });

  it('moves on when a newcomer finds the holder expired', async () => {
    await ask('a#1', { lease: 1000 });
    await ask('b#1', { keepFor: 9000 });
    await at(1001);
    await beat('c');

    await ask('c#1', { keepFor: 3000 });

    expect([await holders(), await waiters()]).toEqual([{ 'b#1': 6001 }, ['c#1']]);
  });

  it.each([
    ['an earlier holder', 3000, 9000, 3001],
    ['the waiter', 9000, 4000, 4000],
  ])('that admits a waiter is due when %s expires, if that is first', async (_, earlier, lease, dueAt) => {
    await ask('a#1', { limit: 2, lease: earlier });
    await ask('a#2', { limit: 2, lease: LONG });
    await ask('b#1', { limit: 2, lease });

    await release('a#2');

    expect((await due()).elock).toBe(dueAt);
  });

  it('is served before a try, which gets the room that is left', async () => {
    await ask('a#1', { lease: 1000 });
    await ask('b#1', { limit: 2 });
    await at(1001);

    await ask('c#1', { limit: 2, lease: 100, verb: 'try' });

    expect([await holders(), (await due()).elock]).toEqual([{ 'b#1': 6001, 'c#1': 1101 }, 1101]);
  });

  describe('with a waiter of the first release, which sends no heartbeats,', () => {
    async function queueOld(limit: number, lease: number, dropsAt: number) {
      await ask('old#1');
      await bench.client.hset('lock', 'old#1', `W ${limit} ${lease} ${START + dropsAt} -42`);
    }

    it.each([
      { lease: 500, isFollowed: false, term: 500, end: 500 },
      { lease: 9000, isFollowed: true, term: 2000, end: 3000 },
    ])(
      'gives it $term ms of a lease of $lease, and keeps the key until $end',
      async ({ lease, isFollowed, term, end }) => {
        await ask('a#1');
        await queueOld(1, lease, 3000);
        if (isFollowed) await ask('b#1');

        await release('a#1');

        expect(bench.messages).toEqual([`to:old granted 1 ${bench.micros} -42 ${term} 1 ${isFollowed ? 1 : 0}`]);
        expect(await holders()).toEqual({ 'old#1': end });
      },
    );

    it('keeps lighter waiters behind it for as long as its record lasts', async () => {
      await ask('a#1', { limit: 3, lease: LONG });
      await queueOld(1, 500, 7000);
      await beatUntil(3000, 'b');

      await ask('b#1', { limit: 3 });

      expect([await waiters(), (await due()).elock]).toEqual([['old#1', 'b#1'], 7000]);
    });
  });

  describe('whose head is too heavy to fit', () => {
    async function queueUp(limit: number, isFollowed: boolean) {
      await ask('a#1', { limit, lease: LONG });
      await ask('a#2', { limit, lease: LONG });
      await ask('b#1', { limit, weight: 2 });
      if (isFollowed) await ask('c#1', { limit });
    }

    it.each([
      [1999, ['b#1', 'c#1']],
      [2000, []],
    ])('at %i ms from its heartbeat still has %j, since a lighter one fits', async (now, left) => {
      await queueUp(3, true);
      expect((await due()).elock).toBe(2000);
      await beatUntil(now, 'c');

      await ask('c#1', { limit: 3 });

      expect(await waiters()).toEqual(left);
    });

    it.each([
      ['nobody is behind it', 3, false],
      ['nothing would fit', 2, true],
    ])('leaves it there, and wakes nobody, if %s', async (_, limit, isFollowed) => {
      await queueUp(limit, isFollowed);
      await beatUntil(3000, 'c');
      await release('c#7');

      expect([(await waiters())[0], (await due()).elock]).toEqual(['b#1', LONG]);
    });
  });

  it('admits a crowd in bounded steps, and says when to ask for the rest', async () => {
    const reader = { limit: 1000, push: 0 };
    await ask('a#1');
    await batch(many(400, request(reader)));

    await release('a#1');
    expect([(await waiters()).length, (await due()).elock]).toEqual([270, 1]);
    expect(await ask('c#1', reader)).toEqual(['queued', expect.any(Number), 1, 0]);
    expect((await ask('c#2', { ...reader, verb: 'try' }))[0]).toBe('busy');
    expect(await ask('c#1', reader)).toEqual(expect.any(Number));
  });

  it('drops a crowd of expired holders in bounded steps, and lets no try in before that is done', async () => {
    await batch(many(200, request({ limit: 1000, lease: 100 })));
    await at(500);
    const tryToJoin = () => ask('a#1', { limit: 1000, verb: 'try' });

    expect((await tryToJoin())[0]).toBe('busy');
    expect([await tryToJoin(), await holders()]).toEqual([expect.any(Number), { 'a#1': 5500 }]);
  });

  it('tells only its first waiter when a hold that is kept for minHold ends', async () => {
    await ask('a#1');
    for (const id of ['b#1', 'c#2', 'd#3', 'e#4']) await ask(id);
    expect([await release('e#4', 500), bench.messages]).toEqual([GONE, []]);

    expect([await release('a#1', 500), bench.messages]).toEqual([DONE, ['to:b wake 1']]);
    await at(100);
    expect([(await ask('b#1'))[2], (await ask('c#2'))[2]]).toEqual([400, 0]);
    expect([await release('b#1'), bench.messages]).toEqual([GONE, ['to:c wake 2']]);
    expect(await holders()).toEqual({ 'a#1+': 500 });
  });

  it('tells a newcomer that is first behind such a hold, too', async () => {
    await ask('a#1');
    await ask('b#1');
    await release('a#1', 500);
    await release('b#1');

    expect(await ask('b#2')).toEqual(['queued', expect.any(Number), 500, 0]);
  });

  it.each([
    { count: 3, now: 999, shown: 3 },
    { count: 3, now: 1000, shown: 0 },
    { count: 1000, now: 1000, shown: 0 },
    { count: 1001, now: 1000, shown: 1001 },
  ])('of $count whose records end at 1000 shows $shown waiters at $now', async ({ count, now, shown }) => {
    await ask('a#1');
    await batch(many(count, request({ keepFor: 1000 })));
    await at(now);

    expect((await send('operator#0', 'inspect'))[0]).toBe(shown);
  });
});

describe('the keys of a contended lock', () => {
  it.each([
    [899, 6000],
    [900, 6900],
  ])('outlive a record that is written at %i by 100 ms or more, and end at %i', async (now, expiry) => {
    await ask('a#1', { lease: 3000 });
    await ask('b#1', { keepFor: 5000 });
    await beatUntil(now, 'b');

    await ask('b#2', { keepFor: 5000 });

    expect(await expiries('lock', 'queue')).toEqual([expiry, expiry]);
  });

  it.each([
    [3899, 4000],
    [3900, 4900],
  ])('outlive a lease of %i that a waiter is given, and end at %i', async (lease, expiry) => {
    await ask('a#1', { lease: 1000 });
    for (const id of ['a#2', 'a#3']) await ask(id, { lease, keepFor: 3000 });

    await release('a#1');

    expect(await expiries('lock', 'queue')).toEqual([expiry, expiry]);
  });

  it('outlive the turn of a waiter that does not hear', async () => {
    await ask('a#1', { lease: 100 });
    for (const id of ['deaf#2', 'a#3']) await ask(id, { lease: 100, keepFor: 1100 });

    await release('a#1');

    expect(await expiries('lock', 'queue')).toEqual([3000, 3000]);
  });

  it('follow the holder as it renews, and end with it once nobody waits', async () => {
    const fence = await ask('a#1', { lease: 8000 });
    await ask('b#1', { keepFor: 3000 });
    expect(await expiries('lock', 'queue')).toEqual([9001, 9001]);

    await at(2000);
    await send('a#1', `renew ${fence} 8000`);
    expect([await expiries('lock', 'queue'), (await due()).elock]).toEqual([[11_000, 11_000], 10_000]);

    await release('b#1');
    expect(await expiries('lock', 'queue')).toEqual([10_000, 10_000]);
    await send('a#1', `renew ${fence} 10`);
    expect(await expiries('lock', 'queue')).toEqual([3000, 3000]);
  });

  it('end with the last of several holders, for whom nothing is due', async () => {
    for (const [id, lease] of [
      ['a#1', 3000],
      ['a#2', 9000],
      ['a#3', 4000],
    ] as const)
      await ask(id, { limit: 3, lease, verb: 'try' });

    expect([await expiries('lock', 'queue'), await keys()]).toEqual([
      [9000, 9000],
      ['lock', 'mark', 'queue'],
    ]);
  });

  it("go with the last release, and the bucket's heartbeats with its last contended lock", async () => {
    const onBoth = (id: string, text: string) =>
      batch([
        [id, text],
        [id, text, { lock: 'lock2' }],
      ]);
    await onBoth('a#1', request({}));
    await onBoth('b#1', request({}));
    await onBoth('a#1', 'release 0 0');

    await release('b#1');
    expect(await keys()).toEqual(['due', 'lock2', 'mark', 'queue2']);
    expect(
      Object.keys(await due())
        .filter((member) => member.includes('lock'))
        .sort(),
    ).toEqual(['clock2', 'elock2']);
    await send('b#1', 'release 0 0', { lock: 'lock2' });
    expect(await keys()).toEqual(['mark']);
  });

  it('are not made for a try that fails', async () => {
    const fence = await ask('a#1');

    const [tag, [id, shownFence]] = await ask('b#1', { verb: 'try' });

    expect([tag, id, +shownFence, await keys()]).toEqual(['busy', 'a#1', fence, ['lock', 'mark']]);
  });
});

describe('a fencing token', () => {
  it.each([0, 7, 99, 100, 123_456])('is the time in µs, at %i ms', async (now) => {
    await at(now);
    const fence = await ask('a#1');
    expect([fence, await fenceOf()]).toEqual([(START + now) * 1000 + 10, fence]);
  });

  it.each([
    { lead: -1, above: 0, isPassable: true },
    { lead: 0, above: 1, isPassable: true },
    { lead: 999, above: 1000, isPassable: true },
    { lead: 1000, above: 1001, isPassable: false },
  ])('is $above µs above the clock if the mark leads by $lead', async ({ lead, above, isPassable }) => {
    const fence = bench.micros + 10 + above;
    await bench.client.set('mark', bench.micros + 10 + lead);

    expect(await ask('a#1')).toEqual(isPassable ? fence : ['granted', fence]);
    expect(await bench.client.get('mark')).toBe(String(fence));
  });

  it.each([
    ['is no number', ['SET', 'mark', 'text'], 'string'],
    ['is no string', ['HSET', 'mark', 'a', 'b'], 'hash'],
  ])('is not given, and no lock is left, if the mark %s', async (_, [name, ...args], type) => {
    await bench.client.call(name, ...args);

    expect([await ask('a#1'), await keys()]).toEqual([expect.any(String), ['mark']]);
    expect(await bench.client.type('mark')).toBe(type);
  });

  it('rises at a hand-over in the very microsecond of the mark', async () => {
    for (const id of ['a#1', 'a#2', 'a#3']) await ask(id);
    const mark = bench.micros + 10;
    await bench.client.set('mark', mark);

    await release('a#1');

    expect(await fenceOf()).toBe(mark + 1);
  });

  it.each(['alone', 'with a waiter'])(
    'that was passed along raises the mark, and never lowers it: %s',
    async (kind) => {
      const fence = await ask('a#1');
      if (kind !== 'alone') await ask('b#1');

      await send('c#1', `release ${fence + 900} 0`);
      await send('c#2', `release ${fence + 800} 0`);

      expect(await bench.client.get('mark')).toBe(String(fence + 900));
    },
  );
});

describe('a batch', () => {
  const other = { lock: 'lock2' };

  it('goes on after a command that fails, which gets the text of its error', async () => {
    await bench.client.set('queue', 'not a sorted set');
    const replies = await batch([
      ['a#1', 'inspect'],
      ['a#2', 'renew nonsense'],
      ['a#3', request({}), other],
    ]);

    expect(replies).toEqual([expect.stringContaining('WRONGTYPE'), expect.stringContaining('WRONGTYPE'), bench.micros]);
    expect(
      await batch([
        ['a#4', request({})],
        ['a#5', 'try nonsense', other],
      ]),
    ).toEqual([bench.micros, expect.stringContaining('bad argument')]);
  });

  it('reads the clock and raises the mark once for all the free locks that it takes', async () => {
    await batch([
      ['a#1', request({})],
      ['a#2', request({ verb: 'try', lease: 9000 }), other],
    ]);

    expect([bench.calls.join(' '), await expiries('lock', 'lock2')]).toEqual(['TIME SET SET SET', [5000, 9000]]);
    expect(
      await batch([
        ['a#1', 'release 0 0'],
        ['a#2', 'release 0 0', other],
      ]),
    ).toEqual([DONE, DONE]);
    expect(bench.calls.join(' ')).toBe('MGET DEL MGET DEL');
  });

  it('tries only once to take a lock that is contended, and records one heartbeat', async () => {
    await ask('a#1', { limit: 2, weight: 2 });
    await batch(many(10, request({ limit: 2 })));

    expect(bench.calls.filter((name) => name === 'SET' || name === 'PEXPIRE')).toEqual(['SET', 'PEXPIRE']);
  });

  it('gives each contended lock its own expiry, and each bucket its own heartbeat', async () => {
    const elsewhere = { lock: 'lock2', due: 'due2' };
    const short = request({ lease: 1000, keepFor: 3000 });
    await batch([
      ['a#1', short],
      ['a#2', short, elsewhere],
    ]);

    await batch([
      ['b#1', request({ keepFor: 8000 })],
      ['b#2', short, elsewhere],
    ]);

    expect(await expiries('lock', 'lock2', 'due', 'due2')).toEqual([9000, 4000, 4000, 4000]);
  });

  it('takes a lock that it has just freed in its cheap form', async () => {
    await ask('a#1');
    await ask('a#2');
    await release('a#2');
    await batch([
      ['a#1', 'release 0 0'],
      ['a#3', request({})],
    ]);

    expect(await keys()).toEqual(['lock', 'mark']);
  });

  it.each([
    ['without names', ''],
    ['with names', 'job'],
  ])('takes the fast paths for an exclusive queue, %s', async (_, name) => {
    for (const id of ['a#1', 'b#1', 'a#2', 'a#3']) await ask(id, { name });
    const costs: number[] = [];

    for (const step of [() => ask('b#2', { name }), () => release('a#1'), () => release('b#1'), () => release('a#2')]) {
      await step();
      costs.push(bench.calls.length);
    }

    // The last hand-over is inside one process, and needs no message.
    expect(costs).toEqual([10, 15, 15, 12]);
  });

  it('reads no more than it needs to show or to release shared holders', async () => {
    for (const id of ['a#1', 'a#2']) await ask(id, { limit: 2 });
    await holders();
    expect(bench.calls).not.toContain('HVALS');
    await release('a#1');
    expect(bench.calls).not.toContain('GET');
  });

  it('writes nothing but the expiry for a renewal that changes nothing else', async () => {
    const fence = await ask('a#1');
    await send('a#1', `renew ${fence} 5000`);
    expect(bench.calls.join(' ')).toBe('TIME MGET PEXPIRE');

    await ask('b#1');
    await send('a#1', `renew ${fence} 5000`);
    expect(bench.calls).not.toContain('HSET');
  });
});

describe('a result', () => {
  const versionOf = async (id: string): Promise<string> => (await send(id, 'result 1'))[1];

  it('is announced once to each other process that waits', async () => {
    for (const id of ['a#1', 'b#2', 'a#3', 'b#4', 'c#5']) await ask(id);

    expect(await send('a#1', `write 9000 ${await versionOf('a#1')}`, { record: 'héllo' })).toBe(DONE);

    expect(bench.messages).toEqual(['to:b stored 2 lock', 'to:c stored 5 lock']);
    await at(1000);
    expect(await send('operator#0', 'summary')).toEqual([6, 8000]);
  });

  it('is written once: a repeat keeps its expiry but writes for WAIT, and another record is declined', async () => {
    await ask('a#1');
    const write = `write 9000 ${await versionOf('a#1')}`;
    await send('a#1', write, { record: 'first' });
    await at(1000);

    expect([await send('a#1', write, { record: 'first' }), bench.calls.at(-1)]).toEqual([DONE, 'PEXPIRE']);
    expect(await send('a#1', write, { record: 'second' })).toBe(DECLINED);
    expect([await send('b#0', 'result 0'), await expiries('result')]).toEqual([['found', 'first'], [9000]]);
  });

  it('is not written by a claim that has taken the key anew since its run', async () => {
    await ask('a#1');
    const write = `write 9000 ${await versionOf('a#1')}`;
    await release('a#1');
    await ask('a#1');

    expect([await send('a#1', write, { record: 'late' }), await keys()]).toEqual([GONE, ['lock', 'mark']]);
  });

  it('that is not there has no size and no version', async () => {
    expect(
      await batch([
        ['a#0', 'summary'],
        ['a#0', 'versions'],
        ['a#0', 'result 0'],
        ['a#1', 'result 1'],
      ]),
    ).toEqual([[0, -2], ['', ''], ['none', ''], ['gone']]);
  });

  it("can be forgotten in the last millisecond of its run's lease", async () => {
    await ask('a#1');
    const version = await versionOf('a#1');
    await at(5000);

    expect([await send('b#0', `forget  ${version}`), await expiries('lock')]).toEqual([[0, ''], [5001]]);
  });
});

describe.each(['alone', 'with a waiter'])('a hold, %s,', (company) => {
  const TOKEN = 'detached/secret';
  /** A lock in its cheap form has only a TTL, which is rounded up when it is read. */
  const rounding = company === 'alone' ? 1 : 0;

  async function take(): Promise<number> {
    const fence = await ask('a#1');
    if (company !== 'alone') await ask('waiter#1');
    return fence;
  }
  async function detach(ttl = 8000): Promise<string> {
    const fence = await take();
    const text = `handover detach ${TOKEN} ${ttl} ${fence} ${fence + 500}`;
    expect(await send('a#1', text)).toBe(DONE);
    return text;
  }
  async function change(id: string, step: string, ms: number | '' = '') {
    const [, , , version] = await send(id, `handover find ${TOKEN}`);
    return send(id, `handover ${step} ${TOKEN} ${version} ${ms}`);
  }
  const asBorrower = (step: string, rest = '') => send('b#1', `loan ${step} ${TOKEN} ${rest}`);
  const ours = async () => Object.entries(await holders()).filter(([id]) => id !== 'waiter#1');

  it('shows how long it was held, and never less than nothing', async () => {
    await take();
    const heldFor = async () => (await send('operator#0', 'inspect'))[1][2];
    await at(1234);
    expect(await heldFor()).toBe(1234);
    await at(-50);
    expect(await heldFor()).toBe(0);
  });

  it('is shown for as long as it keeps others out', async () => {
    await take();
    const [[, end]] = await ours();
    await at(end + rounding - 1);
    expect(await ours()).toEqual([['a#1', end]]);
    await at(end + rounding);
    expect(await ours()).toEqual([]);
  });

  it('is not detached by a claim that has taken the key anew, which then gives it back', async () => {
    const fence = await take();
    const reply = await send('a#1', `handover detach ${TOKEN} 8000 ${fence - 1} ${fence - 1}`);
    expect([reply, await ours()]).toEqual([GONE, []]);
  });

  it('is detached once: a repeat keeps its expiry, and still writes for WAIT', async () => {
    const text = await detach();
    expect(await bench.client.get('mark')).toBe(text.split(' ').at(-1));
    await at(1000);

    expect([await send('a#1', text), await bench.client.get('mark')]).toEqual([DONE, String(bench.micros)]);
    expect(await ours()).toEqual([[TOKEN, 8000]]);
  });

  it.each([
    ['the claim', take],
    ['the token', detach],
  ])('is abandoned while %s has it, which a repeat finds gone', async (_, prepare) => {
    await prepare();
    const abandon = () => send('a#1', `handover abandon ${TOKEN}`);

    expect([await abandon(), await abandon(), await ours()]).toEqual([DONE, GONE, []]);
  });

  it.each([
    [3000, 8000 + rounding],
    [9000, 10_000],
  ])('that is borrowed for %i ms lasts as long as the lease or the token', async (lease, end) => {
    await detach();
    await at(1000);

    await change('b#1', 'borrow', lease);

    expect([await ours(), await expiries('loan')]).toEqual([[['b#1', end]], [end + 100]]);
  });

  it.each([
    { step: 'return', now: 7999, left: [[TOKEN, 8000 + rounding]] },
    { step: 'return', now: 8000 + rounding, left: [] },
    { step: 'free', now: 1000, left: [] },
    { step: 'spend', now: 1000, left: [['b#1', 9000]] },
  ])('that is borrowed has no loan after a $step at $now', async ({ step, now, left }) => {
    await detach();
    await change('b#1', 'borrow', 9000);
    await at(now);

    expect([await asBorrower(step), await ours(), await bench.client.exists('loan')]).toEqual([DONE, left, 0]);
  });

  it("has only the borrower's lease once the token is spent, and a repeat of that writes for WAIT", async () => {
    await detach();
    await change('b#1', 'borrow', 3000);
    await at(1000);
    await asBorrower('renew', `${await fenceOf()} 3000`);
    expect([await asBorrower('renew', '1 9000'), await ours()]).toEqual([GONE, [['b#1', 8000 + rounding]]]);

    await asBorrower('spend');
    expect([await asBorrower('spend'), await bench.client.get('mark')]).toEqual([DONE, String(bench.micros)]);
    expect(await ours()).toEqual([['b#1', 4000]]);
  });

  it.each([
    { now: 2999, isLent: 1, renewal: DONE },
    { now: 3000, isLent: 0, renewal: GONE },
  ])('that is borrowed until 3000 is lent ($isLent) at $now', async ({ now, isLent, renewal }) => {
    await detach();
    await change('b#1', 'borrow', 3000);
    await at(now);

    expect((await send('c#0', `handover find ${TOKEN}`))[4]).toBe(isLent);
    expect(await asBorrower('renew', `${await fenceOf()} 3000`)).toBe(renewal);
  });

  it.each([
    { now: 1000, ttl: 20_000, end: 21_000 },
    { now: 1000, ttl: 100, end: 8001 + rounding },
    { now: 4000, ttl: 100, end: 4100 },
  ])('that is borrowed until 3000 ends at $end if extended by $ttl at $now', async ({ now, ttl, end }) => {
    await detach();
    await change('b#1', 'borrow', 3000);
    await at(now);

    await change('c#0', 'extend', ttl);

    expect([await ours(), await expiries('loan')]).toEqual([[['b#1', end]], [end + 100]]);
  });

  it.each(['resume', 'borrow', 'release'])(
    'whose loan has lapsed leaves the borrower nothing at a %s',
    async (step) => {
      await detach();
      await change('b#1', 'borrow', 3000);
      const fence = await fenceOf();
      await at(3000);

      const [[, nextFence]] = await change('c#1', step, 1000);

      const left = { resume: [['c#1', 4000]], borrow: [['c#1', 8000 + rounding]], release: [] }[step];
      expect([+nextFence > fence, await ours()]).toEqual([step !== 'release', left]);
      const loans = step === 'borrow' ? 1 : 0;
      expect(await bench.client.exists('loan')).toBe(loans);
      expect([await asBorrower('return'), await bench.client.exists('loan')]).toEqual([GONE, loans]);
    },
  );

  it("that is evicted tells its borrower, whose release removes the loan's record", async () => {
    await detach();
    await change('b#1', 'borrow', 3000);
    const [, [, fence, , , , version]] = await send('operator#0', 'inspect');

    await send('operator#0', `evict ${version}`);

    expect(bench.messages[0]).toBe(`to:b evicted 1 ${fence}`);
    expect([await asBorrower('return'), await bench.client.exists('loan')]).toEqual([GONE, 0]);
  });

  it('is renewed, renamed, detached, resumed and kept by a full Redis, which lets no newcomer in', async () => {
    const fence = await take();
    await fillRedis();

    expect(await ask('c#1')).toContain('OOM');
    expect(await ask('waiter#2')).toContain('OOM');
    expect(await send('a#1', `renew ${fence} 5000 1 1 {"name":"new"}`)).toBe(DONE);
    const text = `handover detach ${TOKEN} 8000 ${fence} ${fence}`;
    expect([await send('a#1', text), await send('a#1', text)]).toEqual([DONE, DONE]);
    expect((await change('b#1', 'resume', 3000))[0][4]).toContain('new');
    expect(await send('c#1', `release ${fence + 5000} 0`)).toBe(GONE);
    expect([await release('b#1', 700), await ours()]).toEqual([DONE, [['b#1+', 700]]]);
  });
});
