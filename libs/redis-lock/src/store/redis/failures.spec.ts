// How errors are read. The texts are those of Redis, Valkey and Node.
import { describe, expect, it } from '@jest/globals';
import { ManualClock } from '../../../../../test/support/manual-clock.js';
import { replyError } from '../../../../../test/support/reply-error.js';
import { failureOf, isHangUp, isOutage, NoCredentials, silence, unacknowledged, withoutWait } from './failures.js';
import { PingSupport } from './ioredis/ping-support.js';
import { withoutSecrets } from './ioredis/secrets.js';
import { OutageReplies } from './outage-replies.js';

const broken = (code: string) => Object.assign(new Error('The connection failed'), { code });

describe('a reply', () => {
  it.each<[string, string | undefined, string]>([
    ['MOVED 3999 10.0.0.1:6381', 'MOVED', ''],
    ['ASK 3999 10.0.0.1:6381', 'ASK', ''],
    ['TRYAGAIN Multiple keys request during rehashing of slot', 'TRYAGAIN', ''],
    ['BUSY Redis is busy running a script.', 'BUSY', ''],
    ['CLUSTERDOWN The cluster is down', 'CLUSTERDOWN', 'outage'],
    ['LOADING Redis is loading the dataset in memory', 'LOADING', 'outage'],
    ['MASTERDOWN Link with MASTER is down', 'MASTERDOWN', 'outage'],
    ['NOAUTH Authentication required.', 'NOAUTH', 'permanent'],
    ["NOPERM User locks has no permissions to run the 'eval' command", 'NOPERM', 'permanent'],
    ['WRONGPASS invalid username-password pair', 'WRONGPASS', 'uncertain permanent'],
    ['ERR ACL failure in script: No permissions to access a key', 'NOPERM', 'uncertain permanent'],
    ["ERR The user executing the script can't run this command", 'NOPERM', 'uncertain permanent'],
    ['ERR Error running script: -OOM command not allowed', 'OOM', ''],
    ["READONLY You can't write against a read only replica.", 'READONLY', ''],
    ['MISCONF Errors writing to the AOF file', 'MISCONF', ''],
    ['NOREPLICAS Not enough good replicas to write.', 'NOREPLICAS', ''],
    ['WRONGTYPE Operation against a key holding the wrong kind of value', 'WRONGTYPE', 'uncertain'],
    ["CROSSSLOT Keys in request don't hash to the same slot", 'CROSSSLOT', 'uncertain'],
    ['ERR a script failed while LOADING its ZOOM level', undefined, 'uncertain'],
  ])('"%s" is a refusal with the code %s, and is: %s', (text, code, traits) => {
    const error = replyError(text);
    const { why, cause, uncertain, permanent } = failureOf(error, true);
    const found = Object.entries({ uncertain, permanent, outage: isOutage(error) }).filter(([, holds]) => holds);

    expect([why, cause]).toEqual([code ? `Redis refused (${code})` : 'Redis refused', error]);
    expect(found.map(([trait]) => trait).join(' ')).toBe(traits);
    expect(isHangUp(error)).toBe(false);
  });

  it.each([
    ["ERR unknown command 'wait'", true],
    ["NOPERM User locks has no permissions to run the 'wait' command", true],
    ['LOADING Redis is loading the dataset in memory', false],
  ])('"%s" to WAIT rules "replicas" out for good: %s', (text, isFinal) => {
    const why = 'Redis refuses WAIT, which the "replicas" option needs. Allow it, or leave the option out';
    const refusal = expect.objectContaining({ why, uncertain: false, permanent: true });
    expect(withoutWait(replyError(text))).toEqual(isFinal ? refusal : undefined);
  });

  it('from too few replicas says how many, and leaves the lock in doubt', () => {
    const why = '1 of the 2 replicas that the "replicas" option asks for acknowledged the lock';
    expect(unacknowledged(1, 2)).toMatchObject({ why, cause: { message: why }, uncertain: true, permanent: false });
  });
});

describe('an error of the connection', () => {
  it.each([true, false])('leaves a request in doubt if that was sent: %s', (sent) => {
    const failure = { why: 'Redis did not answer', uncertain: sent, permanent: false };
    for (const error of [silence(), broken('ECONNRESET')]) expect(failureOf(error, sent)).toMatchObject(failure);
    expect([isHangUp(silence()), isHangUp(broken('ECONNRESET'))]).toEqual([false, true]);
    expect(withoutWait(silence())).toBeUndefined();
  });

  it.each([
    ['ECONNREFUSED', true],
    ['ENOTFOUND', true],
    ['CERT_HAS_EXPIRED', false],
    ['SELF_SIGNED_CERT_IN_CHAIN', false],
    ['UNABLE_TO_VERIFY_LEAF_SIGNATURE', false],
    ['ERR_TLS_INVALID_PROTOCOL_VERSION', false],
    ['ERR_SSL_WRONG_VERSION_NUMBER', false],
  ])('with the code %s is an outage: %s', (code, expected) => expect(isOutage(broken(code))).toBe(expected));

  it("is no outage if it has a Sentinel's refusal inside, or comes from the credentials", () => {
    const noCredentials = new NoCredentials('The vault is sealed');

    expect([isOutage(new Error('Last error: WRONGPASS invalid pair')), isOutage(noCredentials)]).toEqual([
      false,
      false,
    ]);
    expect(failureOf(noCredentials, true)).toMatchObject({
      why: 'the "credentials" function failed',
      uncertain: false,
    });
  });
});

it.each([
  ["ERR unknown command 'auth', with args beginning with: 'hunt\ner'", {}, "ERR unknown command 'auth' ***"],
  ['ERR unknown command `HELLO`, with args beginning with: `3`', {}, 'ERR unknown command `HELLO` ***'],
  ["ERR 'one' is not 'two' or 'one'", { password: 'one', sentinelPassword: 'two' }, 'ERR *** is not *** or ***'],
  ["ERR redis has no key '' or 'undefined'", { password: 'redis', sentinelPassword: '' }, undefined],
])('the error %j keeps no secret, and no command', (text, options, shown) => {
  const error = withoutSecrets(Object.assign(replyError(text), { command: { args: ['hunter2'] } }), options);

  expect([error.name, error.message, 'command' in error]).toEqual(['ReplyError', shown ?? text, false]);
});

it.each<[string, (Error | 'PONG')[], boolean[]]>([
  ['only on an idle connection at first', [], [true, false]],
  ['on any once it has worked', ['PONG'], [true, true]],
  ['never again after a hang-up', [broken('ECONNRESET')], [false, false]],
  ['never again if it is unknown', [replyError("ERR unknown command 'ping'")], [false, false]],
  ['never again once an ACL denies it', ['PONG', replyError('NOPERM no permissions')], [false, false]],
  ['again after silence or a passing refusal', [silence(), replyError('LOADING the dataset')], [true, false]],
  ['again after a break, if it has worked before', ['PONG', broken('ECONNRESET')], [true, true]],
])('PING is sent %s', (_, outcomes, allowed) => {
  const support = new PingSupport();
  for (const outcome of outcomes) {
    if (outcome === 'PONG') support.noteAnswer();
    else support.noteError(outcome);
  }

  expect([support.allows('idle'), support.allows('doubt')]).toEqual(allowed);
});

describe.each<[string, number[]]>([
  ['LOADING Redis is loading the dataset in memory', [1, 2]],
  ['CLUSTERDOWN Hash slot not served', [1]],
  ['OOM command not allowed', []],
])('after "%s" for bucket 1, the buckets %j have an outage', (text, expected) => {
  function setUp() {
    const clock = new ManualClock();
    const replies = new OutageReplies(clock);
    replies.noteError(1, replyError(text));
    return { clock, replies, out: () => [1, 2].filter((bucket) => replies.current(bucket)?.message === text) };
  }

  it('for 250 ms', () => {
    const { clock, out } = setUp();
    expect([249, 1].map((ms) => (clock.advanceSync(ms), out()))).toEqual([expected, []]);
  });

  it('until the server has run a script there', () => {
    const { replies, out } = setUp();
    replies.noteServed(2);
    expect(out()).toEqual(expected.length === 1 ? expected : []);
    replies.noteServed(1);
    expect(out()).toEqual([]);
  });
});
