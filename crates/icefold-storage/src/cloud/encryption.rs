//! S3's server-side encryption, in the spellings of Java and of PyIceberg.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use icefold_base::config::Config;
use icefold_base::{Result, bail};

/// They are taken together, from the highest layer of properties that has any.
pub(super) const PROPERTIES: [&str; 4] =
    ["s3.sse.type", "s3.server-side-encryption", "s3.sse.key", "s3.sse-kms-key-id"];

/// How new files are encrypted. A KMS key is the account's default unless one is named.
pub(super) enum Encryption<'a> {
    /// As the bucket says.
    Unstated,
    S3,
    Kms(Option<&'a str>),
    DualKms(Option<&'a str>),
    CustomersKey(&'a str),
}

fn kind_in(config: &Config) -> Option<String> {
    config.get(&PROPERTIES[..2]).map(str::to_lowercase)
}

/// Those of a table's properties that ask for encryption. A table cannot switch off its catalog's.
pub(super) fn of_table(properties: &HashMap<String, String>) -> Config {
    let own = PROPERTIES.iter().filter_map(|&key| Some((key.into(), properties.get(key)?.clone())));
    Some(Config(own.collect())).filter(|own| kind_in(own).as_deref() != Some("none")).unwrap_or_default()
}

/// Refuses what only a catalog's properties can ask for.
pub(super) fn check_of_table(own: &Config) -> Result<()> {
    if kind_in(own).as_deref() == Some("custom") {
        bail!(
            Unsupported,
            "the table property s3.sse.type is custom, and its key would lock the file that holds the key; \
             give both to the catalog"
        );
    }
    Encryption::of(own).map(drop)
}

impl<'a> Encryption<'a> {
    pub(super) fn of(config: &'a Config) -> Result<Self> {
        Ok(match (kind_in(config).as_deref(), config.get(&PROPERTIES[2..])) {
            (None, None) | (Some("none"), _) => Self::Unstated,
            (None, key) if config.get(&["s3.sse.key"]).is_none() => Self::Kms(key),
            // It may be a secret of the customer's, which must not be sent as a key's name.
            (None, _) => bail!(Invalid, "s3.sse.key needs s3.sse.type too: kms, dsse-kms or custom"),
            (Some("s3" | "aes256"), None) => Self::S3,
            (Some("s3" | "aes256"), Some(_)) => {
                bail!(Invalid, "the encryption s3 takes no key; set s3.sse.type to kms")
            }
            (Some("kms" | "aws:kms"), key) => Self::Kms(key),
            (Some("dsse-kms" | "aws:kms:dsse"), key) => Self::DualKms(key),
            (Some("custom"), Some(key)) if BASE64.decode(key).is_err() => bail!(Invalid, "s3.sse.key must be Base64"),
            (Some("custom"), Some(key)) => Self::CustomersKey(key),
            _ => bail!(Unsupported, "s3.sse.type must be none, s3, kms or dsse-kms, or else custom with an s3.sse.key"),
        })
    }
}
