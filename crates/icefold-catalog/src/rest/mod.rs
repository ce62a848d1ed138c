//! The REST catalog. See <https://iceberg.apache.org/rest-catalog-spec/>.

mod auth;
mod aws;
mod client;
mod endpoints;
mod signer;
mod tables;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use icefold_base::config::Config;
use icefold_base::{Error, ErrorKind, Result, bail, names};
use icefold_table::catalog::{Catalog, Commit, CommitOutcome, Described};
use icefold_table::{TableName, TableVersion};
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value as Json, json};
use tokio::sync::OnceCell;

use self::aws::Operation;
use self::client::{Client, escape};
use self::endpoints::ANY_TABLE;
use crate::exchange::{self, Answer};

pub(super) struct RestCatalog {
    name: String,
    config: Config,
    client: OnceCell<Arc<Client>>,
    /// The namespaces that were listed with a dot inside a level, which their names alone would not show.
    dotted: Mutex<HashMap<String, Vec<String>>>,
}

impl RestCatalog {
    pub(super) fn new(name: &str, config: Config) -> Result<Self> {
        let uri = url::Url::parse(config.get(&["uri"]).unwrap_or_default());
        if !uri.is_ok_and(|uri| ["http", "https"].contains(&uri.scheme())) {
            bail!(Invalid, "its uri must be like https://host/path");
        }
        Ok(Self { name: name.into(), config, client: OnceCell::new(), dotted: Mutex::default() })
    }

    /// Runs `work` with the client, and says in any error which catalog it was.
    async fn with_client<'a, T, F: Future<Output = Result<T>>>(
        &'a self,
        work: impl FnOnce(&'a Arc<Client>) -> F,
    ) -> Result<T> {
        let done = async { work(self.client().await?).await };
        done.await.map_err(|cause| cause.context(format_args!("catalog {}", self.name)))
    }

    async fn client(&self) -> Result<&Arc<Client>> {
        let connected =
            self.client.get_or_try_init(|| async { Client::connect(&self.config).await.map(Arc::new) }).await;
        // A wrong address or warehouse must not pass for a table or a feature that is not there.
        connected.map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::Unsupported => {
                Error::new(ErrorKind::Catalog, format!("{error}; check its uri and warehouse"))
            }
            _ => error,
        })
    }

    fn levels(&self, namespace: &str) -> Vec<String> {
        self.dotted.lock().get(namespace).cloned().unwrap_or_else(|| namespace.split('.').map(String::from).collect())
    }

    fn namespace_path(&self, client: &Client, namespace: &str) -> String {
        format!("namespaces/{}", client.spell(&self.levels(namespace)))
    }

    fn table_path(&self, client: &Client, table: &TableName) -> Result<String> {
        // A URL cannot spell these, and would lead somewhere else.
        if [&table.name, &table.namespace].iter().any(|name| ["", ".", ".."].contains(&name.as_str())) {
            bail!(Invalid, "a table cannot be called {table}");
        }
        Ok(format!("{}/tables/{}", self.namespace_path(client, &table.namespace), escape(&table.name)))
    }

    /// `None` if there is no such table.
    async fn load(&self, client: &Client, table: &TableName) -> Result<Option<Answer>> {
        let answer = client.send(Method::GET, &self.table_path(client, table)?, None).await?;
        // A server with one level of namespaces refuses `db.t.files`, which is tried as a table first.
        let is_missing = answer.status == 404 || (answer.status == 400 && table.namespace.contains('.'));
        Ok((!is_missing).then_some(answer))
    }

    /// False if there is no such table.
    async fn remove(&self, table: &TableName, purges: bool) -> Result<bool> {
        self.with_client(|client| async move {
            let path = format!("{}?purgeRequested={purges}", self.table_path(client, table)?);
            let answer = client.send(Method::DELETE, &path, None).await?;
            client.check_known_limit(if purges { Operation::Purge } else { Operation::Drop }, &answer)?;
            unless(404, client, &answer)
        })
        .await
    }

    /// The namespaces directly within `parent`.
    async fn children(&self, client: &Client, parent: &[String]) -> Result<Vec<Vec<String>>> {
        let query = if parent.is_empty() { String::new() } else { format!("parent={}&", client.spell(parent)) };
        let mut listed: Vec<Vec<String>> = match client.list("namespaces", &query, "namespaces").await {
            // Many servers have only one level, and refuse the question.
            Err(error)
                if !parent.is_empty()
                    && [400, 403, 404, 405, 406]
                        .iter()
                        .any(|status| error.to_string().contains(&format!("(HTTP {status}"))) =>
            {
                Vec::new()
            }
            listed => listed?,
        };
        listed.retain(|levels| levels.len() > parent.len() && levels.starts_with(parent));
        let dotted = listed.iter().filter(|levels| levels.iter().any(|level| level.contains('.')));
        self.dotted.lock().extend(dotted.map(|levels| (levels.join("."), levels.clone())));
        Ok(listed)
    }

    async fn send_commit(&self, commit: &Commit) -> Result<CommitOutcome, exchange::Lost> {
        let (client, table) = (self.client().await?, commit.table());
        let mut path = self.table_path(client, table)?;
        let mut body = tables::change(commit);
        if commit.base_location().is_none() {
            self.make_default_namespace(client, &table.namespace).await?;
            if commit.updates().is_empty() {
                path = format!("{}/tables", self.namespace_path(client, &table.namespace));
                body = tables::creation(commit.base(), false);
            }
        }
        let answer = client.send(Method::POST, &path, Some(&body)).await?;
        // A commit to another branch makes the sequence number stale, which older servers call a bad request.
        let is_stale = || ["with sequence number", "first-row-id"].iter().any(|words| answer.reason().contains(words));
        match (client.check(&answer), answer.status) {
            // A gateway's own page may come with a status of success.
            (Ok(()), _) => match client.parse::<tables::Committed>(&answer) {
                Ok(_) => Ok(CommitOutcome::Committed),
                Err(error) => Err(exchange::Lost { error, may_have_arrived: true }),
            },
            (_, 409 | 429) => Ok(CommitOutcome::LostRace),
            (_, 400) if is_stale() => Ok(CommitOutcome::LostRace),
            (Err(error), status) => {
                Err(exchange::Lost { error, may_have_arrived: status == 408 || !(400..500).contains(&status) })
            }
        }
    }

    /// `default` is made on demand, and here a namespace must be there before its tables.
    async fn make_default_namespace(&self, client: &Client, namespace: &str) -> Result<()> {
        let path = "namespaces/default";
        if namespace == "default"
            && client.endpoints.allows(&Method::GET, path)
            && client.send(Method::GET, path, None).await?.status == 404
        {
            self.create_namespace(namespace).await?;
        }
        Ok(())
    }
}

/// False if the answer has `status`, and else true unless it is an error.
fn unless(status: u16, client: &Client, answer: &Answer) -> Result<bool> {
    if answer.status == status { Ok(false) } else { client.check(answer).map(|()| true) }
}

#[async_trait]
impl Catalog for RestCatalog {
    async fn metadata_location(&self, table: &TableName) -> Result<Option<String>> {
        self.with_client(|client| async move {
            self.load(client, table).await?.map(|answer| tables::metadata_location(client, &answer)).transpose()
        })
        .await
    }

    async fn describe(&self, table: &TableName) -> Result<Option<Described>> {
        self.with_client(|client| async move {
            let (path, answer) = (self.table_path(client, table)?, self.load(client, table).await?);
            answer.map(|answer| tables::described(client, path, &answer)).transpose()
        })
        .await
    }

    async fn properties_of_new_table(&self, given: HashMap<String, String>) -> Result<HashMap<String, String>> {
        self.with_client(
            |client| async move { Ok(crate::defaults::between_defaults_and_overrides(&client.config, given)) },
        )
        .await
    }

    async fn stage(&self, draft: &TableVersion) -> Result<Option<Described>> {
        self.with_client(|client| async move {
            let (table, body) = (draft.name(), tables::creation(draft, true));
            // The rows would be written for a commit that cannot be made.
            client.endpoints.check(&Method::POST, ANY_TABLE)?;
            self.make_default_namespace(client, &table.namespace).await?;
            let path = format!("{}/tables", self.namespace_path(client, &table.namespace));
            let answer = client.send(Method::POST, &path, Some(&body)).await?;
            if answer.status == 409 {
                bail!(AlreadyExists, "table {table} already exists");
            }
            client.check_known_limit(Operation::StageCreate, &answer)?;
            let staged = tables::described(client, self.table_path(client, table)?, &answer);
            staged
                .map(Some)
                .map_err(|cause| cause.context("cannot prepare a table for AS SELECT, which needs staged creation"))
        })
        .await
    }

    async fn commit(&self, commit: &Commit) -> Result<CommitOutcome> {
        self.send_commit(commit).await.or_else(|lost| {
            let error = lost.error.context(format_args!("catalog {}", self.name));
            if lost.may_have_arrived { Err(error) } else { Ok(CommitOutcome::Rejected(error)) }
        })
    }

    async fn namespaces(&self) -> Result<Vec<String>> {
        const MAX_LEVELS: usize = 16;
        self.with_client(|client| async move {
            let (mut all, mut waiting) = (std::collections::BTreeSet::new(), vec![Vec::new()]);
            while !waiting.is_empty() {
                let parents = waiting.split_off(waiting.len().saturating_sub(16));
                let listings = Vec::from_iter(parents.iter().map(|parent| self.children(client, parent)));
                let children = futures::future::try_join_all(listings).await?.concat();
                waiting.extend(
                    children.into_iter().filter(|levels| all.insert(levels.join(".")) && levels.len() < MAX_LEVELS),
                );
            }
            Ok(all.into_iter().collect())
        })
        .await
    }

    async fn find_namespace(&self, namespace: &str) -> Result<Option<String>> {
        self.with_client(|client| async move {
            let (wanted, mut parent) = (format!("{}.", namespace.to_lowercase()), Vec::new());
            loop {
                let children = self.children(client, &parent).await?;
                let names = Vec::from_iter(children.iter().map(|levels| levels.join(".")));
                if let Some(found) = names::find(namespace, &names, |name| name)? {
                    return Ok(Some(found.clone()));
                }
                let on_the_way = children
                    .into_iter()
                    .zip(&names)
                    .filter(|child| wanted.starts_with(&format!("{}.", child.1.to_lowercase())));
                let Some((next, _)) = on_the_way.max_by_key(|child| namespace.starts_with(child.1.as_str())) else {
                    return Ok(None);
                };
                parent = next;
            }
        })
        .await
    }

    async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        #[derive(serde::Deserialize)]
        struct Identifier {
            name: String,
        }
        self.with_client(|client| async move {
            let path = format!("{}/tables", self.namespace_path(client, namespace));
            let mut names: Vec<String> = match client.list::<Identifier>(&path, "", "identifiers").await {
                Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
                listed => listed?.into_iter().map(|table| table.name).collect(),
            };
            names.sort();
            Ok(names)
        })
        .await
    }

    async fn create_namespace(&self, namespace: &str) -> Result<bool> {
        let body = json!({"namespace": self.levels(namespace), "properties": {}});
        self.with_client(|client| async move {
            let answer = client.send(Method::POST, "namespaces", Some(&body)).await?;
            if namespace.contains('.') {
                client.check_known_limit(Operation::CreateNestedNamespace, &answer)?;
            }
            unless(409, client, &answer)
        })
        .await
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<()> {
        self.with_client(|client| async move {
            unless(404, client, &client.send(Method::DELETE, &self.namespace_path(client, namespace), None).await?)
                .map(drop)
        })
        .await
    }

    /// None, since the server chooses.
    async fn new_table_location(&self, _table: &TableName) -> Result<String> {
        Ok(String::new())
    }

    async fn register_table(&self, table: &TableName, metadata_location: &str) -> Result<bool> {
        let body = json!({"name": table.name, "metadata-location": metadata_location});
        self.with_client(|client| async move {
            let path = format!("{}/register", self.namespace_path(client, &table.namespace));
            client.endpoints.check(&Method::POST, &path)?;
            self.make_default_namespace(client, &table.namespace).await?;
            unless(409, client, &client.send(Method::POST, &path, Some(&body)).await?)
        })
        .await
    }

    async fn rename_table(&self, table: &TableName, to: &TableName) -> Result<bool> {
        let identifier = |own: &TableName| json!({"namespace": self.levels(&own.namespace), "name": own.name});
        let body = json!({"source": identifier(table), "destination": identifier(to)});
        self.with_client(|client| async move {
            client.endpoints.check(&Method::POST, "tables/rename")?;
            self.make_default_namespace(client, &to.namespace).await?;
            let answer = client.send(Method::POST, "tables/rename", Some(&body)).await?;
            client.check_known_limit(Operation::Rename, &answer)?;
            unless(409, client, &answer)
        })
        .await
    }

    async fn drop_table(&self, table: &TableName) -> Result<bool> {
        self.remove(table, false).await
    }

    async fn purge_table(&self, table: &TableName) -> Result<()> {
        self.remove(table, true).await.map(drop)
    }

    fn check_takes_commits(&self) -> Result<()> {
        let checked = self.client.get().map_or(Ok(()), |client| client.endpoints.check(&Method::POST, ANY_TABLE));
        checked.map_err(|cause| cause.context(format_args!("catalog {}", self.name)))
    }

    fn reads_metadata(&self) -> bool {
        true
    }

    fn takes_reports(&self) -> bool {
        self.client.get().is_some_and(|client| {
            client.endpoints.allows(&Method::POST, &format!("{ANY_TABLE}/metrics"))
                && !matches!(client.config.flag(&["rest-metrics-reporting-enabled"]), Ok(Some(false)))
        })
    }

    async fn report(&self, table: &TableName, report: &Json) {
        let post = self.with_client(|client| async move {
            Ok(client.send(Method::POST, &format!("{}/metrics", self.table_path(client, table)?), Some(report)).await?)
        });
        tokio::time::timeout(Duration::from_secs(2), post).await.ok();
    }
}

impl fmt::Debug for RestCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RestCatalog").field(&self.name).finish()
    }
}
