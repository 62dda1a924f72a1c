// Elements and figures as text. Strings only ever become text nodes, so a name in a trace is never markup.

/** `element("td.number", ...)` is a td of class "number". Null and false children are left out. */
function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

/** Buttons of which one is pressed; `choose` hears of each change, and of the first choice. */
function switcher(labels, first, choose) {
  const buttons = labels.map((label) => element("button", label));
  const press = (index) => {
    buttons.forEach((button, other) => button.setAttribute("aria-pressed", other === index));
    choose(index);
  };
  buttons.forEach((button, index) => (button.onclick = () => press(index)));
  press(first);
  return element("div.switcher", buttons);
}

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

function bytes(value, digits = 3) {
  const unit = value < 1024 ? 0 : Math.min(Math.floor(Math.log2(value) / 10), UNITS.length - 1);
  const scaled = value / 1024 ** unit;
  return `${scaled >= 1000 ? Math.round(scaled) : Number(scaled.toPrecision(digits))} ${UNITS[unit]}`;
}

const count = (value) => value.toLocaleString("en-US");
const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  return share > 0 && share < 1 ? "<1%" : `${Math.round(share)}%`;
}

function duration(micros, digits = 3) {
  const [scale, unit] = micros >= 1e6 || micros === 0 ? [1e6, "s"] : micros >= 1e3 ? [1e3, "ms"] : [1, "µs"];
  const scaled = micros / scale;
  return `${scaled >= 10 ** digits ? count(Math.round(scaled)) : Number(scaled.toPrecision(digits))} ${unit}`;
}

const sizeRange = (sizeClass) =>
  sizeClass === 0 ? "up to 1 B" : `${bytes(2 ** (sizeClass - 1))} to ${bytes(2 ** sizeClass)}`;

/** When a sample was taken, in the best terms that the trace has. */
const moment = (sample, timed) => (timed ? duration(sample.time) : `event ${count(sample.event)}`);
