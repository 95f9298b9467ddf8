import { fork } from 'node:child_process';
import { once } from 'node:events';
import { expect, it } from '@jest/globals';
import { afterTest, bootApp, type ModuleOptions, startRedis } from '../support/apps.js';
import { compiled } from '../support/compiled.js';
import { forThisTest, LONG_LEASE, SLACK, stopwatch } from '../support/faults.js';
import { SentinelTopology } from '../support/topologies.js';
import { until, untilWaiting } from '../support/waiting.js';

const PATIENCE = 45_000;

async function startReplica(options: ModuleOptions, lease: number) {
  const program = await compiled('test/support/scripts/leader.ts');
  const child = fork(program, [JSON.stringify({ options, lease })], { execArgv: [] });
  afterTest(() => child.kill('SIGKILL'));
  const messages: any[] = [];
  child.on('message', (message) => messages.push(message));
  const all = (field: string) => messages.flatMap((message) => message[field] ?? []);
  await until(() => all('booted').length, PATIENCE);
  return {
    child,
    fences: () => all('fence'),
    ends: () => all('ended'),
    leads: () => all('fence').length > all('ended').length,
  };
}

/** A leader, and a candidate in the queue behind it. */
async function startPair(options: Parameters<typeof bootApp>[0] & ModuleOptions, lease: number) {
  const { locks } = await bootApp(options);
  const pair = await Promise.all([startReplica(options, lease), startReplica(options, lease)]);
  const leader = await until(() => pair.find((replica) => replica.leads()));
  await untilWaiting(locks, 'outbox', 1);
  return { locks, leader, next: pair.find((replica) => replica !== leader)! };
}

it('a leader that is stopped hands over without waiting for its lease, and its process ends by itself', async () => {
  const { leader, next } = await startPair({ connection: (await startRedis()).url }, LONG_LEASE);
  leader.child.kill('SIGTERM');

  expect(await once(leader.child, 'close')).toEqual([0, null]);
  await until(next.leads);
  expect(leader.ends()).toEqual(['AbortError']);
  expect(next.fences()[0]).toBeGreaterThan(leader.fences()[0]);
});

it('a frozen leader is replaced, steps down as it wakes, and leads again once the next is killed', async () => {
  const lease = 2000;
  const { locks, leader, next } = await startPair({ connection: (await startRedis()).url }, lease);
  leader.child.kill('SIGSTOP');
  await until(next.leads);
  leader.child.kill('SIGCONT');
  await untilWaiting(locks, 'outbox', 1);
  await until(() => !leader.leads());
  expect(leader.ends()).toEqual(['expired']);

  next.child.kill('SIGKILL');
  const elapsed = stopwatch();
  await until(leader.leads);
  expect(elapsed()).toBeLessThan(lease + 1000 + SLACK);
  expect(next.fences()[0]).toBeGreaterThan(leader.fences()[0]);
  expect(leader.fences()[1]).toBeGreaterThan(next.fences()[0]);
});

it('a Sentinel failover that outlasts the lease ends the term, and then there is one leader again', async () => {
  const topology = await forThisTest(SentinelTopology.start());
  const { locks, leader, next } = await startPair({ connection: topology.address.redis, replicas: 1 }, 1500);
  const [fence] = leader.fences();

  // With "replicas: 1" nothing is granted or renewed until the old master is back as a replica.
  const { old } = await topology.failOver('kill');
  await until(() => !leader.leads());
  expect([leader.ends(), next.fences()]).toEqual([['expired'], []]);
  await topology.rejoin(old);

  const elected = await until(() => [leader, next].find((replica) => replica.leads()), PATIENCE);
  await untilWaiting(locks, 'outbox', 1);
  expect([leader, next].filter((replica) => replica.leads())).toHaveLength(1);
  expect(elected.fences().at(-1)).toBeGreaterThan(fence);
}, 120_000);
