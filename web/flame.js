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

  const holds = (outer, inner) => outer.y >= inner.y && inner.start >= outer.start - SLACK &&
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
      element.lastChild.textContent = width * pixels / 100 < NARROWEST_LABEL_PIXELS ? '' : frame.name;
    }
  };

  const matcherOf = (text) => {
    try {
      const pattern = new RegExp(text);
      return (name) => text !== '' && (name.includes(text) || pattern.test(name));
    } catch (unfinished) {
      return (name) => name.includes(text);
    }
  };

  const mark = () => {
    const matches = matcherOf(search.value);
    let share = 0;
    let outermost = null;
    for (const frame of frames.values()) {
      const isFound = frame !== root && matches(frame.name);
      frame.element.classList.toggle('found', isFound);
      if (isFound && !(outermost && holds(outermost, frame))) {
        outermost = frame;
        share += frame.width;
      }
    }
    graph.querySelector('.matched').textContent = search.value ? `Matched: ${share.toFixed(1)}%` : '';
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
    if (event.key === '/' && document.activeElement.tagName.toLowerCase() !== 'input') {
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
  // A deep graph is read from its root.
  if (graph === document.documentElement) window.scrollTo(0, root.y);
}
