//! `read_csv`, `read_json`, `read_parquet`, `read_orc` and `read_iceberg`.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{CreateExternalTable, Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt};
use icefold_base::{bail, error};
use icefold_data::read::Reader;
use icefold_ingest::import::{Folder, FolderScan};
use icefold_ingest::text::Wanted;
use icefold_ingest::text::csv::{self, CsvFiles};
use icefold_ingest::text::json::JsonFiles;
use icefold_storage::Storage;
use icefold_table::Table;
use icefold_table::predicate::Predicate;
use icefold_table::scan::{Pruner, ScanCounts, ScanPlan};
use icefold_table::schema::{Form, Strings, iceberg_fields};

use crate::expressions::arguments::Arguments;
use crate::expressions::filter::Translator;
use crate::session::Extension;
use crate::session::error::Result;
use crate::tables::catalog::{IcebergProvider, Resolver, Version};
use crate::tables::exec::{ScanExec, lazy_table};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Csv,
    Json,
    Parquet,
    Orc,
    Iceberg,
}

impl Format {
    pub(super) fn named(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "csv" | "tsv" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "parquet" => Some(Self::Parquet),
            "orc" => Some(Self::Orc),
            "iceberg" => Some(Self::Iceberg),
            _ => None,
        }
    }

    pub(super) fn of_path(path: &str) -> Option<Self> {
        path.rsplit('.').take(2).find_map(Self::named).filter(|_| path.contains('.'))
    }

    pub(super) fn function(self) -> &'static str {
        match self {
            Self::Csv => "read_csv",
            Self::Json => "read_json",
            Self::Parquet => "read_parquet",
            Self::Orc => "read_orc",
            Self::Iceberg => "read_iceberg",
        }
    }

    pub(super) fn parameters(self) -> &'static str {
        match self {
            Self::Csv => {
                "path, types, delimiter, header, skip_rows, encoding, decimal, date_format, null_value, all_text, escape, quoted"
            }
            Self::Json => "path, types",
            Self::Parquet | Self::Orc => "path",
            Self::Iceberg => "path, snapshot_id",
        }
    }
}

/// The current catalog's, which has its credentials.
fn storage(state: &SessionState) -> Result<Storage> {
    let catalog = Resolver::new(state).namespace(&[], false);
    Ok(catalog
        .ok_or_else(|| error!(NotFound, "files are read through a catalog's stores, and none is attached"))?
        .0
        .storage)
}

fn form(state: &SessionState, strings: Strings) -> Form {
    Form { strings, zone: Extension::in_config(state.config()).zone() }
}

fn delimiter(text: &str) -> icefold_base::Result<u8> {
    match text.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        [one] if !b"\"\r\n\0".contains(one) => Ok(*one),
        _ => bail!(Invalid, "the delimiter must be one ASCII character, such as ';' or '\\t'"),
    }
}

fn csv_options(arguments: &Arguments<'_>, wanted: &Wanted) -> Result<csv::Options> {
    let mut options = csv::Options {
        delimiter: arguments.text("delimiter")?.as_deref().map(delimiter).transpose()?,
        escape: match arguments.text("escape")?.as_deref().map(str::as_bytes) {
            None => None,
            Some([one]) => Some(*one),
            Some(_) => bail!(Invalid, "the escape must be one ASCII character, such as '\\'"),
        },
        is_unquoted: arguments.flag("quoted")? == Some(false),
        header: arguments.flag("header")?,
        skip_rows: arguments.number("skip_rows")?.unwrap_or(0),
        encoding: None,
        decimal: match arguments.text("decimal")?.as_deref() {
            None => None,
            Some(mark @ ("." | ",")) => mark.chars().next(),
            Some(_) => bail!(Invalid, "the decimal mark must be '.' or ','"),
        },
        date_format: None,
        null: arguments.text("null_value")?,
        all_text: arguments.flag("all_text")?.unwrap_or(false),
        types: arguments.columns("types")?,
        wanted: wanted.clone(),
    };
    arguments.text("encoding")?.into_iter().try_for_each(|name| options.set_encoding(&name))?;
    arguments.text("date_format")?.into_iter().try_for_each(|format| options.set_date_format(&format))?;
    Ok(options)
}

pub(super) async fn open(
    state: &SessionState,
    format: Format,
    arguments: &Arguments<'_>,
    wanted: &Wanted,
) -> Result<Arc<dyn TableProvider>> {
    let path = arguments.required("path", Arguments::text)?;
    match format {
        Format::Csv => open_csv(state, &path, csv_options(arguments, wanted)?).await,
        Format::Json => {
            let (types, threads) = (arguments.columns("types")?, state.config().target_partitions());
            let files = Arc::new(JsonFiles::open(&storage(state)?, &path, &types, wanted).await?);
            let schema = form(state, Strings::Offsets).schema(&files.fields())?;
            Ok(Arc::new(lazy_table(schema.clone(), move || files.read(schema.clone(), threads).err_into().boxed())?))
        }
        Format::Parquet | Format::Orc => open_parquet(state, &path).await,
        Format::Iceberg => {
            let table = Table::by_path(&storage(state)?, &path).await?;
            let version = arguments.number("snapshot_id")?.map_or(Version::Unnamed, Version::Snapshot);
            Ok(Arc::new(IcebergProvider::at(table, version, Extension::in_config(state.config()).zone())?))
        }
    }
}

async fn open_parquet(state: &SessionState, path: &str) -> Result<Arc<dyn TableProvider>> {
    let (storage, form) = (storage(state)?, form(state, Strings::Views));
    let files = Folder::survey(&storage, path, &[], 16).await?.into_scan(&storage)?;
    Ok(Arc::new(ParquetFiles { schema: form.schema(files.columns.fields())?, files, form }))
}

async fn open_csv(state: &SessionState, path: &str, options: csv::Options) -> Result<Arc<dyn TableProvider>> {
    let files = Arc::new(CsvFiles::open(&storage(state)?, path, options).await?);
    let schema = form(state, Strings::Offsets).schema(&files.fields())?;
    Ok(Arc::new(lazy_table(schema.clone(), move || files.read(schema.clone()).err_into().boxed())?))
}

/// The table for a `CREATE EXTERNAL TABLE`, unless DataFusion's own will do.
pub(crate) async fn external_table(
    state: &SessionState,
    statement: &CreateExternalTable,
) -> Result<Option<Arc<dyn TableProvider>>> {
    match state.table_factories().get("PARQUET").filter(|_| statement.file_type.eq_ignore_ascii_case("parquet")) {
        Some(factory) => external_parquet(state, factory.as_ref(), statement).await.map(Some),
        None => external_csv(state, statement).await,
    }
}

/// DataFusion's table, which can also be written to, without the statistics that it would believe unchecked.
async fn external_parquet(
    state: &SessionState,
    factory: &dyn TableProviderFactory,
    statement: &CreateExternalTable,
) -> Result<Arc<dyn TableProvider>> {
    if let Ok(storage) = storage(state)
        && let Ok(folder) = Folder::survey(&storage, &statement.location, &[], 16).await
    {
        folder.check_calendar()?;
    }
    let (mut state, mut statement) = (state.clone(), statement.clone());
    state.config_mut().options_mut().execution.collect_statistics = false;
    for option in ["format.pruning", "format.enable_page_index"] {
        statement.options.entry(option.into()).or_insert_with(|| "false".into());
    }
    match factory.create(&state, &statement).await {
        // Ours puts up with the slips in a footer that other readers do.
        Err(cause) if matches!(cause.find_root(), DataFusionError::ParquetError(_)) => {
            open_parquet(&state, &statement.location).await
        }
        created => Ok(created?),
    }
}

/// Our reader, unless the statement asks for what only DataFusion's can do.
async fn external_csv(state: &SessionState, statement: &CreateExternalTable) -> Result<Option<Arc<dyn TableProvider>>> {
    let option = |name: &str| statement.options.get(&format!("format.{name}"));
    let is_ours = statement.file_type.eq_ignore_ascii_case("csv")
        && Resolver::new(state).current_catalog().is_some()
        && !statement.unbounded
        && statement.table_partition_cols.is_empty()
        && statement.options.len() == ["has_header", "delimiter"].into_iter().filter_map(option).count();
    // A table of no files yet is for writing to.
    if !is_ours || storage(state)?.inputs(&statement.location).await.map_or(true, |inputs| inputs.is_empty()) {
        return Ok(None);
    }
    let options = csv::Options {
        delimiter: option("delimiter").map(|text| delimiter(text)).transpose()?,
        header: option("has_header").map(|flag| flag.eq_ignore_ascii_case("true")),
        types: iceberg_fields(statement.schema.fields(), &mut 0)?,
        ..csv::Options::default()
    };
    open_csv(state, &statement.location, options).await.map(Some)
}

/// Read as a table that had imported them would read them.
#[derive(Debug)]
struct ParquetFiles {
    files: FolderScan,
    form: Form,
    schema: SchemaRef,
}

impl ParquetFiles {
    fn plan(&self, state: &dyn Session, places: Option<&Vec<usize>>, filters: &[Expr]) -> Result<ScanExec> {
        let (all, config) = (self.files.columns.fields(), state.config());
        let mut translator = Translator::new(state, all, &self.schema)?;
        let predicate = Predicate::All(filters.iter().map(|filter| translator.translate(filter)).collect());
        let fields =
            places.map_or_else(|| all.to_vec(), |places| places.iter().map(|&place| all[place].clone()).collect());
        let reader = Reader::new(&self.files.columns, fields, self.form.clone())?
            .by_name(self.files.mapping.clone())
            .with_batch_size(config.batch_size(), 8 << 20);
        let pruner = Pruner::new(&self.files.columns, &predicate);
        let tasks = self.files.tasks.iter().filter(|task| pruner.keeps_file(task.file())).cloned().collect();
        let plan = ScanPlan {
            tasks,
            counts: ScanCounts { data_files: self.files.tasks.len() as u64, ..ScanCounts::default() },
        };
        Ok(ScanExec::for_query(&self.files.columns, plan, reader, predicate, config.target_partitions()))
    }
}

#[async_trait]
impl TableProvider for ParquetFiles {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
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
        _limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(self.plan(state, projection, filters)?))
    }
}
