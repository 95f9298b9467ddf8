import { expect, it } from '@jest/globals';
import { setRealTimer } from './real-timers.js';

const activeTimers = () => process.getActiveResourcesInfo().filter((kind) => kind === 'Timeout').length;

// The way around fake timers costs a socket for each timer, and a port for each one that keeps the process alive.
it("uses Node's own timers where none are faked, and keeps the process alive only while asked to", () => {
  const before = activeTimers();
  const timer = setRealTimer(60_000, () => {});
  const steps = [
    () => {},
    () => timer.keepAlive(true),
    () => timer.keepAlive(false),
    () => timer.keepAlive(true),
    () => timer.cancel(),
  ];
  expect(steps.map((step) => (step(), activeTimers() - before))).toEqual([0, 1, 0, 1, 0]);
});
