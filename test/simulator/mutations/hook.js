// Lets a file of the library be replaced while it is in use, so that all mutations share one
// process and its compiled code. No file is changed.
//
// `<file>?without=<index>` is the file with that mutation, and `<file>?copy` is the file with none.
// The file itself gains `replaceExports`, which rebinds its classes and functions to those of either.

import { transformSync } from '@swc/core';
import { readFileSync } from 'node:fs';

const OPTIONS = {
  swcrc: false,
  jsc: { target: 'es2022', parser: { syntax: 'typescript', decorators: true } },
};
const EXPORTED = /(?<=^export (?:abstract class|class|async function|function) )\w+/gm;
let mutations;

export function initialize(data) {
  mutations = data;
}

export function resolve(specifier, context, nextResolve) {
  const isVariant = /\?(?:without=\d+|copy)$/.test(specifier);
  return isVariant ? { url: specifier, shortCircuit: true } : nextResolve(specifier, context);
}

export function load(url, context, nextLoad) {
  const { pathname, search, searchParams } = new URL(url);
  if (!mutations.some(({ file }) => pathname.endsWith(`/lib/${file}`))) {
    return nextLoad(url, context);
  }
  let text = readFileSync(new URL(url), 'utf8');
  if (searchParams.has('without')) {
    const { from, to } = mutations[searchParams.get('without')];
    text = text.replace(from, () => to);
  } else if (!search) {
    text += `export const replaceExports = (other) => ({ ${text.match(EXPORTED)} } = other);`;
  }
  return { format: 'module', source: transformSync(text, OPTIONS).code, shortCircuit: true };
}
