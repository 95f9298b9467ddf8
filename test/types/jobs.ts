// Compiled, never run, like usage.ts.
import { HoldLocks, Leader, type LockHandle, type LockService } from 'nestjs-locked';

export async function jobs(locks: LockService, handle: LockHandle): Promise<[boolean, number, LockHandle]> {
  const token: string = await handle.detach(1000);
  // @ts-expect-error A hold keeps its permits.
  await locks.resume(token, { permits: 2 });
  // @ts-expect-error A candidate waits for ever.
  locks.lead('k', () => {}, { wait: 0 });
  return [await locks.extend(token, 1000), await locks.holdLocks(async () => 1), await locks.resume(token)];
}

export class Decorated {
  @Leader('k')
  async leads(_signal: AbortSignal): Promise<void> {}

  // @ts-expect-error The only argument is the signal.
  @Leader('k')
  async wantsMore(_id: string): Promise<void> {}

  // @ts-expect-error The wrapper gives a promise.
  @HoldLocks()
  notAsync(): void {}
}
