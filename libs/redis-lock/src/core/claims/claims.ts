import { UNLIMITED } from '../../settings/lock-settings.js';
import type { ClaimStore, StoreListener } from '../../store/lock-store.js';
import type { Terms } from '../../store/protocol.js';
import type { Environment } from '../../time/environment.js';
import { ChurningMap } from '../churning-map.js';
import type { Scheduler } from '../scheduler.js';
import type { Event } from './claim-states.js';
import type { Claim } from './claim.js';
import { Line, type LineHost, type Waiter } from './line.js';

/** A key that some calls of this instance wait for or hold. */
export interface KeyInUse {
  readonly key: string;
  /** How many calls wait for it or hold it, and how many of those wait. */
  users: number;
  waiters: number;
  /** The line that a newcomer with the same terms may join. */
  openLine: Line | undefined;
}

const areAlike = (a: Terms, b: Terms): boolean => a.limit === b.limit && a.weight === b.weight && a.lease === b.lease;

/** The claims of one app. It puts waiters into lines, and hands the store's notices to their claims. */
export class Claims implements LineHost, StoreListener {
  readonly live = new ChurningMap<number, Claim>();
  private readonly keys = new ChurningMap<string, KeyInUse>();
  private lastId = 0;

  constructor(
    readonly store: ClaimStore,
    readonly env: Environment,
    readonly scheduler: Scheduler,
  ) {
    store.listen(this);
  }

  nextClaimId(): number {
    return ++this.lastId;
  }

  isInUse(key: string): boolean {
    return this.keys.get(key) !== undefined;
  }

  /** Counts one more user of `key`, until `stopUsing`. */
  startUsing(key: string): KeyInUse {
    let inUse = this.keys.get(key);
    if (!inUse) this.keys.set(key, (inUse = { key, users: 0, waiters: 0, openLine: undefined }));
    inUse.users++;
    return inUse;
  }

  stopUsing(inUse: KeyInUse): void {
    if (--inUse.users === 0) this.keys.delete(inUse.key);
  }

  lineFor({ settings, manner }: Waiter, inUse: KeyInUse): Line {
    if (manner !== 'queue') return new Line(this, settings, 1);
    // In a line, a waiter can inherit an earlier place in the store's queue. It would then overtake the waiters of other
    // instances, which fair and shared calls must never do.
    const mayShare = !settings.fair && settings.limit !== UNLIMITED;
    if (mayShare && inUse.openLine && areAlike(inUse.openLine.settings, settings)) return inUse.openLine;
    // This waiter takes a place of its own in the store, so those that came before it take theirs first.
    inUse.openLine?.addRoom(Infinity);
    const line = new Line(this, settings, Math.floor(settings.limit / settings.weight));
    inUse.openLine = mayShare ? line : undefined;
    return line;
  }

  notify(id: number, event: Event): void {
    this.live.get(id)?.handle(event);
  }

  notifyAll(event: Event): void {
    for (const claim of this.live.values()) claim.handle(event);
  }

  stageOf(id: number): 'asking' | 'later' | 'ended' {
    const tag = this.live.get(id)?.state.tag;
    if (tag === undefined) return 'ended';
    return tag === 'asking' || tag === 'queued' ? 'asking' : 'later';
  }
}
