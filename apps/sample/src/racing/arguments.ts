import { parseArgs } from 'node:util';
import { z } from 'zod';
import { LIMITS } from '../limits.js';
import { parseNamed, wholeNumberText } from '../supervisor/settings.js';
import type { Scenario } from './scenario.js';
import { SCENARIO_NAMES, scenarioNamed, SCENARIOS } from './scenarios/index.js';

export const USAGE = `Usage: npm run race -- [case ...] [flags]

Cases (all by default): ${SCENARIO_NAMES.join(', ')}

  --requests N     the size of each crowd, up to ${LIMITS.crowd} (default: each case's own)
  --concurrency N  how many requests are under way at once (default: all)
  --replicas N     how many processes serve them, up to ${LIMITS.replicas} (default: 2)`;

export interface RaceArguments {
  help: boolean;
  scenarios: Scenario[];
  requests?: number;
  concurrency?: number;
  replicas?: number;
}

export function readArguments(args: string[]): RaceArguments {
  const number = { type: 'string' } as const;
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: { requests: number, concurrency: number, replicas: number, help: { type: 'boolean', short: 'h' } },
  });
  const scenarios = positionals.length > 0 ? positionals.map(scenarioNamed) : SCENARIOS;
  const Flags = z.object({
    help: z.boolean().default(false),
    requests: wholeNumberText(1, Math.max(...scenarios.map(({ requests }) => requests.most))).optional(),
    concurrency: wholeNumberText(1, LIMITS.crowd).optional(),
    replicas: wholeNumberText(1, LIMITS.replicas).optional(),
  });
  return { scenarios, ...parseNamed(Flags, values, '--') };
}
