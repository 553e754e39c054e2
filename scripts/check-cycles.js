// Fails if the files of lib/ import each other in a cycle. An import of types counts too.
import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import ts from 'typescript';
import { ROOT } from './shell.js';

const LIB = join(ROOT, 'lib');

const importsOf = (file) =>
  ts
    .preProcessFile(readFileSync(join(LIB, file), 'utf8'))
    .importedFiles.filter(({ fileName }) => fileName.startsWith('.'))
    .map(({ fileName }) => join(dirname(file), fileName.replace(/\.js$/, '.ts')));

const visited = new Set();
const cycles = [];

/** `path` is the chain of imports that has led to the file. */
function visit(file, path) {
  if (path.includes(file)) cycles.push([...path.slice(path.indexOf(file)), file]);
  if (visited.has(file)) return;
  visited.add(file);
  for (const imported of new Set(importsOf(file))) visit(imported, [...path, file]);
}

for (const file of readdirSync(LIB, { recursive: true })) if (file.endsWith('.ts')) visit(file, []);

for (const cycle of cycles) console.error(cycle.join(' -> '));
console.log(`${visited.size} files: ${cycles.length} import cycles.`);
if (cycles.length > 0) process.exitCode = 1;
