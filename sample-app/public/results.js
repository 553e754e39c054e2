import { drawChart, linearAxis, logAxis, swatch } from './chart.js';
import { count, find, html, svg } from './dom.js';
import { showStory } from './story.js';
import { nameOf } from './words.js';

const NONE = '–';
const time = (ms) => (ms === null ? NONE : `${ms < 10 ? ms.toFixed(1) : count(Math.round(ms))} ms`);

/** The table's rows, by their field in a sample. A row or a chart `of` a headline needs that one. */
const ROWS = {
  stale: { title: 'Old prices served', of: 'stale' },
  freshAfter: { title: 'New price served after', format: time, of: 'stale' },
  queries: { title: 'Database queries' },
  peak: { title: 'Most queries at once' },
  answered: { title: 'Answered' },
  refused: { title: 'Refused' },
  failed: { title: 'Failed' },
  p50: { title: 'Latency p50', format: time },
  p99: { title: 'Latency p99', format: time },
};

const CHARTS = [
  {
    id: 'stale',
    title: 'Old prices served',
    unit: 'total',
    valueOf: ({ stale }) => stale,
    of: 'stale',
  },
  { id: 'queries', title: 'Database queries', unit: 'total', valueOf: ({ queries }) => queries },
  {
    id: 'peak',
    title: 'Queries at once',
    unit: 'running or waiting',
    valueOf: ({ recent }) => recent.peak,
  },
  {
    id: 'answered',
    title: 'Requests answered',
    unit: 'total',
    valueOf: ({ answered }) => answered,
  },
  {
    id: 'latency',
    title: 'Latency',
    unit: 'p99 in ms, log scale',
    valueOf: ({ recent }) => recent.p99,
    axisFor: logAxis,
  },
];

/** The first four charts that suit a scenario. */
const chartsOf = ({ headline }) =>
  CHARTS.filter(({ of = headline }) => of === headline).slice(0, 4);

function figure({ id, title, unit }) {
  const caption = html('figcaption', {}, html('b', {}, title), ' ', html('small', {}, unit));
  const label = `${title}, over time. The results table has the figures.`;
  return html('figure', {}, caption, svg('svg', { id, role: 'img', 'aria-label': label }));
}

/** Lays out a scenario's charts, and names its variants in the legend and under the table. */
export function showScenario(scenario) {
  const { variants } = scenario;
  find('#charts').replaceChildren(...chartsOf(scenario).map(figure));
  find('#legend').replaceChildren(
    ...variants.map(({ name }, line) => html('li', { 'data-line': line }, swatch(line), name)),
  );
  // The story describes its variants itself.
  find('#variants').hidden = scenario.headline === 'stale';
  find('#variants').replaceChildren(
    ...variants.map(({ name, description }, line) =>
      html('div', { 'data-line': line }, html('dt', {}, name), ' ', html('dd', {}, description)),
    ),
  );
}

/** Shows a run of the scenario, complete or not, if there is one. */
export function showResults(scenario, run) {
  const results = run?.samples ?? [];
  find('#results-title').textContent = run ? nameOf(run) : scenario.title;
  showStory(scenario, results);
  showTable(scenario, results);
  for (const { id, valueOf, axisFor = linearAxis } of chartsOf(scenario)) {
    drawChart(find(`#${id}`), scenario, results, valueOf, axisFor);
  }
}

function showTable({ variants, headline }, results) {
  const totals = variants.map((_, line) => results[line]?.at(-1));
  const heads = variants.map(({ name }, line) =>
    html(
      'th',
      { scope: 'col', 'data-line': line },
      name,
      html('small', {}, stateOf(results[line])),
    ),
  );
  const fields = Object.keys(ROWS).filter((field) => (ROWS[field].of ?? headline) === headline);
  const rows = [...new Set([headline, ...fields])].map((field) => {
    const { title, format = count } = ROWS[field];
    const cells = totals.map((total, line) => {
      const cell = html('td', { 'data-line': line }, total ? format(total[field]) : NONE);
      cell.classList.toggle('bad', field === 'failed' && total?.failed > 0);
      return cell;
    });
    return html('tr', { 'data-field': field }, html('th', { scope: 'row' }, title), ...cells);
  });
  find('table').replaceChildren(
    html('thead', {}, html('tr', {}, html('td'), ...heads)),
    html('tbody', {}, ...rows),
  );
}

function stateOf(samples) {
  if (!samples) return 'not fired';
  const last = samples.at(-1);
  if (!last?.done) return 'running';
  return last.failed > 0 ? 'failures' : 'complete';
}
