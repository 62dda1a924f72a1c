// What the reader has chosen. It is kept in the address, so that it survives a reload and can be sent to someone.

const view = {
  /** An index into the report's budgets. */
  budget: null,
  /** "time" or "event". */
  axis: null,
  /** What the timeline is stacked by. */
  facet: null,
  /** `{ axis, from, to }`, on the axis where it was made. */
  zoom: null,
  /** One place for a moment, and two for a range. A place is `{ axis, x, step }`. */
  picked: [],
};

const AXES = ["time", "event"];

function loadView() {
  const given = new URLSearchParams(location.hash.slice(1));
  const triple = (text) => {
    const [axis, ...numbers] = text.split("_");
    const isValid = AXES.includes(axis) && numbers.length === 2 && numbers.every((it) => isFinite(it));
    return isValid ? [[axis, ...numbers.map(Number)]] : [];
  };
  view.budget = given.has("budget") ? Number(given.get("budget")) : null;
  [view.axis, view.facet] = [given.get("axis"), given.get("by")];
  const zooms = given
    .getAll("zoom")
    .flatMap(triple)
    .map(([axis, from, to]) => ({ axis, from, to }));
  view.zoom = zooms.find(({ from, to }) => from < to) ?? null;
  view.picked = given
    .getAll("at")
    .flatMap(triple)
    .map(([axis, x, step]) => ({ axis, x, step }))
    .slice(0, 2);
}

function saveView() {
  const { budget, axis, facet, zoom, picked } = view;
  const entries = [
    ["budget", budget],
    ["axis", axis],
    ["by", facet],
    ["zoom", zoom && [zoom.axis, zoom.from, zoom.to].join("_")],
    ...picked.map((place) => ["at", [place.axis, place.x, place.step].join("_")]),
  ];
  try {
    history.replaceState(null, "", `#${new URLSearchParams(entries.filter(([, value]) => value != null))}`);
  } catch {
    // A sandboxed frame has no address of its own. The page works on, and a reload starts afresh.
  }
}
