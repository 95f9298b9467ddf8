import { describe, expect, it } from '@jest/globals';
import { endingAfter } from './outcome.js';

const LOST_AFTER_RETURN = { code: 'LOCK_LOST', hasResult: true };

describe('a loss after the method has returned', () => {
  it.each([
    [1000, 'returned'],
    [1001, 'threw'],
  ])('is searched for among 1,000 errors: as the last of a chain of %i, the handler %s', (length, ending) => {
    let error: object = LOST_AFTER_RETURN;
    for (let count = 1; count < length; count++) error = { cause: error };
    expect(endingAfter(error)).toBe(ending);
  });

  it('is found beside errors that form a cycle, and beside values that are no errors', () => {
    const errors: unknown[] = [null, 'text', { errors: 7 }];
    errors.push({ errors }, { cause: LOST_AFTER_RETURN });
    expect(endingAfter({ errors })).toBe('returned');
  });
});

it('stops searching an error that makes a new cause each time', () => {
  const endless = () => ({
    get cause() {
      return endless();
    },
  });
  expect(endingAfter(endless())).toBe('threw');
});
