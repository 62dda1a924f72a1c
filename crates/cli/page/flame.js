// Bytes by stack, as a flame graph with the outermost frames on top.

/** Frames narrower than this share of the graph are left out. */
const LEAST_FLAME = 0.004;
let showsFrameworks = false;

/** `stacks` have `bytes`, and a `stack` of indices into the report's frames, innermost first. */
function flameTree(stacks) {
  const root = { label: "all stacks", isOwn: true, bytes: 0, children: new Map() };
  for (const { stack, bytes } of stacks) {
    const own = stack.filter((frame) => report.frames[frame][1]);
    let node = root;
    root.bytes += bytes;
    for (const frame of [...(showsFrameworks || !own.length ? stack : own)].reverse()) {
      const [label, isOwn] = report.frames[frame];
      if (!node.children.has(frame))
        node.children.set(frame, { label, isOwn, bytes: 0, parent: node, children: new Map() });
      node = node.children.get(frame);
      node.bytes += bytes;
    }
  }
  return root;
}

function flameGraph(heading, stacks) {
  const graph = element("div");
  const draw = (focus, hasFocus) => {
    const bar = (node) => {
      const text = `${node.label} · ${bytes(node.bytes)}`;
      const style = `button.frame${node.isOwn ? "" : ".framework"}`;
      return Object.assign(element(style, text), { title: text, onclick: () => draw(node, true) });
    };
    const callees = (node) => {
      const wide = [...node.children.values()].filter((child) => child.bytes >= LEAST_FLAME * focus.bytes);
      const branches = wide
        .sort((a, b) => b.bytes - a.bytes)
        .map((child) => {
          const branch = element("div", bar(child), callees(child));
          branch.style.width = `${(100 * child.bytes) / node.bytes}%`;
          return branch;
        });
      return element("div.flames", branches);
    };
    const path = [];
    for (let node = focus; node; node = node.parent) path.unshift(bar(node));
    graph.replaceChildren(...path, callees(focus));
    if (hasFocus) path.at(-1).focus();
  };
  const toggle = Object.assign(element("input"), { type: "checkbox", checked: showsFrameworks });
  toggle.onchange = () => {
    showsFrameworks = toggle.checked;
    draw(flameTree(stacks));
  };
  draw(flameTree(stacks));
  const hasFrameworks = stacks.some(({ stack }) => stack.some((frame) => !report.frames[frame][1]));
  const top = element(
    "h3",
    `${heading}. Click a frame to widen it.`,
    hasFrameworks && element("label", toggle, " Frameworks' frames"),
  );
  return Object.assign(element("div", top, graph), { id: "flame" });
}
