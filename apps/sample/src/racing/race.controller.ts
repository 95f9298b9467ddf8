import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { Body, Controller, Get, Inject, Post } from '@nestjs/common';
import { Locked } from 'nestjs-locked';
import { z } from 'zod';
import { Documented } from '../http/openapi.js';
import { text } from '../http/schemas.js';
import { LIMITS } from '../limits.js';
import { REPLICA_SETTINGS, type ReplicaSettings } from '../supervisor/settings.js';
import type { RacePlan, RaceReport } from './run-race.js';
import { SCENARIOS } from './scenarios/index.js';
import { snippet } from './snippet.js';

const [firstPlan, ...otherPlans] = SCENARIOS.map(({ name, contenders, requests }) =>
  z.object({
    case: z.literal(name),
    strategy: z.enum(contenders.map(({ strategy }) => strategy)),
    requests: z.int().min(1).max(requests.most).default(requests.usual),
    concurrency: z.int().min(1).max(LIMITS.crowd).optional(),
    name: text(LIMITS.raceNameLength).optional(),
  }),
);
const Plan = z.discriminatedUnion('case', [firstPlan, ...otherPlans]);

/** What the page calls. The server fires the crowd, because a browser opens only six connections to a host. */
@Controller('races')
export class RaceController {
  private readonly cases: object[] = SCENARIOS.map(({ name, title, story, requests, contenders }) => ({
    name,
    title,
    story,
    requests,
    strategies: contenders.map(({ code, ...contender }) => ({ ...contender, file: code.file, code: snippet(code) })),
  }));

  constructor(@Inject(REPLICA_SETTINGS) private readonly settings: ReplicaSettings) {}

  @Get()
  @Documented('The cases, with the code of each strategy', { 200: '`{ replicas, cases }`' })
  list(): { replicas: number; cases: object[] } {
    return { replicas: this.settings.replicas, cases: this.cases };
  }

  @Post()
  @Documented('Fire a crowd at one case and strategy', {
    201: '`{ requests, served, turnedAway, failed, time, verdict: { holds, text }, visits }`',
    409: 'Other races kept running for 30 seconds',
  })
  // One at a time, or each would distort the other's times.
  @Locked('sample-race', { wait: 30_000 })
  async run(@Body({ schema: Plan }) plan: RacePlan): Promise<RaceReport> {
    // On a thread of its own, because this replica is also a target, and may be the one that stalls.
    const workerData = { url: this.settings.url, plan };
    const [report] = await once(new Worker(new URL('race.worker.js', import.meta.url), { workerData }), 'message');
    return report as RaceReport;
  }
}
