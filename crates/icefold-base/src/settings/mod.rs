//! No setting is silently dropped: each that Java, PyIceberg, Spark or Athena knows is obeyed, harmless or refused.
//!
//! One that bears on identity, encryption, retention, where data goes or what is replaced is never harmless. The
//! table of them is in `known.rs`, and the functions here judge a set of properties by it.

mod known;

use std::collections::HashMap;

use self::known::SETTINGS;
use crate::{Result, bail, names};

/// What a setting is given to, or else which store it is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say which")]
pub enum Scope {
    Catalog,
    Rest,
    Sql,
    /// A parameter of a PostgreSQL connection, in the spelling of JDBC or of libpq.
    Postgres,
    S3,
    Gcs,
    Azure,
    Hdfs,
    Table,
    Spark,
}

/// What is about to be done. A setting that cannot be obeyed stops only the work that it bears on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// Anything at all.
    Any,
    /// Writing files.
    Write,
    /// Deleting files.
    Delete,
    /// Giving a table the property.
    Set,
}

/// What becomes of a setting.
#[derive(Debug, Clone, Copy)]
pub enum Class {
    /// It has the effect that it has in the program that it comes from.
    Obeyed,
    /// It only tunes another program, or is for something that is refused anyway.
    Harmless,
    /// It is an error.
    Refused {
        /// Before this.
        before: Work,
        /// The values that ask for what is done anyway. A class is known by its last name.
        unless: &'static [&'static str],
        /// What to do instead.
        advice: &'static str,
    },
}

const OF_CATALOGS: [Scope; 7] =
    [Scope::Catalog, Scope::Rest, Scope::Sql, Scope::S3, Scope::Gcs, Scope::Azure, Scope::Hdfs];

/// Every name of some scopes. One that ends in `*` stands for all that begin so.
fn names_in(scopes: &[Scope]) -> impl Iterator<Item = (&'static str, Class)> {
    let rows = SETTINGS.iter().filter(|row| scopes.contains(&row.0));
    rows.flat_map(|&(_, class, names)| names.split_whitespace().map(move |name| (name, class)))
}

/// The class of the longest name that matches, whatever its case. `None` for a setting that nobody knows.
pub fn class_of(scope: Scope, key: &str) -> Option<Class> {
    names_in(&[scope]).filter(|known| covers(known.0, key)).max_by_key(|known| known.0.len()).map(|known| known.1)
}

fn covers(name: &str, key: &str) -> bool {
    match name.strip_suffix('*') {
        Some(start) => key.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start)),
        None => name.eq_ignore_ascii_case(key),
    }
}

/// Fails if this setting stops `work`. The error leaves out the value, which may be a secret.
pub fn check_one(scope: Scope, work: Work, key: &str, value: &str) -> Result<()> {
    let Some(Class::Refused { before, unless, advice }) = class_of(scope, key) else { return Ok(()) };
    let last_name = value.trim().rsplit(['.', '$']).next().unwrap_or_default();
    let is_usual = value.trim().is_empty() || unless.iter().any(|usual| usual.eq_ignore_ascii_case(last_name));
    if (before == work || before == Work::Any) && !is_usual {
        let owner = match scope {
            Scope::Table => "the table property",
            Scope::Postgres => "the connection parameter",
            Scope::Spark => "the setting",
            _ => "the catalog property",
        };
        bail!(Unsupported, "{owner} {key} is not supported; {advice}");
    }
    Ok(())
}

/// Fails if any of `properties` stops `work`.
pub fn check(scope: Scope, work: Work, properties: &HashMap<String, String>) -> Result<()> {
    let refusals = properties.iter().filter_map(|(key, value)| Some((key, check_one(scope, work, key, value).err()?)));
    refusals.min_by_key(|refusal| refusal.0).map_or(Ok(()), |refusal| Err(refusal.1))
}

/// Whether a catalog or any of its stores has a property of this name.
pub fn is_of_catalogs(key: &str) -> bool {
    OF_CATALOGS.iter().any(|&scope| class_of(scope, key).is_some())
}

/// Refuses a property that a user gave a catalog, if it is one of Icefold's or a slip for one that matters.
pub fn check_catalog_spelling(key: &str) -> Result<()> {
    if key.starts_with("icefold.") {
        bail!(Invalid, "{key} is no catalog property; those of Icefold's own are set on tables");
    }
    check_near_miss(&OF_CATALOGS, "catalog property", key)
}

/// Refuses an unknown name that is a slip for one of `scopes` that matters.
pub fn check_near_miss(scopes: &[Scope], kind: &str, key: &str) -> Result<()> {
    if names_in(scopes).any(|(name, _)| name != "spark.*" && covers(name, key)) {
        return Ok(());
    }
    let distance = |name: &str| {
        // Of a family of names, only the shared parts are compared.
        let start = name.trim_end_matches(".*");
        let parts = if start == name { usize::MAX } else { start.split('.').count() };
        let own = Vec::from_iter(key.split('.').take(parts)).join(".");
        strsim::damerau_levenshtein(&start.to_lowercase(), &own.to_lowercase())
    };
    let that_matter = names_in(scopes).filter(|(_, class)| !matches!(class, Class::Harmless));
    let near = that_matter.map(|(name, _)| (distance(name), name));
    match near.filter(|&(distance, name)| (1..=(name.len() / 7).min(2)).contains(&distance)).min() {
        Some((_, meant)) => bail!(Invalid, "there is no {kind} {key}; did you mean {meant}?"),
        None => Ok(()),
    }
}

/// Refuses a table property that is a slip for one that matters, or that is unknown where all are known.
pub fn check_table_spelling(key: &str) -> Result<()> {
    let lower = key.to_lowercase();
    let family = ["icefold.", "history.expire."].into_iter().find(|family| lower.starts_with(family));
    // Every engine looks a property up by its exact name.
    let is_in_other_case = |(name, class): (&str, Class)| {
        covers(name, key) && !key.starts_with(name.trim_end_matches('*')) && matches!(class, Class::Obeyed)
    };
    if (family.is_some() && class_of(Scope::Table, key).is_none()) || names_in(&[Scope::Table]).any(is_in_other_case) {
        let own =
            names_in(&[Scope::Table]).map(|known| known.0).filter(|name| name.starts_with(family.unwrap_or_default()));
        bail!(Invalid, "there is no table property {key}{}", names::suggestion(key, own));
    }
    check_near_miss(&[Scope::Table], "table property", key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_has_two_classes() {
        for (scope, ..) in SETTINGS {
            let mut names = Vec::from_iter(names_in(&[*scope]).map(|known| known.0.to_lowercase()));
            names.sort();
            assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None, "{scope:?}");
        }
    }

    #[test]
    fn a_refusal_stops_only_its_own_work_and_never_shows_the_value() {
        assert!(check_one(Scope::S3, Work::Any, "s3.acl", "public-read").is_ok());
        assert!(check_one(Scope::S3, Work::Write, "s3.acl", "private").is_ok());
        let refusal = check_one(Scope::S3, Work::Write, "s3.acl", "public-read").unwrap_err().to_string();
        assert!(refusal.contains("s3.acl") && !refusal.contains("public-read"), "{refusal}");
        assert!(check_one(Scope::Catalog, Work::Write, "io-impl", "org.apache.iceberg.aws.s3.S3FileIO").is_ok());
        assert!(check_one(Scope::Catalog, Work::Write, "io-impl", "com.example.EncryptingIO").is_err());
    }

    #[test]
    fn slips_are_told_from_other_programs_properties() {
        assert!(check_catalog_spelling("s3.acess-key-id").unwrap_err().to_string().contains("s3.access-key-id?"));
        for key in ["s3.access-key-id", "s3.write.tags.team", "owner", "url-of-dashboard"] {
            assert!(check_catalog_spelling(key).is_ok(), "{key}");
        }
        let slip = check_table_spelling("icefold.auto-optimise").unwrap_err().to_string();
        assert!(slip.contains("did you mean icefold.auto-optimize?"), "{slip}");
    }
}
