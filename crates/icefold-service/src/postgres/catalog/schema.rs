//! The catalog's tables and views.

const TABLES: &str = include_str!("tables.txt");
const FIXED: &str = include_str!("fixed.sql");
const VIEWS: [&str; 3] = ["pg_settings", "pg_tables", "pg_views"];
/// The others describe what Iceberg does not have, such as indexes and triggers.
const WITH_ROWS: &str =
    "pg_am pg_attribute pg_class pg_database pg_description pg_namespace pg_roles pg_tablespace pg_type";

fn tables() -> impl Iterator<Item = (&'static str, &'static str)> {
    TABLES.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' '))
}

pub(super) fn has(name: &str) -> bool {
    VIEWS.contains(&name) || tables().any(|table| table.0 == name)
}

pub(super) fn is_always_empty(name: &str) -> bool {
    tables().any(|table| table.0 == name) && WITH_ROWS.split(' ').all(|other| other != name)
}

/// The script that makes them. As in PostgreSQL, an id or a flag that does not apply is zero and not null.
pub(super) fn script() -> String {
    let column = |column: &str| match column.split_once(':') {
        Some((name, "i")) => format!("`{name}` INTEGER DEFAULT 0"),
        Some((name, "b")) => format!("`{name}` BOOLEAN DEFAULT 0"),
        Some((name, _)) => format!("`{name}` REAL DEFAULT -1"),
        None => format!("`{column}` TEXT"),
    };
    let create = tables().map(|(name, columns)| {
        format!("CREATE TABLE {name} ({});", Vec::from_iter(columns.split(' ').map(column)).join(", "))
    });
    format!("PRAGMA case_sensitive_like = ON; {}{FIXED}", String::from_iter(create))
}
