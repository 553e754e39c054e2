import { type CacheType, EnvelopeSerializer } from 'nestjs-cache-guard';

/** The message with which a value is refused. It is an error if the value is stored. */
export function refusalOf(value: unknown, types: CacheType[] = []) {
  try {
    new EnvelopeSerializer().encode(value, types);
  } catch (error) {
    return (error as Error).message;
  }
  throw new Error('The value was not refused.');
}

/** The `types` that a message gives, as if pasted into a file that has these imports. */
export function advisedTypes(message: string, imports: Record<string, unknown>): CacheType[] {
  const [, list] = /Add `types: (\[.*?\])` to the policy/.exec(message)!;
  return new Function(...Object.keys(imports), `return ${list}`)(...Object.values(imports));
}
