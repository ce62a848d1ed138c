//! Calls Glue, in AWS's JSON protocol.

use std::time::Duration;

use icefold_base::config::Config;
use icefold_base::{Error, ErrorKind, Result, bail, error};
use icefold_storage::http::{self, Trust};
use serde_json::{Value as Json, json};

use crate::exchange::{Lost, exchange};
use crate::sigv4::Signer;

const TRIES_WHEN_THROTTLED: u32 = 7;

#[derive(Debug)]
pub(super) struct Client {
    pub(super) config: Config,
    http: reqwest::Client,
    signer: Signer,
}

/// What Glue answered.
pub(super) struct Reply {
    body: Json,
    /// The exception's name, and what a user is told of it.
    failure: Option<(String, Lost)>,
}

impl Reply {
    pub(super) fn threw(&self, exception: &str) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.0 == exception)
    }

    pub(super) fn returned(self) -> Result<Json, Lost> {
        self.failure.map_or(Ok(self.body), |failure| Err(failure.1))
    }

    /// False if it threw one of `exceptions`, and true if it threw none at all.
    pub(super) fn unless(self, exceptions: &[&str]) -> Result<bool, Lost> {
        if exceptions.iter().any(|own| self.threw(own)) { Ok(false) } else { self.returned().map(|_| true) }
    }
}

impl Client {
    pub(super) fn new(config: Config) -> Result<Self> {
        let http = http::client(&config, "glue", 1, Trust::BundleAndSystem)?;
        Ok(Self { config, http, signer: Signer::default() })
    }

    async fn endpoint(&self) -> Result<String> {
        let variable = |name: &&str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let ambient = ["AWS_ENDPOINT_URL_GLUE", "AWS_ENDPOINT_URL"].iter().find_map(variable);
        if let Some(given) = self.config.get(&["glue.endpoint"]).map(String::from).or(ambient) {
            return Ok(given);
        }
        let region = self.signer.region(&self.config, "glue").await?;
        if !region.chars().all(|own| own.is_ascii_alphanumeric() || own == '-') {
            bail!(Invalid, "a region has only letters, digits and dashes in its name");
        }
        Ok(format!("https://glue.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" }))
    }

    /// Only a `Get` is ever sent again once it may have had an effect.
    pub(super) async fn call(&self, action: &str, mut body: Json) -> Result<Reply, Lost> {
        if let Some(account) = self.config.get(&["glue.id"]) {
            body["CatalogId"] = json!(account);
        }
        let mut tries = 0;
        loop {
            let request = self.http.post(self.endpoint().await?).header("x-amz-target", format!("AWSGlue.{action}"));
            let request = request.header("content-type", "application/x-amz-json-1.1").body(body.to_string());
            let mut request = request.build().map_err(|_| error!(Invalid, "glue.endpoint is not a URL"))?;
            self.signer.sign(&self.config, "glue", &mut request).await?;
            let answer = exchange(&self.http, request, action.starts_with("Get")).await?;
            let reply = self.reply(answer.status, &answer.body);
            tries += 1;
            if !reply.threw("ThrottlingException") || tries == TRIES_WHEN_THROTTLED {
                return Ok(reply);
            }
            tokio::time::sleep(Duration::from_millis(100 << tries).mul_f64(0.5 + rand::random::<f64>() / 2.0)).await;
        }
    }

    fn reply(&self, status: u16, bytes: &[u8]) -> Reply {
        let body = if bytes.is_empty() { json!({}) } else { serde_json::from_slice(bytes).unwrap_or_default() };
        // A gateway's own page may come with a status of success.
        if status == 200 && body.is_object() {
            return Reply { body, failure: None };
        }
        let exception = body["__type"].as_str().and_then(|own| own.rsplit('#').next()).unwrap_or_default().to_owned();
        let is_denied =
            status == 403 || ["Signature", "AccessDenied", "Token", "Client"].iter().any(|own| exception.contains(own));
        // The answer to a wrong signature repeats the request, with its token.
        let message =
            body["Message"].as_str().or(body["message"].as_str()).filter(|_| !exception.contains("Signature"));
        let said = self.config.scrub(&format!("{exception} {}", message.unwrap_or_default()), &[]);
        let kind = if is_denied { ErrorKind::Denied } else { ErrorKind::Catalog };
        let may_have_arrived = !(400..500).contains(&status) || status == 408 || exception.contains("Timeout");
        let error = Error::new(kind, format!("Glue answered HTTP {status}: {said}"));
        Reply { body, failure: Some((exception, Lost { error, may_have_arrived })) }
    }

    /// The elements of the array `field`, from every page. None if what they are in does not exist.
    pub(super) async fn list(&self, action: &str, mut body: Json, field: &str) -> Result<Vec<Json>> {
        let (mut all, mut seen) = (Vec::new(), std::collections::HashSet::new());
        loop {
            let reply = self.call(action, body.clone()).await?;
            if reply.threw("EntityNotFoundException") {
                return Ok(all);
            }
            let page = reply.returned()?;
            all.extend(page[field].as_array().into_iter().flatten().cloned());
            match page["NextToken"].as_str().filter(|next| !next.is_empty()) {
                Some(next) if !seen.insert(next.to_owned()) => bail!(Catalog, "Glue's listing goes round in a circle"),
                Some(next) => body["NextToken"] = json!(next),
                None => return Ok(all),
            }
        }
    }
}
