// What the repeat of a request to an @Idempotent route gets after its process was killed.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { expect, test } from '@jest/globals';
import { afterTest, connect, PLATFORMS, startRedis } from '../support/apps.js';
import { compiled } from '../support/compiled.js';
import { expectReplayOf, send } from '../support/http-client.js';
import { rejection, until } from '../support/waiting.js';

async function startInstance(platform: string, redis: string) {
  const child = fork(await compiled('test/support/payments-main.ts'), [platform, redis], { execArgv: [] });
  const exited = once(child, 'close');
  const kill = () => (child.kill('SIGKILL'), exited);
  afterTest(kill);
  const [{ url }] = await once(child, 'message');
  return {
    kill,
    pid: child.pid,
    post: (key: string) => send(`${url}/idempotent`, { headers: { 'idempotency-key': key } }),
    charged: () => once(child, 'message'),
    finish: () => child.send('finish'),
  };
}

test.each(PLATFORMS)(
  'on %s, a stored response outlives its process, and a run that was cut off runs again',
  async (platform) => {
    const redis = await startRedis();
    const [dying, other] = await Promise.all([1, 2].map(() => startInstance(platform, redis.url)));
    void dying.charged().then(dying.finish);
    const stored = await dying.post('stored');
    const client = connect(redis.url);
    await until(async () => (await client.keys('*result*')).length > 0);

    const cutOff = rejection(dying.post('cut off'));
    await dying.charged();
    await dying.kill();
    await cutOff;

    expectReplayOf(stored, await other.post('stored'));
    void other.charged().then(other.finish);
    const second = await other.post('cut off');
    expect(second.json.by).toBe(other.pid);
    expectReplayOf(second, await other.post('cut off'));
  },
  180_000,
);
