//! `clustering_info('t' [, 'a, b'])` and `clustering_boxes`, which read nothing but manifests.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use iceberg::spec::MAIN_BRANCH;
use icefold_base::{bail, error};
use icefold_sql::ast::Name;
use icefold_table::layout::Layout;
use icefold_table::predicate::Predicate;
use icefold_table::scan::ScanTask;
use icefold_table::schema::ColumnPath;
use icefold_table::select::{Clustering, KeyClustering};

use crate::session::error::Result;
use crate::tables::catalog::Resolver;
use crate::tables::exec::computed_table;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Function {
    /// A row for each key.
    Info,
    /// A row for each key of each file.
    Boxes,
}

impl Function {
    pub(crate) fn name(self) -> &'static str {
        if matches!(self, Self::Info) { "clustering_info" } else { "clustering_boxes" }
    }

    fn rows(self, tasks: &[Arc<ScanTask>], keys: &[&ColumnPath]) -> Result<RecordBatch> {
        let measured = Clustering::measure(tasks, keys);
        let floats = |values: Vec<f64>| {
            Arc::new(Float64Array::from_iter_values(values.into_iter().map(|v| (v * 1e6).round() / 1e6))) as ArrayRef
        };
        let texts = |values: Vec<String>| Arc::new(StringArray::from(values)) as ArrayRef;
        let by_key = |figure: fn(&KeyClustering) -> f64| floats(measured.keys.iter().map(figure).collect());
        let for_all = |value: u64| Arc::new(Int64Array::from_value(value as i64, keys.len())) as ArrayRef;
        let mut sizes: Vec<u64> = tasks.iter().map(|task| task.file().size).collect();
        sizes.sort_unstable();
        let size_at = |place: usize| for_all(sizes.get(place).copied().unwrap_or(0));
        let columns = match self {
            Self::Info => vec![
                ("key", texts(keys.iter().map(ToString::to_string).collect())),
                ("rows_read_share", by_key(|key| key.read)),
                ("best_rows_read_share", by_key(|key| key.best)),
                ("depth", floats(vec![measured.depth; keys.len()])),
                ("files", for_all(sizes.len() as u64)),
                (
                    "files_without_bounds",
                    Arc::new(Int64Array::from_iter_values(
                        measured.keys.iter().map(|key| key.files_without_bounds as i64),
                    )),
                ),
                ("min_file_bytes", size_at(0)),
                ("median_file_bytes", size_at(sizes.len() / 2)),
                ("max_file_bytes", size_at(sizes.len().saturating_sub(1))),
            ],
            Self::Boxes => vec![
                (
                    "file_path",
                    texts(tasks.iter().flat_map(|task| keys.iter().map(|_| task.file().path.to_string())).collect()),
                ),
                ("key", texts(tasks.iter().flat_map(|_| keys.iter().map(ToString::to_string)).collect())),
                ("start_share", floats(measured.boxes.iter().flatten().map(|side| side.0).collect())),
                ("end_share", floats(measured.boxes.iter().flatten().map(|side| side.1).collect())),
            ],
        };
        Ok(RecordBatch::try_from_iter(columns)?)
    }

    fn bind(self, arguments: &[Expr]) -> Result<Call> {
        let texts: Option<Vec<&str>> = arguments.iter().map(|argument| argument.as_literal()?.try_as_str()?).collect();
        let (table, keys) = match texts.as_deref() {
            Some([table]) => (table, None),
            Some([table, keys]) => (table, Some(keys)),
            _ => bail!(Invalid, "write {0}('db.t') or {0}('db.t', 'a, b'), with single quotes", self.name()),
        };
        let invalid = |cause: icefold_sql::ParseError| {
            error!(Invalid, "an argument of {} is wrong: {}", self.name(), cause.message)
        };
        let keys = keys.map(|keys| icefold_sql::parse_columns(keys)).transpose().map_err(invalid)?;
        Ok(Call { function: self, table: icefold_sql::parse_name(table).map_err(invalid)?, keys })
    }
}

impl TableFunctionImpl for Function {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> datafusion::error::Result<Arc<dyn TableProvider>> {
        let call = self.bind(arguments.exprs())?;
        Ok(computed_table(self.rows(&[], &[])?.schema(), move |state| call.clone().rows(state)))
    }
}

#[derive(Clone)]
struct Call {
    function: Function,
    table: Name,
    keys: Option<Vec<Name>>,
}

impl Call {
    async fn rows(self, state: SessionState) -> Result<RecordBatch> {
        let table = Resolver::new(&state).iceberg_table(&self.table).await?;
        let keys: Vec<ColumnPath> = match &self.keys {
            Some(keys) => {
                keys.iter().map(|key| ColumnPath::by_name(table.fields(), &key.0)).collect::<Result<_, _>>()?
            }
            None => Layout::of_table(&table)?.columns().into_iter().cloned().collect(),
        };
        if keys.is_empty() {
            let (name, function) = (table.name(), self.function.name());
            bail!(
                Invalid,
                "table {name} has no CLUSTER BY keys or sort order; name the columns, as in {function}('{name}', 'a, b')"
            );
        }
        let ids: Vec<i32> = keys.iter().map(|key| key.id).collect();
        let plan = table.plan_scan(table.head(MAIN_BRANCH)?.map(Arc::as_ref), &Predicate::ALWAYS, &ids).await?;
        self.function.rows(&plan.tasks, &Vec::from_iter(&keys))
    }
}
