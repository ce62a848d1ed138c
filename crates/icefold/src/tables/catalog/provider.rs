//! An Iceberg table, as DataFusion sees it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType, lit};
use datafusion::physical_plan::ExecutionPlan;
use iceberg::spec::{NestedFieldRef, PrimitiveType};
use icefold_base::{bail, error};
use icefold_commit::{Overwrite, OwnScan};
use icefold_data::read::{Reader, default_values};
use icefold_storage::Storage;
use icefold_table::partition::SpecField;
use icefold_table::predicate::Predicate;
use icefold_table::schema::{ColumnPath, Form, Strings};
use icefold_table::{Table, TableVersion, Value};

use super::Version;
use crate::expressions::filter::{Translator, to_json};
use crate::session::Extension;
use crate::session::audit::Destination;
use crate::session::error::{Result, external};
use crate::session::listener::Report;
use crate::tables::exec::{InsertSink, ScanExec, Target, statistics};

/// Beyond this many files, statistics for the optimizer cost more memory than they are worth.
const MAX_FILES_FOR_STATISTICS: u64 = 20_000;

#[derive(Debug, Clone)]
pub(crate) struct IcebergProvider {
    /// As of planning, which fixes the columns. Snapshots are always looked for in the latest version.
    table: Table,
    version: Version,
    fields: Vec<NestedFieldRef>,
    form: Form,
    schema: SchemaRef,
    defaults: HashMap<String, Expr>,
    /// The version that a query first saw, by the query's start, so that all its scans agree.
    #[allow(clippy::type_complexity, reason = "it is used in one place")]
    pinned: Arc<tokio::sync::Mutex<Option<(DateTime<Utc>, Table)>>>,
    /// Whether inserted rows are spread over the files at random.
    pub(crate) shuffles: bool,
    /// The values in an INSERT's PARTITION clause.
    pub(crate) partition: Vec<(SpecField, Option<Value>)>,
    /// Where inserted rows go, if the statement has settled that.
    pub(crate) destination: Option<Destination>,
}

/// What a scan leaves out beside what its filters do. It is no part of the scan's report.
#[derive(Debug, Clone, Default)]
pub(crate) struct Narrowing {
    /// Each holds for every wanted row.
    pub(crate) predicates: Vec<Predicate>,
    /// If given, no other file has any.
    pub(crate) files: Option<Arc<HashSet<Arc<str>>>>,
}

impl IcebergProvider {
    /// A branch has the table's current columns, and a snapshot those of its time.
    pub(crate) fn at(table: Table, version: Version, zone: Arc<str>) -> Result<Self> {
        let snapshot = version.snapshot(&table)?.filter(|_| matches!(version, Version::Snapshot(_)));
        let own = snapshot.and_then(|snapshot| table.schema_by_id(snapshot.schema_id()?));
        let fields = own.map_or(table.fields(), |schema| schema.as_struct().fields()).to_vec();
        let form = Form { strings: Strings::Views, zone };
        let schema = form.schema(&fields)?;
        let mut defaults = HashMap::new();
        for (field, arrow) in fields.iter().zip(schema.fields()).filter(|pair| pair.0.write_default.is_some()) {
            let value = default_values(field, arrow.data_type(), |field| &field.write_default)?;
            defaults.insert(field.name.clone(), lit(ScalarValue::try_from_array(&value, 0)?));
        }
        let (pinned, partition, destination) = Default::default();
        Ok(Self { table, version, fields, form, schema, defaults, pinned, shuffles: false, partition, destination })
    }

    pub(crate) fn table(&self) -> &Table {
        &self.table
    }

    pub(crate) fn fields(&self) -> &[NestedFieldRef] {
        &self.fields
    }

    /// The same, with one more column, such as a row's lineage.
    pub(crate) fn with_field(&self, field: NestedFieldRef) -> Result<Self> {
        let fields = [&self.fields[..], &[field]].concat();
        Ok(Self { schema: self.form.schema(&fields)?, fields, ..self.clone() })
    }

    /// The same, for another branch.
    pub(crate) fn on_branch(&self, branch: &str) -> Self {
        Self { version: Version::Branch(branch.into()), ..self.clone() }
    }

    /// Where a write goes.
    pub(crate) fn destination(&self, state: &dyn Session) -> Result<Destination> {
        let named = match (&self.destination, &self.version) {
            (Some(settled), _) => return Ok(settled.clone()),
            (_, Version::Unnamed) => None,
            (_, Version::Branch(name)) => Some(name.as_str()),
            (_, Version::Snapshot(_)) => {
                bail!(Invalid, "a tag or snapshot of table {} cannot change; only a branch can", self.table.name())
            }
        };
        Ok(Extension::in_config(state.config()).audit().destination(&self.table, named)?)
    }

    /// What a scan reads of `table`.
    fn version_in(&self, state: &dyn Session, table: &TableVersion) -> Result<Version> {
        Ok(match &self.version {
            Version::Unnamed => {
                Version::Branch(Extension::in_config(state.config()).audit().branch_to_read(table)?.into())
            }
            named => named.clone(),
        })
    }

    async fn version_for(&self, state: &dyn Session) -> Result<Table> {
        let (started, mut pinned) = (state.execution_props().query_execution_start_time, self.pinned.lock().await);
        match &*pinned {
            Some((query, table)) if Some(*query) == started => Ok(table.clone()),
            _ => {
                let table = self.table.refresh().await?;
                *pinned = started.map(|query| (query, table.clone()));
                Ok(table)
            }
        }
    }

    /// A reader of the columns at `places`, or of all.
    pub(crate) fn reader(&self, table: &Table, places: Option<&[usize]>) -> Result<Reader> {
        let chosen = |places: &[usize]| places.iter().map(|&place| self.fields[place].clone()).collect();
        Ok(Reader::new(table, places.map_or_else(|| self.fields.clone(), chosen), self.form.clone())?)
    }

    /// A scan that knows the files' statistics for the `described` columns.
    pub(crate) async fn plan_scan(
        &self,
        state: &dyn Session,
        table: &Table,
        reader: Reader,
        filters: &[Expr],
        described: &[i32],
        narrowing: &Narrowing,
    ) -> Result<ScanExec> {
        let mut translator = Translator::new(state, &self.fields, &self.schema)?;
        let mut parts = Vec::from_iter(filters.iter().map(|filter| translator.translate(filter)));
        let is_sound = |part: &Predicate| !part.tests().iter().any(|test| self.has_become_a_timestamp(table, test.0));
        parts.retain(is_sound);
        let asked = Predicate::All(parts.clone());
        parts.extend(narrowing.predicates.iter().filter(|part| is_sound(part)).cloned());
        let (predicate, snapshot) = (Predicate::All(parts), self.version_in(state, table)?.snapshot(table)?);
        let mut plan = table.plan_scan(snapshot.map(Arc::as_ref), &predicate, described).await?;
        narrowing.files.iter().for_each(|files| plan.tasks.retain(|task| files.contains(&task.file().path)));
        plan.tasks.iter().try_for_each(|task| task.check_readable())?;
        if Extension::in_config(state.config()).cluster().is_some() {
            plan.tasks.iter().try_for_each(|task| task.check_allowed(table.storage()))?;
        }
        if let Some(snapshot) = snapshot {
            let report = || {
                Report::scan(table, snapshot.snapshot_id(), to_json(&asked, table), reader.fields(), &plan)
                    .of_query(table, &asked)
            };
            Extension::in_config(state.config()).report(table, report);
        }
        let reader = reader.with_batch_size(state.config().batch_size(), 8 << 20);
        Ok(ScanExec::for_query(table, plan, reader, predicate, state.config().target_partitions()))
    }

    /// Bounds are read in a column's latest type, and this is the one widening that changes their unit.
    fn has_become_a_timestamp(&self, table: &Table, id: i32) -> bool {
        let is_date = ColumnPath::by_id(&self.fields, id).is_some_and(|column| column.kind == PrimitiveType::Date);
        is_date && table.kind_of(id) != Some(&PrimitiveType::Date)
    }

    async fn plan_query(
        &self,
        state: &dyn Session,
        places: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<ScanExec> {
        let table = self.version_for(state).await?.with_storage(Storage::counted_apart);
        let reader = self.reader(&table, places)?.for_query();
        let (fields, schema) = (reader.fields().to_vec(), reader.schema().clone());
        let version = self.version_in(state, &table)?;
        let summary = version.snapshot(&table)?.map(|snapshot| &snapshot.summary().additional_properties);
        let files = summary.and_then(|summary| summary.get("total-data-files")?.parse().ok());
        let described = Vec::from_iter(
            fields.iter().map(|field| field.id).filter(|_| files.unwrap_or(0) <= MAX_FILES_FOR_STATISTICS),
        );
        let mut scan = self.plan_scan(state, &table, reader, filters, &described, &Narrowing::default()).await?;
        scan.branch = if let Version::Branch(name) = version { Some(name) } else { None };
        let statistics = statistics(&scan.chosen().0, &fields, &schema, filters.is_empty() && limit.is_none());
        Ok(scan.with_statistics(statistics).with_limit(limit))
    }

    /// Whether `other` is a version of the same table.
    pub(crate) fn is_same_table(&self, other: &TableVersion) -> bool {
        (self.table.name(), self.table.metadata().uuid()) == (other.name(), other.metadata().uuid())
    }

    /// The scans in `plan` of the very branch that a write to `destination` builds on.
    fn own_scans(&self, plan: &Arc<dyn ExecutionPlan>, destination: &Destination) -> Result<Vec<OwnScan>> {
        let mut scans = Vec::new();
        if let Some(scan) = plan.downcast_ref::<ScanExec>().filter(|scan| self.is_same_table(&scan.table))
            && let branch = destination.landing.base_branch(&scan.table, &destination.branch)
            && scan.branch.as_deref() == Some(branch)
        {
            let (tasks, predicate) = scan.chosen();
            let (head, schema_id) = (scan.table.head(branch)?.cloned(), self.table.schema().schema_id());
            scans.push(OwnScan { head, schema_id, predicate, tasks });
        }
        for child in plan.children() {
            scans.extend(self.own_scans(child, destination)?);
        }
        Ok(scans)
    }

    fn plan_insert(&self, state: &dyn Session, input: Arc<dyn ExecutionPlan>, how: InsertOp) -> Result<DataSinkExec> {
        let is_dynamic = Extension::in_config(state.config()).overwrites_dynamically.load(Ordering::Relaxed);
        let replaced = match how {
            InsertOp::Append => None,
            InsertOp::Overwrite if is_dynamic => Some(Overwrite::Partitions),
            InsertOp::Overwrite => Some(Overwrite::Rows(self.partition.clone())),
            InsertOp::Replace => {
                bail!(Unsupported, "REPLACE INTO is not supported; use INSERT INTO or INSERT OVERWRITE")
            }
        };
        let destination = self.destination(state)?;
        let own_scans = if replaced.is_some() { self.own_scans(&input, &destination)? } else { Vec::new() };
        let target = Target { destination, replaced, own_scans };
        // DataFusion would refuse a null in a required column by its number. The writer does so by its name.
        let lenient = self.schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let schema = Arc::new(arrow::datatypes::Schema::new(Vec::from_iter(lenient)));
        let sink = InsertSink::new(&self.table, schema, self.shuffles, target)?;
        Ok(DataSinkExec::new(input, Arc::new(sink), None))
    }
}

#[async_trait]
impl TableProvider for IcebergProvider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.defaults.get(column)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(
            self.plan_query(state, projection.map(Vec::as_slice), filters, limit.filter(|_| filters.is_empty()))
                .await?,
        ))
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(self.plan_insert(state, input, operation)?))
    }

    async fn update(
        &self,
        _state: &dyn Session,
        _assignments: Vec<(String, Expr)>,
        _filters: Vec<Expr>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Err(external(error!(
            Unsupported,
            "DataFusion's own UPDATE would change too many rows; run it with icefold_sql"
        )))
    }
}
