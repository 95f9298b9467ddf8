import type { Environment, Timer } from '../../time/environment.js';
import {
  type Answer,
  type ClaimRef,
  PLAIN_RELEASE,
  type Release,
  type ReleaseOrder,
  type Reply,
  type Request,
  WAKE,
} from '../protocol.js';
import { HEARTBEAT_MS } from '../rule/heartbeats.js';
import type { Command } from '../rule/rule.js';
import { type Answered, CLOSED, RuleStore } from '../rule/rule.store.js';
import { type Claimant, hasClaim, type KeyState, lastDeadline, nextDeadline } from '../rule/state.js';
import { Driver } from './driver.js';
import { decodeMessage } from './messages.js';
import { claimsOf, OpenKey, type Pending } from './open-key.js';
import { escapeText } from './row-format.js';
import type { Rows } from './rows.js';

/** The pause between heartbeats when NOTIFY does not work. Each key that is waited for adds 1 ms to it. */
const QUICK_HEARTBEAT_MS = 40;

export interface RowStoreSettings {
  readonly prefix: string;
  /** `host:pid/nonce`, which no other store ever has. */
  readonly instance: string;
}

/**
 * Locks in rows. This class remembers the rows that concern this instance, and looks after its waiters: no waiter can
 * rely on a message, so each key that has some is looked at with every heartbeat. It does no I/O of its own.
 */
export abstract class RowStore extends RuleStore {
  protected readonly driver: Driver;
  protected readonly escapedPrefix: string;
  private readonly keys = new Map<string, OpenKey>();
  private readonly keysById = new Map<string, OpenKey>();
  /** The keys in whose queue this instance stands. */
  private readonly awaited = new Set<OpenKey>();
  /** The claims that were given up without a grant, oldest first. The core may still be sending their releases. */
  private readonly withdrawn = new Set<number>();
  private heartbeat: Timer | undefined;
  private tidyAtSize = 0;

  protected constructor(
    private readonly rows: Rows,
    protected readonly settings: RowStoreSettings,
    env: Environment,
  ) {
    super(env);
    this.escapedPrefix = escapeText(settings.prefix);
    this.driver = new Driver(rows, settings.instance, env, {
      delivered: ({ key }, { claim, news }, since) => this.deliver(key, claim, news, since),
      settled: (open, before) => this.settled(open, before),
    });
  }

  /**
   * A request that does not queue must not be busy because of a grant that this instance has abandoned. For example, a
   * grant waits for a standby that is down, so its claim is withdrawn, and that release fails too. The row then lists a
   * holder whose work never started. So this releases that grant again, and then repeats the request, which gets the key
   * or learns why the store fails.
   */
  override acquire(request: Request, reply: Reply<Answer>): void {
    if (request.manner === 'queue') return super.acquire(request, reply);
    const { id, key } = request;
    super.acquire(request, (answer) => {
      const isTurnedAway = answer.tag === 'busy' && this.listener.stageOf(id) === 'asking';
      const leftovers = isTurnedAway ? this.withdrawnHoldersOf(key) : [];
      if (leftovers.length === 0) return reply(answer);
      for (const claim of leftovers) this.release({ id: claim, key }, PLAIN_RELEASE, () => {});
      this.acquire(request, reply);
    });
  }

  override release(claim: ClaimRef, order: ReleaseOrder, reply: Reply<Release>): void {
    if (order.grantedFence === 0) this.noteWithdrawal(claim.id);
    super.release(claim, order, reply);
  }

  /** Takes a message from another instance. */
  hear(text: string): void {
    const heard = decodeMessage(text);
    if (heard?.tag === 'evicted') return this.listener.notify(heard.claim, { tag: 'evicted', fence: heard.fence });
    const open = heard && this.keysById.get(heard.id);
    if (!open) return;
    if (heard.tag === 'stored') return this.deliver(open.key, 0, { tag: 'stored' }, 0);
    open.isOutdated = true;
    this.run(open.key, { verb: 'heartbeat' }, () => {});
  }

  /** Whether any command still waits for its answer. */
  protected get isBusy(): boolean {
    return [...this.keys.values()].some(({ pending }) => pending.length > 0);
  }

  /** Later commands fail for good. */
  protected stop(): void {
    this.isClosed = true;
    this.heartbeat?.cancel();
    for (const { alarm } of this.awaited) alarm?.cancel();
  }

  protected run<C extends Command>(key: string, command: C, answered: Answered<C>): void {
    if (this.isClosed) return this.env.defer(() => answered(CLOSED, 0));
    this.driver.submit(this.keys.get(key) ?? this.remember(key), command, answered as Pending['answered']);
  }

  private noteWithdrawal(claim: number): void {
    for (const oldest of this.withdrawn) {
      if (this.listener.stageOf(oldest) !== 'ended') break;
      this.withdrawn.delete(oldest);
    }
    this.withdrawn.add(claim);
  }

  private withdrawnHoldersOf(key: string): number[] {
    const admitted = this.keys.get(key)?.holdersOf(this.settings.instance) ?? [];
    return admitted.filter((claim) => this.withdrawn.has(claim));
  }

  private remember(key: string): OpenKey {
    if (this.keys.size >= this.tidyAtSize) this.forgetExpired();
    const open = new OpenKey(this.escapedPrefix, key);
    this.keys.set(key, open);
    this.keysById.set(open.id, open);
    return open;
  }

  private forget({ key, id }: OpenKey): void {
    this.keys.delete(key);
    this.keysById.delete(id);
  }

  /**
   * A key is normally forgotten after its last command. A hold that was lost, or whose release failed, has no such
   * command, so those keys are cleaned up here.
   */
  private forgetExpired(): void {
    const now = (this.driver.clock.now()?.earliest ?? 0) / 1000;
    for (const open of this.keys.values()) {
      const isUnused = open.phase === 'idle' && !this.awaited.has(open);
      if (isUnused && lastDeadline({ ...open.state, result: undefined }) <= now) this.forget(open);
    }
    this.tidyAtSize = 2 * this.keys.size + 100;
  }

  private settled(open: OpenKey, before: KeyState): void {
    const { instance } = this.settings;
    open.alarm?.cancel();
    if (this.isClosed) return;
    if (open.state !== before) this.reconcile(open, before);
    if (open.isAwaitedBy(instance)) return this.keepWaiting(open);
    this.awaited.delete(open);
    if (open.state.waiters.length === 0) return this.forgetIfUnused(open);
    // A caller that has just passed on a contended key often asks for it again at once. With the row remembered, it is in
    // the queue before the next holder looks, and does not spoil that one's write.
    this.env.afterInput(() => this.forgetIfUnused(open));
  }

  private forgetIfUnused(open: OpenKey): void {
    const isUnused = open.phase === 'idle' && !this.awaited.has(open) && !open.isHeldBy(this.settings.instance);
    if (isUnused && this.keys.get(open.key) === open) this.forget(open);
  }

  /**
   * Compares this instance's claims with the row, which another instance or a write whose answer was lost may have
   * changed. Claims that have ended here are released there, and claims that were admitted or dropped there are woken
   * here.
   */
  private reconcile({ key, state }: OpenKey, before: KeyState): void {
    const { instance } = this.settings;
    const hasStage = (each: Claimant, stage: 'asking' | 'ended'): boolean =>
      each.instance === instance && this.listener.stageOf(each.claim) === stage;
    const admitted = state.holders.filter(hasClaim);
    for (const claimants of [state.waiters, admitted]) {
      for (const each of claimants)
        if (hasStage(each, 'ended')) this.release({ id: each.claim, key }, PLAIN_RELEASE, () => {});
    }
    // A claim that has left the queue was let in or dropped. Asking again gets it its grant, or its place back.
    let queued: Set<number> | undefined;
    for (const claimants of [admitted, before.waiters, before.holders]) {
      for (const each of claimants) {
        if (!hasStage(each, 'asking')) continue;
        queued ??= new Set(claimsOf(instance, state.waiters));
        if (!queued.has(each.claim)) this.listener.notify(each.claim, WAKE);
      }
    }
  }

  private keepWaiting(open: OpenKey): void {
    this.awaited.add(open);
    this.heartbeat ??= this.env.setTimer(this.heartbeatPause, () => this.sendHeartbeats());
    const now = this.driver.clock.now();
    if (!now || open.state.waiters[0]?.instance !== this.settings.instance) return;
    const dueIn = nextDeadline(open.state) - now.earliest / 1000;
    if (dueIn > 0 && dueIn < HEARTBEAT_MS) open.alarm = this.env.setTimer(dueIn + 1, () => this.sendHeartbeat(open));
  }

  private get heartbeatPause(): number {
    return this.rows.hearsMessages ? HEARTBEAT_MS : Math.min(QUICK_HEARTBEAT_MS + this.awaited.size, HEARTBEAT_MS);
  }

  private sendHeartbeats(): void {
    this.heartbeat = undefined;
    if (this.awaited.size === 0) return;
    this.heartbeat = this.env.setTimer(this.heartbeatPause, () => this.sendHeartbeats());
    for (const open of this.awaited) this.sendHeartbeat(open);
  }

  private sendHeartbeat({ key, pending }: OpenKey): void {
    if (!pending.some(({ command }) => command.verb === 'heartbeat')) this.run(key, { verb: 'heartbeat' }, () => {});
  }
}
