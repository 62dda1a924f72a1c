// Works the timeline by mouse, touch and keyboard, and puts it into words.

/** A pointer that moves less than this many pixels has picked a moment and not a range. */
const LEAST_DRAG = 6;
const KEY_STRIDE = 0.01;
const TEXT_ROWS = 12;
const KEYS =
  "Left and Right move the moment, and with Shift select a range. Page Up and Page Down move further, Home and End " +
  "go to the ends, and P to the peak. Enter zooms to the range, + and − zoom in and out, and Escape shows it all.";

class Controls {
  /** `onChange` hears of each change to the view. */
  constructor(timeline, onChange) {
    Object.assign(this, { timeline, story: timeline.story, onChange });
    const { over } = timeline.plot;
    Object.assign(over, { tabIndex: 0, role: "slider", ariaLabel: "Moment in the timeline" });
    over.setAttribute("aria-describedby", "keys");
    over.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    over.onkeydown = (event) => this.onKey(event);
    over.onblur = () => timeline.describe(null);
    this.followPointer(over);
  }

  /** Where the keyboard is: the moment, or the range's moving end. */
  get cursor() {
    return view.picked.at(-1) ?? this.story.placeOf(this.story.peakStep, view.axis);
  }

  change(changes) {
    Object.assign(view, changes);
    this.timeline.update();
    const { cursor, story } = this;
    const live = `${placeName(story, cursor)}: ${bytes(story.liveAt(cursor.step))} live`;
    Object.assign(this.timeline.plot.over, {
      ariaValueMin: 0,
      ariaValueMax: story.end[view.axis],
      ariaValueNow: story.positionOf(cursor, view.axis),
      ariaValueText: view.picked.length === 2 ? `From ${placeName(story, view.picked[0])} to ${live}` : live,
    });
    this.onChange();
  }

  /** Zooms out if the zoom hides them. */
  show(...steps) {
    const picked = steps.map((step) => this.story.placeOf(step, view.axis));
    const isInSight = picked.map(this.timeline.shareOf).every((share) => share >= 0 && share <= 1);
    this.change({ picked, zoom: isInSight ? view.zoom : null });
  }

  zoomTo(from, to) {
    const [end, width] = [this.story.end[view.axis], Math.max(2, Math.round(to - from))];
    const start = clamp(Math.round(from), 0, end - width);
    this.change({ zoom: width < end ? { axis: view.axis, from: start, to: start + width } : null });
  }

  zoomBy(factor, share = clamp(this.timeline.shareOf(this.cursor), 0, 1)) {
    const [from, to] = this.timeline.range;
    const width = Math.ceil((to - from) * factor);
    const start = from + share * (to - from - width);
    this.zoomTo(start, start + width);
  }

  zoomToRange() {
    const ends = view.picked.map((place) => this.story.positionOf(place, view.axis));
    if (ends.length === 2) this.zoomTo(Math.min(...ends), Math.max(...ends));
  }

  shareAt({ clientX }) {
    const { left, width } = this.timeline.plot.over.getBoundingClientRect();
    return (clientX - left) / width;
  }

  followPointer(over) {
    let start = null;
    const placeAt = (event) => this.timeline.placeAt(this.shareAt(event));
    const places = (event) =>
      (Math.abs(event.clientX - start.clientX) < LEAST_DRAG ? [start] : [start, event]).map(placeAt);
    over.onpointerdown = (event) => {
      if (event.button !== 0 || !event.isPrimary) return;
      start = event;
      over.setPointerCapture(event.pointerId);
    };
    over.onpointermove = (event) => {
      this.timeline.describe(placeAt(event));
      if (start) this.timeline.mark(places(event));
    };
    over.onpointerup = (event) => {
      if (!start) return;
      view.picked = places(event);
      start = null;
      if (view.picked.length === 2) this.zoomToRange();
      else this.change({});
      this.timeline.describe(view.picked.length === 1 ? this.cursor : null);
    };
    // The browser has taken the touch for scrolling.
    over.onpointercancel = () => {
      start = null;
      this.timeline.mark(view.picked);
      this.timeline.describe(null);
    };
    over.onpointerleave = (event) => event.pointerType === "mouse" && this.timeline.describe(null);
    over.ondblclick = () => this.change({ zoom: null });
  }

  onWheel(event) {
    // A plain wheel keeps scrolling the page. A pinch arrives as a wheel with Ctrl.
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    this.zoomBy(event.deltaY < 0 ? 0.8 : 1.25, this.shareAt(event));
  }

  onKey(event) {
    const { story, cursor } = this;
    const [from, to] = this.timeline.range;
    const goTo = (place) => {
      view.picked = event.shiftKey ? [view.picked[0] ?? cursor, place] : [place];
      const beyond = place.x - clamp(place.x, from, to);
      this.zoomTo(from + beyond, to + beyond);
    };
    const move = (strides) => {
      const x = story.positionOf(cursor, view.axis) + strides * Math.ceil(KEY_STRIDE * (to - from));
      goTo(story.placeAt(clamp(x, 0, story.end[view.axis]), view.axis));
    };
    const action = {
      ArrowLeft: () => move(-1),
      ArrowRight: () => move(1),
      PageDown: () => move(-10),
      PageUp: () => move(10),
      Home: () => goTo(story.placeOf(-1, view.axis)),
      End: () => goTo(story.placeOf(story.lastStep, view.axis)),
      p: () => this.show(story.peakStep),
      Enter: () => this.zoomToRange(),
      "+": () => this.zoomBy(0.5),
      "=": () => this.zoomBy(0.5),
      "-": () => this.zoomBy(2),
      Escape: () => this.change({ zoom: null, picked: [] }),
    }[event.key === "P" ? "p" : event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
    this.timeline.describe(this.cursor);
  }
}

/** What the timeline shows now, as a table. */
function timelineTable({ story, range: [from, to], layers }) {
  const rows = story.columns(view.axis, from, to, TEXT_ROWS).map(({ step, mostLive, mostHeld }, index) => {
    const x = Math.round(from + (index * (to - from)) / TEXT_ROWS);
    const [largest] = layers.filter((layer) => layer.bytes[step] > 0).sort((a, b) => b.bytes[step] - a.bytes[step]);
    return [
      placeName(story, { axis: view.axis, x }),
      largest ? `${largest.label}: ${bytes(largest.bytes[step])}` : "",
      bytes(story.liveAt(step)),
      bytes(mostLive),
      mostHeld == null ? "–" : bytes(mostHeld),
    ];
  });
  return table(["From", "Largest layer", "#Live for longest", "#Most live", "#Most held"], rows, TEXT_ROWS);
}

function legend(memory, { layers }) {
  return [
    layers.map((layer, index) => swatch(`layer-${index}`, layer.label)),
    swatch("others", "Other live bytes"),
    swatch("brief", "Brief highs"),
    memory.peak_held_bytes != null && swatch("held", "Held from the driver"),
    memory.failure_count > 0 && swatch("failure", "Failure"),
  ];
}

/** Returns the section and its controls. `onChange` hears of each change to the view. */
function timelineSection(memory, story, onChange) {
  const [host, key, words] = [element("div.chart"), element("div"), element("div")];
  const timeline = new Timeline(host, memory, story);
  const zoomOut = button("Zoom out", () => controls.zoomBy(2));
  const reset = button("Reset zoom", () => controls.change({ zoom: null }));
  const controls = new Controls(timeline, () => {
    zoomOut.disabled = reset.disabled = !view.zoom;
    key.replaceChildren(element("div.legend", legend(memory, timeline)));
    words.replaceChildren(...timelineTable(timeline));
    onChange();
  });
  const facets = story.facets.map((facet) => [facet, FACETS[facet]]);
  const axes = [
    ["time", "Time"],
    ["event", "Events"],
  ];
  const tools = element(
    "div.tools",
    button("Peak", () => controls.show(story.peakStep)),
    button("End", () => controls.show(story.lastStep)),
    button("Zoom in", () => controls.zoomBy(0.5)),
    zoomOut,
    reset,
    facets.length > 1 && switcher("Stack by", facets, view.facet, (facet) => controls.change({ facet })),
    story.isTimed && switcher("Axis", axes, view.axis, (axis) => controls.change({ axis })),
  );
  const thinning = story.events_per_bucket;
  const note = [
    "Click to see what was live then. Drag to zoom in and see what grew.",
    thinning > 1 && `Of every ${count(thinning)} events, the extremes and the longest state are kept.`,
  ];
  const keys = Object.assign(element("p", KEYS), { id: "keys" });
  const alternative = element("details", element("summary", "Keys, and the timeline as a table"), keys, words);
  const node = section("timeline", "Timeline", note.filter(Boolean).join(" "), tools, host, key, alternative);
  return [node, controls];
}
