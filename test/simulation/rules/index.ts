import type { World } from '../world/world.js';
import { deadlocks } from './features/deadlocks.js';
import { errands } from './features/errands.js';
import { fallbacks } from './features/fallbacks.js';
import { forcedReleases } from './features/force-release.js';
import { leaders } from './features/leaders.js';
import { loans } from './features/loans.js';
import { maxWaiters } from './features/max-waiters.js';
import { results } from './features/once.js';
import { partitions } from './features/partitions.js';
import { rates } from './features/rates.js';
import { schedules } from './features/schedules.js';
import { scopes } from './features/scopes.js';
import { tokens } from './features/tokens.js';
import { fences } from './fences.js';
import { held } from './held.js';
import { holdTimes, wholeLease } from './leases.js';
import { leftovers } from './leftovers.js';
import { limits } from './limits.js';
import { order } from './order.js';
import { causes, timeliness } from './outcomes.js';
import { progress, releases } from './progress.js';
import type { Rule } from './rule.js';

const FEATURES = [results, leaders, tokens, loans, scopes, deadlocks, fallbacks, maxWaiters, forcedReleases];
const JOBS = [schedules, rates, partitions, errands];
const SAFETY = [limits, fences, held, wholeLease, holdTimes];
const SERVICE = [order, causes, timeliness, progress, releases, leftovers];

export const allRules = (world: World): Rule[] =>
  [...FEATURES, ...JOBS, ...SAFETY, ...SERVICE].map((rule) => rule(world));
