//! AWS credentials: those in the properties, else the standard chain of environment, profiles, SSO and roles.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use icefold_base::bail;
use icefold_base::config::Config;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, Credential, DefaultCredentialProvider, RequestSigner, SharedConfig,
    StaticCredentialProvider,
};
use reqsign_command_execute_tokio::TokioCommandExecute;
use reqsign_core::{Context, HttpSend, OsEnv, ProvideCredentialDyn, Signer, SigningCredential};
use reqsign_file_read_tokio::TokioFileRead;

use crate::http::root_cause;

/// A setting of one service, `s3`, `glue` or `rest`, or else of all.
fn setting<'a>(config: &'a Config, service: &str, name: &str) -> Option<&'a str> {
    config.get(&[&format!("{service}.{name}"), &format!("client.{name}")])
}

/// A file of variables saved on Windows leaves a carriage return, at which the signer would panic.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "")
}

/// The key that the properties give.
fn key(config: &Config, service: &str) -> Option<AwsCredential> {
    [service, "client"].into_iter().find_map(|scope| {
        let get = |name: &str| config.get(&[&format!("{scope}.{name}")]).map(printable);
        Some(AwsCredential {
            key_id: get("access-key-id")?,
            secret_key: get("secret-access-key")?,
            token: get("session-token"),
        })
    })
}

/// Fails on half a key, or half a role.
pub fn check_keys(config: &Config, service: &str) -> icefold_base::Result<()> {
    let has_role = of_role(config, service, "role-arn", "arn").is_some();
    if service != "rest" && !has_role && !config.under("client.assume-role.").is_empty() {
        bail!(Invalid, "the catalog properties client.assume-role.* need client.assume-role.arn");
    }
    [service, "client"].into_iter().try_for_each(|scope| {
        config.check_together(&[&format!("{scope}.access-key-id"), &format!("{scope}.secret-access-key")])
    })
}

/// A setting in PyIceberg's spelling, or else among Java's for a role, which are not for a REST catalog.
fn of_role<'a>(config: &'a Config, service: &str, name: &str, in_java: &str) -> Option<&'a str> {
    let of_java = config.get(&[&format!("client.assume-role.{in_java}")]).filter(|_| service != "rest");
    setting(config, service, name).or(of_java)
}

/// The key to sign with as it stands, unless it is only the way to a role.
pub fn direct_key(config: &Config, service: &str) -> Option<AwsCredential> {
    key(config, service).filter(|_| of_role(config, service, "role-arn", "arn").is_none())
}

/// The region and endpoint that the environment and the profile give.
pub async fn region_and_endpoint(config: &Config, service: &str) -> (Option<String>, Option<String>) {
    let shared =
        setting(config, service, "profile-name").into_iter().fold(SharedConfig::new(), SharedConfig::with_profile);
    let profile = shared.load(&context()).await.ok();
    let variable =
        |names: [&str; 2]| names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
    let region = of_role(config, service, "region", "region")
        .map(String::from)
        .or(variable(["AWS_REGION", "AWS_DEFAULT_REGION"]));
    let endpoint = variable(["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]);
    (
        region.or_else(|| Some(profile.as_ref()?.region()?.into())),
        endpoint.or_else(|| Some(profile.as_ref()?.endpoint_url()?.into())),
    )
}

/// Credentials from the standard chain, kept until they near their expiry.
pub struct Chain {
    context: Context,
    provider: Box<dyn ProvideCredentialDyn<Credential = Credential>>,
    profile: Option<String>,
    current: tokio::sync::Mutex<Option<Credential>>,
}

impl Chain {
    /// The properties that the chain for S3 goes by, as prefixes.
    pub(crate) const PROPERTIES: [&str; 6] =
        ["client.", "s3.access-key-id", "s3.secret-access-key", "s3.session-token", "s3.profile-name", "s3.role-"];

    /// The chain for `service`, which is `s3`, `glue` or `rest`. Nothing is contacted yet.
    pub fn new(config: &Config, service: &str, region: &str) -> icefold_base::Result<Self> {
        let (context, profile) = (context(), setting(config, service, "profile-name"));
        let mut chain = match profile {
            // A profile that is not there must not leave the machine's role to step in.
            Some(profile) => {
                let only_profiles = DefaultCredentialProvider::builder().no_env().no_web_identity().no_ecs().no_imds();
                only_profiles.with_profile(profile).build()
            }
            None => DefaultCredentialProvider::new(),
        };
        if let Some(AwsCredential { key_id, secret_key, token }) = key(config, service) {
            let own = StaticCredentialProvider::new(&key_id, &secret_key);
            chain = chain.push_front(token.iter().fold(own, |own, token| own.with_session_token(token)));
        }
        let provider: Box<dyn ProvideCredentialDyn<Credential = Credential>> =
            match of_role(config, service, "role-arn", "arn") {
                Some(role) => {
                    let signer = Signer::new(context.clone(), chain, RequestSigner::new("sts", region));
                    let assumed = AssumeRoleCredentialProvider::new(role.into(), signer).with_region(region.into());
                    Box::new(with_session(assumed.with_regional_sts_endpoint(), config, service)?)
                }
                None => Box::new(chain),
            };
        Ok(Self { context, provider, profile: profile.map(String::from), current: Default::default() })
    }
}

fn with_session(
    mut role: AssumeRoleCredentialProvider,
    config: &Config,
    service: &str,
) -> icefold_base::Result<AssumeRoleCredentialProvider> {
    let name = of_role(config, service, "role-session-name", "session-name").unwrap_or("icefold");
    role = role.with_role_session_name(name.into());
    if service == "rest" {
        return Ok(role);
    }
    if let Some(id) = config.get(&["client.assume-role.external-id"]) {
        role = role.with_external_id(id.into());
    }
    let seconds = config.parse(&["client.assume-role.timeout-sec"], "a number of seconds", |text| text.parse().ok())?;
    role = seconds.into_iter().fold(role, AssumeRoleCredentialProvider::with_duration_seconds);
    let tags = Vec::from_iter(config.under("client.assume-role.tags.").into_iter().map(|(k, v)| (k.into(), v.into())));
    Ok(if tags.is_empty() { role } else { role.with_tags(tags) })
}

#[async_trait]
impl CredentialProvider for Chain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let failed = |message: String| object_store::Error::Generic { store: "AWS", source: message.into() };
        let mut current = self.current.lock().await;
        if !current.as_ref().is_some_and(SigningCredential::is_valid) {
            let found = self.provider.provide_credential_dyn(&self.context).await;
            *current = found.map_err(|cause| failed(format!("cannot get AWS credentials: {}", root_cause(&cause))))?;
        }
        let hint = match &self.profile {
            Some(name) => format!("there is no AWS profile {name} with credentials; check s3.profile-name"),
            None => {
                "no AWS credentials were found; set s3.access-key-id and s3.secret-access-key, or an AWS profile".into()
            }
        };
        let Credential { access_key_id, secret_access_key, session_token, .. } =
            current.clone().ok_or_else(|| failed(hint))?;
        Ok(Arc::new(AwsCredential {
            key_id: printable(&access_key_id),
            secret_key: printable(&secret_access_key),
            token: session_token.as_deref().map(printable),
        }))
    }
}

impl fmt::Debug for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Chain")
    }
}

fn context() -> Context {
    Context::new()
        .with_env(OsEnv)
        .with_file_read(TokioFileRead)
        .with_http_send(Impatient)
        .with_command_execute(TokioCommandExecute)
}

/// How the chain reaches services. reqsign's own client would bring in a second version of reqwest.
#[derive(Debug)]
struct Impatient;

fn unexpected(cause: impl std::error::Error + 'static) -> reqsign_core::Error {
    reqsign_core::Error::unexpected(root_cause(&cause))
}

impl HttpSend for Impatient {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        // Off AWS nothing answers for the machine's role, and that must not take long to find out.
        let builder =
            reqwest::Client::builder().connect_timeout(Duration::from_secs(1)).timeout(Duration::from_secs(10));
        let builder = if request.uri().scheme_str() == Some("http") { builder.no_proxy() } else { builder };
        let response = builder.build().map_err(unexpected)?.execute(request.try_into().map_err(unexpected)?).await;
        let response = response.map_err(unexpected)?;
        let (status, headers) = (response.status(), response.headers().clone());
        let mut whole = http::Response::new(response.bytes().await.map_err(unexpected)?);
        (*whole.status_mut(), *whole.headers_mut()) = (status, headers);
        Ok(whole)
    }
}
