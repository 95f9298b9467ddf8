// A locked method that closes its own app, while other calls wait for its key.
import { marker } from '../markers.js';
import type { Random } from '../random.js';
import { errorOf, type Story } from './errand.js';

const OUTLASTS = marker('a method that still holds its key when its own app.close() resolves');

export function closingFromInside(random: Random): Story {
  const mode = random.oneOf(['shared', 'exclusive', 'exclusive'] as const);
  return async (errand) => {
    const { locks, app, process, world } = errand;
    const key = `${errand.key}:held`;
    const terms = { lease: 1000, wait: 3000 };
    let waiters: Promise<unknown>[] = [];
    let isClosing = false;
    const waiter = (keys: string[]): Promise<unknown> =>
      app.outsideLocks(() => errorOf(() => locks.withLock(keys, () => {}, terms)));

    const method = async (): Promise<void> => {
      waiters = [waiter([key]), waiter([`${errand.key}:earlier`, key])];
      await errand.sleep(100);
      if (process.state !== 'running') return;
      const wasCalm = errand.isCalm;
      const closed = app.close();
      isClosing = true;
      // The rules must see a close that resolves only once the connections have closed. A close from inside the method
      // resolves sooner, so a second one is made outside the method's call chain.
      app.outsideLocks(() => void process.close());
      await closed;

      const isInTime = world.now - process.closingSince < world.plan.drainTimeout * 0.99 - 1;
      const isHeld = !(await errorOf(app.assertLocksHeld));
      const isUndisturbed = wasCalm && world.troubledUntil < errand.beganAt;
      errand.always(isHeld || !isInTime || !isUndisturbed, 'the method keeps its lock until it ends');
      if (isHeld) world.reach(OUTLASTS);
    };
    await errand.unlessFaulted(locks.withLock(key, method, { ...terms, mode }));
    await Promise.all(waiters);
    if (isClosing) errand.always(!(await locks.health()).available, 'an app that is closing is not healthy');
  };
}
