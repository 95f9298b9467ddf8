import root from '../../jest.config.js';

const [{ moduleNameMapper, ...shared }] = root.projects;

export default {
  ...shared,
  displayName: 'ecosystem',
  rootDir: '../..',
  testMatch: ['<rootDir>/test/ecosystem/*.spec.ts'],
  testTimeout: root.testTimeout,
  maxWorkers: root.maxWorkers,
  workerIdleMemoryLimit: root.workerIdleMemoryLimit,
  workerGracefulExitTimeout: root.workerGracefulExitTimeout,
  moduleNameMapper: {
    ...moduleNameMapper,
    // The library and test/support would find the root's Nest, and two copies do not know each other's classes. This
    // folder has Nest 11, because nestjs-cls 6 is CommonJS, and under Jest that cannot load Nest 12.
    '^(@nestjs/[^/]+|rxjs|reflect-metadata)$': '<rootDir>/test/ecosystem/node_modules/$1',
  },
};
