//! S3 requests that a catalog signs, so that the client needs no key. Start at [`Stores::with_grant_and_signer`].
//!
//! The catalog's client is the [`Signer`], since only it has the catalog's token. No signature is cached.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, HeaderName, HeaderValue};
use icefold_base::config::Config;
use icefold_base::{Result, bail, error};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};

use super::grant::Grant;
pub use super::signer::{Signed, Signer, Unsigned};
use super::{Connector, Granted, Renew, Site, Stores};

/// Whether `config` asks for remote signing, in Java's spelling or else in PyIceberg's.
pub fn is_asked_for(config: &Config) -> Result<bool> {
    Ok(config.flag(&["s3.remote-signing-enabled"])?.unwrap_or(config.get(&["s3.signer"]).is_some()))
}

impl Stores {
    /// As [`Self::with_grant`], with a `signer` for where the properties ask for one and hold no key.
    pub fn with_grant_and_signer(&self, granted: Granted, renew: Renew, signer: Arc<dyn Signer>) -> Self {
        let stores = self.with_grant(granted, renew);
        stores.grant.signer.get_or_init(|| signer);
        stores
    }
}

/// Has each request signed just before it is sent, so a retry gets a signature of its own.
#[derive(Clone)]
pub(super) struct SigningConnector {
    signer: Arc<dyn Signer>,
    grant: Arc<Grant>,
    location: String,
    region: String,
    inner: Connector,
}

impl SigningConnector {
    pub(super) fn new(site: &Site<'_>, region: &str) -> Result<Self> {
        if site.config.get(&["s3.signer"]).is_some_and(|name| name != "S3V4RestSigner") {
            bail!(Unsupported, "the only s3.signer that is supported is S3V4RestSigner");
        }
        let Some(signer) = site.grant.signer.get().cloned() else {
            bail!(
                Unsupported,
                "remote signing works only for a REST catalog's tables, and not on a cluster's executors; \
                 run without a cluster, have the catalog vend credentials, or set s3.access-key-id"
            )
        };
        let (grant, inner) = (site.grant.clone(), site.connector.clone());
        Ok(Self { signer, grant, location: site.location.into(), region: region.into(), inner })
    }

    async fn sign(&self, request: &mut HttpRequest) -> Result<()> {
        // A signer's address may expire, as credentials do.
        self.grant.renew_if_due().await;
        let (config, unsigned) = (self.grant.at(&self.location), Unsigned::of(request, &self.region));
        self.signer.sign(&config, &unsigned).await?.apply(request)
    }
}

impl Unsigned {
    fn of(request: &HttpRequest, region: &str) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut headers = BTreeMap::<String, Vec<String>>::new();
        for (name, value) in request.headers() {
            headers.entry(name.as_str().into()).or_default().push(text(value.as_bytes()));
        }
        let whole = request.uri().to_string();
        // Signers differ on whether a plus sign in a query is a space.
        let uri = match whole.split_once('?') {
            Some((path, query)) => format!("{path}?{}", query.replace('+', "%20")),
            None => whole.clone(),
        };
        let is_bulk_delete = request.method() == http::Method::POST && request.uri().query() == Some("delete");
        let body = request.body().as_bytes().filter(|_| is_bulk_delete).map(|bytes| text(&bytes[..]));
        Self { region: region.into(), uri, method: request.method().as_str().into(), headers, body }
    }
}

impl Signed {
    fn apply(self, request: &mut HttpRequest) -> Result<()> {
        let uri = self.uri.parse::<http::Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        // object_store panics on an address that only one of the two parsers takes.
        let uri = uri.filter(|_| url::Url::parse(&self.uri).is_ok());
        *request.uri_mut() = uri.ok_or_else(|| error!(Catalog, "the signer's uri is not an HTTP URL"))?;
        for (name, values) in self.headers {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(values.join(",")).ok());
            let (name, value) = header.ok_or_else(|| error!(Catalog, "the signer gave a header that is not valid"))?;
            // The first is about the signer's own answer.
            if name != CACHE_CONTROL && name != CONTENT_LENGTH {
                request.headers_mut().insert(name, value);
            }
        }
        Ok(())
    }
}

impl HttpConnector for SigningConnector {
    fn connect(&self, _options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for SigningConnector {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // The signer has been tried as often as is useful, and this kind is not tried again.
        let unsigned =
            |cause: icefold_base::Error| HttpError::new(HttpErrorKind::Unknown, cause.context("remote signing failed"));
        self.sign(&mut request).await.map_err(unsigned)?;
        self.inner.call(request).await
    }
}

impl std::fmt::Debug for SigningConnector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SigningConnector")
    }
}
