//! Headless Chromium, driven by WebDriver.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};

use base64::Engine;
use serde_json::{Value, json};

use super::{answer, http};

pub(super) struct Browser {
    driver: Child,
    session: String,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub(super) fn start() -> Self {
        let mut driver =
            Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn().expect("chromedriver");
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines().map_while(Result::ok);
        let port =
            lines.find_map(|line| Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned()));
        std::thread::spawn(move || lines.count());

        let profile = tempfile::tempdir().unwrap();
        let mut flags = vec![format!("--user-data-dir={}", profile.path().display())];
        let usual = "--headless --window-size=1400,1100 --disable-gpu --disable-dev-shm-usage --disable-quic --no-first-run \
                     --no-proxy-server --disable-background-networking --disable-component-update --disable-sync";
        flags.extend(usual.split(' ').map(String::from));
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        // Chromium has no sandbox for root, and will not start unless that is acknowledged.
        flags.extend((profile.path().metadata().unwrap().uid() == 0).then(|| "--no-sandbox".into()));

        let mut this =
            Self { driver, session: format!("http://127.0.0.1:{}/session", port.unwrap()), _profile: profile };
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = this.post("", &json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        this.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        this
    }

    pub(super) fn open(&self, url: &str) {
        self.post("/url", &json!({"url": url})).unwrap();
    }

    pub(super) fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", &json!({"script": format!("return {expression}"), "args": []})).unwrap()
    }

    pub(super) fn text(&self, selector: &str) -> String {
        self.evaluate(&format!("document.querySelector({}).innerText", json!(selector))).as_str().unwrap().into()
    }

    /// Gives false if there is no such element, or the page has just replaced it.
    pub(super) fn click(&self, xpath: &str) -> bool {
        self.act(xpath, "click", &json!({}))
    }

    pub(super) fn retype(&self, xpath: &str, text: &str) -> bool {
        self.act(xpath, "clear", &json!({})) && self.act(xpath, "value", &json!({"text": text}))
    }

    /// Among them are failed requests, and whatever the content security policy has blocked.
    pub(super) fn errors(&self) -> Value {
        self.post("/se/log", &json!({"type": "browser"})).unwrap()
    }

    pub(super) fn screenshot(&self) -> Vec<u8> {
        let reply: Value =
            serde_json::from_str(&answer(http().get(format!("{}/screenshot", self.session)).call()).1).unwrap();
        base64::prelude::BASE64_STANDARD.decode(reply["value"].as_str().unwrap()).unwrap()
    }

    fn act(&self, xpath: &str, deed: &str, body: &Value) -> bool {
        let Ok(found) = self.post("/element", &json!({"using": "xpath", "value": xpath})) else { return false };
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/{deed}"), body).is_ok()
    }

    fn post(&self, path: &str, body: &Value) -> Result<Value, String> {
        match answer(
            http().post(format!("{}{path}", self.session)).content_type("application/json").send(body.to_string()),
        ) {
            (200, text) => Ok(serde_json::from_str::<Value>(&text).unwrap()["value"].take()),
            (_, text) => Err(text),
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = http().delete(&self.session).call();
        _ = self.driver.kill();
        _ = self.driver.wait();
    }
}
