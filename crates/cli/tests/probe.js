// Put into a report's head by browser.rs: points, drags and clicks, then writes what it saw into the page.
{
  const seen = { errors: [] };
  addEventListener("error", (event) => seen.errors.push(event.message));
  addEventListener("securitypolicyviolation", (event) => seen.errors.push(`blocked ${event.blockedURI}`));

  const all = (selector) => [...document.querySelectorAll(selector)];
  const one = (selector) => document.querySelector(selector);
  const settle = () => new Promise((resolve) => setTimeout(resolve, 100));

  const mouse = async (type, across) => {
    const plot = one("#timeline .u-over");
    const { left, top, width } = plot.getBoundingClientRect();
    const place = { clientX: left + across * width, clientY: top + 50, movementX: 1 };
    plot.dispatchEvent(new MouseEvent(type, { bubbles: true, ...place }));
    await settle();
  };

  const livePixels = () => {
    const canvas = one("#timeline canvas");
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const fill = getComputedStyle(document.body).getPropertyValue("--live-fill").match(/\w\w/g);
    const isFill = (at) => fill.every((channel, offset) => data[at + offset] === parseInt(channel, 16));
    return data.filter((_, at) => at % 4 === 0 && isFill(at)).length;
  };

  const use = async () => {
    await settle();
    seen.figures = all(".figure b").map((figure) => figure.innerText);
    seen.peak = one("#peak").innerText;
    seen.failures = one("#failures")?.innerText;
    seen.never_freed = one("#never-freed").innerText;
    seen.injected = all("img, #report script").length;
    seen.requests = performance.getEntriesByType("resource").length;
    seen.live_pixels = livePixels();

    await mouse("mousemove", 0.8);
    seen.tooltip = one("#timeline .tooltip").innerText;

    for (const [type, across] of [["mousemove", 0.2], ["mousedown", 0.2], ["mousemove", 0.6], ["mouseup", 0.6]]) {
      await mouse(type, across);
    }
    const reset = one("#timeline .more");
    seen.zoom = { redrawn: livePixels() !== seen.live_pixels, offers_reset: !reset.hidden };
    reset.click();
    await settle();
    seen.zoom.restored = reset.hidden && livePixels() === seen.live_pixels;

    seen.peak_of_each_budget = all("#budgets button").map((tab) => (tab.click(), one(".figure b").innerText));
    await settle();
  };

  addEventListener("load", async () => {
    await use().catch((error) => seen.errors.push(error.stack));
    const findings = Object.assign(document.createElement("script"), { id: "findings", type: "application/json" });
    findings.textContent = JSON.stringify(seen).replaceAll("<", "\\u003c");
    document.body.append(findings);
  });
}
