import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { ManualClock } from '../../../../test/support/manual-clock.js';
import { Alarm, Scheduler } from './scheduler.js';

class Bell {
  readonly alarm = new Alarm(this);
  rang: number[] = [];

  onAlarm(now: number) {
    this.rang.push(now);
  }
}

function setUp() {
  const clock = new ManualClock();
  return { clock, scheduler: new Scheduler(clock) };
}

describe('the scheduler', () => {
  it('rings each alarm once, at the time that it was last set to, unless it was cleared', () => {
    const change = fc.tuple(fc.nat(15), fc.option(fc.nat(3000)));
    const property = fc.property(fc.array(change, { maxLength: 80 }), (changes) => {
      const { clock, scheduler } = setUp();
      const bells = Array.from({ length: 16 }, () => new Bell());
      const expected = bells.map((): number[] => []);
      for (const [index, at] of changes) {
        if (at === null) scheduler.clear(bells[index].alarm);
        else scheduler.set(bells[index].alarm, at);
        expected[index] = at === null ? [] : [at];
      }
      clock.advanceSync(10_000);
      expect(bells.map(({ rang }) => rang)).toEqual(expected);
      expect(clock.due).toEqual([]);
    });
    fc.assert(property, { seed: 1, numRuns: 200 });
  });

  it('keeps the process alive only while somebody waits for an alarm, even one that never rings', () => {
    const { clock, scheduler } = setUp();
    const [awaited, background] = [new Bell().alarm, new Bell().alarm];
    scheduler.set(background, 5000, false);
    expect([clock.timers.size, clock.keepsProcessAlive]).toEqual([1, false]);
    scheduler.set(awaited, Infinity);
    clock.advanceSync(2000);
    expect(clock.keepsProcessAlive).toBe(true);
    scheduler.clear(awaited);
    expect([clock.timers.size, clock.keepsProcessAlive]).toEqual([1, false]);
  });

  it('leaves its timer alone for an alarm that is not the soonest, and sleeps for 300 ms at most', () => {
    const { clock, scheduler } = setUp();
    const [first, later, sooner] = [new Bell().alarm, new Bell().alarm, new Bell().alarm];
    scheduler.set(first, 5000);
    const [timer] = clock.timers;
    scheduler.set(later, 300);
    scheduler.clear(later);
    expect([clock.due, clock.timers.has(timer)]).toEqual([[300], true]);
    scheduler.set(sooner, 299);
    expect(clock.due).toEqual([299]);
  });

  it('sets one timer for all the alarms that are set while others ring, even if one of those throws', () => {
    const { clock, scheduler } = setUp();
    const { alarm, rang } = new Bell();
    let timersWhileRinging: number[] | undefined;
    const failing = new Alarm({
      onAlarm() {
        scheduler.set(alarm, 20);
        timersWhileRinging = clock.due;
        throw new Error('a subscriber');
      },
    });
    scheduler.set(failing, 10);
    expect(() => clock.advanceSync(10)).toThrow('a subscriber');
    clock.advanceSync(100);
    expect([timersWhileRinging, rang]).toEqual([[], [20]]);
  });
});
