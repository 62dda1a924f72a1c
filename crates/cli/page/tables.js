// Who held the memory: at the peak, at the end, and when an allocation failed.

const FIRST_ROWS = 6;

/** Shows the first rows of `container`, with a button for the rest. */
function folded(container, rows, wrapper = container) {
  container.append(...rows.slice(0, FIRST_ROWS));
  if (rows.length <= FIRST_ROWS) return [wrapper];
  const more = element("button.more", `Show ${count(rows.length - FIRST_ROWS)} more`);
  more.onclick = () => {
    container.append(...rows.slice(FIRST_ROWS));
    more.remove();
  };
  return [wrapper, more];
}

/** A heading that starts with # is over numbers. */
function table(headings, rows) {
  const style = (index) => (headings[index].startsWith("#") ? ".number" : "");
  const head = element("tr", headings.map((text, index) => element(`th${style(index)}`, text.replace("#", ""))));
  const cells = rows.map((row) => element("tr", row.map((cell, index) => element(`td${style(index)}`, cell))));
  const body = element("tbody");
  return folded(body, cells, element("div.scroll", element("table", element("thead", head), body)));
}

/** The innermost frame, which opens to show its callers. */
function callSite(stack) {
  const [innermost, ...callers] = stack.split(" < ");
  if (!callers.length) return element("code", innermost);
  const frames = callers.map((frame) => element("code.quiet", frame));
  return element("details", element("summary", element("code", innermost)), frames);
}

function holder({ scope, name, stack, size_class }) {
  if (size_class != null) return element("span.quiet", `unnamed, ${sizeRange(size_class)}`);
  if (!scope && !name) return callSite(stack);
  return element("span", scope && element("span.quiet", name ? `${scope} / ` : scope), name);
}

/** Adds what the listed entries leave of `total`, as an entry without a key. */
function withRest(entries, total) {
  const rest = { ...total };
  for (const [, usage] of entries) {
    rest.bytes -= usage.bytes;
    rest.blocks -= usage.blocks;
  }
  return rest.blocks > 0 ? [...entries, [null, rest]] : entries;
}

function ranking(heading, entries, total, show) {
  const rows = withRest(entries, total).map(([key, usage]) => {
    const label = key ? show(key) : element("span.quiet", key === "" ? "none" : "all others");
    const share = element("span.share.quiet", percent(usage.bytes, total.bytes));
    const row = element("li", element("div.label", label), element("span.number", bytes(usage.bytes)), share);
    row.style.setProperty("--share", usage.bytes / (total.bytes || 1));
    row.title = `${count(usage.bytes)} bytes in ${plural(usage.blocks, "block")}`;
    return row;
  });
  return element("div", element("h3", heading), folded(element("ol.ranking"), rows));
}

/** Only the rankings that this trace has labels for. */
function peakRankings(memory) {
  const rankings = [
    ["By scope", memory.by_scope, String],
    ["By name", memory.by_name, String],
    ["By call site", memory.by_stack, callSite],
  ].filter(([, entries]) => entries.some(([key]) => key));
  if (rankings.length < 3) {
    const sizes = memory.sizes.map((size) => [sizeRange(size.size_class), size.at_peak]);
    const live = sizes.filter(([, usage]) => usage.blocks).sort((a, b) => b[1].bytes - a[1].bytes);
    rankings.push(["By size", live, String]);
  }
  return rankings.map(([heading, entries, show]) => ranking(heading, entries, memory.at_peak, show));
}

function neverFreedTable(memory) {
  const hasStacks = memory.never_freed.some(([label]) => label.stack);
  const rows = withRest(memory.never_freed, memory.at_end).map(([label, usage]) => [
    !label ? element("span.quiet", "all others") : label.stack && !label.scope && !label.name ? "" : holder(label),
    ...(hasStacks ? [label && callSite(label.stack)] : []),
    count(usage.blocks),
    bytes(usage.bytes),
  ]);
  return table(["Scope and name", ...(hasStacks ? ["Call site"] : []), "#Blocks", "#Size"], rows);
}

function failureTable(memory, timed) {
  const rows = memory.failures.map(({ line, size, label, state, live_blocks, holders }) => [
    [moment(state, timed), element("div.quiet", `line ${count(line)}`)],
    [label.size_class == null ? holder(label) : element("span.quiet", "unnamed")].concat(
      label.stack && (label.scope || label.name) ? element("div", callSite(label.stack)) : [],
    ),
    element("b.failed", bytes(size)),
    [bytes(state.live), element("div.quiet", plural(live_blocks, "block"))],
    state.held == null ? "–" : bytes(state.held),
    holders.map(([label, usage]) => element("div.holder", element("span.number", bytes(usage.bytes)), holder(label))),
  ]);
  return table(["When", "Request", "#Asked for", "#Live", "#Held", "Largest holders then"], rows);
}
