// What the tests of outages, crashes and failovers share.
import { expect } from '@jest/globals';
import { type LockService, LockUnavailableError } from 'nestjs-locked';
import type { RedisServer } from '../../tools/redis-server.js';
import { afterTest, bootApp, type ModuleOptions, type TestApp } from './apps.js';
import type { ClusterTopology } from './cluster-topology.js';
import { Relay } from './relay.js';
import { type Address, command, HOST } from './topology.js';
import { aborted, hold, rejection, until } from './waiting.js';

/** What a busy machine may add to a bound that the library promises. */
export const SLACK = 750;

/** Longer than any test, so that a key which becomes free was released and did not expire. */
export const LONG_LEASE = 120_000;

/** Stops a topology or a relay when the test ends. */
export async function forThisTest<T extends { stop(): Promise<void> }>(starting: Promise<T>): Promise<T> {
  const started = await starting;
  afterTest(() => started.stop());
  return started;
}

export function addressOf({ port }: { port: number }): Address {
  return { redis: { host: HOST, port } };
}

/** Gives the milliseconds since it was made. */
export function stopwatch(): () => number {
  const start = performance.now();
  return () => performance.now() - start;
}

/** An app behind a relay of its own. It has connected and loaded its scripts, so a fault hits the call under test. */
export async function bootBehindRelay(
  server: { port: number },
  options: ModuleOptions = {},
): Promise<TestApp & { relay: Relay }> {
  const relay = await forThisTest(Relay.start(server.port));
  const booted = await bootApp({ ...options, connection: relay.url });
  afterTest(() => relay.heal());
  await booted.locks.withLock('warm-up', () => undefined);
  return { ...booted, relay };
}

/** The library's keys on one server, without the buckets' marks, which stay. */
export async function keysOn(server: RedisServer): Promise<string[]> {
  return (await command<string[]>(server, 'KEYS', '*')).filter((key) => !key.endsWith(':mark'));
}

/** The Redis key in which the server keeps the holders of a lock, if there are any. */
export async function holdersKeyOn(server: RedisServer, key: string): Promise<string | undefined> {
  return (await keysOn(server)).find((name) => name.endsWith(`:lock:${key}`));
}

export async function untilNothingLeftOn(server: RedisServer): Promise<void> {
  await until(async () => (await keysOn(server)).length === 0);
}

/** Names of locks that live on this master, found by taking some and looking. */
export async function lockNamesOn(master: RedisServer, locks: LockService): Promise<string[]> {
  const candidates = Array.from({ length: 30 }, (_, index) => `item-${index}`);
  const stored = await locks.withLock(candidates, () => keysOn(master));
  return candidates.filter((name) => stored.some((key) => key.endsWith(`:lock:${name}`)));
}

/** The Cluster slot of a lock, found by taking it and looking. */
export async function slotOfLock(cluster: ClusterTopology, locks: LockService, key: string): Promise<number> {
  const found = await locks.withLock(key, () => Promise.all(cluster.servers.map((each) => holdersKeyOn(each, key))));
  return cluster.slotOf(found.find(Boolean)!);
}

export async function expectBusy(locks: LockService, key: string): Promise<void> {
  await expect(locks.withLock(key, () => 'entered', { wait: 0 })).rejects.toMatchObject({ code: 'LOCK_BUSY' });
}

/** No renewal is due for a long time, so the holder can only learn of its loss from a message. */
export async function expectMessagesToReach(ours: LockService, theirs: LockService, key: string): Promise<void> {
  const holder = await hold(ours, key, { lease: LONG_LEASE });
  expect(await theirs.forceRelease(key)).toBe(true);
  expect(await aborted(holder.lock.signal)).toMatchObject({ reason: 'forced' });
}

/** Resolves once that many apps listen for messages on these servers. */
export async function untilSubscribed(count: number, ...servers: RedisServer[]): Promise<void> {
  const channelsOn = (server: RedisServer): Promise<string[]> => command(server, 'PUBSUB', 'CHANNELS', '*wake:*');
  await until(async () => (await Promise.all(servers.map(channelsOn))).flat().length === count);
}

/** The error of a call that must be refused as unavailable. */
export async function unavailableError(locks: LockService, key: string = 'refused'): Promise<Error> {
  const call = locks.withLock(key, () => 'entered', { wait: 200 });
  await expect(call).rejects.toBeInstanceOf(LockUnavailableError);
  return rejection(call);
}
