import { until } from '../../support/waiting.js';

/** The strategies that must go wrong on two replicas. */
export const BROKEN_STRATEGIES = ['unsafe', 'process-lock'];

/**
 * Runs rounds on fresh data until one reports damage, and fails if none does. Nothing stages these races, so on a busy
 * machine the calls of one round can miss each other.
 */
export const untilDamaged = <T>(round: () => Promise<T>): Promise<NonNullable<T>> => until(round, 20_000);
