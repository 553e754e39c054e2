import { CATALOGUE, LOG_IN } from './queries.js';

/** Speaks to one Vendure over HTTP: to its shop as a new visitor, and to its admin API as staff. */
export async function connect(address) {
  const post = ({ api, query, variables }, headers) =>
    fetch(`${address}/${api}-api`, {
      method: 'POST',
      headers: { 'content-type': 'application/json', ...headers },
      body: JSON.stringify({ query, variables }),
    });
  const sessionOf = ({ headers }) => ({
    authorization: `Bearer ${headers.get('vendure-auth-token')}`,
  });
  const staff = sessionOf(await post({ api: 'admin', query: LOG_IN }));
  /** A request's `next` follows it in the same session, as a checkout follows its cart. */
  async function send(request, session = request.api === 'admin' ? staff : {}) {
    const response = await post(request, session);
    const answer = await response.text();
    return request.next ? answer + (await send(request.next, sessionOf(response))) : answer;
  }
  return {
    send,
    catalogue: async () => JSON.parse(checked(await send({ api: 'admin', query: CATALOGUE }))).data,
  };
}

/** Two servers that fail alike would agree, so the twin's answers must be good ones. */
export function checked(answer) {
  if (/"errors"|"errorCode"|"(product|collection|facet)":null/.test(answer)) {
    throw new Error(`The uncached Vendure failed: ${answer}`);
  }
  return answer;
}
