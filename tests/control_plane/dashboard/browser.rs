//! Headless Chromium, driven over the DevTools protocol on a pair of pipes.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe::{OpenOptions, Receiver, Sender};
use tokio::time::timeout;

use crate::harness::{PATIENCE, Process, eventually, eventually_eq, programs, run};

const FLAGS: &str = "--headless --remote-debugging-pipe --user-data-dir=profile
    --window-size=1440,900 --disable-gpu --disable-dev-shm-usage --no-first-run --no-proxy-server
    --disable-quic --disable-background-networking --disable-component-update --disable-sync";

const TWO_FRAMES: &str =
    "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => done(true))))";

/// A browser with one page. An exception or a breach of the page's CSP fails the test.
pub struct Browser {
    commands: Sender,
    replies: BufReader<Receiver>,
    last_id: u64,
    session: Option<Value>,
    process: Process,
    _dir: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let dir = TempDir::with_prefix("quotaview-").unwrap();
        let mut mkfifo = Command::new("mkfifo");
        mkfifo.args(["commands", "replies"]).current_dir(&dir);
        run(mkfifo).await.ok();
        let replies = OpenOptions::new().open_receiver(dir.path().join("replies")).unwrap();

        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$0" "$@" 4>replies 3<commands"#]).arg(chromium());
        command.args(FLAGS.split_whitespace());
        // Its sandbox refuses root.
        if dir.path().metadata().unwrap().uid() == 0 {
            command.arg("--no-sandbox");
        }
        command.current_dir(&dir).env("TMPDIR", dir.path());
        let process = Process::spawn(command, &dir.path().join("chromium.log"));
        let commands = eventually(PATIENCE, "Chromium to open its pipes", async || {
            process.assert_running();
            OpenOptions::new().open_sender(dir.path().join("commands"))
        })
        .await;

        let replies = BufReader::new(replies);
        let mut browser = Self { commands, replies, last_id: 0, session: None, process, _dir: dir };
        let page = browser.call("Target.createTarget", json!({"url": "about:blank"})).await;
        let attach = json!({"targetId": page["targetId"], "flatten": true});
        browser.session =
            Some(browser.call("Target.attachToTarget", attach).await["sessionId"].take());
        browser.call("Runtime.enable", json!({})).await;
        browser.call("Log.enable", json!({})).await;
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true})).await;
        browser
    }

    pub async fn open(&mut self, url: &str) {
        let result = self.call("Page.navigate", json!({"url": url})).await;
        assert!(result["errorText"].is_null(), "{url}: {result}");
    }

    /// The value of a JavaScript expression, or a description of why it has none.
    pub async fn evaluate(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut reply = self.exchange("Runtime.evaluate", params).await;
        reply.pointer_mut("/result/result/value").map(Value::take).unwrap_or(reply)
    }

    /// Waits until `expression` has the value `expected`.
    pub async fn expect(&mut self, expression: &str, expected: impl Into<Value>) {
        eventually_eq(PATIENCE, expression, expected.into(), async || {
            self.evaluate(expression).await
        })
        .await;
    }

    /// Waits until the visible elements that match `selector` have exactly these texts.
    pub async fn expect_texts(&mut self, selector: &str, expected: &[&str]) {
        let texts = format!(
            "[...document.querySelectorAll({selector:?})]
                .filter((element) => element.checkVisibility()).map((element) => element.textContent)"
        );
        self.expect(&texts, expected).await;
    }

    /// A page takes no input before it is first painted, so this clicks until the element has had it.
    pub async fn click(&mut self, selector: &str) {
        let aim = format!(
            "{{ const target = document.querySelector({selector:?});
                window.wasHit = false;
                target.addEventListener('click', () => wasHit = true, {{once: true}});
                const {{x, y, width, height}} = target.getBoundingClientRect();
                [x + width / 2, y + height / 2] }}"
        );
        eventually_eq(PATIENCE, &format!("a click on {selector}"), json!(true), async || {
            let point = self.evaluate(&aim).await;
            assert!(point.is_array(), "can't click {selector}: {point}");
            for kind in ["mousePressed", "mouseReleased"] {
                let event = json!({"type": kind, "x": point[0], "y": point[1], "button": "left", "clickCount": 1});
                self.call("Input.dispatchMouseEvent", event).await;
            }
            self.evaluate("wasHit").await
        })
        .await;
    }

    /// `key` is a character, or a name such as `ArrowDown`.
    pub async fn press(&mut self, key: &str) {
        self.evaluate(TWO_FRAMES).await;
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            named if named.len() > 1 => (0, ""),
            character => (0, character),
        };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event).await;
        }
    }

    /// Types over whatever the focused field holds.
    pub async fn retype(&mut self, text: &str) {
        self.evaluate("document.activeElement.select()").await;
        self.call("Input.insertText", json!({"text": text})).await;
    }

    pub async fn call(&mut self, method: &str, params: Value) -> Value {
        let mut reply = self.exchange(method, params).await;
        assert!(reply["error"].is_null(), "{method}: {reply}");
        reply["result"].take()
    }

    async fn exchange(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        self.commands.write_all(format!("{command}\0").as_bytes()).await.unwrap();
        loop {
            let mut bytes = Vec::new();
            let _ = timeout(PATIENCE, self.replies.read_until(0, &mut bytes)).await;
            assert_eq!(bytes.pop(), Some(0), "no reply to {method}:\n{}", self.process.log_tail());
            let message: Value = serde_json::from_slice(&bytes).unwrap();
            assert_ne!(message["method"], "Runtime.exceptionThrown", "{message}");
            assert_ne!(message["params"]["entry"]["source"], "security", "{message}");
            if message["id"] == self.last_id {
                return message;
            }
        }
    }
}

fn chromium() -> PathBuf {
    let installed = || {
        ["chromium", "chromium-browser", "google-chrome"].into_iter().find_map(programs::on_path)
    };
    env::var_os("CHROME_BIN").map(PathBuf::from).or_else(installed).expect(
        "the dashboard's tests need a browser: run `apt-get install chromium`, or set CHROME_BIN",
    )
}
