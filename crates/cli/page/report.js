// Lays out the page: one budget at a time, the headline figures first.

const trace = JSON.parse(document.getElementById("data").textContent);
const timed = trace.duration > 0;

function section(id, heading, note, ...content) {
  const node = element("section", element("div.heading", element("h2", heading), element("p.quiet", note)), ...content);
  node.id = id;
  return node;
}

function figures(memory) {
  const { peak, peak_held, at_peak, unpooled_at_peak, at_end, failures, failure_count } = memory;
  const figure = (style, label, value, note) =>
    element(`div.figure${style}`, element("span.quiet", label), element("b", value), element("span.quiet", note));
  const allocations = memory.sizes.reduce((sum, size) => sum + size.allocations, 0);
  const ratio = peak.live ? `${(peak_held / peak.live).toFixed(2)} × peak live` : "";
  const firstFailure = failures.length ? `first at ${moment(failures[0].state, timed)}` : "";
  return element(
    "div.figures",
    figure("", "Peak live", bytes(peak.live), `${plural(at_peak.blocks, "block")}, at ${moment(peak, timed)}`),
    peak_held != null && figure("", "Peak held", bytes(peak_held), ratio),
    unpooled_at_peak > 0 &&
      figure("", "Not pooled", bytes(unpooled_at_peak), `${percent(unpooled_at_peak, peak.live)} of peak live`),
    figure("", "Allocations", count(allocations), `${count(allocations - at_end.blocks)} freed`),
    figure(at_end.blocks ? ".warn" : "", "Never freed", bytes(at_end.bytes), plural(at_end.blocks, "block")),
    figure(failure_count ? ".bad" : "", "Failures", count(failure_count), firstFailure),
  );
}

function timelineSection(memory) {
  const host = element("div.chart");
  const reset = element("button.more", "Reset zoom");
  const show = (index) => {
    const [along, end] = index === 0 ? ["time", trace.duration] : ["event", trace.events];
    host.replaceChildren();
    reset.onclick = timelineChart(host, memory, along, end, (zoomed) => (reset.hidden = !zoomed));
  };
  const axes = switcher(["Time", "Events"], timed ? 0 : 1, show);
  const legend = element(
    "div.legend",
    element("span.key.live", "Live: what the program has allocated"),
    memory.peak_held != null && element("span.key.held", "Held: what it has from the driver"),
    memory.failure_count > 0 && element("span.key.failure", "Failure"),
  );
  const thinning = memory.timeline.events_per_bucket;
  const thinned = thinning > 1 ? ` The extremes of every ${count(thinning)} events are drawn.` : "";
  const note = `Drag or Ctrl+scroll to zoom.${thinned}`;
  const node = section("timeline", "Timeline", note, host, legend);
  node.firstChild.append(reset, timed ? axes : "");
  return node;
}

function peakSection(memory) {
  const { live, held } = memory.peak;
  const idle = held > live ? ` The pool held ${bytes(held - live)} more.` : "";
  const note = `${bytes(live)} in ${plural(memory.at_peak.blocks, "block")}.${idle}`;
  return section("peak", "Live at the peak", note, element("div.columns", peakRankings(memory)));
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

function failureSection(memory) {
  const { failures, failure_count } = memory;
  const listed = failures.length < failure_count ? ` The first ${count(failures.length)} are listed.` : "";
  const note = `${plural(failure_count, "request")} could not be met.${listed}`;
  return section("failures", "Failures", note, failureTable(memory, timed));
}

function neverFreedSection(memory) {
  const { bytes: size, blocks } = memory.at_end;
  if (!blocks) return section("never-freed", "Never freed", "Every block was freed.");
  const note = `${bytes(size)} in ${plural(blocks, "block")}, still live where the trace ends.`;
  return section("never-freed", "Never freed", note, neverFreedTable(memory));
}

function showMemory(memory) {
  const sections = [
    figures(memory),
    timelineSection(memory),
    memory.at_peak.blocks > 0 && peakSection(memory),
    memory.failure_count > 0 && failureSection(memory),
    memory.sizes.length > 0 && sizeSection(memory),
    neverFreedSection(memory),
  ];
  document.getElementById("report").replaceChildren(...sections.filter(Boolean));
}

function showTrace() {
  const fill = (id, ...children) => document.getElementById(id).append(...children);
  document.title = `${trace.title} · cudapool report`;
  fill("title", trace.title);
  fill("subtitle", plural(trace.events, "event"), timed ? ` over ${duration(trace.duration)}` : "");
  fill("warnings", ...trace.warnings.map((warning) => element("li", warning)));
  fill("footer", `Made by cudapool ${trace.version}. Sizes are as requested; 1 GiB is 1024 MiB.`);
  const { memories } = trace;
  if (!memories.length) return fill("report", section("empty", "Nothing to show", "The trace has no allocations."));
  const labels = memories.map((memory) => [memory.budget, element("span.quiet", bytes(memory.peak.live))]);
  const firstToFail = memories.findIndex((memory) => memory.failure_count > 0);
  fill("budgets", switcher(labels, Math.max(0, firstToFail), (index) => showMemory(memories[index])));
}

showTrace();
