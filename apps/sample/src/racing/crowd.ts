import { setTimeout } from 'node:timers/promises';
import { machineTime, TRACE_HEADERS } from '../strategies/trace.js';
import type { Call, Client, Reply } from './client.js';

/** Milliseconds since the crowd set off. */
export interface Span {
  start: number;
  end: number;
}

/** One request, from sending to its answer. */
export interface Visit extends Span {
  call: Call;
  /** 0 if the connection failed. */
  status: number;
  outcome: 'served' | 'turned away' | 'failed';
  answer: Reply['body'];
  replica?: number;
  key?: string;
  work?: Span;
}

export interface Crowd {
  calls: Call[];
  /** How long the first call has to itself. */
  headStart?: number;
}

const REFUSALS = [409, 410, 429];

/** Sends the calls in order, with at most `concurrency` under way. */
export async function fire(client: Client, { calls, headStart }: Crowd, concurrency: number): Promise<Visit[]> {
  const origin = machineTime();
  const sinceOrigin = (time: number): number => Math.round((time - origin) * 100) / 100;

  async function visit(call: Call): Promise<Visit> {
    const start = sinceOrigin(machineTime());
    const { status, headers, body } = await client
      .send(call)
      .catch((error: Error): Reply => ({ status: 0, headers: {}, body: { message: error.message } }));
    const work = headers[TRACE_HEADERS.work]?.toString().split(',').map(Number).map(sinceOrigin);
    return {
      call,
      start,
      end: sinceOrigin(machineTime()),
      status,
      outcome: status === 201 ? 'served' : REFUSALS.includes(status) ? 'turned away' : 'failed',
      answer: body,
      replica: Number(headers[TRACE_HEADERS.replica]) || undefined,
      key: headers[TRACE_HEADERS.key]?.toString(),
      work: work && { start: work[0], end: work[1] },
    };
  }

  const visits: Visit[] = [];
  const unsent = calls.entries();
  const lanes = Array.from({ length: concurrency }, async (_, lane) => {
    if (headStart && lane > 0) await setTimeout(headStart);
    for (const [index, call] of unsent) visits[index] = await visit(call);
  });
  await Promise.all(lanes);
  return visits;
}
