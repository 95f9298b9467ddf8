// Records outlast a deploy, and instances of different releases read each other's. So their text is part of the contract.
import { createHash } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import { StreamableFile } from '@nestjs/common';
import { digestIn, digestOf, readRecord, writeRecord } from './record.js';

const PLAIN = { digest: 'D', revive: undefined };
const MIB = 1024 * 1024;
const problemOf = (result: unknown, recipe = {}) => writeRecord(result, 7, { ...PLAIN, ...recipe }).problem;

class Money {
  constructor(readonly cents: number) {}
}

describe('a record', () => {
  it.each<[unknown, string]>([
    ['a "b"\n', '"a \\"b\\"\\n"'],
    [{ yes: true, none: null, zero: 0, half: -0.5 }, '{"yes":true,"none":null,"zero":0,"half":-0.5}'],
    [undefined, '["u"]'],
    [{ left: undefined, inner: { list: [] } }, '{"left":["u"],"inner":{"list":["a"]}}'],
    [[NaN, Infinity, -Infinity, -0], '["a",["n","NaN"],["n","Infinity"],["n","-Infinity"],["n","-0"]]'],
    [-12n, '["i","-12"]'],
    [new Date(5), '["d",5]'],
    [Buffer.from([0, 255]), '["b","AP8="]'],
    [new Set([1, ['s']]), '["s",1,["a","s"]]'],
    [new Map<unknown, unknown>().set('k', 1n).set([2], null), '["m","k",["i","1"],["a",2],null]'],
  ])('has the same text in every release (%#)', (result, text) => {
    expect(writeRecord(result, 7, PLAIN)).toEqual({ record: `1 7 D plain ${text}` });
    expect(readRecord(`1 1700000000000000 D plain ${text}`, 'k', PLAIN)).toStrictEqual(result);
  });

  it('keeps an invalid date, and an object without a prototype', () => {
    const { record } = writeRecord([new Date(NaN), Object.assign(Object.create(null), { a: 1 })], 7, PLAIN);
    const [date, object] = readRecord(record, 'k', PLAIN) as [Date, object];
    expect([date.getTime(), object]).toEqual([NaN, { a: 1 }]);
  });

  it("has an instance's own properties or what its toJSON() returns, and says that it needs reviving", () => {
    class Amount extends Money {
      toJSON() {
        return [this.cents];
      }
    }
    class Tags extends Set<string> {}
    const recordOf = (result: unknown, revive) => writeRecord(result, 7, { digest: 'D', revive }).record;
    expect(recordOf(new Money(5), ({ cents }) => new Money(cents))).toBe('1 7 D revive {"cents":5}');
    expect(recordOf(new Amount(5), ([cents]) => new Amount(cents))).toBe('1 7 D revive ["a",5]');
    expect(recordOf(new Tags(['x']), (plain) => new Tags(plain))).toBe('1 7 D revive ["s","x"]');
    expect(recordOf({ cents: 5 }, ({ cents }) => new Money(cents))).toBe('1 7 D plain {"cents":5}');
  });

  it('has the SHA-256 of its fingerprint as UTF-16, which tells broken surrogate pairs apart', () => {
    expect(digestOf('a\ud800')).toBe(
      createHash('sha256')
        .update(Buffer.of(0x61, 0, 0, 0xd8))
        .digest('base64url'),
    );
    expect([digestIn('1 17 Dx plain 1'), digestIn('2 17 Dx plain 1')]).toEqual(['Dx', undefined]);
  });

  it.each([
    ['2 7 D plain 1', 'it is stored in a format that this release does not know'],
    ['21 7 D plain 1', 'it is stored in a format that this release does not know'],
    ['1 7 D zipped 1', 'it is stored in a format that this release does not know'],
    ['1 7 D none it has a stream', 'it has a stream'],
    ['1 7 D revive {}', 'it had a class instance, and this call has no "once.revive"'],
  ])('%j gives a repeat an error that says why it has no copy', (record, why) => {
    const message = `This call has already run, and its result cannot be returned again: ${why}.`;
    expect(() => readRecord(record, 'k', PLAIN)).toThrow(expect.objectContaining({ key: 'k', message }));
  });

  it('is read without touching what objects inherit', () => {
    Object.assign(Object.prototype, { inherited: ['u'] });
    try {
      expect(Object.keys(readRecord('1 7 D plain {"own":1}', 'k', PLAIN) as object)).toEqual(['own']);
    } finally {
      Reflect.deleteProperty(Object.prototype, 'inherited');
    }
  });
});

describe('a result that cannot be stored', () => {
  const needsRevive = (name: string) =>
    `it has an instance of ${name}, which needs the option "once.revive" to get its class back`;
  const hiding = (value: object) => Object.defineProperty(value, 'toJSON', { value: () => null });
  const lookalike = { Map: class {} };

  it.each<[string, unknown]>([
    ['it has a symbol', [Symbol()]],
    ['it has a function', hiding([])],
    ['it has a stream', new StreamableFile(Buffer.of())],
    ['it has an object of the kind Error', { error: new Error() }],
    ['it has an object of the kind Uint8Array', new Set([new Uint8Array(1)])],
    ['it has an object of the kind Promise', new Map([[1, Promise.resolve()]])],
    ['it has an object of the kind Math', Math],
    [needsRevive('Money'), new Money(1)],
    [needsRevive('URL'), new URL('https://example.com')],
    [needsRevive('Rows'), new (class Rows extends Array {})()],
    [needsRevive('Map'), new lookalike.Map()],
    [needsRevive('an unnamed class'), new (class {})()],
    [needsRevive('an unnamed class'), Object.create(Object.create(Object.create(null)))],
    ['reading it threw an error', Object.defineProperty({}, 'secret', { enumerable: true, get: () => BigInt('pin') })],
  ])('is recorded with the reason: %s (%#)', (problem, result) => {
    expect(writeRecord({ result }, 7, PLAIN)).toEqual({ record: `1 7 D none ${problem}`, problem });
  });

  it('has 200 characters of its reason recorded at most', () => {
    const Long = Object.defineProperty(class {}, 'name', { value: 'x'.repeat(1000) });
    expect(problemOf(new Long())).toHaveLength(200);
  });

  it('is one whose text has more than 1 MiB, or than the limit of its call', () => {
    expect([MIB - 2, MIB - 1].map((length) => problemOf('x'.repeat(length)))).toEqual([
      undefined,
      'it is larger than 1 MiB',
    ]);
    expect([2, 3].map((mib) => problemOf(Buffer.alloc(mib * MIB), { largestBytes: 3 * MIB }))).toEqual([
      undefined,
      'it is larger than 3 MiB',
    ]);
    expect(problemOf(7, { largestBytes: 1 })).toBeUndefined();
  });

  it.each([['x'.repeat(101)], [Buffer.alloc(101)], [Array(101).fill(0)]])(
    'is not read any further once it is too large (%#)',
    (large) => {
      expect(problemOf([large, () => {}], { largestBytes: 100 })).toMatch(/^it is larger than/);
    },
  );
});
