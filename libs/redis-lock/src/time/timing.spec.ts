// How the timeouts of `timing.ts` must relate. If one of these fails, a change to a number has broken a promise.
import { describe, expect, it } from '@jest/globals';
import * as ms from './timing.js';

describe('a call whose wait is over', () => {
  it('ends within the promised overrun', () => {
    expect(ms.OVERTIME_MS).toBeLessThan(ms.PROMISED_OVERRUN_MS);
    expect(ms.TRY_ALL_MS).toBeLessThan(ms.OVERTIME_MS);
  });

  it('has a step of overtime left for a last try after it has waited for a rival', () => {
    expect(ms.RIVAL_WAIT_MS + ms.OVERTIME_SLICE_MS).toBeLessThanOrEqual(ms.OVERTIME_MS);
  });

  it('waits for a rival for as long as that one may still give a key back', () => {
    expect(ms.RIVAL_WAIT_MS).toBeGreaterThan(ms.TENTATIVE_HOLD_MS);
  });

  it('can send a failed request again during its overtime', () => {
    expect(ms.FIRST_RETRY_MS).toBeLessThan(ms.LONGEST_RETRY_MS);
    expect(2 * ms.LONGEST_RETRY_MS).toBeLessThan(ms.OVERTIME_MS);
  });

  it('finds a silent server quiet by the end of its overtime, though the first and last look may come late', () => {
    expect(ms.QUIET_MS + 2 * ms.BUSY_LOOK_MS).toBeLessThan(ms.OVERTIME_MS);
  });

  it('has time for a new connection if the old one was dropped during a pause', () => {
    const replacedAt = ms.RECONNECT_AFTER_PAUSE_MS + 2 * ms.BUSY_LOOK_MS;
    expect(replacedAt + ms.OVERTIME_SLICE_MS).toBeLessThan(ms.OVERTIME_MS);
  });
});

describe('a caller whose work is done', () => {
  it('waits long enough for the WAIT that is under way, and then for its own', () => {
    expect(2 * ms.REPLICA_TIMEOUT_MS).toBeLessThan(ms.RELEASE_PATIENCE_MS);
  });

  it('waits long enough, in detach, for a silent connection to be replaced and the request to go again', () => {
    expect(ms.RECONNECT_AFTER_MS + ms.LONGEST_RETRY_MS + ms.REPLICA_TIMEOUT_MS).toBeLessThan(ms.DETACH_PATIENCE_MS);
  });

  it('has its release repeated several times while a stray request may still arrive', () => {
    expect(3 * ms.STRAY_RELEASE_PAUSE_MS).toBeLessThan(ms.STRAY_REQUEST_MS);
  });

  it('has its release given up only after it has stopped waiting, and once no stray request can arrive', () => {
    expect(Math.max(ms.DETACH_PATIENCE_MS, ms.STRAY_REQUEST_MS)).toBeLessThanOrEqual(ms.RELEASE_RETRY_MS);
  });
});

describe('silence', () => {
  it('makes a server quiet first, then an outage, and only then costs the connection', () => {
    expect(ms.QUIET_MS).toBeLessThan(ms.SILENCE_MS);
    expect(ms.SILENCE_MS + ms.BUSY_LOOK_MS).toBeLessThan(ms.RECONNECT_AFTER_MS);
  });

  it('is noticed in the promised time by a call that sends nothing', () => {
    const untilProbe = ms.ROUNDS_PER_PROBE * ms.WATCH_ROUND_MS;
    const untilVerdict = ms.BUSY_LOOK_MS + ms.SILENCE_MS;
    expect(untilProbe + untilVerdict + ms.WATCH_ROUND_MS).toBeLessThan(ms.PROMISED_NOTICE_MS);
  });

  it('is never what a WAIT looks like', () => {
    for (const limit of [ms.QUIET_MS, ms.RECONNECT_AFTER_PAUSE_MS, ms.CLOSING_PATIENCE_MS]) {
      expect(ms.REPLICA_TIMEOUT_MS).toBeLessThan(limit);
    }
  });

  it('cannot come from one blocked turn of the event loop, which counts as one idle look at most', () => {
    expect(ms.IDLE_LOOK_MS).toBeLessThan(ms.RECONNECT_AFTER_PAUSE_MS);
    expect(ms.IDLE_LOOK_MS).toBeLessThan(ms.QUIET_MS);
  });
});

it('an idle connection looks so often that a late timer is not taken for a pause', () => {
  expect(4 * ms.IDLE_LOOK_MS).toBeLessThanOrEqual(ms.PAUSE_MS);
});

it('a reply such as LOADING counts until the next probe has renewed it, and never across a pause', () => {
  expect((ms.ROUNDS_PER_PROBE + 1) * ms.WATCH_ROUND_MS).toBeLessThan(ms.OUTAGE_REPLY_MS);
  expect(ms.OUTAGE_REPLY_MS).toBeLessThan(ms.PAUSE_MS);
});

it("an alarm for a step of overtime is set without touching the scheduler's timer", () => {
  expect(ms.LONGEST_SLEEP_MS).toBeLessThanOrEqual(ms.OVERTIME_SLICE_MS);
});

describe("a process that waits in Redis's queues", () => {
  it('has each of its heartbeats recorded, and can be late with one without that looking like a silence', () => {
    expect(ms.HEARTBEAT_SPACING_MS).toBeLessThan(ms.HEARTBEAT_MS);
    expect(2 * ms.HEARTBEAT_MS).toBeLessThanOrEqual(ms.HEARTBEAT_SILENCE_MS);
  });

  it('does not ask for every key again just because one heartbeat was lost', () => {
    expect(2 * ms.HEARTBEAT_MS).toBeLessThan(ms.LONGEST_HEARTBEAT_GAP_MS);
  });

  it('knows that it may have missed something before Redis passes it over or drops what was due', () => {
    expect(ms.LONGEST_HEARTBEAT_GAP_MS + ms.HEARTBEAT_SPACING_MS).toBeLessThan(ms.PRESUMED_DEAD_MS);
    expect(ms.LONGEST_HEARTBEAT_GAP_MS).toBeLessThan(ms.DUE_KEPT_MS);
  });

  it('has another heartbeat to come if it is let in at the end of a silence, and hears no message', () => {
    expect(ms.HEARTBEAT_SILENCE_MS + ms.HEARTBEAT_MS).toBeLessThan(ms.PRESUMED_DEAD_MS);
  });

  it('finds a pushed lease that it did not hear of while half of that is left', () => {
    expect(ms.HEARTBEAT_MS).toBeLessThan(ms.SHORTEST_PUSHED_LEASE_MS / 2);
    expect(ms.PRESUMED_DEAD_MS).toBeLessThanOrEqual(ms.SHORTEST_PUSHED_LEASE_MS);
    expect(ms.SHORTEST_PUSHED_LEASE_MS).toBeLessThan(ms.LONGEST_PUSHED_LEASE_MS);
  });
});
