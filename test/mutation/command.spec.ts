// Runs the command on a tiny project that is laid out like this one.
import { execFileSync, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { afterAll, expect, it } from '@jest/globals';
import { isolated, isolationProblem } from './checks/isolation.js';
import { report } from './report.js';
import { reserveFolder } from './run-folder.js';

const SOURCE = `export const isLate = (ms: number): boolean => ms > 10;
export const unused = (): boolean => true;
`;
const SPEC = `import { expect, it } from '@jest/globals';
import { isLate } from './late.js';
it.each([1, 2, 3, 4, 5, 6])('is quick %i', (ms) => void isLate(ms));
it('knows (what) is late', () => expect([isLate(5), isLate(15)]).toEqual([false, true]));
it('is broken', () => expect(isLate(10)).toBe('never'));
`;

const DYING_SPEC = `import { it } from '@jest/globals';
it('passes', () => {});
it('dies', () => process.exit(1));
it('never starts', () => {});
`;

const project = mkdtempSync(join(tmpdir(), 'nestjs-locked-'));
afterAll(() => rmSync(project, { recursive: true }));

function createProject(): void {
  const files = {
    'libs/redis-lock/src/late.ts': SOURCE,
    'libs/redis-lock/src/late.spec.ts': SPEC,
    'libs/redis-lock/src/dying.spec.ts': DYING_SPEC,
  };
  for (const [file, text] of Object.entries(files)) {
    mkdirSync(dirname(join(project, file)), { recursive: true });
    writeFileSync(join(project, file), text);
  }
  const copied = ['.gitignore', 'package.json', 'tsconfig.json', 'jest.config.js'];
  const support = ['support/transform.js', 'support/global-setup.js', 'sample/support'].map((path) => `test/${path}`);
  for (const path of [...copied, ...support]) cpSync(path, join(project, path), { recursive: true });
  symlinkSync(resolve('node_modules'), join(project, 'node_modules'));
  const author = ['-c', 'user.name=test', '-c', 'user.email=test@example.invalid', '-c', 'commit.gpgsign=false'];
  execFileSync('git', ['init', '--quiet'], { cwd: project });
  execFileSync('git', [...author, 'commit', '--quiet', '--allow-empty', '--message', 'Begin'], { cwd: project });
}

function mutate(args: string) {
  const command = ['--import', 'tsx', resolve('test/mutation/main.ts'), ...args.split(' ')];
  const { status, stdout, stderr } = spawnSync(process.execPath, command, { cwd: project, encoding: 'utf8' });
  return { status, output: stdout + stderr };
}

// Some containers and CI machines allow no namespaces, and the command then refuses to run.
const itWithIsolation = isolationProblem() ? it.skip : it;

itWithIsolation(
  'lists the survivors, leaves the project as it is, and resumes on the code that it began with',
  () => {
    createProject();
    const part = mutate('--seed 1 --sample 100 --only 2').output;
    expect(part.match(/^mutant \d+/gm)).toEqual(['mutant 2']);
    expect(part).toMatch(/\nmutants=[1-6] /);
    expect(part).toContain('Left out, since it fails without a mutant: is broken\n');
    expect(part).toContain('Left out, since it fails without a mutant: dies, and any test after it');

    const { status, output } = mutate('--seed 1 --sample 100');
    expect(output).toContain('caught by libs/redis-lock/src/late.spec.ts, "knows (what) is late"');
    expect(output).toContain('\n+export const isLate = (ms: number): boolean => ms >= 10;\n');
    expect(output).toMatch(
      /SURVIVED, since no test reaches it\n(.*\n)+\+export const unused = \(\): boolean => false;/,
    );
    expect(output).toContain('SURVIVED 7 of the 7 tests that reach it');
    expect(output).toMatch(/\nmutants=7 caught=4 survived=3\n$/);
    expect(status).toBe(0);
    expect(readFileSync(join(project, 'libs/redis-lock/src/late.ts'), 'utf8')).toBe(SOURCE);

    rmSync(join(project, 'libs'), { recursive: true });
    // Any check would fail to start under this wrapper, so the result is the stored one.
    expect(mutate('--seed 1 --sample 100 --wrap false').output).toMatch(/\nmutants=7 caught=4 survived=3\n$/);
    expect(mutate('--seed 1 --sample 5')).toEqual({ status: 2, output: expect.stringContaining('--sample 100') });
  },
  180_000,
);

itWithIsolation('does not replace a folder that no run has made', () => {
  const notes = join(project, '.cache/home/project/notes.txt');
  mkdirSync(dirname(notes), { recursive: true });
  writeFileSync(notes, 'mine');
  const ending = mutate('--seed 1 --sample 1 --folder .cache/home');
  expect(ending).toEqual({ status: 2, output: expect.stringContaining('A new run would replace') });
  expect(readFileSync(notes, 'utf8')).toBe('mine');
});

itWithIsolation('refuses the folder of a run that is still going on', async () => {
  await reserveFolder(join(project, '.cache/busy'));
  const ending = mutate('--seed 1 --sample 1 --folder .cache/busy');
  expect(ending).toEqual({ status: 2, output: expect.stringContaining('Another run is using') });
});

it.each([
  [true, 'mutants=0 caught=0 survived=0'],
  [false, 'mutants=1 caught=0 survived=1'],
])('counts a mutant as a survivor only when its trial is over (under way: %s)', (isUnderWay, counts) => {
  const file = 'libs/redis-lock/src/late.ts';
  const tests = ['a', 'b'].map((name) => ({ name, seconds: 1, reached: [0] }));
  const state = {
    seed: 1,
    sample: 1,
    commit: '',
    files: [file],
    population: 1,
    mutants: [{ file, start: 0, end: 7, replacement: '' }],
    surveys: { 'late.spec.ts': { tests, failed: [], shared: [] } },
    trials: [{ passed: ['late.spec.ts, first part'], testsRun: 1, unsteady: [], seconds: 1, isUnderWay }],
  };
  expect(
    report(state, new Map([[file, SOURCE]]))
      .split('\n')
      .at(-1),
  ).toBe(counts);
});

itWithIsolation('keeps a check from a server that it has not started', async () => {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  const script = `net.connect(${port}, '127.0.0.1', process.exit).on('error', ({ code }) => console.log(code))`;
  const [program, ...args] = isolated([process.execPath, '--eval', script], 30);
  const { stdout } = spawnSync(program, args, { encoding: 'utf8' });
  server.close();
  expect(stdout).toBe('ECONNREFUSED\n');
});

itWithIsolation('ends a check that hangs, with all that it has started', () => {
  const [program, ...args] = isolated(['sh', '-c', 'setsid sleep 100 & sleep 100'], 1);
  // This returns only when every process that shares the output has ended.
  expect(spawnSync(program, args, { timeout: 50_000 })).toMatchObject({ status: 137, signal: null });
});

it('names an argument that makes no sense', () => {
  const command = ['--import', 'tsx', 'test/mutation/main.ts', '--seed', '1', '--sample', '0'];
  const { status, stderr } = spawnSync(process.execPath, command, { encoding: 'utf8' });
  expect([status, stderr]).toEqual([2, '--sample must be a whole number from 1, not "0".\n']);
});
