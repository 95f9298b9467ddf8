// What docs/shutdown.md says about Nest's own steps, and about the hooks of an app.
import { expect, it } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import { LockedRequest, RedisLockModule } from 'nestjs-locked';
import { letMistakesHappen } from '../library/probes.js';
import { bootApp, bootHttpApp } from '../support/apps.js';
import { aborted, gate, hold, rejection, until } from '../support/waiting.js';

/** A shutdown that waited for something it should not would outlast the test. */
const patient = () => RedisLockModule.forTesting({ drainTimeout: Infinity });
const withHooks = (hooks: object) => ({ providers: [{ provide: 'hooks', useValue: hooks }] });

it('the HTTP server stays open for as long as earlier calls run, and its open requests end before the last hook', async () => {
  const [events, started, end] = [[] as string[], gate(), gate()];
  @Controller()
  class Orders {
    @Get()
    @LockedRequest('order')
    async order() {
      started.open();
      await end.opened;
      events.push('request');
    }
  }
  const hooks = withHooks({ onApplicationShutdown: () => events.push('hook') });
  const { app, locks, url, close } = await bootHttpApp(patient(), { controllers: [Orders], ...hooks });
  const earlier = await hold(locks, 'earlier');
  const closed = close();
  await aborted(locks.closing);
  await letMistakesHappen();
  const response = fetch(url, { headers: { connection: 'close' } });
  await Promise.race([started.opened, response]);
  await earlier.release();
  await until(() => !app.getHttpServer().listening);
  await letMistakesHappen();
  end.open();
  await closed;
  expect([(await response).status, events]).toEqual([200, ['request', 'hook']]);
});

it('a handle that is released in onModuleDestroy does not hold up the shutdown', async () => {
  const { locks, close } = await bootApp(patient(), withHooks({ onModuleDestroy: () => handle.release() }));
  const handle = await locks.acquire('k');
  await expect(close()).resolves.toBeUndefined();
});

it("the app's hooks do not wait for a locked method that closes the app", async () => {
  const events: string[] = [];
  const { locks, close } = await bootApp(patient(), withHooks({ onApplicationShutdown: () => events.push('hook') }));
  await locks.withLock('k', () => close().then(() => events.push('method')));
  expect(events).toEqual(['hook', 'method']);
});

it('on Nest 12, a shutdown waits until drainTimeout for a locked method that joins it with a second close()', async () => {
  let hookRuns = 0;
  const hooks = withHooks({ onModuleDestroy: () => hookRuns++ });
  const { app, locks, close } = await bootApp(RedisLockModule.forTesting({ drainTimeout: 100 }), hooks);
  const started = gate();
  const method = () => (started.open(), aborted(locks.closing).then(() => app.close()));
  const call = rejection(locks.withLock('k', method));
  await started.opened;
  await close();
  expect([await call, hookRuns]).toMatchObject([{ code: 'LOCK_LOST', reason: 'shutdown' }, 1]);
});
