// More games than `test/library/rule.spec.ts` has time for. Some differences take five particular moves to show.
import { expect, it } from '@jest/globals';
import { useRedis } from '../support/apps.js';
import { compareRuleAndScript } from '../support/rule-games/compare.js';

const redis = useRedis();

it('the rule and the Redis script answer alike in 500 more games of queues, loans, tokens and results', async () => {
  expect(await compareRuleAndScript(redis.url, 500, 2)).toEqual({ unreached: [] });
}, 600_000);
