import { createHash } from 'node:crypto';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';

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

/** And what tsconfig.build.json adds for the library. */
const ofLibrary = {
  ...options,
  jsc: { ...options.jsc, transform: { ...options.jsc.transform, useDefineForClassFields: false } },
};
const LIBRARY = fileURLToPath(new URL('../../lib/', import.meta.url));

/** Loads the compiler when it is first needed: most files come from Jest's cache. */
export const compile = (source, filename) =>
  require('@swc/core').transformSync(source, {
    ...(filename.startsWith(LIBRARY) ? ofLibrary : options),
    filename,
  });

const settings = JSON.stringify([require('@swc/core/package.json').version, options, ofLibrary]);

/** Jest's transformer. */
export default {
  process: compile,
  getCacheKey: (source, filename) =>
    createHash('sha1').update(settings).update(filename).update(source).digest('hex'),
};
