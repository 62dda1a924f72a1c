// Elements and figures as text. Strings only ever become text nodes, so a name in a trace is never markup.

/** `element("td.number", ...)` is a td of class "number". Null and false children are left out. */
function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

function button(label, onclick) {
  return Object.assign(element("button.more", label), { onclick });
}

/** A label after a square of one of the style sheet's colours. */
function swatch(colourName, label) {
  const node = element("span.key", label);
  node.style.setProperty("--swatch", `var(--${colourName})`);
  return node;
}

function section(id, heading, note, ...content) {
  const top = element("div.heading", element("h2", heading), element("p.quiet", note));
  return Object.assign(element("section", top, ...content), { id });
}

/** One button for each `[value, label]`, of which that of `first` is pressed. `choose` hears of each change. */
function switcher(name, choices, first, choose) {
  const buttons = choices.map(([, label]) => element("button", label));
  const press = (chosen) => buttons.forEach((it, index) => (it.ariaPressed = choices[index][0] === chosen));
  choices.forEach(([value], index) => (buttons[index].onclick = () => (press(value), choose(value))));
  press(first);
  return Object.assign(element("div.switcher", buttons), { role: "group", ariaLabel: name });
}

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

function bytes(value, digits = 3) {
  const unit = value < 1024 ? 0 : Math.min(Math.floor(Math.log2(value) / 10), UNITS.length - 1);
  const scaled = value / 1024 ** unit;
  return `${scaled >= 1000 ? Math.round(scaled) : Number(scaled.toPrecision(digits))} ${UNITS[unit]}`;
}

const signed = (value) => `${value < 0 ? "−" : "+"}${bytes(Math.abs(value))}`;
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
const total = (entries, field) => entries.reduce((sum, entry) => sum + entry[field], 0);
const count = (value) => value.toLocaleString("en-US");
const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  return share > 0 && share < 1 ? "<1%" : `${Math.round(share)}%`;
}

/** `grain` is about the smallest difference that should show; by default, that of three digits. */
function duration(micros, grain = Math.min(micros / 300, 1e6)) {
  const [scale, unit] = micros >= 1e6 || micros === 0 ? [1e6, "s"] : micros >= 1e3 ? [1e3, "ms"] : [1, "µs"];
  const decimals = clamp(Math.ceil(Math.log10(scale / grain)), 0, Math.log10(scale));
  const rounded = Number((micros / scale).toFixed(decimals));
  if (unit !== "s" || rounded < 60) return `${rounded} ${unit}`;
  const seconds = rounded >= 3600 && arguments.length < 2 ? 0 : Number((rounded % 60).toFixed(decimals));
  const parts = [
    [Math.floor(rounded / 3600), "h"],
    [Math.floor(rounded / 60) % 60, "min"],
    [seconds, "s"],
  ];
  return parts
    .filter(([value]) => value)
    .map((part) => part.join(" "))
    .join(" ");
}

const sizeRange = (sizeClass) =>
  sizeClass === 0 ? "up to 1 B" : `${bytes(2 ** (sizeClass - 1))} to ${bytes(2 ** sizeClass)}`;

/** When something happened, in the best terms that the trace has. */
const moment = ({ seconds, event }) =>
  seconds == null ? `event ${count(event)}` : duration(Math.round(1e6 * seconds));
