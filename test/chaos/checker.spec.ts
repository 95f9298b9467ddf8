import { describe, expect, it } from '@jest/globals';
import { check, DURING_A_DEPLOY, THE_PROMISE } from './checks/checker.js';
import { type Asked, FREEZE_WORKER, RETAKE, SHARED, type Timed } from './history/events.js';
import { History } from './history/history.js';

type Terms = Partial<Asked> & { fences?: number[]; askedAt?: number };

const asked = (call: string, at: number, terms: Terms = {}): Timed => ({
  type: 'asked',
  worker: 1,
  process: 'w1',
  kind: 'made up',
  keys: ['k'],
  limit: 1,
  wait: 1000,
  lease: 6000,
  ...terms,
  call,
  at,
});

/** A call that holds from one time to another. Unless it is given, its fence is the first of them. */
const hold = (call: string, from: number, to: number, terms: Terms = {}): Timed[] => [
  asked(call, terms.askedAt ?? from, terms),
  { type: 'entered', call, at: from, fences: terms.fences ?? [from] },
  { type: 'held', call, at: from },
  { type: 'held', call, at: to },
  { type: 'left', call, at: to },
  { type: 'ended', call, at: to, outcome: 'ok' },
];

const ended = (call: string, at: number, outcome: string): Timed => ({ type: 'ended', call, at, outcome });
const freeze = (from: number, at: number, worker = 1): Timed => ({
  type: 'fault',
  name: FREEZE_WORKER,
  from,
  at,
  worker,
});
const written = (value: number, key = 'k'): Timed => ({ type: 'written', call: 'a', key, value, at: value });

const END = 100_000;
const RECOVERY: Timed = { type: 'recovery', processes: ['w1'], keys: ['r'], at: END };
const RETAKEN = hold('retake', END, END, { kind: RETAKE, keys: ['r'] });
const REMAINS: Timed = { type: 'remains', keys: ['lock:{17}:mark'], at: END };

function violations(events: (Timed | Timed[])[], rules = THE_PROMISE) {
  const history = new History();
  for (const event of events.flat()) history.add(event);
  return check(history, rules);
}

const rulesOf = (found: { rule: string }[]) => found.map(({ rule }) => rule);
const broken = (...events: (Timed | Timed[])[]) => rulesOf(violations([...events, RECOVERY, RETAKEN, REMAINS]));

describe('limits', () => {
  const CROWDED = ['holdsStayWithinLimits'];

  it('accepts holds in turn, and holds on different keys', () => {
    expect(broken(hold('b', 21, 30), hold('a', 10, 20), hold('c', 5, 50, { keys: ['other'] }))).toEqual([]);
  });

  it('names both holders of an overlap, however short', () => {
    expect(violations([hold('a', 10, 20), hold('b', 19.999, 30), RECOVERY, RETAKEN, REMAINS])).toEqual([
      {
        rule: CROWDED[0],
        detail: '"k" was held at once by a (made up, 10.000 to 20.000) and b (made up, 19.999 to 30.000)',
      },
    ]);
  });

  it('finds each hold that falls inside a long one, even if it was seen only once', () => {
    expect(broken(hold('a', 10, 90), hold('b', 20, 20), hold('c', 40, 50))).toEqual([...CROWDED, ...CROWDED]);
  });

  it('counts the hold of a process that was killed, up to its last check', () => {
    const killed: Timed[] = [...hold('a', 10, 20).slice(0, 4), { type: 'exit', process: 'w1', at: 40 }];
    expect(broken(killed, hold('b', 25, 30))).toEqual([]);
    expect(broken(killed, hold('b', 15, 30))).toEqual(CROWDED);
  });

  it('allows as many holders as there are permits, and the strictest holder decides', () => {
    const two = [hold('a', 10, 50, { limit: 2 }), hold('b', 20, 50, { limit: 3 })];
    expect(broken(...two)).toEqual([]);
    expect(broken(...two, hold('c', 30, 40, { limit: 3 }))).toEqual(CROWDED);
  });

  it('adds up the weights of the holders', () => {
    const heavy = hold('a', 10, 50, { limit: 4, weight: 3 });
    expect(broken(heavy, hold('b', 20, 50, { limit: 4 }))).toEqual([]);
    expect(broken(heavy, hold('b', 20, 50, { limit: 4, weight: 2 }))).toEqual(CROWDED);
    expect(broken(heavy, hold('b', 20, 50, { limit: 4 }), hold('c', 30, 40, { limit: 4 }))).toEqual(CROWDED);
  });

  it('lets shared holders coexist, but not with an exclusive one', () => {
    const shared = hold('a', 10, 50, { limit: SHARED });
    expect(broken(shared, hold('b', 20, 60, { limit: SHARED }))).toEqual([]);
    expect(broken(shared, hold('b', 20, 60))).toEqual(CROWDED);
    expect(broken(shared, hold('b', 5, 15))).toEqual(CROWDED);
  });

  it('looks at every key of a call', () => {
    expect(broken(hold('a', 10, 20, { keys: ['j', 'k'], fences: [1, 2] }), hold('b', 15, 30))).toEqual(CROWDED);
  });

  it('lets nested calls in one at a time, with the fence of their caller', () => {
    const nested = { outer: 'a', fences: [10] };
    const first = [hold('a', 10, 50), hold('b', 20, 30, nested)];
    expect(broken(...first, hold('c', 31, 40, nested))).toEqual([]);
    expect(broken(...first, hold('c', 29, 40, nested))).toEqual(CROWDED);
    expect(broken(...first, hold('c', 31, 40, { outer: 'a' }))).toEqual(['reentryKeepsTheFence']);
  });

  it('keeps a key for its minHold', () => {
    expect(broken(hold('a', 10, 11, { minHold: 100 }), hold('b', 110, 120))).toEqual([]);
    expect(broken(hold('a', 10, 11, { minHold: 100 }), hold('b', 109, 120))).toEqual(['minHoldKeepsOthersOut']);
  });

  it('ends a hold at its maxHold', () => {
    expect(broken(hold('a', 10, 40, { maxHold: 30 }))).toEqual([]);
    expect(broken(hold('a', 10, 41, { maxHold: 30 }))).toEqual(['maxHoldEndsHolds']);
  });
});

describe('fences', () => {
  it.each([10, 9])('finds fence %d after fence 10', (fence) => {
    expect(broken(hold('a', 10, 20), hold('b', 30, 40, { fences: [fence] }))).toEqual(['fencesRise']);
  });

  it('asks nothing of shared fences', () => {
    expect(broken(hold('a', 10, 20), hold('b', 30, 40, { fences: [1], limit: SHARED }))).toEqual([]);
  });

  it('finds a write that undoes another', () => {
    expect(broken(written(1), written(1, 'other'), written(2))).toEqual([]);
    expect(broken(written(1), written(2), written(2), written(3))).toEqual(['noWriteIsLost']);
  });
});

describe('the end of calls', () => {
  const LATE = ['callsEndInTime'];

  it('allows the wait and two seconds', () => {
    expect(broken(asked('a', 0), ended('a', 3000, 'LOCK_BUSY'))).toEqual([]);
    expect(broken(asked('a', 0), ended('a', 3001, 'LOCK_BUSY'))).toEqual(LATE);
  });

  it('leaves the work out, and counts the release', () => {
    const worked = hold('a', 1000, 50_000, { askedAt: 0 }).slice(0, -1);
    expect(broken(worked, ended('a', 52_000, 'ok'))).toEqual([]);
    expect(broken(worked, ended('a', 52_001, 'ok'))).toEqual(LATE);
  });

  it("excuses the part of its own worker's freeze that falls within the call, and no other fault", () => {
    const call = [asked('a', 1000), ended('a', 5000, 'LOCK_UNAVAILABLE')];
    expect(broken(call, freeze(2000, 3000))).toEqual([]);
    expect(broken(call, freeze(0, 1999))).toEqual(LATE);
    expect(broken(call, freeze(2000, 3000, 2))).toEqual(LATE);
    expect(broken(call, { type: 'fault', name: 'stall a link', from: 1000, at: 5000, worker: 1 })).toEqual(LATE);
  });

  it('finds a call that never ends, unless its process was killed in time', () => {
    expect(broken(asked('a', 0))).toEqual(LATE);
    expect(broken(asked('a', 0), { type: 'exit', process: 'w1', at: 2000 })).toEqual([]);
    expect(broken(asked('a', 0), { type: 'exit', process: 'w1', at: 4000 })).toEqual(LATE);
  });

  it('finds a stray error and a crash', () => {
    expect(broken(asked('a', 0), ended('a', 1, 'TypeError: x'))).toEqual(['nothingUnexpectedIsThrown']);
    expect(broken({ type: 'exit', process: 'w2', at: 1, problem: 'ended with code 1' })).toEqual([
      'nothingUnexpectedIsThrown',
    ]);
  });

  it('finds a loss that the signal or the call keeps quiet about', () => {
    const lost = (aborted: boolean): Timed[] => [
      asked('a', 0),
      { type: 'lost', call: 'a', at: 1, reason: 'gone', aborted },
    ];
    expect(broken(lost(true), ended('a', 2, 'LOCK_LOST'))).toEqual([]);
    expect(broken(lost(false), ended('a', 2, 'LOCK_LOST'))).toEqual(['lossesReachTheCaller']);
    expect(broken(lost(true), ended('a', 2, 'ok'))).toEqual(['lossesReachTheCaller']);
  });
});

describe('the recovery', () => {
  it('does not pass an empty history', () => {
    expect(rulesOf(violations([]))).toEqual(['everyKeyCanBeTakenAgain', 'onlyMarksRemain']);
  });

  it('needs every process to take every key', () => {
    const refused = [asked('retake', END, { kind: RETAKE, keys: ['r'] }), ended('retake', END, 'LOCK_BUSY')];
    for (const events of [
      [RECOVERY, refused],
      [{ ...RECOVERY, keys: ['r', 's'] }, RETAKEN],
      [{ ...RECOVERY, processes: ['w1', 'w2'] }, RETAKEN],
    ]) {
      expect(rulesOf(violations([...events, REMAINS]))).toEqual(['everyKeyCanBeTakenAgain']);
    }
  });

  it('finds anything but a mark in Redis', () => {
    const remains = { ...REMAINS, keys: ['lock:{17}:mark', 'lock:{17}:queue:mark'] };
    expect(violations([RECOVERY, RETAKEN, remains])).toEqual([
      { rule: 'onlyMarksRemain', detail: '"lock:{17}:queue:mark" is left in Redis' },
    ]);
  });
});

describe('during a deploy', () => {
  const TODAY = undefined;

  /** Forty calls of one release, of which the first `served` hold, each on a key of its own. */
  const callsOf = (release: Asked['release'], served: number, kind = 'fair', keepFor?: number) =>
    Array.from({ length: 40 }, (_, i) => {
      const call = `${kind} ${release} ${i}`;
      const terms = { kind, release, keepFor, keys: [call] };
      return i < served ? hold(call, 1, 2, terms) : [asked(call, 1, terms), ended(call, 2, 'LOCK_BUSY')];
    }).flat();
  const lentBy = (release: Asked['release']): Timed => ({ type: 'lent', call: `fair ${release} 0`, at: 2 });
  const SERVED = [callsOf(1, 10), callsOf(2, 40), callsOf(TODAY, 40)];
  const LENT = [lentBy(2), lentBy(TODAY)];
  const brokenDuring = (...events: (Timed | Timed[])[]) =>
    rulesOf(violations([...events, RECOVERY, RETAKEN, REMAINS], DURING_A_DEPLOY));

  it('needs each release to get a share of each kind', () => {
    const UNSERVED = ['everyReleaseIsServed'];
    expect(brokenDuring(...SERVED, LENT)).toEqual([]);
    expect(brokenDuring(callsOf(1, 1), callsOf(2, 40), callsOf(TODAY, 40), LENT)).toEqual(UNSERVED);
    expect(brokenDuring(...SERVED, LENT, callsOf(2, 9, 'hot'), callsOf(TODAY, 0, 'hot'))).toEqual(UNSERVED);
  });

  it('leaves out a kind that only one release asks for', () => {
    expect(brokenDuring(...SERVED, LENT, callsOf(TODAY, 0, 'weights'))).toEqual([]);
  });

  it('does not pass a history that lacks a release', () => {
    expect(brokenDuring(callsOf(2, 40), callsOf(TODAY, 40), LENT)).toEqual(['everyReleaseIsServed']);
  });

  it.each([2, TODAY] as const)('needs tokens to go both ways, not only from %s', (release) => {
    expect(brokenDuring(...SERVED, lentBy(release))).toEqual(['tokensCrossReleases']);
  });

  it("needs a release's results to be replayed by the other", () => {
    const runs = callsOf(2, 10, 'once', 1000);
    const copiedBy = (release: Asked['release']): Timed[] => [
      asked('copy', 3, { release, kind: 'once', keepFor: 1000, keys: ['once 2 0'] }),
      { type: 'copied', call: 'copy', of: 'once 2 0', at: 4 },
      ended('copy', 4, 'ok'),
    ];
    expect(brokenDuring(...SERVED, LENT, runs, copiedBy(TODAY))).toEqual([]);
    expect(brokenDuring(...SERVED, LENT, runs, copiedBy(2))).toEqual(['resultsCrossReleases']);
  });
});

describe('once', () => {
  const once = { keepFor: 1000 };
  const copy = (of: string): Timed[] => [
    asked('copy', 30, { ...once, process: 'w2' }),
    { type: 'copied', call: 'copy', of, at: 31 },
    ended('copy', 31, 'ok'),
  ];
  const judge = (...events: Timed[][]) =>
    violations([hold('run', 10, 20, once), ...events]).filter(({ rule }) => rule === 'storedResultsAreNotRunAgain');

  it('allows a second run after keepFor, or if nothing shows that the first was stored', () => {
    expect(judge(copy('run'), hold('again', 1021, 1022, once))).toEqual([]);
    expect(judge(hold('again', 40, 41, once))).toEqual([]);
  });

  it('finds a second run within keepFor, and a copy of what never ran', () => {
    expect(judge(copy('run'), hold('again', 40, 41, once))).toHaveLength(1);
    expect(judge(copy('nobody'))).toHaveLength(1);
  });
});
