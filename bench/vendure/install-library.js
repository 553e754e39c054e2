import { cpSync, rmSync } from 'node:fs';
import { requireFromRoot } from '../support/library.js';

const ROOT = new URL('../../', import.meta.url);
const TARGET = new URL('node_modules/nestjs-cache-guard/', import.meta.url);

/** Copies the built library in. Behind a link, it would load the root's Nest and not Vendure's. */
export function installLibrary() {
  rmSync(TARGET, { recursive: true, force: true });
  const { dependencies } = requireFromRoot('./package.json');
  const packages = Object.keys(dependencies).map((name) => `node_modules/${name}`);
  for (const path of ['package.json', 'dist', ...packages]) {
    cpSync(new URL(path, ROOT), new URL(path, TARGET), { recursive: true, dereference: true });
  }
}
