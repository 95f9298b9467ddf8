import root from '../../jest.config.js';

export default {
  ...root.projects[0],
  displayName: 'packaging',
  rootDir: '../..',
  testMatch: ['<rootDir>/test/packaging/*.spec.ts'],
  // Long enough to install an app with an empty npm cache.
  testTimeout: 600_000,
};
