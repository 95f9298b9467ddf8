import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { Alarm, Scheduler } from './scheduler.js';

class Bell {
  readonly alarm = new Alarm(this);
  rang: number[] = [];

  onAlarm(now: number) {
    this.rang.push(now);
  }
}

/** A clock that jumps from one timer to the next. */
function steppedTime() {
  const time = { now: 0, timer: undefined as any };
  const scheduler = new Scheduler({
    now: () => time.now,
    setTimer(ms, ring) {
      const timer = (time.timer = { at: time.now + ms, ring, isNeeded: false });
      return { cancel: () => (time.timer = undefined), keepAlive: (needed) => (timer.isNeeded = needed) };
    },
    defer: () => {},
    afterInput: () => {},
    random: () => 0,
  });
  const runUntil = (end) => {
    while (time.timer?.at <= end) {
      time.now = time.timer.at;
      time.timer.ring();
    }
  };
  return { time, scheduler, runUntil };
}

describe('the scheduler', () => {
  it('rings each alarm once, at the time that it was last set to, unless it was cleared', () => {
    const change = fc.tuple(fc.nat(15), fc.option(fc.nat(3000)));
    const property = fc.property(fc.array(change, { maxLength: 80 }), (changes) => {
      const { time, scheduler, runUntil } = steppedTime();
      const bells = Array.from({ length: 16 }, () => new Bell());
      const expected = bells.map((): number[] => []);
      for (const [index, at] of changes) {
        if (at === null) scheduler.clear(bells[index].alarm);
        else scheduler.set(bells[index].alarm, at);
        expected[index] = at === null ? [] : [at];
      }
      runUntil(10_000);
      expect(bells.map(({ rang }) => rang)).toEqual(expected);
      expect(time.timer).toBeUndefined();
    });
    fc.assert(property, { seed: 1, numRuns: 200 });
  });

  it('keeps the process alive only while somebody waits for an alarm, even one that never rings', () => {
    const { time, scheduler, runUntil } = steppedTime();
    const [awaited, background] = [new Bell().alarm, new Bell().alarm];
    scheduler.set(background, 5000, false);
    expect(time.timer.isNeeded).toBe(false);
    scheduler.set(awaited, Infinity);
    runUntil(2000);
    expect(time.timer.isNeeded).toBe(true);
    scheduler.clear(awaited);
    expect(time.timer.isNeeded).toBe(false);
  });

  it('leaves its timer alone for an alarm that is not the soonest, and sleeps for 300 ms at most', () => {
    const { time, scheduler } = steppedTime();
    const [first, later, sooner] = [new Bell().alarm, new Bell().alarm, new Bell().alarm];
    scheduler.set(first, 5000);
    const { timer } = time;
    scheduler.set(later, 300);
    scheduler.clear(later);
    expect([timer.at, time.timer === timer]).toEqual([300, true]);
    scheduler.set(sooner, 299);
    expect(time.timer.at).toBe(299);
  });

  it('sets one timer for all the alarms that are set while others ring, even if one of those throws', () => {
    const { time, scheduler, runUntil } = steppedTime();
    const [{ alarm, rang }, timersSeen] = [new Bell(), new Set()];
    const failing = new Alarm({
      onAlarm() {
        scheduler.set(alarm, 20);
        timersSeen.add(time.timer);
        throw new Error('a subscriber');
      },
    });
    scheduler.set(failing, 10);
    timersSeen.add(time.timer);
    expect(() => runUntil(10)).toThrow('a subscriber');
    runUntil(100);
    expect([timersSeen.size, rang]).toEqual([1, [20]]);
  });
});
