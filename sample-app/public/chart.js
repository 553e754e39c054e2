import { count, svg } from './dom.js';

const MARGIN = { left: 48, right: 14, top: 20, bottom: 22 };
/** The most pixels that a character of a label takes. */
const CHARACTER = 7;
/** A square, a circle and a diamond: lines differ in more than colour. */
const MARKS = ['m-3.5-3.5h7v7h-7z', 'm-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0', 'm0-5l5 5l-5 5l-5-5z'];
/** Pixels between two marks of a line. */
const MARK_GAP = 54;

const mark = (line, x, y) => svg('path', { d: `M${x} ${y}${MARKS[line % MARKS.length]}` });

/** A short piece of a line, for the legend. */
export function swatch(line) {
  const attributes = { viewBox: '0 0 36 12', width: 36, height: 12, 'aria-hidden': true };
  return svg('svg', attributes, svg('polyline', { points: '0,6 36,6' }), mark(line, 18, 6));
}

/** Draws `valueOf(sample)` over time, one line for each list of samples in `results`. */
export function drawChart(chart, { arrivalMs, event, variants }, results, valueOf, axisFor) {
  const { width, height } = chart.getBoundingClientRect();
  const { top } = MARGIN;
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const all = results.flat();
  const time = linearAxis(Math.max(arrivalMs, ...all.map(({ ms }) => ms)) / 1000);
  const axis = axisFor(Math.max(1, ...all.map(valueOf)));
  const left = Math.max(MARGIN.left, 8 + CHARACTER * count(axis.ticks.at(-1)).length);
  const x = (ms) => left + time.share(ms / 1000) * (right - left);
  const y = (value) => bottom - axis.share(value) * (bottom - top);
  const label = (x, y, anchor, text) => svg('text', { x, y, 'text-anchor': anchor }, text);

  chart.replaceChildren();
  for (const tick of axis.ticks) {
    chart.append(svg('line', { x1: left, x2: right, y1: y(tick), y2: y(tick) }));
    if (all.length > 0) chart.append(label(left - 8, y(tick) + 4, 'end', count(tick)));
  }
  chart.append(
    ...time.ticks.map((tick) => label(x(tick * 1000), height - 4, 'middle', `${tick} s`)),
  );
  if (all.length === 0) chart.append(label((left + right) / 2, height / 2, 'middle', 'No run yet'));
  else if (event) {
    const at = x(event.atMs);
    chart.append(svg('line', { class: 'event', x1: at, x2: at, y1: top - 4, y2: bottom }));
    chart.append(label(at, top - 8, 'middle', event.label));
  }
  const lines = results.map((samples) =>
    samples
      .filter((sample) => valueOf(sample) !== null)
      .map((sample) => [x(sample.ms), y(valueOf(sample))]),
  );
  lines.forEach((points, line) => {
    chart.append(svg('polyline', { 'data-line': line, points: points.join(' ') }));
  });
  // Each line has its marks at other places, above all lines, so those that coincide can be seen.
  lines.forEach((points, line) => {
    const places = spaced(points, left + (MARK_GAP * (line + 0.5)) / variants.length);
    chart.append(svg('g', { 'data-line': line }, ...places.map((at) => mark(line, ...at))));
  });
}

/** Places on a line at `first` and every `MARK_GAP` after it. A shorter line gets its end. */
function spaced(points, first) {
  const places = [];
  for (let x = first; x <= points.at(-1)?.[0]; x += MARK_GAP) {
    const index = points.findIndex((point) => point[0] >= x);
    if (index === 0) continue;
    const [[x0, y0], [x1, y1]] = points.slice(index - 1);
    places.push([x, y0 + ((y1 - y0) * (x - x0)) / (x1 - x0)]);
  }
  return places.length > 0 ? places : points.slice(-1);
}

/** From 0 to at least `max`, in up to five round, whole steps. */
export function linearAxis(max) {
  const unit = 10 ** Math.max(0, Math.floor(Math.log10(max / 5)));
  const step = [1, 2, 5, 10].map((factor) => factor * unit).find((size) => size * 5 >= max);
  const steps = Math.ceil(max / step);
  return {
    ticks: Array.from({ length: steps + 1 }, (_, index) => index * step),
    share: (value) => value / (steps * step),
  };
}

/** From 1 to the power of ten above `max`. */
export function logAxis(max) {
  const decades = Math.max(1, Math.ceil(Math.log10(max)));
  return {
    ticks: Array.from({ length: decades + 1 }, (_, index) => 10 ** index),
    share: (value) => Math.log10(Math.max(1, value)) / decades,
  };
}
