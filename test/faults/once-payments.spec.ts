import { fork } from 'node:child_process';
import { once } from 'node:events';
import { expect, it, jest } from '@jest/globals';
import { afterTest, bootApp, PLATFORMS, startRedis } from '../support/apps.js';
import { compiled } from '../support/compiled.js';
import { rejection, until, untilFree, untilWaiting } from '../support/waiting.js';

async function startReplica(platform: string, redis: string, charges: number[]) {
  const child = fork(await compiled('test/support/payments-main.ts'), [platform, redis], { execArgv: [] });
  const exited = once(child, 'close');
  const kill = () => (child.kill('SIGKILL'), exited);
  afterTest(kill);
  const [{ url }] = await once(child, 'message');
  child.on('message', ({ charged }: any) => charges.push(charged));

  async function post(key: string, amount: number, { user = 'ann', path = 'payments', signal }: any = {}) {
    const headers = { 'content-type': 'application/json', 'idempotency-key': key, 'x-user': user };
    const response = await fetch(`${url}/${path}`, {
      method: 'POST',
      headers,
      body: JSON.stringify({ amount }),
      signal,
    });
    return {
      status: response.status,
      replayed: response.headers.get('idempotent-replayed'),
      body: await response.json(),
    };
  }
  /** Resolves once the handler has charged this amount, and lets it return. */
  async function finish(amount: number, times = 1) {
    await until(() => charges.filter((each) => each === amount).length === times);
    child.send('finish');
  }
  const receipt = (amount: number, replayed: string | null) => ({
    status: 201,
    replayed,
    body: { amount, by: child.pid },
  });
  return { post, finish, kill, receipt };
}

jest.setTimeout(180_000);

// One test for each platform, since it takes three processes, and two of them die.
it.each(PLATFORMS)('charges a payment once across replicas on %s', async (platform) => {
  const redis = await startRedis();
  const { locks } = await bootApp({ connection: redis.url });
  const charges: number[] = [];
  const [a, b, c] = await Promise.all([1, 2, 3].map(() => startReplica(platform, redis.url, charges)));

  // A client hangs up, and repeats while the handler still runs.
  const hangUp = new AbortController();
  const abandoned = rejection(a.post('one', 10, { signal: hangUp.signal }));
  await until(() => charges.includes(10));
  hangUp.abort();
  await abandoned;
  const repeat = b.post('one', 10);
  await untilWaiting(locks, 'pay:ann:one', 1);
  await a.finish(10);
  expect(await repeat).toEqual(a.receipt(10, 'true'));
  expect(await b.post('one', 11)).toMatchObject({ status: 422, body: { code: 'LOCK_MISMATCH' } });

  // A second user sends the same key: a payment of their own, or a refusal where the lock's key has no user.
  expect((await Promise.all([b.post('one', 20, { user: 'bob' }), b.finish(20)]))[0]).toEqual(b.receipt(20, null));
  await Promise.all([a.post('two', 30, { path: 'tips' }), a.finish(30)]);
  expect((await b.post('two', 30, { path: 'tips', user: 'bob' })).status).toBe(422);

  // A replica is killed after the result is stored.
  const leave = new AbortController();
  const unanswered = rejection(a.post('three', 40, { signal: leave.signal }));
  await until(() => charges.includes(40));
  leave.abort();
  await a.finish(40);
  await untilFree(locks, 'pay:ann:three');
  await Promise.all([a.kill(), unanswered]);
  expect(await b.post('three', 40)).toEqual(a.receipt(40, 'true'));

  // And one before, which is the case that runs twice.
  const cutOff = rejection(b.post('four', 50));
  await until(() => charges.includes(50));
  await Promise.all([b.kill(), cutOff]);
  expect((await Promise.all([c.post('four', 50), c.finish(50, 2)]))[0]).toEqual(c.receipt(50, null));
  expect(await c.post('four', 50)).toEqual(c.receipt(50, 'true'));

  expect(charges).toEqual([10, 20, 30, 40, 50, 50]);
});
