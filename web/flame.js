// Zoom and search for each flame graph in the document.
'use strict';

for (const graph of document.querySelectorAll('svg.flames')) {
  const SLACK = 0.00002;
  const NARROWEST_LABEL_PIXELS = 20;
  const details = graph.querySelector('.details');
  const search = graph.querySelector('input');
  const frames = new Map();

  for (const element of graph.querySelectorAll('.frame')) {
    const [name, figures] = element.firstChild.textContent.split('\n');
    frames.set(element, {
      element,
      name,
      figures,
      start: parseFloat(element.getAttribute('x')),
      width: parseFloat(element.getAttribute('width')),
      y: Number(element.getAttribute('y')),
    });
  }

  const root = frames.values().next().value;
  let focus = root;

  const heightOf = (frame) => Math.abs(frame.y - root.y);
  const holds = (outer, inner) => heightOf(outer) <= heightOf(inner) && inner.start >= outer.start - SLACK &&
    inner.start + inner.width <= outer.start + outer.width + SLACK;

  const draw = () => {
    const pixels = graph.getBoundingClientRect().width;
    for (const frame of frames.values()) {
      const { element } = frame;
      const isInside = holds(focus, frame);
      const width = isInside && focus.width ? 100 * frame.width / focus.width : 100;
      element.style.display = isInside || holds(frame, focus) ? '' : 'none';
      element.classList.toggle('outside', !isInside);
      element.setAttribute('x', `${width < 100 ? 100 * (frame.start - focus.start) / focus.width : 0}%`);
      element.setAttribute('width', `${width}%`);
      element.lastChild.textContent = width * pixels / 100 < NARROWEST_LABEL_PIXELS ? '' : element.dataset.label ?? frame.name;
    }
  };

  // A graph that leaves narrow frames out has an index with them.
  const index = graph.querySelector('.index');
  let searched;
  const readIndex = () => {
    const names = new Map();
    return [...index.textContent.matchAll(/^(\d+) (\d+) (\d+) ([^\n]*)/gm)].map(([, depth, cost, number, name]) => {
      if (!names.has(number)) names.set(number, name);
      return { depth: Number(depth), name: names.get(number), width: 100 * cost / index.dataset.whole };
    });
  };

  const allFrames = () => {
    searched = searched || (index ? readIndex() : [...frames.values()].slice(1).map((frame) => ({ ...frame, depth: heightOf(frame) })));
    return searched;
  };

  const isInName = (text) => allFrames().some(({ name }) => name.toLowerCase().includes(text.toLowerCase()));

  // As regular expressions, names such as [blocked] and operator|| would match nearly all others.
  const matcherOf = (text) => {
    const lower = text.toLowerCase();
    const contains = (name) => text !== '' && name.toLowerCase().includes(lower);
    if (/^$|^\[[^\]]*\]$|^\||\|\||[^\\]\|$/.test(text) || isInName(text)) return contains;
    const escapeMark = (mark) => (/^.[a-z_ ]{6,}.$/i.test(mark) || isInName(mark) ? mark.replace(/\W/g, '\\$&') : mark);
    try {
      const pattern = new RegExp(text.replace(/(?<!\\)\[[^\]]*\]/g, escapeMark), 'i');
      return (name) => pattern.test(name);
    } catch (unfinished) {
      return contains;
    }
  };

  const matchedShare = (matches) => {
    let share = 0;
    let foundAt = Infinity;
    for (const { depth, name, width } of allFrames()) {
      if (depth > foundAt) continue;
      foundAt = matches(name) ? depth : Infinity;
      share += foundAt === depth ? width : 0;
    }
    return share > 0 && share < 0.1 ? share.toPrecision(1) : share.toFixed(1);
  };

  const mark = () => {
    const matches = matcherOf(search.value);
    for (const frame of frames.values()) frame.element.classList.toggle('found', frame !== root && matches(frame.name));
    graph.querySelector('.matched').textContent = search.value &&
      `Matched: ${matchedShare(matches)}%${index?.classList.contains('partial') ? ' or more' : ''}`;
  };

  const frameAt = (event) => frames.get(event.target.closest('.frame'));

  graph.addEventListener('click', (event) => {
    focus = frameAt(event) || focus;
    draw();
  });
  graph.addEventListener('mouseover', (event) => {
    const frame = frameAt(event);
    if (frame) details.textContent = `${frame.figures}: ${frame.name}`;
  });
  window.addEventListener('keydown', (event) => {
    if (event.key === '/' && document.activeElement?.localName !== 'input') {
      event.preventDefault();
      search.focus();
    }
    if (event.key !== 'Escape') return;
    focus = root;
    draw();
  });
  window.addEventListener('resize', draw);
  search.addEventListener('input', mark);
  draw();
}
