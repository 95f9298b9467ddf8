import { expect, test } from '@jest/globals';
import {
  ClsPluginTransactional,
  Transactional,
  type TransactionalAdapter,
  TransactionHost,
} from '@nestjs-cls/transactional';
import { Injectable } from '@nestjs/common';
import type { ChainableCommander, Redis } from 'ioredis';
import { ClsModule } from 'nestjs-cls';
import { Locked } from 'nestjs-locked';
import { bootApp, connect, useRedis } from '../support/apps.js';
import { gate, until, untilWaiting } from '../support/waiting.js';

/** The database is Redis too. MULTI hides a transaction's writes until its commit, which here waits for the test. */
class SlowCommitAdapter implements TransactionalAdapter<Redis, ChainableCommander, object> {
  readonly commits = gate();
  committing = 0;

  constructor(readonly connection: Redis) {}

  optionsFactory = (database: Redis) => ({
    getFallbackInstance: (): never => {
      throw new Error('There is no transaction.');
    },
    wrapWithTransaction: async (_: object, body: () => Promise<unknown>, setTx: (tx: ChainableCommander) => void) => {
      const tx = database.multi();
      setTx(tx);
      const result = await body();
      this.committing++;
      await this.commits.opened;
      await tx.exec();
      return result;
    },
  });
}

let database: Redis;

@Injectable()
class Accounts {
  constructor(private readonly transactions: TransactionHost<SlowCommitAdapter>) {}

  @Locked('account:<id>', { fair: true })
  @Transactional()
  async lockOutside(id: string) {
    await this.addOne(id);
  }

  @Transactional()
  @Locked('account:<id>', { fair: true })
  async lockInside(id: string) {
    await this.addOne(id);
  }

  private async addOne(id: string) {
    this.transactions.tx.set(id, Number(await database.get(id)) + 1);
  }
}

const redis = useRedis();

async function boot() {
  database = connect(redis.url);
  const adapter = new SlowCommitAdapter(database);
  const { app, locks } = await bootApp(
    { connection: redis.url },
    { imports: [ClsModule.forRoot({ plugins: [new ClsPluginTransactional({ adapter })] })], providers: [Accounts] },
  );
  return { adapter, locks, accounts: app.get(Accounts) };
}

test('@Locked above @Transactional holds the key until the commit, so both updates count', async () => {
  const { adapter, locks, accounts } = await boot();
  const calls = Promise.all([accounts.lockOutside('a'), accounts.lockOutside('a')]);
  await until(() => adapter.committing > 0);
  await untilWaiting(locks, 'account:a', 1);

  expect((await locks.inspect('account:a'))?.holders).toHaveLength(1);
  expect(adapter.committing).toBe(1);

  adapter.commits.open();
  await calls;
  expect(await database.get('a')).toBe('2');
});

test('@Locked below @Transactional frees the key before the commit, and an update is lost', async () => {
  const { adapter, locks, accounts } = await boot();
  const calls = Promise.all([accounts.lockInside('b'), accounts.lockInside('b')]);
  await until(() => adapter.committing === 2);

  expect(await locks.inspect('account:b')).toBeNull();
  expect(await database.get('b')).toBeNull();

  adapter.commits.open();
  await calls;
  expect(await database.get('b')).toBe('1');
});
