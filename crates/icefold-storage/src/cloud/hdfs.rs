//! HDFS and ViewFS, without a JVM.

use std::sync::Arc;

use hdfs_native_object_store::HdfsObjectStoreBuilder;
use icefold_base::config::Config;
use icefold_base::{Result, error};
use object_store::ObjectStore;

use super::built;

const DEFAULT_PORT: u16 = 8020;

/// The store at `root`, set up from Hadoop's own files, with the catalog's `hadoop.*` properties on top.
pub(super) fn store(root: &str, config: &Config) -> Result<Arc<dyn ObjectStore>> {
    let given = config.under("hadoop.");
    let open = |url: Option<&str>| {
        let builder = HdfsObjectStoreBuilder::new().with_config(given.clone());
        built(url.into_iter().fold(builder, HdfsObjectStoreBuilder::with_url).build())
    };
    let url = url::Url::parse(root).map_err(|cause| error!(Invalid, "{cause}"))?;
    match (url.host_str().filter(|host| !host.is_empty()), url.port(), config.get(&["hdfs.host"])) {
        (None, _, Some(host)) => {
            let port = config.parse(&["hdfs.port"], "a port", |text| text.parse::<u16>().ok())?;
            store(&format!("hdfs://{host}{}", port.map(|port| format!(":{port}")).unwrap_or_default()), config)
        }
        // That of `fs.defaultFS`.
        (None, ..) => open(None),
        // A name that is no name service is a host.
        (_, None, _) if url.scheme() == "hdfs" => {
            open(Some(root)).or_else(|_| open(Some(&format!("{root}:{DEFAULT_PORT}"))))
        }
        _ => open(Some(root)),
    }
}
