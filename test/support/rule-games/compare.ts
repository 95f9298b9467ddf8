// The logic that decides who holds a key exists twice: in TypeScript ("the rule", for the memory and PostgreSQL stores) and in
// Lua ("the script"). A game is a random list of commands, or moves, from two instances. This file plays each game on both
// sides, and compares all that a caller can see.
import { randomUUID } from 'node:crypto';
import { expect } from '@jest/globals';
import fc from 'fast-check';
import { moduleSettings } from '../../../libs/redis-lock/src/settings/module-settings.js';
import type { LockStore } from '../../../libs/redis-lock/src/store/lock-store.js';
import { connectRedis } from '../../../libs/redis-lock/src/store/redis/connect.js';
import { applyRule } from '../../../libs/redis-lock/src/store/rule/rule.js';
import { RuleStore } from '../../../libs/redis-lock/src/store/rule/rule.store.js';
import { UNUSED } from '../../../libs/redis-lock/src/store/rule/state.js';
import { systemEnvironment } from '../../../libs/redis-lock/src/time/system-environment.js';
import { afterTest, connect } from '../apps.js';
import { sleep, until } from '../waiting.js';
import { anyGame, CASES } from './games.js';
import { Player, type Side } from './player.js';

const env = systemEnvironment();
/**
 * If the machine stalls, Redis may presume waiters dead, while the rule's simulated clock stands still. So a game that differs
 * after this long is skipped. The run fails if that happens to more than a few games.
 */
const LONGEST_GAME_MS = 1000;

function deepFreeze(value) {
  if (typeof value === 'object' && value && !Object.isFrozen(value))
    Object.values(Object.freeze(value)).map(deepFreeze);
  return value;
}

/** A store that applies the rule as if each instance were a process of its own. States are frozen, to catch a change in place. */
class BareRule extends RuleStore {
  name = 'the rule';
  outages = undefined as never;
  async open() {}
  async close() {}

  constructor(
    private readonly world: { micros: number; state: any; stores: BareRule[] },
    private readonly sender: string,
  ) {
    super(env);
  }

  async *list(key: string) {
    const state = await this.inspect(key);
    if (state) yield state;
  }

  protected run(key, command, answered) {
    const { stores } = this.world;
    const micros = (this.world.micros += 10);
    const now = Math.floor(micros / 1000);
    const context = { sender: this.sender, now, lag: 0, micros, isOneProcess: false, mostClaims: Infinity };
    const { state, reply, messages } = applyRule(this.world.state, command, context);
    this.world.state = deepFreeze(state);
    for (const { instance, claim, news } of messages) stores[Number(instance)].deliver(key, claim, news, 0);
    queueMicrotask(() => answered(reply, 0));
  }
}

function sideOf(stores: LockStore[], letTimePass: () => unknown): Side {
  const notices: object[] = [];
  for (const [instance, store] of stores.entries()) {
    // Every claim is reported as `asking`. Otherwise a store would take a grant for an ended claim's, and release it.
    store.listen({ notify: (id, notice) => notices.push({ id, ...notice }), notifyAll() {}, stageOf: () => 'asking' });
    store.results.listen((key) => notices.push({ tag: 'stored', key, instance }));
  }
  return { stores, notices, letTimePass };
}

function ruleSide(): Side {
  const world = { micros: 1e15, state: UNUSED, stores: [] as BareRule[] };
  world.stores.push(new BareRule(world, '0'), new BareRule(world, '1'));
  return sideOf(world.stores, () => (world.micros += 5000));
}

async function scriptSide(url: string): Promise<Side> {
  const stores = [0, 1].map(() => connectRedis(moduleSettings({ connection: url }), env, () => {}));
  afterTest(() => Promise.all(stores.map((store) => store.close())));
  const side = sideOf(stores, () => sleep(5));
  await Promise.all(stores.map((store) => store.open()));
  // A store subscribes when it first has a reason to, and a renewal is one.
  const nobody: any = { id: 1, key: 'warm-up', terms: { limit: 1, weight: 1, lease: 1, name: '' } };
  for (const store of stores) store.renew(nobody, 1, () => {});
  const client = connect(url);
  await until(async () => (await client.pubsub('CHANNELS')).length === stores.length);
  return side;
}

/** Throws with the shortest game in which the two differ. Otherwise it returns the cases that no game has reached. */
export async function compareRuleAndScript(url: string, runs: number, seed: number): Promise<{ unreached: string[] }> {
  const [onRedis, client] = [await scriptSide(url), connect(url)];
  const reached = new Set<string>();
  let firstId = 2;

  const agree = async ({ moves, lease }) => {
    const [key, onRule] = [randomUUID(), ruleSide()];
    const [rule, script] = [onRule, onRedis].map((side) => new Player(side, key, firstId, lease));
    firstId += moves.length;
    const startedAt = performance.now();
    let lacksNotice = false;
    try {
      for (const move of moves) {
        for (const { notices } of [onRule, onRedis]) notices.length = 0;
        const { reply, notices } = await rule.play(move);
        expect((await script.play(move)).reply).toEqual(reply);
        // Redis may wake more claims than need it, but must leave none out.
        const missing = () => notices.filter((notice) => !script.notices.includes(notice));
        const isInTime = performance.now() - startedAt < LONGEST_GAME_MS;
        await until(() => missing().length === 0, 5000).catch(() => (lacksNotice = isInTime));
        expect(missing()).toEqual([]);
        expect(await script.look()).toEqual(await rule.look());
        for (const outcome of [reply?.tag ?? reply, ...notices.map((notice) => /\w+/.exec(notice)![0])])
          reached.add(`${move.verb}: ${outcome}`);
      }
    } catch (error) {
      fc.pre(lacksNotice || performance.now() - startedAt < LONGEST_GAME_MS);
      throw error;
    } finally {
      await script.end();
      // Redis keeps one highest fence for a whole bucket of keys, so a fence far ahead of the clock would affect later games.
      if (script.isClockBehind) await client.flushall();
    }
  };
  await fc.assert(fc.asyncProperty(anyGame, agree), {
    numRuns: runs,
    seed,
    includeErrorInReport: true,
    maxSkipsPerRun: 0.05,
  });
  return { unreached: CASES.filter((each) => !reached.has(each)) };
}
