// Curves, a heat map and a histogram, in SVG. `words` says what was counted and timed: { calls, duration }.
/* global html, shape, formats */
/* exported curveChart, heatChart, histogramChart */
'use strict';

// On a phone a chart is drawn narrower, since its text would shrink with it.
const WIDTH = Math.max(Math.min(560, document.body.clientWidth - 32), 280);
const PLOT = { left: 70, right: WIDTH - 40, top: 10, bottom: 216, width: WIDTH, height: 256 };
// An axis's length, and the room that a tick's text needs.
const ACROSS = { pixels: PLOT.right - PLOT.left, room: 46 };
const UP = { pixels: PLOT.bottom - PLOT.top, room: 15 };
const ROWS_IN_AN_OCTAVE = 4;
const DASHES = ['none', '6 3', '2 2', '1 4'];

const rowStart = (row) => 2 ** (row / ROWS_IN_AN_OCTAVE);
const rowText = (row) => `${formats.ns(rowStart(row))} to ${formats.ns(rowStart(row + 1))}`;
const lowest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const highest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const pairsOf = (list) => list.filter((_, at) => at % 2 === 0).map((row, at) => [row, list[2 * at + 1]]);

// An axis has a title, `share` to place a value from 0 to 1, `value` for the reverse, and ticks.
function evenAxis(title, low, high, format, { mostTicks = 8, smallestStep = 0 } = {}) {
  const span = high - low || 1;
  const scale = 10 ** Math.floor(Math.log10(span / mostTicks));
  const step = Math.max([scale, 2 * scale, 5 * scale, 10 * scale].find((size) => span / size <= mostTicks), smallestStep);
  const ticks = [];
  for (let at = Math.ceil(low / step); at * step <= low + span && ticks.length <= mostTicks; at++) ticks.push(at * step);
  return { title, format, ticks, share: (value) => (value - low) / span, value: (share) => low + share * span };
}

// It takes the roundest values first, and then each that still has room.
function durationAxis(words, low, high, { pixels, room }) {
  const [from, to] = [Math.log10(Math.max(low, 1) / 1.15), Math.log10(Math.max(high, 1) * 1.15)];
  const share = (value) => (Math.log10(Math.max(value, 1)) - from) / (to - from);
  const powers = Array.from({ length: 19 }, (_, power) => 10 ** power);
  const ticks = [];
  for (const step of [1, 2, 5, 3, 7, 1.5, 4, 6, 8, 1.2, 2.5, 9, 3.5, 4.5, 1.4, 1.6, 1.8, 1.1, 1.3]) {
    for (const tick of powers.map((power) => step * power).filter((value) => share(value) >= 0 && share(value) <= 1)) {
      if (ticks.every((other) => Math.abs(share(other) - share(tick)) * pixels >= room)) ticks.push(tick);
    }
  }
  return { title: `${words.duration} (log scale)`, format: formats.ns, ticks: ticks.sort((a, b) => a - b), share, value: (at) => 10 ** (from + at * (to - from)) };
}

// Two runs are laid over each other by the time since each began.
function timeAxis(bins, isRelative) {
  const DAY = 86400e3;
  const steps = [1, 2, 5, 10, 20, 50, 100, 200, 500, ...[1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14400, 21600, 43200].map((seconds) => seconds * 1000),
    ...[1, 2, 7, 14, 30, 90, 365].map((days) => days * DAY)];
  const [low, high] = [lowest(bins.map((bin) => bin.start)), highest(bins.map((bin) => bin.end))];
  // A label has as many digits as tell it from the next.
  const clockFor = (step) => (ms) => new Date(ms).toLocaleString('en-GB', high - low >= DAY ?
    { day: 'numeric', month: 'short', year: high - low >= 365 * DAY ? 'numeric' : undefined, hour: '2-digit', minute: '2-digit' } :
    { hour: '2-digit', minute: '2-digit', second: '2-digit', fractionalSecondDigits: [1000, 100, 10].filter((size) => step < size).length || undefined });
  const formatFor = isRelative ? () => (ms) => `${Number((ms / 1000).toFixed(3))} s` : clockFor;
  const roomFor = (step) => Math.max(ACROSS.room, formatFor(step)(Math.ceil(high / step) * step).length * 7);
  const step = steps.find((size) => ACROSS.pixels * size / (high - low) >= roomFor(size)) ?? high - low;
  return { ...evenAxis(isRelative ? 'time since the start' : 'local time', low, high, formatFor(step), { mostTicks: 100, smallestStep: step }),
    exact: formatFor(Math.min(step, lowest(bins.map((bin) => bin.end - bin.start)))) };
}

const xOf = (axis, value) => PLOT.left + axis.share(value) * (PLOT.right - PLOT.left);
const yOf = (axis, value) => PLOT.bottom - axis.share(value) * (PLOT.bottom - PLOT.top);

// `describe` gives the tooltip for a place, in the axes' units.
function chart(caption, x, y, marks, describe) {
  const tip = document.getElementById('tip');
  const picture = shape('svg', { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: 'img', 'aria-label': caption[0] },
    ...y.ticks.flatMap((tick) => [
      shape('line', { class: 'grid', x1: PLOT.left, x2: PLOT.right, y1: yOf(y, tick), y2: yOf(y, tick) }),
      shape('text', { x: PLOT.left - 6, y: yOf(y, tick) + 4, 'text-anchor': 'end' }, y.format(tick))]),
    ...x.ticks.flatMap((tick) => [
      shape('line', { class: 'grid', x1: xOf(x, tick), x2: xOf(x, tick), y1: PLOT.top, y2: PLOT.bottom + 4 }),
      shape('text', { x: xOf(x, tick), y: PLOT.bottom + 16, 'text-anchor': 'middle' }, x.format(tick))]),
    shape('text', { x: (PLOT.left + PLOT.right) / 2, y: PLOT.height - 5, 'text-anchor': 'middle' }, x.title),
    shape('text', { transform: `translate(11 ${PLOT.bottom / 2}) rotate(-90)`, 'text-anchor': 'middle' }, y.title),
    ...marks);

  picture.addEventListener('mousemove', (event) => {
    const box = picture.getBoundingClientRect();
    const scale = PLOT.width / box.width;
    tip.textContent = describe(x.value(((event.clientX - box.left) * scale - PLOT.left) / (PLOT.right - PLOT.left)),
      y.value((PLOT.bottom - (event.clientY - box.top) * scale) / (PLOT.bottom - PLOT.top)));
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.min(event.clientX + 14, window.innerWidth - tip.offsetWidth - 24)}px`;
    tip.style.top = `${event.clientY + 14}px`;
  });
  picture.addEventListener('mouseleave', () => { tip.hidden = true; });
  return html('figure', {}, html('figcaption', {}, ...caption), picture);
}

const strokeOf = ({ colour, dash }) => ({
  fill: 'none', stroke: `var(--series${colour})`, 'stroke-width': 1.8, 'stroke-dasharray': DASHES[dash],
});

const legendOf = (curves) => (curves.length < 2 ? [] : curves.map((curve) => html('span', {},
  shape('svg', { width: 22, height: 10 }, shape('path', { d: 'M0 5H20', ...strokeOf(curve) })), curve.title)));

const binAt = (bins, time) => bins.find((bin) => time >= bin.start && time <= bin.end);

// A curve is { title, bins, field, colour, dash }, and is level over each bin.
function curveChart(title, curves, isRelative, words) {
  const values = curves.flatMap(({ bins, field }) => bins.map((bin) => bin[field])).filter((value) => value !== null);
  const isRate = curves[0].field === 'rate';
  const x = timeAxis(curves.flatMap((curve) => curve.bins), isRelative);
  const y = isRate ? evenAxis(`${words.calls} per second`, 0, highest(values) * 1.08, formats.tick) : durationAxis(words, lowest(values), highest(values), UP);
  const pathOf = ({ bins, field }) => bins.map((bin, at) => {
    const goesOn = at > 0 && bins[at - 1][field] !== null && bin.start - bins[at - 1].end <= 2;
    return bin[field] === null ? '' : `${goesOn ? 'L' : 'M'}${xOf(x, bin.start)} ${yOf(y, bin[field])}H${xOf(x, bin.end)}`;
  }).join('');

  return chart([title, ...legendOf(curves)], x, y, curves.map((curve) => shape('path', { d: pathOf(curve), ...strokeOf(curve) })),
    (time) => [x.exact(time), ...curves.map(({ title: name, bins, field }) => {
      const value = (binAt(bins, time) || { [field]: null })[field];
      return `${name}: ${value === null ? '–' : (isRate ? formats.rate : formats.ns)(value)}`;
    })].join('\n'));
}

const cellsOf = (bins) => bins.flatMap((bin) => pairsOf(bin.rows).map(([row, count]) => ({ bin, row, count })));

// The axes and the colours are those of all `sides`, so that two maps can be compared.
function heatChart(title, bins, sides, isRelative, words) {
  // Samples of viridis, whose lightness rises evenly.
  const shades = ['#482878', '#3e4989', '#31688e', '#26828e', '#1f9e89', '#35b779', '#6ece58', '#b5de2b', '#fde725'];
  const cells = cellsOf(bins);
  const allBins = sides.flatMap((side) => side.bins);
  const allCells = cellsOf(allBins);
  const rows = allCells.map((cell) => cell.row);
  const most = highest(allCells.map((cell) => cell.count));
  const x = timeAxis(allBins, isRelative);
  const y = durationAxis(words, rowStart(lowest(rows)), rowStart(highest(rows) + 1), UP);
  const paths = shades.map(() => []);

  for (const { bin, row, count } of cells) {
    paths[Math.round((shades.length - 1) * Math.log(count) / Math.log(Math.max(most, 2)))].push(
      `M${xOf(x, bin.start)} ${yOf(y, rowStart(row))}H${xOf(x, bin.end)}V${yOf(y, rowStart(row + 1))}H${xOf(x, bin.start)}Z`);
  }
  const scale = html('span', {}, '1 ', shape('svg', { width: 10 * shades.length, height: 10 },
    ...shades.map((fill, at) => shape('rect', { x: 10 * at, width: 10, height: 10, fill }))), ` ${formats.count(most)} ${words.calls} (log scale)`);

  return chart([title, scale], x, y, paths.map((path, at) => shape('path', { d: path.join(''), fill: shades[at], 'shape-rendering': 'crispEdges' })),
    (time, duration) => {
      const cell = cells.find(({ bin, row }) => bin === binAt([bin], time) && duration >= rowStart(row) && duration < rowStart(row + 1));
      return cell ? `${x.exact(time)}\n${rowText(cell.row)}: ${formats.count(cell.count)} ${words.calls}` : '';
    });
}

// A side is { title, rows, colour, dash }. Two are shown as shares, since their counts differ.
function histogramChart(sides, words) {
  const counted = sides.map((side) => new Map(pairsOf(side.rows)));
  const totals = counted.map((counts) => (sides.length > 1 ? [...counts.values()].reduce((a, b) => a + b, 0) / 100 : 1));
  const rows = counted.flatMap((counts) => [...counts.keys()]);
  const x = durationAxis(words, rowStart(lowest(rows)), rowStart(highest(rows) + 1), ACROSS);
  const y = evenAxis(sides.length > 1 ? `share of ${words.calls} (%)` : words.calls, 0,
    1.08 * highest(counted.map((counts, at) => highest([...counts.values()]) / totals[at])), formats.tick, { smallestStep: sides.length > 1 ? 0 : 1 });
  const barsOf = (side, at) => shape('path', {
    d: [...counted[at]].map(([row, count]) =>
      `M${xOf(x, rowStart(row))} ${PLOT.bottom}V${yOf(y, count / totals[at])}H${xOf(x, rowStart(row + 1))}V${PLOT.bottom}`).join(''),
    ...strokeOf(side),
    'stroke-width': 1,
    fill: `var(--series${side.colour})`,
    'fill-opacity': 0.45,
  });

  return chart(['Histogram', ...legendOf(sides)], x, y, sides.map(barsOf), (duration) => {
    const row = Math.floor(ROWS_IN_AN_OCTAVE * Math.log2(duration));
    return [rowText(row), ...sides.map((side, at) => `${side.title}: ${formats.count(counted[at].get(row) || 0)}`)].join('\n');
  });
}
