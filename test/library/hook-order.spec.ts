import { describe, expect, it } from '@jest/globals';
import { Global, Inject, Module } from '@nestjs/common';
import { LockService, RedisLockModule } from 'nestjs-locked';
import { bootApp } from '../support/apps.js';
import { gate } from '../support/waiting.js';

const HOOKS = ['onModuleDestroy', 'beforeApplicationShutdown', 'onApplicationShutdown'];

/** A module that locks in each of its hooks, and notes how that went. */
function lockingModule(notes: string[], isGlobal: boolean) {
  @Module({})
  class Locking {
    constructor(@Inject(LockService) readonly locks: LockService) {}
  }
  for (const hook of HOOKS) {
    Locking.prototype[hook] = async function (this: Locking) {
      const note = `${hook}, closing: ${this.locks.closing.aborted}`;
      notes.push(await this.locks.withLock('k', () => note).catch((error) => error.code));
    };
  }
  if (isGlobal) Global()(Locking);
  return Locking;
}

function inside(imported) {
  @Module({ imports: [imported] })
  class Outer {}
  return Outer;
}

describe('closing begins before every other hook and ends after them', () => {
  it.each([
    ['first', (locks, others) => [locks, ...others]],
    ['last', (locks, others) => [...others, locks]],
    ['deep inside another', (locks, [one, ...others]) => [one, inside(inside(inside(locks))), ...others]],
  ])('with the module imported %s', async (_, arrange) => {
    const notes: string[] = [];
    const others = [true, false, true].map((isGlobal) => lockingModule(notes, isGlobal));
    const imports = arrange(RedisLockModule.forTesting(), [...others, inside(inside(lockingModule(notes, false)))]);
    const { locks, close } = await bootApp({ module: class Empty {} }, { imports });
    expect(locks.closing.aborted).toBe(false);

    await close();

    expect(notes).toEqual(HOOKS.flatMap((hook) => Array(4).fill(`${hook}, closing: true`)));
    await expect(locks.withLock('k', () => {})).rejects.toMatchObject({ code: 'LOCK_UNAVAILABLE' });
  });
});

it('lets an app be closed twice', async () => {
  const { app } = await bootApp(RedisLockModule.forTesting());
  await app.close();
  await expect(app.close()).resolves.toBeUndefined();
});

it("waits for a holder only after every module's beforeApplicationShutdown, which may be what ends it", async () => {
  const stopped = gate();
  class Worker {
    beforeApplicationShutdown() {
      stopped.open();
    }
  }
  const { locks, close } = await bootApp(RedisLockModule.forTesting({ drainTimeout: Infinity }), {
    providers: [Worker],
  });
  const job = locks.withLock('k', () => stopped.opened.then(() => 'done'));
  await close();
  expect(await job).toBe('done');
});
