//! What is asked of a catalog that signs S3 requests, and what it answers.

use std::collections::BTreeMap;

use async_trait::async_trait;
use icefold_base::Result;
use icefold_base::config::Config;
use serde::{Deserialize, Serialize};

/// Has requests signed.
#[async_trait]
pub trait Signer: Send + Sync {
    /// `config` holds the storage properties as they are now, which say where the signer is.
    async fn sign(&self, config: &Config, request: &Unsigned) -> Result<Signed>;
}

/// The REST specification's `RemoteSignRequest`. Its headers may hold an encryption key, so it has no `Debug`.
#[derive(Serialize)]
pub struct Unsigned {
    pub(super) region: String,
    pub(super) uri: String,
    pub(super) method: String,
    pub(super) headers: BTreeMap<String, Vec<String>>,
    /// Only of a bulk delete, whose URL does not say which files it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) body: Option<String>,
}

/// The REST specification's `RemoteSignResult`.
#[derive(Deserialize)]
pub struct Signed {
    pub(super) uri: String,
    pub(super) headers: BTreeMap<String, Vec<String>>,
}
