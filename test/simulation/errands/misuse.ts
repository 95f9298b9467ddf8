// Calls that must be refused, whatever the store is doing.
import { codeOf } from '../workload/caller.js';
import { errorOf, type Story } from './errand.js';

const nothing = (): void => {};
const SECRET_OF_A_TOKEN = 'A'.repeat(22);

export const badArguments: Story = async (errand) => {
  const { locks, key, app } = errand;
  const attempts: (() => unknown)[] = [
    () => app.outsideLocks(7 as never),
    () => app.currentLock(),
    () => app.currentLock(key),
    () => locks.withLock([key, `${key}:2`], nothing, { once: true }),
    () => locks.withLock(key, nothing, { once: { fingerprint: () => 7 as never } }),
    () => locks.withToken(`${SECRET_OF_A_TOKEN}.YQ`, 7 as never),
    () => locks.release(7 as never),
    () => locks.release('no token'),
    () => locks.release(`2.${SECRET_OF_A_TOKEN}.YQ`),
    () => locks.rateLimit(key, undefined as never),
    () => locks.onOneInstance(key, nothing, undefined as never),
    () => locks.partition(key, 'ab' as never, nothing),
    () => locks.partition(key, [''], nothing),
    () => locks.partition(key, [7 as never], nothing),
    () => locks.partition(key, ['a'], nothing, { refresh: 2 ** 32 }),
    () => locks.holdLocks(function* () {}),
  ];
  for (const [index, attempt] of attempts.entries()) await errand.refuses(`misuse ${index}`, attempt);
};

/** The work of a generator would run after the release. */
export const lazyResults: Story = async (errand) => {
  for (const once of [undefined, { keepFor: 1000 }]) {
    const error = await errorOf(() => errand.locks.withLock(errand.key, async function* () {}, { once }));
    errand.always(error, 'a method that returns a generator fails');
    errand.whenCalm(codeOf(error) === 'LOCK_USAGE', 'a generator is refused');
  }
};

export const misuseInsideLocks: Story = (errand) => {
  const { locks, key, app } = errand;
  const method = async (): Promise<void> => {
    await errand.refuses('currentLock outside the chain', () => app.outsideLocks(() => app.currentLock()));
    await errand.refuses('a job on a held key', () => locks.onOneInstance(key, nothing, { window: 200 }));
    const error = await errorOf(() => locks.withLock(key, nothing));
    errand.always(error, 'a shared holder gets no exclusive lock on its key');
    errand.whenCalm(codeOf(error) === 'LOCK_USAGE', 'a stricter nested lock is refused');
  };
  return locks.withLock(key, method, { mode: 'shared', lease: 1000 });
};
