//! Sends requests to a REST catalog, and tells one that never arrived from one whose answer was lost.

use std::collections::HashMap;
use std::sync::Arc;

use http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use icefold_base::config::Config;
use icefold_base::settings::{self, Scope, Work};
use icefold_base::{Error, ErrorKind, Result, bail, error};
use icefold_storage::Stores;
use icefold_storage::http::Trust;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::auth::Auth;
use super::aws::{self, Operation};
use super::endpoints::Endpoints;
use crate::exchange::{Answer, Lost, exchange};

/// A catalog that has said how it is configured.
pub(super) struct Client {
    pub(super) config: Config,
    pub(super) stores: Arc<Stores>,
    /// The tokens that came with tables, by their paths. They stand in for the catalog's in commits, reports and signing.
    pub(super) table_tokens: Mutex<HashMap<String, String>>,
    pub(super) endpoints: Endpoints,
    /// Up to and with the prefix.
    base: String,
    headers: HeaderMap,
    http: reqwest::Client,
    auth: Auth,
}

/// One part of a path or query, which cannot be taken for several.
pub(super) fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'*').remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}

impl Client {
    /// Asks the catalog for its configuration, which lies both under and over the user's.
    pub(super) async fn connect(own: &Config) -> Result<Self> {
        #[derive(Deserialize)]
        struct Configuration {
            #[serde(default)]
            defaults: Config,
            #[serde(default)]
            overrides: Config,
            endpoints: Option<Vec<String>>,
        }
        let first = Self::new(own.clone(), "", icefold_storage::http::client(own, "rest", 1, Trust::Bundle)?)?;
        let query = own.get(&["warehouse"]).map(|name| format!("?warehouse={}", escape(name))).unwrap_or_default();
        let given: Configuration = first.parse(&first.send(Method::GET, &format!("config{query}"), None).await?)?;
        let config = given.defaults.with(own).with(&given.overrides);
        let prefix = config.get(&["prefix"]).map(|prefix| format!("{}/", prefix.trim_matches('/'))).unwrap_or_default();
        let endpoints = Endpoints::new(&given.endpoints.unwrap_or_default());
        let client = Self { endpoints, ..Self::new(config, &prefix, first.http.clone())? };
        // Such a token opens far more than the catalog, so only the user may choose to send it.
        if client.auth.issuer().is_some() && client.auth.issuer() != first.auth.issuer() {
            bail!(Denied, "the server asks for a token of Google's or Entra's; to send it one, set auth.type yourself");
        }
        // The token that served so far still does.
        let keeps_auth = client.config.only(&Auth::PROPERTIES) == first.config.only(&Auth::PROPERTIES);
        Ok(if keeps_auth { Self { auth: first.auth, ..client } } else { client })
    }

    fn new(config: Config, prefix: &str, http: reqwest::Client) -> Result<Self> {
        let config = aws::defaults(&config).with(&config);
        settings::check(Scope::Rest, Work::Any, &config.0)?;
        let uri = config.get(&["uri"]).unwrap_or_default().trim_end_matches('/');
        let mut headers = HeaderMap::new();
        // A server that is offered `remote-signing` too may choose it, which is slower and of no use to a cluster.
        headers.insert("x-iceberg-access-delegation", HeaderValue::from_static("vended-credentials"));
        for (name, value) in config.0.iter().filter_map(|(key, value)| Some((key.strip_prefix("header.")?, value))) {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, value) = header.ok_or_else(|| error!(Invalid, "header.{name} is not a valid HTTP header"))?;
            headers.insert(name, value);
        }
        headers.remove(CONTENT_TYPE);
        let (base, auth) = (format!("{uri}/v1/{prefix}"), Auth::new(&config, uri, &headers)?);
        Ok(Self {
            stores: Arc::new(Stores::new(&config.0)),
            table_tokens: Mutex::default(),
            endpoints: Endpoints::default(),
            base,
            headers,
            http,
            auth,
            config,
        })
    }

    /// A namespace, as one part of a path or query.
    pub(super) fn spell(&self, levels: &[String]) -> String {
        let separator = self.config.get(&["namespace-separator"]).unwrap_or("%1F");
        Vec::from_iter(levels.iter().map(|level| escape(level))).join(separator)
    }

    /// The address of `path`, which follows the prefix.
    pub(super) fn url(&self, path: &str) -> String {
        format!("{}{path}", self.base)
    }

    /// Only a GET is ever sent again once it may have had an effect.
    pub(super) async fn send(&self, method: Method, path: &str, body: Option<&Json>) -> Result<Answer, Lost> {
        self.endpoints.check(&method, path)?;
        let of_table = self.table_tokens.lock().get(path.strip_suffix("/metrics").unwrap_or(path)).cloned();
        let of_table = of_table.filter(|_| method == Method::POST);
        let request = || self.request(method.clone(), &self.url(path), body);
        self.send_authorized(request, of_table.as_deref(), method == Method::GET).await
    }

    /// Posts `body` to the signer of the table at `path`. That has no effect, so it may be sent again.
    pub(super) async fn ask_signer(&self, url: &str, path: &str, headers: &HeaderMap, body: &Json) -> Result<Answer> {
        let of_table = self.table_tokens.lock().get(path).cloned();
        let request = || self.request(Method::POST, url, Some(body)).headers(headers.clone());
        Ok(self.send_authorized(request, of_table.as_deref(), true).await?)
    }

    fn request(&self, method: Method, url: &str, body: Option<&Json>) -> RequestBuilder {
        let request = self.http.request(method, url).headers(self.headers.clone());
        match body {
            Some(body) => request.header(CONTENT_TYPE, "application/json").body(body.to_string()),
            None => request,
        }
    }

    /// If the catalog's token is refused, the request is sent once more with a new one.
    async fn send_authorized(
        &self,
        make_request: impl Fn() -> RequestBuilder + Send + Sync,
        of_table: Option<&str>,
        is_repeatable: bool,
    ) -> Result<Answer, Lost> {
        let mut may_renew = true;
        loop {
            let (request, token) = self.auth.authorize(&self.http, make_request(), of_table).await?;
            let answer = exchange(&self.http, request, is_repeatable).await?;
            if !([401, 419].contains(&answer.status)
                && of_table.is_none()
                && std::mem::take(&mut may_renew)
                && self.auth.forget(token.as_deref()).await)
            {
                return Ok(Answer { token, ..answer });
            }
        }
    }

    /// Fails with advice if `answer` refuses what this server is known not to do.
    pub(super) fn check_known_limit(&self, operation: Operation, answer: &Answer) -> Result<()> {
        match aws::advice(&self.config, operation).filter(|_| [400, 405, 406, 501].contains(&answer.status)) {
            Some(advice) => self.check(answer).map_err(|error| error!(Unsupported, "{error}; {advice}")),
            None => Ok(()),
        }
    }

    /// The error that an answer is, if it is one.
    pub(super) fn check(&self, answer: &Answer) -> Result<()> {
        let reason = || self.config.scrub(&answer.reason(), answer.token.as_deref().as_slice());
        let (kind, what) = match answer.status {
            200..=299 => return Ok(()),
            300..=399 => (ErrorKind::Catalog, "has moved; give its new address as the uri"),
            401 | 419 => (ErrorKind::Denied, "does not accept the credentials"),
            403 => (ErrorKind::Denied, "does not allow this"),
            404 => (ErrorKind::NotFound, "has no such thing"),
            405 | 406 | 501 => (ErrorKind::Unsupported, "cannot do this"),
            400..=499 => (ErrorKind::Catalog, "refused the request"),
            _ => (ErrorKind::Catalog, "failed"),
        };
        Err(Error::new(kind, format!("the server {what} ({})", reason())))
    }

    pub(super) fn parse<T: DeserializeOwned>(&self, answer: &Answer) -> Result<T> {
        self.check(answer)?;
        let invalid = |_| error!(Catalog, "the server's answer is not that of an Iceberg REST catalog; check the uri");
        serde_json::from_slice(&answer.body).map_err(invalid)
    }

    /// The elements of the array `field`, from every page.
    pub(super) async fn list<T: DeserializeOwned>(&self, path: &str, query: &str, field: &str) -> Result<Vec<T>> {
        let size =
            self.config.get(&["rest-page-size"]).map(|size| format!("&pageSize={}", escape(size))).unwrap_or_default();
        let (mut all, mut page, mut seen) = (Vec::new(), String::new(), std::collections::HashSet::new());
        while seen.insert(page.clone()) {
            let path = format!("{path}?{query}pageToken={}{size}", escape(&page));
            let mut json: Json = self.parse(&self.send(Method::GET, &path, None).await?)?;
            let items = json.get_mut(field).map(Json::take).unwrap_or_default();
            let items = Option::<Vec<T>>::deserialize(items)
                .map_err(|cause| error!(Catalog, "cannot read a listing: {cause}"))?;
            all.extend(items.unwrap_or_default());
            match json["next-page-token"].as_str().filter(|next| !next.is_empty()) {
                Some(next) => page = next.into(),
                None => return Ok(all),
            }
        }
        Err(error!(Catalog, "the server's listing goes round in a circle"))
    }
}
