import type { Edits } from './mutations.js';

/** The mechanisms that keep an evicted value from being served. */
export const VALIDITY_EDITS: Edits = {
  'validity/fence.ts': {
    'the ledger for late names': ['this.beganAfter(taken.get(name)!, age)', 'true'],
    "the age of another shard's note": ['quietFor > age', 'true'],
    'settleTime for names': ['evictedAgo - age', 'Infinity'],
    'settleTime for keys': [', claim.evictedAgo)', ')'],
    'the miss for a stamp that is gone': [
      'now !== stamp) return name',
      'now !== null && now !== stamp) return name',
    ],
  },
  'read/reader.ts': {
    'the doubt of a stamp that cannot be read': [
      "else reading = { ...reading, found: 'unknown', entry: undefined };",
      '',
    ],
    'the second read for names that only the entry lists': [
      '!stamps.has(name))) return false;',
      '!stamps.has(name))) return resolve(reading), true;',
    ],
  },
  'read/local-cache.ts': {
    'the ban on memory that is older than the outer load': ['outer && moment < outer.began'],
  },
  'read/call.ts': {
    "the outer load's dependence on the inner key": ['nameOfKey(this.id), ', ''],
    'the names of leading arguments': ['leadingNames(keyPrefix, this.args, scope)', '[]'],
  },
  'core/read-path.ts': {
    "the inheritance of an entry's names": ['outer!.add(entry.names);', ''],
    'the inheritance of expiry': [
      'freshness ? expiryOf(envelope, policy) : envelope.expiresAt',
      'Infinity',
    ],
  },
  'core/operations.ts': {
    "a refresh's eviction of what was built from the entry": [
      '.evict(names, action)',
      ".evict(action === 'keep' ? [] : names, action)",
    ],
  },
  'validity/sources.ts': {
    'the limit on a degraded answer': ['this.expireBy(0);', ''],
    cacheTag: ['sources.add(names);', ''],
  },
  'validity/invalidator.ts': {
    'the eviction after a write that throws': [
      '() => work(write)',
      '() => Promise.resolve(work(write)).catch((error) => { write.evictions.byOperation.clear(); this.intents.drop(write.intents); throw error; })',
    ],
    'the intent that stays until its eviction is done': [
      'if (await this.trySend(write.evictions, report))',
      'this.intents.drop(write.intents); if (await this.trySend(write.evictions, report))',
    ],
  },
  'validity/write.ts': {
    'the takeover of a lapsed intent': ['await this.parts.store.evict(', 'void ('],
    'the look for intents without notices': [' || !this.parts.store.isListening', ''],
    evictAfter: ['void this.add(evictions);', ''],
  },
};
