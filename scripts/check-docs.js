// Compiles each ts block of the docs as a module of its own, and follows their relative links.
// A block that begins with `// name.ts` can be imported by the others of its page.
// Usage: node scripts/check-docs.js [page.md ...]
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join, relative, resolve } from 'node:path';
import { parsers } from 'prettier/plugins/markdown';
import ts from 'typescript';
import { ROOT } from './shell.js';

/** Its blocks import packages that only orms/ has, so `npm run typecheck:orms` compiles them. */
const ORMS_PAGE = join(ROOT, 'docs', 'orms.md');

function allPages() {
  const within = (folder, pattern) =>
    (existsSync(folder) ? readdirSync(folder) : [])
      .filter((name) => pattern.test(name))
      .map((name) => join(folder, name));
  return [
    ...within(ROOT, /^(README.*|CHANGELOG|CONTRIBUTING)\.md$/),
    ...within(join(ROOT, 'docs'), /\.md$/),
  ];
}

const flatten = (node) => [node, ...(node.children ?? []).flatMap(flatten)];
const nodesOf = async (page) => flatten(await parsers.markdown.parse(readFileSync(page, 'utf8')));
const problem = (page, line, message) => `${relative(process.cwd(), page)}:${line}: ${message}`;

/** The anchors that GitHub gives a page: one for each heading, numbered where they repeat. */
async function anchorsOf(page) {
  const anchors = new Set();
  for (const node of await nodesOf(page)) {
    if (node.type === 'html') {
      for (const [, id] of node.value.matchAll(/\b(?:id|name)="([^"]+)"/g)) anchors.add(id);
    }
    if (node.type !== 'heading') continue;
    const slug = flatten(node)
      .map(({ type, value }) => (type === 'text' || type === 'inlineCode' ? value : ''))
      .join('')
      .toLowerCase()
      .replace(/[^\p{L}\p{M}\p{N}_ -]/gu, '')
      .replaceAll(' ', '-');
    let anchor = slug;
    for (let repeat = 1; anchors.has(anchor); repeat++) anchor = `${slug}-${repeat}`;
    anchors.add(anchor);
  }
  return anchors;
}

function linksOf(nodes) {
  const urlsOf = ({ type, url, value }) => {
    if (type !== 'html') return url === undefined ? [] : [url];
    return [...value.matchAll(/\b(?:href|src)="([^"]+)"/g)].map(([, target]) => target);
  };
  return nodes
    .flatMap((node) => urlsOf(node).map((url) => ({ url, line: node.position.start.line })))
    .filter(({ url }) => !/^([a-z][a-z+.-]*:|\/\/)/i.test(url));
}

async function faultOfLink(page, url) {
  const [path, anchor] = url.split('#').map(decodeURIComponent);
  const target = path ? join(path.startsWith('/') ? ROOT : dirname(page), path) : page;
  if (!existsSync(target)) return 'no such file';
  if (anchor && target.endsWith('.md') && !(await anchorsOf(target)).has(anchor)) {
    return 'no such heading';
  }
}

/** `blocks` are by the name of a file that exists only in memory. */
function compile(blocks) {
  const { config } = ts.readConfigFile(join(ROOT, 'tsconfig.json'), ts.sys.readFile);
  const { options } = ts.parseJsonConfigFileContent(config, ts.sys, ROOT);
  options.moduleDetection = ts.ModuleDetectionKind.Force;
  const host = ts.createCompilerHost(options);
  host.getCurrentDirectory = () => ROOT;
  host.readFile = (file) => blocks.get(resolve(file))?.code ?? ts.sys.readFile(file);
  host.fileExists = (file) => blocks.has(resolve(file)) || ts.sys.fileExists(file);
  // Without this, TypeScript does not look for an import in a folder that is not on disk.
  host.directoryExists = undefined;
  const program = ts.createProgram([...blocks.keys()], options, host);

  return [...blocks].flatMap(([file, { page, fenceLine }]) => {
    const source = program.getSourceFile(file);
    return [
      ...program.getSyntacticDiagnostics(source),
      ...program.getSemanticDiagnostics(source),
    ].map(({ start, code, messageText }) => {
      const line = fenceLine + 1 + source.getLineAndCharacterOfPosition(start).line;
      const message = ts.flattenDiagnosticMessageText(messageText, '\n');
      return problem(page, line, `TS${code}: ${message}`);
    });
  });
}

const given = process.argv.slice(2).map((page) => resolve(page));
const pages = given.length > 0 ? given : allPages();
const problems = [];
const blocks = new Map();
let links = 0;

for (const page of pages) {
  const nodes = await nodesOf(page);
  for (const { type, lang, value, position } of nodes) {
    if (page === ORMS_PAGE) break;
    if (type !== 'code' || !/^(ts|typescript)$/i.test(lang)) continue;
    const block = { page, fenceLine: position.start.line, code: value };
    const name = /^\/\/ ([\w.-]+\.ts)\n/.exec(value)?.[1] ?? `block-${blocks.size}.ts`;
    blocks.set(join(ROOT, `page-${pages.indexOf(page)}`, name), block);
  }
  for (const { url, line } of linksOf(nodes)) {
    links++;
    const fault = await faultOfLink(page, url);
    if (fault) problems.push(problem(page, line, `${url}: ${fault}`));
  }
}
problems.push(...compile(blocks));

for (const line of problems) console.error(line);
console.log(
  `${pages.length} pages, ${blocks.size} code blocks, ${links} links: ${problems.length} problems.`,
);
if (problems.length > 0) process.exitCode = 1;
