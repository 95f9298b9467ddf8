import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { currentLock, type HeldLock } from 'nestjs-locked';
import { gate, sleep, until, untilFree } from '../../support/waiting.js';
import { describeOnEachStore } from './stores.js';

const SEED = 20_261_225;
const anyLimit = fc.constantFrom(1, 1, 2, 3, Infinity, Infinity);
const optionsFor = (limit) => (limit === Infinity ? { mode: 'shared' as const } : limit > 1 ? { permits: limit } : {});

function isHeld(lock: HeldLock): boolean {
  try {
    lock.assertHeld();
    return true;
  } catch {
    return false;
  }
}

/** Watches bodies start and end, and notes each breach of a limit or of the order of fences. */
class Referee {
  readonly breaches: string[] = [];
  private readonly inside = new Map<HeldLock, number>();
  private readonly lastFence = new Map<string, number>();

  async watch(keys: string[], limit: number, work: () => Promise<unknown>): Promise<void> {
    const locks = keys.map((key) => currentLock(key));
    for (const lock of locks) this.enter(lock, limit);
    await work();
    for (const lock of locks) this.inside.delete(lock);
  }

  private enter(lock: HeldLock, limit: number): void {
    const { key, fence } = lock;
    this.inside.set(lock, limit);
    const limits = [...this.inside].filter(([other]) => other.key === key && isHeld(other)).map(([, own]) => own);
    if (limits.length > Math.min(...limits)) this.breaches.push(`${key} is held under the limits ${limits.join()}`);
    if (limit > 1) return;
    if (fence <= (this.lastFence.get(key) ?? 0)) this.breaches.push(`the fence of ${key} fell to ${fence}`);
    this.lastFence.set(key, fence);
  }
}

interface Request {
  limit: number;
  /** A hanging holder never releases, so that its lease runs out. */
  hangs: boolean;
  expected: 'waiting' | 'entered' | 'busy' | 'cancelled';
}

/** The rule for one fair key: the head of the queue enters when that exceeds nobody's limit. */
class Model<R extends Request> {
  holders: R[] = [];
  queue: R[] = [];

  ask(request: R, waits: boolean): void {
    this.queue.push(request);
    this.admit();
    if (!waits && request.expected === 'waiting') this.leave(request, 'busy');
  }

  leave(request: R, expected = request.expected): void {
    request.expected = expected;
    this.holders = this.holders.filter((other) => other !== request);
    this.queue = this.queue.filter((other) => other !== request);
    this.admit();
  }

  private admit(): void {
    const head = this.queue[0];
    if (!head || [...this.holders, head].some(({ limit }) => this.holders.length >= limit)) return;
    head.expected = 'entered';
    this.queue.shift();
    if (!head.hangs) this.holders.push(head);
    this.admit();
  }
}

const ask = (wait, hangs) =>
  fc.record({ do: fc.constant('ask'), replica: fc.nat(1), limit: anyLimit, wait, hangs: fc.constant(hangs) });
const anyStep = fc.oneof(
  { weight: 12, arbitrary: ask(fc.constantFrom(Infinity, Infinity, Infinity, 0, 10), false) },
  { weight: 1, arbitrary: ask(fc.constant(Infinity), true) },
  { weight: 6, arbitrary: fc.record({ do: fc.constant('release'), pick: fc.nat() }) },
  { weight: 3, arbitrary: fc.record({ do: fc.constant('cancel'), pick: fc.nat() }) },
);

const anyCall = fc.record({
  replica: fc.nat(1),
  keys: fc.shuffledSubarray(['a', 'b', 'c'], { minLength: 1 }),
  limit: anyLimit,
  fair: fc.boolean(),
  wait: fc.constantFrom(Infinity, Infinity, 0, 3),
  startAfter: fc.nat(10),
  holdFor: fc.nat(2),
  cancelAfter: fc.option(fc.nat(5), { freq: 2 }),
});

describeOnEachStore('random schedules', (boot) => {
  it('follow the model step by step through acquires, releases, cancellations and expiries', async () => {
    const { one, two } = await boot({ defaults: { fair: true } });
    let runs = 0;

    const follow = async (steps: any[]) => {
      const key = `run${runs++}`;
      const [model, referee] = [new Model<any>(), new Referee()];
      const requests: any[] = [];

      const start = ({ replica, limit, wait, hangs }) => {
        const [end, controller] = [gate(), new AbortController()];
        const request: any = { limit, hangs, expected: 'waiting', actual: 'waiting', end, controller };
        const body = () => ((request.actual = 'entered'), referee.watch([key], limit, () => end.opened));
        const lease = hangs ? { lease: 300, maxHold: 200 } : {};
        const options = { ...optionsFor(limit), ...lease, wait, signal: controller.signal };
        request.call = [one, two][replica].withLock(key, body, options).catch((error) => {
          if (error === controller.signal.reason) request.actual = 'cancelled';
          else if (error.code === 'LOCK_BUSY') request.actual = 'busy';
          else if (!hangs) request.actual = String(error);
        });
        requests.push(request);
        model.ask(request, wait === Infinity);
      };

      const apply = async (step) => {
        const candidates = step.do === 'release' ? model.holders : model.queue;
        const chosen = candidates[step.pick % candidates.length];
        if (step.do === 'ask') start(step);
        else if (chosen && step.do === 'release') chosen.end.open();
        else chosen?.controller.abort();
        if (chosen) model.leave(chosen, step.do === 'cancel' ? 'cancelled' : 'entered');
        await chosen?.call;

        const expected = [requests.map((request) => request.expected), model.holders.length, model.queue.length];
        let actual;
        await until(async () => {
          const outcomes = requests.map((request) => request.actual);
          const state = await one.inspect(key);
          actual = [outcomes, state?.holders.length ?? 0, state?.waiting ?? 0];
          return String(actual) === String(expected);
        }).catch(() => expect(actual).toEqual(expected));
      };

      for (const step of steps) await apply(step);
      while (model.holders.length > 0) await apply({ do: 'release', pick: 0 });
      for (const { end } of requests) end.open();
      expect(requests.filter(({ actual }) => actual === 'waiting')).toEqual([]);
      expect(referee.breaches).toEqual([]);
    };

    const steps = fc.array(anyStep, { minLength: 10, maxLength: 20 });
    await fc.assert(fc.asyncProperty(steps, follow), { seed: SEED, numRuns: 12, endOnFailure: true });
  });

  it('exceed no limit, keep fences rising, and serve or refuse every call when all happens at once', async () => {
    const { one, two } = await boot();
    const referee = new Referee();

    const run = async ({ replica, keys, limit, fair, wait, startAfter, holdFor, cancelAfter }) => {
      await sleep(startAfter);
      const signal = cancelAfter === null ? undefined : AbortSignal.timeout(cancelAfter);
      const body = () => referee.watch(keys, limit, async () => holdFor > 0 && sleep(holdFor));
      await [one, two][replica].withLock(keys, body, { ...optionsFor(limit), fair, wait, signal }).catch((error) => {
        const timedOut = wait !== Infinity && error.code === 'LOCK_BUSY';
        if (!timedOut && error !== signal?.reason) throw error;
      });
    };

    const property = fc.asyncProperty(fc.array(anyCall, { minLength: 10, maxLength: 30 }), async (calls) => {
      await Promise.all(calls.map(run));
      expect(referee.breaches).toEqual([]);
      for (const key of ['a', 'b', 'c']) await untilFree(one, key);
    });
    await fc.assert(property, { seed: SEED, numRuns: 30, endOnFailure: true });
  });
});
