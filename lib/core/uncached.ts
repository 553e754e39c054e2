import { resultTagsOf } from '../options/policy.js';
import { findScope, type Scope } from '../options/scopes.js';
import type { ReadParts } from '../read/reader.js';
import { callsOf, inParts, type Request, resultOf } from './calls.js';

export const neverAborts = (): AbortSignal => new AbortController().signal;

/**
 * Runs a method with no cache. A batch still gets `maxBatch` ids at most. A load around it is still
 * evicted with the entry that the call would have used: by its key, its tags and its `resultTags`.
 */
export async function runUncached(
  request: Request,
  givenScope: Scope | undefined,
  parts: ReadParts,
): Promise<unknown> {
  const { target, self, args } = request;
  const { batch, policy } = target;
  const outer = parts.validity.sources;
  if (outer) tellOuter(request, givenScope, parts);

  const calls = batch ? callsOf(request, null, parts) : [];
  const values = !batch
    ? [await target.load(self, args, neverAborts)]
    : await inParts(calls, batch.size, async (run) => {
        const ids = run.map((call) => call.args[0]);
        return batch.split(await target.load(self, [ids, ...args.slice(1)], neverAborts), run);
      });
  try {
    outer?.add(
      values.flatMap((value, at) => resultTagsOf(calls[at] ?? { policy, self, args }, value)),
    );
  } catch (error) {
    outer!.refuse(error as Error);
  }
  return resultOf(target, calls, values);
}

function tellOuter(request: Request, givenScope: Scope | undefined, parts: ReadParts): void {
  try {
    const scope = findScope(parts.settings, givenScope) ?? null;
    for (const call of callsOf(request, scope, parts)) call.tellOuter();
  } catch {
    // Its arguments make no key, as a transaction's manager does not, so it has no entry.
  }
}
