//! Where data files go.

use icefold_base::Result;
use icefold_table::TableVersion;
use icefold_table::partition::{Partition, Spec};

/// File systems allow 255 bytes in a name, and nothing reads a partition's value from its path.
const MAX_ESCAPED_BYTES: usize = 120;

#[derive(Debug)]
pub(super) struct Locations {
    root: String,
    /// Set if paths begin with a hash, which spreads requests over an object store's servers.
    hashed: Option<Hashed>,
}

#[derive(Debug)]
struct Hashed {
    /// Tells tables apart when they share a data path.
    table_folders: Option<String>,
    has_partition_folders: bool,
}

impl Locations {
    pub(super) fn new(table: &TableVersion) -> Result<Self> {
        let (properties, location) = (table.properties(), table.metadata().location());
        let is_hashed = properties.flag("write.object-storage.enabled", false)?;
        table.check_properties_for_writing()?;
        let keys = ["write.data.path"].into_iter().chain(is_hashed.then_some("write.object-storage.path"));
        let chosen = keys.chain(["write.folder-storage.path"]).find(|key| properties.get(key).is_some());
        chosen.iter().try_for_each(|key| table.check_folder(key))?;
        let root = chosen.and_then(|key| table.folder(key)).unwrap_or_else(|| format!("{location}/data"));
        table.storage().check_reachable(&root)?;
        let last_two = location.rmatch_indices('/').nth(1).map_or(location, |(slash, _)| &location[slash + 1..]);
        let hashed = Hashed {
            table_folders: (!root.starts_with(location)).then(|| last_two.trim_start_matches('/').into()),
            has_partition_folders: properties.flag("write.object-storage.partitioned-paths", true)?,
        };
        Ok(Self { root, hashed: is_hashed.then_some(hashed) })
    }

    pub(super) fn of(&self, spec: &Spec, partition: &Partition, name: &str) -> String {
        let escape = |text: &str| {
            let mut escaped: String = form_urlencoded::byte_serialize(text.as_bytes()).collect();
            escaped.truncate(MAX_ESCAPED_BYTES);
            escaped
        };
        let has_folders =
            !spec.is_unpartitioned() && self.hashed.as_ref().is_none_or(|hashed| hashed.has_partition_folders);
        let relative = if has_folders { format!("{}/{name}", spec.describe(partition, escape)) } else { name.into() };
        let Some(hashed) = &self.hashed else { return format!("{}/{relative}", self.root) };

        let bits = format!("{:020b}", murmur3::murmur3_32(&mut relative.as_bytes(), 0).unwrap_or_default() & 0xF_FFFF);
        let hash = format!("{}/{}/{}/{}/{}", self.root, &bits[..4], &bits[4..8], &bits[8..12], &bits[12..]);
        match &hashed.table_folders {
            Some(folders) => format!("{hash}/{folders}/{relative}"),
            None if hashed.has_partition_folders => format!("{hash}/{relative}"),
            None => format!("{hash}-{relative}"),
        }
    }
}
