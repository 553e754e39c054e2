/* global ResizeObserver */
import { fetchJson, fetchRun, Trouble } from './api.js';
import { buildControls, showFiring } from './controls.js';
import { find, setText } from './dom.js';
import { isInTrouble, showNotice, showTrouble } from './notice.js';
import { showResults, showScenario } from './results.js';
import { refreshSetUp, setUp, watchSetUp } from './set-up.js';
import * as words from './words.js';

/** Each scenario's last complete run. A run has a list of `samples` for each variant. */
const complete = new Map();
/** The run that is under way. */
let firing;
let selected;

const say = (status) => setText(find('#status'), status);

await load();

async function load() {
  const scenarios = await fetchJson('/scenarios').catch((trouble) => showTrouble(trouble, load));
  if (!scenarios) return;
  await watchSetUp(forgetResults);
  find('#results').hidden = false;
  buildControls(scenarios, { select, fire, stop: () => firing?.stop.abort() });
  new ResizeObserver(render).observe(find('#charts'));
}

/** They were measured under other settings than the footer now gives. */
function forgetResults() {
  complete.clear();
  select(selected);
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
  showNotice(words.describeFailures(run, setUp));
}

/** A run's results replace the last ones only if every variant reaches its end. */
async function fire(requests) {
  if (firing) return;
  const run = (firing = { scenario: selected, requests, samples: [], stop: new AbortController() });
  showNotice();
  say(words.describeProgress(run, 'starting', 0));
  render();
  void refreshSetUp();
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
  const totals = run.samples.map((samples) => samples.at(-1));
  const ended = totals.reduce((sum, it) => sum + it.answered + it.refused + it.failed, 0);
  find('progress').value = ended / run.requests / variants.length;
  render();
}
