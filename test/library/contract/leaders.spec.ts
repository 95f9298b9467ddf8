import { expect, it } from '@jest/globals';
import { Injectable, Scope } from '@nestjs/common';
import { setTimeout as pause } from 'node:timers/promises';
import { currentLock, Leader, type LockService } from 'nestjs-locked';
import { logged } from '../../support/apps.js';
import { aborted, gate, hold, rejection, sleep, until, untilFree, untilWaiting } from '../../support/waiting.js';
import { messagesOn } from '../messages.js';
import { blockEventLoop, expectRising, letMistakesHappen } from '../probes.js';
import { describeOnEachStore, itWithMessages } from './stores.js';

/** A candidate that notes each of its terms. */
function stand(locks: LockService, work: (signal: AbortSignal) => unknown = () => {}, options = {}) {
  const terms: { signal: AbortSignal; fence: number; at: number }[] = [];
  const leadership = locks.lead(
    'outbox',
    (signal) => {
      terms.push({ signal, fence: currentLock().fence, at: performance.now() });
      return work(signal);
    },
    options,
  );
  return { terms, leadership, elected: (count = 1) => until(() => terms[count - 1]) };
}

describeOnEachStore('leaders', (boot) => {
  it('leads on one replica until it stops, though the method has returned', async () => {
    const { one, two } = await boot({ defaults: { maxHold: 20, wait: 10 } });
    const events = messagesOn('leader');
    const first = stand(one, undefined, { name: 'relay' });
    const { signal, fence } = await first.elected();
    const second = stand(two);
    await untilWaiting(one, 'outbox', 1);
    await letMistakesHappen();
    expect([first.leadership.isLeader, second.leadership.isLeader, signal.aborted]).toEqual([true, false, false]);

    await first.leadership.stop();
    expect([first.leadership.isLeader, signal.aborted]).toEqual([false, true]);
    expect((await second.elected()).fence).toBeGreaterThan(fence);
    expect(events).toEqual([
      { key: 'outbox', name: 'relay', isLeader: true },
      { key: 'outbox', name: 'relay', isLeader: false },
      { key: 'outbox', name: 'unnamed', isLeader: true },
    ]);
  });

  it('keeps the key after stop() until the method has ended', async () => {
    const { one, two } = await boot();
    const end = gate();
    const first = stand(one, () => end.opened);
    await first.elected();
    const second = stand(two);
    const stopped = first.leadership.stop();
    await letMistakesHappen();
    expect(second.terms).toEqual([]);
    end.open();
    await Promise.all([stopped, second.elected()]);
  });

  itWithMessages('stands again after a loss, once the method has ended', async () => {
    const { one, two } = await boot();
    const end = gate();
    const { terms, leadership, elected } = stand(one, () => end.opened);
    const { signal } = await elected();
    await two.forceRelease('outbox');
    expect(await aborted(signal)).toMatchObject({ code: 'LOCK_LOST', reason: 'forced' });
    await letMistakesHappen();
    expect([terms.length, leadership.isLeader]).toEqual([1, false]);
    end.open();
    await elected(2);
    expectRising(terms.map(({ fence }) => fence));
  });

  it('knows at once after a pause that it no longer leads', async () => {
    const { one } = await boot();
    const { leadership, elected } = stand(one, undefined, { lease: 400 });
    await elected();
    blockEventLoop(420);
    expect(leadership.isLeader).toBe(false);
  });

  it('logs an error, aborts the signal, and pauses longer each time', async () => {
    const { one } = await boot();
    const error = new Error('no broker');
    const { terms, leadership, elected } = stand(one, () => Promise.reject(error));
    await elected(3);
    await leadership.stop();
    expect(terms[0].signal.reason).toBe(error);
    expect(terms[1].at - terms[0].at).toBeGreaterThan(240);
    expect(terms[2].at - terms[1].at).toBeGreaterThan(490);
    expect(logged[0].text).toMatch(/The leader of "outbox" failed.*no broker/s);
  });

  it('takes the error of an aborted wait, and a stop from inside, for a normal end', async () => {
    const { one } = await boot();
    const waiting = stand(one, (signal) => pause(60_000, undefined, { signal }));
    await waiting.elected();
    await waiting.leadership.stop();
    const resigning = stand(one, () => sleep(1).then(() => resigning.leadership.stop()));
    await resigning.elected();
    await untilFree(one, 'outbox');
    expect(logged).toEqual([]);
  });

  it('does not lead with a result that nobody would read', async () => {
    const { one } = await boot();
    const { elected } = stand(one, async function* () {});
    expect(await aborted((await elected()).signal)).toMatchObject({ code: 'LOCK_USAGE' });
  });

  it('withdraws from the queue, and does not re-enter the lock of whoever started it', async () => {
    const { one } = await boot();
    await one.withLock('outbox', async () => {
      const { terms, leadership } = stand(one);
      await untilWaiting(one, 'outbox', 1);
      await leadership.stop();
      await untilWaiting(one, 'outbox', 0);
      expect(terms).toEqual([]);
    });
  });

  it('starts a decorated method after every bootstrap hook, and aborts it as closing begins', async () => {
    const seen: string[] = [];
    class Base {
      @Leader('outbox')
      async relay(signal: AbortSignal) {
        seen.push(`leads ${currentLock().key}`);
        signal.addEventListener('abort', () => seen.push('aborted'));
      }
    }
    @Injectable()
    class Relay extends Base {
      async onApplicationBootstrap() {
        await letMistakesHappen();
        seen.push('booted');
      }
      onModuleDestroy() {
        seen.push('destroyed');
      }
    }
    const { first, one } = await boot({}, { providers: [Relay, { provide: 'alias', useExisting: Relay }] });
    await until(() => seen.includes('leads outbox'));
    expect(await one.inspect('outbox')).toMatchObject({ holders: [{ name: 'outbox' }] });
    await first.close();
    expect(seen.filter((step) => step !== 'booted').slice(0, 3)).toEqual(['leads outbox', 'aborted', 'destroyed']);
    expect(seen[0]).toBe('booted');
  });

  it('is named after its key, unless it has a name', async () => {
    class Relays {
      @Leader('outbox') outbox() {}
      @Leader('inbox', { name: 'reader' }) inbox() {}
    }
    const events = messagesOn('leader');
    await boot({}, { providers: [Relays] });
    await until(() => events.length === 2);
    expect(new Set(events.map(({ name }) => name))).toEqual(new Set(['outbox', 'reader']));
  });

  it('withdraws a candidate as closing begins', async () => {
    const { one, first } = await boot();
    const holder = await hold(one, 'outbox');
    const { terms } = stand(one);
    await untilWaiting(one, 'outbox', 1);
    const closed = first.close();
    await untilWaiting(one, 'outbox', 0);
    const late = stand(one);
    await holder.release();
    await closed;
    expect([terms, late.terms]).toEqual([[], []]);
  });

  it.each([Scope.REQUEST, Scope.TRANSIENT])('refuses a provider that is no singleton (%s)', async (scope) => {
    @Injectable({ scope })
    class Relay {
      @Leader('outbox')
      relay() {}
    }
    expect((await rejection(boot({}, { providers: [Relay] }))).message).toMatch(/needs a singleton, and Relay/);
  });
});
