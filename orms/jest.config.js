import base from '../jest.config.js';

// Nest, TypeORM and the test tools come from the root, so that there is one copy of each.
export default {
  ...base,
  rootDir: '..',
  roots: ['<rootDir>/orms/test'],
};
