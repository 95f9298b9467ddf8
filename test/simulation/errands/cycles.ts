// Deadlocks of shapes that the episode's four keys cannot have.
import { codeOf } from '../workload/caller.js';
import type { Errand, Story } from './errand.js';

/** More than the 32 keys that a holder lists in its `waitingFor`. */
const MANY = 34;
/** The wait is longer than the 3 s within which the library finds a cycle. */
const TERMS = { lease: 3000, wait: 3600 };

/** The keys of each deadlock that is reported among the errand's keys. */
function reportsOf(errand: Errand): string[][] {
  const reports: string[][] = [];
  errand.world.listen<{ keys: string[] }>('deadlock', ({ keys }) => {
    if (keys[0].startsWith(`${errand.key}:`)) reports.push(keys.map((key) => key.slice(errand.key.length + 1)));
  });
  return reports;
}

/**
 * Takes one key, and a moment later asks for all of `wanted` side by side. With no `wanted`, it just holds the key
 * for one `wait`.
 */
async function holdAndWant(errand: Errand, held: string, ...wanted: string[]): Promise<void> {
  const lock = (name: string, method: () => unknown): Promise<unknown> => {
    const call = errand.locks.withLock(`${errand.key}:${name}`, method, { ...TERMS, label: name });
    return errand.unlessFaulted(
      call.catch((error: unknown) => (codeOf(error) === 'LOCK_BUSY' ? undefined : Promise.reject(error))),
    );
  };
  await lock(held, async () => {
    await errand.sleep(wanted.length > 0 ? 100 : TERMS.wait);
    await Promise.all(wanted.map((name) => lock(name, () => {})));
  });
}

const names = (stem: string, count: number): string[] => Array.from({ length: count }, (_, i) => `${stem}${i}`);

/** An outer call holds both keys, and two nested calls take them in opposite orders. They deadlock without asking the store. */
export const cycleOfTurns: Story = async (errand) => {
  const reports = reportsOf(errand);
  const both = (): Promise<unknown> => Promise.all([holdAndWant(errand, 'a', 'b'), holdAndWant(errand, 'b', 'a')]);
  await errand.locks.withLock([`${errand.key}:a`, `${errand.key}:b`], both, TERMS);
  errand.whenCalm(reports.join(';') === 'a,b', 'a cycle of turns is reported once');
};

export const longCycles: Story = async (errand) => {
  const reports = reportsOf(errand);
  const rings = [names('m', 2), names('r', MANY), names('c', 2)];
  await Promise.all(
    rings.flatMap((ring) => ring.map((name, i) => holdAndWant(errand, name, ring[(i + 1) % ring.length]))),
  );
  const isRing = (keys: string[]): boolean => rings.some((ring) => ring.toSorted().join() === keys.join());
  errand.always(reports.every(isRing), 'a report has the keys of one cycle');
  errand.whenCalm(reports.length === rings.length, 'each cycle is reported once');
};

/** The holder of "hub" waits for many keys. Only the last of them, "spoke", closes a cycle: its holder waits for "hub". */
export const wideCycle: Story = async (errand) => {
  const reports = reportsOf(errand);
  const [idle, blocked] = [names('idle', MANY), names('blocked', 3)];
  await Promise.all([
    ...idle.map((name) => holdAndWant(errand, name)),
    ...blocked.map((name) => holdAndWant(errand, name, idle[0], idle[1])),
    holdAndWant(errand, 'hub', ...idle, ...blocked, 'spoke'),
    holdAndWant(errand, 'spoke', 'hub'),
  ]);
  errand.always(
    reports.every((keys) => keys.join() === 'hub,spoke'),
    'a report names only the keys of the cycle',
  );
  errand.whenCalm(reports.length === 1, 'a cycle is found however many other waits its holders have');
};
