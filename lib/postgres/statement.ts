import type { FuncCall, Node, TransactionStmt, VariableSetStmt } from 'libpg-query';
import { LRUCache } from 'lru-cache';
import { isObject } from '../runtime/objects.js';
import { parse, partsOf } from './parser.js';
import { identifier } from './sql-text.js';

/** A constant, or the number of a parameter. Nothing if it is computed. */
export type Operand = { readonly constant: unknown } | { readonly parameter: number } | undefined;

/** What a statement does to its connection's session. */
export type Effect =
  | { readonly type: 'set'; name: Operand; value: Operand; isLocal: Operand }
  | { readonly type: 'show'; name: string }
  | { readonly type: 'begin' | 'commit' | 'rollback' | 'savepoint' }
  /** Changes settings in ways that are not followed. `isHarmless`: it touches no data. */
  | { readonly type: 'unknown'; isHarmless: boolean }
  | { readonly type: 'read' | 'write' };

const START = String.raw`^(?:\s|\(|--.*[\n\r]|\/\*(?:[^*]|\*(?!\/))*\*\/)*`;
const READ = new RegExp(`${START}(?:select|with|values|table)\\b`, 'i');
const WRITE = new RegExp(`${START}(?:insert|update|delete|merge)\\b`, 'i');
const CALL = /\((?<=(?:"([^"]+)"|([\w$\u0080-\uffff]+))\s*\()/g;
const LONGEST_PARSED = 10_000;

const UNKNOWN: Effect = { type: 'unknown', isHarmless: false };
const HARMLESS: Effect = { type: 'unknown', isHarmless: true };

const TRANSACTION_EFFECTS: Partial<Record<NonNullable<TransactionStmt['kind']>, Effect>> = {
  TRANS_STMT_BEGIN: { type: 'begin' },
  TRANS_STMT_START: { type: 'begin' },
  TRANS_STMT_COMMIT: { type: 'commit' },
  TRANS_STMT_ROLLBACK: { type: 'rollback' },
  TRANS_STMT_SAVEPOINT: { type: 'savepoint' },
  TRANS_STMT_RELEASE: { type: 'savepoint' },
  TRANS_STMT_ROLLBACK_TO: HARMLESS,
};

/** What each statement of a text does. Every query of the process asks, so most are not parsed. */
export function effectsOf(text: string): readonly Effect[] {
  if (!/;\s*\S|set_config/i.test(text)) {
    if (READ.test(text)) return [{ type: 'read' }];
    if (WRITE.test(text)) return [{ type: 'write' }];
  }
  try {
    return text && text.length < LONGEST_PARSED ? parsed.memo(text) : [UNKNOWN];
  } catch {
    // It is not SQL, or the parser is still loading.
    return [UNKNOWN];
  }
}

export function isRead({ type }: Effect): boolean {
  return type === 'read';
}

export function mayWrite(effect: Effect): boolean {
  return effect.type === 'write' || (effect.type === 'unknown' && !effect.isHarmless);
}

/** The names of the functions that a text may call, and some other words. */
export function callsIn(text: string): string[] {
  return Array.from(text.matchAll(CALL), ([, quoted, word]) => quoted ?? word!.toLowerCase());
}

/** `42`, `'text'` or `$1`. */
export function operandOf(node: Node | undefined): Operand {
  if (node && 'ParamRef' in node) return { parameter: node.ParamRef.number! };
  if (!node || !('A_Const' in node)) return undefined;
  const { ival, fval, sval, boolval, isnull } = node.A_Const;
  if (isnull) return { constant: null };
  if (boolval) return { constant: boolval.boolval ?? false };
  if (ival) return { constant: ival.ival ?? 0 };
  const text = fval?.fval ?? (sval && (sval.sval ?? ''));
  // What a backslash means depends on a setting of the session.
  return text === undefined || text.includes('\\') ? undefined : { constant: text };
}

export function valueOf(operand: Operand, values: readonly unknown[] = []): unknown {
  return operand && ('constant' in operand ? operand.constant : values[operand.parameter - 1]);
}

/** Whether the driver sends a value as `String` writes it. */
export function isScalar(value: unknown): value is string | number | bigint {
  return ['string', 'number', 'bigint'].includes(typeof value);
}

const parsed = new LRUCache<string, Effect[]>({
  max: 200,
  memoMethod: (text) => parse(text).flatMap(effectsOfTree),
});

function effectsOfTree(tree: Node): Effect | Effect[] {
  if ('TransactionStmt' in tree) return TRANSACTION_EFFECTS[tree.TransactionStmt.kind!] ?? UNKNOWN;
  if ('VariableSetStmt' in tree) return effectOfSet(tree.VariableSetStmt);
  if ('VariableShowStmt' in tree) return { type: 'show', name: tree.VariableShowStmt.name! };
  if ('DiscardStmt' in tree) return HARMLESS;
  if (!('SelectStmt' in tree)) {
    const isWrite = ['Insert', 'Update', 'Delete', 'Merge'].some((it) => `${it}Stmt` in tree);
    return isWrite ? { type: 'write' } : UNKNOWN;
  }
  const { targetList = [], fromClause, whereClause, limitCount, withClause } = tree.SelectStmt;
  const sets = targetList.flatMap((it) => ('ResTarget' in it && setBy(it.ResTarget.val!)) || []);
  const isPlain = !fromClause && !whereClause && !limitCount && !withClause;
  return isPlain && sets.length > 0 && sets.length === targetList.length ? sets : { type: 'read' };
}

function effectOfSet({ kind, name = '', args = [], is_local }: VariableSetStmt): Effect {
  // The snapshot may be older than the load.
  if (name === 'TRANSACTION SNAPSHOT') return UNKNOWN;
  if (kind === 'VAR_RESET_ALL' || name === 'session_authorization') return HARMLESS;
  const items = args.map((it) => valueOf(operandOf(it)));
  const isKnown = kind === 'VAR_SET_VALUE' && !items.includes(undefined);
  const texts = items.map((it) => (name === 'search_path' ? identifier(String(it)) : String(it)));
  return {
    type: 'set',
    name: { constant: name },
    value: isKnown ? { constant: texts.join(', ') } : undefined,
    isLocal: { constant: is_local ?? false },
  };
}

/** `set_config(name, value, is_local)`, if it is given nothing but values. */
function setBy(node: Node): Effect | undefined {
  const { funcname, args = [] }: FuncCall = 'FuncCall' in node ? node.FuncCall : {};
  if (!/^(pg_catalog\.)?set_config$/.test(partsOf(funcname).join('.'))) return undefined;
  const bare = (it: Node): Node | undefined =>
    'TypeCast' in it && partsOf(it.TypeCast.typeName?.names).join() === 'text'
      ? it.TypeCast.arg
      : it;
  const [name, value, isLocal] = args.map((it) => operandOf(bare(it)));
  return [name, value, isLocal].every(isObject) ? { type: 'set', name, value, isLocal } : undefined;
}
