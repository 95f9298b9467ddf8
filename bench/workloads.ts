/** How the callers of one round behave. */
export interface Workload {
  readonly processes: number;
  /** In each process. */
  readonly callers: number;
  /** One key, guarding a GET and then a SET of a counter. Otherwise every call has a new key and no work. */
  readonly sharedKey: boolean;
  /** How long the callers loop. With 0 each calls once. */
  readonly milliseconds: number;
}

export const WORKLOADS: Record<string, Workload> = {
  serial: { processes: 1, callers: 1, sharedKey: false, milliseconds: 1000 },
  spread: { processes: 1, callers: 256, sharedKey: false, milliseconds: 1000 },
  hot: { processes: 4, callers: 25, sharedKey: true, milliseconds: 2000 },
  burst: { processes: 4, callers: 50, sharedKey: true, milliseconds: 0 },
  fleet: { processes: 8, callers: 1, sharedKey: true, milliseconds: 2000 },
};

export const OURS = 'nestjs-locked';
export const DECORATOR = 'nestjs-locked, @Locked';
export const PEERS = ['redis-semaphore', 'redis-semaphore, pipelined', 'redlock', 'murlock'] as const;
export const LIBRARIES = [OURS, DECORATOR, 'nestjs-locked, fair', ...PEERS, 'bare SET NX'] as const;
export type Library = (typeof LIBRARIES)[number];

/** Milliseconds on a clock that all the processes of one machine share. */
export const machineTime = (): number => Number(process.hrtime.bigint()) / 1e6;
