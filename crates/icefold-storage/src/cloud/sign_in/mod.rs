//! Tokens of Google's and of Microsoft Entra's for a REST catalog. Start at [`SignIn::new`].
//!
//! object_store finds, caches and renews them, for a store that is never contacted. It asks for one scope of each.
#![cfg_attr(not(any(feature = "azure", feature = "gcs")), allow(dead_code, reason = "the two kinds share it"))]

#[cfg(feature = "azure")]
mod entra;
#[cfg(feature = "gcs")]
mod google;

use async_trait::async_trait;
use icefold_base::config::Config;
use icefold_base::{Result, bail};
use object_store::RetryConfig;

/// Who gives the tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Issuer {
    /// `auth.type` `google`.
    Google,
    /// `auth.type` `entra`.
    Entra,
}

/// An identity at an [`Issuer`].
pub struct SignIn {
    issuer: Issuer,
    tokens: Box<dyn Tokens>,
}

#[async_trait]
trait Tokens: Send + Sync {
    async fn token(&self) -> Result<String>;
}

impl SignIn {
    /// The identity that a catalog's properties or the environment name. Nothing is contacted yet.
    pub fn new(issuer: Issuer, config: &Config) -> Result<Self> {
        let (keys, scope): (&[&str], &str) = match issuer {
            Issuer::Google => {
                (&["auth.google.scopes", "gcp.auth.scopes"], "https://www.googleapis.com/auth/cloud-platform")
            }
            Issuer::Entra => (&["auth.entra.scopes"], "https://storage.azure.com/.default"),
        };
        for key in keys {
            let asked = config.get(&[key]).unwrap_or_default();
            if asked.split([',', ' ']).any(|asked| !asked.is_empty() && asked != scope) {
                bail!(
                    Unsupported,
                    "{key} can only be {scope}; for another, give a token, or a credential with oauth2-server-uri and scope"
                );
            }
        }
        let tokens: Result<Box<dyn Tokens>> = match issuer {
            #[cfg(feature = "gcs")]
            Issuer::Google => google::tokens(config),
            #[cfg(not(feature = "gcs"))]
            Issuer::Google => Err(icefold_base::Error::left_out("auth.type google", "gcs")),
            #[cfg(feature = "azure")]
            Issuer::Entra => entra::tokens(config),
            #[cfg(not(feature = "azure"))]
            Issuer::Entra => Err(icefold_base::Error::left_out("auth.type entra", "azure")),
        };
        Ok(Self { issuer, tokens: tokens? })
    }

    /// Who gives the tokens.
    pub fn issuer(&self) -> Issuer {
        self.issuer
    }

    /// A bearer token that has not expired.
    pub async fn token(&self) -> Result<String> {
        self.tokens.token().await
    }
}

/// Few, since a machine outside the cloud waits for its metadata server in vain each time.
fn retries() -> RetryConfig {
    RetryConfig { max_retries: 2, ..super::retries() }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Why there is no token, without any secret that the issuer's answer repeats.
fn reason(cause: &(dyn std::error::Error + 'static), config: &Config, secret: Option<&str>) -> String {
    let root = std::iter::successors(Some(cause), |cause| cause.source()).last().unwrap_or(cause);
    config.scrub(&root.to_string(), secret.as_slice())
}
