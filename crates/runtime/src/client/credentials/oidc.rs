//! The `oidc` auth provider: keeps its ID token fresh, and shares its tokens with kubectl through the kubeconfig.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde_json::Value;

use super::issuer;
use crate::client::user_entry::UserEntry;

/// A token is refreshed this long before it expires, as kubectl does.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);

/// The provider's `config`.
pub(super) type Settings = HashMap<String, String>;

/// An issuer may take each refresh token only once, so all clients of one kubeconfig user share its state.
static USERS: Mutex<Vec<(UserEntry, std::sync::Weak<Mutex<State>>)>> = Mutex::new(Vec::new());

pub(in crate::client) struct Oidc {
    state: Arc<Mutex<State>>,
    /// The settings that this client was built with.
    original: Settings,
    entry: Option<UserEntry>,
}

struct State {
    settings: Settings,
    /// What the kubeconfig last held. It is older than `settings` if a save failed.
    saved: Settings,
}

impl Oidc {
    pub(super) fn new(original: Settings, entry: Option<UserEntry>) -> Self {
        let mut users = USERS.lock();
        users.retain(|(_, state)| state.strong_count() > 0);
        let shared = users.iter().find(|(user, _)| Some(user) == entry.as_ref()).and_then(|(_, state)| state.upgrade());
        let state = shared.unwrap_or_else(|| {
            let state = Arc::new(Mutex::new(State { settings: original.clone(), saved: original.clone() }));
            users.extend(entry.clone().map(|entry| (entry, Arc::downgrade(&state))));
            state
        });
        Self { state, original, entry }
    }

    /// Returns a valid ID token, and when to ask again.
    pub(super) fn id_token(&self) -> Result<(String, Timestamp), String> {
        let mut state = self.state.lock();
        // kubectl, or a new login, may have replaced the tokens.
        let on_disk = self.entry.as_ref().and_then(UserEntry::provider_config);
        if let Some(settings) = on_disk.filter(|settings| *settings != state.saved) {
            *state = State { saved: settings.clone(), settings };
        }
        if ["idp-issuer-url", "client-id"].iter().any(|key| state.settings.get(*key) != self.original.get(*key)) {
            return Err("the kubeconfig's user now has another OIDC issuer or client, which needs a new client".into());
        }
        if let Some(token) = setting(&state.settings, "id-token") {
            let due = refresh_time(token)?;
            if Timestamp::now() < due {
                return Ok((token.into(), due));
            }
        }

        let tokens = issuer::refresh(&state.settings);
        let tokens = tokens.map_err(|cause| format!("cannot refresh the OIDC id-token: {cause}"))?;
        // The old refresh token is spent, whether or not an ID token came with the new one.
        let members = [("id-token", &tokens.id_token), ("refresh-token", &tokens.refresh_token)];
        let changes = members.into_iter().filter_map(|(key, token)| Some((key.to_owned(), token.clone()?)));
        self.update(&mut state, &changes.filter(|(_, token)| !token.is_empty()).collect());
        let token = tokens.id_token.ok_or("the OIDC issuer returned no id_token: log in with the scope openid")?;
        refresh_time(&token).map(|due| (token, due))
    }

    fn update(&self, state: &mut State, changes: &Settings) {
        state.settings.extend(changes.clone());
        match self.entry.as_ref().map(|entry| entry.save_provider_config(&state.settings)) {
            Some(Err(cause)) => tracing::warn!("the refreshed OIDC tokens are kept only in memory: {cause}"),
            _ => state.saved = state.settings.clone(),
        }
    }
}

pub(super) fn setting<'a>(settings: &'a Settings, key: &str) -> Option<&'a str> {
    settings.get(key).map(String::as_str).filter(|value| !value.is_empty())
}

/// A token without an `exp` claim counts as expired.
fn refresh_time(token: &str) -> Result<Timestamp, String> {
    let claims = || {
        let [_, claims, _] = token.split('.').collect::<Vec<_>>()[..] else { return None };
        serde_json::from_slice::<Value>(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()
    };
    let seconds = claims().ok_or("the OIDC id-token is not a JWT")?["exp"].as_f64().unwrap_or_default();
    let expiry = Timestamp::from_second(seconds.max(0.0) as i64).unwrap_or(Timestamp::MAX);
    Ok(expiry - MARGIN)
}
