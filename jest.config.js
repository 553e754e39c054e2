const project = {
  testMatch: ['**/*.spec.ts'],
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.ts$': '<rootDir>/test/support/transform.js' },
  moduleNameMapper: {
    '^nestjs-cache-guard$': '<rootDir>/lib/index.ts',
    '^(\\.{1,2}/.*)\\.js$': '$1',
  },
  testEnvironment: '<rootDir>/test/support/environment.js',
  setupFilesAfterEnv: ['<rootDir>/test/support/setup.ts'],
};

export const base = {
  ...project,
  roots: ['<rootDir>/test'],
  globalSetup: '<rootDir>/test/support/global-setup.js',
  // The tests mostly wait on servers and leases, so more workers than cores still help.
  maxWorkers: 4,
  // Node never frees a test file's ES modules, so a worker would grow to 2 GB.
  workerIdleMemoryLimit: '700MB',
  // On a busy machine, a worker with nothing left open needs more than the default half second.
  workerGracefulExitTimeout: 3_000,
  testTimeout: 60_000,
};

export default {
  ...base,
  projects: [
    { ...project, roots: base.roots },
    // Its set-up runs only if one of its tests does. Nest, TypeORM and Jest come from the root.
    { ...project, roots: ['<rootDir>/orms/test'], globalSetup: '<rootDir>/orms/install.js' },
  ],
};
