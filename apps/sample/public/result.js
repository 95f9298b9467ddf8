import { duration, html } from './dom.js';
import { describeAnswer, describeCall, timeline } from './timeline.js';

const DECISIVE = /@Locked|\bfence\b|'NX'|redis\.eval\(script|const ahead/;
const TOKENS = /(\/\/.*|'[^']*'|@\w+|\b(?:async|await|const|if|return|throw|new|while|try|finally)\b)/;
const TOKEN_CLASSES = { '/': 'comment', "'": 'string', '@': 'decorator' };

function codeLine(line) {
  // Splitting on a capturing group puts the matches at the odd places.
  const parts = line
    .split(TOKENS)
    .map((part, index) => (index % 2 ? html('span', { class: TOKEN_CLASSES[part[0]] ?? 'keyword' }, part) : part));
  return html('span', { class: DECISIVE.test(line) ? 'line decisive' : 'line' }, ...parts, '\n');
}

function tableRow(visit) {
  const { replica = '', start, end, work, overlaps } = visit;
  const worked = work ? `${duration(work.end - work.start)}${overlaps.length > 0 ? ', overlapped' : ''}` : 'no';
  const cells = [replica, duration(end - start), worked, describeAnswer(visit), describeCall(visit)];
  return html('tr', {}, ...cells.map((cell) => html('td', {}, cell)));
}

/** One strategy's card: its code at first, and after a race its verdict and timeline. */
export class Result {
  element = document.querySelector('#result').content.firstElementChild.cloneNode(true);
  report;

  constructor({ strategy, about, file, code }) {
    this.strategy = strategy;
    this.element.ariaLabel = strategy;
    this.#part('h2').append(strategy);
    this.#part('.about').append(about);
    this.#part('figcaption').append(file);
    this.#part('code').append(...code.split('\n').map(codeLine));
  }

  show(report) {
    this.report = report;
    const { verdict, visits } = report;
    this.#part('.verdict').classList.add(verdict.holds ? 'holds' : 'broken');
    this.#part('.verdict strong').textContent = verdict.holds ? '✓ Rule kept' : '✗ Rule broken';
    this.#part('.verdict span').textContent = verdict.text;

    const figures = {
      served: report.served,
      'turned away': report.turnedAway,
      ...(report.failed > 0 && { failed: report.failed }),
      overlapped: visits.filter(({ overlaps }) => overlaps.length > 0).length,
      time: duration(report.time),
    };
    for (const [name, value] of Object.entries(figures)) {
      this.#part('.figures').append(html('div', {}, html('dt', {}, name), html('dd', {}, value)));
    }
    this.#part('tbody').append(...visits.map(tableRow));
    this.#part('details').hidden = false;
  }

  draw(totalTime) {
    if (this.report) this.#part('.timeline').replaceChildren(timeline(this.report.visits, totalTime));
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }
}
