import type * as Api from '@opentelemetry/api';

/** OpenTelemetry's API, if it is installed. */
export async function importApi(): Promise<typeof Api | undefined> {
  // Bundlers take an import for optional only directly inside `try`: see also scripts/build.js.
  try {
    return await import('@opentelemetry/api');
  } catch {
    return undefined;
  }
}
