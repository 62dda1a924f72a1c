// The timeline and the size distribution.

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const CHART_FONT = "12px Inter, system-ui, sans-serif";
const BYTE_STEPS = Array.from({ length: 65 }, (_, power) => 2 ** power);
const WHOLE_STEPS = Array.from({ length: 48 }, (_, step) => [1, 2, 5][step % 3] * 10 ** Math.floor(step / 3));

function axis(format, more = {}) {
  return {
    font: CHART_FONT,
    stroke: () => colour("quiet"),
    grid: { stroke: () => colour("rule"), width: 1 },
    ticks: { show: false },
    gap: 8,
    values: (_, ticks) => ticks.map(format),
    ...more,
  };
}

/** Draws into `host` once that has a width, and follows it until it leaves the page. */
function chart(host, options, data) {
  const plot = new uPlot({ width: 600, legend: { show: false }, ...options }, data, host);
  const observer = new ResizeObserver(() => {
    if (plot.root.isConnected) return plot.setSize({ width: host.clientWidth, height: options.height });
    observer.disconnect();
    plot.destroy();
  });
  observer.observe(host);
  return plot;
}

/** A cursor hook that shows `describe(index)` beside the pointer. */
function tooltip(describe) {
  const tip = element("div.tooltip");
  return (plot) => {
    const { idx, left } = plot.cursor;
    tip.hidden = idx == null;
    if (tip.hidden) return;
    plot.over.append(tip);
    tip.replaceChildren(...describe(idx));
    const fits = left + tip.offsetWidth + 16 < plot.over.clientWidth;
    tip.style.left = `${fits ? left + 12 : left - tip.offsetWidth - 12}px`;
  };
}

/** Marks the peak and each failure. */
function drawMarks(plot, memory, along) {
  const { ctx, bbox } = plot;
  const pixel = devicePixelRatio;
  const position = (sample) => plot.valToPos(sample[along], "x", true);
  const visible = (x) => x >= bbox.left - 1 && x <= bbox.left + bbox.width + 1;
  ctx.save();
  ctx.lineWidth = pixel;
  ctx.strokeStyle = ctx.fillStyle = colour("failure");
  for (const x of memory.failures.map((failure) => position(failure.state)).filter(visible)) {
    ctx.setLineDash([4 * pixel, 3 * pixel]);
    ctx.stroke(new Path2D(`M${x} ${bbox.top} v${bbox.height}`));
    ctx.fill(new Path2D(`M${x} ${bbox.top} l${-5 * pixel} ${-8 * pixel} h${10 * pixel} z`));
  }
  const [x, y] = [position(memory.peak), plot.valToPos(memory.peak.live, "y", true)];
  if (memory.peak.live > 0 && visible(x)) {
    ctx.fillStyle = colour("ink");
    ctx.beginPath();
    ctx.arc(x, y, 4 * pixel, 0, 2 * Math.PI);
    ctx.fill();
    const onRight = x > bbox.left + bbox.width / 2;
    ctx.font = `600 ${CHART_FONT.replace("12", 12 * pixel)}`;
    ctx.textAlign = onRight ? "right" : "left";
    ctx.textBaseline = "bottom";
    const label = [`peak ${bytes(memory.peak.live)}`, x + (onRight ? -8 : 8) * pixel, y - 6 * pixel];
    // An outline in the card's colour keeps the label clear of the lines behind it.
    ctx.setLineDash([]);
    Object.assign(ctx, { strokeStyle: colour("card"), lineWidth: 4 * pixel, lineJoin: "round" });
    ctx.strokeText(...label);
    ctx.fillText(...label);
  }
  ctx.restore();
}

function zoomOnWheel(plot, end) {
  const zoom = (event) => {
    // A plain wheel keeps scrolling the page. A pinch arrives as a wheel with Ctrl.
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { min, max } = plot.scales.x;
    const centre = plot.posToVal(event.offsetX, "x");
    const factor = Math.max(event.deltaY < 0 ? 0.8 : 1.25, 2 / (max - min));
    const [from, to] = [centre - (centre - min) * factor, centre + (max - centre) * factor];
    plot.setScale("x", { min: Math.max(0, from), max: Math.min(end, to) });
  };
  plot.over.addEventListener("wheel", zoom, { passive: false });
}

/** `along` is "time" or "event". `onZoom` hears whether only a part is shown. Returns a way to show it all again. */
function timelineChart(host, memory, along, end, onZoom) {
  // All budgets span the whole trace: from nothing, to their last level.
  const { timeline } = memory;
  const padded = (values, last = values.at(-1)) => [0, ...values, last];
  const [xs, live, held] = [padded(timeline[along], end), padded(timeline.live), padded(timeline.held)];
  const hasHeld = memory.peak_held != null;
  const place = (x, digits) => (along === "time" ? duration(x, digits) : count(x));
  const area = (name, show) => ({
    show,
    stroke: () => colour(name),
    fill: () => colour(`${name}-fill`),
    width: 1.25,
    points: { show: false },
    paths: uPlot.paths.stepped({ align: 1 }),
  });
  const describe = (index) => [
    element("b", along === "time" ? place(xs[index], 7) : `event ${place(xs[index])}`),
    element("span.key.live", `live ${bytes(live[index], 4)}`),
    ...(held[index] == null || !hasHeld ? [] : [element("span.key.held", `held ${bytes(held[index], 4)}`)]),
  ];
  const options = {
    height: 290,
    padding: [14, 24, 0, 0],
    scales: { x: { time: false }, y: { range: (_, __, max) => [0, 1.12 * (max || 1)] } },
    axes: [
      axis((x) => place(x, 9), { incrs: WHOLE_STEPS, space: 100, size: 30, grid: { show: false } }),
      axis((y) => bytes(y, 4), { incrs: BYTE_STEPS, space: 36, size: 70 }),
    ],
    series: [{}, area("held", hasHeld), area("live", true)],
    cursor: { y: false },
    hooks: {
      draw: [(plot) => drawMarks(plot, memory, along)],
      setCursor: [tooltip(describe)],
      setScale: [({ scales: { x } }) => onZoom(x.min > 0 || x.max < end)],
    },
  };
  const plot = chart(host, options, [xs, held, live]);
  zoomOnWheel(plot, end);
  return () => plot.setScale("x", { min: 0, max: end });
}

/** One bar for each power of two. */
function sizeChart(sizes, pick, format, incrs) {
  const host = element("div.chart");
  const [first, last] = [sizes[0].size_class, sizes.at(-1).size_class];
  const classes = Array.from({ length: last - first + 1 }, (_, index) => first + index);
  const values = classes.map((wanted) => sizes.filter((size) => size.size_class === wanted).map(pick)[0] ?? 0);
  const bars = { fill: () => colour("live"), width: 0, paths: uPlot.paths.bars({ size: [0.8, 48], radius: 0.1 }) };
  const options = {
    height: 170,
    padding: [8, 16, 0, 0],
    scales: { x: { time: false, range: [first - 0.6, last + 0.6] }, y: { range: (_, __, max) => [0, max || 1] } },
    axes: [
      axis((power) => `≤ ${bytes(2 ** power)}`, { incrs: WHOLE_STEPS, space: 70, size: 30, grid: { show: false } }),
      axis((value) => format(value), { incrs, space: 28, size: 76 }),
    ],
    series: [{}, { ...bars, points: { show: false } }],
    cursor: { x: false, y: false, points: { show: false }, drag: { x: false } },
    hooks: { setCursor: [tooltip((index) => [element("b", sizeRange(classes[index])), format(values[index])])] },
  };
  chart(host, options, [classes, values]);
  return host;
}
