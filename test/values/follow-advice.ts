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

/**
 * The `types` that a user has after pasting each refusal's line into a file with these imports,
 * until the value is stored.
 */
export function advisedTypes(
  value: unknown,
  imports: Record<string, unknown>,
  types: CacheType[] = [],
): CacheType[] {
  try {
    new EnvelopeSerializer().encode(value, types);
    return types;
  } catch (error) {
    const { message } = error as Error;
    const list = /Add `types: (\[.*?\])` to the policy/.exec(message)?.[1];
    if (!list || types.length > 10) throw error;
    const added = new Function(...Object.keys(imports), `return ${list}`)(
      ...Object.values(imports),
    );
    const kept = types.filter(({ name }) => !message.includes(`Take the bare ${name} out`));
    return advisedTypes(value, imports, [...kept, ...added]);
  }
}
