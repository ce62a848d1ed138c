//! The procedures that write files again.

use arrow::datatypes::DataType::{Int32, Int64};
use icefold_base::bail;
use icefold_sql::Dialect;
use icefold_sql::ast::Strategy;

use super::{Procedure, Work, row, work};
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
