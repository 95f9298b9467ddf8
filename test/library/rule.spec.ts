// RULE_RUNS and RULE_SEED change the run. `test/faults/rule.spec.ts` plays more games.
import { expect, it } from '@jest/globals';
import { useRedis } from '../support/apps.js';
import { compareRuleAndScript } from '../support/rule-games/compare.js';

const redis = useRedis();

it('the rule and the Redis script answer alike', async () => {
  const { RULE_RUNS = 110, RULE_SEED = 1 } = process.env;
  expect(await compareRuleAndScript(redis.url, +RULE_RUNS, +RULE_SEED)).toEqual({ unreached: [] });
}, 600_000);
