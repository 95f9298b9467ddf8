// Stores on the simulated rows, for tests that choose each step themselves. Nothing here is random.
import { RowStore } from '../../../libs/redis-lock/src/store/postgres/row.store.js';
import type { Batch, BatchOutcome } from '../../../libs/redis-lock/src/store/postgres/rows.js';
import { PLAIN_RELEASE } from '../../../libs/redis-lock/src/store/protocol.js';
import { ManualClock } from '../../support/manual-clock.js';
import { SimulatedServer } from './server.js';

const TERMS = { limit: 1, weight: 1, lease: 600_000, name: 'unnamed', label: undefined };

/** The link of one store to the server. */
class Line {
  hearsMessages = true;
  roundTrip = 1;
  readonly sent: (Batch & { at: number })[] = [];
  /** Runs as a statement arrives. What it returns is the answer, in place of the server's. */
  meddle: ((batch: Batch) => BatchOutcome | undefined) | undefined;

  constructor(
    private readonly clock: ManualClock,
    private readonly serve: (batch: Batch) => BatchOutcome,
  ) {}

  run(batch: Batch, reply: (outcome: BatchOutcome) => void): void {
    this.sent.push({ ...batch, at: this.clock.now() });
    this.clock.setTimer(this.roundTrip, () => reply(this.meddle?.(batch) ?? this.serve(batch)));
  }
}

/** A store without the core above it. The test makes the claims itself, and may set the `stage` that the core would report. */
export class SteeredStore extends RowStore {
  readonly name = 'PostgreSQL';
  readonly outages = undefined as never;
  list = undefined as never;
  readonly notices: object[] = [];
  private readonly claims: any[] = [];

  constructor(
    readonly line: Line,
    instance: string,
    private readonly clock: ManualClock,
  ) {
    super(line, { prefix: '', instance }, clock);
    this.listen({
      notify: (claim, notice) => void this.notices.push({ claim, ...notice }),
      notifyAll() {},
      stageOf: (id) => this.claims[id - 1]?.stage ?? 'ended',
    });
  }

  async open(): Promise<void> {}
  async close(): Promise<void> {
    this.stop();
  }

  /**
   * Asks for the key, and resolves to the new claim with its `answer`. The claim stays `asking` if it is queued or
   * the store failed.
   */
  ask(key: string, terms: object = {}, manner = 'queue'): Promise<any> {
    const claim = { id: this.claims.length + 1, key, manner, terms: { ...TERMS, ...terms }, place: 0, stage: 'asking' };
    this.claims.push(claim);
    return this.askAgain(claim);
  }

  askAgain(claim): Promise<any> {
    return new Promise((resolve) =>
      this.acquire(claim, (answer) => {
        const stage = { granted: 'later', busy: 'ended' }[answer.tag] ?? claim.stage;
        resolve(Object.assign(claim, { answer, stage }));
      }),
    );
  }

  /** Calls `ask`, and moves the clock until the answer has come. */
  take(key: string, terms?: object, manner?: string): Promise<any> {
    return this.clock.until(this.ask(key, terms, manner));
  }

  prolong(claim): Promise<any> {
    return new Promise((resolve) => this.renew(claim, claim.answer.fence, resolve));
  }

  leave(claim, order: object = {}): Promise<any> {
    const whole = { ...PLAIN_RELEASE, grantedFence: claim.answer.fence ?? 0, ...order };
    claim.stage = 'later';
    return new Promise((resolve) =>
      this.release(claim, whole, (answer) => {
        if (answer.tag !== 'failed') claim.stage = 'ended';
        resolve(answer);
      }),
    );
  }

  /** Returns the statements that were sent since the last call of this method. */
  statements(): Line['sent'] {
    return this.line.sent.splice(0);
  }
}

/** Makes a server and two stores. Each store has run one statement, from which it has learned the server's time. */
export async function steered() {
  const clock = new ManualClock({ chance: 1 });
  const stores = new Map<string, SteeredStore>();
  const world = {
    get now() {
      return clock.now();
    },
    reach() {},
    violate(what: string) {
      throw new Error(what);
    },
    notify(name: string, text: string) {
      if (stores.get(name)!.line.hearsMessages) clock.defer(() => stores.get(name)!.hear(text));
    },
  };
  const server = new SimulatedServer(world as never, undefined);
  function start(name: string): SteeredStore {
    const instance = `${name}:1/nonce`;
    stores.set(instance, new SteeredStore(new Line(clock, (batch) => server.run(batch, instance)), instance, clock));
    return stores.get(instance)!;
  }
  const [one, two] = [start('one'), start('two')];
  await clock.until(Promise.all([one.inspect('k'), two.inspect('k')]));
  for (const store of [one, two]) store.statements();
  return { clock, server, one, two, start };
}
