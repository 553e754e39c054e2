import { base } from '../../jest.config.js';

export default {
  ...base,
  rootDir: '../..',
  testMatch: ['**/*.browser.ts'],
  globalSetup: '<rootDir>/test/browser/global-setup.js',
  // Each has a browser, an app and its servers.
  maxWorkers: 2,
  testTimeout: 120_000,
};
