import { count, find, html, setText } from './dom.js';

const dollars = (cents) =>
  (cents / 100).toLocaleString('en', { style: 'currency', currency: 'USD' });
const seconds = (ms) => `${(ms / 1000).toFixed(ms < 100 ? 2 : 1)} s`;

/** For a scenario that changes a price: the write, and the price that each cache serves. */
export function showStory({ headline, variants }, results) {
  find('#story').hidden = headline !== 'stale';
  if (headline !== 'stale') return;
  const latest = variants.map((_, line) => results[line]?.at(-1));
  const change = latest[0]?.change;
  setText(
    find('#story h2'),
    change
      ? `Another program changed the price from ${dollars(change.from)} to ${dollars(change.to)}.`
      : 'Another program will change the price. Which cache notices?',
  );
  find('#caches').replaceChildren(
    ...variants.map(({ name, description }, line) => {
      const { price = null, isFresh = null } = latest[line] ?? {};
      return html(
        'article',
        { 'data-line': line, 'data-fresh': isFresh },
        html('h3', {}, name),
        html('p', { class: 'price' }, price === null ? '$ –' : dollars(price)),
        html('p', { class: 'verdict' }, verdictOf(latest[line])),
        html('small', {}, description),
      );
    }),
  );
}

function verdictOf(sample) {
  if (!sample) return 'Press Fire.';
  const { change, isFresh, freshAfter, stale, done } = sample;
  if (!change) return 'Served from the cache.';
  if (isFresh === null) return done ? 'No answer after the change.' : 'Waiting for an answer…';
  if (!isFresh) {
    const answers = `${count(stale)} old ${stale === 1 ? 'answer' : 'answers'}`;
    return `${done ? 'Never served the new price' : 'Still the old price'}: ${answers}.`;
  }
  if (freshAfter !== null) return `New price after ${seconds(freshAfter)}, with no eviction code.`;
  return 'New price, with no eviction code. Too few requests to time it.';
}
