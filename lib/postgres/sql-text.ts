/** Text as a value in SQL, on one line and inside any dollar quotes, whatever `standard_conforming_strings` is. */
export function literal(text: string): string {
  const code = (it: string): string => `\\U${it.codePointAt(0)?.toString(16).padStart(8, '0')}`;
  const inner = text.replace(/['\\]/g, '$&$&').replace(/[$\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, code);
  return `${inner.includes('\\') ? 'E' : ''}'${inner}'`;
}

export function identifier(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}
