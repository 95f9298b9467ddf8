import { html } from './dom.js';
import { Result } from './result.js';

const form = document.querySelector('form');
const button = form.querySelector('button');
const fields = form.elements;

let cases = [];
let results = [];
/** Aborts when the choice changes, so that a late answer is not shown under the wrong heading. */
let run;

function say(text, isError = false) {
  const status = document.querySelector('#status');
  status.textContent = text;
  status.classList.toggle('error', isError);
}

async function callRaces(options) {
  const response = await fetch('races', options);
  const body = await response.json();
  if (!response.ok) throw new Error([body.message].flat().join('. '));
  return body;
}

const chosenCase = () => cases.find(({ name }) => name === fields.case.value);

function showCase() {
  const { story, requests, strategies } = chosenCase();
  const options = () => strategies.map(({ strategy }) => new Option(strategy));
  document.querySelector('#story').textContent = story;
  fields.strategy.replaceChildren(...options());
  fields.rival.replaceChildren(new Option('nothing', ''), ...options());
  fields.rival.value = strategies.find(({ safe }) => safe).strategy;
  Object.assign(fields.requests, { value: requests.usual, max: requests.most });
  showStrategies();
}

function showStrategies() {
  run?.abort();
  results = [fields.strategy.value, fields.rival.value]
    .filter(Boolean)
    .map((name) => new Result(chosenCase().strategies.find(({ strategy }) => strategy === name)));
  document.querySelector('#results').replaceChildren(...results.map(({ element }) => element));
  say('Ready.');
}

async function race(signal) {
  const crowd = { case: fields.case.value, requests: fields.requests.valueAsNumber, name: fields.name.value };
  for (const result of results) {
    say(`Running ${result.strategy}…`);
    const body = JSON.stringify({ ...crowd, strategy: result.strategy });
    result.show(await callRaces({ method: 'POST', headers: { 'content-type': 'application/json' }, body, signal }));
    // One scale for both, so that their lengths compare.
    const longest = Math.max(...results.map(({ report }) => report?.time ?? 0));
    for (const each of results) each.draw(longest);
  }
  const outcomes = results.map(({ strategy, report }) => `${strategy} ${report.verdict.holds ? 'kept' : 'broke'}`);
  say(`Done: ${outcomes.map((outcome) => `${outcome} the rule`).join(', ')}.`);
}

form.addEventListener('change', ({ target }) => {
  if (target.name === 'case') showCase();
  else if (target instanceof HTMLSelectElement) showStrategies();
});

async function start() {
  // Not `disabled`, which would take the focus away from someone on a keyboard.
  if (button.ariaDisabled === 'true') return;
  button.ariaDisabled = 'true';
  showStrategies();
  const { signal } = (run = new AbortController());
  try {
    await race(signal);
  } catch (error) {
    if (!signal.aborted) say(`The race did not run. ${error.message}`, true);
  } finally {
    button.ariaDisabled = 'false';
  }
}

form.addEventListener('submit', (event) => {
  event.preventDefault();
  void start();
});

try {
  const catalogue = await callRaces();
  cases = catalogue.cases;
  const choices = cases.map(({ name, title }) =>
    html('label', {}, html('input', { type: 'radio', name: 'case', value: name }), title),
  );
  const replicas = Array.from({ length: catalogue.replicas }, (_, index) =>
    html('li', {}, html('i', { class: `swatch replica-${index + 1}` }), `replica ${index + 1}`),
  );
  document.querySelector('#cases').append(...choices);
  document.querySelector('#legend').prepend(...replicas);
  fields.case.value = cases[0].name;
  showCase();
} catch (error) {
  say(`The cases did not load. ${error.message}`, true);
}
