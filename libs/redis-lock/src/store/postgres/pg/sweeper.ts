import type { Environment, Timer } from '../../../time/environment.js';
import { StoreFailure } from '../../protocol.js';
import type { Pool } from './pool.js';
import { sweepSql } from './sql.js';

/**
 * How many rows one statement deletes. Rows with large results take a hundred times longer than others, and a statement
 * that times out deletes nothing. So a sweep starts small, and the limit follows the time that the last statement took.
 */
const FEWEST_ROWS = 200;
const MOST_ROWS = 2000;
const QUICK_SWEEP_MS = 300;

const SHORTEST_PAUSE_MS = 5000;
/** Another instance may have left rows that are due sooner than any that this one has seen. */
const LONGEST_PAUSE_MS = 3_600_000;

/**
 * Deletes the rows of finished locks and expired results. Every instance that writes does so, beginning with its first
 * write, so short scripts also clean up after each other. Between writes it sleeps until the next row is due.
 */
export class Sweeper {
  private next: { readonly at: number; readonly timer: Timer } | undefined;
  private state: 'unused' | 'sweeping' | 'resting' | 'closed' = 'unused';
  private limit = FEWEST_ROWS;

  constructor(
    private readonly pool: Pool,
    private readonly table: string,
    private readonly env: Environment,
  ) {}

  wrote(): void {
    if (this.state === 'unused') void this.sweep();
    else this.sweepIn(SHORTEST_PAUSE_MS);
  }

  close(): void {
    this.state = 'closed';
    this.next?.timer.cancel();
  }

  private sweepIn(ms: number): void {
    const at = this.env.now() + ms;
    if (this.state === 'closed' || (this.next && this.next.at <= at)) return;
    this.next?.timer.cancel();
    const timer = this.env.setTimer(ms, () => {
      this.next = undefined;
      if (this.state === 'resting') void this.sweep();
    });
    this.next = { at, timer };
  }

  private async sweep(): Promise<void> {
    this.state = 'sweeping';
    const { limit } = this;
    const sentAt = this.env.now();
    const outcome = await this.pool.run({ text: sweepSql(this.table), values: [limit], writes: true });
    if (this.state !== 'sweeping') return;
    this.state = 'resting';
    const wasQuick = !(outcome instanceof StoreFailure) && this.env.now() - sentAt < QUICK_SWEEP_MS;
    this.limit = wasQuick ? Math.min(limit * 2, MOST_ROWS) : FEWEST_ROWS;
    if (outcome instanceof StoreFailure) return this.sweepIn(SHORTEST_PAUSE_MS);
    const [count, dueIn] = outcome[0];
    if (Number(count) === limit) this.sweepIn(1);
    else if (dueIn !== null) this.sweepIn(Math.min(Math.max(Number(dueIn) + 1, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS));
  }
}
