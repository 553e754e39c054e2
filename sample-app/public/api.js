/** During a run the app sends something twice a second, so this much silence means it is frozen. */
const SILENCE_MS = 10_000;
/** Lets the app tell this tab's runs from those of others. */
const TAB = String(Math.random());

/** Why there is no result. `kind` is a key of `TROUBLES` in words.js. */
export class Trouble extends Error {
  constructor(kind, detail = '') {
    super(detail);
    this.kind = kind;
  }
}

export async function fetchJson(path) {
  let text = '';
  for await (const chunk of request(path)) text += chunk;
  return JSON.parse(text);
}

/** Yields the lines of a run's report. It throws a `Trouble` unless the run is complete. */
export async function* fetchRun({ name, variants }, requests, signal) {
  const headers = { 'Content-Type': 'application/json' };
  const body = JSON.stringify({ scenario: name, requests, tab: TAB });
  let [rest, last] = ['', undefined];
  for await (const chunk of request('/runs', { method: 'POST', headers, body, signal })) {
    const lines = (rest + chunk).split('\n');
    rest = lines.pop();
    for (const line of lines.filter(Boolean)) {
      last = JSON.parse(line);
      if (last.trouble) throw new Trouble(last.trouble, last.detail);
      yield last;
    }
  }
  if (!last?.done || last.variant !== variants.at(-1).name) throw new Trouble('cut');
}

/** Yields the text of a response as it comes, and gives up on an app that is silent. */
async function* request(path, options = {}) {
  const silence = new AbortController();
  const signal = AbortSignal.any([silence.signal, options.signal].filter(Boolean));
  const heard = async (promise) => {
    const timer = setTimeout(() => silence.abort(), SILENCE_MS);
    try {
      return await promise;
    } catch {
      throw new Trouble(silence.signal.aborted ? 'frozen' : 'unreachable');
    } finally {
      clearTimeout(timer);
    }
  };

  const response = await heard(fetch(path, { ...options, signal }));
  if (response.status === 409) throw new Trouble('busy');
  if (!response.ok) throw new Trouble('error', `it answered HTTP ${response.status}`);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let chunk = await heard(reader.read()); !chunk.done; chunk = await heard(reader.read())) {
    yield chunk.value;
  }
}
