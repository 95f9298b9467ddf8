import { describe, expect, it } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import { currentLock, LockedRequest, LockUnavailableError } from 'nestjs-locked';
import { bootApp, bootHttpApp, logged, startRedis } from '../support/apps.js';
import { bootBehindRelay, LONG_LEASE } from '../support/faults.js';
import { aborted, hold, rejection, until, untilWaiting } from '../support/waiting.js';

const never = () => Promise.reject(new Error('It ran.'));
const FOR_EVER = { wait: Infinity };

describe('onUnavailable', () => {
  it.each(['hold', 'refuse'] as const)('ends waits in an outage (%s), and stops applying after it', async (fault) => {
    const server = await startRedis();
    const { locks, relay } = await bootBehindRelay(server);
    await hold(locks, 'ours', { lease: LONG_LEASE });
    await hold((await bootApp({ connection: server.url })).locks, 'theirs');
    const skipping = { ...FOR_EVER, onUnavailable: 'skip' } as const;
    const queued = [locks.withLock('ours', never, skipping), locks.withLock(['free', 'theirs'], never, skipping)];
    await untilWaiting(locks, 'theirs', 1);

    relay[fault]();
    expect(await Promise.all(queued)).toEqual([undefined, undefined]);
    const fallback = { ...FOR_EVER, onUnavailable: (error) => error.code };
    const calls = [
      locks.withLock('k', never, { ...fallback, once: true }),
      locks.acquire('k', fallback),
      locks.acquire('k', skipping),
      locks.tryAcquire('k', { onUnavailable: 'skip' }),
    ];
    expect(await Promise.all(calls)).toEqual(['LOCK_UNAVAILABLE', 'LOCK_UNAVAILABLE', null, null]);
    relay.heal();
    await until(() => locks.withLock('k', () => true, skipping));
  });

  it('applies when Redis has been silent since the boot', async () => {
    const server = await startRedis();
    server.signal('SIGSTOP');
    const { locks } = await bootApp({ connection: server.url });
    expect(await locks.withLock('k', never, { wait: 3000, onUnavailable: () => 'fallback' })).toBe('fallback');
    server.signal('SIGCONT');
  });

  it('runs a route without the lock, which says that it is not held', async () => {
    @Controller()
    class Prices {
      @Get('run')
      @LockedRequest('k', { onUnavailable: 'run' })
      run() {
        const { key, fence, signal, assertHeld } = currentLock();
        expect(assertHeld).toThrow(LockUnavailableError);
        return [key, fence, signal.aborted];
      }

      @Get('fallback')
      @LockedRequest('k', {
        onUnavailable(error) {
          return [this instanceof Prices, error.code];
        },
      })
      fallback() {}
    }
    const server = await startRedis();
    const { url } = await bootHttpApp({ connection: server.url }, { controllers: [Prices] });
    await server.kill();
    expect(await (await fetch(`${url}/run`)).json()).toEqual(['k', 0, false]);
    expect(await (await fetch(`${url}/fallback`)).json()).toEqual([true, 'LOCK_UNAVAILABLE']);
  });

  it('leaves a nested lock to its own options, and re-enters what is held', async () => {
    const server = await startRedis();
    const { locks } = await bootApp({ connection: server.url });
    const inner = () => locks.withLock('k', never, { wait: 0 });
    await locks.withLock('held', async () => {
      await server.kill();
      await expect(locks.withLock('k', inner, { onUnavailable: 'run' })).rejects.toThrow(LockUnavailableError);
      expect(await locks.withLock('held', () => 'in', { onUnavailable: 'skip' })).toBe('in');
      const outer = locks.withLock('held', () => locks.withLock('k', never, { wait: 0 }), { onUnavailable: 'skip' });
      await expect(outer).rejects.toThrow(LockUnavailableError);
    });
  });

  it("lets every caller of an instance that is cut off 'run' at once, beside a holder elsewhere", async () => {
    const server = await startRedis();
    const { locks, relay } = await bootBehindRelay(server);
    const holder = await hold((await bootApp({ connection: server.url })).locks, 'k');
    relay.refuse();

    const callers = await Promise.all([0, 1, 2].map(() => hold(locks, 'k', { onUnavailable: 'run' })));

    expect(callers.map(({ lock }) => lock.fence)).toEqual([0, 0, 0]);
    await expect(locks.tryAcquire('k', { onUnavailable: 'run' } as never)).rejects.toMatchObject({
      name: 'LockUsageError',
    });
    expect(await holder.release()).toBe('done');
  });

  it("logs a loss under 'run', and gives the result", async () => {
    const { locks } = await bootApp({ connection: (await startRedis()).url });
    const work = async ({ signal }) => (await locks.forceRelease('k'), (await aborted(signal)).reason);
    expect(await locks.withLock('k', work, { onUnavailable: 'run' })).toBe('forced');
    expect(logged.map(({ text }) => text)).toEqual([expect.stringContaining('LOCK_LOST')]);
  });

  it('does not apply to a full Redis, or to a `credentials` function that fails', async () => {
    const server = await startRedis({ config: ['maxmemory 1', 'maxmemory-policy noeviction'] });
    const credentials = () => Promise.reject(new Error('The vault is sealed.'));
    const apps = [await bootApp({ connection: server.url }), await bootApp({ connection: server.url, credentials })];
    // The wait is longer than it takes to notice an outage.
    const calls = apps.map(({ locks }) => rejection(locks.withLock('k', never, { onUnavailable: 'run', wait: 2000 })));
    expect(await Promise.all(calls)).toEqual(Array(2).fill(expect.any(LockUnavailableError)));
  });

  it('does not apply to a wrong password or a closed app', async () => {
    const server = await startRedis({ config: ['requirepass right'] });
    const refused = await bootApp({ connection: { host: '127.0.0.1', port: server.port, password: 'wrong' } });
    const closed = await bootApp({ connection: { host: '127.0.0.1', port: server.port, password: 'right' } });
    await closed.close();
    for (const { locks } of [refused, closed]) {
      expect(await rejection(locks.withLock('k', never, { onUnavailable: 'run' }))).toBeInstanceOf(
        LockUnavailableError,
      );
    }
  });
});
