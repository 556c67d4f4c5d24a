// The lines of a sampled function, in a panel at the foot of the window.
/* global html, formats */
/* exported offerLines */
'use strict';

const linesPanel = document.getElementById('lines');

function sourceRow(row, wholeNs, isWall) {
  const [number, source, total, self, off] = row ?? ['…', ''];
  const cell = (ns) => html('td', ns ? { title: ns } : {}, ns ? formats.ns(ns) : '');
  const share = 100 * (total ?? 0) / wholeNs;
  return html('tr', {},
    html('td', { class: 'share', style: `--share: ${share}%` }, total ? formats.share(share) : ''),
    ...[total, self, ...isWall ? [off] : []].map(cell),
    html('td', { class: 'number' }, number || ''),
    html('td', { class: 'source' }, number === 0 ? '(code to which the compiler gave no line)' : source));
}

function sourceParts(file, wholeNs, isWall) {
  const titles = ['share', 'total', 'self', ...isWall ? ['off CPU'] : [], 'line'].map((title) => html('th', {}, title));
  return [
    ...file.caution ? [html('p', { class: 'warning' }, `${formats.text(file.path)}: ${file.caution}`)] : [],
    html('table', {},
      html('thead', {}, html('tr', {}, ...titles, html('th', { class: 'source' }, formats.text(file.path ?? '')))),
      html('tbody', {}, ...file.rows.map((row) => sourceRow(row, wholeNs, isWall)))),
  ];
}

function functionParts({ lines, facts }, timed) {
  const note = (text) => html('p', { class: 'note' }, text);
  if (!timed) {
    return [note(`A span, a mark or a JIT's function has no lines.${
      lines.is_partial ? ' Nor does this page hold those of the lightest functions; rust_perf annotate shows them.' : ''}`)];
  }
  if (timed.files.length === 0) return [note(`Its file had no debug information for it. For lines, ${lines.remedy}.`)];
  return [...timed.files.flatMap((file) => sourceParts(file, timed.total_ns, facts.is_wall)),
    ...timed.left_out ? [note(`Lighter lines that are left out: ${timed.left_out}.`)] : []];
}

function closeLines() {
  linesPanel.hidden = true;
}

function showLines(table, name) {
  const timed = table.lines.functions.find((other) => other.name === name);
  const close = html('button', { 'aria-label': 'Close' }, '×');
  const body = html('div', { class: 'body' }, ...functionParts(table, timed));
  const figures = timed ? `${formats.ns(timed.total_ns)} in total, ${formats.ns(timed.self_ns)} self; ` : '';

  close.addEventListener('click', closeLines);
  linesPanel.replaceChildren(html('header', {}, html('h2', { title: name }, name),
    html('span', { class: 'note' }, `${figures}${formats.text(table.title)}`), close), body);
  linesPanel.hidden = false;

  const shareOf = (cell) => parseFloat(cell.textContent) || 0;
  const heaviest = [...body.querySelectorAll('.share')].sort((a, b) => shareOf(b) - shareOf(a))[0];
  if (!heaviest) return;
  heaviest.parentElement.classList.add('chosen');
  body.scrollTop = heaviest.getBoundingClientRect().top - body.getBoundingClientRect().top - body.clientHeight / 2;
}

// Lets the table's flame graph show lines, and returns what a click on one of its rows should call.
function offerLines(table) {
  const graph = document.querySelectorAll('svg.flames')[table.lines.figure];
  graph.addEventListener('click', (event) => {
    const frame = event.target.closest('.frame');
    if (frame === graph.querySelector('.frame')) closeLines();
    else if (frame) showLines(table, frame.firstChild.textContent.split('\n')[0]);
  });
  return (row) => showLines(table, formats.text(row.name));
}

window.addEventListener('keydown', (event) => event.key === 'Escape' && closeLines());
