export default {
  roots: ['<rootDir>/test'],
  testMatch: ['**/*.spec.ts'],
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.ts$': ['ts-jest', { useESM: true }] },
  moduleNameMapper: {
    '^nestjs-cache-guard$': '<rootDir>/lib/index.ts',
    '^(\\.{1,2}/.*)\\.js$': '$1',
  },
  globalSetup: '<rootDir>/test/support/global-setup.js',
  setupFilesAfterEnv: ['<rootDir>/test/support/setup.ts'],
  // The tests mostly wait on servers and leases, so more workers than cores still help.
  maxWorkers: 3,
  // Node never frees a test file's ES modules, so a worker would grow to 2 GB.
  workerIdleMemoryLimit: '700MB',
  // On a busy machine, a worker with nothing left open needs more than the default half second.
  workerGracefulExitTimeout: 3_000,
  testTimeout: 60_000,
};
