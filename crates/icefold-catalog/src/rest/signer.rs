//! Has the catalog's signer sign the S3 requests of one table.
//!
//! Only the user's properties and the catalog's answers say where the signer is. A table's own properties never do, so
//! whoever can alter a table cannot have the token sent elsewhere.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use http::header::{HeaderMap, HeaderName, HeaderValue};
use icefold_base::config::Config;
use icefold_base::{Result, bail, error};
use icefold_storage::cloud::remote_signing::{Signed, Signer, Unsigned};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::client::Client;

/// Each in its older spelling, and then in its newer.
pub(super) const URI: [&str; 2] = ["s3.signer.uri", "signer.uri"];
pub(super) const ENDPOINT: [&str; 2] = ["s3.signer.endpoint", "signer.endpoint"];

/// A table's `remote-signing-config`: what to send along with each request to the signer.
#[derive(Deserialize)]
pub(super) struct Extras {
    properties: Option<Config>,
    headers: Option<HashMap<String, Vec<String>>>,
}

pub(super) struct TableSigner {
    client: Arc<Client>,
    /// The table's.
    path: String,
    /// Whether the signer is below the table's path, unless the properties say where it is.
    is_below_table: bool,
    properties: Config,
    headers: HeaderMap,
}

impl TableSigner {
    pub(super) fn new(client: &Arc<Client>, path: &str, extras: Option<Extras>) -> Result<Self> {
        let is_below_table = extras.is_some() || client.endpoints.declares(&Method::POST, &format!("{path}/sign"));
        let (properties, given) = extras.map(|extras| (extras.properties, extras.headers)).unwrap_or_default();
        let mut headers = HeaderMap::new();
        for (name, values) in given.unwrap_or_default() {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(values.join(", ")).ok());
            let (name, value) = header
                .ok_or_else(|| error!(Catalog, "the table's remote-signing-config has a header that is not valid"))?;
            headers.insert(name, value);
        }
        let properties = properties.unwrap_or_default();
        Ok(Self { client: client.clone(), path: path.into(), is_below_table, properties, headers })
    }

    fn url(&self, config: &Config) -> Result<String> {
        let is_url = |text: &str| url::Url::parse(text).is_ok_and(|url| ["http", "https"].contains(&url.scheme()));
        let url = match (config.get(&URI), config.get(&ENDPOINT)) {
            (_, Some(endpoint)) if is_url(endpoint) => endpoint.to_owned(),
            (None, None) if self.is_below_table => self.client.url(&format!("{}/sign", self.path)),
            (uri, endpoint) => {
                let uri = uri.or(self.client.config.get(&["uri"])).unwrap_or_default().trim_end_matches('/');
                format!("{uri}/{}", endpoint.unwrap_or("v1/aws/s3/sign").trim_start_matches('/'))
            }
        };
        if !is_url(&url) {
            bail!(Invalid, "s3.signer.uri or signer.uri must be like https://host/path");
        }
        Ok(url)
    }
}

#[async_trait]
impl Signer for TableSigner {
    async fn sign(&self, config: &Config, request: &Unsigned) -> Result<Signed> {
        // Without a `provider`, which older signers do not know, a request is for S3.
        let mut body = json!(request);
        if !self.properties.0.is_empty() {
            body["properties"] = json!(self.properties.0);
        }
        let url = self.url(config)?;
        let answer = self.client.ask_signer(&url, &self.path, &self.headers, &body).await?;
        self.client.check(&answer)?;
        serde_json::from_slice(&answer.body).map_err(|_| {
            error!(Catalog, "the answer is not that of a signer; check s3.signer.uri and s3.signer.endpoint")
        })
    }
}
