//! Azure Blob Storage and Data Lake Storage, at `abfss://container@account.dfs.core.windows.net/path`.

use std::sync::Arc;

use icefold_base::config::Config;
use icefold_base::{Result, bail, error};
use object_store::azure::{AzureAccessKey, AzureCredential, MicrosoftAzureBuilder};

use super::azure_deletes::AzureDeletes;
use super::grant::FromProperties;
use super::{Site, Store, endpoint_url, retries};
use crate::http;

const PRINCIPAL: [&str; 3] = ["adls.client-id", "adls.client-secret", "adls.tenant-id"];

/// Without credentials in the properties, it uses the `AZURE_*` variables, and then the machine's identity.
pub(super) fn store(site: Site<'_>) -> Result<Store> {
    let (config, (container, host)) = (&site.config, site.authority.split_once('@').unwrap_or((site.authority, "")));
    let named =
        config.get(&["adls.account-name", "adls.auth.shared-key.account.name"]).or(connection(config, "AccountName"));
    let from_environment = std::env::var("AZURE_STORAGE_ACCOUNT_NAME").ok();
    let (in_location, domain) = host.split_once('.').unwrap_or((host, "dfs.core.windows.net"));
    let Some(account) = Some(in_location).filter(|name| !name.is_empty()).or(named).or(from_environment.as_deref())
    else {
        bail!(Invalid, "it names no account; write container@account.dfs.core.windows.net, or set adls.account-name")
    };
    let of_java =
        config.get(&[&format!("adls.connection-string.{host}"), &format!("adls.connection-string.{account}")]);
    let endpoint = match (connection(config, "BlobEndpoint").or(of_java), config.get(&["adls.blob-storage-authority"]))
    {
        (Some(endpoint), _) => endpoint.into(),
        (_, Some(authority)) => {
            let scheme = config.get(&["adls.blob-storage-scheme"]).unwrap_or("https");
            if authority.starts_with('.') {
                format!("{scheme}://{account}{authority}")
            } else {
                format!("{scheme}://{authority}/{account}")
            }
        }
        _ if let Some(host) = config.get(&["adls.account-host"]) => host.into(),
        _ if config.get(&["adls.dfs-storage-authority"]).is_some() => {
            bail!(Invalid, "adls.dfs-storage-authority needs adls.blob-storage-authority too, which is the one in use")
        }
        _ => format!("https://{account}.{}", domain.replacen("dfs.", "blob.", 1)),
    };
    config.check_together(&PRINCIPAL)?;
    let builder = match PRINCIPAL.map(|key| config.get(&[key])) {
        // object_store would put a key or token from the variables before it.
        [Some(id), Some(secret), Some(tenant)] => std::env::var("AZURE_AUTHORITY_HOST")
            .into_iter()
            .fold(MicrosoftAzureBuilder::new(), MicrosoftAzureBuilder::with_authority_host)
            .with_client_secret_authorization(id, secret, tenant),
        _ => MicrosoftAzureBuilder::from_env(),
    };
    let (endpoint, is_anonymous) = (endpoint_url(&endpoint)?, config.flag(&["adls.anon"])?.unwrap_or(false));
    let builder = builder
        .with_account(account)
        .with_skip_signature(is_anonymous)
        .with_container_name(container)
        .with_endpoint(endpoint.as_str().trim_end_matches('/').into())
        .with_retry(retries())
        .with_http_connector(site.connector.clone());
    if account_key(config).is_some_and(|key| AzureAccessKey::try_new(key).is_err()) {
        bail!(Invalid, "its account key is not in base64");
    }
    let sas_keys = [format!("adls.sas-token.{host}"), format!("adls.sas-token.{account}"), "adls.sas-token".into()];
    let credential = FromProperties::new(&site, move |config| {
        let sas = config.get(&sas_keys.each_ref().map(String::as_str)).or(connection(config, "SharedAccessSignature"));
        // A signature is in base64, so a plus sign in it is no space.
        let pairs = |sas: &str| {
            form_urlencoded::parse(sas.trim_start_matches('?').replace('+', "%2B").as_bytes()).into_owned().collect()
        };
        sas.map(|sas| AzureCredential::SASToken(pairs(sas)))
            .or_else(|| Some(AzureCredential::AccessKey(AzureAccessKey::try_new(account_key(config)?).ok()?)))
            .or_else(|| Some(AzureCredential::BearerToken(config.get(&["adls.token"])?.into())))
    });
    let store =
        credential.into_iter().fold(builder, |builder, credential| builder.with_credentials(credential)).build();
    let store = Arc::new(store.map_err(|cause| error!(Invalid, "{}", http::root_cause(&cause)))?);
    let deletes = AzureDeletes {
        container: format!("{}/{container}", endpoint.as_str().trim_end_matches('/')),
        account: account.into(),
        credentials: (!is_anonymous).then(|| store.credentials().clone()),
        connector: site.connector.clone(),
    };
    Ok(Store { objects: store, put_options: Default::default(), deletes: Some(Arc::new(deletes)) })
}

fn account_key(config: &Config) -> Option<&str> {
    config.get(&["adls.account-key", "adls.auth.shared-key.account.key"]).or(connection(config, "AccountKey"))
}

/// One part of the connection string.
fn connection<'a>(config: &'a Config, name: &str) -> Option<&'a str> {
    let mut parts = config.get(&["adls.connection-string"])?.split(';').filter_map(|part| part.split_once('='));
    parts.find(|part| part.0.trim().eq_ignore_ascii_case(name)).map(|part| part.1)
}
