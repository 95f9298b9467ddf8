import { channel } from 'node:diagnostics_channel';
import { readFileSync } from 'node:fs';
import { afterAll, beforeEach, describe, expect, test } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { context, metrics, SpanStatusCode, trace } from '@opentelemetry/api';
import { DataPointType, type Histogram, MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';
import { Locked, RedisLockModule } from 'nestjs-locked';
import { instrumentLocks } from 'nestjs-locked/opentelemetry';
import { afterTest, bootApp, connect, startRedis, useRedis } from '../support/apps.js';
import { aborted, contend, hold, rejection, sleep, untilWaiting } from '../support/waiting.js';

class OnDemandReader extends MetricReader {
  protected async onShutdown() {}
  protected async onForceFlush() {}
}

function startSdk() {
  const exporter = new InMemorySpanExporter();
  const reader = new OnDemandReader();
  return {
    tracerProvider: new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }),
    meterProvider: new MeterProvider({ readers: [reader] }),
    spans: (name: string) => exporter.getFinishedSpans().filter((span) => span.name === name),
    scopes: async () => (await reader.collect()).resourceMetrics.scopeMetrics,
    async metric(name: string) {
      const all = (await this.scopes()).flatMap((scope) => scope.metrics);
      return all.find((metric) => metric.descriptor.name === name);
    },
    async points<T = number>(name: string) {
      const points = (await this.metric(name))?.dataPoints ?? [];
      return points.map(({ attributes, value }) => ({ attributes, value: value as T }));
    },
  };
}

@Injectable()
class Stock {
  @Locked('stock:<id>')
  async deduct(id: number) {
    return id;
  }
}

const redis = useRedis();
let sdk: ReturnType<typeof startSdk>;
let stop: () => void;

function removeGlobals() {
  for (const api of [trace, metrics, context]) api.disable();
}

beforeEach(() => {
  removeGlobals();
  // Before the SDK starts, which is the harder order.
  stop = instrumentLocks();
  afterTest(stop);
  sdk = startSdk();
  sdk.tracerProvider.register();
  metrics.setGlobalMeterProvider(sdk.meterProvider);
});
afterAll(removeGlobals);

test('each wait is a span under the span of its own caller', async () => {
  const { app } = await bootApp({ connection: redis.url }, { providers: [Stock] });
  const request = () =>
    trace.getTracer('test').startActiveSpan('request', async (span) => {
      await app.get(Stock).deduct(7);
      return span.spanContext().spanId;
    });

  // The later ones get the key from the caller before them, not from Redis.
  const callers = await Promise.all([request(), request(), request()]);

  const spans = sdk.spans('lock stock:<id>');
  expect(spans.map((span) => span.parentSpanContext?.spanId)).toEqual(callers);
  expect(spans[0].attributes).toEqual({ 'lock.name': 'stock:<id>', 'lock.key': 'stock:7', 'lock.outcome': 'acquired' });
});

test('the span and the histograms measure the wait and the hold, in seconds', async () => {
  const { locks } = await bootApp({ connection: redis.url });
  const began = Date.now();
  const holder = await hold(locks, 'k', { name: 'first', fair: true });
  const waiter = contend(locks, 'k', { name: 'second', fair: true });
  await untilWaiting(locks, 'k', 1);
  const queued = Date.now();
  await sleep(110);
  await holder.release();
  await waiter.release();
  const elapsed = (Date.now() - began + 1) / 1000;

  const find = async (metric: string, name: string) =>
    (await sdk.points<Histogram>(metric)).find(({ attributes }) => attributes['lock.name'] === name)!.value;
  const wait = await find('lock.wait.duration', 'second');
  const held = await find('lock.hold.duration', 'first');
  const [{ startTime, duration }] = sdk.spans('lock second');
  const seconds = ([whole, nanos]: [number, number]) => whole + nanos / 1e9;
  for (const measured of [wait.sum, held.sum, seconds(duration)]) {
    expect(measured).toBeGreaterThan(0.1);
    expect(measured).toBeLessThan(elapsed);
  }
  expect(seconds(startTime) * 1000).toBeGreaterThan(began - 2);
  expect(seconds(startTime) * 1000).toBeLessThan(queued + 100);
  expect(wait.buckets.boundaries).toContain(0.1);
});

test('metrics have one series for a name, however many keys it has', async () => {
  const { app } = await bootApp({ connection: redis.url }, { providers: [Stock] });
  await Promise.all([1, 2, 3].map((id) => app.get(Stock).deduct(id)));

  const three = expect.objectContaining({ count: 3 });
  expect(await sdk.points('lock.wait.duration')).toEqual([
    { attributes: { 'lock.name': 'stock:<id>', 'lock.outcome': 'acquired' }, value: three },
  ]);
  expect(await sdk.points('lock.hold.duration')).toEqual([{ attributes: { 'lock.name': 'stock:<id>' }, value: three }]);
});

test('busy calls are counted, and their spans are not errors', async () => {
  const { locks } = await bootApp({ connection: redis.url });
  await hold(locks, 'k');
  await locks.tryAcquire('k', { name: 'job' });
  await locks.withLock('k', () => {}, { name: 'job', wait: 20, onBusy: 'skip' });

  expect(await sdk.points('lock.busy')).toEqual([{ attributes: { 'lock.name': 'job' }, value: 2 }]);
  expect(sdk.spans('lock job').map(({ attributes, status }) => [attributes['lock.outcome'], status.code])).toEqual([
    ['busy', SpanStatusCode.UNSET],
    ['busy', SpanStatusCode.UNSET],
  ]);
});

test('lost locks are counted with their reason', async () => {
  const { locks } = await bootApp({ connection: redis.url });
  const holder = await hold(locks, 'k', { name: 'job' });
  await locks.forceRelease('k');
  await aborted(holder.lock.signal);

  expect(await sdk.points('lock.lost')).toEqual([
    { attributes: { 'lock.name': 'job', 'lock.reason': 'forced' }, value: 1 },
  ]);
});

test('an outage is counted, and its span is an error', async () => {
  const server = await startRedis();
  const { locks } = await bootApp({ connection: server.url });
  await server.kill();
  await rejection(locks.acquire('k', { name: 'job', wait: 0 }));

  expect(await sdk.points('lock.unavailable')).toEqual([{ attributes: { 'lock.name': 'job' }, value: 1 }]);
  expect(sdk.spans('lock job').map(({ status }) => status.code)).toEqual([SpanStatusCode.ERROR]);
  expect(sdk.spans('lock job')[0].attributes['error.type']).toBe('LOCK_UNAVAILABLE');
  expect((await sdk.metric('lock.unavailable'))?.descriptor.unit).toBe('{call}');
});

test('it stops when asked, and takes providers that are not global', async () => {
  const { locks } = await bootApp({ connection: redis.url });
  const own = startSdk();
  stop();
  afterTest(instrumentLocks(own));
  await locks.withLock('k', () => {}, { name: 'job' });

  expect([own.spans('lock job').length, sdk.spans('lock job').length]).toEqual([1, 0]);
  expect(await own.points('lock.hold.duration')).toHaveLength(1);
  expect(await sdk.points('lock.hold.duration')).toHaveLength(0);
});

test('leaders, tokens, kept keys and deadlocks are counted', async () => {
  const { locks } = await bootApp({ connection: redis.url, onDeadlock: 'fail' });
  const named = { 'lock.name': 'job' };
  const leadership = locks.lead('led', () => {}, { name: 'job' });
  await locks.release(await (await locks.acquire('handed', { name: 'job' })).detach(60_000));
  await rejection(locks.holdLocks(() => locks.withLock('kept', () => locks.acquire('kept'), { name: 'job' })));

  expect(await sdk.points('lock.leading')).toEqual([{ attributes: named, value: 1 }]);
  await leadership.stop();
  expect(await sdk.points('lock.leading')).toEqual([{ attributes: named, value: 0 }]);
  expect(await sdk.points('lock.handovers')).toEqual(
    ['detached', 'released'].map((step) => ({ attributes: { ...named, 'lock.step': step }, value: 1 })),
  );
  expect(await sdk.points('lock.kept')).toEqual([{ attributes: named, value: 1 }]);
  expect(await sdk.points('lock.deadlocks')).toEqual([{ attributes: {}, value: 1 }]);
});

test('gauges show a stuck holder and its waiters by name, and fall to 0 when it ends', async () => {
  const { locks } = await bootApp({ connection: redis.url });
  const gauges = async (name = 'export') => {
    const all = await Promise.all(['lock.held', 'lock.waiting', 'lock.hold.age'].map((gauge) => sdk.points(gauge)));
    return all.map((points) => points.find(({ attributes }) => attributes['lock.name'] === name)?.value);
  };
  const older = await hold(locks, 'export:1', { name: 'export' });
  await sleep(60);
  const newer = await hold(locks, 'export:2', { name: 'export' });
  const waiters = [1, 2, 3].map(() => locks.withLock('export:1', () => {}, { name: 'export' }));
  const probing = locks.health();

  const [held, waiting, age] = await gauges();
  expect([held, waiting, await gauges('unnamed')]).toEqual([2, 3, [undefined, undefined, undefined]]);
  expect(age).toBeGreaterThan(0.05);
  expect(age).toBeLessThan(50);
  await Promise.all([older.release(), newer.release(), probing, ...waiters]);
  expect(await gauges()).toEqual([0, 0, 0]);
});

test('the gauges show a waiter in a process that has had no event yet', async () => {
  const admin = connect(redis.url);
  await admin.set('lock:{742}:lock:k', 'elsewhere:1/nonce#1 H 1 1 1700000000000000', 'PX', 60_000);
  const { locks } = await bootApp({ connection: redis.url });
  contend(locks, 'k', { name: 'blocked' });
  expect(await sdk.points('lock.waiting')).toEqual([{ attributes: { 'lock.name': 'blocked' }, value: 1 }]);
  await locks.forceRelease('k');
});

test('the gauges stop too', async () => {
  const { locks } = await bootApp({ connection: redis.url });
  stop();
  await hold(locks, 'k');
  expect(await sdk.scopes()).toEqual([]);
});

test("each metric is as the manual's table says, with a description and the unit that dashboards rely on", async () => {
  const event = { key: 'k', name: 'job', waited: 1, held: 1, reason: 'gone', outcome: 'ran', step: 'detached' };
  const { locks } = await bootApp({ connection: redis.url });
  await hold(locks, 'k');
  const kinds = 'busy unavailable released lost once leader handover kept deadlock schedule rate partition'.split(' ');
  for (const kind of kinds)
    channel(`nestjs-locked:${kind}`).publish({ ...event, isLeader: true, added: 1, removed: 0 });

  const namesIn = (text: string) => text.match(/lock\.[a-z.]+/g) ?? [];
  const rows = readFileSync('docs/operations.md', 'utf8').matchAll(/^\| (`lock\.[^|]+)\| ([^|]+)\|([^|]*)\|$/gm);
  const documented = [...rows].flatMap(([, names, kind, attributes]) =>
    namesIn(names).map((name) => [name, /histogram|gauge|up-down|counter/.exec(kind)![0], namesIn(attributes)]),
  );
  const [{ scope, metrics: all }] = await sdk.scopes();
  const kindOf = (metric) =>
    ({ [DataPointType.HISTOGRAM]: 'histogram', [DataPointType.GAUGE]: 'gauge' })[metric.dataPointType] ??
    (metric.isMonotonic ? 'counter' : 'up-down');
  const found = all.map((each) => [each.descriptor.name, kindOf(each), Object.keys(each.dataPoints[0].attributes)]);
  expect([scope.name, new Set(found)]).toEqual(['nestjs-locked', new Set(documented)]);

  const byUnit: Record<string, string[]> = {};
  for (const { descriptor } of all) (byUnit[descriptor.unit] ??= []).push(descriptor.name.slice('lock.'.length));
  expect(Object.fromEntries(Object.entries(byUnit).map(([unit, names]) => [unit, names.sort().join(' ')]))).toEqual({
    s: 'hold.age hold.duration wait.duration',
    '{call}': 'busy once rate schedule unavailable waiting',
    '{key}': 'held kept leading lost',
    '{step}': 'handovers',
    '{deadlock}': 'deadlocks',
    '{id}': 'assigned',
  });
  expect(all.filter(({ descriptor }) => !descriptor.description)).toEqual([]);
});

test('spans name the library, and histograms have buckets from a millisecond to a minute', async () => {
  const { locks } = await bootApp(RedisLockModule.forTesting());
  await locks.withLock('k', () => {}, { name: 'job' });
  expect(sdk.spans('lock job')[0].instrumentationScope.name).toBe('nestjs-locked');
  for (const name of ['lock.wait.duration', 'lock.hold.duration']) {
    const { boundaries } = (await sdk.points<Histogram>(name))[0].value.buckets;
    expect([boundaries[0], boundaries.at(-1)]).toEqual([0.001, 60]);
  }
});

test('ids that move to another instance are taken off lock.assigned', async () => {
  channel('nestjs-locked:partition').publish({ name: 'sync', added: 5, removed: 0 });
  channel('nestjs-locked:partition').publish({ name: 'sync', added: 1, removed: 3 });
  expect(await sdk.points('lock.assigned')).toEqual([{ attributes: { 'lock.name': 'sync' }, value: 3 }]);
});

describe('the gauges', () => {
  function replaceSdk() {
    const next = startSdk();
    metrics.disable();
    metrics.setGlobalMeterProvider(next.meterProvider);
    return next;
  }
  const heldIn = async (each: typeof sdk) => (await each.points('lock.held')).map(({ value }) => value);

  test('move to an SDK that starts after the app, at the first lock', async () => {
    const { locks } = await bootApp(RedisLockModule.forTesting());
    const later = replaceSdk();
    await hold(locks, 'k');
    expect([await heldIn(sdk), await heldIn(later)]).toEqual([[], [1]]);
  });

  test('show a lock that was taken before they were started', async () => {
    stop();
    await hold((await bootApp(RedisLockModule.forTesting())).locks, 'k');
    afterTest(instrumentLocks());
    expect(await heldIn(sdk)).toEqual([1]);
  });

  test('still fall to 0 after another app has started', async () => {
    const holder = await hold((await bootApp(RedisLockModule.forTesting())).locks, 'k');
    expect(await heldIn(sdk)).toEqual([1]);
    await bootApp(RedisLockModule.forTesting());
    await holder.release();
    expect(await heldIn(sdk)).toEqual([0]);
  });

  test('are not started again by an app, once they have been stopped', async () => {
    stop();
    const later = replaceSdk();
    await hold((await bootApp(RedisLockModule.forTesting())).locks, 'k');
    expect(await later.scopes()).toEqual([]);
  });
});
