import { createHash } from 'node:crypto';

/** A stream of choices that its seed decides. */
export class Random {
  private draws = 0;

  constructor(readonly seed: string) {}

  /** A stream of its own, so that what one part of a run draws does not depend on the pace of another. */
  fork(name: string | number): Random {
    return new Random(`${this.seed}/${name}`);
  }

  /** A whole number, with both ends included. */
  between(least: number, most: number): number {
    const draw = createHash('sha256').update(`${this.seed}#${this.draws++}`).digest().readUInt32BE();
    return least + (draw % (most - least + 1));
  }

  percent(chance: number): boolean {
    return this.between(1, 100) <= chance;
  }

  pick<T>(items: readonly T[]): T {
    return items[this.between(0, items.length - 1)];
  }

  shuffled<T>(items: readonly T[]): T[] {
    const left = [...items];
    return items.map(() => left.splice(this.between(0, left.length - 1), 1)[0]);
  }
}
