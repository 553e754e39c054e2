import { count, find, html } from './dom.js';

/** Builds the form, and tells `on` what the user does with it. */
export function buildControls(scenarios, on) {
  const form = find('form');
  const size = form.elements.requests;
  /** The size that the user typed. Until then, each scenario has its own. */
  let typed;

  const select = (scenario) => {
    const { max, default: usual } = scenario.requests;
    Object.assign(size, { max, value: Math.min(typed ?? usual, max) });
    find('#limit').textContent = `up to ${count(max)}`;
    find('#description').textContent = scenario.description;
    on.select(scenario);
  };

  for (const scenario of scenarios) {
    const radio = html('input', { type: 'radio', name: 'scenario', value: scenario.name });
    radio.checked = scenario === scenarios[0];
    radio.addEventListener('change', () => select(scenario));
    const text = [html('b', {}, scenario.title), html('small', {}, scenario.summary)];
    find('#scenarios').append(html('label', {}, radio, ...text));
  }
  size.addEventListener('input', () => (typed = size.valueAsNumber || undefined));
  form.addEventListener('submit', (event) => {
    event.preventDefault();
    on.fire(size.valueAsNumber);
  });
  find('#stop').addEventListener('click', on.stop);
  form.hidden = false;
  select(scenarios[0]);
}

export function showFiring(isFiring) {
  // A button that is `disabled` would lose the keyboard's focus.
  find('#fire').ariaDisabled = isFiring;
  find('#stop').ariaDisabled = !isFiring;
}
