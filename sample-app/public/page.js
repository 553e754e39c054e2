/* global ResizeObserver */
import { fetchRun, fetchScenarios } from './api.js';
import { count, find, html } from './dom.js';
import { showResults, showVariants } from './results.js';

const ADVICE = {
  'HTTP 500': 'Check that the database is up: the app’s terminal has the error.',
  CACHE_WAIT_TIMEOUT: 'They waited too long for a load. Fire fewer, or raise MAX_CONCURRENT_LOADS.',
};

const form = find('form');
/** Each scenario's last complete results: for each of its variants, a list of samples. */
const complete = new Map();
/** The scenario that is being fired, its results so far, and what stops it. */
let firing;
let selected;

try {
  build(await fetchScenarios());
} catch (error) {
  find('#error').textContent = `${error.message} Then reload this page.`;
}

function build({ scenarios, setUp }) {
  for (const scenario of scenarios) {
    const radio = html('input', { type: 'radio', name: 'scenario', value: scenario.name });
    radio.checked = scenario === scenarios[0];
    radio.addEventListener('change', () => select(scenario));
    const text = [html('b', {}, scenario.title), html('small', {}, scenario.summary)];
    find('#scenarios').append(html('label', {}, radio, ...text));
  }
  find('#set-up').textContent = `${setUp}. Only the queries of a run’s own requests are counted.`;
  form.hidden = find('#results').hidden = false;
  form.addEventListener('submit', (event) => {
    event.preventDefault();
    if (!firing) void fire(selected, form.elements.requests.valueAsNumber);
  });
  find('#stop').addEventListener('click', () => firing?.stop.abort());
  select(scenarios[0]);
  new ResizeObserver(render).observe(find('#charts'));
}

function select(scenario) {
  selected = scenario;
  const { max, default: value } = scenario.requests;
  Object.assign(form.elements.requests, { max, value });
  find('#description').textContent = scenario.description;
  if (!firing) say('Ready.');
  showVariants(scenario);
  render();
}

function say(status, error = '') {
  find('#status').textContent = status;
  find('#error').textContent = error;
}

function render() {
  // A button that is `disabled` would lose the keyboard's focus.
  find('#fire').ariaDisabled = Boolean(firing);
  find('#stop').ariaDisabled = !firing;
  const results = firing?.scenario === selected ? firing.results : complete.get(selected);
  showResults(selected, results ?? []);
}

/** Runs each variant in turn. The results are kept only if all of them reach their end. */
async function fire(scenario, requests) {
  const { results, stop } = (firing = { scenario, results: [], stop: new AbortController() });
  try {
    for (const variant of scenario.variants) await run(variant, requests);
    complete.set(scenario, results);
    const failures = describeFailures(results);
    say(
      failures ? `${scenario.title} ended with failures.` : describe(scenario, results),
      failures,
    );
  } catch (error) {
    const kept = complete.has(scenario)
      ? 'The last complete results are shown.'
      : 'Nothing was kept.';
    if (stop.signal.aborted) say(`Stopped. ${kept}`);
    else say(`Interrupted. ${kept}`, error.message);
  } finally {
    firing = undefined;
    find('progress').value = 0;
    render();
  }
}

async function run(variant, requests) {
  const { scenario, results, stop } = firing;
  const samples = [];
  results.push(samples);
  const step = `${variant.name} (${results.length} of ${scenario.variants.length})`;
  say(`Starting ${step}…`);
  render();
  const plan = { scenario: scenario.name, variant: variant.name, requests };
  for await (const sample of fetchRun(plan, stop.signal)) {
    // Once only: a screen reader reads out every change of the status.
    if (samples.push(sample) === 1) say(`Running ${step}…`);
    const share = (sample.answered + sample.refused + sample.failed) / requests;
    find('progress').value = (results.length - 1 + share) / scenario.variants.length;
    render();
  }
}

function describe({ title, headline, variants }, results) {
  const figures = variants.map(
    ({ name }, index) => `${name} ${count(results[index].at(-1)[headline])}`,
  );
  return `${title} done. ${headline === 'peak' ? 'Most queries at once' : 'Queries'}: ${figures.join(', ')}.`;
}

function describeFailures(results) {
  const totals = results.map((samples) => samples.at(-1));
  const failed = totals.reduce((sum, total) => sum + total.failed, 0);
  if (failed === 0) return '';
  const reasons = [...new Set(totals.flatMap((total) => total.reasons))];
  const advice =
    reasons.map((reason) => ADVICE[reason]).find(Boolean) ?? 'Look at the app’s terminal.';
  return `${count(failed)} of the requests failed (${reasons.join(', ')}). ${advice}`;
}
