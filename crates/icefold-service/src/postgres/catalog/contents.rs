//! Fills the catalog's tables from the session's current Iceberg catalog. A namespace is a schema.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::TableReference;
use datafusion::prelude::SessionContext;
use futures::{StreamExt, TryStreamExt, stream};
use icefold::TableName;
use icefold::hosting::{self, Attached};
use icefold_base::error;
use icefold_table::Table;
use icefold_table::schema::{Form, Strings};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, SqliteConnection};

use super::failed;
use super::translate::Needs;
use crate::failure::Result;
use crate::postgres::{SERVER_VERSION, rows};

const REQUESTS_AT_ONCE: usize = 16;
/// PostgreSQL keeps those below for itself.
const FIRST_OID: u64 = 16_384;
const PG_CLASS: u32 = 1259;

struct Relation {
    id: TableName,
    /// Of the session.
    is_view: bool,
}

/// A relation's columns, each one's comment, and its own.
struct Details(SchemaRef, Vec<Option<String>>, Option<String>);

/// Gives each name an id. It is the same for the next query, as a client that has looked it up expects.
#[derive(Default)]
struct Oids(HashSet<u64>);

impl Oids {
    fn of(&mut self, name: &[&str]) -> i64 {
        // Drivers read an id as a signed 32-bit number.
        let room = i32::MAX as u64 - FIRST_OID;
        let mut place = BuildHasherDefault::<DefaultHasher>::default().hash_one(name) % room;
        while !self.0.insert(place) {
            place = (place + 1) % room;
        }
        (FIRST_OID + place) as i64
    }
}

/// Adds `rows`, which have a value for each of `columns`.
async fn insert(connection: &mut SqliteConnection, table: &str, columns: &str, rows: Vec<Value>) -> Result<()> {
    let values = Vec::from_iter((0..columns.split(',').count()).map(|at| format!("value ->> {at}"))).join(", ");
    let sql = AssertSqlSafe(format!("INSERT INTO {table} ({columns}) SELECT {values} FROM json_each(?)"));
    sqlx::query(sql).bind(Value::from(rows).to_string()).execute(connection).await.map_err(failed)?;
    Ok(())
}

/// Asks the Iceberg catalog for no more than the query `needs`. Gives a notice for each table that cannot be loaded.
pub(super) async fn fill(
    connection: &mut SqliteConnection,
    ctx: &SessionContext,
    database: &str,
    needs: &Needs,
) -> Result<Vec<String>> {
    let options = ctx.copied_config().options().clone();
    let (current, zone) = (&options.catalog.default_schema, options.execution.time_zone.as_deref().unwrap_or("UTC"));
    let session = json!([database, current, SERVER_VERSION, zone]);
    insert(connection, "_session", "_database, _schema, _version, _zone", vec![session]).await?;
    let columns = "oid, datname, datdba, encoding, datallowconn, datconnlimit, dattablespace, datcollate, datctype";
    insert(connection, "pg_database", columns, vec![json!([5, database, 10, 6, true, -1, 1663, "C", "C"])]).await?;
    if !needs.namespaces && !needs.tables {
        return Ok(Vec::new());
    }

    let name = &options.catalog.default_catalog;
    let catalog = hosting::catalogs(ctx).into_iter().find(|own| own.name == *name);
    let catalog = catalog.ok_or_else(|| error!(NotFound, "there is no Iceberg catalog {name}"))?;
    let (stored, mut oids) = (catalog.catalog.namespaces().await?, Oids::default());
    // The current namespace may be `default`, which exists even if the catalog has never stored it.
    let names = std::collections::BTreeSet::from_iter(stored.iter().chain([current]));
    let namespaces = BTreeMap::from_iter(names.into_iter().map(|name| (name.clone(), oids.of(&[name]))));
    let rows = namespaces.iter().map(|(name, oid)| json!([oid, name, 10])).collect();
    insert(connection, "pg_namespace", "oid, nspname, nspowner", rows).await?;
    if !needs.tables {
        return Ok(Vec::new());
    }

    let mut all = list(&catalog, stored).await?;
    let views = namespaces.keys().flat_map(|namespace| hosting::local_tables(ctx, &catalog.name, namespace));
    all.extend(views.map(|id| Relation { id, is_view: true }));
    all.sort_by(|a, b| (&a.id.namespace, &a.id.name).cmp(&(&b.id.namespace, &b.id.name)));
    let mut all = BTreeMap::from_iter(all.into_iter().map(|own| (oids.of(&[&own.id.namespace, &own.id.name]), own)));
    let rows = all.iter().map(|(oid, Relation { id, is_view })| {
        let (kind, method) = if *is_view { ("v", 0) } else { ("r", 2) };
        json!([oid, id.name, namespaces.get(&id.namespace), kind, method, 10, "p", "d", true])
    });
    let columns = "oid, relname, relnamespace, relkind, relam, relowner, relpersistence, relreplident, relispopulated";
    insert(connection, "pg_class", columns, rows.collect()).await?;
    if needs.details.is_empty() {
        return Ok(Vec::new());
    }

    let sql = AssertSqlSafe(format!("SELECT oid FROM _listed WHERE {}", needs.details.join(" OR ")));
    let wanted: Vec<i64> = sqlx::query_scalar(sql).fetch_all(&mut *connection).await.map_err(failed)?;
    let wanted = Vec::from_iter(wanted.into_iter().filter_map(|oid| all.remove_entry(&oid)));
    fill_details(connection, ctx, &catalog, wanted).await
}

async fn list(catalog: &Attached, namespaces: Vec<String>) -> Result<Vec<Relation>> {
    let listings = stream::iter(namespaces).map(|namespace| async move {
        let names = catalog.catalog.tables(&namespace).await?.into_iter();
        Ok(Vec::from_iter(names.map(|name| Relation { id: TableName::new(&namespace, name), is_view: false })))
    });
    listings.buffer_unordered(REQUESTS_AT_ONCE).try_concat().await
}

/// `None` if it has been dropped since it was listed.
async fn details(ctx: &SessionContext, catalog: &Attached, relation: &Relation) -> Result<Option<Details>> {
    let id = &relation.id;
    if relation.is_view {
        let view = ctx.table_provider(TableReference::full(&*catalog.name, &*id.namespace, &*id.name)).await?;
        return Ok(Some(Details(view.schema(), Vec::new(), None)));
    }
    let Some(table) = Table::load(&catalog.catalog, &catalog.storage, id).await? else { return Ok(None) };
    let comments = table.fields().iter().map(|field| field.doc.clone()).collect();
    let schema = Form::new(Strings::Offsets).schema(table.fields())?;
    Ok(Some(Details(schema, comments, table.metadata().properties().get("comment").cloned())))
}

async fn fill_details(
    connection: &mut SqliteConnection,
    ctx: &SessionContext,
    catalog: &Attached,
    wanted: Vec<(i64, Relation)>,
) -> Result<Vec<String>> {
    let load =
        |(oid, relation): (i64, Relation)| async move { (oid, details(ctx, catalog, &relation).await, relation) };
    let mut loaded = stream::iter(wanted).map(load).buffered(REQUESTS_AT_ONCE);
    let (mut attributes, mut comments, mut notices) = (Vec::new(), Vec::new(), Vec::new());
    while let Some((oid, outcome, relation)) = loaded.next().await {
        // One broken table must not hide the others from a tool.
        let note = |failure: crate::failure::Failure| {
            notices.push(format!("the columns of {} are left out: {}", relation.id, failure.message));
        };
        let Ok(Some(Details(schema, of_columns, own))) = outcome.map_err(note) else { continue };
        for (field, number) in schema.fields().iter().zip(1..) {
            let modifier = match *field.data_type() {
                DataType::Decimal128(digits, scale @ 0..) => (i32::from(digits) << 16) + i32::from(scale) + 4,
                _ => -1,
            };
            let kind = rows::type_of(field.data_type()).oid();
            attributes.push(json!([
                oid,
                field.name(),
                number,
                kind,
                modifier,
                !field.is_nullable(),
                "",
                "",
                "p",
                true,
                -1
            ]));
        }
        let numbered = [own].into_iter().chain(of_columns).enumerate();
        comments.extend(numbered.filter_map(|(number, text)| Some(json!([oid, PG_CLASS, number, text?]))));
    }
    let columns = "attrelid, attname, attnum, atttypid, atttypmod, attnotnull, attidentity, attgenerated, attstorage, \
                   attislocal, attstattarget";
    insert(connection, "pg_attribute", columns, attributes).await?;
    insert(connection, "pg_description", "objoid, classoid, objsubid, description", comments).await?;
    let lengths = "UPDATE pg_attribute SET attlen = coalesce((SELECT _length FROM _types WHERE _oid = atttypid), -1)";
    let counts = "UPDATE pg_class SET relnatts = (SELECT count(*) FROM pg_attribute WHERE attrelid = pg_class.oid)";
    for update in [lengths, counts] {
        sqlx::query(update).execute(&mut *connection).await.map_err(failed)?;
    }
    Ok(notices)
}
