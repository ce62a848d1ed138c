//! What AWS's two REST endpoints do differently.
//!
//! A request that they are known to refuse is still sent, since AWS may lift a limit. The refusal is then explained. See
//! <https://docs.aws.amazon.com/glue/latest/dg/iceberg-rest-apis.html> and
//! <https://docs.aws.amazon.com/AmazonS3/latest/userguide/s3-tables-integrating-open-source.html>.

use icefold_base::config::Config;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Service {
    Glue,
    S3Tables,
}

/// A request that one of them refuses.
#[derive(Debug, Clone, Copy)]
pub(super) enum Operation {
    StageCreate,
    Drop,
    Purge,
    Rename,
    CreateNestedNamespace,
}

/// The signing name that the uri's host calls for, if that is AWS's.
fn name_of_host(config: &Config) -> Option<&'static str> {
    let uri = url::Url::parse(config.get(&["uri"])?).ok()?;
    let host = uri.domain().filter(|host| host.trim_end_matches(".cn").ends_with(".amazonaws.com"))?;
    ["glue", "s3tables"].into_iter().find(|name| host.split('.').next() == Some(*name))
}

fn service(config: &Config) -> Option<Service> {
    match config.get(&["rest.signing-name"]).or(name_of_host(config))? {
        "glue" => Some(Service::Glue),
        // Other servers take this signing name too, but no ARN.
        "s3tables" if config.get(&["warehouse"])?.starts_with("arn:") => Some(Service::S3Tables),
        _ => None,
    }
}

/// The properties that hold unless `config` has them.
pub(super) fn defaults(config: &Config) -> Config {
    let mut defaults = Config::default();
    if let Some(name) = name_of_host(config) {
        defaults.0.insert("rest.signing-name".into(), name.into());
    }
    // It does its own maintenance, and a purge must be left to it.
    if service(config) == Some(Service::S3Tables) {
        defaults.0.insert("s3.delete-enabled".into(), "false".into());
    }
    defaults
}

/// What to say if the server refuses `operation`.
pub(super) fn advice(config: &Config, operation: Operation) -> Option<&'static str> {
    Some(match (service(config)?, operation) {
        (_, Operation::StageCreate) => "AWS has no staged creation, so use CREATE TABLE and then INSERT INTO",
        (_, Operation::CreateNestedNamespace) => "AWS has only one level of namespaces",
        (Service::S3Tables, Operation::Drop) => {
            "S3 Tables drops a table only with its data, by DROP TABLE ... PURGE while s3.delete-enabled is false"
        }
        (Service::Glue, Operation::Purge) => "Glue does not purge a table in S3, so drop it without PURGE",
        (Service::Glue, Operation::Rename) => "Glue does not rename a table in S3",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signing_name_follows_the_host() {
        let name = |uri: &str| name_of_host(&Config([("uri".to_owned(), uri.to_owned())].into()));
        assert_eq!(name("https://glue.eu-west-1.amazonaws.com/iceberg"), Some("glue"));
        assert_eq!(name("https://s3tables.cn-north-1.amazonaws.com.cn/iceberg"), Some("s3tables"));
        assert_eq!(name("https://abc.execute-api.eu-west-1.amazonaws.com"), None);
        assert_eq!(name("https://glue.example.com"), None);
    }
}
