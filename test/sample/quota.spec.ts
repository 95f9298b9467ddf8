import { describe, expect, test } from '@jest/globals';
import { atOnce, BOTH_REPLICAS, httpClient, newId, replicasOf, statuses } from './support/http.js';
import { BROKEN_STRATEGIES, untilDamaged } from './support/races.js';
import { sharedSample } from './support/running-sample.js';

const { get, post } = httpClient(sharedSample().url);

const take = (key: string, strategy: string, body: object) => post(`/quotas/${key}/takes?strategy=${strategy}`, body);
const countOf = async (key: string) => (await get(`/quotas/${key}`)).body.count as number;

describe.each(['locked', 'lua'])('%s', (strategy) => {
  test.each([
    { limit: 10, step: 3, counts: [3, 6, 9] },
    { limit: 4, step: undefined, counts: [1, 2, 3, 4] },
    { limit: 2, step: 3, counts: [] },
  ])('30 takes of $step under a limit of $limit count $counts', async ({ limit, step, counts }) => {
    const key = newId();

    const answers = await atOnce(30, () => take(key, strategy, { limit, step }));

    expect(answers.flatMap(({ body }) => body.count ?? []).sort((a, b) => a - b)).toEqual(counts);
    expect(statuses(answers)[429]).toBe(30 - counts.length);
    expect(replicasOf(answers)).toEqual(BOTH_REPLICAS);
    expect(await countOf(key)).toBe(counts.at(-1) ?? 0);
  });
});

test.each(BROKEN_STRATEGIES)('%s passes the limit', async (strategy) => {
  const key = await untilDamaged(async () => {
    const key = newId();
    await atOnce(10, () => take(key, strategy, { limit: 10, step: 3 }));
    return (await countOf(key)) > 10 && key;
  });

  expect((await take(key as string, 'locked', { limit: 10 })).status).toBe(429);
});
