//! The command's session for another host, so that the Python package finds catalogs and sizes memory as it does.

use std::collections::HashMap;
use std::sync::{Arc, Once};

use clap::Parser;
use datafusion::prelude::SessionContext;
use icefold::{Error, Listener};
use icefold_base::error;
use tokio::runtime::Runtime;

use crate::catalogs::Catalogs;
use crate::flags::Flags;
use crate::output::{Format, Printer, Style};

/// The session that the command would have with these `flags`, and a runtime for it.
///
/// With a `catalog`, given as its name and properties, the session has that one alone.
pub fn open(
    flags: &[String],
    catalog: Option<(String, HashMap<String, String>)>,
    listener: Arc<dyn Listener>,
) -> Result<(Runtime, SessionContext), Error> {
    static HOOK: Once = Once::new();
    HOOK.call_once(crate::stderr::hide_panics_of_decoders);
    let flags =
        Flags::try_parse_from(["icefold"].into_iter().chain(flags.iter().map(String::as_str))).map_err(|cause| {
            let text = cause.to_string();
            error!(Invalid, "{}", text.lines().next().unwrap_or_default().trim_start_matches("error: "))
        })?;
    let runtime = crate::runtime_for(&flags)?;
    let catalogs = match catalog {
        Some((name, properties)) => Catalogs::only(name, properties),
        None => Catalogs::find(&flags, flags.warehouse.as_deref(), listener.as_ref())?,
    };
    let ctx = runtime.block_on(crate::session::with_catalogs(&flags, catalogs, listener))?;
    Ok((runtime, ctx))
}

/// Rows as the command prints them.
pub fn table_text(schema: arrow::datatypes::SchemaRef, rows: &[arrow::array::RecordBatch]) -> Result<String, Error> {
    let mut printer = Printer::new(Style { format: Format::Table, is_paged: true, ..Style::default() }, schema);
    rows.iter().try_for_each(|batch| printer.push(batch.clone()))?;
    Ok(printer.finish()?)
}
