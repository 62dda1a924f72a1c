//! Opens reports in headless Chromium, where probe.js uses them as a reader would. Ignored without a browser.

mod support;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use libtest_mimic::{Arguments, Trial};
use serde_json::{Value, json};
use support::{Scratch, VERSION_1};

const BROWSERS: [&str; 2] = ["chromium", "google-chrome"];
const FLAGS: [&str; 10] = [
    "--headless",
    "--no-sandbox", // CI runs as root, where the sandbox cannot start
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,900",
    "--virtual-time-budget=5000",
];

fn main() -> ExitCode {
    let path = env::var_os("PATH").unwrap_or_default();
    let browser = env::split_paths(&path).flat_map(|dir| BROWSERS.map(|name| dir.join(name))).find(|it| it.is_file());
    let trial = |name: &str, test: fn(&Path)| {
        let (skipped, browser): (bool, PathBuf) = (browser.is_none(), browser.clone().unwrap_or_default());
        let run = move || {
            test(&browser);
            Ok(())
        };
        Trial::test(name, run).with_ignored_flag(skipped)
    };
    let trials = vec![
        trial("a_labelled_trace_is_drawn_zooms_and_keeps_names_as_text", labelled_trace),
        trial("a_bare_trace_is_shown_by_event_and_size", bare_trace),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn look(browser: &Path, trace: &str) -> Value {
    let scratch = Scratch::with_trace(trace);
    assert!(scratch.cudapool(&["report", "trace.csv", "-o", "page.html"]).output().unwrap().status.success());
    let page = scratch.path("page.html");
    let probe = format!("<script>{}</script></head>", include_str!("probe.js"));
    fs::write(&page, fs::read_to_string(&page).unwrap().replacen("</head>", &probe, 1)).unwrap();
    let mut command = Command::new("timeout");
    command.arg("120").arg(browser).args(FLAGS).arg(format!("--user-data-dir={}", scratch.path("profile").display()));
    let output = command.arg("--dump-dom").arg(page).output().unwrap();
    let dom = String::from_utf8_lossy(&output.stdout);
    let findings = dom.split_once("<script id=\"findings\" type=\"application/json\">");
    let (_, findings) = findings.unwrap_or_else(|| panic!("no findings: {}", String::from_utf8_lossy(&output.stderr)));
    let seen: Value = serde_json::from_str(findings.split_once("</script>").unwrap().0).unwrap();
    assert_eq!(seen["errors"], json!([]));
    assert_eq!((&seen["requests"], &seen["injected"]), (&json!(0), &json!(0)));
    assert!(seen["live_pixels"].as_u64() > Some(1000), "{seen}");
    assert_eq!(seen["zoom"], json!({ "redrawn": true, "offers_reset": true, "restored": true }));
    seen
}

fn assert_shows(seen: &Value, part: &str, texts: &[&str]) {
    for text in texts {
        assert!(seen[part].as_str().is_some_and(|shown| shown.contains(text)), "{text:?} is not in {}", seen[part]);
    }
}

fn labelled_trace(browser: &Path) {
    let seen = look(browser, VERSION_1);
    assert_eq!(seen["figures"], json!(["15 MiB", "19 MiB", "5", "8 MiB", "1"]));
    let names = ["say \"hi\", twice", "\n=SUM(A1:A9)", "</script><img src=x onerror=alert(1)>", "<!--<script>"];
    assert_shows(&seen, "peak", &names);
    assert_shows(&seen, "failures", &["line 7", "workspace", "100 GiB", "weights"]);
    assert_shows(&seen, "never_freed", &["weights", "load_model"]);
    assert_shows(&seen, "tooltip", &["live 8 MiB", "held 19 MiB"]);
    assert_eq!(seen["peak_of_each_budget"], json!(["15 MiB", "2.86 MiB", "1 MiB", "1000 B"]));
}

fn bare_trace(browser: &Path) {
    let seen = look(browser, "Action,Pointer,Size\nallocate,0x1,3000\nallocate,0x2,96\nfree,0x1,3000\nfree,0x2,96\n");
    assert_eq!(seen["figures"], json!(["3.02 KiB", "2", "0 B", "0"]));
    assert_shows(&seen, "peak", &["By size", "2 KiB to 4 KiB"]);
    assert_shows(&seen, "never_freed", &["Every block was freed."]);
    assert_shows(&seen, "tooltip", &["event 3", "live 96 B"]);
}
