// Lays out the page: one budget at a time, the headline figures first.

const report = JSON.parse(document.getElementById("data").textContent);
const fill = (id, ...children) => document.getElementById(id).replaceChildren(...children.filter(Boolean));
const traceOf = (memory) => report.traces.find((trace) => trace.name === memory.trace);
const hasSeveralTraces = report.traces.length > 1;

function figures(memory) {
  const { peak_live_bytes: live, peak_held_bytes: held, allocations, growing, never_freed, failures } = memory;
  const { unpooled_bytes_at_peak: unpooled, peak_spilled_bytes: spilled, failure_count } = memory;
  const figure = (style, label, value, note) =>
    element(`div.figure${style}`, element("span.quiet", label), element("b", value), element("span.quiet", note));
  const ratio = live ? `${(held / live).toFixed(2)} × peak live` : "";
  return element(
    "div.figures",
    figure("", "Peak live", bytes(live), `${plural(memory.at_peak.blocks, "block")}, at ${moment(memory.peak)}`),
    figure("", "Peak held", ...(held == null ? ["–", "not in this trace"] : [bytes(held), ratio])),
    unpooled > 0 && figure("", "Not pooled", bytes(unpooled), `${percent(unpooled, live)} of peak live`),
    spilled > 0 && figure(".warn", "Peak spilled", bytes(spilled), "in host memory"),
    figure("", "Allocations", count(allocations), `${count(allocations - never_freed.blocks)} freed`),
    figure(
      growing.length ? ".warn" : "",
      "Growing",
      bytes(total(growing, "bytes")),
      plural(growing.length, "call site"),
    ),
    figure("", "Never freed", bytes(never_freed.bytes), plural(never_freed.blocks, "block")),
    figure(
      failure_count ? ".bad" : "",
      "Failures",
      count(failure_count),
      failures[0] && `first at ${moment(failures[0].when)}`,
    ),
  );
}

function sizeSection({ sizes }) {
  const column = (heading, ...chartArguments) =>
    element("div", element("h3", heading), sizeChart(sizes, ...chartArguments));
  const columns = element(
    "div.columns",
    column("Allocations", (size) => size.allocations, count, WHOLE_STEPS),
    column("Bytes live at the peak", (size) => size.at_peak.bytes, bytes, BYTE_STEPS),
  );
  return section("sizes", "Sizes", "One bar for each power of two.", columns);
}

function growthSection({ growing }, show) {
  const note = "Live bytes that keep rising over the run, whether or not they are freed at its end.";
  return section("growing", "Growing", note, growthTable(growing, show));
}

function failureSection({ failures, failure_count }, story, show) {
  const listed = failures.length < failure_count ? ` The first ${count(failures.length)} are listed.` : "";
  const note = `${plural(failure_count, "request")} could not be met.${listed}`;
  return section("failures", "Failures", note, failureList(failures, story, show));
}

function spillSection({ spilled, peak_spilled_bytes: peak }) {
  const note = `Up to ${bytes(peak)} lay in host memory at once. Each row has its own most.`;
  return section("spilled", "Spilled", note, rankings({ ...spilled, bytes: peak }, "each"));
}

function neverFreedSection({ never_freed }) {
  if (!never_freed.blocks) return section("never-freed", "Never freed", "Every block was freed.");
  const note = `${bytes(never_freed.bytes)} in ${plural(never_freed.blocks, "block")}, still live where the trace ends.`;
  return section("never-freed", "Never freed", note, neverFreedTable(never_freed));
}

function showMemory() {
  const memory = report.memories[view.budget];
  const story = new Story(memory, traceOf(memory));
  if (!story.isTimed || !AXES.includes(view.axis)) view.axis = story.isTimed ? "time" : "event";
  if (!story.facets.includes(view.facet)) view.facet = story.facets[0];
  if (!view.picked.every(({ step }) => step === -1 || step in story.event)) view.picked = [];

  const picked = element("div");
  const [timeline, controls] = timelineSection(memory, story, () => {
    picked.replaceChildren(momentSection(memory, story));
    saveView();
  });
  const show = (...events) => {
    controls.show(...events.map((event) => lastAtMost(story.event, event)));
    timeline.scrollIntoView();
  };
  fill(
    "report",
    figures(memory),
    memory.growing.length > 0 && growthSection(memory, show),
    timeline,
    picked,
    memory.failure_count > 0 && failureSection(memory, story, show),
    memory.spilled && spillSection(memory),
    memory.kept.length > 0 && section("kept", "Allocated once and kept", "These do not grow.", keptTable(memory.kept)),
    memory.sizes.length > 0 && sizeSection(memory),
    neverFreedSection(memory),
  );
  controls.change({});
}

/** Tabs for one trace's budgets; for several traces, a table that compares them. */
function showBudgets() {
  const { memories } = report;
  const choose = (budget) => {
    Object.assign(view, { budget, picked: [] });
    nameShown();
    showMemory();
  };
  const shown = Object.assign(element("h2.shown"), { ariaLive: "polite" });
  const nameShown = () => shown.replaceChildren(`${memories[view.budget].trace} · ${memories[view.budget].name}`);
  nameShown();
  if (hasSeveralTraces) {
    return fill(
      "overview",
      section("traces", "Traces", "Choose one to see it below.", overviewTable(memories, choose)),
      shown,
    );
  }
  const tabs = memories.map((it, index) => [index, [it.name, element("span.quiet", bytes(it.peak_live_bytes))]]);
  fill("budgets", switcher("Budget", tabs, view.budget, choose));
}

function showReport() {
  const { title, traces, memories } = report;
  const longest = Math.max(...traces.map((trace) => trace.duration));
  const warnings = traces.flatMap(({ name, warnings }) =>
    warnings.map((it) => (hasSeveralTraces ? `In ${name}: ${it}` : it)),
  );
  document.title = `${title} · cudapool report`;
  fill("title", title);
  fill("subtitle", plural(total(traces, "events"), "event"), longest > 0 && ` over ${duration(longest)}`);
  fill("warnings", ...warnings.map((warning) => element("li", warning)));
  fill("footer", `Made by cudapool ${report.version}. Sizes are as requested; 1 GiB is 1024 MiB.`);
  if (!memories.length) return fill("report", section("empty", "Nothing to show", "The trace has no allocations."));
  loadView();
  if (!(view.budget in memories))
    view.budget = Math.max(
      0,
      memories.findIndex((memory) => memory.failure_count > 0),
    );
  showBudgets();
  showMemory();
}

addEventListener("hashchange", showReport);
showReport();
