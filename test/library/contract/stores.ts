// Every spec in this folder runs, unchanged, once for each entry of STORES. With STAND_IN set to a name in STAND_INS,
// it runs on that alone, and so it does with `postgres` or `pgbouncer`, which take a real PostgreSQL.
import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import type { ModuleMetadata } from '@nestjs/common';
import { type LockService, RedisLockModule } from 'nestjs-locked';
import { PostgresLockModule, type PostgresLockModuleOptions } from 'nestjs-locked/postgres';
import { PgBouncer, PostgresServer } from '../../../tools/postgres-server.js';
import { RedisServer } from '../../../tools/redis-server.js';
import { bootApp, logged, type ModuleOptions, type TestApp } from '../../support/apps.js';
import { startPglite } from '../../support/pglite.js';
import { STAND_INS } from '../../support/stand-ins.js';

/** Two replicas that share their locks, and share them with no other test. */
export interface Fleet {
  readonly one: LockService;
  readonly two: LockService;
  /** The app that `one` belongs to. */
  readonly first: TestApp;
}

export type BootFleet = (options?: Omit<ModuleOptions, 'connection'>, metadata?: ModuleMetadata) => Promise<Fleet>;

interface RunningStore {
  readonly boot: BootFleet;
  readonly stop: () => Promise<unknown>;
}

/** Replicas on any topology that `connection` can describe. */
function replicasOn(connection: NonNullable<ModuleOptions['connection']>): BootFleet {
  return async (options, metadata) => {
    const setup = { ...options, connection, prefix: `${randomUUID()}:` };
    const first = await bootApp(setup, metadata);
    const second = await bootApp(setup, metadata);
    return { one: first.locks, two: second.locks, first };
  };
}

function instancesOnPostgres(given: PostgresLockModuleOptions): BootFleet {
  return async (options, metadata) => {
    const setup = { ...(options as object), ...given, prefix: `${randomUUID()}:` };
    const first = await bootApp(PostgresLockModule.forRoot(setup), metadata);
    const second = await bootApp(PostgresLockModule.forRoot(setup), metadata);
    return { one: first.locks, two: second.locks, first };
  };
}

const REAL_POSTGRES: Record<string, () => Promise<RunningStore>> = {
  async postgres() {
    const server = await PostgresServer.start();
    return { boot: instancesOnPostgres({ connection: server.url }), stop: () => server.stop() };
  },

  async pgbouncer() {
    const server = await PostgresServer.start();
    const pooler = await PgBouncer.start(server);
    const stop = () => pooler.stop().then(() => server.stop());
    return { boot: instancesOnPostgres({ connection: pooler.url, listen: false }), stop };
  },
};

const STORES: Record<string, () => Promise<RunningStore>> = {
  async Redis() {
    const server = await RedisServer.start();
    return { boot: replicasOn(server.url), stop: () => server.stop() };
  },

  // A memory store belongs to one app, which therefore plays both replicas.
  async memory() {
    const boot: BootFleet = async (options, metadata) => {
      const first = await bootApp(RedisLockModule.forTesting(options), metadata);
      return { one: first.locks, two: first.locks, first };
    };
    return { boot, stop: async () => {} };
  },

  async PGlite() {
    const { url, stop } = await startPglite();
    return { boot: instancesOnPostgres({ connection: url, listen: false }), stop };
  },
};

async function onStandIn(name: string): Promise<RunningStore> {
  if (name === 'PGlite') return STORES.PGlite();
  if (Object.hasOwn(REAL_POSTGRES, name)) return REAL_POSTGRES[name]();
  if (!Object.hasOwn(STAND_INS, name))
    throw new Error(`STAND_IN must be one of: ${Object.keys({ ...STAND_INS, ...REAL_POSTGRES }).join(', ')}.`);
  const standIn = await STAND_INS[name as keyof typeof STAND_INS]();
  const boot: BootFleet = async (options, metadata) => {
    const fleet = await replicasOn(standIn.connection)(options, metadata);
    // The warnings about the server have tests of their own, and these tests read the log for what their calls write.
    await Promise.all([fleet.one.health(), fleet.two.health()]);
    logged.length = 0;
    return fleet;
  };
  return { boot, stop: () => standIn.stop() };
}

const { STAND_IN } = process.env;

/**
 * PGlite runs one statement at a time and is slow to start, so by default it gets only the specs about the rule itself.
 * The others need short leases, thousands of keys or messages, and meet a real server with STAND_IN=postgres.
 */
const SPECS_FOR_PGLITE = /\b(exclusion|limits|weights|queueing|once|hand-over)\.spec\.ts$/;

function storesOfThisFile(): string[] {
  if (STAND_IN) return [STAND_IN];
  return Object.keys(STORES).filter((name) => name !== 'PGlite' || SPECS_FOR_PGLITE.test(expect.getState().testPath!));
}

const WITHOUT_MESSAGES = ['no-pubsub', 'pgbouncer', 'PGlite'];
/** The store whose tests are being defined. */
let defining = '';

/** For a test in which a forced release or a stored result must be heard of at once, which takes messages. */
export function itWithMessages(...args: Parameters<typeof it>): void {
  (WITHOUT_MESSAGES.includes(defining) ? it.skip : it)(...args);
}

/** A file's suites share their servers, each of which starts when a test first needs it. */
const running = new Map<string, Promise<RunningStore>>();
afterAll(() => Promise.all([...running.values()].map(async (store) => (await store).stop())));

export function describeOnEachStore(title: string, suite: (boot: BootFleet) => void): void {
  describe.each(storesOfThisFile())(`${title} (%s)`, (name) => {
    let store: RunningStore;
    beforeAll(async () => {
      if (!running.has(name)) running.set(name, STAND_IN ? onStandIn(name) : STORES[name]());
      store = await running.get(name)!;
    });
    defining = name;
    suite((options, metadata) => store.boot(options, metadata));
  });
}
