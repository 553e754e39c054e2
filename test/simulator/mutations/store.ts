import type { Edits } from './mutations.js';

/** The store's part in the rule of validity. */
export const STORE_VALIDITY_EDITS: Edits = {
  'store/in-process/in-process.store.ts': {
    'the note in one step with the deletion of the stamp': [
      'this.ledger.note(name);',
      'if (id === undefined) this.runtime.after(40, () => this.ledger.note(name)); else this.ledger.note(name);',
    ],
    'the deletion of the stamp': ["this.texts.delete('stamp', name);", ''],
  },
  'store/in-process/in-process-loads.ts': {
    "the commit's check of its mark": ['mark && !this.ledger.isUnevicted(nameOfKey(id), mark)'],
  },
  'store/in-process/ledger.ts': {
    "a new ledger's new epoch": [
      'this.epoch = this.runtime.randomId();',
      'this.epoch ??= this.runtime.randomId();',
    ],
    "a new ledger's floor": [
      'position: this.last, time: this.runtime.now() };',
      'position: this.last, time: 0 };',
    ],
  },
  'store/continuity.ts': {
    'the doubt of a server that has lost evictions': ['witnessed && hasLost(record, witnessed)'],
    'the doubt of a server that no process knew': ["record.state !== 'moved'", 'true'],
    'the trust in a server that has lost nothing': ['witnessed?.term === record.previous'],
  },
};

export const STORE_EDITS: Edits = {
  'store/in-process/in-process-loads.ts': {
    "the entry's lock": ["holder !== undefined && mode !== 'unlocked'"],
    'the count of running loads': ['running.length >= MAX_RUNNING'],
    "the claim's check of the entry": ["current !== '' && current !== seen"],
    'the fence': ['const isStored = isHeld &&', 'const isStored ='],
    'the write id as a fence': ["writeIdOf(this.texts.get('entry', id)) === base"],
    'the results that fenced loads leave': ['othersWait && text && !isStored'],
    'the notice to waiting processes': ['else if (othersWait)', 'else if (false)'],
    'the release of a lock': ['else if (isLocked) this', 'else if (false) this'],
    'the recognition of a resent claim': [
      "mode !== 'watch' && running.find",
      'false && running.find',
    ],
  },
  'store/in-process/in-process.store.ts': {
    "an eviction's deletion of the lock": ['this.loads.locks.delete(id);', ''],
    "a user's lock": ['(this.locks.get(name) ?? token) === token', 'true'],
    "the notice of a user's free lock": ['to !== undefined'],
  },
};
