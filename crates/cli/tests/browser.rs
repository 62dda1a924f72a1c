//! Uses reports in headless Chromium as a reader would. Ignored without a browser.

mod support;

use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use libtest_mimic::{Arguments, Trial};
use serde_json::{Value, json};
use support::chromium::Chromium;
use support::programs::{self, GIB, MIB, Program};
use support::{Scratch, VERSION_1};

const BROWSERS: [&str; 2] = ["chromium", "google-chrome"];
const SHIFT: u8 = 8;

fn main() -> ExitCode {
    let path = env::var_os("PATH").unwrap_or_default();
    let browser = env::split_paths(&path).flat_map(|dir| BROWSERS.map(|name| dir.join(name))).find(|it| it.is_file());
    let trial = |name: &str, test: fn(&Path)| {
        let found = browser.clone().unwrap_or_default();
        let run = move || {
            test(&found);
            Ok(())
        };
        Trial::test(name, run).with_ignored_flag(browser.is_none())
    };
    macro_rules! trials {
        ($($test:ident)*) => { vec![$(trial(stringify!($test), $test)),*] };
    }
    let trials = trials!(
        names_stay_text
        a_bare_trace_is_shown_by_event_and_size
        a_click_shows_a_moment_and_a_drag_what_grew
        the_keyboard_does_the_same
        so_does_a_finger
        a_thinned_timeline_keeps_its_plateaus
        sums_find_the_cause
        the_view_survives_a_change_of_axis_and_a_reload
        the_theme_follows_the_system
        long_names_break_nothing_at_any_width
        several_traces_share_a_page
    );
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// An open report. A script's error, or a request to the network, fails the test.
struct Page {
    browser: Chromium,
    _files: Scratch,
}

impl Page {
    fn open(program: &Path, traces: &[&str]) -> Self {
        let files = Scratch::with_trace("");
        let names: Vec<_> = (0..traces.len()).map(|rank| format!("rank{rank}.csv")).collect();
        names.iter().zip(traces).for_each(|(name, trace)| fs::write(files.path(name), trace).unwrap());
        files.report(&names.iter().map(String::as_str).chain(["-o", "page.html"]).collect::<Vec<_>>());
        let url = format!("file://{}", files.path("page.html").display());
        let mut page = Self { browser: Chromium::start(program, &files.path("profile")), _files: files };
        let source = concat!(include_str!("probe.js"), "window.probe = probe;");
        page.browser.call("Page.addScriptToEvaluateOnNewDocument", json!({ "source": source }));
        page.resize(1280);
        page.set_theme("light");
        page.browser.load("Page.navigate", json!({ "url": url }));
        page
    }

    fn get(&mut self, expression: &str) -> Value {
        let all =
            self.browser.get(&format!("[await {expression}, probe.errors, performance.getEntriesByType('resource')]"));
        assert_eq!((&all[1], &all[2]), (&json!([]), &json!([])));
        all[0].clone()
    }

    fn text(&mut self, selector: &str) -> String {
        self.get(&format!("probe.text('{selector}')")).as_str().unwrap().into()
    }

    #[track_caller]
    fn shows(&mut self, selector: &str, parts: &[&str]) {
        let text = self.text(selector);
        for part in parts {
            assert!(text.contains(part), "{part:?} is not in {text:?}");
        }
    }

    fn resize(&mut self, width: u32) {
        let metrics = json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false });
        self.browser.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    fn set_theme(&mut self, theme: &str) {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": theme }] });
        self.browser.call("Emulation.setEmulatedMedia", features);
    }

    fn in_timeline(&mut self, across: f64) -> Value {
        self.get(&format!("probe.point(probe.one('#timeline .u-over'), {across})"))
    }

    fn mouse(&mut self, events: &[(&str, &Value)]) {
        for (kind, at) in events {
            let event = json!({ "type": kind, "x": at["x"], "y": at["y"], "button": "left", "clickCount": 1 });
            self.browser.call("Input.dispatchMouseEvent", event);
        }
    }

    fn hover(&mut self, across: f64) {
        let at = self.in_timeline(across);
        self.mouse(&[("mouseMoved", &at)]);
    }

    fn drag(&mut self, from: f64, to: f64) {
        let (from, to) = (self.in_timeline(from), self.in_timeline(to));
        self.mouse(&[("mouseMoved", &from), ("mousePressed", &from), ("mouseMoved", &to), ("mouseReleased", &to)]);
    }

    /// Clicks the first button whose text starts so.
    fn press(&mut self, label: &str) {
        let at = self
            .get(&format!("probe.point(probe.all('button').find((it) => it.innerText.startsWith('{label}')), 0.5)"));
        self.mouse(&[("mousePressed", &at), ("mouseReleased", &at)]);
    }

    fn touch(&mut self, from: f64, to: f64) {
        let (from, to) = (self.in_timeline(from), self.in_timeline(to));
        for (kind, points) in [("touchStart", json!([from])), ("touchMove", json!([to])), ("touchEnd", json!([]))] {
            self.browser.call("Input.dispatchTouchEvent", json!({ "type": kind, "touchPoints": points }));
        }
    }

    fn keys(&mut self, keys: &[&str], modifiers: u8) {
        for key in keys {
            self.browser
                .call("Input.dispatchKeyEvent", json!({ "type": "rawKeyDown", "key": key, "modifiers": modifiers }));
        }
    }

    fn is_painted(&mut self, colour: &str, across: f64, bytes: u64, peak: u64) -> bool {
        self.get(&format!("probe.isPainted('{colour}', {across}, {bytes}, {peak})")) == true
    }

    /// The starts of the text alternative's rows, which tell the zoom.
    fn zoom(&mut self) -> Value {
        self.get("probe.all('#timeline td:first-child').map((cell) => cell.textContent)")
    }
}

fn names_stay_text(browser: &Path) {
    let mut page = Page::open(browser, &[VERSION_1]);
    assert_eq!(page.get("probe.texts('.figure b')"), json!(["15 MiB", "19 MiB", "5", "0 B", "8 MiB", "1"]));
    let names = ["say \"hi\", twice", " =SUM(A1:A9)", "</script><img src=x onerror=alert(1)>", "<!--<script>"];
    page.shows("#moment", &names);
    page.shows("#failures", &["line 7", "workspace", "100 GiB", "weights", "does not say what refused it"]);
    page.shows("#never-freed", &["weights", "load_model"]);
    page.hover(0.8);
    page.shows(".tooltip", &["live 8.063 MiB", "held 19 MiB"]);
    assert_eq!(page.get("probe.all('img, main script').length"), 0);
    for (budget, peak) in [("device 1", "2.86 MiB"), ("pinned", "1 MiB"), ("system", "1000 B")] {
        page.press(budget);
        assert_eq!(page.text(".figure b"), peak);
    }
}

fn a_bare_trace_is_shown_by_event_and_size(browser: &Path) {
    let trace = "Action,Pointer,Size\nallocate,0x1,3000\nallocate,0x2,96\nfree,0x1,3000\nfree,0x2,96\n";
    let mut page = Page::open(browser, &[trace]);
    page.shows(".figures", &["Peak live 3.02 KiB", "Peak held – not in this trace"]);
    page.shows("#moment", &["By size", "2 KiB to 4 KiB"]);
    page.shows("#never-freed", &["Every block was freed."]);
    page.hover(0.75);
    page.shows(".tooltip", &["event 3", "live 96 B"]);
}

fn a_click_shows_a_moment_and_a_drag_what_grew(browser: &Path) {
    let mut page = Page::open(browser, &[&programs::leak(1.0)]);
    page.shows("#growing", &["log +400 MiB 40 500 ms the end"]);
    page.drag(10.25 / 40.0, 10.25 / 40.0);
    page.shows("#moment", &["Live at 10.2", "load 1.95 GiB", "step 1 GiB", "log 100 MiB"]);
    page.drag(10.75 / 40.0, 30.75 / 40.0);
    page.shows("#moment", &["What grew from 10.7", "By call site log +200 MiB By size", "log · 200 MiB"]);
    page.press("Reset zoom");
    assert_eq!(page.zoom()[6], "20 s");
    page.press("Show");
    page.shows("#moment", &["By call site log +400 MiB By size"]);
}

fn the_keyboard_does_the_same(browser: &Path) {
    let mut page = Page::open(browser, &[&programs::leak(360.0)]);
    page.shows("#subtitle", &["over 4 h"]);
    let is_focused = |page: &mut Page| {
        page.keys(&["Tab"], 0);
        page.get("document.activeElement.role") == "slider"
    };
    assert!((0..20).any(|_| is_focused(&mut page)));
    page.keys(&["Home", "PageUp", "ArrowRight", "ArrowRight", "ArrowLeft"], 0);
    assert_eq!(page.get("document.activeElement.ariaValueText"), "26 min 24 s: 2.99 GiB live");
    page.keys(&["PageUp", "PageUp"], SHIFT);
    page.shows("#moment", &["What grew from 26 min 24 s to 1 h 14 min 24 s", "log +80 MiB"]);
    page.keys(&["Enter"], 0);
    assert_eq!(page.zoom()[0], "26 min 24 s");
    page.keys(&["Escape"], 0);
    page.shows("#moment", &["Live at the peak"]);
    assert_eq!(page.zoom()[4], "1 h 20 min");
}

fn so_does_a_finger(browser: &Path) {
    let mut page = Page::open(browser, &[&programs::leak(1.0)]);
    page.resize(390);
    page.browser.call("Emulation.setTouchEmulationEnabled", json!({ "enabled": true }));
    page.touch(20.75 / 40.0, 20.75 / 40.0);
    page.shows("#moment", &["Live at 20.7", "log 210 MiB"]);
    page.shows(".tooltip", &["210 MiB log"]);
    page.touch(10.75 / 40.0, 30.75 / 40.0);
    page.shows("#moment", &["log +200 MiB"]);
}

fn a_thinned_timeline_keeps_its_plateaus(browser: &Path) {
    let mut page = Page::open(browser, &[&programs::plateaus()]);
    page.shows("#timeline", &["the longest state are kept"]);
    for start in [0.0, 0.3, 0.9] {
        for (offset, level) in [(0.005, 3), (0.075, 3), (0.085, 1), (0.095, 1)] {
            page.hover(start + offset);
            page.shows(".tooltip", &[&format!("live {level} GiB")]);
            assert!(page.is_painted("layer-0", start + offset, GIB / 2, 9 * GIB));
        }
    }
    let row = page.get("[...probe.all('#timeline tbody tr')[0].cells].map((cell) => cell.textContent)");
    assert_eq!(row, json!(["0 s", "batch: 2 GiB", "3 GiB", "9 GiB", "–"]));
}

fn sums_find_the_cause(browser: &Path) {
    let mut page = Page::open(browser, &[&programs::layers()]);
    page.shows("#moment", &["By scope net 5.86 GiB 85% block0 300 MiB", "reserve (net.c:7) 5.86 GiB"]);
    page.shows("#failures", &["limit of 8.00 GiB", "net 5.86 GiB 85% embedding 1 GiB 15% the rest 1 MiB"]);
    page.press("block (net.c:21)");
    let path = [
        "all stacks · 6.86 GiB",
        "main (net.c:51) · 5.86 GiB",
        "block (net.c:21) · 300 MiB",
        "reserve (net.c:7) · 300 MiB",
    ];
    assert_eq!(page.get("probe.texts('.frame')"), json!(path));
    page.get("probe.one('#flame input').click()");
    page.shows("#flame", &["c10::allocate"]);
}

fn the_view_survives_a_change_of_axis_and_a_reload(browser: &Path) {
    let mut page = Page::open(browser, &[VERSION_1]);
    page.press("pinned");
    let whole = page.zoom();
    page.drag(0.5, 0.9);
    let (zoom, moment) = (page.zoom(), page.text("#moment"));
    assert_ne!(zoom, whole);
    page.press("Events");
    let by_event = page.zoom();
    assert_eq!(by_event[0], "event 2");
    page.browser.load("Page.reload", json!({}));
    assert_eq!(page.zoom(), by_event);
    page.press("Time");
    assert_eq!((page.zoom(), page.text("#moment")), (zoom, moment));
    page.shows("#budgets [aria-pressed=true]", &["pinned"]);
}

fn the_theme_follows_the_system(browser: &Path) {
    let mut page = Page::open(browser, &[&programs::leak(1.0)]);
    let colours = ["light", "dark"].map(|theme| {
        page.set_theme(theme);
        assert!(page.is_painted("layer-0", 0.5, GIB / 3, 3414 * MIB), "{theme}");
        page.get("getComputedStyle(document.body).getPropertyValue('--layer-0')")
    });
    assert_ne!(colours[0], colours[1]);
}

fn long_names_break_nothing_at_any_width(browser: &Path) {
    let (mut program, long) = (Program::new(), "W".repeat(240));
    program.allocate(GIB, &format!("{long},{long},kept{long} < {long}"));
    for step in 0..10 {
        program.wait(1.0).allocate(GIB, &format!("{long}{step},a/{long},{long} < {long}{step}"));
    }
    let trace = format!("{}0:0:11,allocate failure,(nil),1,{long},{long},{long},{long}\n", program.trace);
    let mut page = Page::open(browser, &[&trace, VERSION_1]);
    for width in [320, 390, 641, 800, 1280] {
        page.resize(width);
        page.hover(0.5);
        assert_eq!(page.get("probe.overflowing()"), json!([]), "at {width} px");
        assert_eq!(page.get("document.documentElement.scrollWidth <= innerWidth"), true, "at {width} px");
    }
}

fn several_traces_share_a_page(browser: &Path) {
    let mut page = Page::open(browser, &[&programs::leak(1.0), programs::SPILLING]);
    page.shows("#traces", &["rank0.csv · device 0 3.33 GiB – 400 MiB 0"]);
    assert_eq!(page.get("probe.all('#spilled').length"), 0);
    page.press("rank1.csv");
    page.shows(".figures", &["Peak spilled 700 B"]);
    page.shows("#spilled", &["cache 600 B logits 300 B", "grow (a.py:2) 600 B"]);
}
