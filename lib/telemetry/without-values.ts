import { CacheConfigError } from '../errors.js';
import { sourceOf } from '../options/parsers.js';
import type { Policy } from '../options/policy.js';
import { classNameOf, isObject } from '../runtime/objects.js';
import { idInName, isTagName, originalOf } from '../runtime/store-name.js';
import type { Subject } from './meter.js';

// The report leaves the process, so its texts hold no key, argument or query parameter.

/** A call that has missed. */
export interface Miss extends Subject {
  readonly id: string;
  readonly self: unknown;
  readonly args: readonly unknown[];
  readonly policy: Policy;
  readonly target: { readonly hasManySources?: boolean };
}

const COMPUTED = 'a computed tag';
const QUOTES = ["'", '"', '`'];

/** The `user:` of `user:42`, or the `user-` of `user-42`. */
const KIND_OF_TAG = /^[a-z][a-z_.-]{0,39}(?::|[/_-](?=\d+$))/i;

/** What was evicted, given the name of its stamp. */
export function evictionText(call: Miss, name: string): string {
  if (isTagName(name)) return tagText(call, name);
  const id = idInName(name);
  if (id === undefined) return 'its method or first arguments';
  const isOwn = id === call.id || originalOf(id)?.text === call.key;
  return isOwn ? 'its key' : 'the key of a call inside it';
}

/** A tag is shown whole only if the program spells it out. Any other may hold a value. */
function tagText({ policy, target, self, args, key, scope }: Miss, name: string): string {
  const tag = originalOf(name)?.text ?? '';
  // The tags of `getOrLoad` are made anew for each call.
  const isFixed =
    !target.hasManySources && Array.isArray(policy.tags) && policy.tags.includes(name);
  const code = [policy.tags, policy.resultTags, isObject(self) && self.constructor].map(sourceOf);
  const isInCode = (start: string, isWhole: boolean): boolean =>
    QUOTES.some((quote) =>
      code.some((text) => text.includes(quote + start + (isWhole ? quote : ''))),
    );
  if (tag && (isFixed || isInCode(tag, true))) return `tag ${tag}`;

  const [kind] = KIND_OF_TAG.exec(tag) ?? [];
  if (!kind) return COMPUTED;
  // The first word is a value in `${tenant}:posts`. A default key has texts in quotes.
  const word = kind.slice(0, -1).toLowerCase();
  const values = [scope, ...(target.hasManySources ? [] : args), ...key.split('"').slice(1)];
  const isValue = values.some(
    (each) => typeof each === 'string' && each.toLowerCase().includes(word),
  );
  return isValue && !isInCode(kind, false) ? COMPUTED : `tag ${kind}*`;
}

const MAX_CHARACTERS = 600;
/** Code, which stays. Or another's error in brackets, or a path into a value. */
const QUOTED = /(`[^`]*`)| \(.*\)| at value(?:\.[^\s[]*[^\s[.]|\[\d+\]|\["(?:[^"\\]|\\.)*"\])*/gs;

/** Why a result was not stored, and the remedy. Only the library's own messages are repeated. */
export function refusalText(error: unknown): string {
  if (error instanceof CacheConfigError) {
    return error.message
      .replace(/, but got .*/s, '.')
      .replace(QUOTED, '$1')
      .slice(0, MAX_CHARACTERS);
  }
  const thrown = isObject(error) ? classNameOf(error) : `a ${typeof error}`;
  return `A function of its policy, a codec or the serializer threw ${thrown}. The log has the message.`;
}
