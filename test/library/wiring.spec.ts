// What a developer meets who has put the module in the wrong place, or wants another one in a test.
import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable, Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { currentLock, Locked, LockedRequest, LockService, LockUsageError, RedisLockModule } from 'nestjs-locked';
import { afterTest, bootApp, connect, startRedis } from '../support/apps.js';
import { hold, rejection } from '../support/waiting.js';

@Injectable()
class Stock {
  @Locked('k', { wait: 0 })
  async deduct() {
    return currentLock().key;
  }
}

@Controller()
class Carts {
  @Get()
  @LockedRequest('k')
  read() {}
}

@Injectable()
class Reports {
  constructor(readonly locks: LockService) {}
}

describe('an app without RedisLockModule', () => {
  it.each([
    ['@Locked', { providers: [Stock] }, ['Stock', 'import RedisLockModule.forRoot() or .forTesting()']],
    ['@LockedRequest', { controllers: [Carts] }, ['import RedisLockModule.forRoot() or .forTesting()']],
    ['LockService', { providers: [Reports] }, ['Reports', 'LockService']],
  ])("does not boot with %s, and the error's first line says what is missing", async (_, metadata, words) => {
    const { message } = await rejection(Test.createTestingModule(metadata).compile());
    for (const word of words) expect(message.split('\n')[0]).toContain(word);
  });
});

describe("a test of the app's own root module", () => {
  it('can put forTesting() in the place of forRoot(), and then never connects', async () => {
    const { url } = await startRedis();
    const lockModule = RedisLockModule.forRoot({ connection: url });
    @Module({ imports: [lockModule], providers: [Stock] })
    class AppModule {}
    const builder = Test.createTestingModule({ imports: [AppModule] });
    const module = await builder.overrideModule(lockModule).useModule(RedisLockModule.forTesting()).compile();
    afterTest(() => module.close());
    await module.init();
    expect(await module.get(Stock).deduct()).toBe('k');
    expect(await connect(url).info('clients')).toMatch(/^connected_clients:1\b/m);
  });
});

describe('an app that imports RedisLockModule in two places', () => {
  function bootWith(inRoot, inFeature) {
    @Module({ imports: [inFeature], providers: [Stock] })
    class FeatureModule {}
    return bootApp(inRoot, { imports: [FeatureModule] });
  }

  it('does not boot, since the two would not share their locks', async () => {
    const { url } = await startRedis();
    const error = await rejection(bootWith(RedisLockModule.forTesting(), RedisLockModule.forRoot({ connection: url })));
    expect(error).toBeInstanceOf(LockUsageError);
    expect(error.message).toContain('more than once');
  });

  it('boots if both are the same module', async () => {
    const lockModule = RedisLockModule.forTesting();
    const { app, locks } = await bootWith(lockModule, lockModule);
    await hold(locks, 'k');
    await expect(app.get(Stock).deduct()).rejects.toMatchObject({ code: 'LOCK_BUSY' });
  });
});
