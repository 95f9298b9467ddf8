// A bug for each rule of a feature.
import type { Plant } from './plant.js';

export const FEATURES: Record<string, Plant> = {
  'run-on-grant': {
    rule: 'once',
    about: 'A method with once starts on its grant, without asking for a result',
    scenario: 'once',
    patches: [
      [
        'features/once/once.ts',
        "if (reading.tag === 'found') return this.copyOf(reading.record);",
        "if (reading.tag === 'found') return PROCEED;",
      ],
      [
        'features/once/single-flight.ts',
        "if (reading.tag === 'found') this.share",
        "if (reading.tag === 'found' && !holder) this.share",
      ],
    ],
  },
  'start-after-loss': {
    rule: 'scopes',
    about: 'A call starts in a scope that has lost a key',
    patches: [['features/hold-locks/hold-locks.ts', 'const loss = findLoss(scopes); if (loss) throw loss;', '']],
  },
  'resumed-twice': {
    rule: 'tokens',
    about: 'A token that is spent takes its key anew',
    scenario: 'token',
    patches: [
      [
        'features/handles/resume.ts',
        'return (await core.acquire(request)) as LockHandle;',
        'return (await core.acquire({ ...request, onBusy: () => core.acquire({ ...request, takeOver: undefined, onBusy: () => core.acquire(request) }) })) as LockHandle;',
      ],
    ],
  },
  'spent-by-failure': {
    rule: 'loans',
    about: 'A withToken that fails spends its token',
    scenario: 'webhook',
    patches: [['features/handles/with-token.ts', 'let hasSucceeded = false;', 'let hasSucceeded = true;']],
  },
  'two-leaders': {
    rule: 'leaders',
    about: 'A replica that has lost its lease still says that it leads',
    scenario: 'leaders',
    patches: [['features/leader/candidate.ts', '!term.call.findLoss() &&', '']],
  },
  'short-record': {
    rule: 'schedules',
    about: "The record of a job's run lasts only for its window",
    scenario: 'job',
    patches: [['features/schedule/windows.ts', 'length + 2 * this.maxAge', 'Math.max(length, 100)']],
  },
  'rate-without-memory': {
    rule: 'rates',
    about: 'A start is remembered for less than its span',
    scenario: 'rate',
    patches: [['features/rate/rate-limit.ts', 'Math.ceil(per * 1.01) + 2', 'Math.ceil(per * 0.95)']],
  },
  'greedy-member': {
    rule: 'partitions',
    about: 'A member of a partition keeps the ids that are no longer its own',
    scenario: 'partition',
    patches: [
      [
        'features/partition/partition.ts',
        'this.candidates.get(id)?.withdraw();',
        'if (members.length === 0) this.candidates.get(id)?.withdraw();',
      ],
    ],
  },
  'unshown-wait': {
    rule: 'deadlocks',
    about: 'A holder shows what it waits for only with its next renewal',
    scenario: 'circle',
    patches: [['core/holds/tenure.ts', 'undefined; this.renew();', 'undefined;']],
  },
  'blind-fallback': {
    rule: 'fallbacks',
    about: 'A call with onUnavailable that is already waiting does not notice an outage',
    scenario: 'fallback',
    patches: [
      ['features/unavailable/unavailable.ts', 'else if (keys.length > 0) stopWatching', 'else if (false) stopWatching'],
    ],
  },
  'one-more-waiter': {
    rule: 'max waiters',
    about: 'One call more than maxWaiters may wait',
    patches: [
      ['core/acquiring/key-waits.ts', '++this.inUse.waiters > maxWaiters', 'this.inUse.waiters++ > maxWaiters'],
    ],
  },
  'late-evict': {
    rule: 'forced',
    about: 'A forceRelease that arrives late ends a newer hold',
    scenario: 'force',
    patches: [['store/redis/lua/inspect.lua', 'if isNamed[version] then', 'if true then']],
  },
  'dropped-response': {
    rule: 'errands',
    about: 'An idempotent request that has lost its lock does not store its response afterwards',
    scenario: 'request',
    patches: [['features/idempotency/run-idempotent.ts', 'if (isInDoubt && served.outcome)', 'if (false)']],
  },
};
