//! The command line.

mod serve;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
pub use serve::Serve;

use crate::output::Format;

/// Cares for Apache Iceberg tables: OPTIMIZE ... ZORDER BY, without Spark.
///
/// Starts a shell on a terminal, and otherwise runs a script from standard input.
#[derive(Debug, Parser)]
#[command(name = "icefold", bin_name = "icefold", version)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// Statements to run; repeatable, and run in order with -f
    #[arg(short = 'c', long = "command", value_name = "SQL", allow_hyphen_values = true)]
    sql: Vec<String>,
    /// A script to run, or - for standard input; repeatable
    #[arg(short = 'f', long, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// The folder of the embedded catalog and its tables [default: ./warehouse]
    #[arg(long, global = true, value_name = "DIR")]
    pub warehouse: Option<PathBuf>,
    /// The default catalog, among those of .pyiceberg.yaml and the PYICEBERG_* variables
    #[arg(long, global = true, value_name = "NAME")]
    pub catalog: Option<String>,
    /// A property of the default catalog, or as catalog.NAME.KEY=VALUE of any, or a spark.* setting; repeatable
    #[arg(long = "conf", global = true, value_name = "KEY=VALUE")]
    pub properties: Vec<String>,
    /// Keeps what queries read from object stores in this folder [default with --cache-size: ~/.cache]
    #[arg(long, global = true, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// The most that the cache holds [default with --cache-dir: 10G]
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    pub cache_size: Option<u64>,
    /// Whose rules statements follow: spark or datafusion [default: DataFusion's, until a spark.* setting is given]
    #[arg(long, global = true, value_name = "NAME")]
    pub dialect: Option<icefold_sql::Dialect>,
    /// How results are printed
    #[arg(long, global = true, value_enum, default_value = "table", ignore_case = true)]
    pub format: Format,
    /// Such as 512M [default: half of the memory that the process may use]
    #[arg(short = 'm', long, global = true, value_name = "SIZE", value_parser = size)]
    pub memory_limit: Option<u64>,
    /// [default: all cores that the process may use]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Where rows spill when they do not fit in memory [default: the system's]
    #[arg(long, global = true, value_name = "DIR")]
    pub temp_dir: Option<PathBuf>,
    /// The most that is spilled at once; a rewrite that needs more makes more passes [default: half of the free space]
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    pub temp_limit: Option<u64>,
    /// Runs OPTIMIZE and SELECT on the cluster that has this scheduler; after https:// if it has TLS
    #[arg(long, global = true, value_name = "HOST:PORT", value_parser = scheduler)]
    pub scheduler: Option<String>,
    /// Holds the cluster's secret [default: $ICEFOLD_CLUSTER_SECRET, else ~/.local/state/icefold/cluster-secret]
    #[arg(long, global = true, value_name = "FILE")]
    pub secret_file: Option<PathBuf>,
    /// The PEM authorities of the cluster's certificates [default: the system's]
    #[arg(long, global = true, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// Allows ports and a scheduler beyond loopback without TLS, where something else protects the link
    #[arg(long, global = true)]
    pub insecure: bool,
    /// The history of `icefold serve` [default: icefold-history.db, in the embedded warehouse or else here]
    #[arg(long, global = true, value_name = "FILE")]
    pub history: Option<PathBuf>,
    /// Sets ${NAME} for scripts; repeatable
    #[arg(long = "var", global = true, value_name = "NAME=VALUE", value_parser = variable)]
    pub variables: Vec<(String, String)>,
    /// Prints no progress or timing
    #[arg(short, long, global = true)]
    pub quiet: bool,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Shows what BINPACK, ZORDER and CLUSTER BY AUTO do for the Star Schema Benchmark, in a temporary warehouse
    Demo {
        /// 1 is six million rows
        #[arg(long, default_value = "0.1", value_parser = scale)]
        scale: f64,
    },
    /// Prints a table's changes as they are committed
    Tail {
        /// As in SQL
        table: String,
        /// Begins after this snapshot, or at 'start' with all rows [default: the current one]
        #[arg(long, alias = "from", value_name = "ID", value_parser = start, allow_negative_numbers = true)]
        from_snapshot: Option<Start>,
        /// How often it looks for new snapshots
        #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration)]
        interval: Duration,
        /// Stops once it has caught up
        #[arg(long)]
        once: bool,
    },
    /// Optimizes the tables that ask for it, and serves a web console and a PostgreSQL port
    Serve(Box<Serve>),
    /// Runs the scheduler of a cluster
    Scheduler {
        /// Where it listens
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050", value_parser = address)]
        bind: String,
        #[command(flatten)]
        tls: Tls,
    },
    /// Runs tasks for the scheduler that --scheduler names
    Executor {
        /// Where other executors and clients fetch its results; port 0 is any free one
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0", value_parser = address)]
        bind: String,
        /// The host that they reach it by [default: the one it binds, else the one it connects from]
        #[arg(long, value_name = "HOST")]
        advertise: Option<String>,
        #[command(flatten)]
        tls: Tls,
    },
}

#[derive(Debug, Args)]
pub struct Tls {
    /// A PEM certificate chain, with which every port requires TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
}

/// Where `tail` begins.
#[derive(Debug, Clone, Copy)]
pub enum Start {
    /// With the rows of the oldest snapshot.
    Beginning,
    After(i64),
}

/// A `-c` or an `-f`.
#[derive(Debug)]
pub enum Input {
    Text(String),
    File(PathBuf),
}

impl Flags {
    /// The flags, and the inputs in the order given. Wrong usage exits with 2.
    pub fn from_command_line(arguments: Vec<std::ffi::OsString>) -> (Self, Vec<Input>) {
        let matches = Self::command().get_matches_from(arguments);
        let flags = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let places = |name| matches.indices_of(name).into_iter().flatten();
        let texts = places("sql").zip(flags.sql.iter().cloned().map(Input::Text));
        let mut inputs: Vec<_> = texts.chain(places("file").zip(flags.file.iter().cloned().map(Input::File))).collect();
        if flags.command.is_some() && !inputs.is_empty() {
            Self::command().error(ErrorKind::ArgumentConflict, "-c and -f cannot be used with a subcommand").exit();
        }
        if matches!(flags.command, Some(Command::Executor { .. })) && flags.scheduler.is_none() {
            Self::command().error(ErrorKind::MissingRequiredArgument, "an executor needs --scheduler HOST:PORT").exit();
        }
        if matches!(flags.command, Some(Command::Executor { .. })) && flags.temp_limit.is_some() {
            let message = "an executor takes no --temp-limit; bound its disk with max-file-group-size-bytes";
            Self::command().error(ErrorKind::ArgumentConflict, message).exit();
        }
        // clap would repeat the value, which may be a secret.
        if flags.properties.iter().any(|pair| variable(pair).is_err()) {
            Self::command().error(ErrorKind::ValueValidation, "write --conf KEY=VALUE").exit();
        }
        inputs.sort_by_key(|input| input.0);
        (flags, inputs.into_iter().map(|input| input.1).collect())
    }

    /// Each `--conf` that is a setting of Spark's or Hive's, or else each that is a catalog's.
    pub fn conf(&self, of_spark: bool) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.properties.iter().filter_map(|pair| pair.split_once('='));
        pairs.filter(move |(key, _)| {
            ["spark.", "hive."].iter().any(|own| key.to_lowercase().starts_with(own)) == of_spark
        })
    }

    pub fn memory_limit(&self) -> usize {
        self.memory_limit.unwrap_or_else(|| crate::memory::usable() / 2) as usize
    }

    pub fn threads(&self) -> usize {
        self.threads.map_or_else(|| std::thread::available_parallelism().map_or(1, NonZeroUsize::get), usize::from)
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    icefold_base::size::parse_size(text).filter(|&bytes| bytes > 0).ok_or("write a size such as 512M or 4G")
}

fn start(text: &str) -> Result<Start, &'static str> {
    if text == "start" {
        Ok(Start::Beginning)
    } else {
        text.parse().map(Start::After).map_err(|_| "write a snapshot id, or start")
    }
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = [("ms", 0.001), ("", 1.0), ("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0), ("d", 86_400.0)];
    let seconds = units
        .iter()
        .find(|known| known.0 == unit)
        .zip(number.trim().parse::<f64>().ok())
        .map(|(unit, count)| unit.1 * count);
    seconds
        .filter(|seconds| (0.01..1e8).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or("write a duration such as 500ms, 60s or 1h")
}

pub fn address(text: &str) -> Result<String, &'static str> {
    let is_whole = text.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    (is_whole && !text.contains('/')).then(|| text.into()).ok_or("write HOST:PORT")
}

fn scheduler(text: &str) -> Result<String, &'static str> {
    address(text.strip_prefix("https://").unwrap_or(text)).map(|_| text.into())
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale| crate::ssb::SCALES.contains(scale)).ok_or("write a number from 0.001 to 1000")
}
