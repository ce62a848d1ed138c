//! Storage properties, of which those that a catalog hands out are fetched again before they expire.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use icefold_base::Result;
use icefold_base::config::Config;
use object_store::CredentialProvider;
use parking_lot::Mutex;

use super::encryption;
use super::signer::Signer;

/// Asks the catalog for a table's credentials again.
pub type Renew = Box<dyn Fn() -> BoxFuture<'static, Result<Granted>> + Send + Sync>;

/// What a catalog gave with a table.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Granted {
    /// For every location.
    pub config: Config,
    /// For the locations that begin with each prefix. The longest counts.
    pub by_prefix: Vec<(String, Config)>,
}

pub(super) struct Grant {
    base: Config,
    /// With the time, in milliseconds, from which it is due.
    granted: Mutex<(Granted, i64)>,
    renew: Option<tokio::sync::Mutex<Renew>>,
    /// Set if the catalog can be asked to sign requests. It is not handed on to other processes.
    pub(super) signer: OnceLock<Arc<dyn Signer>>,
}

fn now() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

impl Granted {
    /// Halfway to its expiry, or five minutes before, whichever is later. With no expiry given, after ten minutes.
    fn with_due_time(self) -> (Self, i64) {
        let configs = self.by_prefix.iter().map(|prefixed| &prefixed.1).chain([&self.config]);
        let expiries = configs.flat_map(|config| &config.0).filter(|(key, _)| key.contains("-expires-at"));
        let expiry = expiries.filter_map(|(_, millis)| millis.parse::<i64>().ok()).min();
        let left = expiry.map(|expiry| expiry.saturating_sub(now()));
        (self, now().saturating_add(left.map_or(600_000, |left| (left / 2).max(left.saturating_sub(300_000)).max(200))))
    }

    fn longest_prefix(&self, location: &str) -> Option<&(String, Config)> {
        let location = location.replacen("s3a://", "s3://", 1).replacen("s3n://", "s3://", 1);
        let covers = |prefix: &str| {
            location.starts_with(&prefix.replacen("s3a://", "s3://", 1)) || prefix.strip_suffix('/') == Some(&location)
        };
        self.by_prefix.iter().filter(|prefixed| covers(&prefixed.0)).max_by_key(|prefixed| prefixed.0.len())
    }
}

impl Grant {
    pub(super) fn fixed(base: Config) -> Self {
        Self { base, granted: Mutex::new((Granted::default(), i64::MAX)), renew: None, signer: OnceLock::new() }
    }

    pub(super) fn extended(&self, granted: Granted, renew: Renew) -> Self {
        Self {
            base: self.base.clone(),
            granted: Mutex::new(granted.with_due_time()),
            renew: Some(renew.into()),
            signer: OnceLock::new(),
        }
    }

    pub(super) fn prefix_of(&self, location: &str) -> String {
        self.granted.lock().0.longest_prefix(location).map_or_else(String::new, |prefixed| prefixed.0.clone())
    }

    /// The properties that hold at `location`.
    pub(super) fn at(&self, location: &str) -> Config {
        self.with_layer_at(&Config::default(), location)
    }

    /// The same, with a table's own between the catalog's and those that the catalog gave with the table.
    pub(super) fn with_layer_at(&self, of_table: &Config, location: &str) -> Config {
        let granted = &self.granted.lock().0;
        let own = granted.longest_prefix(location).map(|prefixed| &prefixed.1);
        [of_table, &granted.config].into_iter().chain(own).fold(self.base.clone(), |mut below, above| {
            // A vended key is the identity to use, and no way to a role. A session token belongs to its own key.
            if above.get(&["s3.access-key-id"]).is_some() {
                below
                    .0
                    .retain(|key, _| !["session-token", "role-arn", "role.arn"].iter().any(|end| key.ends_with(end)));
            }
            if above.get(&encryption::PROPERTIES).is_some() {
                below.0.retain(|key, _| !encryption::PROPERTIES.contains(&key.as_str()));
            }
            below.with(above)
        })
    }

    /// The catalog's own properties, and what it has granted.
    pub(super) async fn current(&self) -> (&Config, Granted) {
        self.renew_if_due().await;
        (&self.base, self.granted.lock().0.clone())
    }

    /// If renewing fails, the old credentials serve for as long as the store takes them.
    pub(super) async fn renew_if_due(&self) {
        let is_due = || self.granted.lock().1 <= now();
        let Some(renew) = self.renew.as_ref().filter(|_| is_due()) else { return };
        let renew = renew.lock().await;
        if is_due() {
            match tokio::time::timeout(Duration::from_secs(10), renew()).await {
                Ok(Ok(granted)) => *self.granted.lock() = granted.with_due_time(),
                Ok(Err(_)) => self.granted.lock().1 = now() + 5000,
                // Every request waits for a renewal, so a catalog that hangs is asked less often.
                Err(_) => self.granted.lock().1 = now() + 60_000,
            }
        }
    }
}

impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Grant")
    }
}

/// Credentials that `read` takes from the properties, afresh for each request.
pub(super) struct FromProperties<T> {
    grant: Arc<Grant>,
    location: String,
    read: Read<T>,
}

type Read<T> = Box<dyn Fn(&Config) -> Option<T> + Send + Sync>;

impl<T> FromProperties<T> {
    /// `None` if the properties hold none.
    pub(super) fn new(
        site: &super::Site,
        read: impl Fn(&Config) -> Option<T> + Send + Sync + 'static,
    ) -> Option<Arc<Self>> {
        read(&site.config)?;
        Some(Arc::new(Self { grant: site.grant.clone(), location: site.location.into(), read: Box::new(read) }))
    }
}

#[async_trait]
impl<T: Send + Sync> CredentialProvider for FromProperties<T> {
    type Credential = T;

    async fn get_credential(&self) -> object_store::Result<Arc<T>> {
        self.grant.renew_if_due().await;
        let withdrawn = || object_store::Error::Generic {
            store: "catalog",
            source: "the catalog no longer gives credentials".into(),
        };
        (self.read)(&self.grant.at(&self.location)).map(Arc::new).ok_or_else(withdrawn)
    }
}

impl<T> fmt::Debug for FromProperties<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FromProperties")
    }
}
