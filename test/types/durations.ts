// Compiled, never run, like usage.ts.
import {
  type Duration,
  Locked,
  type LockHandle,
  type LockOptions,
  type LockService,
  type OnceOptions,
  RedisLockModule,
} from 'nestjs-locked';
import type { LockCall } from 'nestjs-locked/testing';

export async function durations(locks: LockService, handle: LockHandle, seconds: number): Promise<void> {
  const lease: Duration = `${seconds}s`;
  RedisLockModule.forRoot({ drainTimeout: '1m', defaults: { wait: '500ms', lease } });
  await locks.extend(await handle.detach('2h'), '1d');
  // @ts-expect-error A minute or a month?
  await locks.acquire('k', { wait: '1M' });
  // @ts-expect-error Text needs a unit.
  await locks.acquire('k', { wait: '500' });
}

export async function keepsByResult(locks: LockService): Promise<{ isFinal: boolean }> {
  // @ts-expect-error The result has no such field.
  await locks.withLock('k', () => ({ isFinal: true }), { once: { keepFor: (result) => result.expiresIn } });
  return locks.withLock('k', () => ({ isFinal: true }), {
    once: { keepFor: (result) => (result.isFinal ? '1d' : '5s'), fingerprint: 'report' },
  });
}

export class Tokens {
  @Locked('token', { once: { keepFor: (token: { expiresIn: number }) => token.expiresIn } })
  async refresh(): Promise<{ expiresIn: number }> {
    return { expiresIn: 5000 };
  }
}

// Programs that were written when every duration was a number.
export const recordedWait = (call: LockCall): number | undefined => call.options.wait;
export const passedOn = (locks: LockService, call: LockCall): Promise<LockHandle> => locks.acquire('k', call.options);
export const copied = ({ wait, lease }: LockOptions): LockOptions => ({ wait, lease });
export const widened = (once: OnceOptions<[], Date>): OnceOptions<[], object> => once;
export const ownFake: Pick<LockHandle, 'detach'> = { detach: async (ttl: number) => String(ttl) };
