import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type Check, isSimulation, suiteOf } from './checks.js';
import type { Copy } from './copy.js';
import { isolated } from './isolation.js';
import { eventIn } from './test-events.js';

const REPORTER = fileURLToPath(new URL('reporter.js', import.meta.url));
const STARTED = 'The check has started.';

export interface RunOptions {
  /** Only these tests of a spec, up to the first that fails. By default all of them run. */
  readonly tests?: readonly string[];
  /** In seconds, for the whole run. */
  readonly timeout: number;
  /** In seconds, for each test that sets no timeout of its own. */
  readonly testTimeout?: number;
  readonly env?: NodeJS.ProcessEnv;
}

export interface Failure {
  /** The test that failed or hung. There is none if the check failed outside its tests. */
  readonly test?: string;
  readonly message: string;
}

export interface Run {
  readonly failure?: Failure;
  readonly log: string;
  readonly seconds: number;
}

function commandOf(copy: Copy, check: Check, { tests, testTimeout }: RunOptions): string[] {
  if (isSimulation(check)) return [process.execPath, '--import', 'tsx', 'test/simulation/main.ts', ...check.split(' ')];
  const names = tests?.map((name) => name.replace(/[^\w ]/g, (sign) => `\\u${hex(sign)}`));
  return [
    [process.execPath, '--experimental-vm-modules', '--no-warnings', 'node_modules/jest/bin/jest.js'],
    [suiteOf(check)!, '--runInBand', '--forceExit', `--reporters=${REPORTER}`],
    ...(names ? [`--testNamePattern=^(${names.join('|')})$`] : []),
    testTimeout ? [`--testTimeout=${Math.ceil(testTimeout * 1000)}`] : [],
    [`--cacheDirectory=${join(copy.root, '../jest-cache')}`, '--runTestsByPath', check],
  ].flat();
}

const hex = (sign: string): string => sign.charCodeAt(0).toString(16).padStart(4, '0');

function failureIn(log: string, output: string): Failure {
  const events = log.split('\n').flatMap((line) => eventIn(line) ?? []);
  const failed = events.find(({ status }) => status === 'failed');
  if (failed) return { test: failed.name, message: failed.message ?? '' };
  const last = events.at(-1);
  if (last?.status === 'started')
    return { test: last.name, message: `It hung, or ended its process. ${output}`.trim() };
  return { message: /VIOLATION.*/.exec(output)?.[0] ?? output };
}

/** Runs a check on the copy as it is now. */
export async function runCheck(copy: Copy, check: Check, options: RunOptions): Promise<Run> {
  writeFileSync(copy.log, '');
  // The wrapper may wait before it starts the check, and that time is not the check's.
  const announced = ['sh', '-c', `echo '${STARTED}'; exec "$@"`, 'sh', ...commandOf(copy, check, options)];
  const [program, ...args] = [...copy.wrapper, ...isolated(announced, options.timeout)];
  const child = spawn(program, args, {
    cwd: copy.root,
    stdio: ['ignore', 'pipe', 'pipe'],
    env: {
      ...process.env,
      ...options.env,
      TMPDIR: copy.temporary,
      MUTATION_LOG: copy.log,
      MUTATION_BAIL: options.tests ? 'yes' : '',
    },
  });
  let output = '';
  let startedAt: number | undefined;
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding('utf8').on('data', (text: string) => {
      if (text.includes(STARTED)) startedAt ??= performance.now();
      output = (output + text.replace(STARTED, '')).slice(-8000);
    });
  }
  const [code] = await once(child, 'close');
  if (startedAt === undefined) throw new Error(`A check could not be started: ${output}`);

  copy.tidy();
  const log = readFileSync(copy.log, 'utf8');
  const seconds = (performance.now() - startedAt) / 1000;
  return { log, seconds, failure: code === 0 ? undefined : failureIn(log, output.trim()) };
}
