// The options and endings of leaders, partitions, rates and scheduled jobs that their own workloads leave out.
import type { Random } from '../random.js';
import type { Story } from './errand.js';

const abortOf = (signal: AbortSignal): Promise<void> =>
  new Promise((resolve) => (signal.aborted ? resolve() : signal.addEventListener('abort', () => resolve())));

/** A leader whose method throws in the first term, returns a generator in the second, and stops properly in the third. */
export function failingLeader(random: Random): Story {
  const ending = random.oneOf(['reason', 'AbortError', 'own stop']);
  return async (errand) => {
    const { locks, key, world, process } = errand;
    const events = errand.heard('leader', key, 'isLeader');
    const starts: number[] = [];
    const method = async (signal: AbortSignal): Promise<unknown> => {
      const term = starts.push(process.now());
      if (term === 1) throw new Error('It fails.');
      if (term === 2) return (function* () {})();
      if (ending === 'own stop') return leadership.stop();
      await abortOf(signal);
      throw ending === 'reason' ? signal.reason : Object.assign(new Error('Stopped.'), { name: 'AbortError' });
    };
    const leadership = locks.lead(key, method, { lease: 1000 });
    await errand.sleep(1500 + world.moment * 10);
    await leadership.stop();

    // A timer may ring a little early.
    const isDelayed = [250, 500].every((delay, i) => !(starts[i + 1] - starts[i] < delay - 2));
    errand.always(isDelayed, 'the delay after a failure starts at 250 ms and doubles');
    errand.always(!leadership.isLeader, 'a candidate that has stopped does not lead');
    errand.always(
      events.join() === starts.map(() => 'true,false').join(),
      'each term publishes one event at its start and one at its end',
    );
    errand.whenCalm(starts.length === 3, 'a leader that has failed leads again');
  };
}

export function loneMember(random: Random): Story {
  const source = random.oneOf(['array', 'failing', 'slow', 'slow and failing']);
  return async (errand) => {
    const { locks, key } = errand;
    const assigned = errand.heard('partition', key, 'assigned');
    let readings = 0;
    const read = async (): Promise<string[]> => {
      if (++readings === 1) return ['a', 'b', 'a'];
      if (source.includes('slow')) await errand.sleep(2000);
      if (source.includes('failing')) throw new Error('It fails.');
      return ['c'];
    };
    const method = (id: string): void =>
      errand.always(id !== 'c', 'a list of ids that arrives after stop() is ignored');
    const partition =
      source === 'array'
        ? locks.partition(key, ['a', 'b', 'a'], method, { lease: 1000 })
        : locks.partition(key, read, method, { lease: 1000, refresh: 500 });
    await errand.sleep(2000);
    errand.whenCalm(partition.owned.toSorted().join() === 'a,b', 'the only member runs each id of the last list');
    await partition.stop();
    errand.always(partition.owned.length === 0, 'a member that has stopped runs nothing');
    errand.whenCalm(assigned.join() === '2,0', `each change is an event, but there are ${assigned.join()}`);
  };
}

export function rateWithFallbacks(random: Random): Story {
  const onBusy = random.oneOf(['skip', () => 'busy'] as const);
  const onUnavailable = random.oneOf(['skip', 'run', () => 'unavailable'] as const);
  return async (errand) => {
    const { locks, key, world } = errand;
    const events = errand.heard('rate', key, 'outcome');
    const rate = { limit: 1, per: 1000, wait: 0, onBusy, onUnavailable };
    let startedAt = -Infinity;
    for (let call = 0; call < 4; call++) {
      const outcome = await locks.rateLimit(key, rate);
      const expected: unknown = {
        started: true,
        busy: onBusy === 'skip' ? undefined : 'busy',
        unavailable: { skip: undefined, run: true, function: 'unavailable' }[
          typeof onUnavailable === 'string' ? onUnavailable : 'function'
        ],
      }[events[call] as string];
      errand.always(events.length === call + 1 && outcome === expected, 'each call has one event, and its fallback');
      if (events[call] === 'started') {
        const isForgotten = world.store.forgotAt >= errand.beganAt;
        errand.always(isForgotten || world.now - startedAt >= rate.per, 'a call that skips the wait keeps the limit');
        startedAt = world.now;
      }
      await errand.sleep(400);
    }
    errand.whenCalm(
      events.join() === 'started,busy,busy,started',
      'after a start, a rate of one is busy until `per` has passed',
    );
  };
}

export const repeatedTick: Story = async (errand) => {
  const outcomes = errand.heard('schedule', errand.key, 'outcome');
  const tick = (): Promise<unknown> => errand.locks.onOneInstance(errand.key, () => 'done', { window: 1000 });
  const results = [await tick(), await tick()];
  errand.whenCalm(results.join() === 'done,' && outcomes.join() === 'ran,skipped', 'a window has one run');
};
