// What the app can observe of its locks, while they are held and afterwards: `currentLock`, events, gauges and health.
import type { HeldLock } from '../../../libs/redis-lock/src/index.js';
import { errorOf, type Story } from './errand.js';

const TERMS = { lease: 1000, wait: 2000 };

export const keptLock: Story = async (errand) => {
  const { locks, key, app } = errand;
  const kept = errand.heard('kept', key, 'key');
  const view = await locks.holdLocks(async (): Promise<HeldLock> => {
    const fence = await locks.withLock(key, (lock) => lock.fence, TERMS);
    errand.always(app.currentLock(key).fence === fence, 'a scope shows the lock that it keeps');
    errand.always(kept.length === 1, 'keeping a key publishes one event');
    await errand.refuses('currentLock for another key', () => app.currentLock(`${key}:2`));
    await errand.refuses('currentLock without a key in a scope', () => app.currentLock());
    app.currentLock(key).assertHeld();
    return app.currentLock(key);
  });
  await errand.refuses('assertHeld after the scope', view.assertHeld, 'LOCK_LOST');
};

/** A timer that a method has started is still in that method's call chain when the method has ended. */
export const outlivedCall: Story = async (errand) => {
  const { locks, key, app } = errand;
  let end!: () => void;
  const ended = new Promise<void>((resolve) => (end = resolve));
  let later: Promise<unknown> | undefined;
  await locks.withLock(key, () => void (later = ended.then(() => errorOf(app.assertLocksHeld))), TERMS);
  end();
  errand.always(!(await later), 'assertLocksHeld ignores a call that has ended');
};

export const releasedHandle: Story = async (errand) => {
  const { locks, key, app } = errand;
  const [acquired, released] = ['acquired', 'released'].map((channel) => errand.heard(channel, key, 'name'));
  const handle = await locks.acquire(key, { ...TERMS, name: errand.key });
  const isListed = (): boolean => app.activity().held.some(({ name }) => name === errand.key);
  errand.whenCalm(isListed(), 'the gauges count a handle');
  const releasing = handle.release();
  errand.always(handle.release() === releasing, 'a second release joins the first');
  await releasing;
  errand.always(!isListed(), 'the gauges count no released handle');
  errand.whenCalm(
    acquired.length === 1 && released.length === 1,
    'a hold publishes one "acquired" and one "released" event',
  );
  await errand.refuses('a detach after the release', () => handle.detach(1000), 'LOCK_LOST');
};

export const twoTokens: Story = async (errand) => {
  const { locks, key } = errand;
  const steps = errand.heard('handover', key, 'step');
  const tokenFor = async (name: string): Promise<string> => (await locks.acquire(name, TERMS)).detach(3000);
  const [own, other] = [await tokenFor(key), await tokenFor(`${key}:2`)];
  const method = async (): Promise<void> => {
    await errand.refuses('a release of the token in use', () => locks.release(own));
    errand.whenCalm(await locks.release(other), 'another token can be released inside withToken');
  };
  await locks.withToken(own, method, TERMS);
  errand.whenCalm(
    steps.join() === 'detached,borrowed,released',
    `each step is an event, but there are ${steps.join()}`,
  );
};

export const sharedSignal: Story = async (errand) => {
  const { locks, key } = errand;
  await using _holder = await locks.acquire(key, TERMS);
  const cancellation = new AbortController();
  const wait = (): Promise<unknown> =>
    errorOf(() => locks.withLock(key, () => {}, { ...TERMS, signal: cancellation.signal }));
  const waits = [wait(), wait()];
  await errand.sleep(100);
  cancellation.abort();
  const errors = await Promise.all(waits);
  errand.whenCalm(
    errors.every((error) => error === cancellation.signal.reason),
    'one signal ends all its waits',
  );
};

export const health: Story = async (errand) => {
  const wasClosing = errand.locks.closing.aborted;
  const { available } = await errand.locks.health();
  errand.always(!(wasClosing && available), 'an app that is closing is not healthy');
  errand.whenCalm(available, 'a store that answers is healthy');
};
