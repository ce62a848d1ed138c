//! The procedures that write files again.

use arrow::datatypes::DataType::{self, Int32, Int64, Utf8};
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;
use icefold_base::bail;
use icefold_base::plural::counted;
use icefold_sql::Dialect;
use icefold_sql::ast::{Name, Strategy};
use sqlparser::ast;

use super::{Procedure, Work, frame, row, work};
use crate::expressions::arguments::Arguments;
use crate::expressions::filter::Filter;
use crate::operations::maintenance::Maintenance;
use crate::rewrite::{self, Choice, Request, options};
use crate::session::Extension;
use crate::session::error::Result;

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "rewrite_data_files",
        parameters: "table, strategy, sort_order, options, where, branch",
        columns: &[
            ("rewritten_data_files_count", Int32),
            ("added_data_files_count", Int32),
            ("rewritten_bytes_count", Int64),
            ("failed_data_files_count", Int32),
            ("removed_delete_files_count", Int32),
        ],
        bind: data_files,
    },
    Procedure {
        name: "rewrite_manifests",
        parameters: "table, use_caching, spec_id, sort_by",
        columns: &[("rewritten_manifests_count", Int32), ("added_manifests_count", Int32)],
        bind: manifests,
    },
    Procedure {
        name: "rewrite_position_delete_files",
        parameters: "table, options, where",
        columns: &[
            ("rewritten_delete_files_count", Int32),
            ("added_delete_files_count", Int32),
            ("rewritten_bytes_count", Int64),
            ("added_bytes_count", Int64),
        ],
        bind: position_deletes,
    },
    Procedure {
        name: "convert_equality_deletes",
        parameters: "table, where, branch",
        columns: &[
            ("removed_equality_delete_files_count", Int32),
            ("added_delete_files_count", Int32),
            ("deleted_rows_count", Int64),
        ],
        bind: equality_deletes,
    },
];

fn filter(arguments: &Arguments) -> Result<Option<Filter>> {
    Ok(arguments
        .sql("where", icefold_sql::parse_condition)?
        .map(|condition| Filter::Sql(condition.into(), Some(Dialect::Spark))))
}

fn data_files(arguments: &Arguments) -> Result<Work> {
    let named = arguments.text("strategy")?.map(|name| name.to_lowercase());
    let strategy = match (named.as_deref(), arguments.sql("sort_order", icefold_sql::parse_sort_order)?) {
        (None | Some("binpack"), None) => Strategy::BinPack,
        (Some("binpack"), Some(_)) => bail!(Invalid, "the strategy binpack takes no sort_order; use 'sort'"),
        (None | Some("sort"), order) => order.unwrap_or(Strategy::Sort(Vec::new())),
        (Some(other), _) => bail!(Invalid, "there is no strategy {other}; use 'binpack' or 'sort'"),
    };
    let mut given = arguments.map("options")?;
    given.extend(arguments.text("branch")?.map(|branch| (options::BRANCH.into(), branch)));
    work((strategy, given, filter(arguments)?), |state, table, (strategy, options, filter)| async move {
        let (filters, extension) = (Vec::from_iter(filter), Extension::in_config(state.config()));
        let request =
            Request { filters, strategy: Some(strategy), options, choice: Choice::AsSpark, ..Request::new(table) };
        let result = rewrite::execute(state, request).await?;
        result.note.iter().for_each(|note| extension.notice(note));
        row([
            result.rewritten_data_files_count,
            result.added_data_files_count,
            result.rewritten_bytes_count,
            result.failed_data_files_count,
            result.removed_delete_files_count,
        ])
    })
}

fn manifests(arguments: &Arguments) -> Result<Work> {
    arguments.flag("use_caching")?;
    let given = (arguments.number("spec_id")?, arguments.array::<String>("sort_by", "array('day')")?);
    work(given, |state, table, (spec_id, sort_by)| async move {
        let result = Maintenance::of(state, &table).await?.rewrite_manifests(spec_id, &sort_by).await?;
        row([result.rewritten_manifests_count, result.added_manifests_count])
    })
}

fn position_deletes(arguments: &Arguments) -> Result<Work> {
    work((filter(arguments)?, arguments.map("options")?), |state, table, (filter, options)| async move {
        let result = Maintenance::of(state, &table).await?.rewrite_deletes(filter, options).await?;
        row([
            result.rewritten_delete_files_count,
            result.added_delete_files_count,
            result.rewritten_bytes_count,
            result.added_bytes_count,
        ])
    })
}

fn equality_deletes(arguments: &Arguments) -> Result<Work> {
    work((filter(arguments)?, arguments.text("branch")?), |state, table, (filter, branch)| async move {
        let result = Maintenance::of(state, &table).await?.convert_deletes(filter, branch).await?;
        row([result.removed_equality_delete_files_count, result.added_delete_files_count, result.deleted_rows_count])
    })
}

pub(crate) fn reorg(state: &SessionState, table: Name, filter: Option<Box<ast::Expr>>) -> Result<DataFrame> {
    let columns = [
        ("rewritten_data_files_count", Int64),
        ("added_data_files_count", Int64),
        ("removed_delete_files_count", Int64),
        ("snapshot_id", Int64),
        ("kept_by_snapshots", DataType::new_list(Int64, true)),
        ("kept_by_refs", DataType::new_list(Utf8, true)),
    ];
    let work = work(filter.map(|condition| Filter::Sql(condition, None)), |state, table, filter| async move {
        let extension = Extension::in_config(state.config());
        let result = Maintenance::of(state, &table).await?.purge_where(filter).await?;
        if let count @ 1.. = result.kept_by_snapshots.len() {
            let refs = match &result.kept_by_refs[..] {
                [] => String::new(),
                names => format!(", which it cannot while these refs keep them: {}", names.join(", ")),
            };
            extension
                .notice(&format!("the old files stay until VACUUM has expired {}{refs}", counted(count, "snapshot")));
        }
        let counts =
            [result.rewritten_data_files_count, result.added_data_files_count, result.removed_delete_files_count];
        let list = |items: Vec<ScalarValue>, kind| ScalarValue::List(ScalarValue::new_list_nullable(&items, kind));
        let kept = [
            result.snapshot_id.into(),
            list(result.kept_by_snapshots.into_iter().map(Into::into).collect(), &Int64),
            list(result.kept_by_refs.into_iter().map(Into::into).collect(), &Utf8),
        ];
        Ok([row(counts)?, row(kept)?].concat())
    });
    frame(state, "reorg", table, &columns, work?)
}
