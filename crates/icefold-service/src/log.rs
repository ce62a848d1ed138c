//! The server's log, and the names and times in it.

use chrono::{DateTime, SecondsFormat, Utc};
use icefold::TableName;
use icefold_sql::quote_name;

/// Logs one line. Names may hold line ends and terminal codes.
pub(crate) fn log(message: &str) {
    tracing::info!("{} {}", format_time(Utc::now()), message.replace(char::is_control, " "));
}

/// A table's full name, as SQL writes it.
pub(crate) fn sql_name(catalog: &str, table: &TableName) -> String {
    [catalog, &table.namespace, &table.name].map(quote_name).join(".")
}

pub(crate) fn format_time(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}
