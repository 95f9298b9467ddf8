// Bugs that show that each rule can fail. Each is a patch to a copy of the source, and fails loudly once it no longer fits.
import { FEATURES } from './plants/features.js';
import { LOCK } from './plants/lock.js';
import type { Plant } from './plants/plant.js';

export const PLANTS: Record<string, Plant> = { ...LOCK, ...FEATURES };
