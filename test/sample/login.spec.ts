import { expect, test } from '@jest/globals';
import { bootApp } from '../support/apps.js';
import { hold } from '../support/waiting.js';
import { atOnce, BOTH_REPLICAS, httpClient, newId, replicasOf, statuses } from './support/http.js';
import { BROKEN_STRATEGIES, untilDamaged } from './support/races.js';
import { sharedSample } from './support/running-sample.js';
import { query } from './support/sql.js';

const { url, redisUrl, databaseUrl } = sharedSample();
const { get, post } = httpClient(url);

const usersOf = (...openIds: string[]) =>
  query(databaseUrl, 'SELECT id, open_id FROM sample_users WHERE open_id = ANY($1) ORDER BY id', [openIds]);

test('100 logins at once over 10 ids all succeed and make 10 users', async () => {
  const openIds = Array.from({ length: 10 }, newId);
  const openIdOf = (call: number) => openIds[Math.floor(call / 10)];

  const answers = await atOnce(100, (call) => post('/logins', { openId: openIdOf(call) }));

  expect(statuses(answers)).toEqual({ 201: 100 });
  expect(replicasOf(answers)).toEqual(BOTH_REPLICAS);
  const users = await usersOf(...openIds);
  expect(users).toHaveLength(10);
  answers.forEach(({ body }, call) => expect(users).toContainEqual({ id: body.userId, open_id: openIdOf(call) }));
});

test.each(BROKEN_STRATEGIES)('%s makes several users for one id', async (strategy) => {
  const openId = await untilDamaged(async () => {
    const openId = newId();
    await atOnce(6, () => post(`/logins?strategy=${strategy}`, { openId }));
    return (await usersOf(openId)).length > 1 && openId;
  });

  expect((await get(`/logins/${openId}`)).body.userIds.length).toBeGreaterThan(1);
});

test('a login whose wait runs out is too frequent, and other ids are not held up', async () => {
  const openId = newId();
  const { locks } = await bootApp({ connection: redisUrl });
  await hold(locks, `login:${openId}`);

  const [refused, other] = await Promise.all([post('/logins', { openId }), post('/logins', { openId: newId() })]);

  expect(refused).toMatchObject({ status: 429, body: { message: expect.stringContaining('too frequent') } });
  expect(other.status).toBe(201);
  expect(await usersOf(openId)).toEqual([]);
});

test.each(["o'; DROP TABLE sample_users; --", '微信 🧧', 'a/b?c#d%', '{a}:<b>'])(
  '%s is an id like any other',
  async (text) => {
    const openId = text + newId();

    const { body } = await post('/logins', { openId });

    expect((await get(`/logins/${encodeURIComponent(openId)}`)).body).toEqual({ userIds: [body.userId] });
  },
);
