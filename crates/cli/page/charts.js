// What the charts share, and the size distribution.

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const CHART_FONT = "12px Inter, system-ui, sans-serif";
const BYTE_STEPS = Array.from({ length: 65 }, (_, power) => 2 ** power);
const POWER_STEPS = [1, 2, 3, 4, 5, 10, 20, 40];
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

/** Draws into `host`, and follows its width and the system's theme until it leaves the page. */
function chart(host, options, data, onResize = () => {}) {
  const plot = new uPlot({ width: host.clientWidth || 600, legend: { show: false }, ...options }, data, host);
  const theme = matchMedia("(prefers-color-scheme: dark)");
  const repaint = () => plot.redraw(true, true);
  theme.addEventListener("change", repaint);
  const observer = new ResizeObserver(() => {
    if (plot.root.isConnected) {
      plot.setSize({ width: host.clientWidth, height: options.height });
      return onResize();
    }
    theme.removeEventListener("change", repaint);
    observer.disconnect();
    plot.destroy();
  });
  observer.observe(host);
  return plot;
}

/** Shows `tip` beside a point that lies `left` pixels into the plot, and within the chart. */
function showTooltip(plot, tip, left, content) {
  tip.hidden = !content;
  if (!content) return;
  if (!tip.isConnected) plot.over.append(tip);
  tip.replaceChildren(...content.filter(Boolean));
  const fits = left + tip.offsetWidth + 16 < plot.over.clientWidth;
  tip.style.left = `${fits ? left + 12 : Math.max(-plot.over.offsetLeft, left - tip.offsetWidth - 12)}px`;
}

/** One bar for each power of two. */
function sizeChart(sizes, pick, format, incrs) {
  const host = element("div.chart");
  const [first, last] = [sizes[0].size_class, sizes.at(-1).size_class];
  const classes = Array.from({ length: last - first + 1 }, (_, index) => first + index);
  const values = classes.map((wanted) => sizes.filter((size) => size.size_class === wanted).map(pick)[0] ?? 0);
  const tip = element("div.tooltip");
  const describe = (index) => index != null && [element("b", sizeRange(classes[index])), format(values[index])];
  const words = sizes.map((size) => `${sizeRange(size.size_class)}: ${format(pick(size))}`);
  Object.assign(host, { role: "img", ariaLabel: words.join("; ") });
  const bars = { fill: () => colour("live"), width: 0, paths: uPlot.paths.bars({ size: [0.8, 48], radius: 0.1 }) };
  const options = {
    height: 170,
    padding: [8, 16, 0, 0],
    scales: { x: { time: false, range: [first - 0.6, last + 0.6] }, y: { range: (_, __, max) => [0, max || 1] } },
    axes: [
      axis((power) => `≤ ${bytes(2 ** power)}`, { incrs: POWER_STEPS, space: 70, size: 30, grid: { show: false } }),
      axis((value) => format(value), { incrs, space: 28, size: 76 }),
    ],
    series: [{}, { ...bars, points: { show: false } }],
    cursor: { x: false, y: false, points: { show: false }, drag: { x: false } },
    hooks: { setCursor: [(plot) => showTooltip(plot, tip, plot.cursor.left, describe(plot.cursor.idx))] },
  };
  chart(host, options, [classes, values]);
  return host;
}
