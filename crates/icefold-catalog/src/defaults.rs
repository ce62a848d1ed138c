//! The properties that a catalog gives to new tables.

use std::collections::HashMap;

use icefold_base::config::Config;

/// Those `given`, over the catalog's `table-default.*` and under its `table-override.*`.
pub(crate) fn between_defaults_and_overrides(
    config: &Config,
    given: HashMap<String, String>,
) -> HashMap<String, String> {
    let under = |prefix| config.under(prefix).into_iter().map(|(key, value)| (key.to_owned(), value.to_owned()));
    under("table-default.").chain(given).chain(under("table-override.")).collect()
}
