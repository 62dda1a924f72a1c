// Holders in order of size, with a row for the rest.

const MOST_RANKS = 100;
const FIRST_RANKS = 5;

const parentOf = (scope) => withParents(scope).at(-2);

/** `style` has the bytes of a full bar, how bytes are written, and whether shares make sense. */
function rankRow(selector, label, entry, style) {
  const share = style.hasShares && element("span.share.quiet", percent(entry.bytes, style.whole));
  const row = element(selector, element("div.label", label), element("span.number", style.format(entry.bytes)), share);
  row.style.setProperty("--share", clamp(entry.bytes / (style.whole || 1), 0, 1));
  row.title = `${count(entry.bytes)} bytes`;
  return row;
}

/** The first entries, then what they leave of `sum`, then a button for more. `item` draws one entry. */
function rankList(entries, sum, style, item) {
  const list = element("ol.ranking");
  const fill = (length) => {
    const shown = entries.slice(0, length);
    const rest = { bytes: sum - total(shown, "bytes") };
    const hidden = Math.min(entries.length, MOST_RANKS) - shown.length;
    const label = [
      element("span.quiet", "the rest "),
      hidden > 0 && button(`Show ${hidden} more`, () => fill(MOST_RANKS)),
    ];
    const restRow = sum != null && rest.bytes !== 0 ? rankRow("div.rank.rest", label, rest, style) : label[1];
    list.replaceChildren(...[...shown.map(item), restRow].filter(Boolean).map((row) => element("li", row)));
  };
  // A row for the rest is no shorter than the one entry that it would hide.
  fill(FIRST_RANKS + (entries.length === FIRST_RANKS + 1));
  return list;
}

/** A scope opens to show those within it. The one that holds most of all is open from the start. */
function scopeTree(scopes, sum, style) {
  const children = new Map();
  for (const scope of scopes) {
    const parent = parentOf(scope.label);
    if (!children.has(parent)) children.set(parent, []);
    children.get(parent).push(scope);
  }
  const branch = (parent, bytes) =>
    rankList(children.get(parent) ?? [], bytes, style, (scope) => {
      const label = scope.label.slice(parent == null ? 0 : parent.length + 1);
      if (!children.has(scope.label)) return rankRow("div.rank", label, scope, style);
      const node = element("details", rankRow("summary.rank", label, scope, style));
      node.ontoggle = () => node.open && node.children.length === 1 && node.append(branch(scope.label, scope.bytes));
      node.open = style.opensLargest && scope.bytes > style.whole / 2;
      node.ontoggle();
      return node;
    });
  return branch(undefined, sum);
}

/**
 * The rankings that a breakdown has labels for. `kind` is "live" for a moment, "brief" for one with its scopes closed,
 * "gain" for a range, and "each" for figures that do not add up.
 */
function rankings(breakdown, kind) {
  const isListed = (entry) => kind !== "gain" || entry.bytes > 0;
  const [scopes, names, sites, sizes] = ["scopes", "names", "call_sites", "sizes"].map((list) => breakdown[list] ?? []);
  const gains = [scopes, names, sites, sizes].map(([largest]) => largest?.bytes ?? 0);
  const style = {
    whole: kind === "gain" ? Math.max(...gains) : breakdown.bytes,
    format: kind === "gain" ? signed : bytes,
    hasShares: kind === "live" || kind === "brief",
    opensLargest: kind !== "brief",
  };
  const sum = kind === "each" ? null : breakdown.bytes;
  const flat = (entries, label) =>
    entries.some(isListed) &&
    rankList(entries.filter(isListed), sum, style, (entry) => rankRow("div.rank", label(entry), entry, style));
  // A scope that shrank is listed if one within it grew.
  const wanted = new Set(scopes.filter(isListed).flatMap((scope) => withParents(scope.label)));
  const columns = [
    [
      "By scope",
      wanted.size > 0 &&
        scopeTree(
          scopes.filter((scope) => wanted.has(scope.label)),
          sum,
          style,
        ),
    ],
    ["By name", flat(names, (entry) => entry.label)],
    ["By call site", flat(sites, (entry) => element("code", entry.call_site))],
    ["By size", flat(sizes, (entry) => entry.label)],
  ];
  const shown = columns.filter(([, list]) => list).slice(0, 3);
  return element(
    "div.columns",
    shown.map(([heading, list]) => element("div", element("h3", heading), list)),
  );
}
