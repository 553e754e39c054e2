// Installs the library into applications made by `nest new`, and runs them on a real Redis.
// Usage: node scripts/check-install.js [combination ...]
import '@swc-node/register/esm-register';
import assert from 'node:assert/strict';
import { cpSync, existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { nodeBinary } from './node-binary.js';
import { pack, ROOT, run, scratchFolder } from './shell.js';

/** The oldest versions that the peer ranges, and Nest 10's own template, allow. */
const OLDEST = ['typescript@5.1.3', 'reflect-metadata@0.1.13', '@types/node@20.3.1'];

// Each Nest meets both sources, both ioredis and both Nodes; each row is built by tsc and by SWC.
// A row with no `node` takes the running one, so that CI needs no second. Git gives the last commit.
const COMBINATIONS = {
  nest10: { nest: 10, from: 'tarball', ioredis: '5.3.2', node: 20, also: OLDEST },
  nest11: { nest: 11, from: 'tarball', ioredis: '6' },
  nest12: { nest: 12, from: 'tarball', ioredis: '5', node: 24 },
  'nest10-git': { nest: 10, from: 'git', ioredis: '6', node: 24 },
  'nest11-git': { nest: 11, from: 'git', ioredis: '5', node: 24 },
  'nest12-git': { nest: 12, from: 'git', ioredis: '6', node: 20 },
};

/** What each Nest CLI accepts as its peer. */
const SWC_CLI = { 10: '0.5', 11: '0.7', 12: '0.8' };

const BUNDLERS = ['esbuild', 'webpack'];

const PROCESSES = 4;
const CALLS = 250;
/** Only turns a process that never exits into a message. */
const PATIENCE = 180_000;
const UNUSED_TOOLS = /lint|prettier|supertest|coverage|ts-loader|@nestjs\/mau|@types\/express/;

const readJson = (...path) => JSON.parse(readFileSync(join(...path), 'utf8'));

async function step(name, work) {
  process.stdout.write(`  ${name}: `);
  console.log((await work()) ?? 'ok');
}

/** The stock application, with the shop in place of its sources. */
async function scaffold(folder, name, nest, env) {
  const flags = ['--skip-install', '--skip-git', '--strict', '--package-manager', 'npm'];
  if (nest >= 12) flags.push('--type', 'esm', '--no-observe', '--skip-skills');
  await run('npx', ['--yes', `@nestjs/cli@${nest}`, 'new', name, ...flags], { cwd: folder, env });

  const app = join(folder, name);
  const manifest = readJson(app, 'package.json');
  for (const tool of Object.keys(manifest.devDependencies)) {
    if (UNUSED_TOOLS.test(tool)) delete manifest.devDependencies[tool];
  }
  writeFileSync(join(app, 'package.json'), JSON.stringify(manifest));
  for (const stock of ['src', 'test']) rmSync(join(app, stock), { recursive: true });

  const source = (file) => join(app, 'src', file === 'suite.ts' ? 'shop.spec.ts' : file);
  for (const file of ['shop.ts', 'checks.ts', 'wiring.ts', 'main.ts', 'suite.ts']) {
    cpSync(join(ROOT, 'test/install', file), source(file));
    if (manifest.type === 'module') continue;
    // The stock jest set-up does not resolve './shop.js' to a TypeScript file.
    writeFileSync(source(file), readFileSync(source(file), 'utf8').replaceAll(".js';", "';"));
  }
  return app;
}

async function stampede(inApp, redis, namespace, program = 'dist/main.js') {
  const args = [program, namespace, `${PROCESSES}`, `${CALLS}`];
  const fleet = Array.from({ length: PROCESSES }, () => inApp('node', args, PATIENCE));
  const results = (await Promise.all(fleet)).map((output) => {
    assert.deepEqual({ warnings: output.match(/.*\[CacheGuard\].*/g) }, { warnings: null });
    return JSON.parse(output.trim().split('\n').at(-1));
  });
  for (const strategy of ['mutex', 'logicalExpire']) {
    const answers = results.flatMap((result) => result[strategy]);
    const loads = Number(await redis.admin.get(`loads:${namespace}:${strategy}`));
    assert.deepEqual(
      { strategy, calls: answers.length, values: new Set(answers).size, loads },
      { strategy, calls: PROCESSES * CALLS, values: 1, loads: 1 },
    );
  }
  return `${PROCESSES} processes x ${CALLS} calls, 1 load under each strategy, clean exits`;
}

/** The type tests, against the published declarations and with `skipLibCheck` off. */
async function checkTypes(app, inApp) {
  assert(!existsSync(join(app, 'node_modules/@opentelemetry/api')), 'It must be absent here.');
  cpSync(join(ROOT, 'test/types'), join(app, 'types'), { recursive: true });
  const compilerOptions = { strict: true, skipLibCheck: false, noEmit: true, types: ['node'] };
  const config = { extends: './tsconfig.json', compilerOptions, include: ['types'] };
  writeFileSync(join(app, 'tsconfig.types.json'), JSON.stringify(config));
  await inApp('npx', ['tsc', '-p', 'tsconfig.types.json']);
}

async function check(name, { nest, from, ioredis, node, also = [] }, { folder, sources, redis }) {
  console.log(`${name}, from ${from}`);
  const binary = node ? await nodeBinary(node, folder) : process.execPath;
  // `npm run` passes this project's own settings and programs down, which a user would not have.
  const own = Object.entries(process.env).filter(([key]) => !/^npm_(?!config_)|_prefix$/.test(key));
  const path = process.env.PATH.split(delimiter).filter((entry) => !entry.includes('node_modules'));
  const PATH = [dirname(binary), ...path].join(delimiter);
  const env = { ...Object.fromEntries(own), PATH, REDIS_URL: redis.url };

  const app = await scaffold(folder, name, nest, env);
  const inApp = (command, args, timeout) => run(command, args, { cwd: app, env, timeout });

  await step('install', async () => {
    const swc = [`@swc/cli@${SWC_CLI[nest]}`, '@swc/core@1'];
    const packages = [await sources[from](), `ioredis@${ioredis}`, ...swc, ...BUNDLERS, ...also];
    await inApp('npm', ['install', '--no-audit', '--no-fund', '--save-exact', ...packages]);
    const versions = ['@nestjs/core', 'ioredis', 'typescript'].map(
      (used) => `${used} ${readJson(app, 'node_modules', used, 'package.json').version}`,
    );
    return [...versions, `Node ${(await inApp('node', ['--version'])).trim()}`].join(', ');
  });
  await step('npm test', async () => {
    await inApp('npm', ['test', '--', '--testTimeout=60000'], PATIENCE);
  });
  for (const builder of ['tsc', 'swc']) {
    await step(`built by ${builder}`, async () => {
      rmSync(join(app, 'dist'), { recursive: true, force: true });
      await inApp('npx', ['nest', 'build', '--builder', builder]);
      return stampede(inApp, redis, `${name}-${builder}`);
    });
  }
  cpSync(join(ROOT, 'test/install/bundle.js'), join(app, 'bundle.mjs'));
  for (const bundler of BUNDLERS) {
    await step(`bundled by ${bundler}, without @opentelemetry/api`, async () => {
      await inApp('node', ['bundle.mjs', bundler]);
      return stampede(inApp, redis, `${name}-${bundler}`, `dist/${bundler}.js`);
    });
  }
  await step('types', () => checkTypes(app, inApp));
  rmSync(app, { recursive: true });
}

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(COMBINATIONS);
const unknown = names.find((name) => !Object.hasOwn(COMBINATIONS, name));
if (unknown) {
  console.error(`There is no ${unknown}. Choose from: ${Object.keys(COMBINATIONS).join(', ')}.`);
  process.exit(2);
}

const { RedisServer } = await import('../test/support/redis-server.ts');
const { cleanUp } = await import('../test/support/cleanup.ts');
const folder = scratchFolder();
let tarball;
const sources = {
  tarball: () => (tarball ??= pack(folder)),
  git: () => `git+${pathToFileURL(ROOT).href.replace(/\/$/, '')}`,
};
const redis = await RedisServer.start();
const failed = [];
for (const name of names) {
  await check(name, COMBINATIONS[name], { folder, sources, redis }).catch((error) => {
    console.error(`failed\n${error.message}`);
    failed.push(name);
  });
}
await cleanUp();
console.log(failed.length > 0 ? `Failed: ${failed.join(', ')}.` : `Passed: ${names.join(', ')}.`);
if (failed.length > 0) process.exitCode = 1;
