// Draws the timeline: one column for each pixel, stacked by the largest holders.

const SECOND = 1e6;
const TIME_STEPS = [
  ...WHOLE_STEPS.filter((step) => step <= 10 * SECOND),
  ...[30, 60, 120, 300, 600, 1800].map((seconds) => seconds * SECOND),
  ...[1, 2, 3, 6, 12, 24, 48, 120, 240, 720, 2400].map((hours) => hours * 3600 * SECOND),
];

/** Marks the peak and each failure. */
function drawMarks(plot, memory) {
  const { ctx, bbox } = plot;
  const pixel = devicePixelRatio;
  const position = (when) => plot.valToPos(view.axis === "time" ? 1e6 * when.seconds : when.event, "x", true);
  const visible = (x) => x >= bbox.left - 1 && x <= bbox.left + bbox.width + 1;
  ctx.save();
  ctx.lineWidth = pixel;
  ctx.strokeStyle = ctx.fillStyle = colour("failure");
  for (const x of memory.failures.map((failure) => position(failure.when)).filter(visible)) {
    ctx.setLineDash([4 * pixel, 3 * pixel]);
    ctx.stroke(new Path2D(`M${x} ${bbox.top} v${bbox.height}`));
    ctx.fill(new Path2D(`M${x} ${bbox.top} l${-5 * pixel} ${-8 * pixel} h${10 * pixel} z`));
  }
  const [x, y] = [position(memory.peak), plot.valToPos(memory.peak_live_bytes, "y", true)];
  if (memory.peak_live_bytes > 0 && visible(x)) {
    ctx.fillStyle = colour("ink");
    ctx.beginPath();
    ctx.arc(x, y, 4 * pixel, 0, 2 * Math.PI);
    ctx.fill();
    const onRight = x > bbox.left + bbox.width / 2;
    ctx.font = `600 ${CHART_FONT.replace("12", 12 * pixel)}`;
    ctx.textAlign = onRight ? "right" : "left";
    ctx.textBaseline = "bottom";
    const label = [`peak ${bytes(memory.peak_live_bytes)}`, x + (onRight ? -8 : 8) * pixel, y - 6 * pixel];
    // An outline in the card's colour keeps the label clear of the lines behind it.
    ctx.setLineDash([]);
    Object.assign(ctx, { strokeStyle: colour("card"), lineWidth: 4 * pixel, lineJoin: "round" });
    ctx.strokeText(...label);
    ctx.fillText(...label);
  }
  ctx.restore();
}

class Timeline {
  constructor(host, memory, story) {
    Object.assign(this, { story, columns: [], layers: [], range: [0, 1], top: 1 });
    this.tip = element("div.tooltip");
    this.marker = element("div.marker");
    const tick = (x) => (view.axis === "time" ? duration(x, (this.range[1] - this.range[0]) / 100) : count(x));
    const options = {
      height: 290,
      padding: [14, 28, 0, 0],
      scales: { x: { time: false, range: () => this.range }, y: { range: () => [0, this.top] } },
      axes: [
        axis(tick, {
          incrs: () => (view.axis === "time" ? TIME_STEPS : WHOLE_STEPS),
          space: () => Math.max(80, 8 * tick(this.range[1] - 1).length),
          size: 30,
          grid: { show: false },
        }),
        axis((y) => bytes(y, 4), { incrs: BYTE_STEPS, space: 36, size: 70 }),
      ],
      // uPlot draws the axes. The columns are drawn here.
      series: [{}, { paths: () => null, points: { show: false } }],
      cursor: { show: false },
      hooks: { draw: [() => this.paint(), (plot) => drawMarks(plot, memory)] },
    };
    this.plot = chart(
      host,
      options,
      [
        [0, 1],
        [0, 1],
      ],
      () => this.update(),
    );
    this.plot.over.append(this.marker);
  }

  /** Follows the view. */
  update() {
    if (this.facet !== view.facet) [this.facet, this.layers] = [view.facet, this.story.layers(view.facet)];
    this.range = this.story.window(view.zoom, view.axis);
    this.columns = this.story.columns(view.axis, ...this.range, Math.max(50, Math.round(this.plot.width) - 98));
    this.top = 1.12 * Math.max(1, ...this.columns.map((column) => Math.max(column.mostLive, column.mostHeld)));
    this.plot.setData([this.range, [0, this.top]]);
    this.mark(view.picked);
  }

  /** A share is how far across the plot something is, from 0 to 1. */
  shareOf = (place) => (this.story.positionOf(place, view.axis) - this.range[0]) / (this.range[1] - this.range[0]);
  columnAt = (share) => this.columns[clamp(Math.floor(share * this.columns.length), 0, this.columns.length - 1)];

  /** With the state that is drawn there. */
  placeAt(share) {
    const [from, to] = this.range;
    return { axis: view.axis, x: Math.floor(from + clamp(share, 0, 1) * (to - from)), step: this.columnAt(share).step };
  }

  mark(places) {
    const shares = places.map(this.shareOf);
    const [left, right] = [Math.min(...shares), Math.max(...shares)];
    this.marker.hidden = !places.length || right < 0 || left > 1 || (left <= 0 && right >= 1);
    this.marker.style.left = `${100 * Math.max(0, left)}%`;
    this.marker.style.right = `${100 * Math.max(0, 1 - right)}%`;
  }

  /** Shows the levels at a place, or with null hides them. */
  describe(place) {
    if (!place) return showTooltip(this.plot, this.tip, 0, null);
    const share = clamp(this.shareOf(place), 0, 1);
    const [live, held, { mostLive }] = [
      this.story.liveAt(place.step),
      this.story.held[place.step],
      this.columnAt(share),
    ];
    const layer = ({ label, bytes: levels }, index) =>
      levels[place.step] > 0 && swatch(`layer-${index}`, `${bytes(levels[place.step])} ${label}`);
    showTooltip(this.plot, this.tip, share * this.plot.over.clientWidth, [
      element("b", placeName(this.story, place)),
      element("span", `live ${bytes(live, 4)}`),
      mostLive > live && swatch("brief", `briefly ${bytes(mostLive, 4)}`),
      held != null && swatch("held", `held ${bytes(held, 4)}`),
      ...this.layers.map(layer).reverse(),
    ]);
  }

  paint() {
    const { plot, columns, layers, story } = this;
    const { ctx, bbox } = plot;
    const edge = (index) => Math.round(bbox.left + (index * bbox.width) / columns.length);
    const heightOf = (level) => Math.round(((level ?? 0) / this.top) * bbox.height);
    const bottom = Math.round(bbox.top + bbox.height);
    // Whole-pixel rectangles are drawn many times faster than a jagged path.
    const area = (name, level, lift = 0) => {
      ctx.fillStyle = colour(name);
      columns.forEach((column, index) => {
        const height = level(column) ? heightOf(level(column)) + lift : 0;
        ctx.fillRect(edge(index), bottom - height, edge(index + 1) - edge(index), height);
      });
    };
    ctx.save();
    // Each area covers the foot of the one before.
    area("held", (column) => column.mostHeld, Math.round(1.5 * devicePixelRatio));
    area("held-fill", (column) => column.mostHeld);
    area("brief", (column) => column.mostLive);
    area("others", (column) => story.liveAt(column.step));
    for (let top = layers.length; top > 0; top--) {
      const stacked = layers.slice(0, top);
      area(`layer-${top - 1}`, ({ step }) => stacked.reduce((sum, layer) => sum + (layer.bytes[step] ?? 0), 0));
    }
    // Held bytes lie below live ones where blocks have spilled.
    ctx.fillStyle = colour("held");
    columns.forEach(({ mostHeld, mostLive }, index) => {
      if (mostHeld == null || mostHeld >= mostLive) return;
      ctx.fillRect(edge(index), bottom - heightOf(mostHeld) - 1, edge(index + 1) - edge(index), 2 * devicePixelRatio);
    });
    ctx.restore();
  }
}

/** A place in words, exact enough to tell it from its neighbours in the present zoom. */
function placeName(story, place) {
  const [from, to] = story.window(view.zoom, view.axis);
  const x = story.positionOf(place, view.axis);
  return view.axis === "time" ? duration(x, (to - from) / 1000) : `event ${count(x)}`;
}
