// A scheduled job whose commands fail or come late, and what a job and a rate never send.
import { describe, expect, it } from '@jest/globals';
import { keyIn } from '../../../libs/redis-lock/src/keys/key-spaces.js';
import { messagesOn } from '../../library/messages.js';
import { advance, ending, FAILS, follow, type Instance, nothing, now, REFUSED, replyAfter } from './stage.js';
import { forEver, runAfter, SILENT, start, wipe } from './stage.js';

const RECORDS = keyIn('window', 'job');
const tick = ({ locks }: Instance, options = {}) =>
  locks.onOneInstance('job', () => 'ran', { window: '10s', ...options });
const recordsIn = ({ store }: Instance) => new Promise<any>((resolve) => store.readHolders(RECORDS, resolve));

describe('a call of a job', () => {
  it('that finds a record skips after one reading, and never holds the key', async () => {
    const late = start();
    await ending(tick(start()));
    expect([await ending(tick(late)), late.store.takeVerbs()]).toEqual([{ at: 0, value: undefined }, ['inspect']]);
  });

  it('skips if another has run while it asked for the key, and leaves no record of its own', async () => {
    const [slow, prompt] = [start(), start()];
    slow.store.on('acquire', runAfter(100), { key: 'job' });
    const call = follow(tick(slow));
    await ending(tick(prompt));
    wipe('job');
    await advance(100);
    expect([call, slow.store.timesOf('acquire', RECORDS)]).toEqual([{ at: 100, value: undefined }, []]);
  });

  it('skips after a run whose process has died, until the window is over', async () => {
    const [dead, other] = [start(), start()];
    for (const verb of ['renew', 'release']) dead.store.on(verb, SILENT, { key: 'job' });
    follow(dead.locks.onOneInstance('job', forEver, { window: '10s', lease: 1000 }));
    await advance(9000);
    expect(await ending(tick(other))).toEqual({ at: 9000, value: undefined });
    await advance(1000);
    expect((await ending(tick(other))).value).toBe('ran');
  });

  it('goes by the latest of several records', async () => {
    await ending(tick(start()));
    await advance(10_000);
    expect((await ending(tick(start()))).value).toBe('ran');
    wipe('job');
    await advance(5000);
    expect(await ending(tick(start()))).toEqual({ at: 15_000, value: undefined });
  });

  it.each([
    [9999, undefined],
    [10_000, 'ran'],
  ])('at %i ms gives %p after a call that was made at 0 ms and ran 2 s late', async (at, value) => {
    const slow = start();
    slow.store.on('inspect', replyAfter(2000), { times: 1 });
    expect(await ending(tick(slow))).toEqual({ at: 2000, value: 'ran' });
    await advance(0);
    wipe('job');
    await advance(at - now());
    expect(await ending(tick(start()))).toEqual({ at, value });
    await advance(21_999 - now());
    expect(await recordsIn(slow)).toContainEqual(expect.objectContaining({ label: '2000', expiresIn: 1 }));
  });

  it.each([
    ['runs if the next is clear', 10_000, replyAfter(100), 1, { at: 10_100, value: 'ran' }, 3],
    ['skips if the next is clear', 9950, runAfter(100), 1, { at: 10_050, value: undefined }, 2],
    ['skips after three such readings', 10_000, replyAfter(100), 9, { at: 10_300, value: undefined }, 3],
  ])('whose slow reading leaves open whether the window is used %s', async (_, at, fault, times, end, readings) => {
    const second = start();
    await ending(tick(start()));
    await advance(at);
    second.store.on('inspect', fault, { times });
    expect([await ending(tick(second)), second.store.timesOf('inspect').length]).toEqual([end, readings]);
  });

  it.each(['inspect', 'acquire'])('tries a failed %s of the records again, and runs', async (verb) => {
    const instance = start();
    instance.store.on(verb, FAILS, { times: 2, key: RECORDS });
    expect((await ending(tick(instance))).value).toBe('ran');
  });

  it.each(['inspect', 'acquire'])(
    'fails at once if its %s of the records is refused, and another runs',
    async (verb) => {
      const refused = start();
      refused.store.on(verb, REFUSED, { key: RECORDS });
      expect(await ending(tick(refused))).toMatchObject({ at: 0, error: { code: 'LOCK_UNAVAILABLE', key: 'job' } });
      expect((await ending(tick(start()))).value).toBe('ran');
    },
  );

  it.each([
    ['is answered after its wait', replyAfter(7000)],
    ['fails throughout its wait', FAILS],
  ])('whose record %s withdraws it, so that another call of the window runs', async (_name, fault) => {
    const slow = start();
    slow.store.on('acquire', fault, { key: RECORDS });
    expect((await ending(tick(slow))).error.code).toBe('LOCK_UNAVAILABLE');
    slow.store.heal();
    await advance(9000 - now());
    expect([await recordsIn(slow), slow.store.timesOf('acquire', RECORDS).filter((at) => at > 6000)]).toEqual([[], []]);
    expect((await ending(tick(start()))).value).toBe('ran');
  });

  it.each([0, 1, 2, 3, 4, 6])('withdraws a record that is granted %i microtasks before its wait ends', async (lead) => {
    const slow = start();
    let grant: (() => void) | undefined;
    slow.store.on('acquire', (run, answered) => run((...reply) => (grant = () => answered(...reply))), {
      key: RECORDS,
    });
    // The stage lets promises settle between two timers, so the reply comes from inside the timer that ends the wait.
    const { env } = slow.locker;
    const setTimer = env.setTimer.bind(env);
    async function grantAndRing(ring: () => void) {
      grant?.();
      grant = undefined;
      for (let count = 0; count < lead; count++) await Promise.resolve();
      ring();
    }
    env.setTimer = (ms, ring) => setTimer(ms, () => (now() === 5900 ? void grantAndRing(ring) : ring()));
    const { at, value } = await ending(tick(slow));
    await advance(1000);
    // Whichever wins the race, the window has exactly one run.
    const values = [value, (await ending(tick(start()))).value];
    expect([at, values.filter(Boolean)]).toEqual([5900, ['ran']]);
  });

  describe('that loses the key while its record is on the way', () => {
    async function losing(isWantedByAnother: boolean) {
      const [slow, other] = [start(), start()];
      slow.store.on('acquire', replyAfter(1000), { key: RECORDS });
      const call = follow(tick(slow));
      await advance(100);
      if (isWantedByAnother) void other.locks.acquire('job');
      await advance(0);
      await other.locks.forceRelease('job');
      return { slow, call };
    }

    it('takes the key again, and runs on that one record', async () => {
      const { slow, call } = await losing(false);
      await advance(2000);
      expect([call, slow.store.timesOf('acquire', RECORDS)]).toEqual([{ at: 1000, value: 'ran' }, [0]]);
    });

    it('withdraws the record if somebody else has the key by then', async () => {
      const { slow, call } = await losing(true);
      await advance(2000);
      expect([call, await recordsIn(slow)]).toEqual([{ at: expect.any(Number), value: undefined }, []]);
    });
  });

  it('that meets the run before skips, even if it cannot leave a record of that', async () => {
    const [instance, events] = [start(), messagesOn('schedule')];
    await start().locks.acquire('job');
    await advance(10_000);
    instance.store.on('acquire', FAILS, { key: RECORDS });
    expect(await ending(tick(instance))).toEqual({ at: expect.any(Number), value: undefined });
    expect(events.map(({ outcome }) => outcome)).toEqual(['overlap']);
  });

  it('that meets the run before leaves a record which is not renewed', async () => {
    const instance = start();
    await start().locks.acquire('job');
    await advance(10_000);
    await ending(tick(instance));
    expect(await recordsIn(instance)).toHaveLength(1);
    await advance(22_000);
    expect(await recordsIn(instance)).toEqual([]);
  });

  it('skips if the holder of its key is not known', async () => {
    const instance = start();
    instance.store.on('acquire', (run, answered) => run((reply, at) => answered({ ...reply, holder: undefined }, at)));
    await start().locks.acquire('job');
    expect(await ending(tick(instance))).toEqual({ at: 0, value: undefined });
  });
});

it('a long wait for a rate, inside a lock, is not searched for deadlocks', async () => {
  const { locks, store } = start();
  const take = () => locks.rateLimit('vendor', { limit: 1, per: '5s' });
  const { at } = await ending(locks.withLock('k', () => take().then(take).then(nothing)));
  expect([at, store.timesOf('inspect')]).toEqual([5052, []]);
});
