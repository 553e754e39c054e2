// Bundles the built application with the library in it, into dist/<bundler>.js.
// Usage: node bundle.js <bundler>. Copied as an .mjs file, so that it runs in any application.
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { promisify } from 'node:util';

const isEsm = JSON.parse(readFileSync('package.json', 'utf8')).type === 'module';
// Nest has optional imports of its own, which each application's bundler settings deal with.
const EXTERNAL = /^(@nestjs\/|ioredis$|rxjs$|reflect-metadata$)/;
const entry = resolve('dist/main.js');

const bundlers = {
  async esbuild(outfile) {
    const { build } = await import('esbuild');
    const external = ['@nestjs/*', 'ioredis', 'rxjs', 'reflect-metadata'];
    const format = isEsm ? 'esm' : 'cjs';
    await build({
      entryPoints: [entry],
      outfile,
      bundle: true,
      platform: 'node',
      format,
      external,
    });
  },

  async webpack(outfile) {
    const { default: webpack } = await import('webpack');
    const stats = await promisify(webpack)({
      entry,
      mode: 'none',
      target: 'node20',
      externals: [EXTERNAL],
      externalsType: isEsm ? 'module' : 'commonjs',
      experiments: { outputModule: isEsm },
      output: { path: resolve('.'), filename: outfile, module: isEsm },
    });
    if (stats.hasErrors()) throw new Error(stats.toString('errors-only'));
  },
};

const [bundler] = process.argv.slice(2);
await bundlers[bundler](`dist/${bundler}.js`);
