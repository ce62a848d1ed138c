//! Reads PyIceberg's configuration, from its file and its environment variables.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use icefold_base::text::text_of;
use icefold_base::{Result, error};
use yaml_rust2::parser::{Event, Parser};

/// Far more than any configuration takes, even with its aliases written out.
const MAX_VALUES: usize = 100_000;
const MAX_DEPTH: usize = 32;

/// By name, each catalog's properties.
pub type Properties = BTreeMap<String, HashMap<String, String>>;

/// What the file and the variables say.
#[derive(Default)]
pub struct Configuration {
    /// The catalog that unqualified names are in.
    pub default_catalog: Option<String>,
    /// The catalogs.
    pub catalogs: Properties,
}

/// Each value with the keys that lead to it.
type Values = Vec<(Vec<String>, String)>;

impl Configuration {
    /// Takes in the first `.pyiceberg.yaml` that is not empty.
    pub fn read_file(&mut self) -> Result<()> {
        let folders =
            [std::env::var_os("PYICEBERG_HOME").map(PathBuf::from), std::env::home_dir(), std::env::current_dir().ok()];
        for path in
            folders.into_iter().flatten().map(|folder| folder.join(".pyiceberg.yaml")).filter(|path| path.is_file())
        {
            let bytes = std::fs::read(&path).map_err(|cause| cause.to_string());
            let values = bytes.and_then(|bytes| flatten(&text_of(&bytes).map_err(|cause| cause.to_string())?));
            let values = values.map_err(|cause| error!(Invalid, "cannot read {}: {cause}", path.display()))?;
            if !values.is_empty() {
                values.into_iter().for_each(|(keys, value)| self.set(&keys, value));
                break;
            }
        }
        Ok(())
    }

    /// Takes in the `PYICEBERG_*` variables, which go before the file.
    pub fn read_environment(&mut self) {
        for (name, value) in std::env::vars_os() {
            let (name, Ok(value)) = (name.to_string_lossy().to_lowercase(), value.into_string()) else { continue };
            let Some(rest) = name.strip_prefix("pyiceberg_") else { continue };
            self.set(&Vec::from_iter(rest.splitn(3, "__").map(|key| key.replace("__", ".").replace('_', "-"))), value);
        }
    }

    fn set(&mut self, keys: &[String], value: String) {
        match keys {
            [key] if key == "default-catalog" => self.default_catalog = Some(value),
            [key, name, rest @ ..] if key == "catalog" && !rest.is_empty() => {
                self.catalogs.entry(name.clone()).or_default().insert(rest.join("."), value);
            }
            _ => {}
        }
    }
}

/// Values stay as they are written: to YAML, a key of `007` or `1e5` would be a number.
fn flatten(text: &str) -> Result<Values, String> {
    let (mut parser, mut anchors) = (Parser::new_from_str(text), HashMap::new());
    loop {
        match next(&mut parser)? {
            Event::StreamEnd => return Ok(Values::new()),
            Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => {}
            first => {
                let mut values = node(first, &mut parser, &mut anchors, 0)?;
                if values.iter().any(|(keys, value)| keys.is_empty() && !value.is_empty()) {
                    return Err("it must be a mapping, such as one with the key catalog".into());
                }
                values.retain(|(keys, _)| !keys.is_empty());
                return Ok(values);
            }
        }
    }
}

fn next(parser: &mut Parser<std::str::Chars>) -> Result<Event, String> {
    let invalid =
        |cause: yaml_rust2::ScanError| format!("line {} is not valid YAML: {}", cause.marker().line(), cause.info());
    Ok(parser.next_token().map_err(invalid)?.0)
}

fn node(
    first: Event,
    parser: &mut Parser<std::str::Chars>,
    anchors: &mut HashMap<usize, Values>,
    depth: usize,
) -> Result<Values, String> {
    let (anchor, is_mapping) = match first {
        _ if depth > MAX_DEPTH => return Err(format!("it nests more than {MAX_DEPTH} levels deep")),
        Event::Scalar(text, _, anchor, _) => {
            anchors.insert(anchor, vec![(Vec::new(), text.clone())]);
            return Ok(vec![(Vec::new(), text)]);
        }
        Event::Alias(anchor) => return Ok(anchors.get(&anchor).cloned().unwrap_or_default()),
        Event::MappingStart(anchor, _) => (anchor, true),
        Event::SequenceStart(anchor, _) => (anchor, false),
        _ => return Err("it ends early".into()),
    };
    let mut values = Values::new();
    loop {
        let item = match next(parser)? {
            Event::MappingEnd | Event::SequenceEnd => break,
            item => node(item, parser, anchors, depth + 1)?,
        };
        if !is_mapping {
            values.extend(item);
        } else {
            let key = item.into_iter().next().unwrap_or_default().1.to_lowercase();
            let inner = node(next(parser)?, parser, anchors, depth + 1)?;
            if key == "<<" {
                values.splice(0..0, inner);
            } else {
                values.extend(inner.into_iter().map(|(keys, value)| ([vec![key.clone()], keys].concat(), value)));
            }
        }
        if values.len() > MAX_VALUES {
            return Err(format!("it has more than {MAX_VALUES} values"));
        }
    }
    // A list of texts, such as scopes, is one value with commas.
    if !is_mapping && values.len() > 1 && values.iter().all(|(keys, _)| keys.is_empty()) {
        values = vec![(Vec::new(), Vec::from_iter(values.into_iter().map(|own| own.1)).join(","))];
    }
    anchors.insert(anchor, values.clone());
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_text_and_keys_are_joined() {
        let text = "base: &b\r\n  s3.region: x\r\n  key: a\r\nCatalog:\r\n  Prod:\r\n    key: 007\r\n    <<: *b\r\n    ssl:\r\n      cabundle: 1e5\r\n";
        let mut configuration = Configuration::default();
        flatten(text).unwrap().into_iter().for_each(|(keys, value)| configuration.set(&keys, value));
        let expected = [("key", "007"), ("s3.region", "x"), ("ssl.cabundle", "1e5")];
        assert_eq!(configuration.catalogs["prod"], expected.map(|(key, value)| (key.into(), value.into())).into());
    }

    #[test]
    fn what_is_no_configuration_is_refused_without_its_text() {
        assert_eq!(flatten("# nothing\n"), Ok(Values::new()));
        assert!(
            flatten("catalog:\n  a: secret\n b: c\n").is_err_and(|e| e.starts_with("line 3") && !e.contains("secret"))
        );
        assert!(flatten(&"[".repeat(100)).is_err());
    }
}
