import type { Journal } from './history/journal.js';
import type { StorageRequest } from './worker/messages.js';

/** The database that the locks guard: a counter for each key. A read stamps its fence, and a write must match it. */
export class FencedStorage {
  writes = 0;
  private readonly rows: Map<string, { value: number; stamp: number }> = new Map();

  constructor(private readonly journal: Pick<Journal, 'record'>) {}

  /** Gives the row's value, or nothing if the fence is stale. */
  serve(request: StorageRequest): number | undefined {
    const { call, key, fence } = request;
    const row = this.rows.get(key) ?? { value: 0, stamp: 0 };
    this.rows.set(key, row);
    if (request.verb === 'read' && fence >= row.stamp) row.stamp = fence;
    if (fence !== row.stamp) {
      this.journal.record({ type: 'refused', call, key });
      return undefined;
    }
    if (request.verb === 'write') {
      row.value = request.value;
      this.writes++;
      this.journal.record({ type: 'written', call, key, value: row.value });
    }
    return row.value;
  }
}
