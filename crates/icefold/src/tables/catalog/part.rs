//! Names for parts of a table: `t$files`, `t$branch_audit`, `t$snapshot_id_12$manifests`.
//!
//! `db.t.files` and time travel are respelled as these, so that DataFusion plans them as tables like any other.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{self, StreamExt, TryStreamExt};
use icefold_base::bail;
use icefold_table::metadata_tables::{Kind, MetadataTable};
use icefold_table::{Table, TableVersion};

use super::{IcebergProvider, Version};
use crate::session::error::{Failure, Result, external};
use crate::tables::exec::lazy_table;

/// A table's rows or one of its metadata tables, now or at some version.
#[derive(Debug, Clone, Default)]
pub(crate) struct Part {
    pub(crate) version: Option<Version>,
    /// With its name.
    metadata: Option<(Kind, String)>,
}

impl Part {
    /// What follows a table's name, if it means anything.
    pub(crate) fn parse(table: &Table, suffix: &str) -> Result<Option<Self>> {
        let (before, last) = suffix.rsplit_once('$').unwrap_or(("", suffix));
        let metadata = Kind::named(last).map(|kind| (kind, last.to_owned()));
        Ok(match if metadata.is_some() { before } else { suffix } {
            "" => metadata.is_some().then_some(Self { version: None, metadata }),
            version => Version::parse(table, version)?.map(|version| Self { version: Some(version), metadata }),
        })
    }

    /// The name under which the table's namespace has this.
    pub(crate) fn name(&self, table: &Table) -> String {
        let version = self.version.as_ref().and_then(|version| match version {
            Version::Unnamed => None,
            Version::Branch(name) => Some(format!("branch_{name}")),
            Version::Snapshot(id) => Some(format!("snapshot_id_{id}")),
        });
        let parts = [Some(table.name().name.clone()), version, self.metadata.clone().map(|metadata| metadata.1)];
        Vec::from_iter(parts.into_iter().flatten()).join("$")
    }

    pub(crate) fn provider(&self, table: Table, zone: Arc<str>) -> Result<Arc<dyn TableProvider>> {
        let version = self.version.clone().unwrap_or(Version::Unnamed);
        let Some((kind, name)) = &self.metadata else {
            return Ok(Arc::new(IcebergProvider::at(table, version, zone)?));
        };
        if self.version.is_some() && !kind.is_of_a_snapshot() {
            bail!(Invalid, "the metadata table {name} covers all of a table's history, and so has no versions");
        }
        version.snapshot(&table)?;
        let rows = MetadataTable::new(&table, *kind, &zone);
        Ok(Arc::new(MetadataProvider { schema: rows.schema(&table)?, table, version, rows }))
    }
}

#[derive(Debug, Clone)]
struct MetadataProvider {
    table: Table,
    version: Version,
    rows: MetadataTable,
    schema: SchemaRef,
}

#[async_trait]
impl TableProvider for MetadataProvider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn insert_into(
        &self,
        _session: &dyn Session,
        _input: Arc<dyn ExecutionPlan>,
        _operation: InsertOp,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Err(external(icefold_base::error!(Invalid, "a metadata table cannot be written to")))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        // Metrics are most of a manifest, and are only in the columns of maps and structs.
        let has_metrics = |&place: &usize| {
            let field = self.schema.field(place);
            field.data_type().is_nested() && field.name() != "partition"
        };
        let (metrics, this) = (projection.is_none_or(|places| places.iter().any(has_metrics)), self.clone());
        let read = move || {
            let this = this.clone();
            let open = async move {
                let table = this.table.refresh().await?;
                let snapshot = this.version.snapshot(&table)?.cloned();
                Ok::<_, Failure>(this.rows.read(TableVersion::clone(&table), snapshot, metrics).await?.err_into())
            };
            stream::once(open).try_flatten().boxed()
        };
        lazy_table(self.schema(), read)?.scan(session, projection, &[], limit).await
    }
}
