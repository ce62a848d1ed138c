//! The bodies of the requests and answers about tables.

use std::sync::Arc;

use iceberg::TableUpdate;
use icefold_base::config::Config;
use icefold_base::{Result, bail};
use icefold_storage::cloud::{Granted, remote_signing};
use icefold_table::TableVersion;
use icefold_table::catalog::{Commit, Described};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::client::Client;
use super::signer::{self, TableSigner};
use crate::exchange::Answer;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded {
    metadata_location: Option<String>,
    metadata: Json,
    config: Option<Config>,
    storage_credentials: Option<Vec<Prefixed>>,
    remote_signing_config: Option<signer::Extras>,
}

#[derive(Deserialize)]
pub(super) struct Committed {
    #[serde(rename = "metadata")]
    _metadata: serde::de::IgnoredAny,
}

#[derive(Deserialize)]
struct Prefixed {
    prefix: String,
    config: Config,
}

impl Loaded {
    fn take_grant(&mut self) -> Granted {
        let mut config = self.config.take().unwrap_or_default();
        // In the spelling that is looked up first, so that they override the catalog's in either.
        for keys in [signer::URI, signer::ENDPOINT] {
            if let Some(value) = config.get(&keys).map(String::from) {
                config.0.insert(keys[0].into(), value);
            }
        }
        if self.remote_signing_config.is_some() {
            config.0.entry("s3.remote-signing-enabled".into()).or_insert_with(|| "true".into());
        }
        config.0.retain(|key, _| {
            ["s3.", "client.", "http-client.", "gcs.", "adls."].iter().any(|store| key.starts_with(store))
        });
        let by_prefix = self.storage_credentials.take().into_iter().flatten();
        Granted { config, by_prefix: by_prefix.map(|each| (each.prefix, each.config)).collect() }
    }
}

/// The metadata file of the table in `answer`.
pub(super) fn metadata_location(client: &Client, answer: &Answer) -> Result<String> {
    Ok(client.parse::<Loaded>(answer)?.metadata_location.unwrap_or_default())
}

/// The table in `answer`. Its credentials are renewed by loading it from `path`.
pub(super) fn described(client: &Arc<Client>, path: String, answer: &Answer) -> Result<Described> {
    let mut loaded: Loaded = client.parse(answer)?;
    let own = loaded.config.clone().unwrap_or_default();
    if client.config.with(&own).get(&["scan-planning-mode"]).is_some_and(|mode| mode.eq_ignore_ascii_case("server")) {
        bail!(Unsupported, "scan-planning-mode is server, and only the client's own planning is supported");
    }
    keep_token(client, &path, &own)?;
    let (granted, mut stores) = (loaded.take_grant(), client.stores.clone());
    if !granted.config.0.is_empty() || !granted.by_prefix.is_empty() || remote_signing::is_asked_for(&client.config)? {
        let signer = Arc::new(TableSigner::new(client, &path, loaded.remote_signing_config.take())?);
        let client = client.clone();
        let renew = move || {
            let (client, path) = (client.clone(), path.clone());
            Box::pin(async move { granted_again(&client, &path).await }) as _
        };
        stores = Arc::new(stores.with_grant_and_signer(granted, Box::new(renew), signer));
    }
    Ok(Described {
        location: loaded.metadata_location.unwrap_or_default(),
        metadata: Some(loaded.metadata),
        stores: Some(stores),
    })
}

async fn granted_again(client: &Client, path: &str) -> Result<Granted> {
    let mut loaded: Loaded = client.parse(&client.send(Method::GET, path, None).await?)?;
    keep_token(client, path, &loaded.config.clone().unwrap_or_default())?;
    Ok(loaded.take_grant())
}

/// Keeps the token in `own`, which came with the table at `path`.
fn keep_token(client: &Client, path: &str, own: &Config) -> Result<()> {
    match own.get(&["token"]) {
        Some(token) => client.table_tokens.lock().insert(path.into(), token.into()),
        None if !own.under("urn:ietf:params:oauth:token-type:").is_empty() => {
            bail!(Unsupported, "the table comes with a token to exchange, which is not supported")
        }
        None => client.table_tokens.lock().remove(path),
    };
    Ok(())
}

/// The request that creates `draft`, or that only prepares to.
pub(super) fn creation(draft: &TableVersion, is_staged: bool) -> Json {
    let metadata = draft.metadata();
    let mut properties = metadata.properties().clone();
    properties.insert("format-version".into(), (draft.version() as u8).to_string());
    let mut request = json!({
        "name": draft.name().name,
        "schema": metadata.current_schema(),
        "partition-spec": metadata.default_partition_spec(),
        "write-order": metadata.default_sort_order(),
        "stage-create": is_staged,
        "properties": properties,
    });
    if !metadata.location().is_empty() {
        request["location"] = metadata.location().into();
    }
    request
}

/// The request that makes `commit`. For a staged table it begins with all that makes the table.
pub(super) fn change(commit: &Commit) -> Json {
    let metadata = commit.base().metadata();
    let mut updates = Vec::new();
    if commit.base_location().is_none() {
        updates = vec![
            TableUpdate::AssignUuid { uuid: metadata.uuid() },
            TableUpdate::UpgradeFormatVersion { format_version: metadata.format_version() },
            TableUpdate::AddSchema { schema: (**metadata.current_schema()).clone() },
            TableUpdate::SetCurrentSchema { schema_id: -1 },
            TableUpdate::AddSpec { spec: (**metadata.default_partition_spec()).clone().into_unbound() },
            TableUpdate::SetDefaultSpec { spec_id: -1 },
            TableUpdate::AddSortOrder { sort_order: (**metadata.default_sort_order()).clone() },
            TableUpdate::SetDefaultSortOrder { sort_order_id: -1 },
            TableUpdate::SetLocation { location: metadata.location().into() },
            TableUpdate::SetProperties { updates: metadata.properties().clone() },
        ];
    }
    for update in commit.updates() {
        match update {
            // Servers built on Java 1.8 or older take only one at a time.
            TableUpdate::RemoveSnapshots { snapshot_ids } => {
                updates.extend(snapshot_ids.iter().map(|&id| TableUpdate::RemoveSnapshots { snapshot_ids: vec![id] }))
            }
            other => updates.push(other.clone()),
        }
    }
    updates.retain(|update| match update {
        TableUpdate::SetProperties { updates } => !updates.is_empty(),
        TableUpdate::RemoveProperties { removals } => !removals.is_empty(),
        _ => true,
    });
    let mut updates = json!(updates);
    // Java takes a field that is null for one of the wrong type.
    let fields = updates.as_array_mut().into_iter().flatten().filter_map(Json::as_object_mut);
    fields.for_each(|fields| fields.retain(|_, value| !value.is_null()));
    json!({"requirements": commit.requirements(), "updates": updates})
}
