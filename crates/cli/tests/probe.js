// Runs before a report's own scripts, and gives browser.rs its eyes.
const probe = {
  errors: [],
  one: (selector) => document.querySelector(selector),
  all: (selector) => [...document.querySelectorAll(selector)],
  text: (selector) => probe.one(selector).innerText.replace(/\s+/g, " "),
  texts: (selector) => probe.all(selector).map((node) => node.innerText.replace(/\s+/g, " ")),

  /** The point so far across an element, which is scrolled into view. */
  point(node, across) {
    node.scrollIntoView({ block: "nearest" });
    const { left, top, width, height } = node.getBoundingClientRect();
    return { x: left + across * width, y: top + height / 2 };
  },

  /** Whether the timeline has the style sheet's colour at a point. `up` is in bytes, of which the top is 1.12 peaks. */
  isPainted(name, across, up, peak) {
    const [canvas, plot] = ["canvas", ".u-over"].map((part) => probe.one(`#timeline ${part}`));
    const [x, y] = [
      plot.offsetLeft + across * plot.clientWidth,
      plot.offsetTop + (1 - up / peak / 1.12) * plot.clientHeight,
    ];
    const pixel = [...canvas.getContext("2d").getImageData(x, y, 1, 1).data.slice(0, 3)];
    const wanted = getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
    return wanted === `#${pixel.map((channel) => channel.toString(16).padStart(2, "0")).join("")}`;
  },

  /** What sticks out of its card or of the window, with everything unfolded. */
  async overflowing() {
    probe.all("details").forEach((node) => (node.open = true));
    await new Promise((resolve) => setTimeout(resolve, 50));
    const edge = (node) => node.parentNode.closest("section")?.getBoundingClientRect().right ?? innerWidth;
    const nodes = probe.all("h1, section, .figure, td, .rank > *, code, button, .key");
    return nodes
      .filter((node) => node.getBoundingClientRect().right > edge(node) + 1)
      .map((node) => node.outerHTML.slice(0, 80));
  },
};
addEventListener("error", (event) => probe.errors.push(event.error?.stack ?? event.message));
addEventListener("securitypolicyviolation", (event) => probe.errors.push(`blocked ${event.blockedURI}`));
