/** The path of a spec, or the arguments of `npm run simulate`. */
export type Check = string;

export const SHORT_SIMULATION: Check = '--seed 1 --faults 1500';
export const LONG_SIMULATION: Check = '--seed 2 --faults 10000';

export const isSimulation = (check: Check): boolean => check.startsWith('--');

/** The suites that run the source itself. The others need a build, an install or minutes for one test. */
const SPECS = /^(libs|test\/(library|faults|postgres|ecosystem|simulation\/postgres))\/.*\.spec\.ts$/;
/** These only compile, so they run no mutant. */
const COMPILING_SPECS = /\/(types|docs)\.spec\.ts$/;

export function checksAmong(files: readonly string[]): Check[] {
  const specs = files.filter((file) => SPECS.test(file) && !COMPILING_SPECS.test(file));
  return files.includes('test/simulation/main.ts') ? [...specs, SHORT_SIMULATION, LONG_SIMULATION] : specs;
}
