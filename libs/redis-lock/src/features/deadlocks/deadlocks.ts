// Deadlock detection. Each holder shows in the store which keys its call chain has long waited for. Each instance with
// such a holder follows those waits through the store, and looks for a cycle.
import type { Core, HeldKey, Wait } from '../../core/interface.js';
import { channels, type LockDeadlockEvent } from '../../events.js';
import { shownKey } from '../../keys/key-spaces.js';
import type { LockHolder } from '../../store/protocol.js';
import type { Timer } from '../../time/environment.js';
import { cyclesIn, type Reading } from './cycles.js';
import { MOST_SHOWN, ShownWaits } from './shown-waits.js';
import { WaitGraph } from './wait-graph.js';

/** A shorter wait is neither shown nor followed, and so costs the store nothing. */
const LONG_WAIT_MS = 1000;
const TICK_MS = 250;
/** The least time from one reading to the next while no cycle is suspected. A reading of thousands of keys adds to it. */
const READING_PAUSE_MS = 400;
const READING_PAUSE_PER_KEY_MS = 0.25;
/** A reading asks for this many keys at a time, so that it never holds up the event loop or the renewals. */
const KEYS_AT_ONCE = 256;
/** A lease that ends this much later than before has been renewed. Less may be the rounding of a holder's two times. */
const RENEWED_BY_MS = 20;
const WHY = 'The lock is busy, and its holder waits for a lock that this call holds. Try again later.';

type Member = { readonly key: string } & Pick<LockHolder, 'owner' | 'name' | 'label'>;

/** A cycle of the last reading. Until it is reported, it has its holders' lease ends from when it was first seen. */
type Suspect = { readonly leaseEnds: readonly number[] } | 'reported';

/** Counted from the grant, so it moves only when the holder renews. */
const leaseEndOf = ({ heldFor, expiresIn }: LockHolder): number => heldFor + expiresIn;

const describe = ({ key, owner, name, label }: Member): string =>
  `"${shownKey(key)}" is held by ${owner} (${name}${label === undefined ? '' : `, ${label}`})`;

/** From now on the app's holders show what they wait for, and cycles are reported, or with `'fail'` broken. */
export function watchDeadlocks(core: Core, onDeadlock: 'log' | 'fail'): void {
  const watch = new DeadlockWatch(core, onDeadlock);
  core.onNestedWait((wait) => watch.add(wait));
  // An app that has nothing left to wait for then leaves no timer behind.
  core.closing.addEventListener('abort', watch.tick);
}

/** It has a timer only while there are waits. */
class DeadlockWatch {
  /** When each wait began, the oldest first. Most have ended long before the next tick drops them. */
  private readonly waits = new Map<Wait, number>();
  private readonly shownWaits: ShownWaits;
  private graph: WaitGraph;
  private timer: Timer | undefined;
  /** It is `Infinity` while a reading is on its way. */
  private readAt = 0;
  private suspects = new Map<string, Suspect>();
  private readonly reportedTurns = new WeakSet<Wait>();

  constructor(
    private readonly core: Core,
    private readonly onDeadlock: 'log' | 'fail',
  ) {
    this.shownWaits = new ShownWaits(
      (wait) => this.waits.get(wait)!,
      () => core.env.random(),
    );
    this.graph = new WaitGraph([], this.shownWaits.choose);
  }

  add(wait: Wait): void {
    this.waits.set(wait, this.core.env.now());
    this.timer ??= this.core.env.setTimer(TICK_MS, this.tick);
  }

  readonly tick = (): void => {
    const { env } = this.core;
    const now = env.now();
    const longWaits: Wait[] = [];
    for (const [wait, beganAt] of this.waits) {
      if (!wait.isWaiting) this.waits.delete(wait);
      else if (now - beganAt >= LONG_WAIT_MS) longWaits.push(wait);
    }
    this.timer?.cancel();
    this.timer = this.waits.size > 0 ? env.setTimer(TICK_MS, this.tick) : undefined;

    this.show(new WaitGraph(longWaits, this.shownWaits.choose));
    for (const cycle of this.graph.cyclesOfTurns) this.judgeTurns(cycle);
    if (this.graph.shown.size === 0) {
      this.suspects.clear();
      this.shownWaits.forget();
    } else if (now >= this.readAt) {
      void this.lookForCycles(now);
    }
  };

  private show(graph: WaitGraph): void {
    for (const held of this.graph.shown.keys()) if (!graph.shown.has(held)) held.showWaitingFor([]);
    for (const [held, waits] of graph.shown) held.showWaitingFor(waits.map(({ key }) => key));
    this.graph = graph;
  }

  private async lookForCycles(now: number): Promise<void> {
    this.readAt = Infinity;
    // In an outage nothing can be known, and the waits report the outage themselves.
    const reading = await this.read().catch(() => undefined);
    if (reading && reading.size > MOST_SHOWN) this.shownWaits.learnFrom(reading, this.graph.keysOnLoops(reading));
    if (reading) this.judge(reading);
    const isSuspicious = [...this.suspects.values()].some((suspect) => suspect !== 'reported');
    this.readAt = isSuspicious ? 0 : now + Math.max(READING_PAUSE_MS, (reading?.size ?? 0) * READING_PAUSE_PER_KEY_MS);
  }

  /** Reads the holders of the keys that are waited for here, of the keys that those wait for, and so on. */
  private async read(): Promise<Reading> {
    const reading = new Map<string, LockHolder[]>();
    const known = this.graph.wantedKeys();
    const keys = [...known];
    while (reading.size < keys.length) {
      const next = keys.slice(reading.size, reading.size + KEYS_AT_ONCE);
      const states = await Promise.all(next.map((key) => this.core.store.inspect(key)));
      next.forEach((key, at) => reading.set(key, states[at]?.holders.toSorted((a, b) => a.fence - b.fence) ?? []));
      for (const { waitingFor } of states.flatMap((state) => state?.holders ?? [])) {
        for (const key of waitingFor) if (!known.has(key) && known.add(key)) keys.push(key);
      }
    }
    return reading;
  }

  /**
   * A reading is not the state of one moment, and an instance that has died is still shown as waiting. So every
   * instance in a cycle renews its holders, and the cycle counts once each has done so and still shows the same wait.
   */
  private judge(reading: Reading): void {
    const earlier = this.suspects;
    this.suspects = new Map();
    for (const keys of cyclesIn(reading)) {
      const holders = keys.flatMap((key) => reading.get(key)!.map((holder) => ({ ...holder, key })));
      const own = holders.map(({ key, fence }) => this.graph.heldAs(key, fence));
      if (!own.some(Boolean)) continue;
      const id = JSON.stringify(holders.map(({ key, fence }) => [key, fence]));
      const suspect = earlier.get(id) ?? { leaseEnds: holders.map(leaseEndOf) };
      this.suspects.set(id, suspect);
      if (suspect === 'reported') continue;
      for (const held of own) held?.renew();
      if (!holders.every((holder, at) => leaseEndOf(holder) > suspect.leaseEnds[at] + RENEWED_BY_MS)) continue;

      // All instances agree on the newest holder, which has the least to lose. Its instance alone acts.
      const newest = holders.reduce((best, { fence }, at) => (fence > holders[best].fence ? at : best), 0);
      const wait = this.waitOnCycle(own[newest], new Set(keys));
      if (!wait) continue;
      // If the same call chain has another wait in the cycle, the next readings find the cycle anew.
      if (this.onDeadlock === 'fail') this.suspects.delete(id);
      else this.suspects.set(id, 'reported');
      this.report(keys, holders, wait);
    }
  }

  private waitOnCycle(held: HeldKey | undefined, keys: ReadonlySet<string>): Wait | undefined {
    return held && this.graph.shown.get(held)!.findLast((wait) => wait.isWaiting && keys.has(wait.key));
  }

  /** A cycle of turns lies wholly in this instance's memory, so one look is enough. */
  private judgeTurns(cycle: readonly Wait[]): void {
    if (this.onDeadlock === 'log' && cycle.some((wait) => this.reportedTurns.has(wait))) return;
    for (const wait of cycle) this.reportedTurns.add(wait);
    const members = cycle.map(({ key, reenters }) => ({ ...reenters!.settings, key, owner: 'this process' }));
    this.report([...new Set(members.map(({ key }) => key))].sort(), members, cycle.at(-1)!);
  }

  private report(cycle: readonly string[], members: readonly Member[], wait: Wait): void {
    const keys = cycle.map(shownKey);
    const isEnded = this.onDeadlock === 'fail';
    const outcome = isEnded
      ? `The wait for "${shownKey(wait.key)}" now fails, so that the others can go on.`
      : 'They wait until the "wait" of one of them ends.';
    const more = members.length > MOST_SHOWN ? `; and ${members.length - MOST_SHOWN} more` : '';
    const holders = members.slice(0, MOST_SHOWN).map(describe).join('; ') + more;
    this.core.log.warnSparingly('deadlock', `Deadlock: ${holders}. Each waits for another. ${outcome}`);
    if (channels.deadlock.hasSubscribers) channels.deadlock.publish({ keys } satisfies LockDeadlockEvent);
    if (isEnded)
      wait.refuse({ tag: 'busy', why: WHY, holder: members.find(({ key }) => key === wait.key), deadlock: keys });
  }
}
