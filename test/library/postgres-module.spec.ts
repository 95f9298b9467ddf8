// PostgresLockModule, as far as it needs no server. The specs in test/postgres have a real one.
import { readFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import * as onRedis from 'nestjs-locked';
import * as onPostgres from 'nestjs-locked/postgres';
import { useTestLocks } from 'nestjs-locked/testing';
import pg from 'pg';
import { afterTest, bootApp, logged } from '../support/apps.js';
import { rejection } from '../support/waiting.js';
import { thrownBy } from './probes.js';

const { createLocks, createTableSql, currentLock, Locked, LockUsageError, PostgresLockModule } = onPostgres;

/** The packages that a source file loads, by itself or through others. */
function packagesLoadedBy(file: string, seen = new Set<string>()): string[] {
  if (seen.has(file)) return [];
  seen.add(file);
  const imports = readFileSync(file, 'utf8').matchAll(/^(?:import|export)(?! type )[^;'`]*?(?:from )?'([^']+)';$/gm);
  return [...imports].flatMap(([, name]) =>
    /^\..*\.js$/.test(name) ? packagesLoadedBy(resolve(dirname(file), name.replace(/js$/, 'ts')), seen) : [name],
  );
}

describe('the entry points', () => {
  it('load only their own client', () => {
    const clientsOf = (entry) =>
      ['ioredis', 'pg'].filter((name) => packagesLoadedBy(resolve(`libs/redis-lock/src/${entry}.ts`)).includes(name));
    expect(['index', 'postgres', 'testing', 'opentelemetry'].map(clientsOf)).toEqual([['ioredis'], ['pg'], [], []]);
  });

  it('have the same decorators, service and errors', () => {
    const different = Object.entries(onRedis).flatMap(([name, value]) =>
      Reflect.get(onPostgres, name) === value ? [] : [name],
    );
    expect(different.sort()).toEqual(['RedisLockModule', 'createLocks']);
  });
});

describe('the options', () => {
  const connection = 'postgres://app:sesame@127.0.0.1:1/shop';

  it.each([
    [{ connection: undefined }, /"connection" must be .* and is undefined/],
    [{ connection: '' }, /"connection" must be/],
    [{ connection: 'redis://:sesame@127.0.0.1' }, /starts with postgres:\/\//],
    [{ connection: 'postgres://app:sesame@127.0.0.1:port/shop' }, /"connection" cannot be used/],
    [{ connection: { url: connection } }, /has "url", which pg calls "connectionString"/],
    [{ connection: { host: '127.0.0.1', username: 'app' } }, /has "username", which pg calls "user"/],
    [{ connection: { connectionString: undefined } }, /"connectionString" that is undefined/],
    [{ connection: new pg.Client(connection) }, /no other client/],
    [{ connection, replicas: 1 }, /has no option "replicas"/],
    [{ connection, table: 'a.b.c' }, /"table" must be a name or schema.name/],
    [{ connection, table: '' }, /"table" must be/],
    [{ connection, table: 'a\0' }, /"table" must be/],
    [{ connection, table: 'x'.repeat(64) }, /"table" must be/],
    [{ connection, listen: 'no' }, /"listen" must be true or false/],
    [{ connection, defaults: { lease: -1 } }, /defaults: "lease" must be/],
  ])('are refused in case %#, without showing the password', (options: any, message) => {
    const error = thrownBy(() => createLocks(options));
    expect(error).toBeInstanceOf(LockUsageError);
    expect(error.message).toMatch(message);
    expect(error.message).toMatch(/^PostgresLockModule/);
    expect(error.message).not.toMatch(/sesame|Redis/);
  });

  it('may be text, as they are in the environment', async () => {
    const locks = createLocks({ connection, listen: 'false', createTable: ' FALSE', maxWaiters: '5' } as any);
    await expect(locks.close()).resolves.toBeUndefined();
  });

  it('of createTableSql are checked too', () => {
    expect(() => createTableSql('a.b.c')).toThrow(LockUsageError);
    expect(() => createTableSql('')).toThrow(/^createTableSql: the table must be a name or schema.name, /);
  });
});

describe('without a database', () => {
  @Injectable()
  class Stock {
    @Locked('stock:<id>')
    async deduct(id: number) {
      return `${id} under ${currentLock().key}`;
    }
  }
  const deductWith = async (module) => (await bootApp(module, { providers: [Stock] })).app.get(Stock).deduct(7);

  it('forTesting locks in memory', async () => {
    expect(await deductWith(PostgresLockModule.forTesting())).toBe('7 under stock:7');
  });

  it('so does memory://, with a warning', async () => {
    const module = PostgresLockModule.forRootAsync({ useFactory: async () => ({ connection: 'memory://' }) });
    expect(await deductWith(module)).toBe('7 under stock:7');
    expect(logged).toEqual([{ level: 'warn', text: expect.stringMatching(/this one process only. PostgresLock$/) }]);
  });

  it('useTestLocks takes over, and needs no address', async () => {
    const test = useTestLocks();
    afterTest(test.restore);
    await deductWith(PostgresLockModule.forRoot({ connection: undefined }));
    expect(test.calls).toHaveLength(1);
  });

  it('an app cannot have the modules of both stores', async () => {
    const booting = bootApp(PostgresLockModule.forTesting(), { imports: [onRedis.RedisLockModule.forTesting()] });
    expect((await rejection(booting)).message).toMatch(
      /PostgresLockModule or RedisLockModule is imported more than once/,
    );
  });
});
