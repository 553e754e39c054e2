/** The app sends something twice a second, so this much silence means that it is frozen. */
const SILENCE_SECONDS = 10;

const UNREACHABLE = 'The app cannot be reached. Check that “npm start” is still running.';
const FROZEN = `The app has not answered for ${SILENCE_SECONDS} seconds. Look at its terminal, and restart it if it is stuck.`;
const CUT_SHORT =
  'The app ended the run early. Look at its terminal, and restart it if it has stopped.';

export async function fetchScenarios() {
  let text = '';
  for await (const chunk of request('/scenarios')) text += chunk;
  return JSON.parse(text);
}

/** Yields a run's samples. It throws, with a message for the user, unless the run is complete. */
export async function* fetchRun(plan, signal) {
  const headers = { 'Content-Type': 'application/json' };
  const options = { method: 'POST', headers, body: JSON.stringify(plan), signal };
  let [rest, last] = ['', undefined];
  for await (const chunk of request('/runs', options)) {
    const lines = (rest + chunk).split('\n');
    rest = lines.pop();
    for (const line of lines.filter(Boolean)) yield (last = JSON.parse(line));
  }
  if (!last?.done) throw new Error(CUT_SHORT);
}

/** Yields the text of a response as it comes, and gives up on an app that is silent. */
async function* request(path, options = {}) {
  const silence = new AbortController();
  const signal = AbortSignal.any([silence.signal, options.signal].filter(Boolean));
  const heard = async (promise) => {
    const timer = setTimeout(() => silence.abort(), SILENCE_SECONDS * 1000);
    try {
      return await promise;
    } catch (cause) {
      throw new Error(silence.signal.aborted ? FROZEN : UNREACHABLE, { cause });
    } finally {
      clearTimeout(timer);
    }
  };

  const response = await heard(fetch(path, { ...options, signal }));
  if (!response.ok) {
    const { message } = await heard(response.json().catch(() => ({})));
    throw new Error(message ?? `The app answered HTTP ${response.status}. Look at its terminal.`);
  }
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let chunk = await heard(reader.read()); !chunk.done; chunk = await heard(reader.read())) {
    yield chunk.value;
  }
}
