//! Follows the names in a `SELECT` back to the columns of the table's scans.

use iceberg::spec::PrimitiveType as Kind;
use sqlparser::ast::{BinaryOperator, DataType, DateTimeField, Expr, Ident, ObjectName};

use super::compare::Part;
use super::literal::{Period, call};
use super::target::Target;

/// A column or struct of one scan of the table, which is numbered.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Origin {
    pub(super) scan: usize,
    /// With dots.
    pub(super) name: String,
    pub(super) part: Part,
    /// Whether it is another column, that a join has made equal to this one where neither is null.
    pub(super) is_by_join: bool,
}

impl Origin {
    fn new(scan: usize, name: &str) -> Self {
        Self { scan, name: name.into(), part: Part::Whole, is_by_join: false }
    }

    /// This `part` of it.
    fn coarser(self, part: Part) -> Option<Self> {
        let part = match (self.part, part) {
            (Part::Year, _) => return None,
            (Part::StartOf(own), Part::StartOf(other)) => Part::StartOf(own.max(other)),
            _ => part,
        };
        Some(Self { part, ..self })
    }
}

fn add_new(origins: &mut Vec<Origin>, more: impl IntoIterator<Item = Origin>) {
    for origin in more {
        if !origins.contains(&origin) {
            origins.push(origin);
        }
    }
}

/// Some of a relation's columns.
#[derive(Debug, Clone)]
pub(super) enum Output {
    /// All those of a scan.
    Scan(usize),
    /// One, which after a `UNION` has several origins.
    Named(String, Vec<Origin>),
    /// Any number, of some other table.
    Unknown,
}

/// What a `FROM` has.
#[derive(Default)]
pub(super) struct Scope {
    /// Each with the name that it goes by.
    pub(super) relations: Vec<(Option<String>, Vec<Output>)>,
    /// Columns that a join makes equal to ours, by their qualifier if they have one and their name.
    equals: Vec<(Vec<String>, Vec<Origin>)>,
}

pub(super) fn name_parts(name: &ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.to_lowercase())).collect()
}

/// The parts of a column's name, if `expr` is one.
pub(super) fn column_name(expr: &Expr) -> Option<Vec<String>> {
    let lower = |part: &Ident| part.value.to_lowercase();
    match expr {
        Expr::Identifier(name) => Some(vec![lower(name)]),
        Expr::CompoundIdentifier(parts) => Some(parts.iter().map(lower).collect()),
        Expr::Nested(inner) => column_name(inner),
        _ => None,
    }
}

/// The operands of a chain of `AND` or of `OR`, in order.
pub(super) fn chain<'a>(expr: &'a Expr, link: &BinaryOperator) -> Vec<&'a Expr> {
    let (mut waiting, mut operands) = (vec![expr], Vec::new());
    while let Some(next) = waiting.pop() {
        match next {
            Expr::BinaryOp { left, op, right } if op == link => waiting.extend([&**right, &**left]),
            Expr::Nested(inner) => waiting.push(inner),
            other => operands.push(other),
        }
    }
    operands
}

/// The columns of `outputs` one by one, as far as their places are known.
pub(super) fn by_place(outputs: Vec<Output>, target: &Target) -> Vec<(String, Vec<Origin>)> {
    let mut columns = Vec::new();
    for output in outputs {
        match output {
            Output::Scan(scan) => {
                columns.extend(target.fields.iter().map(|name| (name.clone(), vec![Origin::new(scan, name)])))
            }
            Output::Named(name, origins) => columns.push((name, origins)),
            Output::Unknown => break,
        }
    }
    columns
}

impl Scope {
    /// The scans that the relations at these places have columns of.
    pub(super) fn scans(&self, relations: std::ops::Range<usize>) -> Vec<usize> {
        let mut scans = Vec::new();
        for output in self.relations[relations].iter().flat_map(|relation| &relation.1) {
            match output {
                Output::Scan(scan) => scans.push(*scan),
                Output::Named(_, origins) => scans.extend(origins.iter().map(|origin| origin.scan)),
                Output::Unknown => {}
            }
        }
        scans.sort_unstable();
        scans.dedup();
        scans
    }

    /// Notes the columns that `condition` makes equal.
    pub(super) fn note_equals(&mut self, condition: &Expr, target: &Target) {
        for part in chain(condition, &BinaryOperator::And) {
            let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = part else { continue };
            if let (Some(left), Some(right)) = (column_name(left), column_name(right)) {
                self.note_equal(right.clone(), &left, target);
                self.note_equal(left, &right, target);
            }
        }
    }

    /// Notes that a filter on `other` holds for the column `name` too.
    pub(super) fn note_equal(&mut self, other: Vec<String>, name: &[String], target: &Target) {
        const MAX_EQUALS: usize = 256;
        let origins = self.with_equals(name, target);
        if !origins.is_empty() && self.equals.len() < MAX_EQUALS {
            self.equals.push((other, origins));
        }
    }

    fn with_equals(&self, name: &[String], target: &Target) -> Vec<Origin> {
        let mut origins = self.named(name, target);
        for (_, more) in self.equals.iter().filter(|own| own.0.ends_with(name) || name.ends_with(&own.0)) {
            add_new(&mut origins, more.iter().map(|origin| Origin { is_by_join: true, ..origin.clone() }));
        }
        origins
    }

    /// Where the column of this name comes from.
    pub(super) fn named(&self, name: &[String], target: &Target) -> Vec<Origin> {
        // Before the relation's name may come those of its namespace and catalog.
        let qualified = (1..name.len()).find_map(|at| {
            let relation = self.relations.iter().position(|own| own.0.as_ref() == Some(&name[at - 1]))?;
            Some((&self.relations[relation..=relation], &name[at..]))
        });
        let (relations, name) = qualified.unwrap_or((&self.relations, name));
        let Some((first, fields)) = name.split_first() else { return Vec::new() };
        let mut origins = Vec::new();
        for output in relations.iter().flat_map(|relation| &relation.1) {
            match output {
                Output::Scan(scan) if target.fields.contains(first) => {
                    add_new(&mut origins, [Origin::new(*scan, first)]);
                }
                Output::Named(own, more) if own == first => add_new(&mut origins, more.iter().cloned()),
                _ => {}
            }
        }
        origins.iter_mut().for_each(|origin| fields.iter().for_each(|field| origin.name += &format!(".{field}")));
        origins
    }

    /// The columns that `expr` is, or is equal to, or is the date or year of.
    pub(super) fn origins(&self, expr: &Expr, target: &Target) -> Vec<Origin> {
        let (inner, part) = match expr {
            _ if let Some(name) = column_name(expr) => return self.with_equals(&name, target),
            Expr::Nested(inner) => return self.origins(inner, target),
            Expr::Cast { expr, data_type: DataType::Date, .. } => (&**expr, Part::StartOf(Period::Day)),
            Expr::Cast { expr, data_type: DataType::Timestamp(..), .. } => {
                return self.origins(expr, target);
            }
            // Engines see through a cast that only widens.
            Expr::Cast { expr, data_type: DataType::BigInt(_), .. } => {
                let is_whole = |origin: &Origin| {
                    target.column(&origin.name).is_some_and(|own| matches!(own.kind, Kind::Int | Kind::Long))
                };
                return self.origins(expr, target).into_iter().filter(is_whole).collect();
            }
            Expr::Extract { field: DateTimeField::Year, expr, .. } => (&**expr, Part::Year),
            Expr::Function(function) if let Some((name, arguments)) = call(function) => {
                match (&*name, &arguments[..]) {
                    ("date" | "to_date", [inner]) => (*inner, Part::StartOf(Period::Day)),
                    ("year", [inner]) => (*inner, Part::Year),
                    ("date_trunc", [period, inner]) if let Some(period) = Period::of(period) => {
                        (*inner, Part::StartOf(period))
                    }
                    _ => return Vec::new(),
                }
            }
            _ => return Vec::new(),
        };
        self.origins(inner, target).into_iter().filter_map(|origin| origin.coarser(part)).collect()
    }
}
