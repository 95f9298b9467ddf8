// Boots Nest apps for a test. Importing this file makes Jest close them, newest first, when the test ends.
import 'reflect-metadata';
import { format } from 'node:util';
import { afterAll, afterEach, beforeAll, jest } from '@jest/globals';
import { Module } from '@nestjs/common';
import type { DynamicModule, INestApplication, INestApplicationContext, ModuleMetadata } from '@nestjs/common';
import { type AbstractHttpAdapter, NestFactory } from '@nestjs/core';
import { Redis, type RedisOptions } from 'ioredis';
import { LockService, RedisLockModule } from 'nestjs-locked';
import { RedisServer, type RedisServerOptions } from '../../tools/redis-server.js';
import { openAllGates } from './waiting.js';

export type ModuleOptions = NonNullable<Parameters<typeof RedisLockModule.forRoot>[0]>;

/** Options for `forRoot`, or the result of any of the module's factories. A test never uses the default address. */
export type LockSetup = (ModuleOptions & Required<Pick<ModuleOptions, 'connection'>>) | DynamicModule;

export interface TestApp<App = INestApplicationContext> {
  readonly app: App;
  readonly locks: LockService;
  /** Closes the app. Later calls give the same promise. */
  readonly close: () => Promise<void>;
}

export interface HttpTestApp extends TestApp<INestApplication> {
  readonly url: string;
}

export const PLATFORMS = ['express', 'fastify'] as const;
export type Platform = (typeof PLATFORMS)[number];

/** The warnings and errors of this test. Nest has one logger for a process, so all apps write here. */
export const logged: { level: 'warn' | 'error'; text: string }[] = [];

/** A message that is empty, or from which a part is missing. */
const HAS_A_GAP = /^$|^ |[:,] ?\.?$|[a-z,:] \.( |$)/;
/** Every test fails in which the library logs such a message, whatever else it looks at. */
const messagesWithGaps: unknown[] = [];

function note(level: 'warn' | 'error', parts: unknown[]): void {
  logged.push({ level, text: format(...parts) });
  const isLibrary = /^(Redis|Postgres)Lock$/.test(String(parts.at(-1)));
  if (isLibrary && HAS_A_GAP.test(String(parts[0]))) messagesWithGaps.push(parts[0]);
}

const logger = {
  log: () => {},
  warn: (...parts: unknown[]) => note('warn', parts),
  error: (...parts: unknown[]) => note('error', parts),
};
const appOptions = { logger, abortOnError: false };

const cleanups: (() => unknown)[] = [];

/** Runs when the current test ends, before the clean-ups that were registered earlier. */
export function afterTest(cleanup: () => unknown): void {
  cleanups.push(cleanup);
}

afterEach(async () => {
  openAllGates();
  const failures: unknown[] = [];
  for (const cleanup of cleanups.splice(0).reverse()) {
    try {
      await cleanup();
    } catch (error) {
      failures.push(error);
    }
  }
  logged.length = 0;
  for (const text of messagesWithGaps.splice(0)) failures.push(new Error(`This message has a gap: "${String(text)}"`));
  if (failures.length > 0) throw failures[0];
});

/** One Redis server for the enclosing file or `describe`. The result is usable inside tests and hooks. */
export function useRedis(options?: RedisServerOptions): { readonly server: RedisServer; readonly url: string } {
  const redis = {} as { server: RedisServer; url: string };
  beforeAll(async () => {
    redis.server = await RedisServer.start(options);
    redis.url = redis.server.url;
  });
  afterAll(() => redis.server.stop());
  return redis;
}

/** A Redis server for this test alone. */
export async function startRedis(options?: RedisServerOptions): Promise<RedisServer> {
  const server = await RedisServer.start(options);
  afterTest(() => server.stop());
  return server;
}

/** A plain client, for looking at Redis or meddling with it. */
export function connect(url: string, options: RedisOptions = {}): Redis {
  const client = new Redis(url, options);
  afterTest(() => client.disconnect());
  return client;
}

function rootModule(setup: LockSetup, metadata: ModuleMetadata): new () => object {
  const lockModule = 'module' in setup ? setup : RedisLockModule.forRoot(setup);
  @Module({ ...metadata, imports: [lockModule, ...(metadata.imports ?? [])] })
  class TestModule {}
  return TestModule;
}

function track<App extends INestApplicationContext>(app: App): TestApp<App> {
  let closing: Promise<void> | undefined;
  const close = (): Promise<void> => (closing ??= app.close());
  afterTest(close);
  return { app, locks: app.get(LockService), close };
}

/** An application context without HTTP. */
export async function bootApp(setup: LockSetup, metadata: ModuleMetadata = {}): Promise<TestApp> {
  return track(await NestFactory.createApplicationContext(rootModule(setup, metadata), appOptions));
}

export async function adapterFor(platform: Platform): Promise<AbstractHttpAdapter> {
  if (platform === 'express') return new (await import('@nestjs/platform-express')).ExpressAdapter();
  // This plugin only runs Express-style middleware, and it requires an ES module, which Jest cannot do before Node 24.9.
  jest.unstable_mockModule('@fastify/middie', () => ({ default: undefined }));
  return new (await import('@nestjs/platform-fastify')).FastifyAdapter({ skipMiddie: true });
}

/** An app that listens on a free loopback port. */
export async function bootHttpApp(
  setup: LockSetup,
  metadata: ModuleMetadata,
  platform: Platform = 'express',
  beforeListening?: (app: INestApplication) => unknown,
): Promise<HttpTestApp> {
  const booted = track(await NestFactory.create(rootModule(setup, metadata), await adapterFor(platform), appOptions));
  await beforeListening?.(booted.app);
  await booted.app.listen(0, '127.0.0.1');
  // A connection that an aborted request left behind would keep the server from closing.
  afterTest(() => booted.app.getHttpServer().closeAllConnections());
  return { ...booted, url: await booted.app.getUrl() };
}
