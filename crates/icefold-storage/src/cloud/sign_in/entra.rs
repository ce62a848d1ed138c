//! Microsoft Entra's tokens, in the order of Azure's `DefaultAzureCredential`: a client secret or a workload's identity
//! from the variables, or else the machine's identity, and then the login of the `az` command.

use std::sync::OnceLock;

use async_trait::async_trait;
use icefold_base::config::Config;
use icefold_base::{Result, bail, error};
use object_store::azure::{AzureCredential, AzureCredentialProvider, MicrosoftAzureBuilder};

use super::{Tokens, reason, retries, variable};
use crate::cloud::{Connector, endpoint_url};

const IDENTITY: [&str; 2] = ["auth.entra.managed_identity_client_id", "auth.entra.managed-identity-client-id"];

struct Entra {
    /// With what each is called in an error.
    sources: Vec<(&'static str, AzureCredentialProvider)>,
    /// The place of the first that gave a token. The identity does not change after that.
    chosen: OnceLock<usize>,
    config: Config,
}

pub(super) fn tokens(config: &Config) -> Result<Box<dyn Tokens>> {
    let (connector, mut sources) = (Connector::new(config)?, Vec::new());
    for (name, builder) in builders(config)? {
        let builder = builder.with_account("unused").with_container_name("unused");
        let store = builder.with_retry(retries()).with_http_connector(connector.clone()).build();
        let store = store.map_err(|cause| error!(Invalid, "cannot use {name}: {}", reason(&cause, config, None)))?;
        sources.push((name, store.credentials().clone()));
    }
    Ok(Box::new(Entra { sources, chosen: OnceLock::new(), config: config.clone() }))
}

/// Not `from_env`, which would put a storage account's key first.
fn builders(config: &Config) -> Result<Vec<(&'static str, MicrosoftAzureBuilder)>> {
    if let Some(secret) = variable("AZURE_CLIENT_SECRET") {
        return Ok(vec![("the client secret", application("AZURE_CLIENT_SECRET")?.with_client_secret(secret))]);
    }
    // Passing over these would sign in as someone else.
    if let Some(name) = ["AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_PASSWORD"].iter().find(|name| variable(name).is_some())
    {
        bail!(Unsupported, "auth.type entra cannot sign in with {name}; use AZURE_CLIENT_SECRET, or give a token");
    }
    if let Some(file) = variable("AZURE_FEDERATED_TOKEN_FILE") {
        let builder = application("AZURE_FEDERATED_TOKEN_FILE")?.with_federated_token_file(file);
        return Ok(vec![("the workload's identity", builder)]);
    }
    let (named, mut machine) = (config.get(&IDENTITY), MicrosoftAzureBuilder::new());
    if let Some(id) = named.map(String::from).or_else(|| variable("AZURE_CLIENT_ID")) {
        machine = machine.with_client_id(id);
    }
    if let Some(endpoint) = variable("IDENTITY_ENDPOINT") {
        machine = machine.with_msi_endpoint(url_in("IDENTITY_ENDPOINT", &endpoint)?);
    }
    let mut all = vec![("the machine's identity", machine)];
    if named.is_none() {
        all.push(("the az command", MicrosoftAzureBuilder::new().with_use_azure_cli(true)));
    }
    Ok(all)
}

/// The application whose proof is in the variable `proof`.
fn application(proof: &str) -> Result<MicrosoftAzureBuilder> {
    let Some((id, tenant)) = variable("AZURE_CLIENT_ID").zip(variable("AZURE_TENANT_ID")) else {
        bail!(Invalid, "{proof} needs AZURE_CLIENT_ID and AZURE_TENANT_ID too")
    };
    if !tenant.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c)) {
        bail!(Invalid, "AZURE_TENANT_ID has only letters, digits, dots and dashes");
    }
    let builder = MicrosoftAzureBuilder::new().with_client_id(id).with_tenant_id(tenant);
    Ok(match variable("AZURE_AUTHORITY_HOST") {
        Some(host) => builder.with_authority_host(url_in("AZURE_AUTHORITY_HOST", &host)?),
        None => builder,
    })
}

fn url_in(name: &str, value: &str) -> Result<String> {
    let url = endpoint_url(value).map_err(|_| error!(Invalid, "{name} is not an HTTP URL"))?;
    Ok(url.as_str().trim_end_matches('/').into())
}

#[async_trait]
impl Tokens for Entra {
    async fn token(&self) -> Result<String> {
        let mut failures = Vec::new();
        for (place, (name, provider)) in self.sources.iter().enumerate() {
            if self.chosen.get().is_some_and(|chosen| *chosen != place) {
                continue;
            }
            match provider.get_credential().await.as_deref() {
                Ok(AzureCredential::BearerToken(token)) => {
                    self.chosen.get_or_init(|| place);
                    return Ok(token.clone());
                }
                Ok(_) => failures.push(format!("{name} (it is no token)")),
                Err(cause) => {
                    let secret = variable("AZURE_CLIENT_SECRET");
                    failures.push(format!("{name} ({})", reason(cause, &self.config, secret.as_deref())));
                }
            }
        }
        bail!(
            Denied,
            "cannot get a token from Entra with {}; check AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET, or run az login",
            failures.join(" or ")
        )
    }
}
