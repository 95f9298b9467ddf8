// Runs the consumer loop of docs/shutdown.md, as it is printed there.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { beforeAll, expect, test } from '@jest/globals';
import { currentLock, RedisLockModule } from 'nestjs-locked';
import { bootApp, logged } from '../support/apps.js';
import { aborted, gate, until } from '../support/waiting.js';
import { codeBlocks, writeStep } from './manual.js';

const FOLDER = 'build/consumer-loop';
let example;

beforeAll(async () => {
  const code = codeBlocks(readFileSync('docs/shutdown.md', 'utf8'), 'ts').find((each) =>
    each.includes('class Consumer'),
  );
  writeStep({ heading: '', files: new Map([['consumer.ts', code!]]), sql: '' }, `test/ecosystem/${FOLDER}`);
  example = await import(`./${FOLDER}/consumer.js`);
});

/** Boots the loop with one message for each account. `events` has the key of each handled message, and the pool's end. */
async function consume(accounts: string[], work: (account: string) => unknown = () => {}) {
  const events: string[] = [];
  const inbox = {
    async next({ signal }) {
      if (accounts.length > 0) return { account: accounts.shift() };
      await once(signal, 'abort');
      throw signal.reason;
    },
    async handle({ account }) {
      await work(account);
      events.push(currentLock().key);
    },
    onApplicationShutdown: () => events.push('pool closed'),
  };
  const providers = [example.Consumer, { provide: example.Inbox, useValue: inbox }];
  return { events, ...(await bootApp(RedisLockModule.forTesting(), { providers })) };
}

test('a loop that waits for a message stops as the app closes, and logs nothing', async () => {
  const { events, close } = await consume(['a']);
  await until(() => events.length > 0);
  await close();
  expect([events, logged]).toEqual([['account:a', 'pool closed'], []]);
});

test('the current message ends before the pool closes, and the loop takes no other', async () => {
  const [accounts, started, end] = [['a', 'b'], gate(), gate()];
  const { events, locks, close } = await consume(accounts, () => (started.open(), end.opened));
  await started.opened;
  const closed = close();
  await aborted(locks.closing);
  end.open();
  await closed;
  expect([events, accounts]).toEqual([['account:a', 'pool closed'], ['b']]);
});

test('a message that fails is logged, and the loop goes on', async () => {
  const { events } = await consume(['bad', 'a'], (account) => account === 'bad' && Promise.reject(new Error('bad')));
  await until(() => events.length > 0);
  expect([events, logged]).toMatchObject([['account:a'], [{ level: 'error', text: expect.stringContaining('bad') }]]);
});
