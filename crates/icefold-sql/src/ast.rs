//! The statements that Icefold adds or takes over.

use sqlparser::ast::{Expr, Query};

/// A name of one or more parts, without its quotes. Names match whatever their case, so quotes carry no meaning.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Name(pub Vec<String>);

/// Keys and values, in the order written.
pub type Options = Vec<(String, String)>;

/// One statement.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs, reason = "each field is the clause of the same name")]
pub enum Statement {
    /// `OPTIMIZE ...`
    Optimize(Box<Optimize>),
    /// `EXPLAIN [ANALYZE] [VERBOSE] OPTIMIZE ...`
    Explain { analyze: bool, verbose: bool, optimize: Box<Optimize> },
    /// `CALL ...`
    Call(Call),
    /// `VACUUM ...`
    Vacuum { name: Name, retain_ms: Option<i64>, dry_run: bool },
    /// `OPTIMIZE ALL TABLES ...`
    OptimizeAll { tables: AllTables, dry_run: bool },
    /// `VACUUM ALL TABLES ...`
    VacuumAll { tables: AllTables, retain_ms: Option<i64>, dry_run: bool },
    /// `REORG TABLE ... APPLY (PURGE)`
    Reorg { name: Name, filter: Option<Box<Expr>> },
    /// `ANALYZE TABLE ...`. No columns stand for all, and `None` for `NOSCAN`.
    Analyze { name: Name, columns: Option<Vec<Name>> },
    /// `CREATE [OR REPLACE] TABLE ...` or `REPLACE TABLE ...`
    CreateTable(Box<CreateTable>),
    /// `ALTER TABLE ...`
    AlterTable { name: Name, change: TableChange },
    /// `ALTER TABLE ... RENAME TO ...`
    RenameTable { name: Name, to: Name },
    /// `DROP TABLE ...`
    DropTable { name: Name, if_exists: bool, purge: bool },
    /// `CREATE NAMESPACE | DATABASE | SCHEMA ...`
    CreateNamespace { name: Name, if_not_exists: bool, says_namespace: bool },
    /// `DROP NAMESPACE | DATABASE | SCHEMA ...`
    DropNamespace { name: Name, if_exists: bool, cascade: bool },
    /// `USE ...`
    Use(Name),
    /// `SHOW NAMESPACES | DATABASES | SCHEMAS ...`
    ShowNamespaces { catalog: Option<Name>, like: Option<String> },
    /// `SHOW TABLES ...`
    ShowTables { namespace: Option<Name>, like: Option<String> },
    /// `SHOW CREATE TABLE ...`
    ShowCreateTable(Name),
    /// `SHOW TBLPROPERTIES ...`
    ShowProperties { name: Name, key: Option<String> },
    /// `REFRESH TABLE ...`
    Refresh(Name),
    /// `DESCRIBE [TABLE] ...` or `SHOW COLUMNS IN ...`
    Describe(Name),
    /// `DESCRIBE HISTORY ...`
    DescribeHistory { name: Name, limit: Option<u32> },
    /// `DESCRIBE DETAIL ...`
    DescribeDetail(Name),
    /// `SHOW PARTITIONS ...`
    ShowPartitions(Name),
    /// `SET TIME ZONE ...`
    SetTimeZone(String),
    /// `SET icefold.dialect = ...`
    SetDialect(crate::Dialect),
    /// `SET spark.<key> = ...` or `SET hive.<key> = ...`
    SetSpark { key: String, value: String },
    /// `RESET spark.<key>`
    ResetSpark(String),
    /// Anything else, which is DataFusion's to parse.
    Other,
}

/// An `OPTIMIZE` statement.
#[derive(Debug, Clone, PartialEq)]
pub struct Optimize {
    /// The table.
    pub table: Name,
    /// Whether every chosen file is rewritten.
    pub full: bool,
    /// The WHERE clause.
    pub filter: Option<Expr>,
    /// The strategy, unless the table's own is meant.
    pub strategy: Option<Strategy>,
    /// The OPTIONS clause.
    pub options: Options,
}

/// `ALL TABLES IN [CATALOG] ... [LIKE ...]`
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AllTables {
    /// A namespace, or else a catalog.
    pub within: Name,
    /// Whether it says `CATALOG`.
    pub is_catalog: bool,
    /// The pattern that a table's name must match.
    pub like: Option<String>,
}

/// How a rewrite arranges rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Strategy {
    /// `BINPACK`
    BinPack,
    /// `SORT BY ...`
    Sort(Vec<SortColumn>),
    /// `ZORDER BY ...`
    ZOrder(Vec<Name>),
    /// `HILBERT BY ...`
    Hilbert(Vec<Name>),
}

/// One column of `SORT BY`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SortColumn {
    /// The column, or a transform of it.
    pub term: PartitionTerm,
    /// Whether it has `DESC`.
    pub descending: bool,
    /// Unless written, nulls are lowest, as in Spark.
    pub nulls_first: bool,
}

/// A `CREATE TABLE` statement.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs, reason = "each field is the clause of the same name")]
pub struct CreateTable {
    pub name: Name,
    pub or_replace: bool,
    /// Set, beside `or_replace`, for `REPLACE TABLE`.
    pub must_exist: bool,
    pub if_not_exists: bool,
    pub columns: Vec<ColumnDefinition>,
    pub using: Option<String>,
    pub partitioned_by: Vec<PartitionTerm>,
    pub cluster_by: Option<ClusterBy>,
    pub location: Option<String>,
    /// With the COMMENT clause among them.
    pub properties: Options,
    pub query: Option<Box<Query>>,
}

/// A column, or a field of a struct.
#[derive(Debug, Clone, PartialEq)]
pub struct ColumnDefinition {
    /// Its name.
    pub name: String,
    /// Its type.
    pub kind: TypeName,
    /// Whether it has `NOT NULL`.
    pub required: bool,
    /// Its COMMENT.
    pub comment: Option<String>,
}

/// A type, as written.
#[derive(Debug, Clone, PartialEq)]
pub enum TypeName {
    /// Its words in upper case, and any numbers in parentheses.
    Primitive(String, Vec<u64>),
    /// `STRUCT<...>`
    Struct(Vec<ColumnDefinition>),
    /// `ARRAY<...>`
    Array(Box<TypeName>),
    /// `MAP<..., ...>`
    Map(Box<TypeName>, Box<TypeName>),
}

/// One term of `PARTITIONED BY`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartitionTerm {
    /// The function, in lower case, unless this is a bare column.
    pub transform: Option<String>,
    /// Its number of buckets or its width.
    pub argument: Option<u64>,
    /// The column.
    pub column: Name,
}

/// What follows `CLUSTER BY`.
#[derive(Debug, Clone, PartialEq)]
pub enum ClusterBy {
    /// These columns.
    Keys(Vec<Name>),
    /// Whatever serves the table's workload.
    Auto,
}

/// What an `ALTER TABLE` does.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs, reason = "each field is the clause of the same name")]
pub enum TableChange {
    /// `CLUSTER BY ...`, or with nothing `CLUSTER BY NONE`.
    ClusterBy(Option<ClusterBy>),
    /// `SET TBLPROPERTIES (...)`
    SetProperties(Options),
    /// `UNSET TBLPROPERTIES (...)`
    UnsetProperties(Vec<String>),
    /// `ADD | DROP | RENAME | ALTER COLUMN ...` and `SET | DROP IDENTIFIER FIELDS ...`
    Columns(Vec<(Name, ColumnEdit)>),
    /// `ADD | DROP | REPLACE PARTITION FIELD ...`. A new field may have a name.
    Partitioning { drop: Option<PartitionTerm>, add: Option<(PartitionTerm, Option<String>)> },
    /// `WRITE ...`, with the `write.distribution-mode` that it stands for.
    WriteOrder { order: Vec<SortColumn>, distribution: Option<&'static str> },
    /// `CREATE | REPLACE BRANCH | TAG ...`
    SetRef(SetRef),
    /// `DROP BRANCH | TAG ...`
    DropRef { is_branch: bool, if_exists: bool, name: String },
}

/// What an `ALTER TABLE` does to one column.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs, reason = "each is the clause of the same name")]
pub enum ColumnEdit {
    Add(ColumnDefinition, Option<ColumnPlace>),
    Drop { if_exists: bool },
    Rename(String),
    Type(TypeName),
    Comment(String),
    Move(ColumnPlace),
    Required(bool),
    Identifier(bool),
}

/// Where a column goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ColumnPlace {
    /// `FIRST`
    First,
    /// `AFTER ...`
    After(String),
}

/// `CREATE | REPLACE BRANCH | TAG ...`
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs, reason = "each field is the clause of the same name")]
pub struct SetRef {
    pub name: String,
    pub is_branch: bool,
    pub creates: bool,
    pub replaces: bool,
    pub if_not_exists: bool,
    pub snapshot_id: Option<i64>,
    pub max_ref_age_ms: Option<i64>,
    pub min_snapshots: Option<u32>,
    pub max_snapshot_age_ms: Option<i64>,
}

/// A `CALL` statement.
#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    /// The procedure.
    pub name: Name,
    /// Each with its name, unless it goes by its place.
    pub arguments: Vec<(Option<String>, Argument)>,
}

/// The value of an argument.
#[derive(Debug, Clone, PartialEq)]
pub enum Argument {
    /// An expression.
    Value(Box<Expr>),
    /// `array(...)`
    Array(Vec<Expr>),
    /// `map(...)`
    Map(Vec<(Expr, Expr)>),
}
