const project = (displayName, ...testMatch) => ({
  displayName,
  testMatch: testMatch.map((pattern) => `<rootDir>/${pattern}`),
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.ts$': '<rootDir>/test/support/transform.js' },
  moduleNameMapper: {
    '^nestjs-locked$': '<rootDir>/libs/redis-lock/src/index.ts',
    '^nestjs-locked/opentelemetry$': '<rootDir>/libs/redis-lock/src/opentelemetry.ts',
    '^nestjs-locked/postgres$': '<rootDir>/libs/redis-lock/src/postgres.ts',
    '^nestjs-locked/testing$': '<rootDir>/libs/redis-lock/src/testing.ts',
    '^(\\.{1,2}/.*)\\.js$': '$1',
  },
  modulePathIgnorePatterns: ['<rootDir>/dist', '<rootDir>/build', '<rootDir>/.cache'],
  globalSetup: '<rootDir>/test/support/global-setup.js',
});

const withRunningSample = {
  globalSetup: '<rootDir>/test/sample/support/global-setup.js',
  globalTeardown: '<rootDir>/test/sample/support/global-teardown.js',
};

export default {
  testTimeout: 60_000,
  // Most of a test's time is spent waiting for a server, so two workers pay even on two cores. The suites that
  // wait the most get four, from their scripts in package.json.
  maxWorkers: 2,
  // A worker keeps much of the memory of each test file, and would grow beyond 1 GB. Jest gives a worker only
  // half a second to exit, which is too little for a large process on a busy machine.
  workerIdleMemoryLimit: '400MB',
  workerGracefulExitTimeout: 3000,
  projects: [
    project('library', 'libs/**/*.spec.ts', 'test/library/**/*.spec.ts'),
    { ...project('sample', 'apps/**/*.spec.ts', 'test/sample/**/*.spec.ts'), ...withRunningSample },
    { ...project('sample-long', 'test/sample-long/**/*.spec.ts'), ...withRunningSample },
    project('faults', 'test/faults/**/*.spec.ts'),
    project('postgres-store', 'test/postgres/**/*.spec.ts'),
    project('chaos', 'test/chaos/**/*.spec.ts'),
    project('simulation', 'test/simulation/**/*.spec.ts'),
    project('mutation', 'test/mutation/**/*.spec.ts'),
    { ...project('page', 'test/page/**/*.spec.ts'), ...withRunningSample },
  ],
};
