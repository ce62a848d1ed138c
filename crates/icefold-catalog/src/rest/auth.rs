//! Proves who is asking: with a token, OAuth2 client credentials, a password or a cloud's sign-in, and with an AWS
//! signature.

use std::time::{Duration, Instant};

use http::header::{AUTHORIZATION, HeaderMap};
use icefold_base::config::Config;
use icefold_base::{Result, bail, error};
use icefold_storage::cloud::sign_in::{Issuer, SignIn};
use icefold_storage::http::{Trust, root_cause};
use reqwest::{Client, Request, RequestBuilder};
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::exchange::{Answer, exchange};

pub(super) struct Auth {
    config: Config,
    basic: Option<(String, String)>,
    oauth: Option<OAuth>,
    sign_in: Option<SignIn>,
    token: Mutex<Option<Token>>,
    takes_tokens: bool,
    signs: bool,
    /// With the region.
    #[cfg(feature = "s3")]
    signer: crate::sigv4::Signer,
}

struct OAuth {
    url: String,
    form: Vec<(&'static str, String)>,
    headers: HeaderMap,
    /// The client's id and secret, unless they are in the form.
    basic: Option<(String, String)>,
    /// Set if the token server is not reached as the catalog is.
    http: Option<Client>,
}

struct Token {
    text: String,
    renew_at: Option<Instant>,
}

impl Auth {
    /// The properties that it goes by, as prefixes.
    pub(super) const PROPERTIES: [&str; 11] = [
        "token",
        "credential",
        "oauth2-",
        "scope",
        "audience",
        "resource",
        "auth.",
        "gcp.auth.",
        "rest.",
        "client.",
        "header.",
    ];

    pub(super) fn new(config: &Config, uri: &str, headers: &HeaderMap) -> Result<Self> {
        // An environment variable cannot spell an underscore.
        let nested = |name: &str| config.get(&[name, &name.replace('_', "-"), &format!("rest.{name}")]);
        let kind = nested("auth.type").unwrap_or("oauth2").to_lowercase();
        let issuer = match kind.as_str() {
            "google" | "org.apache.iceberg.gcp.auth.googleauthmanager" => Some(Issuer::Google),
            "entra" => Some(Issuer::Entra),
            _ => None,
        };
        if issuer.is_none() && !["oauth2", "legacyoauth2", "basic", "sigv4", "noop", "none"].contains(&kind.as_str()) {
            bail!(Unsupported, "auth.type {kind} is not supported; use oauth2, basic, sigv4, google, entra or a token");
        }
        let basic = nested("auth.basic.username").zip(nested("auth.basic.password")).filter(|_| kind == "basic");
        if kind == "basic" && basic.is_none() {
            bail!(Invalid, "basic authentication needs auth.basic.username and auth.basic.password");
        }
        if kind != "basic" && nested("auth.basic.username").is_some() && nested("auth.type").is_none() {
            bail!(Invalid, "auth.basic.username needs auth.type basic");
        }
        let client = nested("auth.oauth2.client_id").zip(nested("auth.oauth2.client_secret"));
        if client.is_none() && nested("auth.oauth2.client_id").or(nested("auth.oauth2.client_secret")).is_some() {
            bail!(Invalid, "auth.oauth2.client_id and auth.oauth2.client_secret need each other");
        }
        let takes_tokens = issuer.is_none() && !["basic", "noop", "none"].contains(&kind.as_str());
        let form = |pairs: &[(&'static str, Option<&str>)]| {
            let given =
                pairs.iter().filter_map(|(key, value)| Some((*key, value.filter(|value| !value.is_empty())?.into())));
            given.chain([("grant_type", "client_credentials".into())]).collect()
        };
        let url = nested("auth.oauth2.token_url").or(config.get(&["oauth2-server-uri"]));
        let url = url.map_or_else(|| format!("{uri}/v1/oauth/tokens"), String::from);
        // PyIceberg asks in one way for each spelling, and servers are set up to match.
        let oauth = match (client, config.get(&["credential"])) {
            _ if !takes_tokens => None,
            (Some((id, secret)), _) => {
                let form = form(&[("scope", nested("auth.oauth2.scope"))]);
                let http = Some(icefold_storage::http::client(config, "rest", 1, Trust::BundleAndSystem)?);
                Some(OAuth { url, form, headers: HeaderMap::new(), basic: Some((id.into(), secret.into())), http })
            }
            (_, Some(both)) => {
                let (id, secret) = both.split_once(':').unwrap_or(("", both));
                let form = form(&[
                    ("client_id", Some(id)),
                    ("client_secret", Some(secret)),
                    ("scope", config.get(&["scope"]).or(Some("catalog"))),
                    ("audience", config.get(&["audience"])),
                    ("resource", config.get(&["resource"])),
                ]);
                Some(OAuth { url, form, headers: headers.clone(), basic: None, http: None })
            }
            _ => None,
        };
        let token = config.get(&["token"]).filter(|_| takes_tokens && client.is_none());
        Ok(Self {
            takes_tokens,
            config: config.clone(),
            basic: basic.map(|(name, password)| (name.into(), password.into())),
            oauth,
            sign_in: issuer.map(|issuer| SignIn::new(issuer, config)).transpose()?,
            token: Mutex::new(token.map(|text| Token { text: text.into(), renew_at: None })),
            signs: kind == "sigv4" || config.flag(&["rest.sigv4-enabled"])?.unwrap_or(false),
            #[cfg(feature = "s3")]
            signer: Default::default(),
        })
    }

    /// The cloud whose token is sent, if any.
    pub(super) fn issuer(&self) -> Option<Issuer> {
        self.sign_in.as_ref().map(SignIn::issuer)
    }

    /// The request as it is to be sent, and the token that it carries.
    pub(super) async fn authorize(
        &self,
        http: &Client,
        mut request: RequestBuilder,
        of_table: Option<&str>,
    ) -> Result<(Request, Option<String>)> {
        let token = match of_table.filter(|_| self.takes_tokens) {
            Some(token) => Some(token.into()),
            None => self.current_token(http).await?,
        };
        request = match (&self.basic, &token) {
            (Some((name, password)), _) => request.basic_auth(name, Some(password)),
            (_, Some(token)) => request.bearer_auth(token),
            _ => request,
        };
        let mut request =
            request.build().map_err(|cause| error!(Invalid, "cannot make a request: {}", root_cause(&cause)))?;
        // Ours goes before one among the custom headers.
        if let Some(last) = request.headers().get_all(AUTHORIZATION).iter().next_back().cloned() {
            request.headers_mut().insert(AUTHORIZATION, last);
        }
        if self.signs {
            #[cfg(feature = "s3")]
            self.signer.sign(&self.config, "rest", &mut request).await?;
            #[cfg(not(feature = "s3"))]
            return Err(icefold_base::Error::left_out("signing for AWS", "s3"));
        }
        Ok((request, token))
    }

    /// Forgets a token that was refused. False if there is no way to get another.
    pub(super) async fn forget(&self, refused: Option<&str>) -> bool {
        if self.oauth.is_some() {
            self.token.lock().await.take_if(|token| Some(token.text.as_str()) == refused);
        }
        self.oauth.is_some()
    }

    async fn current_token(&self, http: &Client) -> Result<Option<String>> {
        if let Some(sign_in) = &self.sign_in {
            return sign_in.token().await.map(Some);
        }
        let mut token = self.token.lock().await;
        let is_due = token.as_ref().is_none_or(|token| token.renew_at.is_some_and(|time| time <= Instant::now()));
        if let Some(oauth) = self.oauth.as_ref().filter(|_| is_due) {
            *token = Some(self.fetch_token(http, oauth).await?);
        }
        Ok(token.as_ref().map(|token| token.text.clone()))
    }

    async fn fetch_token(&self, http: &Client, oauth: &OAuth) -> Result<Token> {
        #[derive(Deserialize)]
        struct Granted {
            access_token: String,
            expires_in: Option<serde_json::Value>,
        }
        let (asked, http) = (Instant::now(), oauth.http.as_ref().unwrap_or(http));
        let mut request = http.post(&oauth.url).headers(oauth.headers.clone()).form(&oauth.form);
        if let Some((id, secret)) = &oauth.basic {
            request = request.basic_auth(id, Some(secret));
        }
        let request = request.build().map_err(|_| error!(Invalid, "oauth2-server-uri is not a URL"))?;
        let answer: Answer =
            exchange(http, request, true).await.map_err(|lost| lost.error.context("cannot get a token"))?;
        match serde_json::from_slice::<Granted>(&answer.body) {
            Ok(granted) if answer.status < 300 => {
                let seconds =
                    granted.expires_in.and_then(|value| value.as_u64().or_else(|| value.as_str()?.parse().ok()));
                let renew_at = seconds.and_then(|seconds| asked.checked_add(Duration::from_secs(seconds) / 10 * 8));
                Ok(Token { text: granted.access_token, renew_at })
            }
            _ if [400, 401, 403].contains(&answer.status) => {
                bail!(Denied, "the token server refused the credential ({})", self.config.scrub(&answer.reason(), &[]))
            }
            _ => bail!(Catalog, "the token server gave no token (HTTP {})", answer.status),
        }
    }
}
