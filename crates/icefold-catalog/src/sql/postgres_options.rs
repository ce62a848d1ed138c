//! A PostgreSQL connection, from the URIs of SQLAlchemy and of JDBC.
//!
//! sqlx passes over parameters that it does not know, and logs their values, so it is given only those that it obeys.

use std::collections::BTreeMap;
use std::str::FromStr;

use icefold_base::config::Config;
use icefold_base::settings::{self, Scope, Work};
use icefold_base::{Result, bail, error};
use percent_encoding::percent_decode_str;
use sqlx::postgres::PgConnectOptions;

/// What sqlx reads as libpq does.
const PASSED_ON: [&str; 10] =
    ["user", "password", "host", "hostaddr", "port", "dbname", "options", "sslrootcert", "sslcert", "sslkey"];

/// By their names in lower case.
type Parameters = BTreeMap<String, String>;

pub(super) fn parse(uri: &str, config: &Config) -> Result<PgConnectOptions> {
    let invalid = || error!(Invalid, "its uri must be like postgresql://user:password@host:5432/database");
    let ((_, rest), is_jdbc) = (uri.split_once("://").ok_or_else(invalid)?, uri.starts_with("jdbc:"));
    // As in SQLAlchemy, a password may hold any character but `@`, and so is taken out before the rest is parsed.
    let is_user = |parts: &(&str, &str)| !is_jdbc && !parts.0.split(':').take(1).any(|user| user.contains('/'));
    let (login, rest) = rest.rsplit_once('@').filter(is_user).unwrap_or(("", rest));
    let mut url = url::Url::parse(&format!("postgresql://{rest}")).map_err(|_| invalid())?;

    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let login = [("user", user), ("password", password)].into_iter().filter(|pair| !pair.1.is_empty());
    let login = login.map(|(key, text)| (key.into(), percent_decode_str(text).decode_utf8_lossy()));
    // The uri goes before `jdbc.*`, as in the driver, except for the login.
    let (own_login, others): (Vec<_>, Vec<_>) = (config.under("jdbc.").into_iter())
        .map(|(key, value)| (key.into(), value.into()))
        .partition(|pair| pair.0 == "user" || pair.0 == "password");
    let mut given = Parameters::new();
    for (key, value) in others.into_iter().chain(url.query_pairs()).chain(login).chain(own_login) {
        settings::check_one(Scope::Postgres, Work::Any, &key, &value)?;
        let name = key.to_lowercase().replace("ssl-ca", "sslrootcert").replace('-', "");
        settings::check_near_miss(&[Scope::Postgres], "connection parameter", &name)?;
        given.insert(name, value.into_owned());
    }

    let mode = tls_mode(&mut given, is_jdbc)?;
    let passed_on = given.iter().filter(|(key, _)| PASSED_ON.contains(&key.as_str()));
    url.query_pairs_mut().clear().extend_pairs(passed_on).extend_pairs(mode.map(|mode| ("sslmode", mode)));
    let options = PgConnectOptions::from_str(url.as_str()).map_err(|_| invalid())?;
    Ok(options.options(given.get("currentschema").map(|schema| ("search_path", schema))).application_name("icefold"))
}

/// The `sslmode` that protects at least as well as the driver's would. It also puts in the drivers' default files.
fn tls_mode(given: &mut Parameters, is_jdbc: bool) -> Result<Option<&'static str>> {
    let is_on = |key: &str| given.get(key).is_some_and(|value| ["", "true", "1"].contains(&&*value.to_lowercase()));
    let skips_checks = given.get("sslfactory").is_some_and(|class| class.ends_with("NonValidatingFactory"));
    let stated = given.get("sslmode").cloned().or_else(|| match is_on("ssl") {
        true if is_jdbc => Some("verify-full".into()),
        is_asked => (is_asked || is_on("usessl") || is_on("requiressl")).then(|| "require".into()),
    });
    let trusts_system = given.get("sslrootcert").is_some_and(|file| file == "system");
    if trusts_system {
        given.remove("sslrootcert");
    } else if let Some(usual) = std::env::home_dir().map(|home| home.join(".postgresql/root.crt"))
        && usual.exists()
        && std::env::var_os("PGSSLROOTCERT").is_none()
    {
        given.entry("sslrootcert".into()).or_insert_with(|| usual.display().to_string());
    }
    Ok(Some(match stated.or(std::env::var("PGSSLMODE").ok()).map(|mode| mode.to_lowercase()).as_deref() {
        _ if trusts_system => "verify-full",
        None => return Ok(None),
        Some("disable") => "disable",
        Some("allow" | "prefer") => "prefer",
        Some("require") if !is_jdbc && given.contains_key("sslrootcert") => "verify-ca",
        Some("require") => "require",
        Some("verify-ca" | "verify-full") if skips_checks => "require",
        // sqlx trusts the system's authorities beside the one that is named. Only the host's name keeps others out.
        Some("verify-ca" | "verify-full") => "verify-full",
        Some(_) => bail!(Invalid, "sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_ask_for_tls_gets_it() {
        let mode = |uri: &str, properties: &[(&str, &str)]| {
            let config = Config(properties.iter().map(|&(key, value)| (key.into(), value.into())).collect());
            parse(uri, &config).map(|options| format!("{:?}", options.get_ssl_mode()))
        };
        assert_eq!(mode("jdbc:postgresql://db/lake?ssl=true", &[]).unwrap(), "VerifyFull");
        assert_eq!(mode("jdbc:postgresql://db/lake?ssl", &[]).unwrap(), "VerifyFull");
        assert_eq!(mode("jdbc:postgresql://db/lake", &[("jdbc.sslmode", "verify-full")]).unwrap(), "VerifyFull");
        assert_eq!(mode("jdbc:postgresql://db/lake", &[("jdbc.useSSL", "true")]).unwrap(), "Require");
        assert_eq!(mode("postgresql://db/lake?sslmode=require&sslrootcert=ca.pem", &[]).unwrap(), "VerifyCa");
        assert!(mode("postgresql://db/lake?sslmode=verify_full", &[]).is_err());
        assert!(mode("postgresql://db/lake?channel_binding=require", &[]).is_err());
    }
}
