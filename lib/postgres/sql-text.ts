/** A word of SQL. PostgreSQL does the parsing: this only tells names from values and comments. */
export interface Token {
  /** A `word` is unquoted, so it may be a keyword. `unclear` is what cannot be read for certain. */
  readonly kind: 'word' | 'quoted' | 'string' | 'number' | 'symbol' | 'unclear';
  /** Without quotes, and a word in lower case. */
  readonly text: string;
}

const TOKEN = new RegExp(
  [
    /(?<comment>--[^\n\r]*|\/\*[^]*?\*\/)/,
    /(?<unicode>[uU]&")/,
    /[eE]'(?<escaped>[^'\\]*(?:(?:\\[^]|'')[^'\\]*)*)'/,
    /'(?<string>[^']*(?:''[^']*)*)'/,
    /(?<tag>\$(?:[A-Za-z_\x80-\uffff][\w\x80-\uffff]*)?\$)(?<dollar>[^]*?)\k<tag>/,
    /"(?<quoted>[^"]*(?:""[^"]*)*)"/,
    /(?<word>[A-Za-z_\x80-\uffff][\w$\x80-\uffff]*)/,
    /(?<number>\$?\d+(?:\.\d*)?)/,
    /::|(?:(?!--|\/\*)[-+*/<>=~!@#%^&|`?])+|\S/,
  ]
    .map(({ source }) => source)
    .join('|'),
  'g',
);

export function tokenize(sql: string): Token[] {
  const tokens: Token[] = [];
  for (const { 0: text, groups = {} } of sql.matchAll(TOKEN)) {
    const { comment, unicode, quoted, word, number } = groups;
    const string = groups.string?.replaceAll("''", "'") ?? groups.escaped ?? groups.dollar;
    if (unicode || comment?.includes('/*', 2)) tokens.push({ kind: 'unclear', text: '' });
    else if (comment) continue;
    else if (string !== undefined) tokens.push({ kind: 'string', text: string });
    else if (quoted !== undefined)
      tokens.push({ kind: 'quoted', text: quoted.replaceAll('""', '"') });
    // PostgreSQL folds only ASCII letters.
    else if (word)
      tokens.push({ kind: 'word', text: word.replace(/[A-Z]+/g, (s) => s.toLowerCase()) });
    else tokens.push({ kind: number ? 'number' : 'symbol', text });
  }
  return tokens;
}

export function isName(token: Token | undefined): token is Token {
  return token?.kind === 'word' || token?.kind === 'quoted';
}

/** Whether a token is this keyword or symbol, and no name or value that is spelt alike. */
export function is(token: Token | undefined, text: string): boolean {
  return token?.text === text && (token.kind === 'word' || token.kind === 'symbol');
}

/** The tokens with one space between them, `?` for each value and `_` for each quoted name. */
export function outline(tokens: readonly Token[]): string {
  const blanks: Partial<Record<Token['kind'], string>> = { string: '?', number: '?', quoted: '_' };
  return tokens.map(({ kind, text }) => blanks[kind] ?? text).join(' ');
}

/** A query for a log line: short, and without its values, which may be personal. */
export function abridge(sql: string): string {
  const masked = sql.replace(TOKEN, (text, ...rest) => {
    const { comment, string, escaped, dollar, number } = rest.at(-1) as Record<string, string>;
    const isValue = (string ?? escaped ?? dollar ?? number) !== undefined;
    return comment ? '' : isValue ? '?' : text;
  });
  const line = masked
    .replace(/\s+/g, ' ')
    .replace(/\?(, ?\?)+/g, '?')
    .trim();
  return line.length > 240 ? `${line.slice(0, 100)} ... ${line.slice(-135)}` : line;
}

/** Text as a value in SQL, on one line, whatever `standard_conforming_strings` is. */
export function literal(text: string): string {
  const code = (it: string): string => `\\U${it.codePointAt(0)?.toString(16).padStart(8, '0')}`;
  const inner = text.replace(/['\\]/g, '$&$&').replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, code);
  return `${inner.includes('\\') ? 'E' : ''}'${inner}'`;
}

export function identifier(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}
