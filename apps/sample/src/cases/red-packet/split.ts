import { randomInt } from 'node:crypto';

/**
 * Splits `amount` into `count` whole shares of at least 1 that add up exactly. Each draw averages an even part of what
 * is left, so grabbing early is no advantage.
 */
export function split(amount: number, count: number): number[] {
  let spare = amount - count;
  return Array.from({ length: count }, (_, index) => {
    const sharesLeft = count - index;
    // Rounding at random keeps the average when there is less than one spare cent for each share.
    const most = Math.floor((2 * spare + randomInt(sharesLeft)) / sharesLeft);
    const extra = sharesLeft === 1 ? spare : randomInt(most + 1);
    spare -= extra;
    return 1 + extra;
  });
}
