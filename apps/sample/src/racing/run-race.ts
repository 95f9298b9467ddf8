import { randomBytes } from 'node:crypto';
import type { Strategy } from '../strategies/dispatcher.js';
import { Client } from './client.js';
import { fire, type Span, type Visit } from './crowd.js';
import { overlapsOf } from './overlaps.js';
import { countServed, type Verdict } from './scenario.js';
import { scenarioNamed } from './scenarios/index.js';

export interface RacePlan {
  case: string;
  strategy: Strategy;
  /** The case's usual crowd by default. */
  requests?: number;
  /** All at once by default. */
  concurrency?: number;
  /** Starts the ids of the users, the product or the quota. */
  name?: string;
}

export interface RaceReport {
  requests: number;
  served: number;
  turnedAway: number;
  failed: number;
  /** Milliseconds from the first request to the last answer. */
  time: number;
  verdict: Verdict;
  visits: (Visit & { overlaps: Span[] })[];
}

/** Sets up fresh data, fires the crowd at the sample at `url`, and reads the verdict back. */
export async function runRace(url: string, plan: RacePlan, signal?: AbortSignal): Promise<RaceReport> {
  const scenario = scenarioNamed(plan.case);
  const { strategy, requests = scenario.requests.usual, concurrency = requests, name = 'race' } = plan;
  const [client, crowd] = [new Client(url, signal), new Client(url, signal)];
  try {
    const id = `${name}-${randomBytes(5).toString('hex')}`;
    const contest = await scenario.prepare({ client, id, strategy, requests });
    // The server closes a connection that has been idle for five seconds, possibly just as the verdict reuses it.
    client.close();
    const visits = await fire(crowd, contest, concurrency);
    const served = countServed(visits);
    const failures = visits.filter(({ outcome }) => outcome === 'failed');
    return {
      requests,
      served,
      turnedAway: requests - served - failures.length,
      failed: failures.length,
      time: Math.round(Math.max(...visits.map(({ end }) => end))),
      verdict: withFailures(await contest.judge(visits), failures),
      visits: visits.map((visit) => ({ ...visit, overlaps: overlapsOf(visit, visits) })),
    };
  } finally {
    client.close();
    crowd.close();
  }
}

/** Storage that is intact because the requests crashed proves nothing. */
function withFailures(verdict: Verdict, failures: Visit[]): Verdict {
  if (failures.length === 0) return verdict;
  const causes = new Set(failures.map(({ answer }) => String(answer.code ?? answer.message)));
  return { holds: false, text: `${verdict.text}; ${failures.length} failed (${[...causes].join(', ')})` };
}
