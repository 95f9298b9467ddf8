// A bug for each rule of the lock itself.
import type { Plant } from './plant.js';

const CLAIM = 'core/claims/claim.ts';

export const LOCK: Record<string, Plant> = {
  'no-owner-check': {
    rule: 'held',
    about: "A release removes another's lock",
    scenario: 'renewal',
    patches: [
      ['store/redis/lua/release.lua', "if soleId == id then call('DEL', lock)", "if true then call('DEL', lock)"],
    ],
  },
  'one-more-permit': {
    rule: 'limits',
    about: 'A semaphore lets one too many in',
    scenario: 'permits',
    patches: [['store/redis/lua/queue.lua', 'EXPIRIES_TO) + weight', 'EXPIRIES_TO) + weight - 1']],
  },
  'unreported-fence': {
    rule: 'fences',
    about: 'The fences that a process has passed along come again when the clock is set back',
    scenario: 'quiet-passing',
    patches: [['store/redis/lua/release.lua', "if fence ~= '0' and", 'if false and']],
  },
  'late-grant': {
    rule: 'whole lease',
    about: 'A grant is trusted however little is left of it',
    scenario: 'fair',
    patches: [
      [CLAIM, 'leaseEndsAt - now < lease / 2 ||', 'leaseEndsAt <= now ||'],
      [CLAIM, 'this.state.leaseEndsAt - now >= this.request.terms.lease / 2', 'this.state.leaseEndsAt > now'],
    ],
  },
  'fair-heir': {
    rule: 'order',
    about: "A fair caller inherits a neighbour's place",
    scenario: 'fair',
    patches: [['core/claims/claims.ts', '!settings.fair &&', '']],
  },
  'false-loss': {
    rule: 'causes',
    about: 'A release that is repeated takes its own work for a loss',
    scenario: 'hand-over',
    patches: [[CLAIM, 'if (release.uncertain) state.mayHaveReleased = true;', '']],
  },
  'keys-one-by-one': {
    rule: 'in time',
    about: 'Several free keys cost a round trip each',
    scenario: 'shards',
    patches: [
      ['core/acquiring/strategies.ts', 'return keysRemaining > 1 ? attempt(', 'return false ? attempt('],
      ['core/acquiring/strategies.ts', 'keysRemaining > 1 ? TRY_ALL', 'false ? TRY_ALL'],
    ],
  },
  'dead-waiter-lease': {
    rule: 'progress',
    about: 'A waiter that has died is given its whole lease',
    scenario: 'long-lease',
    patches: [['store/redis/lua/queue.lua', 'if not (mayPush and isHeard) then', 'if not mayPush then']],
  },
  'forgotten-stray': {
    rule: 'released',
    about: 'A request that arrives after its release is not undone',
    scenario: 'hand-over',
    patches: [[CLAIM, "if (claim.storeMayHave !== 'stray') return finish", 'return finish']],
  },
  'remembered-key': {
    rule: 'leftovers',
    about: 'A process never forgets a key',
    scenario: 'hand-over',
    patches: [['core/holds/tenure.ts', 'app.claims.stopUsing(this.usage);', '']],
  },
  'no-min-hold': {
    rule: 'hold times',
    about: 'A key is released at once, whatever its minHold',
    scenario: 'min-hold',
    patches: [['core/holds/tenure.ts', 'this.settings.minHold > 0', 'false']],
  },
  'endless-drain': {
    rule: 'served',
    about: 'A shutdown never ends',
    scenario: 'hand-over',
    patches: [
      [
        'core/shutdown.ts',
        'await drain.waitUntil(() => drain.unfinished.earlier + drain.unfinished.later === 0);',
        'await new Promise(() => {});',
      ],
    ],
  },
};
