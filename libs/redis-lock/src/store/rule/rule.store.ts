import { LockUnavailableError } from '../../errors.js';
import { shownKey } from '../../keys/key-spaces.js';
import type { Environment } from '../../time/environment.js';
import { retry } from '../../time/retry.js';
import type { LockStore, StoreListener } from '../lock-store.js';
import type { Outages } from '../outages.js';
import {
  type Answer,
  type ClaimRef,
  GONE,
  type Grant,
  type LockHolder,
  type LockState,
  type Release,
  type ReleaseOrder,
  type Renewal,
  type Reply,
  type Request,
  StoreFailure,
  WAKE,
} from '../protocol.js';
import type { ResultStore } from '../results.js';
import type { TokenStore } from '../tokens.js';
import type { Asking } from './claims.js';
import type { Command, ReplyTo } from './rule.js';
import type { Admission, News } from './step.js';

/** How long a command that belongs to no claim is tried again. */
const QUERY_PATIENCE_MS = 1000;

export const CLOSED: StoreFailure = new StoreFailure('the app is closing', undefined, false, true);
const NOBODY: StoreListener = { notify() {}, notifyAll() {}, stageOf: () => 'ended' };

/**
 * Receives a command's reply. If the command set a lease, that lease lasts at least until `since` plus its length.
 * `since` is on the environment's clock.
 */
export type Answered<C extends Command> = (reply: ReplyTo<C> | StoreFailure, since: number) => void;

function askingOf({ id: claim, manner, terms, waitingFor, place }: Request): Asking {
  return { claim, manner, terms, waitingFor, place };
}

function grantOf({ tag, fence, mostPasses, terms }: Admission, since: number): Grant {
  return terms ? { tag, fence, since, mostPasses, terms } : { tag, fence, since, mostPasses };
}

/** A store that runs the rule. It turns each operation into a command, and a subclass says where the keys' states live. */
export abstract class RuleStore implements LockStore {
  abstract readonly name: string;
  abstract readonly outages: Outages;
  protected listener: StoreListener = NOBODY;
  protected isClosed = false;
  private resultStored: (key: string) => void = () => {};

  protected constructor(protected readonly env: Environment) {}

  /** Runs the command after all earlier ones for its key. Calls `answered` once, and never synchronously. */
  protected abstract run<C extends Command>(key: string, command: C, answered: Answered<C>): void;
  abstract list(keyPrefix: string): AsyncIterable<LockState>;
  abstract open(): Promise<void>;
  abstract close(): Promise<void>;

  readonly results: ResultStore = {
    read: (key, holder, reply) => this.run(key, { verb: 'readResult', claim: holder?.id }, reply),
    write: ({ id, key }, result, reply) => this.run(key, { verb: 'writeResult', claim: id, result }, reply),
    forget: (key) => this.query(key, { verb: 'forget' }),
    summarize: (key) => this.query(key, { verb: 'summarizeResult' }),
    listen: (stored) => void (this.resultStored = stored),
  };

  readonly tokens: TokenStore = {
    find: ({ key, secret }) => this.query(key, { verb: 'findToken', secret }),
    extend: ({ key, secret }, ttl) => this.query(key, { verb: 'extendToken', secret, ttl }),
    release: ({ key, secret }) => this.query(key, { verb: 'releaseToken', secret }),
    abandon: ({ id, key }, secret, reply) => this.run(key, { verb: 'abandon', claim: id, secret }, reply),
    spend: ({ id, key }, _secret, reply) => this.run(key, { verb: 'spendToken', claim: id }, reply),
  };

  listen(listener: StoreListener): void {
    this.listener = listener;
  }

  acquire(request: Request, reply: Reply<Answer>): void {
    const { id: claim, key, terms, takeOver: token } = request;
    const command: Command<'acquire' | 'takeOver'> = token
      ? { verb: 'takeOver', claim, lease: terms.lease, token }
      : { verb: 'acquire', ...askingOf(request) };
    this.run(key, command, (answer, since) => reply(answer.tag === 'granted' ? grantOf(answer, since) : answer));
  }

  renew(request: Request, fence: number, reply: Reply<Renewal>): void {
    this.run(request.key, { verb: 'renew', ...askingOf(request), fence }, (answer, since) => {
      reply(answer.tag === 'failed' ? answer : answer.tag === 'renewed' ? { tag: 'renewed', since } : GONE);
    });
  }

  release({ id: claim, key }: ClaimRef, order: ReleaseOrder, reply: Reply<Release>): void {
    const { grantedFence, lastFence, keepFor, payload, loan } = order;
    const leaving = { claim, lastFence, keepFor, spendsToken: loan?.spendsToken };
    if (!payload) this.run(key, { verb: 'release', ...leaving }, reply);
    else if (payload.kind === 'result')
      this.run(key, { verb: 'releaseWithResult', ...leaving, result: payload }, reply);
    else this.run(key, { verb: 'detach', ...leaving, grantedFence, token: payload }, reply);
  }

  async inspect(key: string): Promise<LockState | null> {
    const state = await this.query(key, { verb: 'inspect' });
    return state && { key, ...state };
  }

  readHolders(key: string, reply: Reply<LockHolder[] | StoreFailure>): void {
    this.run(key, { verb: 'inspect' }, (state) =>
      reply(state instanceof StoreFailure ? state : (state?.holders ?? [])),
    );
  }

  evict(key: string): Promise<LockHolder[]> {
    // An eviction that ran twice would also throw out the waiter that the first one let in.
    return this.query(key, { verb: 'evict' }, false);
  }

  probeKeys(stem: string): string[] {
    return [stem];
  }

  /** Passes on a message of the rule for one of this store's claims. */
  protected deliver(key: string, claim: number, news: News, since: number): void {
    if (news.tag === 'stored') this.resultStored(key);
    else if (news.tag === 'granted') this.listener.notify(claim, grantOf(news, since));
    else this.listener.notify(claim, news.tag === 'evicted' ? news : WAKE);
  }

  /** Returns the reply to a command that belongs to no claim, or rejects with a `LockUnavailableError`. */
  protected query<C extends Command>(key: string, command: C, isSafeTwice: boolean = true): Promise<ReplyTo<C>> {
    const attempt = (): Promise<ReplyTo<C> | StoreFailure> => new Promise((resolve) => this.run(key, command, resolve));
    return this.persist(key, attempt, isSafeTwice);
  }

  /** Repeats `attempt` for a second if it fails, and then rejects with a `LockUnavailableError`. */
  protected async persist<T>(
    key: string | undefined,
    attempt: () => Promise<T | StoreFailure>,
    isSafeTwice: boolean = true,
  ): Promise<T> {
    const shouldRetry = (outcome: T | StoreFailure): boolean =>
      outcome instanceof StoreFailure && !outcome.permanent && (isSafeTwice || !outcome.uncertain);
    const until = this.env.now() + QUERY_PATIENCE_MS;
    const outcome = this.isClosed ? CLOSED : await retry(this.env, attempt, { shouldRetry, until });
    if (outcome instanceof StoreFailure)
      throw new LockUnavailableError(key && shownKey(key), outcome.why, outcome.cause);
    return outcome;
  }
}
