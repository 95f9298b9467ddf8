import { crowds, races, steadyCallers } from './crowds.js';
import { deadlocks } from './deadlocks.js';
import { errands, idempotentRequests } from './errands.js';
import type { Feature } from './feature.js';
import { leaders } from './leaders.js';
import { loans } from './loans.js';
import { nesting } from './nesting.js';
import { forgetting, once } from './once.js';
import { fallbacks, handles, maxHold, maxWaiters, minHold, severalKeys } from './options.js';
import { partitions } from './partitions.js';
import { rates } from './rates.js';
import { schedules } from './schedules.js';
import { jobChains, scopes } from './scopes.js';
import { tokens } from './tokens.js';

/** Options are added to a call in this order, so each looks out for those before it. */
const OPTIONS = [severalKeys, once, handles, fallbacks, minHold, maxHold, nesting];
const ACTIONS = [scopes, jobChains, tokens, loans, leaders, deadlocks, forgetting];
const LOADS = [crowds, races, steadyCallers, maxWaiters];
const JOBS = [schedules, rates, partitions];
const ERRANDS = [errands, idempotentRequests];

export const FEATURES: readonly Feature[] = [...OPTIONS, ...ACTIONS, ...LOADS, ...JOBS, ...ERRANDS];

/** Features that have much to do with each other. */
export const CLOSE_COMPANY: readonly (readonly Feature[])[] = [
  [once, forgetting],
  [once, forgetting, nesting],
  [once, scopes],
  [once, scopes, forgetting],
  [once, nesting, maxHold],
  [once, deadlocks],
  [scopes, nesting, maxHold],
  [jobChains, maxHold],
  [severalKeys, fallbacks],
  [severalKeys, scopes],
  [tokens],
  [schedules, rates, scopes],
  [loans],
  [loans, scopes, once],
];
