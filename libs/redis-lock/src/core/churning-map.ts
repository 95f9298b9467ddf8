/** A map is replaced after this many deletions, or after as many as it has entries, so that copying costs little for each. */
const FEWEST_DELETIONS = 256;

/**
 * A `Map` for entries that come and go by the thousand each second.
 *
 * V8 rebuilds a map's table after some deletions, and the old table keeps its entries and points to the new one. Once one
 * table has reached the old generation, all later ones therefore outlive the quick collections, and so does every claim
 * that was ever in them. Starting over with a new `Map` now and then breaks that chain.
 */
export class ChurningMap<K, V> {
  private entries = new Map<K, V>();
  private deletions = 0;

  get(key: K): V | undefined {
    return this.entries.get(key);
  }

  set(key: K, value: V): void {
    this.entries.set(key, value);
  }

  delete(key: K): void {
    this.entries.delete(key);
    if (++this.deletions < Math.max(FEWEST_DELETIONS, this.entries.size)) return;
    this.deletions = 0;
    this.entries = new Map(this.entries);
  }

  /** A copy, in the order of insertion, so that the map may change while the caller goes through it. */
  values(): V[] {
    return [...this.entries.values()];
  }
}
