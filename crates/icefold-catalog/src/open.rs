//! Makes a catalog from the properties that PyIceberg and Java use.

use std::collections::HashMap;
use std::sync::Arc;

use icefold_base::config::Config;
use icefold_base::settings::{Scope, Work};
use icefold_base::{Error, Result, bail, settings};
use icefold_table::catalog::Catalog;

use crate::rest::RestCatalog;
use crate::sql::SqlCatalog;

/// The catalog that `properties` describe. Nothing is contacted yet. Errors never repeat the uri, which may hold a password.
pub fn open(name: &str, properties: &HashMap<String, String>) -> Result<Arc<dyn Catalog>> {
    let config = Config(properties.clone());
    let uri = config.get(&["uri"]).unwrap_or_default();
    let spelled = properties.keys().try_for_each(|key| settings::check_catalog_spelling(key));
    let spelled = spelled.and_then(|()| settings::check(Scope::Catalog, Work::Any, properties));
    spelled.map_err(|cause| cause.context(format_args!("catalog {name}")))?;
    let scheme = uri.trim_start_matches("jdbc:").split([':', '+']).next().unwrap_or_default().to_lowercase();
    let implementation = config.get(&["catalog-impl", "py-catalog-impl"]).and_then(|class| class.rsplit('.').next());
    let kind = config.get(&["type"]).or(implementation).map(|kind| kind.to_lowercase().replace("catalog", ""));
    let kind = kind.as_deref().unwrap_or(match scheme.as_str() {
        "http" | "https" => "rest",
        "thrift" => "hive",
        _ => "sql",
    });
    let opened: Result<Arc<dyn Catalog>> = match (kind, scheme.as_str()) {
        ("rest", _) => RestCatalog::new(name, config.clone()).map(|catalog| Arc::new(catalog) as _),
        ("sql" | "jdbc", "postgresql" | "postgres") => {
            SqlCatalog::postgres(name, uri, &config).map(|c| Arc::new(c) as _)
        }
        ("sql" | "jdbc", "sqlite") if let Some(file) = sqlite_file(uri) => {
            SqlCatalog::sqlite_with(name, file.as_ref(), &config).map(|catalog| Arc::new(catalog) as _)
        }
        ("sql" | "jdbc", "mysql" | "mariadb" | "oracle" | "mssql" | "sqlserver") => {
            bail!(Unsupported, "catalog {name} is on {scheme}, and SQL catalogs are supported on PostgreSQL and SQLite")
        }
        ("sql" | "jdbc", _) => {
            bail!(
                Invalid,
                "catalog {name} needs a uri such as https://host, postgresql://host/database or sqlite:///catalog.db"
            )
        }
        #[cfg(feature = "hive")]
        ("hive", _) => crate::hive::HiveCatalog::new(name, config.clone()).map(|catalog| Arc::new(catalog) as _),
        #[cfg(feature = "glue")]
        ("glue", _) => crate::glue::GlueCatalog::new(config.clone()).map(|catalog| Arc::new(catalog) as _),
        _ if ["hive", "glue"].contains(&kind) => Err(Error::left_out(&format!("the type {kind}"), kind)),
        _ => bail!(
            Unsupported,
            "catalog {name} is a {kind} catalog, and only rest, sql, hive and glue catalogs are supported"
        ),
    };
    opened.map_err(|cause| cause.context(format_args!("catalog {name}")))
}

/// The file that a SQLite catalog's uri names, in the spelling of SQLAlchemy or of JDBC.
pub fn sqlite_file(uri: &str) -> Option<&str> {
    let file = uri.strip_prefix("jdbc:sqlite:").or_else(|| Some(uri.split_once(":///")?.1))?;
    // What follows is settings for the driver.
    file.split('?').next().and_then(icefold_storage::local_path).filter(|file| !["", ":memory:"].contains(file))
}
