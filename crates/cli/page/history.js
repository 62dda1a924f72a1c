// A budget's states over time. A step is the state after one row; step -1 is the emptiness before the first.

const STACKED_HOLDERS = 6;
const FACETS = { site: "Call site", name: "Name", scope: "Scope", size: "Size" };

/** The last index whose value is at most `x`, or -1. */
function lastAtMost(values, x) {
  let [low, high] = [-1, values.length];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (values[middle] <= x) low = middle;
    else high = middle;
  }
  return low;
}

/** A scope, after each of those that it lies in. */
const withParents = (scope) => [...scope.matchAll(/(?!^)\/|$/g)].map((end) => scope.slice(0, end.index));

/** Steps, each with how its keys changed since the one before. */
class Track {
  constructor(columns, readKey) {
    Object.assign(this, columns, { keys: columns.keys.map(readKey) });
  }

  /** The step for an event. If that was dropped, it is the neighbour with the most similar live bytes. */
  stepLike(event, live) {
    const before = lastAtMost(this.event, event);
    if (before < 0 || this.event[before] === event) return before;
    const neighbours = [0, 1, -1, 2, -2, 3].map((offset) => before + offset).filter((step) => step in this.event);
    return neighbours.sort((a, b) => Math.abs(this.live[a] - live) - Math.abs(this.live[b] - live))[0];
  }

  eachChange(step, visit) {
    const changes = this.changes[step];
    for (let at = 0; at < changes.length; at += 3) visit(changes[at], changes[at + 1], changes[at + 2]);
  }

  /** The keys that differ between two steps, each with the bytes and blocks that it gained. */
  gains(from, to) {
    const gains = this.keys.map((key) => ({ ...key, bytes: 0, blocks: 0 }));
    const sign = from <= to ? 1 : -1;
    for (let step = Math.min(from, to) + 1; step <= Math.max(from, to); step++) {
      this.eachChange(step, (key, blocks, bytes) => {
        gains[key].blocks += sign * blocks;
        gains[key].bytes += sign * bytes;
      });
    }
    return gains.filter((gain) => gain.bytes || gain.blocks);
  }
}

class Story extends Track {
  constructor(memory, trace) {
    super(memory.timeline, ([facet, title]) => ({ facet, title }));
    this.stacks = new Track(memory.stack_timeline, (stack) => ({ stack }));
    this.isTimed = trace.duration > 0;
    this.end = { time: trace.duration, event: trace.events + 1 };
    this.lastStep = this.event.length - 1;
    this.peakStep = lastAtMost(this.event, memory.peak.event);
    this.facets = Object.keys(FACETS).filter((facet) => this.keys.some((key) => key.facet === facet));
  }

  liveAt = (step) => this.live[step] ?? 0;
  startOf = (step, axis) => this[axis][step] ?? 0;
  placeOf = (step, axis) => ({ axis, x: this.startOf(step, axis), step });
  positionOf = (place, axis) => (place.axis === axis ? place.x : this.startOf(place.step, axis));

  /** Where a step's own state ends. Its stand-in is shown from there to the next step. */
  endOf(step, axis) {
    if (!(this.stand_in[step] >= 0)) return this[axis][step + 1] ?? this.end[axis];
    return this[axis][step] + (axis === "time" ? this.lasted[step] : 1);
  }

  placeAt(x, axis) {
    const step = lastAtMost(this[axis], x);
    return { axis, x, step: x >= this.endOf(step, axis) && this.stand_in[step] >= 0 ? this.stand_in[step] : step };
  }

  /** A zoom as `[from, to]` on this axis, or all of the trace. */
  window(zoom, axis) {
    const whole = [0, this.end[axis]];
    if (!zoom || zoom.from >= this.end[zoom.axis]) return whole;
    const [first, last] = [zoom.from, zoom.to].map((x) => lastAtMost(this[zoom.axis], x));
    const [from, to] = zoom.axis === axis ? [zoom.from, zoom.to] : [this.startOf(first, axis), this.endOf(last, axis)];
    const start = Math.max(0, Math.min(from, whole[1] - 1));
    return [start, Math.min(Math.max(to, start + 1), whole[1])];
  }

  /** Cuts a window into equal columns. Each has the step that lasted longest in it, and its highest levels. */
  columns(axis, from, to, count) {
    const width = (to - from) / count;
    const columns = Array.from({ length: count }, () => ({ step: -1, span: -1, mostLive: 0, mostHeld: null }));
    const cover = (step, start, end) => {
      const first = Math.max(0, Math.min(count - 1, Math.floor((start - from) / width)));
      const last = Math.min(count - 1, Math.max(first, Math.ceil((end - from) / width) - 1));
      for (let index = first; index <= last && end >= from && start <= to; index++) {
        const column = columns[index];
        const span = Math.min(end, from + (index + 1) * width) - Math.max(start, from + index * width);
        if (span > column.span) Object.assign(column, { step, span });
        column.mostLive = Math.max(column.mostLive, this.liveAt(step));
        if (this.held[step] != null) column.mostHeld = Math.max(column.mostHeld, this.held[step]);
      }
    };
    const first = lastAtMost(this[axis], from - 1e-3);
    for (let step = first; step <= this.lastStep && this.startOf(step, axis) <= to; step++) {
      cover(step, this.startOf(step, axis), this.endOf(step, axis));
      if (this.stand_in[step] >= 0) cover(this.stand_in[step], this.endOf(step, axis), this[axis][step + 1]);
    }
    return columns;
  }

  /** The holders that were largest at any time, each with its bytes at every step. */
  layers(facet) {
    const titles = this.keys.map((key) => (key.facet === facet ? key.title : null));
    const outermost = (depth) => titles.map((title) => title && withParents(title).slice(0, depth).at(-1));
    // One scope around everything would be one layer.
    const labels = facet === "scope" ? outermost(new Set(outermost(1)).size > 2 ? 1 : 2) : titles;
    const holders = new Map(labels.filter(Boolean).map((label) => [label, { label, now: 0, most: 0 }]));
    const holderOf = labels.map((label) => holders.get(label));
    const play = (afterStep) => {
      holders.forEach((holder) => (holder.now = 0));
      for (let step = 0; step <= this.lastStep; step++) {
        this.eachChange(step, (key, _, bytes) => holderOf[key] && (holderOf[key].now += bytes));
        afterStep(step);
      }
    };
    const noteMost = (key) => holderOf[key] && (holderOf[key].most = Math.max(holderOf[key].most, holderOf[key].now));
    play((step) => this.eachChange(step, noteMost));
    const largest = [...holders.values()].filter((holder) => holder.most > 0).sort((a, b) => b.most - a.most);
    const layers = largest.slice(0, STACKED_HOLDERS);
    layers.forEach((layer) => Object.assign(layer, { bytes: new Float64Array(this.event.length), churn: 0 }));
    play((step) => {
      for (const layer of layers) {
        layer.churn += layer.now !== layer.bytes[step - 1];
        layer.bytes[step] = layer.now;
      }
    });
    // The steadiest lie lowest, where a slow rise is easy to see.
    return layers.sort((a, b) => a.churn - b.churn);
  }
}

/** Sums keys into rankings, in the form that `cudapool report --json` gives them. */
function breakdown(gains) {
  const ranked = (facet, labelsOf = (title) => [title]) => {
    const sums = new Map();
    for (const { title, bytes, blocks } of gains.filter((gain) => gain.facet === facet)) {
      for (const label of labelsOf(title)) {
        const sum = sums.get(label) ?? { bytes: 0, blocks: 0 };
        sums.set(label, { label, bytes: sum.bytes + bytes, blocks: sum.blocks + blocks });
      }
    }
    return [...sums.values()].sort((a, b) => b.bytes - a.bytes);
  };
  const sizes = ranked("size");
  return {
    bytes: total(sizes, "bytes"),
    blocks: total(sizes, "blocks"),
    scopes: ranked("scope", withParents),
    names: ranked("name"),
    call_sites: ranked("site").map(({ label, ...usage }) => ({ call_site: label, ...usage })),
    sizes,
  };
}
