// What the rule does that the Redis script does in another way or not at all, and what depends on the exact millisecond.
// `test/library/rule.spec.ts` compares the rest with the script.
import { describe, expect, it } from '@jest/globals';
import { MAX_PASSES } from '../protocol.js';
import { applyRule } from './rule.js';
import { lastDeadline, nextDeadline, UNUSED } from './state.js';

const START = 1_000_000;
const LONG = 600_000;

/** A claim is named by its instance and its number, as in `a1`. */
class Key {
  state = UNUSED;
  now = START;
  /** The outcome of the last command. */
  last: any;

  constructor(private readonly context: object = {}) {}

  run([sender, ...digits]: string, verb: string, more: object = {}): any {
    const { now } = this;
    const context = { sender, now, lag: 0, micros: now * 1000, isOneProcess: false, mostClaims: 1000, ...this.context };
    const command: any = { verb, claim: Number(digits.join('')), lastFence: 0, keepFor: 0, ...more };
    const outcome = applyRule(this.state, command, context);
    this.last = { ...outcome, wrote: outcome.state !== this.state };
    this.state = outcome.state;
    return outcome.reply;
  }

  ask(claim: string, terms: object = {}, more: object = {}, verb = 'acquire'): any {
    const whole = { limit: 1, weight: 1, lease: LONG, name: claim, ...terms };
    return this.run(claim, verb, { manner: 'queue', place: 0, terms: whole, ...more });
  }

  /** The first claim holds the key, and the others queue. */
  line(claims: string, terms?: object): this {
    for (const claim of claims.split(' ')) this.ask(claim, terms);
    return this;
  }

  renew(claim: string, terms?: object): any {
    return this.ask(claim, terms, { fence: this.state.holders[0]?.fence }, 'renew');
  }

  detach(claim: string, ttl = LONG, more: object = {}): any {
    return this.run(claim, 'detach', { grantedFence: START * 1000, token: { secret: 'S', ttl }, ...more });
  }

  borrow(claim: string, lease = 1000): any {
    return this.run(claim, 'takeOver', { lease, token: { secret: 'S', borrows: true } });
  }

  write(claim: string, record = 'receipt'): any {
    return this.run(claim, 'writeResult', { result: { record, keepFor: LONG, version: `${START * 1000}:0` } });
  }

  after(ms: number): this {
    this.now += ms;
    return this;
  }

  get messages(): string[] {
    return this.last.messages.map(({ instance, claim, news }) => `${news.tag} ${instance}${claim}`);
  }

  get holders(): string[] {
    return this.state.holders.map(({ kind, name }) => `${kind} ${name}`);
  }

  get waiters(): string[] {
    return this.state.waiters.map(({ terms }) => terms.name);
  }

  /** In how many ms each instance counts as dead. */
  get deadlines(): Record<string, number> {
    return Object.fromEntries(Object.entries(this.state.aliveUntil).map(([name, time]) => [name, time - this.now]));
  }

  get expiries(): number[] {
    return this.state.holders.map(({ expiresAt }) => expiresAt - this.now);
  }
}

type Case = [string, (key: Key) => unknown];
const SHORT = { lease: 10_000 };
const twice = (action: () => unknown) => [action(), action()];

describe('a crash of the store', () => {
  it.each<Case>([
    ['a grant', (key) => key.ask('a1')],
    ['a renewal', (key) => key.line('a1').renew('a1')],
    ['a release with over 10 s of lease left', (key) => key.line('a1', { lease: 10_001 }).run('a1', 'release')],
    ['a minHold', (key) => key.line('a1', SHORT).run('a1', 'release', { keepFor: 1 })],
    ['a release that grants the key', (key) => key.line('a1 a2', SHORT).run('a1', 'release')],
    [
      'a release that grants the key to one, and offers it to another',
      (key) => key.line('a1', SHORT).line('b1 a2', { limit: 2 }).run('a1', 'release'),
    ],
    ['the end of a loan', (key) => [key.line('a1').detach('a1', 5000), key.borrow('b1'), key.run('b1', 'release')]],
    ['a repeated minHold', (key) => twice(() => key.run('a1', 'release', { keepFor: 1 }))],
    ['a repeated release that spends a token', (key) => key.run('a1', 'release', { spendsToken: true })],
    ['a repeated detach', (key) => [key.ask('a1'), twice(() => key.detach('a1'))]],
    ['a repeated result', (key) => [key.ask('a1'), twice(() => key.write('a1'))]],
    ['a repeated forget', (key) => key.run('a', 'forget')],
    ['a repeated release of a token', (key) => key.run('a', 'releaseToken', { secret: 'S' })],
  ])('must not undo %s', (_, play) => {
    const key = new Key();
    play(key);
    expect(key.last).toMatchObject({ wrote: true, mustSurvive: true });
  });

  it.each<Case>([
    ['a release with 10 s of lease left', (key) => key.line('a1', SHORT).run('a1', 'release')],
    ['a release that makes an offer', (key) => key.line('a1 b1', SHORT).run('a1', 'release')],
    ['a place in the queue', (key) => key.line('a1 b1')],
    ['that a waiter leaves', (key) => key.line('a1 b1').run('b1', 'release')],
    ['a heartbeat', (key) => key.line('a1 b1').after(5000).run('b', 'heartbeat')],
    ['a try that is busy', (key) => key.line('a1 b1').after(5000).ask('b2', {}, { manner: 'try' })],
  ])('may undo %s', (_, play) => {
    const key = new Key();
    play(key);
    expect(key.last).toMatchObject({ wrote: true, mustSurvive: false });
  });
});

it.each<Case>([
  ...['inspect', 'readResult', 'summarizeResult', 'findToken'].map((verb): Case => [
    `${verb}, with a waiter to let in`,
    (key) => key.line('a1 a2').after(LONG).run('a', verb, { secret: 'S' }),
  ]),
  ['a try that is busy', (key) => key.line('a1').ask('b1', {}, { manner: 'try' })],
  ['a waiter that asks again', (key) => key.line('a1 b1 b1')],
  ['a repeated release', (key) => key.line('a1').run('b1', 'release', { lastFence: START * 1000 })],
  ['a renewal of a claim that has ended', (key) => key.line('a1').renew('b1')],
  ['the eviction of a free key', (key) => key.run('a', 'evict')],
  ['the heartbeat of an instance that does not wait', (key) => key.line('a1 b1').after(5000).run('c', 'heartbeat')],
])('nothing is written for %s', (_, play) => {
  const key = new Key();
  play(key);
  expect(key.last).toMatchObject({ wrote: false, mustSurvive: false, messages: [] });
});

describe('an instance that waits', () => {
  it.each<[string, number, number, (key: Key) => unknown]>([
    ['the key is full', 10_000, 3000, (key) => key.line('a1 b1')],
    ['a waiter blocks a queue although there is room', 2000, 400, (key) => key.line('a1', { limit: 2 }).line('b1')],
    ['a waiter has an offer', 2000, 400, (key) => key.line('a1 c1 b1').run('a1', 'release')],
    [
      'one of several holders is a waiter with an offer',
      2000,
      400,
      (key) => key.line('a1 a2 c1 b1', { limit: 2 }).run('a1', 'release'),
    ],
  ])('while %s counts as dead after %d ms, and moves that deadline every %d', (_, lasts, renewAfter, play) => {
    const key = new Key();
    play(key);
    key.after(renewAfter - 1).run('b', 'heartbeat');
    expect([key.last.wrote, key.deadlines]).toEqual([false, { b: lasts - renewAfter + 1 }]);
    key.after(1).run('b', 'heartbeat');
    expect(key.deadlines).toEqual({ b: lasts });
  });

  it('moves its deadline with any write, and that of no other instance', () => {
    const key = new Key().line('a1 b1 c1');
    key.after(100).ask('b2');
    expect(key.deadlines).toEqual({ b: 10_000, c: 9900 });
  });

  it('loses its places at its deadline, unless it is the one that notices', () => {
    const key = new Key().line('a1 b1 c1 b2');
    key.after(9999).run('a', 'heartbeat');
    expect(key.waiters).toEqual(['b1', 'c1', 'b2']);
    key.after(1).run('c', 'heartbeat');
    expect([key.waiters, key.deadlines]).toEqual([['c1'], { c: 10_000 }]);
  });

  it('gets a place back that it has lost, behind those who came earlier', () => {
    const key = new Key().line('a1');
    const places = ['b1', 'c1', 'd1'].map((claim) => key.ask(claim).place);
    expect(places).toEqual([0, 1, 2].map((index) => START * 1000 + index));
    key.run('c1', 'release');
    key.after(5).ask('c1', {}, { place: places[1] });
    expect(key.waiters).toEqual(['b1', 'c1', 'd1']);
  });

  it('has no deadline once its waiters have left, nor ever if all instances share a process', () => {
    const key = new Key().line('a1 b1');
    key.run('b1', 'release');
    expect([key.deadlines, new Key({ isOneProcess: true }).line('a1 b1').deadlines]).toEqual([{}, {}]);
  });

  it.each([
    [0, 2000],
    [9500, 500],
  ])('gets an offer that ends with its deadline: after %d ms of silence, in %d', (silence, lasts) => {
    const key = new Key().line('a1 a2 b1', { limit: 2 });
    key.after(silence).run('a1', 'release');
    expect([key.holders, key.expiries]).toEqual([
      ['claim a2', 'offer b1'],
      [LONG - silence, lasts],
    ]);
    key.ask('b1', { limit: 2 });
    expect([key.holders[1], key.expiries[1]]).toEqual(['claim b1', LONG]);
  });

  it('is passed over together with every other dead one', () => {
    const key = new Key().line('a1 b1 c1 d1 e1');
    key.run('a1', 'release');
    key.after(1000).run('e', 'heartbeat');
    key.after(1000).run('e', 'heartbeat');
    expect([key.holders, key.waiters, key.expiries]).toEqual([['claim e1'], [], [LONG]]);
  });
});

describe('messages', () => {
  const KEEP = { keepFor: 5000 };
  const kept = (key: Key) => (key.line('a1 b1 c1 d1').run('a1', 'release', KEEP), key);

  it.each<[string, string[], (key: Key) => unknown]>([
    ["a grant to the sender's waiter", ['granted a2'], (key) => key.line('a1 a2').run('a1', 'release')],
    ['an offer to that of another instance', ['wake b1'], (key) => key.line('a1 b1 c1').run('a1', 'release')],
    ['nothing to a claim that has the reply', [], (key) => key.line('a1 a2').after(LONG).ask('a2')],
    [
      'a word to each of those who are let in with it',
      ['wake b2', 'granted a3'],
      (key) => key.line('a1', { lease: 100 }).line('b2 a3 a2', { limit: 3 }).after(100).ask('a2', { limit: 3 }),
    ],
    ['the first waiter when a hold is kept', ['wake b1'], kept],
    ['the next one when that leaves', ['wake c1'], (key) => kept(key).run('b1', 'release')],
    [
      'the next one also if another hold is not kept',
      ['wake c1'],
      (key) => [key.line('a1 a2 b1 c1', { limit: 2 }).run('a1', 'release', KEEP), key.run('b1', 'release')],
    ],
    ['nobody when a later one leaves', [], (key) => kept(key).run('c1', 'release')],
    ['nobody when the first one leaves a key that is held', [], (key) => key.line('a1 b1 c1').run('b1', 'release')],
    [
      'nobody when the only one leaves',
      [],
      (key) => [key.line('a1 b1').run('a1', 'release', KEEP), key.run('b1', 'release')],
    ],
    [
      'each other instance once of a result',
      ['stored b1', 'stored c1'],
      (key) => key.line('a1 a2 b1 b2 c1').write('a1'),
    ],
    [
      'claims and offers of an eviction, and no hold that has outlasted its claim',
      ['evicted a3', 'evicted b1'],
      (key) => {
        key.line('a1 a2 a3 b1', { limit: 3 }).run('a1', 'release');
        key.run('a2', 'release', KEEP);
        key.run('c', 'evict');
      },
    ],
  ])('tell %s', (_, messages, play) => {
    const key = new Key();
    play(key);
    expect(key.messages).toEqual(messages);
  });

  it('grant the key to any instance if all share a process', () => {
    const key = new Key({ isOneProcess: true }).line('a1 b1');
    key.run('a1', 'release');
    expect([key.messages, key.holders, key.expiries]).toEqual([['granted b1'], ['claim b1'], [LONG]]);
  });
});

describe('to the millisecond', () => {
  it.each<[string, number, (key: Key) => unknown, string]>([
    ['a lease', 500, (key) => key.ask('a1', { lease: 500 }), 'inspect'],
    ['a renewed lease', 500, (key) => key.line('a1').renew('a1', { lease: 500 }), 'inspect'],
    ['a minHold', 507, (key) => key.line('a1').run('a1', 'release', { keepFor: 500 }), 'inspect'],
    ['a token', 507, (key) => key.line('a1').detach('a1', 500), 'findToken'],
    ['a token with a longer minHold', 507, (key) => key.line('a1').detach('a1', 100, { keepFor: 500 }), 'findToken'],
    [
      'an extended token',
      507,
      (key) => [key.line('a1').detach('a1'), key.run('a', 'extendToken', { secret: 'S', ttl: 500 })],
      'findToken',
    ],
    ['a result', LONG + 7, (key) => key.line('a1').write('a1'), 'summarizeResult'],
  ])('%s lasts %d ms if the clock may be 7 behind', (_, ms, play, query) => {
    const key = new Key({ lag: 7 });
    play(key);
    expect([nextDeadline(key.state) <= START + ms, lastDeadline(key.state)]).toEqual([true, START + ms]);
    expect(key.after(ms - 1).run('z', query, { secret: 'S' })).toBeTruthy();
    expect(key.after(1).run('z', query, { secret: 'S' })).toBeFalsy();
  });

  it('a loan lapses with its lease', () => {
    const key = new Key();
    key.line('a1').detach('a1');
    key.borrow('b1', 1000);
    const isLent = (ms: number) => key.after(ms).run('z', 'findToken', { secret: 'S' }).isLent;
    expect([isLent(999), isLent(1)]).toEqual([true, false]);
  });

  it.each([
    [499, ['token a1']],
    [500, []],
  ])('a borrower that leaves after %d ms gives back a token of 500 ms only if that still lasts', (ms, holders) => {
    const key = new Key();
    key.line('a1').detach('a1', 500);
    key.borrow('b1', 1000);
    key.after(ms).run('b1', 'release', { keepFor: 5000 });
    expect(key.holders).toEqual(holders);
  });

  it('a holder is shown with its age and the rest of its lease, and a result with its bytes', () => {
    const key = new Key();
    key.ask('a1', { lease: 5000 }, { waitingFor: ['other'] });
    key.write('a1', 'é');
    const holder = { owner: 'a', name: 'a1', fence: START * 1000, waitingFor: ['other'] };
    const shown = (heldFor: number, expiresIn: number) => ({
      holders: [{ ...holder, heldFor, expiresIn }],
      waiting: 0,
    });
    expect(key.after(1200).run('z', 'inspect')).toStrictEqual(shown(1200, 3800));
    expect(key.run('z', 'summarizeResult')).toEqual({ bytes: 2, expiresIn: LONG - 1200 });
    // The clock has been set back.
    expect(key.after(-1500).run('z', 'inspect')).toStrictEqual(shown(0, 5300));
  });

  it('a busy call is told of the holder that expires first, and whether that may give the key back', () => {
    const key = new Key();
    key.ask('a1', { limit: 3, lease: 900 });
    key.ask('a2', { limit: 3, lease: 500 }, { manner: 'tentative' });
    key.ask('a3', { limit: 3, lease: 700 }, { manner: 'try' });
    const busy = () => key.ask('b1', {}, { manner: 'try' });
    expect(busy()).toMatchObject({ holder: { name: 'a2' }, tentative: true });
    key.after(500);
    expect(busy()).toMatchObject({ holder: { name: 'a3' }, tentative: false });
  });

  it('a try gets the key beside the waiters that an expiry has just let in, and never ahead of one', () => {
    const tryAfter = (waiter: object) =>
      new Key()
        .line('a1', { lease: 500 })
        .line('a2', { limit: 3 })
        .line('a3', waiter)
        .after(500)
        .ask('b1', { limit: 3 }, { manner: 'try' });
    expect([tryAfter({ limit: 3 }).tag, tryAfter({ limit: 1 }).tag]).toEqual(['granted', 'busy']);
  });
});

describe('while the clock stands still, the next fencing token', () => {
  const FIRST = START * 1000;

  it.each<[string, number, (key: Key) => unknown]>([
    ['a release', 1, (key) => key.run('a1', 'release')],
    ['a release that reports passes', 41, (key) => key.run('a1', 'release', { lastFence: FIRST + 40 })],
    [
      'a detach that reports passes',
      41,
      (key) => [key.detach('a1', LONG, { lastFence: FIRST + 40 }), key.run('a', 'releaseToken', { secret: 'S' })],
    ],
    [
      'a late detach that reports passes',
      41,
      (key) => key.detach('a1', LONG, { grantedFence: 1, lastFence: FIRST + 40 }),
    ],
    ['an eviction', MAX_PASSES + 1, (key) => key.run('b', 'evict')],
    ['an expiry', MAX_PASSES + 1, (key) => key.after(LONG)],
    ['an abandoned detach', MAX_PASSES + 1, (key) => key.run('a1', 'abandon', { secret: 'S' })],
  ])('after %s is %d higher', (_, higher, play) => {
    const key = new Key({ micros: FIRST }).line('a1');
    play(key);
    expect(key.ask('b1')).toEqual({ tag: 'granted', fence: FIRST + higher, mostPasses: MAX_PASSES });
  });
});

it('a key takes only so many claims, and those that it has may still ask', () => {
  const key = new Key({ mostClaims: 3 }).line('a1 a2 a3');
  expect(key.ask('a4')).toEqual({
    tag: 'busy',
    tentative: false,
    why: 'The lock is busy, and has the 3 holders and waiters that its store allows. Try again later.',
  });
  expect([key.ask('a1').tag, key.ask('a3').tag, key.waiters]).toEqual(['granted', 'queued', ['a2', 'a3']]);
});

describe('the kept holds of a rate limit', () => {
  const RATE = { limit: 5000, weight: 2 };

  /** `others` hold the key throughout. Then one hold is kept for 100 s, and `next` is kept too. */
  function keep({ others = 99, began = 0, ends = 0, terms = {} }) {
    const key = new Key();
    for (let index = 0; index < others; index++) key.ask(`a${index}`, RATE);
    key.ask('b1', RATE);
    key.run('b1', 'release', { keepFor: 100_000 + began - ends });
    key.after(began).ask('b2', { ...RATE, weight: 3, ...terms });
    key.run('b2', 'release', { keepFor: 100_000 });
    return key.state.holders.slice(others).map(({ weight, expiresAt }) => [weight, expiresAt - key.now]);
  }

  it.each([
    [{}, 100_000],
    [{ began: 1000 }, 100_000],
    [{ ends: 1000 }, 100_000],
    [{ ends: -1000 }, 101_000],
  ])('are merged on a key with over 100 holders, and last until the later one ends: %j', (how, lasts) => {
    expect(keep(how)).toEqual([[5, lasts]]);
  });

  it.each([{ others: 98 }, { began: 1001 }, { ends: 1001 }, { ends: -1001 }, { terms: { limit: 4000 } }])(
    'stay apart on a smaller key, or if they are more than a hundredth apart or differ in their limit: %j',
    (how) => expect(keep(how).map(([weight]) => weight)).toEqual([2, 3]),
  );

  it('are never merged into a hold that is in use', () => {
    const key = new Key();
    for (let index = 0; index <= 100; index++) key.ask(`a${index}`, RATE);
    key.run('a0', 'release', { keepFor: LONG });
    expect([key.holders.length, key.holders[0]]).toEqual([101, 'kept a0']);
  });
});
