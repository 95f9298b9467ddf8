import { closingFromInside } from '../../errands/closing.js';
import { cycleOfTurns, longCycles, wideCycle } from '../../errands/cycles.js';
import { runErrand, type Story } from '../../errands/errand.js';
import { health, keptLock, outlivedCall, releasedHandle, sharedSignal, twoTokens } from '../../errands/holds.js';
import { failingLeader, loneMember, rateWithFallbacks, repeatedTick } from '../../errands/jobs.js';
import { badArguments, lazyResults, misuseInsideLocks } from '../../errands/misuse.js';
import { type RequestPlan, requests } from '../../errands/responses.js';
import { copyWithoutRevive, results } from '../../errands/results.js';
import type { Random } from '../../random.js';
import type { CallerPlan } from '../plan.js';
import type { Feature, Setting } from './feature.js';

function smallErrands(random: Random): Record<string, Story> {
  return {
    'bad arguments': badArguments,
    'lazy results': lazyResults,
    'misuse inside locks': misuseInsideLocks,
    'kept lock': keptLock,
    'outlived call': outlivedCall,
    'released handle': releasedHandle,
    'two tokens': twoTokens,
    'shared signal': sharedSignal,
    health,
    results: results(random),
    'copy without revive': copyWithoutRevive,
    'failing leader': failingLeader(random),
    'lone member': loneMember(random),
    'rate with fallbacks': rateWithFallbacks(random),
    'repeated tick': repeatedTick,
    'cycle of turns': cycleOfTurns,
  };
}

/** No earlier release runs errands. */
function callerOf({ random, processes }: Setting, at: number, title: string, story: Story): CallerPlan {
  const process = random.oneOf([...processes.keys()].filter((index) => !processes[index].release));
  return { at, process, actions: [runErrand(title, story)] };
}

export const errands: Feature = {
  name: 'errands',
  share: 0.15,
  since: 3,
  callers(setting, at) {
    const { random, longestWork } = setting;
    const chosen = Object.entries(smallErrands(random)).filter(() => random.chance(0.4));
    // Waiters that poll would make these the longest episodes by far.
    const hasMessages = longestWork > 1000;
    if (hasMessages && random.chance(0.3)) chosen.push(['large deadlock', random.oneOf([longCycles, wideCycle])]);
    if (random.chance(0.25)) chosen.push(['closing from inside', closingFromInside(random)]);
    return chosen.map(([title, story]) => callerOf(setting, at + random.whole(0, 2000), title, story));
  },
};

export const idempotentRequests: Feature = {
  name: 'idempotent requests',
  share: 0.12,
  since: 3,
  callers(setting, at) {
    const { random } = setting;
    const lease = random.oneOf([300, 1000, 3000]);
    const plans = Array.from({ length: random.whole(3, 8) }, (): RequestPlan => ({
      fingerprint: random.chance(0.15) ? 'other' : 'usual',
      kind: random.oneOf(['response', 'response', 'response', 'gone', 'nothing'] as const),
      work: random.oneOf([1, 50, random.span(100, 3000), random.whole(1000, 4000)]),
      lease,
      wait: random.oneOf([2000, 10_000]),
    }));
    const stories = requests(plans);
    return stories.map((story) =>
      callerOf(setting, at + random.oneOf([0, random.whole(100, 7000), random.whole(100, 7000)]), 'request', story),
    );
  },
};
