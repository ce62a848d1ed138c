//! What a `VERSION AS OF` or `TIMESTAMP AS OF` clause means for a table.

use datafusion::execution::SessionState;
use icefold_base::bail;
use icefold_table::Table;
use sqlparser::ast::{Expr, TableVersion, Value, ValueWithSpan};

use crate::expressions::constant;
use crate::session::error::Result;
use crate::tables::catalog::Version;

pub(super) fn version(state: &SessionState, table: &Table, clause: &TableVersion) -> Result<Version> {
    match clause {
        TableVersion::TimestampAsOf(time) | TableVersion::ForSystemTimeAsOf(time) => {
            let Some(time) = constant::instant(state, time)? else { bail!(Invalid, "TIMESTAMP AS OF cannot be null") };
            Ok(Version::Snapshot(table.snapshot_at(time.timestamp_millis())?.snapshot_id()))
        }
        TableVersion::VersionAsOf(Expr::Value(ValueWithSpan {
            value: Value::Number(text, _) | Value::Placeholder(text),
            ..
        })) => {
            let quoted = text.strip_prefix('\'').and_then(|text| text.strip_suffix('\''));
            let name = quoted.map_or_else(|| text.clone(), |name| name.replace("''", "'"));
            match name.parse() {
                Ok(id) if quoted.is_none() || !table.refs().contains_key(&name) => Ok(Version::Snapshot(id)),
                _ => Version::of_ref(table, &name),
            }
        }
        _ => bail!(Unsupported, "{clause} is not supported; write VERSION AS OF or TIMESTAMP AS OF"),
    }
}
