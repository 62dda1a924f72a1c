//! Drives headless Chromium through its DevTools pipe, so that keys, touches and clicks arrive as a reader's would.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

const FLAGS: [&str; 9] = [
    "--headless",
    "--no-sandbox", // CI runs as root, where the sandbox cannot start
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
];
/// Chromium reads descriptor 3 and writes 4.
const LAUNCH: &str = r#"exec timeout 300 "$@" 3<&0 4>&1 0</dev/null 1>/dev/null 2>&1"#;
/// Lets resize observers and the charts' drawing run.
const SETTLE: &str = "for (const _ of 'abc') await new Promise(requestAnimationFrame);";

pub struct Chromium {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    calls: u64,
}

impl Chromium {
    pub fn start(program: &Path, profile: &Path) -> Self {
        let mut command = Command::new("sh");
        command
            .args(["-c", LAUNCH, "sh"])
            .arg(program)
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", profile.display()));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut this = Self { process, replies, session: Value::Null, calls: 0 };
        let tab = this.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        this.session =
            this.call("Target.attachToTarget", json!({ "targetId": tab, "flatten": true }))["sessionId"].take();
        this.call("Page.enable", json!({}));
        this
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        let id = self.send(method, parameters);
        let mut reply = self.receive(|message| message["id"] == id);
        assert!(reply["error"].is_null(), "{method}: {reply}");
        reply["result"].take()
    }

    /// Makes a call that loads a page, and waits for that.
    pub fn load(&mut self, method: &str, parameters: Value) {
        self.send(method, parameters);
        self.receive(|message| message["method"] == "Page.loadEventFired");
    }

    /// The value of a JavaScript expression, once the page is at rest.
    pub fn get(&mut self, expression: &str) -> Value {
        let expression = format!("(async () => {{ {SETTLE} return {expression}; }})()");
        let mut reply = self
            .call("Runtime.evaluate", json!({ "expression": expression, "awaitPromise": true, "returnByValue": true }));
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply}");
        reply["result"]["value"].take()
    }

    fn send(&mut self, method: &str, parameters: Value) -> u64 {
        self.calls += 1;
        let mut message = json!({ "id": self.calls, "method": method, "params": parameters });
        if !self.session.is_null() {
            message["sessionId"] = self.session.clone();
        }
        self.process.stdin.as_ref().unwrap().write_all(format!("{message}\0").as_bytes()).unwrap();
        self.calls
    }

    fn receive(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let messages = (&mut self.replies).split(0).map(|bytes| serde_json::from_slice(&bytes.unwrap()).unwrap());
        messages.into_iter().find(is_wanted).expect("the browser has ended")
    }
}

impl Drop for Chromium {
    /// It ends when its pipe is closed.
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        _ = self.process.wait();
    }
}
