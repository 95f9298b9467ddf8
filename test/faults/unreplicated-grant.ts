import { expect } from '@jest/globals';
import { LockUnavailableError } from 'nestjs-locked';
import { bootApp } from '../support/apps.js';
import { holdersKeyOn, lockNamesOn } from '../support/faults.js';
import type { Failure, Topology } from '../support/topologies.js';
import { contend, rejection, until } from '../support/waiting.js';

/** The master fails with a grant that its replica never got. With `replicas: 1` nobody may have started on it. */
export async function expectOneHolderAcrossFailover(topology: Topology, how: Failure): Promise<void> {
  const boot = async () => (await bootApp({ connection: topology.connection(), replicas: 1 })).locks;
  const [ours, theirs] = await Promise.all([boot(), boot()]);
  const master = await topology.master();
  const [key, otherKey] = await lockNamesOn(master, ours);
  await theirs.withLock(otherKey, () => undefined);

  const reconnectReplica = await topology.severReplica(master);
  const first = contend(ours, key, { wait: 45_000, lease: 3000 });
  await until(() => holdersKeyOn(master, key));
  await topology.failOver(how, master);
  await reconnectReplica();

  const second = contend(theirs, key, { wait: 45_000, lease: 3000 });
  expect(await rejection(contend(theirs, otherKey, { wait: 1500 }).entered)).toBeInstanceOf(LockUnavailableError);
  expect([first.lock, second.lock]).toEqual([undefined, undefined]);

  await topology.rejoin(master);
  const [winner, loser] = await Promise.race([
    first.entered.then(() => [first, second]),
    second.entered.then(() => [second, first]),
  ]);
  await theirs.withLock(otherKey, () => undefined);
  expect(loser.lock).toBeUndefined();
  expect(await winner.release()).toBe('done');
  expect((await loser.entered).fence).toBeGreaterThan((await winner.entered).fence);
}
