import { createHash } from 'node:crypto';
import { createRequire } from 'node:module';

const require = createRequire(import.meta.url);

/** What tsconfig.json asks of TypeScript. */
const options = {
  swcrc: false,
  sourceMaps: 'inline',
  jsc: {
    target: 'es2022',
    parser: { syntax: 'typescript', decorators: true },
    transform: { legacyDecorator: true, decoratorMetadata: true },
    keepClassNames: true,
  },
};

/** Loads the compiler when it is first needed: most files come from Jest's cache. */
export const compile = (source, filename) =>
  require('@swc/core').transformSync(source, { ...options, filename });

const settings = JSON.stringify([require('@swc/core/package.json').version, options]);

/** Jest's transformer. */
export default {
  process: compile,
  getCacheKey: (source, filename) =>
    createHash('sha1').update(settings).update(filename).update(source).digest('hex'),
};
