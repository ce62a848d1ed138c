//! A catalog's properties. They hold secrets, so no value is ever shown.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Duration;

use serde_json::Value as Json;

use crate::{Result, error};

/// Properties by name.
#[derive(Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(from = "HashMap<String, Json>")]
pub struct Config(pub HashMap<String, String>);

/// Servers send nulls, numbers and booleans too.
impl From<HashMap<String, Json>> for Config {
    fn from(given: HashMap<String, Json>) -> Self {
        let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), String::from);
        Self(given.into_iter().filter(|pair| !pair.1.is_null()).map(|(key, value)| (key, text(&value))).collect())
    }
}

impl Config {
    /// The first of `keys` that is set. PyIceberg and Java have their own names for most things.
    pub fn get(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().find_map(|key| self.0.get(*key).map(|value| value.trim()).filter(|value| !value.is_empty()))
    }

    /// The first of `keys` that is set, as `parse` takes it. An error says what was expected.
    pub fn parse<T>(&self, keys: &[&str], expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let Some((key, text)) = keys.iter().find_map(|key| Some((key, self.get(&[key])?))) else { return Ok(None) };
        parse(text).map(Some).ok_or_else(|| error!(Invalid, "the catalog property {key} must be {expected}"))
    }

    /// The first of `keys` that is set, as true or false.
    pub fn flag(&self, keys: &[&str]) -> Result<Option<bool>> {
        self.parse(keys, "true or false", |text| match text.to_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "on" | "1" => Some(true),
            "false" | "f" | "no" | "n" | "off" | "0" => Some(false),
            _ => None,
        })
    }

    /// A property in seconds, or else `default`.
    pub fn seconds(&self, key: &str, default: u64) -> Result<Duration> {
        let parse = |text: &str| Duration::try_from_secs_f64(text.parse().ok().filter(|seconds| *seconds > 0.0)?).ok();
        Ok(self.parse(&[key], "a number of seconds above zero", parse)?.unwrap_or(Duration::from_secs(default)))
    }

    /// Those whose names begin with `prefix`, without it, in order.
    pub fn under(&self, prefix: &str) -> BTreeMap<&str, &str> {
        self.0.iter().filter_map(|(key, value)| Some((key.strip_prefix(prefix)?, value.as_str()))).collect()
    }

    /// Those whose names begin with any of `prefixes`.
    pub fn only(&self, prefixes: &[&str]) -> Self {
        let kept = self.0.iter().filter(|(key, _)| prefixes.iter().any(|prefix| key.starts_with(prefix)));
        Self(kept.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    /// Fails if some of `keys` are set and others are not. Half a login must not fall back on another identity.
    pub fn check_together(&self, keys: &[&str]) -> Result<()> {
        let (given, missing): (Vec<&str>, Vec<&str>) = keys.iter().partition(|key| self.get(&[key]).is_some());
        match given.first().zip(missing.first()) {
            Some((given, missing)) => Err(error!(Invalid, "the catalog property {given} needs {missing} too")),
            None => Ok(()),
        }
    }

    /// These, with `others` on top.
    pub fn with(&self, others: &Self) -> Self {
        Self(self.0.iter().chain(&others.0).map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    /// `text`, which a server wrote, on one short line and without any secret of ours that it repeats.
    pub fn scrub(&self, text: &str, more_secrets: &[&str]) -> String {
        let secrets = self.0.iter().filter(|pair| is_secret(pair.0)).map(|pair| pair.1.as_str());
        let secrets = secrets.chain(more_secrets.iter().copied());
        let pieces = secrets.flat_map(|secret| [secret, secret.rsplit([':', ' ']).next().unwrap_or(secret)]);
        one_line(
            &pieces
                .filter(|piece| piece.len() > 3)
                .fold(text.into(), |text: String, piece| text.replace(piece, "(hidden)")),
        )
    }
}

/// Whether a property of this name may hold a secret.
pub fn is_secret(key: &str) -> bool {
    let words = ["secret", "password", "token", "credential", "access-key", "access.key", "account-key", "account.key"];
    let key = key.to_lowercase();
    let more = ["authorization", "api-key", "connection-string", "sse.key", "cryption-key"];
    words.iter().chain(&more).any(|word| key.contains(word))
}

/// Someone else's text, made fit for a message.
pub fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(300).collect()
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
