//! What one scan could skip files by.

use serde::{Deserialize, Serialize};

use super::{Constant, Term};
use crate::predicate::{Predicate, Test};

/// A filter with more alternatives keeps only what they have in common.
const MAX_ALTERNATIVES: usize = 16;
/// A longer list is kept as that many values drawn from the rows.
const MAX_TERMS: usize = 64;

/// Terms by field id, in order. A row matches if each of these columns passes one of its terms.
pub type Conjunction = Vec<(i32, Vec<Term>)>;

/// A condition that every wanted row meets: any of some conjunctions. Leaving a part out only ever keeps more.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Filter(Vec<Conjunction>);

impl Filter {
    /// Holds for no row.
    pub const NEVER: Self = Self(Vec::new());

    /// Holds for every row.
    pub fn always() -> Self {
        Self(vec![Vec::new()])
    }

    /// Holds where the field passes one of `terms`.
    pub fn on(id: i32, terms: impl IntoIterator<Item = Term>) -> Self {
        let terms = tidied(terms.into_iter().collect());
        if terms.is_empty() { Self::NEVER } else { Self(vec![vec![(id, terms)]]) }
    }

    /// The conjunctions.
    pub fn alternatives(&self) -> &[Conjunction] {
        &self.0
    }

    /// Each field id with its terms, from all alternatives.
    pub fn clauses(&self) -> impl Iterator<Item = &(i32, Vec<Term>)> {
        self.0.iter().flatten()
    }

    /// Whether nothing can be skipped by it.
    pub fn is_always(&self) -> bool {
        self.0.iter().any(Vec::is_empty)
    }

    /// Holds where both do.
    pub fn and(mut self, mut other: Self) -> Self {
        if self.0.len() * other.0.len() > MAX_ALTERNATIVES {
            let wider = if self.0.len() > other.0.len() { &mut self } else { &mut other };
            *wider = wider.in_common();
        }
        let mut all = Self::NEVER;
        if let ([_], [only]) = (&self.0[..], &other.0[..]) {
            return Self(self.0.pop().and_then(|own| both(own, only)).into_iter().collect());
        }
        for own in &self.0 {
            other.0.iter().filter_map(|other| both(own.clone(), other)).for_each(|one| all.add(one));
        }
        all
    }

    /// Holds where either does.
    pub fn or(mut self, other: Self) -> Self {
        other.0.into_iter().for_each(|one| self.add(one));
        if self.0.len() > MAX_ALTERNATIVES { self.in_common() } else { self }
    }

    /// The same with each column's terms changed. A column for which there are none is no longer filtered.
    pub fn map(self, mut change: impl FnMut(i32, Vec<Term>) -> Vec<Term>) -> Self {
        let mut all = Self::NEVER;
        for clauses in self.0 {
            let changed = clauses.into_iter().map(|(id, terms)| (id, tidied(change(id, terms))));
            all.add(changed.filter(|clause| !clause.1.is_empty()).collect());
        }
        all
    }

    fn add(&mut self, one: Conjunction) {
        if one.is_empty() || self.is_always() {
            *self = Self::always();
        } else if let [(id, more)] = &one[..]
            && let Some(same) = self.0.iter_mut().find(|own| own.len() == 1 && own[0].0 == *id)
        {
            same[0].1 = tidied([&same[0].1[..], more].concat());
        } else if let Err(place) = self.0.binary_search(&one) {
            self.0.insert(place, one);
        }
    }

    /// One conjunction, of the columns that every alternative filters.
    fn in_common(&self) -> Self {
        let Some(first) = self.0.first() else { return Self::NEVER };
        let joined = |id: i32| {
            let terms = self.0.iter().map(|clauses| Some(&clauses.iter().find(|own| own.0 == id)?.1[..]));
            Some((id, tidied(terms.collect::<Option<Vec<_>>>()?.concat())))
        };
        Self(vec![first.iter().filter_map(|clause| joined(clause.0)).collect()])
    }
}

fn both(mut own: Conjunction, other: &Conjunction) -> Option<Conjunction> {
    for (id, terms) in other {
        match own.binary_search_by_key(id, |clause| clause.0) {
            Err(place) => own.insert(place, (*id, terms.clone())),
            Ok(place) => {
                let pairs = own[place].1.iter().flat_map(|own| terms.iter().filter_map(|other| own.and(other)));
                own[place].1 = Some(tidied(pairs.collect())).filter(|terms| !terms.is_empty())?;
            }
        }
    }
    Some(own)
}

fn tidied(mut terms: Vec<Term>) -> Vec<Term> {
    terms.sort();
    // Two drawn values are two chances.
    terms.dedup_by(|a, b| a == b && !matches!(a, Term::Equal(Constant::Drawn) | Term::Stretch(_)));
    terms.shrink_to_fit();
    if terms.len() > MAX_TERMS { vec![Term::DRAWN; MAX_TERMS] } else { terms }
}

impl From<&Predicate> for Filter {
    fn from(predicate: &Predicate) -> Self {
        let constant = |value: &crate::Value| Constant::Value(value.clone());
        match predicate {
            Predicate::All(parts) => parts.iter().map(Self::from).fold(Self::always(), Self::and),
            Predicate::Any(parts) => parts.iter().map(Self::from).fold(Self::NEVER, Self::or),
            Predicate::Test(id, test) => match test {
                Test::IsNull => Self::on(*id, [Term::Null]),
                Test::NotNull => Self::on(*id, [Term::NOT_NULL]),
                Test::Lt(value) => Self::on(*id, [Term::below(constant(value), true)]),
                Test::LtEq(value) => Self::on(*id, [Term::below(constant(value), false)]),
                Test::Gt(value) => Self::on(*id, [Term::above(constant(value), true)]),
                Test::GtEq(value) => Self::on(*id, [Term::above(constant(value), false)]),
                Test::In(values) => Self::on(*id, values.iter().map(constant).map(Term::Equal)),
                // Java's readers skip nothing by these.
                Test::NotIn(_) | Test::NotStartsWith(_) => Self::always(),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::Value;
    use crate::predicate::Summary;

    fn draw(rng: &mut StdRng, depth: usize) -> Predicate {
        let (id, value) = (rng.random_range(0..3), Value::Int(rng.random_range(0..5)));
        let test = match rng.random_range(0..if depth == 0 { 7 } else { 14 }) {
            0 => Test::IsNull,
            1 => Test::NotNull,
            2 => Test::Lt(value),
            3 => Test::LtEq(value),
            4 => Test::Gt(value),
            5 => Test::GtEq(value),
            6 => Test::In(vec![value]),
            7..10 => return Predicate::All(vec![draw(rng, depth - 1), draw(rng, depth - 1)]),
            _ => return Predicate::Any(vec![draw(rng, depth - 1), draw(rng, depth - 1)]),
        };
        Predicate::Test(id, test)
    }

    #[test]
    fn a_filter_holds_wherever_its_predicate_does_and_a_small_one_nowhere_else() {
        let mut rng = StdRng::seed_from_u64(1);
        for depth in [2, 3, 7].repeat(150) {
            let predicate = draw(&mut rng, depth);
            let filter = Filter::from(&predicate);
            for _ in 0..20 {
                let row = [(); 3].map(|()| Some(rng.random_range(-1..5)).filter(|own| *own >= 0).map(Value::Int));
                let wanted = predicate.may_match(&mut |id, test| Summary::of(row[id as usize].as_ref()).may_pass(test));
                let passes = |(id, terms): &(i32, Vec<Term>)| {
                    let own = row[*id as usize].clone().map_or(Term::Null, |own| Term::Equal(Constant::Value(own)));
                    terms.iter().any(|term| term.and(&own).is_some())
                };
                let found = filter.0.iter().any(|clauses| clauses.iter().all(passes));
                assert!(found == wanted || (found && depth > 3), "{predicate:?} became {filter:?}, for {row:?}");
            }
        }
    }
}
