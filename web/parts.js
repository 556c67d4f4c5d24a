// Elements, numbers and tables. Text from a target is only ever set as text.
/* exported html, shape, formats, sortableTable */
'use strict';

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function shape(tag, attributes = {}, ...children) {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

// What would not show, or would turn the text around, is spelled as in a terminal.
const visible = (text) => String(text).replace(/[\p{Cc}\p{Bidi_Control}]/gu, (character) =>
  [...new TextEncoder().encode(character)].map((byte) => `\\x${byte.toString(16).padStart(2, '0')}`).join(''));

const formats = {
  text: visible,
  count: (value) => value.toLocaleString('en-US'),
  tick: (value) => value.toLocaleString('en-US', { maximumSignificantDigits: 12, notation: value < 1e5 ? 'standard' : 'compact' }),
  rate: (value) => `${value.toLocaleString('en-US', Math.abs(value) < 1 ?
    { maximumSignificantDigits: 3 } : { maximumFractionDigits: 1 })}/s`,
  percent: (value) => `${value > 0 ? '+' : ''}${value.toFixed(1)}%`,
  share: (value) => `${value.toFixed(1)}%`,
  ticks: (value) => `${formats.count(value)} ticks`,
  ns: (value) => {
    const unit = [999.95, 999.95e3, 999.95e6].filter((limit) => Math.abs(value) >= limit).length;
    return `${Number((value / 1000 ** unit).toPrecision(4))} ${['ns', 'µs', 'ms', 's'][unit]}`;
  },
};

// A column is [title, format, value of a row, cell of a row]; the format may depend on the row.
function sortableTable(columns, rows, onChoose, chosen = rows[0]) {
  const MOST_SHOWN = 300;
  const body = html('tbody');
  const note = html('p', { class: 'note' });
  const filter = html('input', { type: 'search', placeholder: 'Filter by name', 'aria-label': 'Filter by name' });
  const sorted = [...rows];

  const cellOf = (row, [, format, valueOf, draw]) => {
    const value = valueOf(row);
    if (draw) return html('td', format === 'text' ? { class: 'name' } : {}, draw(row));
    if (value === null || value === undefined) return html('td', {}, '–');
    const text = formats[typeof format === 'function' ? format(row) : format](value);
    return html('td', format === 'text' ? { class: 'name' } : { title: value }, text);
  };

  const lineOf = (row) => {
    const line = html('tr', onChoose ? { tabindex: 0 } : {}, ...columns.map((column) => cellOf(row, column)));
    const choose = () => {
      chosen = row;
      for (const other of body.children) other.classList.toggle('chosen', other === line);
      onChoose(row);
    };
    if (!onChoose) return line;
    line.classList.toggle('chosen', row === chosen);
    line.addEventListener('click', choose);
    line.addEventListener('keydown', (event) => event.key === 'Enter' && choose());
    return line;
  };

  const draw = () => {
    const matching = sorted.filter((row) => visible(row.name).toLowerCase().includes(filter.value.toLowerCase()));
    body.replaceChildren(...matching.slice(0, MOST_SHOWN).map(lineOf));
    note.textContent = matching.length > MOST_SHOWN ?
      `The first ${MOST_SHOWN} of ${formats.count(matching.length)} rows. Sort or filter for others.` : '';
  };

  const heads = columns.map(([title, format, valueOf]) => {
    const head = html('th', format === 'text' ? { class: 'name' } : {}, html('button', {}, title));
    head.addEventListener('click', () => {
      const before = head.getAttribute('aria-sort');
      const rises = before ? before === 'descending' : format === 'text';
      const keyOf = (row) => (valueOf(row) === null ? -Infinity : valueOf(row));
      sorted.sort((a, b) => ((keyOf(a) > keyOf(b)) - (keyOf(a) < keyOf(b))) * (rises ? 1 : -1));
      heads.forEach((other) => other.removeAttribute('aria-sort'));
      head.setAttribute('aria-sort', rises ? 'ascending' : 'descending');
      draw();
    });
    return head;
  });

  filter.addEventListener('input', draw);
  filter.hidden = rows.length < 12;
  draw();
  if (onChoose && chosen) onChoose(chosen);
  return html('div', {}, filter,
    html('div', { class: 'scroller' }, html('table', {}, html('thead', {}, html('tr', {}, ...heads)), body)), note);
}
