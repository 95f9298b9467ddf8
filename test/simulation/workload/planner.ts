// Draws the calls of a random episode from the features that it has turned on.
import type { Random } from '../random.js';
import { locked } from './caller.js';
import type { Feature, Setting, Spot } from './features/feature.js';
import { type Action, type CallPlan, KEYS, type Kind, type ProcessPlan } from './plan.js';

const LEASES = [100, 300, 1000, 1000, 2000, 2000, 3000, 6000, 10_000, 20_000];

const KINDS: readonly Kind[] = [
  {},
  {},
  {},
  {},
  { fair: true },
  { fair: true },
  { mode: 'shared' },
  { permits: 2 },
  { permits: 3 },
  { permits: 2, fair: true },
  { permits: 4 },
  { permits: 4, weight: 2 },
  { permits: 4, weight: 3 },
];

/** A waiter of format 1 asks again at least this often. */
const FORMAT_1_POLL_MS = 600;

/** Each episode draws a few kinds and leases and keeps to them, since most paths need callers that are alike. */
export class Planner implements Setting {
  readonly keys: readonly string[];
  readonly kinds: Kind[];
  readonly leases: readonly number[];
  readonly quickShare: number;
  readonly longestWork: number;

  constructor(
    readonly random: Random,
    readonly processes: readonly ProcessPlan[],
    readonly hasPubSub: boolean,
    /** The features that are on, each with the chance that a call uses it. */
    readonly rates: ReadonlyMap<Feature, number>,
  ) {
    this.keys = KEYS.slice(0, random.oneOf([1, 1, 2, 2, 3, 4]));
    this.kinds = Array.from({ length: random.whole(1, 3) }, () => random.oneOf(KINDS));
    // Weights matter beside other weights.
    if (this.kinds.some(({ weight }) => weight)) this.kinds.push({ permits: 4 }, { permits: 4, weight: 2 });
    this.leases = Array.from({ length: random.whole(1, 2) }, () => random.oneOf(LEASES));
    this.quickShare = random.oneOf([0.2, 0.6, 0.95]);
    this.longestWork = hasPubSub ? 5000 : 300;
  }

  spotIn(process: number): Spot {
    return new ChainSpot(this, this.processes[process].release ?? 3, [], new Map());
  }
}

class ChainSpot implements Spot {
  readonly random: Random;
  readonly depth: number;
  readonly outerKeys: readonly string[];
  readonly isInScope: boolean;

  constructor(
    readonly setting: Planner,
    readonly release: number,
    /** What it is in, the outermost first. */
    private readonly chain: readonly (CallPlan | 'scope')[],
    readonly kinds: Map<string, Kind>,
  ) {
    this.random = setting.random;
    this.depth = chain.length;
    this.outerKeys = chain.flatMap((outer) => (outer === 'scope' ? [] : outer.keys));
    this.isInScope = chain.includes('scope');
  }

  plainCall(key: string = this.random.oneOf(this.setting.keys)): CallPlan {
    const { random, setting } = this;
    const kind = this.kinds.get(key) ?? random.oneOf(setting.kinds);
    const lease = random.oneOf(setting.leases);
    const wait = random.oneOf([0, random.span(1, 5000), random.span(500, 20_000), Infinity, Infinity]);
    const quick = random.oneOf([0, 0, 1, 2, random.span(1, 30)]);
    const slow = random.oneOf([random.span(20, lease), random.whole(lease, lease * 3)]);
    return {
      keys: [key],
      // The first release knows no weights.
      kind: this.release === 1 && kind.weight ? { permits: kind.permits } : kind,
      terms: { lease, wait },
      work: random.chance(setting.quickShare) ? quick : Math.min(slow, setting.longestWork),
      throws: random.chance(0.05) ? 'error' : undefined,
      watch: random.oneOf(['assert', 'assert', 'signal', 'none']),
    };
  }

  call(plain: CallPlan = this.plainCall()): CallPlan {
    let call = plain;
    for (const feature of this.drawFeatures()) call = feature.addTo?.(call, this) ?? call;
    this.noteKind(call);
    if (call.terms.wait < Infinity || this.mayWaitForEver(call)) return call;
    return { ...call, terms: { ...call.terms, wait: this.random.span(1500, 7000) } };
  }

  action(): Action {
    const features = this.drawFeatures().filter((feature) => 'action' in feature);
    return (features.length > 0 && this.random.oneOf(features).action!(this)) || locked(this.call());
  }

  inside(outer: CallPlan | 'scope'): Spot {
    if (outer !== 'scope') this.noteKind(outer);
    return new ChainSpot(this.setting, this.release, [...this.chain, outer], this.kinds);
  }

  private drawFeatures(): Feature[] {
    return [...this.setting.rates].flatMap(([feature, rate]) =>
      feature.since <= this.release && this.random.chance(rate) ? feature : [],
    );
  }

  private noteKind({ keys, kind }: CallPlan): void {
    for (const key of keys) this.kinds.set(key, kind);
  }

  /**
   * Every cycle of waits needs one that ends. So a wait without a limit is only for keys that sort after all that its
   * chain has, or for the key of its own caller, which it re-enters. A scope may come to keep any key.
   */
  private mayWaitForEver({ keys, by, terms }: CallPlan): boolean {
    if (this.isInScope) return false;
    // Without pub/sub, a waiter of format 1 learns of its grant only when it polls. A short lease can end first, so two such
    // waiters can pass the key back and forth for ever.
    if (this.release === 1 && !this.setting.hasPubSub && terms.lease <= FORMAT_1_POLL_MS) return false;
    const reenters = this.depth === 1 && !(this.chain[0] as CallPlan).by && !by && terms.reentrant !== false;
    return keys.every((key) => this.outerKeys.every((outer) => key > outer || (key === outer && reenters)));
  }
}
