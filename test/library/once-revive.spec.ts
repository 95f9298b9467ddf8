// Results with classes in an app without class-transformer. test/ecosystem/serializer.spec.ts has those with it.
import { describe, expect, it } from '@jest/globals';
import { bootApp, logged, useRedis } from '../support/apps.js';

const redis = useRedis();

class Receipt {
  constructor(public lines: unknown = []) {}
}
const revive = (plain) => Object.assign(new Receipt(), plain);

let keys = 0;
async function replayOf(result: unknown, once: object = { revive }) {
  const { locks } = await bootApp({ connection: redis.url });
  const key = `k${++keys}`;
  expect(await locks.withLock(key, () => result, { once })).toBe(result);
  return locks.withLock(key, () => 'ran again', { once });
}

describe('a class that revive does not restore', () => {
  it('is named in one warning, however many results and items have it', async () => {
    class Line {
      sku = 'a';
    }
    const { locks } = await bootApp({ connection: redis.url });
    for (const count of [1, 2, 3]) {
      const receipt = new Receipt(Array.from({ length: count }, () => new Line()));
      await locks.withLock(`receipt:${count}`, () => receipt, { once: { revive } });
    }

    const replay = await locks.withLock('receipt:1', () => new Receipt(), { once: { revive } });
    expect(replay).toStrictEqual(new Receipt([{ sku: 'a' }]));
    expect(logged).toEqual([{ level: 'warn', text: expect.stringContaining('the class Line at result.lines[].') }]);
  });

  it('is found among the keys of a Map, and in what a toJSON() returns', async () => {
    class Sku {}
    class Page {
      toJSON() {
        return { counts: new Map([[new Sku(), 1]]) };
      }
    }
    await replayOf(new Receipt(new Page()));
    expect(logged[0].text).toContain('Page at result.lines, the class Sku at result.lines.counts.keys()[].');
  });

  class Line {}
  const RESTORE = 'Restore each class in it, or return plain data.';
  const lines = (...names: string[]) => Object.fromEntries(names.map((name) => [name, new Line()]));
  const at = (...paths: string[]) => paths.map((path) => `the class Line at result.lines${path}`).join(', ');
  const reviving = (change) => ({ revive: (plain) => new Receipt(change(plain.lines)) });

  // prettier-ignore
  it.each<[string, unknown, string, object?]>([
    ['five places', lines('a', 'B', '_c', '$d', 'e5'), at('.a', '.B', '._c', '.$d', '.e5')],
    ['six places', lines('a', 'b', 'c', 'd', 'e', 'f'), `${at('.a', '.b', '.c', '.d', '.e')}, and more`],
    ['names that may be ids or secrets', lines('7a', 'ann@example.test', 'x'.repeat(65)), at('[]')],
    ['the longest name of a field', lines('x'.repeat(64)), at(`.${'x'.repeat(64)}`)],
    ['a Set', new Set([new Line()]), at('[]')],
    ['the values of a Map', new Map([['a', new Line()]]), at('[]')],
    ['a Map that has become an object', new Map([['a', new Line()]]), at('[]'), reviving(Object.fromEntries)],
    ['a Set that has become an array', new Set([new Line()]), at('[]'), reviving((set) => [...set])],
    ['a part that has become null', { a: Object.assign(new Line(), { b: {} }) }, at('.a'), reviving(() => ({ a: null }))],
    ['a part that has become a subclass', new Line(), at(''), reviving(() => new (class extends Line {})())],
  ])('is found in %s', async (...[, part, places, once]) => {
    await replayOf(new Receipt(part), once);
    const text = `"once.revive" does not restore ${places}. ${RESTORE} RedisLock`;
    expect(logged).toEqual([{ level: 'warn', text }]);
  });

  it.each<[string, unknown, (plain: any) => unknown]>([
    ['has left it out', lines('a'), () => ({})],
    ['has restored it in an array for a Set', new Set([new Line()]), () => [new Line()]],
    ['has restored it in an object for a Map', new Map([[new Line(), new Line()]]), () => ({ a: new Line() })],
    ['has no class to restore', [Buffer.from('a'), new Date(0), null, 7], (plain) => plain],
  ])('is not suspected if revive %s', async (_name, part, change) => {
    expect(await replayOf(new Receipt(part), reviving(change))).toBeInstanceOf(Receipt);
    expect(logged).toEqual([]);
  });

  it('is every class if revive is async, which the warning says', async () => {
    expect(await replayOf(new Receipt(new Line()), { revive: async (plain) => revive(plain) })).toBeInstanceOf(Receipt);
    expect(logged[0].text).toBe(
      `"once.revive" does not restore the class Receipt at result, ${at('')}. It returns a promise, which cannot be ` +
        'checked. Make it synchronous. RedisLock',
    );
  });

  it('cannot be stored if its toJSON() hides what is stored', async () => {
    class Cards extends Array {
      toJSON() {
        return { count: this.length };
      }
    }
    await expect(replayOf(new Receipt(Cards.from(['4111'])))).rejects.toThrow(/would show a field/);
  });
});

it('does not store a plain object that hides a field with a toJSON() of its own', async () => {
  const user = Object.defineProperty({ password: 'hunter2' }, 'toJSON', { value: () => ({}) });
  await expect(replayOf({ user }, {})).rejects.toThrow(/it has a function/);
});

it('does not tell a repeat what revive has thrown', async () => {
  const failing = () => {
    throw new Error('hunter2');
  };
  await expect(replayOf(new Receipt(), { revive: failing })).rejects.toThrow(/: "once.revive" threw an error when/);
});

it('takes "__proto__" for a name like any other', async () => {
  const result = JSON.parse('{"__proto__":{"list":[1]},"inner":{"__proto__":[2]}}');
  expect(JSON.stringify(await replayOf(result, {}))).toBe(JSON.stringify(result));
});
