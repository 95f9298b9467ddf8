/** The value that this share of `sorted` does not exceed. */
export const percentile = (sorted: ArrayLike<number>, share: number): number =>
  sorted[Math.max(0, Math.ceil(share * sorted.length) - 1)];

export const median = (values: readonly number[]): number => percentile(Float64Array.from(values).sort(), 0.5);

export const sum = (values: readonly number[]): number => values.reduce((total, value) => total + value, 0);
