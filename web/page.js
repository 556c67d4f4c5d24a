// Builds the page from the JSON that it holds.
/* global html, formats, sortableTable, curveChart, heatChart, histogramChart, offerLines */
'use strict';

const data = JSON.parse(document.getElementById('data').textContent);
const isPair = data.runs.length > 1;
const SIDE_TITLES = ['before', 'after'];

const compared = data.tables.find((table) => table.kind === 'comparison')?.rows ?? [];

// By --time.
const WORDS = new Map([
  ['busy', { calls: 'calls', duration: 'busy time', note: "With --time busy: a future's time is that inside its polls." }],
  ['poll', { calls: 'polls', duration: 'time of a poll', note: 'With --time poll: each poll of a future counts as a call.' }],
]);
const WALL_WORDS = { calls: 'calls', duration: 'duration' };
const runWords = WORDS.get(data.runs.find((run) => run.timed)?.timed) ?? WALL_WORDS;

const field = (title, format, key) => [title, format, (row) => row[key]];
const nameColumn = (title) => field(title, 'text', 'name');
const functionColumn = [...nameColumn('Function'), (row) => html('span', { title: formats.text(row.name) }, formats.text(row.label ?? row.name))];

function binsOf(series, run) {
  const origin = isPair ? run.series.reduce((first, other) => Math.min(first, other.bins[0][0]), Infinity) : 0;
  return series.bins.map(([start, end, rate, p50, p90, p99, max, rows]) =>
    ({ start: start - origin, end: end - origin, rate, p50, p90, p99, max, rows }));
}

function chartsOf(name) {
  // Other spans keep their wall time. Saved text does not tell which they are.
  const futures = data.runs.flatMap((run) => run.series).filter((series) => typeof series.polls === 'number');
  const words = futures.length === 0 || futures.some((series) => series.name === name) ? runWords : WALL_WORDS;
  const sides = data.runs.flatMap((run, at) => run.series.filter((series) => series.name === name).map((series) =>
    ({ title: isPair ? SIDE_TITLES[at] : words.calls, colour: at, dash: at, rows: series.rows, bins: binsOf(series, run) })));
  const timed = sides.filter((side) => side.rows.length > 0);
  const throughput = curveChart('Throughput', sides.map((side) => ({ ...side, field: 'rate' })), isPair, words);
  const percentiles = timed.flatMap(({ title, bins, colour }) => (isPair ? ['p50', 'p99'] : ['p50', 'p90', 'p99', 'max']).map((key, at) =>
    ({ title: isPair ? `${key} ${title}` : key, bins, field: key, colour: isPair ? colour : at, dash: isPair ? 2 * at + colour : at })));

  if (timed.length === 0) return [throughput];
  return [throughput, curveChart('Latency', percentiles, isPair, words),
    ...timed.map((side) => heatChart(isPair ? `Heat map, ${side.title}` : 'Heat map', side.bins, timed, isPair, words)), histogramChart(timed, words)];
}

const listAt = (call, key) => (Array.isArray(call[key]) ? call[key] : []);

function splitOf(call) {
  const time = (title, key) => (typeof call[key] === 'number' ? [`${formats.ns(call[key])} ${title}`] : []);
  if (call.polls > 0) {
    return `${formats.ns(call.busy_ns)} busy in ${call.polls} poll${call.polls === 1 ? '' : 's'}, of which the longest took ${formats.ns(call.max_poll_ns)}`;
  }
  if (call.why_unsplit) return `unknown, since ${call.why_unsplit}`;
  return [...time('on CPU', 'on_cpu_ns'), ...time('off', 'off_cpu_ns'), ...time('of that waiting for a CPU', 'waiting_ns'),
    ...time('blocked', 'blocked_ns')].join(', ') || 'unknown';
}

const textOf = (lines) => lines.map((line) => `${formats.text(line)}\n`).join('');

// A click unfolds the frames of the runtime.
function stackOf(call) {
  const lines = listAt(call, 'stack').map((frame) => `  at ${frame}`);
  const parts = [textOf(lines.length > 0 ? ['stack at its end:'] : [])];
  let shown = 0;
  for (const [at, count] of call.folds) {
    const fold = html('button', { class: 'fold' }, `  (${count} frames of the runtime and libraries)`);
    fold.addEventListener('click', () => fold.replaceWith(textOf(lines.slice(at, at + count)).trimEnd()));
    parts.push(textOf(lines.slice(shown, at)), fold, '\n');
    shown = at + count;
  }
  return [...parts, textOf([...lines.slice(shown), ...call.is_stack_cut ? ['  (cut short)'] : []])];
}

function callOf(call) {
  // A future's places are those of its longest poll.
  const places = listAt(call, 'where').slice(0, 5).filter((share, at) => share && (at === 0 || share.ns >= (call.max_poll_ns || call.duration_ns) / 50));
  const lines = [
    `pid ${call.pid}, tid ${call.tid}${call.comm ? ` (${call.comm})` : ''}`,
    `arguments: ${listAt(call, 'args').map((value) => value ?? '?').join(', ') || 'none'}`,
    ...listAt(call, 'task').length > 0 ? [`task: ${call.task.join(' > ')}`] : [],
    call.type === 'stuck' ? `thread: ${call.state ?? 'gone'} ${call.wchan || ''}` : `time: ${splitOf(call)}`,
    ...listAt(call, 'inner').map((inner) => `inside: ${inner.span}, ${formats.ns(inner.sum_ns)} in ${inner.count} call${inner.count === 1 ? '' : 's'}`),
    ...places.flatMap((share) => [
      `where: ${formats.ns(share.ns)} ${share.state === 'waiting' ? 'waiting for a CPU' : share.state}${share.callee ? ` in ${share.callee}` : ''}`,
      ...[share.own_frames ?? []].flat().map((frame, at) => `  ${at ? 'by' : 'at'} ${frame}`)]),
  ];
  const length = call.type === 'stuck' ? `stuck for ${formats.ns(call.age_ns)}` : formats.ns(call.duration_ns);
  const name = `${call.is_poll ? 'a poll of ' : ''}${call.span}${typeof call.label === 'string' ? `[${call.label}]` : ''}`;
  return html('details', {},
    html('summary', {}, formats.text(`${length}: ${name}, ${new Date(call.time).toLocaleString('en-GB')}`)),
    html('pre', {}, textOf(lines), ...stackOf(call)));
}

function callParts(title, kind, { list, left_out: leftOut }) {
  const calls = list.map(callOf);
  if (calls.length === 0) return [];
  calls[0].open = calls.length === 1;
  return [html('h2', {}, title), html('div', { class: `scroller ${kind}` }, ...calls),
    html('p', { class: 'note' }, leftOut ? `${formats.count(leftOut)} more were ${kind}.` : '')];
}

function notesOf(run, at) {
  const suffix = isPair ? `, ${SIDE_TITLES[at]}` : '';
  const lossy = run.series.filter((series) => series.unmatched + series.abandoned + series.dropped > 0);
  return [
    ...lossy.length === 0 ? [] : [html('h2', {}, `Calls that were not timed${suffix}`),
      html('p', { class: 'note warning' }, 'Unmatched: an end with no start. Abandoned: no end can come. Dropped: lost to a limit.'),
      sortableTable([nameColumn('Span'), ...['in_flight', 'unmatched', 'abandoned', 'filtered', 'dropped']
        .filter((key) => lossy.some((series) => series[key] > 0)).map((key) => field(key.replace('_', ' '), 'count', key))], lossy)],
    ...callParts(`Slow calls${suffix}`, 'slow', run.slow),
    ...callParts(`Stuck calls${suffix}`, 'stuck', run.stuck),
  ];
}

// A comparison has its own way to find a figure, so those that it has are taken from it. Of several
// runs no others are shown, since they would be found in another way.
function figureColumns(run) {
  const after = new Map(compared.map((row) => [`${row.metric} ${row.name}`, row.after]));
  const figures = [['Rate', 'rate', 'rate', 'rate'], ['mean', 'ns', 'mean_ns', 'avg'], ...['p50', 'p90', 'p99', 'max'].map((key) => [key, 'ns', `${key}_ns`, key])];
  return figures.filter(([, , , metric]) => !isPair || run.run_count < 2 || compared.some((row) => row.metric === metric))
    .map(([title, format, key, metric]) => [title, format, (row) => after.get(`${metric} ${row.name}`) ?? row[key]]);
}

function latencyParts() {
  const heading = html('h2');
  const charts = html('div', { class: 'charts' });
  const latest = data.runs[data.runs.length - 1];
  const gone = data.runs[0].series.filter((series) => !latest.series.some((other) => other.name === series.name));
  // In a comparison, the largest change comes first.
  const ranks = new Map(compared.map((row, at) => [row.name, at]));
  const called = latest.series.filter((series) => series.count > 0).sort((a, b) => (ranks.get(a.name) ?? 0) - (ranks.get(b.name) ?? 0));
  const rows = [...called, ...latest.series.filter((series) => series.count === 0), ...gone.map(({ name }) => ({ name }))];
  const allocated = rows.some((row) => typeof row.allocations === 'number') ?
    [field('Allocations', 'count', 'allocations'), field('Bytes', 'count', 'allocated_bytes')] : [];
  const polled = rows.some((row) => typeof row.polls === 'number') ?
    [field('Busy', 'ns', 'busy_ns'), field('Polls', 'count', 'polls'), field('Max poll', 'ns', 'max_poll_ns'),
      field('Cancelled', 'count', 'cancelled')] : [];
  const table = sortableTable([nameColumn('Span'), field('Calls', 'count', 'count'),
    ...figureColumns(latest), ...polled, ...allocated], rows, ({ name }) => {
    heading.textContent = formats.text(name);
    charts.replaceChildren(...chartsOf(name));
  });
  const ofRuns = isPair && latest.run_count > 1 ?
    ` in ${latest.run_count} runs. Rates and percentiles are those of a typical run, as above; counts and charts are of all` : '';
  return [
    html('p', { class: 'note' }, `${isPair ? 'After: ' : ''}${formats.ns(latest.seconds * 1e9)} of tracing${ofRuns}. Click a span for its charts.`),
    table, heading, charts, ...data.runs.flatMap(notesOf)];
}

function barsOf(row, rows) {
  const most = row.is_total || row.unit === 'rate' || isPair ? Math.max(row.before, row.after) :
    rows.reduce((sofar, other) => (other.is_total ? sofar : Math.max(sofar, other.before, other.after)), 0);
  return html('div', { class: 'bars' },
    ...SIDE_TITLES.map((side) => html('div', { class: side, title: side, style: `width: ${100 * row[side] / (most || 1)}%` })));
}

const EVENT_TITLES = { copy: { Bytes: 'Bytes copied', Blocks: 'Copies' }, 'ad-hoc': { Bytes: 'Units', Blocks: 'Events' } };
const eventTitle = (facts, event) => EVENT_TITLES[facts.mode]?.[event] ?? event;

const columnsOf = {
  samples: () => [functionColumn, ...['self', 'total'].flatMap((key) =>
    [field(key, 'ns', `${key}_ns`), field(`${key} share`, 'share', `${key}_percent`)])],
  recording: () => [functionColumn, field('Calls', 'count', 'calls'),
    ...['total', 'self', 'mean', 'p50', 'p99', 'max'].map((key) => field(key, (row) => row.unit, `${key}_ns`))],
  profile: ({ facts }) => [nameColumn('Function'), field('File', 'text', 'file'),
    ...Object.keys(facts.totals).map((event) => [eventTitle(facts, event), 'count', (row) => row.events[event]])],
  comparison: ({ rows }) => [nameColumn('Name'), field('Metric', 'text', 'metric'),
    ...['before', 'after', 'difference'].map((key) => field(key, (row) => row.unit, key)), field('percent', 'percent', 'percent'),
    ['before (outline), after (solid)', 'count', (row) => row.after, (row) => barsOf(row, rows)],
    ['Note', 'text', (row) => (row.is_regression ? 'regression' : row.status.replace(/^(changed|same)$/, ''))]],
};

function tableParts(table) {
  const { facts } = table;
  const notes = [
    facts.totals && `In all: ${Object.entries(facts.totals).map(([event, count]) => `${formats.count(count)} ${eventTitle(facts, event)}`).join(', ')}.`,
    Number.isInteger(facts.samples) && `${formats.count(facts.samples)} samples of ${facts.is_wall ? 'wall' : 'CPU'} time at ${facts.hz} Hz; ${
      facts.lost_samples} lost, and ${facts.cut_stacks} with a stack that is cut short.`,
    facts.has_kernel_time === false && 'Time in the kernel is left out, since that takes privileges.',
    table.lines && 'Click a function, here or in the flame graph, for its lines.',
    table.row_count > table.rows.length && `The page holds ${formats.count(table.rows.length)} of ${formats.count(table.row_count)} rows.`,
  ];
  return [html('h2', {}, table.title), ...notes.filter(Boolean).map((note) => html('p', { class: 'note' }, note)),
    sortableTable(columnsOf[table.kind](table), table.rows, table.lines && offerLines(table), null)];
}

document.title = `rust_perf: ${data.title}`;
document.querySelector('h1').textContent = data.title;
if (runWords.note) document.querySelector('h1').after(html('p', { id: 'timed' }, runWords.note));
document.getElementById('cautions').append(...data.cautions.map((text) => html('p', { class: 'warning' }, formats.text(text))));
for (const table of data.tables) document.getElementById(table.kind === 'comparison' ? 'first' : 'last').append(...tableParts(table));
if (data.runs.length > 0) document.getElementById('first').append(...latencyParts());
document.getElementById('last').after(html('p', { class: 'note' }, `Made by rust_perf ${data.version}.`));
