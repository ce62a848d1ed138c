//! The properties and folders that a catalog gives to new tables.

use std::collections::HashMap;

use icefold_base::Result;
use icefold_base::config::Config;

/// Those `given`, over the catalog's `table-default.*` and under its `table-override.*`.
pub(crate) fn between_defaults_and_overrides(
    config: &Config,
    given: HashMap<String, String>,
) -> HashMap<String, String> {
    let under = |prefix| config.under(prefix).into_iter().map(|(key, value)| (key.to_owned(), value.to_owned()));
    under("table-default.").chain(given).chain(under("table-override.")).collect()
}

/// Where a new table goes within its namespace's `folder`.
pub(crate) fn table_folder(config: &Config, folder: &str, name: &str) -> Result<String> {
    let is_unique = config.flag(&["unique-table-location"])?.unwrap_or(false);
    let suffix = if is_unique { format!("-{}", uuid::Uuid::new_v4().simple()) } else { String::new() };
    Ok(format!("{folder}/{}{suffix}", folder_name(name)))
}

/// A name as one path segment, which cannot lead out of its parent.
pub(crate) fn folder_name(name: &str) -> String {
    let spell = |(at, c): (usize, char)| match c {
        _ if c.is_alphanumeric() || c == '_' || c == '-' || (c == '.' && at > 0) => c.into(),
        _ => c.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect::<String>(),
    };
    name.char_indices().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_folder() {
        assert_eq!(folder_name("../x y"), "%2E.%2Fx%20y");
        assert_eq!(folder_name("Größe_1.a"), "Größe_1.a");
    }
}
