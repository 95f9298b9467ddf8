// What a repeat of a call with `once` gets, for each kind of result.
import { inspect, isDeepStrictEqual } from 'node:util';
import { ClassSerializerInterceptor } from '@nestjs/common';
import * as classTransformer from 'class-transformer';
import type { Random } from '../random.js';
import { codeOf } from '../workload/caller.js';
import { type Errand, errorOf, type Story } from './errand.js';
import { type Sample, SAMPLES, SECRET } from './result-samples.js';

/**
 * Makes the library believe that the app uses `ClassSerializerInterceptor`, or that it does not. The library reads a variable
 * of Nest's, in which each new interceptor stores its `transformerPackage`.
 */
function setInterceptor(isInUse: boolean): void {
  const transformerPackage = isInUse ? classTransformer : {};
  new ClassSerializerInterceptor(undefined, { transformerPackage: transformerPackage as never });
}

/** How often a client would see the secret. */
function secretsIn(value: unknown): number {
  if (!inspect(value, { depth: null }).includes(SECRET)) return 0;
  return inspect(classTransformer.instanceToPlain(value), { depth: null }).split(SECRET).length - 1;
}

function judgeCopy(errand: Errand, { make, repeat }: Sample, copy: unknown): void {
  const about = `the copy ${inspect(copy)}`;
  errand.always(repeat !== 'refused', `there is no copy of what cannot be stored, but there is ${about}`);
  if (repeat === 'equal') errand.always(isDeepStrictEqual(copy, make()), `${about} equals the result`);
  errand.always(secretsIn(copy) <= secretsIn(make()), `${about} hides what the result hides`);
}

async function callTwice(errand: Errand, index: number, usesInterceptor: boolean): Promise<void> {
  const sample = SAMPLES[index];
  const { make, revive, repeat } = sample;
  for (const isRepeat of [false, true]) {
    let own: { result: unknown } | undefined;
    const method = (): unknown => {
      setInterceptor(usesInterceptor);
      errand.whenCalm(!isRepeat, `a repeat of sample ${index} does not run`);
      return (own = { result: make() }).result;
    };
    try {
      const result = await errand.locks.withLock(`${errand.key}:${index}`, method, { once: { keepFor: 3000, revive } });
      if (own) errand.always(Object.is(result, own.result), `the caller gets sample ${index} itself`);
      else judgeCopy(errand, sample, result);
    } catch (error) {
      if (codeOf(error) !== 'LOCK_USAGE') throw error;
      errand.always(!own && repeat === 'refused', `sample ${index} is not refused, but it is: ${String(error)}`);
    }
  }
}

export function results(random: Random): Story {
  const chosen = [...SAMPLES.keys()].filter(() => random.chance(0.25));
  const usesInterceptor = random.chance(0.5);
  return async (errand) => {
    for (const index of chosen) await errand.unlessFaulted(callTwice(errand, index, usesInterceptor));
  };
}

/** A result with classes is never given to a call that could not restore them. */
export const copyWithoutRevive: Story = async (errand) => {
  const { make, revive } = SAMPLES.filter((sample) => sample.revive)[1];
  const method = (): unknown => (setInterceptor(true), make());
  await errand.locks.withLock(errand.key, method, { once: { keepFor: 3000, revive } });
  let hasRun = false;
  const error = await errorOf(() =>
    errand.locks.withLock(errand.key, () => (hasRun = true), { once: { keepFor: 3000 } }),
  );
  errand.always(hasRun || error, 'a call without revive gets no copy');
  errand.whenCalm(codeOf(error) === 'LOCK_USAGE', 'a call without revive is refused');
};
