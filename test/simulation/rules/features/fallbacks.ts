import { marker } from '../../markers.js';
import type { Call } from '../../workload/call.js';
import { fallbacks as feature } from '../../workload/features/options.js';
import type { SimulatedProcess } from '../../world/process.js';
import type { World } from '../../world/world.js';
import { isOld, ms, type Rule } from '../rule.js';

/** A store that has been silent for less than this, while the process ran, is only slow. */
const SHORTEST_SILENCE_MS = 450;
/** Silence is counted in ticks, and a freeze of any length can use up one. */
const TICK_MS = 250;
/** `onUnavailable` applies within this time. */
const APPLIES_WITHIN_MS = 1000;

const WHILE_QUEUED = marker('a fallback for a call that was already waiting');
const RUN_OUTLASTS_LOCK = marker("a result in spite of a loss, with onUnavailable: 'run'");

/** What one process can know of its way to the store. Times are by its `awake`. */
class Reach {
  /** When it last had a broken link or a long silence, by the simulation's clock. */
  outageAt = -Infinity;
  /** Since when nothing at all can get through. */
  cutOffSince = Infinity;
  /** Each connection's oldest unanswered command, with when it became that. */
  private readonly owed = new WeakMap<object, number>();
  private wasDown = false;

  constructor(
    private readonly world: World,
    private readonly process: SimulatedProcess,
  ) {}

  observe(): void {
    const { now, server } = this.world;
    const { transport, awake } = this.process;
    const isDown = transport.links.some(({ down }) => down);
    if (isDown || this.wasDown) this.outageAt = now;
    this.wasDown = isDown;
    const ticked = awake + this.process.freezes * TICK_MS;
    for (const { unanswered } of transport.connections) {
      if (unanswered.length === 0) continue;
      if (!this.owed.has(unanswered[0])) this.owed.set(unanswered[0], ticked);
      if (ticked - this.owed.get(unanswered[0])! >= SHORTEST_SILENCE_MS) this.outageAt = now;
    }
    const isCutOff = Math.max(transport.unreachableUntil, server.pausedUntil) > now && !this.process.isFrozen;
    // A reply that was under way can arrive between two faults, or while Redis is paused. The silence then begins anew.
    const answeredAt = Math.max(...transport.connections.map((connection) => connection.answeredAt));
    this.cutOffSince = isCutOff ? Math.max(answeredAt, Math.min(this.cutOffSince, awake)) : Infinity;
  }
}

/** `onUnavailable` applies within a second of an outage, and to nothing else: no pause, no refusal, no lost message. */
export function fallbacks(world: World): Rule {
  // It looks at every connection after every step, which other episodes can do without.
  if (!world.plan.features.includes(feature.name)) return {};
  const reaches = new Map<SimulatedProcess, Reach>();
  /** The calls that have it and wait, each with its process's `awake` as it asked. */
  const waiting = new Map<Call, number>();

  function reachOf(process: SimulatedProcess): Reach {
    if (!reaches.has(process)) reaches.set(process, new Reach(world, process));
    return reaches.get(process)!;
  }

  function checkPrompt(call: Call, askedAwake: number): void {
    const { process } = call;
    const took = process.awake - Math.max(askedAwake, reachOf(process).cutOffSince);
    const needsStore = call.keys.some((key) => call.takes(key)) && call.cancelledAt === Infinity;
    if (needsStore && process.state === 'running' && took > APPLIES_WITHIN_MS * 1.01 + world.moment) {
      world.violation('fallbacks', `${call.name} has onUnavailable, and still waits after ${ms(took)} of outage.`);
    }
  }

  return {
    asked(call) {
      if (call.plan.onUnavailable && !isOld(call)) waiting.set(call, call.process.awake);
    },
    explains(call) {
      if (call.outcome !== 'fallback' || !call.plan.onUnavailable || call.lock) return false;
      const reach = reachOf(call.process);
      reach.observe();
      if (world.now > call.askedAt + APPLIES_WITHIN_MS) world.reach(WHILE_QUEUED);
      // An outage is over only when an answer has come on the new connection, which a further fault may hold up.
      return reach.outageAt >= call.askedAt - SHORTEST_SILENCE_MS;
    },
    settled({ plan, outcome, signal }) {
      if (plan.onUnavailable === 'run' && outcome === 'done' && signal?.aborted) world.reach(RUN_OUTLASTS_LOCK);
    },
    stepped() {
      for (const process of world.processes) if (!process.isGone) reachOf(process).observe();
      for (const [call, askedAwake] of waiting) {
        if (call.isWaiting && world.open.has(call)) checkPrompt(call, askedAwake);
        else waiting.delete(call);
      }
    },
  };
}
