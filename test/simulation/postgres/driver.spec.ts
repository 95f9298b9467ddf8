// Which statements the PostgreSQL driver sends, and when. A real server cannot be made to refuse a write on cue.
import { describe, expect, it } from '@jest/globals';
import { BLOCKED, UNCHANGED } from '../../../libs/redis-lock/src/store/postgres/rows.js';
import { StoreFailure } from '../../../libs/redis-lock/src/store/protocol.js';
import { steered } from './steered.js';

const SHARED = { limit: 1000 };
const CAUSE = new Error('The line is dead');
const NO_ANSWER = new StoreFailure('PostgreSQL did not answer', CAUSE, true);

const times = <T>(count: number, call: (index: number) => Promise<T>) =>
  Promise.all(Array.from({ length: count }, (_, index) => call(index)));
const kinds = (statements) => statements.map(({ accesses }) => (accesses[0].write ? 'write' : 'look'));
const sizes = (statements) => statements.map(({ accesses }) => accesses.length);
const keysIn = ({ accesses }) => accesses.map(({ write }) => write.key).toSorted();
const reservations = (statements) => statements.map(({ accesses }) => accesses[0].write.reserveFor);
const gaps = (statements) => statements.slice(1).map(({ at }, index) => at - statements[index].at);
const pauses = (store) => gaps(store.statements()).map((gap) => gap - store.line.roundTrip);
const read = (store, key, claim?) => new Promise<any>((resolve) => store.results.read(key, claim, resolve));
const resultFor = ({ answer }, record: string) => ({
  payload: { kind: 'result', record, keepFor: 600_000, version: `${answer.fence}:0` },
});

/** The next `count` statements of the store find that somebody has locked the row, or has just written it. */
function refuse({ server, one }, count: number, row: 'locked' | 'changed'): void {
  one.line.meddle = (batch) => {
    if (count-- <= 0) return undefined;
    const { id } = batch.accesses[0];
    if (row === 'changed') server.rows.set(id, { ...server.rows.get(id), version: `rival#${count}` });
    return server.run(batch, 'one:1/nonce', id);
  };
}

describe('a statement', () => {
  it("is a look while the server's time is unknown: at first, and after a minute without an answer", async () => {
    const { clock, start } = await steered();
    const store = start('new');
    await store.take('a');
    expect(kinds(store.statements())).toEqual(['look', 'write']);
    await clock.advance(60_000);
    await store.take('b');
    expect(kinds(store.statements())).toEqual(['write']);
    await clock.advance(60_001);
    await store.take('c');
    expect(kinds(store.statements())).toEqual(['look', 'write']);
  });

  it('has 128 keys at most, sorted by id, and two are on their way at most', async () => {
    const { clock, one } = await steered();
    const answered: number[] = [];
    await clock.until(times(300, (index) => one.ask(`k${index}`).then(() => answered.push(index))));
    const sent = one.statements();
    expect({ sizes: sizes(sent), gaps: gaps(sent) }).toEqual({ sizes: [128, 128, 44], gaps: [0, 1] });
    const ids = sent[0].accesses.map(({ id }) => id);
    expect(ids).toEqual(ids.toSorted());
    expect(answered).toEqual(answered.toSorted((a, b) => a - b));
  });

  it('takes a renewal ahead of a burst of new requests', async () => {
    const { clock, one } = await steered();
    const holder = await one.take('held');
    one.statements();
    await clock.until(Promise.all([times(300, (index) => one.ask(`k${index}`)), one.prolong(holder)]));
    const sent = one.statements();
    expect(keysIn(sent[0])).toContain('held');
    expect(sizes(sent)).toEqual([128, 128, 45]);
  });

  it('has 128 commands for one key at most', async () => {
    const { clock, one } = await steered();
    await clock.until(times(300, () => one.ask('k', SHARED)));
    const holders = one.statements().map(({ accesses }) => JSON.parse(accesses[0].write!.state).holders.length);
    expect(holders).toEqual([128, 256, 300]);
  });

  it('ends after a megabyte of states, or of results', async () => {
    const { clock, one } = await steered();
    const text = 'x'.repeat(400_000);
    const claims = await clock.until(times(5, (index) => one.ask(`k${index}`, { label: text })));
    expect(sizes(one.statements())).toEqual([3, 2]);
    await clock.until(Promise.all(claims.map((claim) => one.leave(claim, resultFor(claim, text)))));
    expect(sizes(one.statements())).toEqual([3, 2]);
  });

  it('asks for 16 results at most, and a row that has been seen does not count', async () => {
    const { clock, one } = await steered();
    await clock.until(times(40, (index) => read(one, `k${index}`)));
    expect(sizes(one.statements())).toEqual([16, 16, 8]);
    const claims = await clock.until(times(40, (index) => one.ask(`k${index}`)));
    await clock.until(Promise.all(claims.map((claim) => read(one, claim.key, claim))));
    expect(sizes(one.statements())).toEqual([40, 40]);
  });

  it('does not send a result again that the row has', async () => {
    const { clock, one } = await steered();
    const first = await one.take('k');
    await clock.until(one.leave(first, resultFor(first, 'receipt')));
    one.statements();
    await one.take('k');
    expect(one.statements().at(-1)!.accesses[0].write!.result).toBe(UNCHANGED);
    expect(await clock.until(read(one, 'k'))).toEqual({ tag: 'found', record: 'receipt' });
  });

  it('waits for the disk only if one of its commands needs that', async () => {
    const { clock, one } = await steered();
    const [a, b, c] = await clock.until(times(3, (index) => one.ask(`k${index}`, { lease: 5000 })));
    await clock.until(one.leave(a));
    await clock.until(Promise.all([one.leave(b), one.ask('other'), one.inspect('looked at')]));
    await clock.until(Promise.all([one.prolong(c), one.leave(c)]));
    await clock.until(one.inspect('k'));
    expect(one.statements().map(({ isDurable }) => isDurable)).toEqual([true, false, true, true, false]);
  });
});

describe('the times in a row', () => {
  it('let no lease begin later for its holder than on the server, nor much sooner', async () => {
    const { clock, one } = await steered();
    one.line.roundTrip = 200;
    const sentAt = clock.now();
    const { answer } = await one.take('k');
    // The server ran the statement 200 ms after the decision, and the driver cannot know that this was not at once.
    expect(answer.since).toBeCloseTo(sentAt - 200, -1);
  });

  it("keep a key for at least its minHold, however roughly the server's time is known", async () => {
    const { clock, server, start } = await steered();
    const far = start('far');
    far.line.roundTrip = 200;
    const claim = await far.take('k');
    const releasedAt = server.time / 1000;
    await clock.until(far.leave(claim, { keepFor: 5000 }));
    const [{ expiresAt }] = JSON.parse([...server.rows.values()][0].state).holders;
    expect(expiresAt - releasedAt).toBeGreaterThanOrEqual(5200);
    expect(expiresAt - releasedAt).toBeLessThan(5205);
  });
});

it('a repeated release does not lower the fencing token of an idle row that it has not read', async () => {
  const { clock, server, one, two } = await steered();
  const old = await one.take('k');
  await clock.until(one.leave(old));
  const later = await two.take('k');
  await clock.until(two.leave(later));
  await clock.advance(100);
  await clock.until(one.leave(old, { lastFence: old.answer.fence + 1 }));
  expect(JSON.parse([...server.rows.values()][0].state).fence).toBeGreaterThanOrEqual(later.answer.fence);
});

describe('a write that is refused', () => {
  async function contested(roundTrip = 1) {
    const world = await steered();
    const holder = await world.one.take('k', SHARED);
    await world.two.take('other', SHARED);
    world.one.line.roundTrip = roundTrip;
    world.one.statements();
    return { ...world, holder };
  }

  it.each(['locked', 'changed'] as const)('by a %s row is repeated at once, and then after pauses', async (row) => {
    const world = await contested();
    refuse(world, 7, row);
    expect((await world.one.take('other', SHARED)).answer.tag).toBe('granted');
    expect(pauses(world.one)).toEqual([0, 4, 8, 16, 32, 64, 64]);
  });

  it('pauses for a random time, in which the process stays alive, and starts afresh after a success', async () => {
    const world = await contested();
    const { clock, one } = world;
    clock.chance = 0.5;
    for (let round = 0; round < 2; round++) {
      refuse(world, 3, 'locked');
      const asking = one.ask('other', SHARED);
      await clock.advance(3);
      expect(clock.keepsProcessAlive).toBe(true);
      await clock.until(asking);
      expect(pauses(one)).toEqual([0, 2, 4]);
    }
  });

  it("pauses for up to 16 round trips where those are slow, unless it is a holder's", async () => {
    const world = await contested(10);
    const { clock, one, holder } = world;
    refuse(world, 8, 'locked');
    await one.take('other', SHARED);
    expect(pauses(one).slice(-3)).toEqual([64, 128, 160]);
    refuse(world, 8, 'locked');
    await clock.until(one.prolong(holder));
    expect(pauses(one).slice(-3)).toEqual([64, 64, 64]);
  });

  it.each([
    [1, 251],
    [100, 350],
    [800, 1000],
  ])("reserves the row at once if it is a holder's: at a round trip of %d ms, for %d", async (roundTrip, ms) => {
    const world = await contested(roundTrip);
    refuse(world, 3, 'changed');
    expect((await world.clock.until(world.one.prolong(world.holder))).tag).toBe('renewed');
    const sent = world.one.statements();
    expect(reservations(sent)).toEqual([0, ms, ms, ms]);
    // A pause would waste the reservation.
    expect(gaps(sent)).toEqual([roundTrip, roundTrip, roundTrip]);
  });

  it('reserves the row for a newcomer only after 350 ms, and with every other attempt', async () => {
    const world = await contested(50);
    world.clock.chance = 0;
    await world.clock.advance(1000);
    refuse(world, 11, 'changed');
    await world.one.take('other', SHARED);
    expect(reservations(world.one.statements())).toEqual([0, 0, 0, 0, 0, 0, 0, 0, 300, 0, 300, 0]);
  });

  it.each([
    ['nobody waits', 0],
    ['another instance waits', 251],
    ['a renewal goes with it', 251],
  ])('reserves the row for a release only if that is urgent: %s', async (situation, ms) => {
    const world = await contested();
    const { clock, one, two, holder } = world;
    const second = await one.take('k', SHARED);
    if (situation === 'another instance waits') await two.take('k');
    one.statements();
    refuse(world, 1, 'changed');
    await clock.until(Promise.all([one.leave(holder), situation.includes('renewal') && one.prolong(second)]));
    expect(reservations(one.statements())).toEqual([0, ms]);
  });

  it('fails after 600 ms, and a later command of the key gets its own 600 ms', async () => {
    const world = await contested();
    const { clock, one } = world;
    clock.chance = 0;
    await clock.advance(1000);
    refuse(world, Infinity, 'locked');
    const startedAt = clock.now();
    const failure = () =>
      one.ask('other', SHARED).then(({ answer }) => ({ ...answer, after: clock.now() - startedAt }));
    const first = failure();
    await clock.advance(100);
    const why =
      "PostgreSQL could not write the key's row, which another transaction has locked or others keep changing";
    expect(await clock.until(Promise.all([first, failure()]))).toEqual(
      [601, 701].map((after) => ({ tag: 'failed', why, uncertain: false, permanent: false, after })),
    );
    expect(clock.due).toEqual([]);
  });

  it('gets four attempts, however slow the link is', async () => {
    const world = await contested(700);
    refuse(world, Infinity, 'locked');
    expect((await world.one.take('other', SHARED)).answer.tag).toBe('failed');
    expect(world.one.statements()).toHaveLength(4);
  });

  it('is not repeated if the row that came back has the answer', async () => {
    const { one } = await contested();
    expect((await one.take('other', {}, 'try')).answer).toMatchObject({ tag: 'busy', holder: { owner: 'two:1' } });
    expect(one.statements()).toHaveLength(1);
  });
});

describe('a statement that another transaction blocks', () => {
  it('skips locked rows next, and then gives each of its keys a statement', async () => {
    const { clock, one } = await steered();
    let blocks = 2;
    one.line.meddle = () => (blocks-- > 0 ? BLOCKED : undefined);
    const claims = await clock.until(Promise.all([one.ask('a'), one.ask('b')]));
    await clock.until(Promise.all(claims.map((claim) => one.prolong(claim))));
    const sent = one.statements();
    expect(sent.map((each) => [keysIn(each).join(), each.skipsLocked])).toEqual([
      ['a,b', false],
      ['a,b', true],
      ['a', true],
      ['b', true],
      ['a,b', false],
    ]);
    expect(gaps(sent).slice(0, 2)).toEqual([1, 1 + 4]);
  });

  it('skips locked rows also if a new key has joined it', async () => {
    const { clock, one } = await steered();
    let joining;
    one.line.meddle = () => (joining ? undefined : ((joining = one.ask('new')), BLOCKED));
    await one.take('a');
    expect(one.statements()[1]).toMatchObject({ accesses: { length: 2 }, skipsLocked: true });
    await clock.until(joining);
  });

  it('keeps a key that was blocked twice out of the statement of others', async () => {
    const { clock, one } = await steered();
    let blocks = 2;
    one.line.meddle = () => (blocks-- > 0 ? BLOCKED : undefined);
    clock.setTimer(6, () => void one.ask('new'));
    await one.take('a');
    expect(sizes(one.statements())).toEqual([1, 1, 1, 1]);
  });

  it('fails in the end, as a locked row does', async () => {
    const { one } = await steered();
    one.line.meddle = () => BLOCKED;
    expect((await one.take('k')).answer.why).toMatch(/another transaction has locked/);
  });
});

describe('a statement that fails', () => {
  it('may have taken effect only for the keys that it wrote', async () => {
    const { clock, one } = await steered();
    one.line.meddle = () => NO_ANSWER;
    const [{ answer }, reading] = await clock.until(Promise.all([one.ask('a'), read(one, 'b')]));
    expect([answer, reading]).toEqual([NO_ANSWER, new StoreFailure(NO_ANSWER.why, CAUSE, false)]);
  });

  it('does not fail a command that came after it was sent', async () => {
    const { clock, one } = await steered();
    let later;
    one.line.meddle = () => (later ? undefined : ((later = one.ask('k')), NO_ANSWER));
    expect((await one.take('k')).answer.tag).toBe('failed');
    expect((await clock.until<any>(later)).answer.tag).toBe('granted');
  });

  it('is tried again for a second if it belongs to no claim', async () => {
    const { clock, one } = await steered();
    one.line.meddle = () => NO_ANSWER;
    const startedAt = clock.now();
    await expect(clock.until(one.results.forget('k'))).rejects.toMatchObject({
      code: 'LOCK_UNAVAILABLE',
      key: 'k',
      message: expect.stringContaining(NO_ANSWER.why),
      cause: CAUSE,
    });
    expect(clock.now() - startedAt).toBe(1001);
  });

  it.each([
    ['an eviction that may have run', 1, (store) => store.evict('k'), NO_ANSWER],
    ['an eviction that has not run', 2, (store) => store.evict('k'), new StoreFailure('no line', undefined, false)],
    ['a forget that may have run', 2, (store) => store.results.forget('k'), NO_ANSWER],
    ['a wrong set-up', 1, (store) => store.inspect('k'), new StoreFailure('no table', undefined, false, true)],
  ])('is repeated only if that is safe and can help: %s is sent %d times', async (_, count, call, failure) => {
    const { clock, one } = await steered();
    await one.take('k');
    one.statements();
    one.line.meddle = () => ((one.line.meddle = undefined), failure);
    await clock.until(Promise.allSettled([call(one)]));
    expect(one.statements()).toHaveLength(count);
  });

  it('makes a forget whose answer was lost return false, although the result is gone', async () => {
    const { clock, server, one } = await steered();
    const claim = await one.take('k');
    await clock.until(one.leave(claim, resultFor(claim, 'receipt')));
    one.line.meddle = (batch) => {
      const findings = server.run(batch, 'one:1/nonce');
      return findings.rows[0] === 'written' ? ((one.line.meddle = undefined), NO_ANSWER) : findings;
    };
    expect(await clock.until(one.results.forget('k'))).toBe(false);
    expect((await clock.until(read(one, 'k'))).tag).toBe('none');
  });

  it.each(['nonsense', '{}', '{"fence":"1"}', 'null'])(
    'fails for good if the state in the row is %s',
    async (state) => {
      const { server, one, two } = await steered();
      await two.take('k');
      for (const [id, row] of server.rows) server.rows.set(id, { ...row, state });
      expect((await one.take('k')).answer).toEqual(
        new StoreFailure("the key's row in PostgreSQL was not written by this library", undefined, false, true),
      );
    },
  );
});

describe('an instance that waits', () => {
  async function waiting({ hearsMessages = true, lease = 600_000 } = {}) {
    const world = await steered();
    world.one.line.hearsMessages = hearsMessages;
    const holder = await world.two.take('k', { lease });
    const waiter = await world.one.take('k');
    world.one.statements();
    return { ...world, holder, waiter };
  }

  it('looks at the row every 600 ms, writes it every 3 s, and leaves its waiter asleep', async () => {
    const { clock, one } = await waiting();
    await clock.advance(6700);
    const sent = one.statements();
    expect(gaps(sent)).toEqual(Array(10).fill(600));
    expect(kinds(sent).filter((kind) => kind === 'write')).toHaveLength(2);
    expect(one.notices).toEqual([]);
  });

  it.each([
    [1, 41],
    [20, 60],
    [700, 600],
  ])('polls if it hears no messages: for %d keys, every %d ms', async (count, pause) => {
    const { clock, one, two } = await steered();
    one.line.hearsMessages = false;
    for (const store of [two, one]) await clock.until(times(count, (index) => store.ask(`k${index}`)));
    await clock.advance(100);
    const [{ id }] = one.statements()[0].accesses;
    await clock.advance(pause * 3);
    const looks = one.statements().filter(({ accesses }) => accesses.some((each) => each.id === id));
    expect(new Set(gaps(looks))).toEqual(new Set([pause]));
  });

  it('lets no heartbeats pile up behind a slow statement', async () => {
    const { clock, one } = await waiting();
    one.line.roundTrip = 1500;
    await clock.advance(2200);
    expect(one.statements()).toHaveLength(1);
  });

  it('sends nothing more, and keeps no timer, when its last waiter has left', async () => {
    const { clock, one, waiter } = await waiting({ lease: 300 });
    await clock.until(one.leave(waiter));
    one.statements();
    await clock.advance(600);
    expect([one.statements(), clock.due]).toEqual([[], []]);
  });

  it('looks at the row when it is notified, and wakes the waiter that has an offer', async () => {
    const { clock, one, two, holder, waiter } = await waiting();
    const behind = await one.take('k');
    one.statements();
    await clock.until(two.leave(holder));
    await clock.advance(5);
    expect(kinds(one.statements())).toEqual(['look']);
    expect(one.notices).toContainEqual({ claim: waiter.id, tag: 'wake' });
    expect(one.notices).not.toContainEqual({ claim: behind.id, tag: 'wake' });
    await clock.until(one.askAgain(waiter));
    expect([waiter.answer.tag, kinds(one.statements())]).toEqual(['granted', ['write']]);
  });

  it('wastes no write on a row that it knows to have changed', async () => {
    const { clock, one, two, holder, server } = await waiting();
    await clock.advance(3000 - 1);
    await clock.until(two.prolong(holder));
    await clock.advance(5);
    one.statements();
    one.hear(`wake ${[...server.rows.keys()][0]}`);
    await one.take('k');
    expect(kinds(one.statements())).toEqual(['look', 'write']);
  });

  it('keeps looking until its offer is answered', async () => {
    const { clock, one, two, holder } = await waiting();
    await clock.until(two.leave(holder));
    await clock.advance(5);
    one.statements();
    await clock.advance(1200);
    expect(one.statements()).toHaveLength(2);
  });

  it("does not look at a row because of another instance's offer", async () => {
    const { clock, two, holder } = await waiting();
    await clock.until(two.leave(holder));
    two.statements();
    await clock.advance(1200);
    expect(two.statements()).toEqual([]);
  });

  it('gets the key just as the lease of a dead holder ends, if it is first in the queue', async () => {
    const { clock, one, start, waiter } = await waiting({ lease: 1000 });
    const behind = start('behind');
    await behind.take('k');
    behind.statements();
    await clock.advance(990);
    expect([one.notices, one.statements().length]).toEqual([[], 1]);
    await clock.advance(20);
    expect(one.notices[0]).toMatchObject({ claim: waiter.id, tag: 'granted' });
    expect(behind.statements()).toHaveLength(1);
  });

  it('wakes a waiter that was dropped from the queue while the instance was cut off', async () => {
    const { clock, one, two, holder, waiter } = await waiting();
    one.line.meddle = () => NO_ANSWER;
    await clock.advance(10_100);
    await clock.until(two.prolong(holder));
    one.line.meddle = undefined;
    await clock.advance(1200);
    expect(one.notices).toEqual([{ claim: waiter.id, tag: 'wake' }]);
  });

  it('wakes a waiter whose offer ran out meanwhile', async () => {
    const { clock, one, two, holder, waiter } = await waiting();
    await clock.until(two.leave(holder));
    await clock.advance(5);
    one.notices.length = 0;
    one.line.meddle = () => NO_ANSWER;
    await clock.advance(2100);
    await two.take('k');
    one.line.meddle = undefined;
    await clock.advance(1200);
    expect(one.notices).toEqual([{ claim: waiter.id, tag: 'wake' }]);
  });

  it.each(['queued', 'let in'])('releases a claim that has ended here, and is %s there', async (where) => {
    const { clock, two, holder, waiter } = await waiting();
    waiter.stage = 'ended';
    await clock.until(where === 'queued' ? two.prolong(holder) : two.leave(holder));
    await clock.advance(700);
    expect(await clock.until(two.inspect('k'))).toEqual(
      where === 'queued' ? expect.objectContaining({ waiting: 0 }) : null,
    );
  });

  it('hears of a stored result, and ignores a message about a row that it does not know', async () => {
    const { clock, one, two, holder } = await waiting();
    const stored: string[] = [];
    one.results.listen((key) => stored.push(key));
    await clock.until(
      new Promise((resolve) => two.results.write(holder, resultFor(holder, 'r').payload as never, resolve)),
    );
    for (const text of ['wake unknown', 'stored unknown', 'later unknown']) one.hear(text);
    await clock.advance(5);
    expect([stored, one.notices, one.statements()]).toEqual([['k'], [], []]);
  });

  it('keeps no timer once it has closed, and fails later commands for good', async () => {
    const { clock, one } = await waiting({ lease: 300 });
    await one.close();
    expect(clock.due).toEqual([]);
    expect((await one.take('k')).answer).toEqual(new StoreFailure('the app is closing', undefined, false, true));
    await expect(one.inspect('k')).rejects.toThrow('the app is closing');
    expect(one.statements()).toEqual([]);
  });

  it('sets no timer for a statement that ends after it has closed', async () => {
    const { clock, one, two } = await steered();
    await two.take('k');
    const asking = one.ask('k');
    await one.close();
    await clock.until(asking);
    expect(clock.due).toEqual([]);
  });
});

it("notifies another instance's evicted holder by a message, and its own without one", async () => {
  const { clock, one, two } = await steered();
  const [own, other] = [await one.take('k', SHARED), await two.take('k', SHARED)];
  await clock.until(one.evict('k'));
  expect(one.statements().at(-1)!.accesses[0].write!.messages).toMatchObject([{ instance: 'two:1/nonce' }]);
  expect([one.notices, two.notices]).toEqual(
    [own, other].map(({ id, answer }) => [{ claim: id, tag: 'evicted', fence: answer.fence }]),
  );
});

describe('a grant that was given up, and whose release has failed', () => {
  async function withLeftover() {
    const world = await steered();
    const { clock, server, one } = world;
    one.line.meddle = (batch) => (server.run(batch, 'one:1/nonce'), NO_ANSWER);
    const [leftover, another] = await clock.until(Promise.all([one.ask('k'), one.ask('other')]));
    one.line.meddle = () => NO_ANSWER;
    for (const claim of [leftover, another]) await clock.until(one.leave(claim));
    one.line.meddle = undefined;
    return world;
  }

  it('does not make the key busy for its own instance', async () => {
    const { one, two } = await withLeftover();
    expect((await two.take('k', {}, 'try')).answer.tag).toBe('busy');
    expect((await one.take('k', {}, 'try')).answer.tag).toBe('granted');
  });

  it('is remembered only until its claim has ended', async () => {
    const { clock, one, two } = await steered();
    await two.take('k');
    for (let count = 0; count < 10; count++) await clock.until(one.leave(await one.take('k')));
    expect(one['withdrawn'].size).toBe(1);
  });

  it('is not released for a request that has been given up too', async () => {
    const { clock, one } = await withLeftover();
    const holder = await one.take('held');
    const request = { ...holder, id: 99, key: 'k', manner: 'try' };
    expect((await clock.until(one.askAgain(request))).answer.tag).toBe('busy');
  });

  it('is not mistaken for a hold that did start, whose release may keep the key or store a result', async () => {
    const { clock, one } = await steered();
    const holder = await one.take('k');
    one.line.meddle = () => NO_ANSWER;
    await clock.until(one.leave(holder, { keepFor: 5000 }));
    one.line.meddle = undefined;
    expect((await one.take('k', {}, 'try')).answer.tag).toBe('busy');
  });
});

describe('a row is remembered', () => {
  /** A store that remembers a row names its version. */
  async function remembers({ clock, one }, key: string): Promise<boolean> {
    one.statements();
    await clock.until(one.inspect(key));
    return one.statements()[0].accesses[0].known !== undefined;
  }

  it('while the instance holds its key or waits for it, and no longer', async () => {
    const world = await steered();
    const { clock, one, two } = world;
    await two.take('awaited');
    await two.take('awaited');
    const claims = [await one.take('held'), await one.take('awaited'), await one.take('kept')];
    const remembered = async () => [
      await remembers(world, 'held'),
      await remembers(world, 'awaited'),
      await remembers(world, 'kept'),
    ];
    expect(await remembered()).toEqual([true, true, true]);
    for (const claim of claims) await clock.until(one.leave(claim, { keepFor: claim.key === 'kept' ? 5000 : 0 }));
    expect(await remembered()).toEqual([false, false, false]);
  });

  it('no longer for messages either', async () => {
    const { clock, server, one } = await steered();
    await clock.until(one.leave(await one.take('k')));
    one.statements();
    one.hear(`wake ${[...server.rows.keys()][0]}`);
    await clock.advance(5);
    expect(one.statements()).toEqual([]);
  });

  it('for as long as the instance waits, though all that it knows of the row has expired', async () => {
    const world = await steered();
    const { clock, one, two } = world;
    await two.take('k', { lease: 1000 });
    await one.take('k');
    one.line.meddle = () => NO_ANSWER;
    await clock.advance(11_000);
    await clock.until(times(101, (index) => one.ask(`k${index}`)));
    one.line.meddle = undefined;
    expect(await remembers(world, 'k')).toBe(true);
  });

  it('for a caller that passes a contended key on, and asks for it again at once', async () => {
    const { clock, one, two } = await steered();
    const holder = await one.take('k');
    for (let count = 0; count < 2; count++) await two.take('k');
    await clock.until(one.inspect('k'));
    one.statements();
    await clock.until(one.leave(holder).then(() => one.ask('k')));
    expect(kinds(one.statements())).toEqual(['write', 'write']);
  });

  it('until a hundred other keys have come, if its holder was never released', async () => {
    const world = await steered();
    const { clock, one } = world;
    await one.take('lost', { lease: 1000 });
    await one.take('held');
    await clock.advance(1001);
    await one.take('few');
    expect(await remembers(world, 'lost')).toBe(true);
    await clock.until(times(100, (index) => one.ask(`k${index}`)));
    expect([await remembers(world, 'lost'), await remembers(world, 'held')]).toEqual([false, true]);
    expect(await remembers(world, 'k0')).toBe(true);
  });
});
