import { fetchJson } from './api.js';
import { find, setText } from './dom.js';
import { setUp } from './set-up.js';
import { TROUBLES } from './words.js';

const RECHECK_MS = 500;

/** The trouble that is shown until it is over, and the timer that asks the app about it. */
let lasting;

/** Replaces the notice. Without a text, there is none. */
export function showNotice(text = '') {
  clearTimeout(lasting?.timer);
  lasting = undefined;
  setText(find('#notice'), text);
}

export const isInTrouble = () => Boolean(lasting);

/** `onOver` is called when trouble that lasts has ended. */
export function showTrouble({ kind, message }, onOver) {
  const { advice, lasts } = TROUBLES[kind];
  showNotice(advice(message, setUp));
  if (lasts) lasting = { timer: setTimeout(() => recheck(onOver), RECHECK_MS) };
}

async function recheck(onOver) {
  const asked = lasting;
  // An app that is shutting down answers with an error, and is as good as gone.
  const { trouble, detail } = await fetchJson('/status').catch(({ kind }) => ({
    trouble: kind === 'frozen' ? kind : 'unreachable',
  }));
  if (lasting !== asked) return;
  if (trouble) return showTrouble({ kind: trouble, message: detail }, onOver);
  showNotice();
  onOver?.();
}
