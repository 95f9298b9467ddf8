import { describe, expect, it } from '@jest/globals';
import { ManualClock } from '../../../../../../test/support/manual-clock.js';
import { type Awaited, Liveness } from './liveness.js';

const SILENCE = 'Redis did not answer in time';
const REFUSED = new Error('ECONNREFUSED');

/** A connection that is up, and at time 50 has seen that it waits for `awaited`. */
function setUp(awaited: Awaited = 'answer') {
  const clock = new ManualClock();
  const [pings, resets]: [string[], number[]] = [[], []];
  const connection = {
    awaited,
    isUp: true,
    bytesRead: 0,
    uploadTime: 0,
    ping: (occasion: string) => pings.push(occasion),
    reset: () => resets.push(clock.now()),
  };
  const liveness = new Liveness(connection, clock);
  clock.advanceSync(50);
  const verdict = () => (liveness.outage ? liveness.outage.message : liveness.isQuiet ? 'quiet' : 'well');
  const verdictAfter = (ms: number) => (clock.advanceSync(ms), verdict());
  return { clock, connection, liveness, pings, resets, verdict, verdictAfter };
}

describe('a server that owes an answer', () => {
  it('is quiet after 500 ms, has an outage after 750 ms, and gets a new connection after a second', () => {
    const { verdictAfter, resets, liveness } = setUp();

    expect([499, 1, 249, 1, 250].map(verdictAfter)).toEqual(['well', 'quiet', 'quiet', SILENCE, SILENCE]);
    expect([resets, liveness.isQuiet]).toEqual([[1050], true]);
  });

  it('gets the time that a large request needs on top', () => {
    const { verdictAfter, connection, resets } = setUp();
    connection.uploadTime = 2000;

    expect([2499, 1, 250, 250].map(verdictAfter)).toEqual(['well', 'quiet', SILENCE, SILENCE]);
    expect(resets).toEqual([3050]);
  });

  it('is well as soon as a byte arrives, and its silence starts again', () => {
    const { verdictAfter, connection, liveness } = setUp();
    verdictAfter(800);

    connection.bytesRead++;

    expect(liveness.isQuiet).toBe(false);
    expect([50, 499, 1].map(verdictAfter)).toEqual(['well', 'well', 'quiet']);
  });

  it("still has its outage after the bytes of a handshake, which may be a proxy's", () => {
    const { verdictAfter, connection } = setUp();
    verdictAfter(800);

    Object.assign(connection, { isUp: false, bytesRead: 5 });

    expect(verdictAfter(50)).toBe(SILENCE);
  });

  it('has no outage once it has answered, and the next request gets its full time', () => {
    const { verdictAfter, liveness } = setUp();
    verdictAfter(800);

    liveness.noteAnswer();

    expect(liveness.outage).toBeUndefined();
    expect([549, 1].map(verdictAfter)).toEqual(['well', 'quiet']);
  });

  it('gets five seconds once five new connections have not helped, until it answers quickly again', () => {
    const { clock, resets, liveness } = setUp();
    clock.advanceSync(10_750);
    expect(resets.splice(0)).toEqual([1050, 2050, 3050, 4050, 5050, 10_050]);

    liveness.noteAnswer();
    clock.advanceSync(5050 + 700);
    liveness.noteAnswer();
    clock.advanceSync(1050);
    expect(resets).toEqual([15_850, 17_600]);
  });

  it('is blamed for only a part of the time in which the event loop was blocked', () => {
    const { clock, verdictAfter } = setUp();
    clock.block(1000);

    expect([0, 249, 1].map(verdictAfter)).toEqual(['well', 'well', 'quiet']);
  });
});

describe('an attempt to connect', () => {
  it.each<[Awaited, number[]]>([
    ['socket', [2050, 4050, 6050, 8050, 10_050]],
    ['address', []],
  ])('that waits for its %s is given up at %j, and otherwise left to ioredis', (awaited, times) => {
    const { verdictAfter, resets } = setUp(awaited);
    expect([verdictAfter(20_000), resets]).toEqual([SILENCE, times]);
  });

  it.each(['noteAttempt', 'noteStep'] as const)('gets its full time after %s', (event) => {
    const { clock, liveness, resets, verdict } = setUp();
    clock.advanceSync(700);

    liveness[event]();

    expect(verdict()).toBe('well');
    clock.advanceSync(1050);
    expect(resets).toEqual([1800]);
  });

  it('that fails is an outage, but no silence', () => {
    const { liveness } = setUp('nothing');
    liveness.noteFailedAttempt(REFUSED);
    expect([liveness.outage, liveness.isQuiet]).toEqual([REFUSED, false]);
  });
});

describe('an idle connection', () => {
  it('is well, and is tested ten seconds after its last answer', () => {
    const { verdictAfter, liveness, pings } = setUp('nothing');
    verdictAfter(1000);
    liveness.noteAnswer();

    expect([verdictAfter(9999), pings]).toEqual(['well', []]);
    expect([verdictAfter(1), pings]).toEqual(['well', ['idle']]);
  });

  it.each(['noteRequest', 'noteAttempt'] as const)('is looked at rarely, and often from %s on', (event) => {
    const { clock, connection, liveness, verdictAfter } = setUp('nothing');
    const nextLooks = () => clock.due;
    expect(nextLooks()).toEqual([250]);

    connection.awaited = 'answer';
    liveness[event]();
    clock.advanceSync(20);
    liveness.noteRequest();

    expect(nextLooks()).toEqual([30]);
    expect([529, 1].map(verdictAfter)).toEqual(['well', 'quiet']);
  });

  it('forgets the silence before it', () => {
    const { connection, verdictAfter } = setUp();
    verdictAfter(600);
    connection.awaited = 'nothing';
    expect(verdictAfter(50)).toBe('well');
  });

  it('that is closed keeps no timer, even if a look was on its way', () => {
    const { clock, liveness } = setUp('nothing');
    const looks: (() => void)[] = [];
    clock.afterInput = (look) => void looks.push(look);
    clock.advanceSync(250);
    liveness.noteRequest();

    liveness.stop();
    looks[0]();
    liveness.noteRequest();

    expect(clock.timers.size).toBe(0);
  });
});

describe('after a pause of this process', () => {
  function afterPause() {
    const all = setUp();
    all.clock.advanceSync(800);
    all.clock.block(1001);
    return all;
  }

  it('an earlier outage does not count, even before any timer has run', () => {
    const { verdict, verdictAfter, pings } = afterPause();
    expect([verdict(), verdictAfter(0), pings]).toEqual(['well', 'well', ['doubt']]);
  });

  it('but it does after a second or less', () => {
    const { clock, verdict, verdictAfter, pings } = setUp();
    clock.advanceSync(750);
    clock.block(1000);
    expect([verdict(), verdictAfter(0), pings]).toEqual([SILENCE, SILENCE, []]);
  });

  it('the old connection is replaced after 350 ms, and only the new one can show an outage', () => {
    const { clock, liveness, connection, resets, verdict, verdictAfter } = afterPause();
    connection.bytesRead++;
    clock.advanceSync(350);
    liveness.noteFailedAttempt(REFUSED);
    expect([resets, verdict()]).toEqual([[2201], 'well']);

    liveness.noteAttempt();
    expect(verdictAfter(800)).toBe(SILENCE);
  });

  it('a connection that cannot be replaced is neither quiet nor out', () => {
    const { connection, verdictAfter } = afterPause();
    connection.awaited = 'address';
    expect(verdictAfter(3000)).toBe('well');
  });

  it('the old connection is trusted again once it receives something', () => {
    const { clock, connection, resets, verdictAfter } = afterPause();
    clock.advanceSync(0);
    connection.bytesRead++;

    expect([verdictAfter(800), resets]).toEqual([SILENCE, []]);
  });
});
