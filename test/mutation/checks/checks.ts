/** The path of a spec, or the arguments of `npm run simulate`. */
export type Check = string;

export const SHORT_SIMULATION: Check = '--seed 1 --faults 1500';
export const LONG_SIMULATION: Check = '--seed 2 --faults 10000';

export const isSimulation = (check: Check): boolean => check.startsWith('--');

/** The suites that run the source itself, each with Jest's arguments. The others need a build or an install. */
const SUITES: Record<string, string> = {
  'libs/': '--selectProjects=library',
  'test/library/': '--selectProjects=library',
  'test/faults/': '--selectProjects=faults',
  'test/postgres/': '--selectProjects=postgres-store',
  'test/simulation/postgres/': '--selectProjects=simulation',
  'test/ecosystem/': '--config=test/ecosystem/jest.config.js',
};
/** docs.spec only compiles, so it runs no mutant. one-off-keys.spec takes a million locks, which needs minutes with the probes. */
const UNSUITED_SPECS = /\/(docs|one-off-keys)\.spec\.ts$/;

export const suiteOf = (file: string): string | undefined =>
  Object.entries(SUITES).find(([folder]) => file.startsWith(folder))?.[1];

export function checksAmong(files: readonly string[]): Check[] {
  const specs = files.filter((file) => file.endsWith('.spec.ts') && suiteOf(file) && !UNSUITED_SPECS.test(file));
  return files.includes('test/simulation/main.ts') ? [...specs, SHORT_SIMULATION, LONG_SIMULATION] : specs;
}
