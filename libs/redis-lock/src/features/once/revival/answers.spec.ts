import { describe, expect, it } from '@jest/globals';
import { answerOf, answersDiffer, showsHiddenData } from './answers.js';

const json = (value: unknown) => (value === undefined ? undefined : JSON.stringify(value));

it.each<[string, () => unknown, string | undefined]>([
  ['nothing', () => undefined, 'null'],
  ['false', () => false, 'false'],
  ['a bigint among other values', () => ({ id: 7n, count: 1 }), '{"id":"7","count":1}'],
  ['an error', () => JSON.parse('{'), undefined],
])('the answer for %s', (_name, serialize, answer) => {
  expect(answerOf(serialize)).toBe(answer);
});

describe('a replay', () => {
  // The columns are the first answer, the replay, and the first answer when it is made again.
  it.each<[string, unknown, unknown, unknown]>([
    ['has another value in one of its fields', { a: 1, b: 1 }, { a: 1, b: 2 }, { a: 1, b: 1 }],
    ['has one more field', {}, { a: 1 }, {}],
    ['lacks a field that changes by itself', { at: 1 }, {}, { at: 2 }],
    ['has an object for a list', [], {}, []],
    ['has null for an object', {}, null, {}],
    ['is compared with an object that does not stay one', {}, {}, null],
    ['fails, while the first answer does not', {}, undefined, {}],
    ['does not fail, while the first answer does', undefined, {}, {}],
    ['has another value, and the first answer fails when it is made again', 1, 2, undefined],
  ])('differs if it %s', (_name, first, replay, again) => {
    expect(answersDiffer(json(first), json(replay), json(again))).toBe(true);
  });

  it.each<[string, unknown, unknown, unknown]>([
    ['has its fields in another order', { a: 1, b: [null] }, { b: [null], a: 1 }, { a: 1, b: [null] }],
    ['has another value in a field that changes by itself', { at: 1 }, { at: 2 }, { at: 3 }],
    ['fails as the first answer does', undefined, undefined, undefined],
  ])('does not differ if it %s', (_name, first, replay, again) => {
    expect(answersDiffer(json(first), json(replay), json(again))).toBe(false);
  });

  // The columns are the replay and the stored data. The first answer shows only the id.
  it.each<[string, unknown, unknown]>([
    ['a nested field', { id: 7, user: { pin: 1 } }, { id: 7, deep: { er: { pin: 1 } } }],
    ['an item of a list, at another index', { pin: [1] }, { pin: [0, 1] }],
    ['an item of a Set', { pin: 1 }, { pin: new Set([1]) }],
    ['a value of a Map', { pin: 1 }, new Map([['pin', 1]])],
    ['a value of a Map whose key is an object', { pin: 1 }, { pin: new Map([[{}, 1]]) }],
    ['a Date', { born: new Date(0) }, { born: new Date(0) }],
    ['a Buffer', { data: [1] }, { key: Buffer.from([1]) }],
    ["the id's value under another name", { pin: 7 }, { pin: 7 }],
  ])('shows hidden data in %s', (_name, replay, stored) => {
    expect(showsHiddenData(json({ id: 7 }), json(replay), stored)).toBe(true);
  });

  it.each<[string, unknown, unknown]>([
    ['has moved what the first answer shows', { id: 7 }, { order: { id: 7 } }],
    ['has a field that is not stored', { id: 7 }, { isReplay: true }],
    ['has another value in a hidden field', { id: 7 }, { pin: '***' }],
    ['fails', { id: 7 }, undefined],
    ['has no first answer to be compared with', undefined, { pin: 1 }],
  ])('shows no hidden data if it %s', (_name, first, replay) => {
    expect(showsHiddenData(json(first), json(replay), { id: 7, pin: 1 })).toBe(false);
  });
});
