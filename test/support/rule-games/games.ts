// Random games. Each favours the verbs of one theme, such as tokens. With all verbs equally likely, a case that needs four
// particular moves would hardly ever occur.
import fc from 'fast-check';
import { UNLIMITED } from '../../../libs/redis-lock/src/settings/lock-settings.js';

/** A size is a pair of a claim's `limit` and `weight`. */
const EXCLUSIVE = [[1, 1]];
const ANY_SIZE = [
  [1, 1],
  [1, 1],
  [2, 1],
  [3, 1],
  [3, 2],
  [5, 3],
  [UNLIMITED, 1],
  [UNLIMITED, 1],
];

/** How often each verb comes, relative to the others. */
const ANYWHERE = { acquire: 2, release: 1, releaseAgain: 1, renew: 1, expire: 1, evict: 1, askAgain: 1, askLate: 1 };
const QUEUES = {
  ...ANYWHERE,
  acquire: 12,
  releaseFirst: 5,
  release: 3,
  comeBack: 2,
  keep: 1,
  keepBriefly: 1,
  expireAndAcquire: 1,
  pass: 1,
  list: 1,
};
const RESULTS = {
  ...ANYWHERE,
  acquire: 4,
  readAsHolder: 4,
  read: 1,
  readAsNobody: 1,
  write: 3,
  store: 3,
  forget: 3,
  summarize: 1,
};
const TOKENS = {
  ...ANYWHERE,
  detach: 3,
  takeOver: 2,
  borrow: 4,
  giveBack: 2,
  expire: 2,
  succeed: 1,
  spend: 2,
  findToken: 1,
  extendToken: 1,
  shortenToken: 1,
  expireToken: 1,
  releaseToken: 1,
  abandon: 1,
};

function theme(verbs: Record<string, number>, sizes: number[][], opening: string[]) {
  const moveWith = (verb: fc.Arbitrary<string>) =>
    fc.record({
      verb,
      instance: fc.constantFrom(0, 1),
      which: fc.constantFrom(0, 0, 0, 0, 1, 1, 2, 3, 4),
      manner: fc.constantFrom('queue', 'queue', 'queue', 'queue', 'try', 'tentative'),
      size: fc.constantFrom(...sizes),
      label: fc.constantFrom(undefined, 'a label'),
      isNamed: fc.boolean(),
    });
  const anyVerb = fc.oneof(
    ...Object.entries(verbs).map(([verb, weight]) => ({ arbitrary: fc.constant(verb), weight })),
  );
  const first = fc.tuple(...opening.map((verb) => moveWith(fc.constant(verb))));
  const rest = fc.array(moveWith(anyVerb), { maxLength: 30, size: 'max' });
  // Redis grants by message only leases of up to 10 s.
  return fc.record({
    lease: fc.constantFrom(10_000, 600_000),
    moves: fc.tuple(first, rest).map((parts) => parts.flat()),
  });
}

export const anyGame = fc.oneof(
  theme(QUEUES, EXCLUSIVE, ['acquire', 'acquire', 'acquire']),
  theme(QUEUES, ANY_SIZE, ['acquire', 'acquire']),
  theme(RESULTS, EXCLUSIVE, ['acquire', 'readAsHolder']),
  theme(TOKENS, ANY_SIZE, ['acquire', 'detach']),
  theme(TOKENS, ANY_SIZE, ['acquire', 'detach', 'borrow']),
  theme({ ...RESULTS, ...TOKENS, ...QUEUES }, ANY_SIZE, ['acquire']),
);

/**
 * The outcomes that each verb must reach in some game. Without this check, the two sides could agree only because no game
 * did anything of interest. A verb's outcomes include the notices that it causes.
 */
const OUTCOMES = {
  acquire: 'granted queued busy',
  askLate: 'granted busy',
  comeBack: 'queued',
  releaseFirst: 'released ask',
  releaseAgain: 'released gone',
  keep: 'released ask',
  pass: 'released',
  renew: 'renewed gone',
  evict: 'evicted ask',
  readAsHolder: 'found none gone',
  write: 'released declined gone',
  store: 'released declined gone stored',
  forget: 'true false',
  detach: 'released gone',
  takeOver: 'granted busy',
  borrow: 'granted busy',
  giveBack: 'released gone',
  spend: 'released gone',
  extendToken: 'found lent gone',
  releaseToken: 'found lent gone',
  expireToken: 'true false',
  abandon: 'released gone',
};

export const CASES = Object.entries(OUTCOMES).flatMap(([verb, all]) =>
  all.split(' ').map((each) => `${verb}: ${each}`),
);
