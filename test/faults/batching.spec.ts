// How commands share script calls and the room on a link. A real Redis answers each call, but only when the test says so.
import { describe, expect, it } from '@jest/globals';
import { StoreFailure } from '../../libs/redis-lock/src/store/protocol.js';
import { Batcher } from '../../libs/redis-lock/src/store/redis/batcher.js';
import type { Command } from '../../libs/redis-lock/src/store/redis/command.js';
import { CLOSED } from '../../libs/redis-lock/src/store/redis/failures.js';
import { KeyLayout } from '../../libs/redis-lock/src/store/redis/key-layout.js';
import type { Link } from '../../libs/redis-lock/src/store/redis/transport.js';
import { afterTest, connect, useRedis } from '../support/apps.js';
import { ManualClock } from '../support/manual-clock.js';
import { replyError } from '../support/reply-error.js';

const redis = useRedis();
const layout = new KeyLayout('lock:');
const range = (count: number, first = 1) => Array.from({ length: count }, (_, index) => first + index);

function setUp(replicas = 0) {
  const [clock, client] = [new ManualClock(), connect(redis.url)];
  const onLink: Parameters<Link['send']>[] = [];
  const link = { down: undefined as Error | undefined, send: (...call: Parameters<Link['send']>) => onLink.push(call) };
  const events: string[] = [];
  const batcher = new Batcher(link as unknown as Link, { layout, processId: 'me', replicas }, clock, {
    served: (bucket) => events.push(`served ${bucket}`),
    failed: (bucket, error) => events.push(`failed ${bucket} ${error.message.split(' ')[0]}`),
    unreplicated: () => events.push('unreplicated'),
    sharded: () => events.push('sharded'),
  });
  batcher.spansBuckets = true;
  batcher.treatAsks('sent');
  const outcomes: [claim: number, outcome: string][] = [];

  /** Pushes one harmless command for each claim. */
  function push(
    purpose: Command['purpose'],
    claims: number[],
    { bucket = 0, text = 'inspect', replicated = false } = {},
  ) {
    const { due, mark, lock, queue } = layout.buckets[bucket];
    for (const claim of claims) {
      const reply = (outcome: unknown) =>
        outcomes.push([
          claim,
          outcome instanceof StoreFailure ? `${outcome.why}${outcome.uncertain ? '?' : ''}` : 'ok',
        ]);
      batcher.push({ bucket, keys: [due, mark, lock, queue], args: [text], claim, purpose, replicated, reply });
    }
  }
  /** The claims of each call that is on the link once this tick is over. */
  async function calls(): Promise<(number[] | 'wait')[]> {
    await clock.advanceSyncAndSettle();
    const claimsIn = (words: string[]) => words.filter((word) => word.startsWith('me#')).map((id) => +id.slice(3));
    return onLink.map(([words]) => (words[0] === 'wait' ? 'wait' : claimsIn(words)));
  }
  /** Lets Redis answer the oldest calls. */
  async function answer(count = 1) {
    await clock.advanceSyncAndSettle();
    for (const [[name, ...args], answered, failed] of onLink.splice(0, count)) {
      await client.call(name, ...args).then(answered, failed);
    }
    await clock.advanceSyncAndSettle();
  }
  const sizes = async () => (await calls()).map(({ length }) => length);
  return { clock, client, link, onLink, batcher, events, outcomes, push, calls, sizes, answer };
}

describe('the commands of one tick', () => {
  it.each([
    [64, [64]],
    [65, [64, 1]],
    [130, [64, 64, 2]],
  ])('go in calls of 64 at most: %i as %j', async (count, expected) => {
    const { push, sizes, answer, outcomes } = setUp();
    push('ask', range(count));

    expect(await sizes()).toEqual(expected);
    await answer(3);
    expect(outcomes).toEqual(range(count).map((claim) => [claim, 'ok']));
  });

  it.each([
    [32_767, [3, 2]],
    [32_768, [2, 2, 1]],
  ])('go in calls that end at 64 KB: five of %i bytes as %j', async (bytes, expected) => {
    const { push, sizes } = setUp();
    push('keep', range(5), { text: 'inspect '.padEnd(bytes) });
    expect(await sizes()).toEqual(expected);
  });

  it('go in a call for each bucket on a new link, with a key that keeps it out of a slot that is moving', async () => {
    const { batcher, push, calls, onLink, answer, events } = setUp();
    const absentKeys = () => onLink.flatMap(([words]) => words.filter((word) => word.endsWith(':absent')));
    const pushBoth = () => [5, 7, 5].forEach((bucket, index) => push('ask', [index + 1], { bucket }));
    pushBoth();
    expect([await calls(), absentKeys()]).toEqual([[[1, 2, 3]], []]);
    await answer();

    batcher.restart();
    pushBoth();

    expect([await calls(), absentKeys()]).toEqual([
      [[1, 3], [2]],
      ['lock:{5}:mark:absent', 'lock:{7}:mark:absent'],
    ]);
    await answer(2);
    expect([events, batcher.answeredBatches]).toEqual([['served 5', 'served 5', 'served 7'], 3]);
  });

  it('each get their own outcome', async () => {
    const { client, push, answer, outcomes, events } = setUp();
    await client.set(layout.buckets[9].queue, 'not a sorted set');
    push('ask', [1]);
    push('ask', [2], { bucket: 9 });

    await answer();

    expect(outcomes).toEqual([
      [1, 'ok'],
      [2, 'Redis refused (WRONGTYPE)?'],
    ]);
    expect(events).toEqual(['served 0', 'failed 9 WRONGTYPE']);
  });
});

describe('a link', () => {
  it.each([
    ['in one tick', 600],
    ['in many ticks', 60],
    ['in ticks that fill it exactly', 64],
  ])('carries 512 requests at most that come %s, and the rest as answers come', async (_, perTick) => {
    const { push, calls, answer, outcomes } = setUp();
    for (let first = 1; first <= 600; first += perTick) {
      push('ask', range(Math.min(perTick, 601 - first), first));
      await calls();
    }
    expect((await calls()).flat()).toEqual(range(512));

    await answer();
    expect((await calls()).flat()).toEqual(range(512, outcomes.length + 1));
    for (let round = 0; round < 2; round++) await answer(20);
    expect(outcomes.map(([claim]) => claim)).toEqual(range(600));
  });

  it('has room for 512 renewals beyond those, which overtake the requests that wait', async () => {
    const { push, calls } = setUp();
    push('ask', range(600));
    await calls();

    push('keep', range(600, 1001));

    expect((await calls()).flat()).toEqual([...range(512), ...range(512, 1001)]);
  });

  it('sends a renewal before a burst of requests that needs more than one call', async () => {
    const { push, calls } = setUp();
    push('ask', range(64));
    push('keep', [100]);
    expect((await calls())[0][0]).toBe(100);
  });

  it('lets no new request overtake those that wait', async () => {
    const { batcher, push, calls } = setUp();
    batcher.treatAsks('held');
    push('ask', [1]);
    push('keep', [2]);
    expect(await calls()).toEqual([[2]]);

    batcher.treatAsks('sent');
    push('ask', [3]);

    expect(await calls()).toEqual([[2], [1, 3]]);
  });

  it('that is down fails all that waits, held or not, as never sent', async () => {
    const { batcher, link, push, calls, outcomes } = setUp();
    batcher.treatAsks('held');
    link.down = new Error('ECONNREFUSED');
    push('ask', range(2000));

    expect(await calls()).toEqual([]);
    expect(outcomes).toEqual(range(2000).map((claim) => [claim, 'Redis did not answer']));
  });

  it('that breaks leaves its commands in doubt, and does not send them again', async () => {
    const { push, calls, onLink, outcomes, events } = setUp();
    push('ask', [1, 2], { bucket: 3 });
    await calls();

    onLink.pop()![2](new Error('Closed'));

    expect([await calls(), events]).toEqual([[], ['failed 3 Closed']]);
    expect(outcomes).toEqual([1, 2].map((claim) => [claim, 'Redis did not answer?']));
  });
});

it('a call across buckets that gets CROSSSLOT goes again, but one for a single bucket fails', async () => {
  const { batcher, push, calls, onLink, outcomes, events } = setUp();
  const refusal = replyError('CROSSSLOT Keys differ');
  push('ask', [1]);
  await calls();
  onLink.pop()![2](refusal);
  batcher.restart();
  expect([await calls(), outcomes, events]).toEqual([[[1]], [], ['sharded']]);

  onLink.pop()![2](refusal);

  expect([await calls(), outcomes]).toEqual([[], [[1, 'Redis refused (CROSSSLOT)?']]]);
});

describe('requests', () => {
  it('that are held fail when their own release comes, which goes alone', async () => {
    const { batcher, push, calls, outcomes } = setUp();
    batcher.treatAsks('held');
    push('ask', [1, 2]);
    push('keep', [2]);

    expect([await calls(), outcomes]).toEqual([[[2]], [[2, 'Redis was not ready']]]);
  });

  it('that are refused all fail, however many wait, while queries go out', async () => {
    const { batcher, push, calls, outcomes } = setUp();
    batcher.treatAsks(CLOSED);
    push('ask', range(1500));
    push('query', [0]);

    expect(await calls()).toEqual([[0]]);
    expect(outcomes).toEqual(range(1500).map((claim) => [claim, 'the app is closing']));
  });
});

it('is idle only once nothing is unanswered or held', async () => {
  const { batcher, push, answer, calls } = setUp();
  await calls();
  await batcher.idle();
  let isIdle = false;
  push('keep', [1]);
  void batcher.idle().then(() => (isIdle = true));
  await calls();
  expect(isIdle).toBe(false);

  batcher.treatAsks('held');
  push('ask', [2]);
  await answer();
  expect(isIdle).toBe(false);

  batcher.treatAsks('sent');
  await answer();
  expect(isIdle).toBe(true);
});

describe("the script's text", () => {
  async function afterFlush() {
    const all = setUp();
    const verbs = () => all.onLink.map(([[verb]]) => verb);
    all.push('query', [0]);
    await all.answer();
    all.outcomes.length = 0;
    await all.client.script('FLUSH');
    return { ...all, verbs };
  }

  it('goes with the first call on each connection only', async () => {
    const { batcher, push, calls, onLink } = setUp();
    push('ask', range(65));
    await calls();
    batcher.restart();
    push('ask', range(65));
    await calls();

    expect(onLink.map(([[verb]]) => verb)).toEqual(['eval', 'evalsha', 'eval', 'evalsha']);
  });

  it('goes again if Redis has lost it, with all the commands that were turned away, in their order', async () => {
    const { push, calls, answer, verbs, outcomes } = await afterFlush();
    for (const claim of [1, 2]) await (push('ask', [claim]), calls());
    await answer();
    push('keep', [3]);
    expect(await calls()).toEqual([[2]]);

    await answer();

    expect([await calls(), verbs()]).toEqual([[[1, 2, 3]], ['eval']]);
    await answer();
    expect(outcomes).toEqual([1, 2, 3].map((claim) => [claim, 'ok']));
  });

  it('that another process has loaded in between fails only the command that its own claim has overtaken', async () => {
    const { push, calls, answer, outcomes } = await afterFlush();
    for (const claims of [
      [0, 1, 2],
      [0, 2],
    ])
      await (push('keep', claims), calls());
    await answer();
    const other = setUp();
    other.push('query', [0]);
    await other.answer();

    await answer();

    expect([await calls(), outcomes]).toEqual([
      [[0, 1]],
      [
        [2, 'Redis was not ready'],
        [0, 'ok'],
        [2, 'ok'],
      ],
    ]);
  });
});

describe('with replicas', () => {
  const UNACKNOWLEDGED = '0 of the 1 replicas that the "replicas" option asks for acknowledged the lock?';

  it('a WAIT holds back only the replies that need it, and what comes meanwhile shares the next', async () => {
    const { push, calls, answer, outcomes, events, onLink } = setUp(1);
    push('ask', [1], { replicated: true });
    push('keep', [2]);
    expect([await calls(), onLink[1][0]]).toEqual([
      [[1, 2], 'wait'],
      ['wait', '1', '300'],
    ]);
    for (const claim of [3, 4]) await (push('ask', [claim], { replicated: true }), calls());

    await answer();
    expect([await calls(), outcomes.splice(0)]).toEqual([['wait'], [[2, 'ok']]]);
    await answer();

    expect([await calls(), outcomes, events.at(-1)]).toEqual([[[3, 4], 'wait'], [[1, UNACKNOWLEDGED]], 'unreplicated']);
  });

  it.each([
    [1, false],
    [0, true],
  ])('set to %i, no WAIT follows a command whose need for one is %s', async (replicas, replicated) => {
    const { push, calls } = setUp(replicas);
    push('keep', [1], { replicated });
    expect(await calls()).toEqual([[1]]);
  });

  it('a WAIT that is denied leaves a lock in doubt, and a command that has failed keeps its own cause', async () => {
    const { client, push, answer, outcomes } = setUp(1);
    await client.set(layout.buckets[9].queue, 'not a sorted set');
    await client.acl('SETUSER', 'default', '-wait');
    afterTest(() => client.acl('SETUSER', 'default', '+wait'));
    push('ask', [1], { replicated: true });
    push('ask', [2], { replicated: true, bucket: 9 });

    await answer(2);

    expect(outcomes).toEqual([
      [1, expect.stringMatching(/^Redis refuses WAIT.*\?$/)],
      [2, 'Redis refused (WRONGTYPE)?'],
    ]);
  });
});
