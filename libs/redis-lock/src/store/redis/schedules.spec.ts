// The small parts of the store that only decide when something is done.
import { describe, expect, it, jest } from '@jest/globals';
import { ManualClock } from '../../../../../test/support/manual-clock.js';
import { replyError } from '../../../../../test/support/reply-error.js';
import { Discovery } from './discovery.js';
import { NoCredentials } from './failures.js';
import { loginBy } from './ioredis/credentials.js';
import { Subscription } from './subscription.js';
import type { Transport } from './transport.js';
import { atMost, Changes, stayAlive } from './waiting.js';

const never = () => new Promise<never>(() => {});

describe("the discovery of a Cluster's masters", () => {
  function setUp(clustered = true) {
    const clock = new ManualClock();
    const refreshes: ((error?: Error) => void)[] = [];
    const transport = { clustered, refresh: () => new Promise((resolve) => refreshes.push(resolve)) };
    return { clock, refreshes, discovery: new Discovery(transport as unknown as Transport, clock) };
  }

  it('runs once for all the trouble of 100 ms, and once at a time', async () => {
    const { clock, refreshes, discovery } = setUp();
    for (const ms of [50, 49]) {
      discovery.refreshSoon();
      clock.advanceSync(ms);
    }
    expect(refreshes).toHaveLength(0);
    clock.advanceSync(1);
    void discovery.refresh();
    expect(refreshes).toHaveLength(1);

    refreshes[0]();
    await clock.advanceSyncAndSettle();
    expect(clock.timers.size).toBe(0);
    discovery.refreshSoon();
    clock.advanceSync(100);
    expect(refreshes).toHaveLength(2);
  });

  it('is quiet after 500 ms without an outcome, and an outage after 750 ms of running time', async () => {
    const { clock, refreshes, discovery } = setUp();
    const after = (ms: number) => (clock.advanceSync(ms), [discovery.isQuiet, discovery.whyNoMaster?.message]);
    void discovery.refresh();
    clock.block(60_000);

    expect([249, 1, 249, 1].map(after)).toEqual([
      [false, undefined],
      [true, undefined],
      [true, undefined],
      [true, 'Redis did not answer in time'],
    ]);
    refreshes[0]();
    await clock.advanceSyncAndSettle();
    expect(after(1000)).toEqual([false, undefined]);
  });

  it.each([
    [new Error('No node answered'), 'No node answered'],
    [undefined, 'No master of the Redis Cluster has the slot'],
  ])('that ends in %s explains a missing master for a second', async (outcome, why) => {
    const { clock, refreshes, discovery } = setUp();
    clock.advanceSync(5000);
    const refreshed = discovery.refresh();
    refreshes[0](outcome);
    await refreshed;

    expect([999, 1].map((ms) => (clock.advanceSync(ms), discovery.whyNoMaster?.message))).toEqual([why, undefined]);
  });

  it('leaves no timer when it is stopped', () => {
    const { clock, discovery } = setUp();
    void discovery.refresh();
    discovery.refreshSoon();
    discovery.stop();
    expect(clock.timers.size).toBe(0);
  });

  it.each(['for one server', 'once it is stopped'])('does nothing %s', (kind) => {
    const { clock, refreshes, discovery } = setUp(kind !== 'for one server');
    if (kind !== 'for one server') discovery.stop();
    void discovery.refresh();
    discovery.refreshSoon();
    expect([refreshes, clock.timers.size]).toEqual([[], 0]);
  });
});

describe('the subscription', () => {
  function setUp() {
    const [clock, checkSubscription, warnings] = [new ManualClock(), jest.fn(), [] as string[]];
    const transport = { checkSubscription } as unknown as Transport;
    const subscription = new Subscription('wake:me', transport, clock, (text) => warnings.push(text));
    const state = () => [subscription.wasTried, subscription.hearsMessages];
    return { clock, checkSubscription, warnings, subscription, state };
  }

  it('is counted on only while it is up', () => {
    const { subscription, state, warnings } = setUp();
    expect(state()).toEqual([false, false]);
    subscription.noteBegun();
    expect(state()).toEqual([true, true]);
    subscription.noteEnded();
    expect([state(), warnings]).toEqual([[true, false], []]);
  });

  it('is tested once a second while messages are expected, and not while it is down', async () => {
    const { clock, subscription, checkSubscription } = setUp();
    const checksAfter = async (ms: number) => {
      clock.advanceSync(ms);
      subscription.expectMessages();
      await clock.advanceSyncAndSettle();
      return checkSubscription.mock.calls.length;
    };
    expect(await checksAfter(0)).toBe(0);
    subscription.noteBegun();
    expect([await checksAfter(0), await checksAfter(999), await checksAfter(1)]).toEqual([1, 1, 2]);
  });

  it.each([
    [replyError('NOPERM no channels'), 'Redis refused to'],
    [replyError('ERR unknown command'), 'Redis refused to'],
    [new Error('Closed'), 'Redis keeps closing the connection that tries to'],
    [replyError('OOM command not allowed'), undefined],
  ])('that ends in %s gets the warning: %s', (refusal, start) => {
    const { subscription, state, warnings } = setUp();
    subscription.noteRefused(refusal);

    expect(state()).toEqual([true, false]);
    expect(warnings).toEqual(
      start ? [`${start} subscribe to wake:me, so waiters poll instead. ${refusal.message}`] : [],
    );
  });

  it.each(['before', 'after'])('is of no use if scripts cannot publish, which is found %s it begins', (when) => {
    const { subscription, state, warnings } = setUp();
    if (when === 'after') subscription.noteBegun();
    subscription.notePublishing('ERR denied');
    if (when === 'before') subscription.noteBegun();

    expect(state()).toEqual([true, false]);
    expect(warnings).toEqual(['Redis does not let scripts PUBLISH, so waiters poll instead. ERR denied']);
  });
});

describe('the "credentials" function', () => {
  const MALFORMED = 'failed: It must give { password } or { username, password }, as strings';

  it.each([
    [{ password: 'p' }, { password: 'p' }],
    [{ password: 'p', username: '' }, { password: 'p' }],
    [
      { password: 'p', username: 'u', host: 'elsewhere' },
      { password: 'p', username: 'u' },
    ],
  ])('that gives %j logs in with %j, and leaves no timer', async (given, used) => {
    const clock = new ManualClock();
    expect(await loginBy(() => given, clock)()).toStrictEqual(used);
    await clock.advanceSyncAndSettle();
    expect(clock.timers.size).toBe(0);
  });

  it.each<[string, () => any, string]>([
    ['gives nothing', () => undefined, MALFORMED],
    ['gives an empty password', () => ({ password: '' }), MALFORMED],
    ['gives a number for a user', () => ({ password: 'p', username: 7 }), MALFORMED],
    ['rejects with an error', () => Promise.reject(new Error('Sealed')), 'failed: Sealed'],
    ['rejects with nothing', () => Promise.reject(undefined), 'failed: undefined'],
  ])('that %s is named in the error', async (_, credentials, how) => {
    const error = await loginBy(credentials, new ManualClock())().catch((thrown) => thrown);
    expect([error instanceof NoCredentials, error.message]).toEqual([true, `The "credentials" function ${how}`]);
  });

  it('gets two seconds, and twice as long after each timeout, however many connections were waiting', async () => {
    const clock = new ManualClock();
    const login = loginBy(never, clock);

    for (const ms of [2000, 4000, 8000, 16_000, 32_000, 32_000]) {
      const logins = Promise.allSettled([login(), login()]);
      clock.advanceSync(ms);
      const timedOut = { reason: { message: `The "credentials" function did not answer within ${ms} ms` } };
      expect(await logins).toMatchObject([timedOut, timedOut]);
    }
  });
});

describe('a wait for Redis keeps the process alive, and leaves no timer', () => {
  it.each<[string, () => Promise<unknown>, number, boolean]>([
    ['resolves', () => Promise.resolve(), 0, true],
    ['rejects', () => Promise.reject(new Error('No')), 0, true],
    ['takes too long', never, 100, false],
  ])('if what it waits for %s', async (_, start, ms, isInTime) => {
    const clock = new ManualClock();
    const waited = atMost(clock, 100, start());
    expect(clock.keepsProcessAlive).toBe(true);
    clock.advanceSync(ms);
    expect([await waited, clock.timers.size]).toEqual([isInTime, 0]);
  });

  it('until it is let go', () => {
    const clock = new ManualClock();
    const letGo = stayAlive(clock);
    clock.advanceSync(60_000);
    expect(clock.keepsProcessAlive).toBe(true);
    letGo();
    expect(clock.timers.size).toBe(0);
  });

  it('until a change makes its condition true, which is not tested again afterwards', async () => {
    const clock = new ManualClock();
    const changes = new Changes(clock);
    await changes.until(100, () => true);
    let tests = 0;
    const waited = changes.until(100, () => ++tests === 3);

    changes.report();
    await clock.advanceSyncAndSettle();
    expect(clock.keepsProcessAlive).toBe(true);
    changes.report();
    await waited;
    changes.report();
    expect([tests, clock.timers.size]).toEqual([3, 0]);
  });
});
