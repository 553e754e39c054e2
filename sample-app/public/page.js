/* global ResizeObserver */
import { fetchJson, fetchRun, Trouble } from './api.js';
import { buildControls, showFiring } from './controls.js';
import { find, setText } from './dom.js';
import { isInTrouble, showNotice, showTrouble } from './notice.js';
import { showResults, showScenario } from './results.js';
import * as words from './words.js';

/** Each scenario's last complete run. A run has a list of `samples` for each variant. */
const complete = new Map();
/** The run that is under way. */
let firing;
let selected;

const say = (status) => setText(find('#status'), status);

await load();

async function load() {
  const page = await fetchJson('/scenarios').catch((trouble) => showTrouble(trouble, load));
  if (!page) return;
  find('#set-up').textContent = `${page.setUp}. Only the queries of a run’s own requests count.`;
  find('#results').hidden = false;
  buildControls(page.scenarios, { select, fire, stop: () => firing?.stop.abort() });
  new ResizeObserver(render).observe(find('#charts'));
}

function select(scenario) {
  selected = scenario;
  showScenario(scenario);
  render();
  if (firing || isInTrouble()) return;
  showNotice();
  if (complete.has(scenario)) conclude(complete.get(scenario));
  else say('Ready.');
}

function render() {
  showFiring(Boolean(firing));
  showResults(selected, firing?.scenario === selected ? firing : complete.get(selected));
}

function conclude(run) {
  say(words.describeResults(run));
  showNotice(words.describeFailures(run));
}

/** A run's results replace the last ones only if every variant reaches its end. */
async function fire(requests) {
  if (firing) return;
  const run = (firing = { scenario: selected, requests, samples: [], stop: new AbortController() });
  showNotice();
  say(words.describeProgress(run, 'starting', 0));
  render();
  try {
    for await (const line of fetchRun(run.scenario, requests, run.stop.signal)) follow(run, line);
    complete.set(run.scenario, run);
    conclude(run);
  } catch (error) {
    if (run.stop.signal.aborted) return say(`${words.nameOf(run)}: stopped.`);
    const trouble = error instanceof Trouble ? error : new Trouble('error', error.message);
    const status = words.describeTrouble(run, trouble.kind);
    say(status);
    showTrouble(trouble, () => say(`${status} You can fire again now.`));
  } finally {
    firing = undefined;
    find('progress').value = 0;
    render();
  }
}

function follow(run, line) {
  const { variants } = run.scenario;
  const index = variants.findIndex(({ name }) => name === line.variant);
  say(words.describeProgress(run, line.phase, index));
  if (line.phase !== 'running') return;
  (run.samples[index] ??= []).push(line);
  const share = (line.answered + line.refused + line.failed) / run.requests;
  find('progress').value = (index + share) / variants.length;
  render();
}
