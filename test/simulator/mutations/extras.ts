import type { Edits } from './mutations.js';

export const EXTRAS_EDITS: Edits = {
  'extras/breakers.ts': {
    'the breaker': ['this.runtime.now() < openUntil'],
  },
  'extras/known-ids/known-ids.ts': {
    'the ration of unknown ids': ['this.takeRation(call)', 'true'],
    'the filter of known ids': ['ids.has(hash) || this.learnt.has(hash)'],
  },
};
