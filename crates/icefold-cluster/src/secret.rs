//! The secret that every process of a cluster has, and every call shows.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use icefold_base::text::decoded;
use icefold_base::{Result, bail, error};
use sha2::{Digest, Sha256};

const VARIABLE: &str = "ICEFOLD_CLUSTER_SECRET";
const MIN_LENGTH: usize = 16;

/// How a process proves itself to a cluster, and the cluster to it.
#[derive(Debug, Clone, Default)]
pub struct Security {
    /// The file that holds the cluster's secret. Without it, `ICEFOLD_CLUSTER_SECRET` does, or else a file in the
    /// user's state folder, which is made on first use.
    pub secret_file: Option<PathBuf>,
    /// A PEM file of the authorities that signed the cluster's certificates, in place of the system's.
    pub tls_ca: Option<PathBuf>,
    /// Whether something else protects the link, so that the secret may leave this machine in clear.
    pub insecure: bool,
}

#[derive(Clone)]
pub(crate) struct Secret(Arc<str>);

impl Secret {
    pub(crate) fn find(security: &Security) -> Result<Self> {
        let (text, source) = match (&security.secret_file, std::env::var_os(VARIABLE)) {
            (Some(file), _) => (read(file)?, file.display().to_string()),
            (None, Some(text)) => (text.to_string_lossy().into_owned(), VARIABLE.into()),
            (None, None) => {
                let file = users_own_file()?;
                (read(&file)?, file.display().to_string())
            }
        };
        let text = text.trim();
        if text.len() < MIN_LENGTH || !text.chars().all(|c| c == ' ' || c.is_ascii_graphic()) {
            bail!(Invalid, "the cluster's secret in {source} must be {MIN_LENGTH} or more printable ASCII characters");
        }
        Ok(Self(text.into()))
    }

    /// The `authorization` header of a call to the scheduler.
    pub(crate) fn bearer(&self) -> String {
        format!("Bearer {}", self.0)
    }

    /// The start of the `user-agent` header of a fetch from an executor, which is the one header that Ballista lets
    /// a client set. Proxies log it, so it is made from the secret and can run no work.
    pub(crate) fn fetch_token(&self) -> String {
        let digest = Sha256::digest(format!("icefold fetch {}", self.0));
        digest.iter().fold("icefold/".into(), |token: String, byte| token + &format!("{byte:02x}"))
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret")
    }
}

fn read(file: &Path) -> Result<String> {
    let text = std::fs::File::open(file).and_then(|file| std::io::read_to_string(decoded(file, None)));
    text.map_err(|cause| error!(Invalid, "cannot read the secret {}: {cause}", file.display()))
}

/// The secret of a cluster on one host, which only its owner can read.
fn users_own_file() -> Result<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let state = state.or(std::env::home_dir().map(|home| home.join(".local/state")));
    let folder =
        state.ok_or_else(|| error!(Invalid, "there is no home folder for a secret; set {VARIABLE}"))?.join("icefold");
    let file = folder.join("cluster-secret");
    let make = || {
        std::fs::create_dir_all(&folder)?;
        let mut new = tempfile::NamedTempFile::new_in(&folder)?;
        writeln!(new, "{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple())?;
        new.as_file().sync_all()?;
        new.persist_noclobber(&file).map(drop).map_err(|failed| failed.error)
    };
    // Of several processes that start at once, the first makes it and the others read it.
    if !file.exists()
        && let Err(cause) = make()
        && !file.exists()
    {
        bail!(Invalid, "cannot make the secret {}: {cause}; set {VARIABLE}, or give --secret-file", file.display());
    }
    #[cfg(unix)]
    if file.metadata().is_ok_and(|status| std::os::unix::fs::MetadataExt::mode(&status) & 0o077 != 0) {
        bail!(
            Invalid,
            "others can read the secret {}; delete it to have a new one made, or chmod 600 it",
            file.display()
        );
    }
    Ok(file)
}
