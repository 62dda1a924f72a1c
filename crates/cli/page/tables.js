// What grew, what was kept, what failed and what was never freed.

const FIRST_ROWS = 5;

/** Shows the first rows in `container`, with a button for the rest. A row is made only when it is shown. */
function folded(container, rows, makeRow, first, wrapper = container) {
  container.append(...rows.slice(0, first).map(makeRow));
  if (rows.length <= first) return [wrapper];
  const more = button(`Show ${count(rows.length - first)} more`, () => {
    container.append(...rows.slice(first).map((row, index) => makeRow(row, first + index)));
    more.remove();
  });
  return [wrapper, more];
}

/** A heading that starts with # is over numbers. */
function table(headings, rows, first = FIRST_ROWS) {
  const cell = (tag, content, index) => {
    const node = element(headings[index].startsWith("#") ? `${tag}.number` : tag, content);
    node.dataset.heading = headings[index].replace("#", "");
    return node;
  };
  const head = element(
    "tr",
    headings.map((text, index) => cell("th", text.replace("#", ""), index)),
  );
  const makeRow = (row) =>
    element(
      "tr",
      row.map((content, index) => cell("td", content, index)),
    );
  const body = element("tbody");
  return folded(body, rows, makeRow, first, element("table", element("thead", head), body));
}

/** The call site, which opens to show the whole stack. */
function callSite({ call_site, stack = [] }) {
  if (stack.length < 2) return element("code", call_site);
  const frames = stack.map((frame) => element("code.quiet", report.frames[frame][0]));
  return element("details", element("summary", element("code", call_site)), frames);
}

function holder({ scope, name, size_class }) {
  if (size_class != null) return element("span.quiet", `unnamed, ${sizeRange(size_class)}`);
  return (scope || name) && element("span", scope && element("span.quiet", name ? `${scope} / ` : scope), name);
}

/** `show` picks the steps between two events in the timeline. */
function growthTable(gains, show) {
  const rows = gains.map((gain) => [
    callSite(gain),
    element("b", signed(gain.bytes)),
    count(gain.rises),
    moment(gain.began),
    gain.still_rising ? "the end" : moment(gain.last_rose),
    button("Show", () => show(gain.began.event - 1, gain.last_rose.event)),
  ]);
  return table(["Call site", "#Grew by", "#Rises", "#Began", "#Until", "#"], rows);
}

function keptTable(gains) {
  return table(
    ["Call site", "#Size", "#Since"],
    gains.map((it) => [callSite(it), bytes(it.bytes), moment(it.began)]),
  );
}

function neverFreedTable({ holders, ...all }) {
  const hasStacks = holders.some((it) => it.call_site);
  const row = (label, site, usage) => [label, ...(hasStacks ? [site] : []), count(usage.blocks), bytes(usage.bytes)];
  const rows = holders.map((it) => row(holder(it), it.call_site && callSite(it), it));
  const rest = { bytes: all.bytes - total(holders, "bytes"), blocks: all.blocks - total(holders, "blocks") };
  if (rest.blocks > 0) rows.push(row(element("span.quiet", "the rest"), "", rest));
  return table(["Scope and name", ...(hasStacks ? ["Call site"] : []), "#Blocks", "#Size"], rows);
}

/** The first failure is open. Those whose moment the timeline has kept can be shown there. */
function failureList(failures, story, show) {
  const makeRow = (failure, index) => {
    const { line, when, size, call_site, reason, held_bytes, live } = failure;
    const request = [
      element("b.failed", bytes(size)),
      holder(failure) && [" for ", holder(failure)],
      call_site && [" in ", element("code", call_site)],
      element("span.quiet", `, at ${moment(when)} (line ${count(line)})`),
    ];
    const held = held_bytes == null ? "" : `, and ${bytes(held_bytes)} was held`;
    const isKept = story.event[lastAtMost(story.event, when.event)] === when.event;
    const explain = () => [
      reason ? element("p", `Refused: ${reason}.`) : element("p.quiet", "The trace does not say what refused it."),
      element(
        "p.quiet",
        `${bytes(live.bytes)} was live in ${plural(live.blocks, "block")}${held}. `,
        isKept && button("Show this moment", () => show(when.event)),
      ),
      rankings(live, "brief"),
    ];
    const node = Object.assign(element("details.failure", element("summary", request)), { open: index === 0 });
    node.ontoggle = () => node.open && node.children.length === 1 && node.append(...explain());
    node.ontoggle();
    return node;
  };
  return folded(element("div"), failures, makeRow, FIRST_ROWS);
}

/** One row for each budget of each trace. */
function overviewTable(memories, choose) {
  const rows = memories.map((memory, index) => [
    button(`${memory.trace} · ${memory.name}`, () => choose(index)),
    bytes(memory.peak_live_bytes),
    memory.peak_held_bytes == null ? "–" : bytes(memory.peak_held_bytes),
    bytes(total(memory.growing, "bytes")),
    element(memory.failure_count ? "b.failed" : "span", count(memory.failure_count)),
  ]);
  return table(["Trace", "#Peak live", "#Peak held", "#Growing", "#Failures"], rows, 16);
}
