import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import typescript from 'typescript-eslint';

/** The folders of lib/, lowest first. Each may import only from those before it. */
const LAYERS = [
  'runtime',
  'values',
  'store',
  'options',
  'telemetry',
  'lock',
  'validity',
  'read',
  'origin',
  'flight',
  'extras',
  'core',
  'postgres',
  'nest',
  'cli',
];

/** These run under the simulator too, so they know neither Nest's container nor Node's clock. */
const CORE = ['validity', 'read', 'origin', 'flight', 'extras', 'core'];
const NO_CONTAINER = [
  { name: '@nestjs/core', message: 'The core knows no Nest container.' },
  {
    name: '@nestjs/common',
    importNames: ['Inject', 'Injectable'],
    message: 'The core is put together in core.ts.',
  },
  ...['node:timers', 'node:timers/promises', 'node:perf_hooks'].map((name) => ({
    name,
    message: 'Use the Runtime.',
  })),
];

function oneWay(layer) {
  const above = LAYERS.slice(LAYERS.indexOf(layer) + 1).map((name) => `**/${name}/**`);
  const patterns = [{ group: above, message: 'Imports run one way.' }];
  return {
    files: [`lib/${layer}/**/*.ts`],
    rules: {
      'no-restricted-imports': [
        'error',
        { patterns, paths: CORE.includes(layer) ? NO_CONTAINER : [] },
      ],
    },
  };
}

export default defineConfig(
  { ignores: ['**/dist/', '.compiled/', 'coverage/', 'orms/*/generated/', 'bench/vendure/.data/'] },
  js.configs.recommended,
  typescript.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ['lib/**/*.ts', 'sample-app/**/*.ts'],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      // A method's own errors reach its callers unchanged, whatever they are.
      '@typescript-eslint/prefer-promise-reject-errors': 'off',
    },
  },
  LAYERS.slice(0, -1).map((layer) => oneWay(layer)),
  {
    files: [...CORE, 'lock', 'store/in-process'].map((folder) => `lib/${folder}/**/*.ts`),
    rules: {
      'no-restricted-globals': [
        'error',
        'setTimeout',
        'setInterval',
        'setImmediate',
        'performance',
      ],
      'no-restricted-properties': [
        'error',
        { object: 'Math', property: 'random', message: 'Use the Runtime.' },
        { object: 'Date', property: 'now', message: 'Use the Runtime.' },
      ],
    },
  },
  {
    // A cached method may take an argument that only its options read.
    files: ['test/**', 'sample-app/**'],
    rules: { '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_' }] },
  },
  { files: ['test/**'], rules: { '@typescript-eslint/no-explicit-any': 'off' } },
);
