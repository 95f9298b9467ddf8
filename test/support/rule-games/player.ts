// Plays moves on one key of two stores, and returns all that a caller could see of each.
import { UNNAMED } from '../../../libs/redis-lock/src/settings/lock-settings.js';
import type { LockStore } from '../../../libs/redis-lock/src/store/lock-store.js';
import { replyTo } from '../waiting.js';

const LONG = 600_000;
/**
 * A holder that passes its key to the next caller of its own instance uses up one fence. Fences count microseconds, so after
 * this many passes they are a minute ahead of the store's clock, as if that clock had been set back.
 */
const MANY_PASSES = 60e6;

const minutesOf = (ms: number): number => Math.round(ms / 60_000);

export interface Side {
  readonly stores: LockStore[];
  /** The notices that the stores have sent, as `{ id, tag, fence }` or `{ tag: 'stored', key, instance }`. */
  readonly notices: any[];
  /** Lets enough time pass for a lease or a `ttl` of one millisecond to expire. */
  letTimePass(): unknown;
}

/**
 * A move's `verb` names the method that plays it. The method gets the move, a function `pick` that chooses a fitting claim,
 * and the secret of a token. The move's `which` decides among the five latest claims or tokens, which may have ended.
 */
export class Player {
  isClockBehind = false;
  private readonly claims: any[] = [];
  private readonly secrets: string[] = [];
  /** The two sides have different fences and places, so each is known by the order in which it turned up. */
  private readonly fences: number[] = [];
  private readonly places: number[] = [];
  /** Until its first renewal, a hold that was taken over may still show what its former holder waited for. */
  private readonly takenOver = new Set<number>();
  private hasTimePassed = false;
  private hasHadExpiry = false;

  constructor(
    private readonly side: Side,
    private readonly key: string,
    private readonly firstId: number,
    private readonly lease: number,
  ) {}

  async play(move) {
    const recent = (items) => items.at(-1 - (move.which % Math.min(items.length, 5)));
    const pick = (fits = (_claim): unknown => true) => recent(this.claims.filter(fits));
    this.hasTimePassed = false;
    const reply = await this[move.verb](move, pick, recent(this.secrets) ?? 'unknown');
    // Once time has passed, the stores differ in which command notices that, and so in who is told and who asks.
    return { reply, notices: this.hasTimePassed ? [] : this.notices };
  }

  /** Has each waiter ask again, which is how one that has been let in finds that out. Then looks at the key. */
  async look() {
    // Asking brings a holder's record up to date, and would hide that its admission wrote a wrong one.
    const mayHaveAdmitted = !this.hasTimePassed && this.claims.some(({ stage }) => stage === 'queued');
    const before = mayHaveAdmitted ? await this.stores[0].inspect(this.key) : undefined;
    const namesBefore = before?.holders.map(({ name }) => name).toSorted();
    const waiters = [];
    for (const claim of this.claims) if (claim.stage === 'queued') waiters.push(await this.send(claim));
    const state = await this.stores[0].inspect(this.key);
    return { namesBefore, waiters, holders: this.shown(state?.holders ?? []), waiting: state?.waiting };
  }

  /**
   * One side may send a grant where the other only wakes the waiter. Both make the waiter ask again, so both are
   * listed as `ask`.
   */
  get notices(): string[] {
    return this.side.notices.flatMap(({ id, tag, fence, key, instance }) => {
      if (tag === 'stored') return key === this.key ? [`stored, for instance ${instance}`] : [];
      if (id < this.firstId) return [];
      return tag === 'evicted' ? [`evicted ${id}, with fence ${this.fences.indexOf(fence)}`] : [`ask ${id}`];
    });
  }

  async end() {
    for (const claim of this.claims) await this.leave(claim, {});
  }

  private get stores(): LockStore[] {
    return this.side.stores;
  }

  private async letTimePass() {
    this.hasTimePassed = this.hasHadExpiry = true;
    await this.side.letTimePass();
  }

  private nameOf(fence) {
    if (!this.fences.includes(fence)) this.fences.push(fence);
    return this.fences.indexOf(fence);
  }

  private identity({ owner, name, label, fence, waitingFor }) {
    const waits = this.takenOver.has(fence) || waitingFor;
    return { isDetached: owner === 'detached', name, label, fence: this.nameOf(fence), waits };
  }

  private shown(holders) {
    return holders
      .toSorted((a, b) => a.fence - b.fence)
      .map((holder) => ({
        ...this.identity(holder),
        minutes: minutesOf(holder.expiresIn),
        minutesHeld: minutesOf(holder.heldFor),
      }));
  }

  private async send(claim) {
    const answer = await replyTo((reply) => claim.store.acquire(claim, reply));
    claim.stage = { granted: 'held', queued: 'queued', busy: 'ended' }[answer.tag];
    if (answer.tag === 'queued') return this.queued(claim, answer);
    if (answer.tag === 'busy') return this.busy(claim, answer);
    if (answer.tag !== 'granted') return answer.tag;
    const { tag, fence, terms, mostPasses } = answer;
    claim.fence = fence;
    if (claim.takeOver) this.takenOver.add(fence);
    claim.terms = { ...claim.terms, ...terms };
    const isHighest = this.fences.every((each) => each <= fence);
    const pushed = this.side.notices.find((notice) => notice.id === claim.id && notice.tag === 'granted');
    return {
      tag,
      fence: this.nameOf(fence),
      isHighest,
      terms,
      // The sides differ here while the clock is behind the fences. Redis then allows no passes, since it would not skip the
      // fences that a holder had used before it vanished.
      mostPasses: this.isClockBehind || mostPasses,
      isAsInItsMessage: (pushed?.fence ?? fence) === fence || claim.isLate === true,
    };
  }

  private queued(claim, { tag, place }) {
    const isSamePlace = place === claim.place;
    const isLast = this.places.every((each) => each <= place);
    this.places.push((claim.place = place));
    return { tag, isSamePlace, isLast };
  }

  /** Holders that expire in the same millisecond have no order, so the one that is named counts only if it is alone. */
  private async busy(claim, { tag, holder, tentative, why, askIn }) {
    const holders = await replyTo((reply) => claim.store.readHolders(this.key, reply));
    const isAmongHolders = holders.some(({ fence }) => fence === holder?.fence);
    const sole = holder && holders.length === 1 && this.identity(holder);
    const mayBeGivenBack = sole && !this.secrets.length && tentative;
    return { tag, why, askIn, isAmongHolders, sole, mayBeGivenBack };
  }

  private newClaim({ instance, manner = 'try', size = [1, 1], isNamed = true }: any, takeOver?) {
    const id = this.firstId + this.claims.length;
    const name = isNamed ? `claim ${id}` : UNNAMED;
    const terms = { limit: size[0], weight: size[1], lease: this.lease, name, label: undefined };
    const store = this.stores[instance];
    this.claims.push({ id, key: this.key, manner, terms, place: 0, takeOver, store, fence: 0, version: '' });
    return this.send(this.claims.at(-1));
  }

  private async leave(claim, order) {
    if (!claim) return undefined;
    const whole = { grantedFence: claim.fence, lastFence: claim.lastFence ?? 0, keepFor: 0, ...order };
    if (claim.takeOver?.borrows) {
      // A borrower has no `minHold`, and no handle to detach before it has spent the token.
      if (order.keepFor || (order.payload?.kind === 'token' && !claim.hasSpent)) return undefined;
      whole.loan = { secret: claim.takeOver.secret, spendsToken: order.spendsToken === true };
    }
    // Redis says "released" for a hold that has expired, if no command has removed it yet. Nobody was let in meanwhile.
    const mayBeEither = claim.stage === 'expired' && !whole.payload && !whole.loan;
    Object.assign(claim, { stage: 'ended', lastOrder: order, wasKept: claim.wasKept || whole.keepFor > 0 });
    const { tag } = await replyTo((reply) => claim.store.release(claim, whole, reply));
    return mayBeEither ? 'expired' : tag;
  }

  // Claims.

  acquire = (move) => this.newClaim(move);
  askAgain = (_, pick) => pick(mayAskAgain) && this.send(pick(mayAskAgain));
  release = (_, pick) => this.leave(pick(), {});
  releaseFirst = () => this.leave(this.claims.find(isHeld), {});
  releaseAgain = (_, pick) => this.leave(pick(hasLeft), pick(hasLeft)?.lastOrder);
  keep = (_, pick) => this.leave(pick(hasFence), { keepFor: LONG / 2 });
  evict = async ({ instance }) => this.shown(await this.stores[instance].evict(this.key));

  async list({ instance }) {
    const states = [];
    for await (const { holders, ...rest } of this.stores[instance].list(this.key))
      states.push({ ...rest, holders: this.shown(holders) });
    return states;
  }

  /**
   * The newest holder acts as if it had passed its key on `MANY_PASSES` times. It then releases or detaches, and
   * reports its last fence.
   */
  pass(_, pick) {
    const claim = pick((each) => isHeld(each) && each.terms.limit === 1 && !each.takeOver);
    if (!claim || claim.fence !== Math.max(...this.fences)) return undefined;
    this.isClockBehind = true;
    this.nameOf((claim.lastFence = claim.fence + MANY_PASSES));
    return this[claim.id % 2 ? 'release' : 'detach'](_, () => claim);
  }

  /** A waiter loses its place, as when it is presumed dead, and asks with the place that it had. */
  async comeBack(_, pick) {
    const claim = pick(({ stage }) => stage === 'queued');
    if (!claim) return undefined;
    await this.leave(claim, {});
    claim.lastOrder = undefined;
    return this.send(claim);
  }

  /** A request arrives after its claim has ended, and may take the key anew. The claim never learns of that. */
  askLate(_, pick) {
    // If a claim with permits is kept a second time, the script replaces its kept hold and the rule adds one. Both keep
    // the key for as long as the true holder asked.
    const mayBeKeptTwice = ({ wasKept, terms }) => wasKept && terms.limit > 1;
    const claim = pick((each) => hasLeft(each) && hasFence(each) && !each.takeOver && !mayBeKeptTwice(each));
    return claim && this.send({ ...claim, manner: 'try', place: 0, isLate: true });
  }

  async renew({ label }, pick) {
    const claim = pick(hasFence);
    if (!claim) return undefined;
    Object.assign(claim, { terms: { ...claim.terms, label }, waitingFor: label && [label] });
    const { tag } = await replyTo((reply) => claim.store.renew(claim, claim.fence, reply));
    if (tag === 'renewed') this.takenOver.delete(claim.fence);
    return tag;
  }

  /** The claim's lease is cut to a millisecond, and runs out. Its process is only paused, and may send more. */
  async expire(_, pick) {
    const claim = pick(isHeld);
    if (!claim) return undefined;
    const brief = { ...claim, terms: { ...claim.terms, lease: 1 } };
    const { tag } = await replyTo((reply) => claim.store.renew(brief, claim.fence, reply));
    claim.stage = 'expired';
    await this.letTimePass();
    return tag;
  }

  /** A newcomer is the first to meet an expired holder, before any waiter has asked again. */
  async expireAndAcquire(move, pick) {
    if (this.claims.some(({ stage }) => stage === 'queued')) return undefined;
    await this.expire(move, pick);
    return this.newClaim(move);
  }

  async keepBriefly(_, pick) {
    const tag = await this.leave(pick(isHeld), { keepFor: 1 });
    await this.letTimePass();
    for (const claim of this.claims) if (claim.lastOrder?.keepFor === 1) claim.lastOrder = {};
    return tag;
  }

  // Results.

  async read({ instance }, pick) {
    const claim = pick((each) => !hasLapsedLoan(each));
    const reading = await replyTo((reply) =>
      (claim?.store ?? this.stores[instance]).results.read(this.key, claim, reply),
    );
    if (reading.tag !== 'none' || !claim) return reading;
    const isSameVersion = claim.version === reading.version;
    claim.version = reading.version;
    return { tag: 'none', isSameVersion };
  }
  readAsHolder = (move, pick) => this.read(move, () => pick(isHeld));
  readAsNobody = (move) => this.read(move, () => undefined);

  async write(_, pick) {
    const claim = pick(hasRead);
    return claim && (await replyTo((reply) => claim.store.results.write(claim, resultOf(claim), reply))).tag;
  }
  store = (_, pick) => pick(hasRead) && this.leave(pick(hasRead), { payload: resultOf(pick(hasRead)) });

  async summarize({ instance }) {
    const summary = await this.stores[instance].results.summarize(this.key);
    return summary ? { tag: 'found', bytes: summary.bytes, minutes: minutesOf(summary.expiresIn) } : 'none';
  }

  // Only an exclusive holder has a run in progress, so Redis does not change the versions of others.
  async forget({ instance }) {
    const holders = (await this.stores[instance].inspect(this.key))?.holders ?? [];
    return holders.length <= 1 ? this.stores[instance].results.forget(this.key) : undefined;
  }

  // Tokens.

  detach({ label }, pick) {
    const claim = pick(hasFence);
    if (!claim) return undefined;
    this.secrets.push(`secret${claim.id}`);
    const keepFor = label && !claim.takeOver?.borrows ? LONG * 4 : 0;
    return this.leave(claim, { keepFor, payload: { kind: 'token', secret: `secret${claim.id}`, ttl: LONG * 2 } });
  }
  takeOver = ({ instance, label }, _, secret) => this.newClaim({ instance }, { secret, label });
  borrow = ({ instance, label }, _, secret) =>
    this.newClaim({ instance }, { secret, label, name: label, borrows: true });
  succeed = (_, pick) => this.leave(pick(isBorrower), { spendsToken: true });
  giveBack = (_, pick) => this.leave(pick(isBorrower), {});
  findToken = (move, _, secret) => this.useToken('find', move, secret);
  extendToken = (move, _, secret) => this.useToken('extend', move, secret, LONG * 3);
  shortenToken = (move, _, secret) => this.useToken('extend', move, secret, LONG / 2);
  releaseToken = (move, _, secret) => this.useToken('release', move, secret);

  async expireToken({ instance }, _, secret) {
    const hold = await this.stores[instance].tokens.extend({ key: this.key, secret }, 1);
    await this.letTimePass();
    return hold?.isLent;
  }

  private async useToken(verb, { instance }, secret, ttl?) {
    const hold = await this.stores[instance].tokens[verb]({ key: this.key, secret }, ttl);
    return hold ? { tag: hold.isLent ? 'lent' : 'found', holder: this.identity(hold.holder) } : 'gone';
  }

  async spend(_, pick) {
    const claim = pick(isBorrower);
    if (!claim) return undefined;
    const { tag } = await replyTo((reply) => claim.store.tokens.spend(claim, claim.takeOver.secret, reply));
    claim.hasSpent ||= tag === 'released';
    return tag;
  }

  async abandon(_, pick) {
    // Only a handle is detached, and a borrower has none.
    const claim = pick((each) => hasFence(each) && !isBorrower(each));
    if (!claim) return undefined;
    claim.stage = 'ended';
    const { tag } = await replyTo((reply) => claim.store.tokens.abandon(claim, `secret${claim.id}`, reply));
    // As with a release, Redis may still find a hold that has expired.
    return this.hasHadExpiry ? undefined : tag;
  }
}

const isHeld = ({ stage }) => stage === 'held';
/** A borrower spends its token only after it has stopped asking. */
const mayAskAgain = (claim) => isHeld(claim) && !claim.hasSpent;
const hasFence = ({ fence }) => fence > 0;
const hasLeft = ({ lastOrder }) => lastOrder !== undefined;
const hasRead = (claim) => claim.version !== '' && !hasLapsedLoan(claim);
const isBorrower = (claim) => hasFence(claim) && claim.takeOver?.borrows;
/**
 * The two are known to differ here. The script's commands for results do not read the loan, so such a borrower can still
 * store its result until somebody takes the hold over. That does no harm, since no other run can have begun.
 */
const hasLapsedLoan = (claim) => isBorrower(claim) && claim.stage !== 'held';
const resultOf = ({ id, version }) => ({ kind: 'result', record: `résultat ${id}`, keepFor: LONG, version });
