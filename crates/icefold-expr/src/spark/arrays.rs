//! Spark's functions of arrays, maps and structs. A subscript counts from 0, and `element_at` from 1.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, interleave, take};
use arrow::datatypes::DataType::*;
use arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, exec_err, internal_err, plan_err};
use datafusion::functions::core;
use datafusion::functions_nested::{make_array, map_keys, map_values};
use datafusion::logical_expr::{Expr, lit};

use super::cast::name_of;
use super::cast_kernel::DAYS;
use super::function::Takes::{self, Any, Int, Text, TextArray};
use super::function::{Function, custom, exprs, kernel, simple, written_text};
use super::types::{in_usual_type, usual, wider};
use crate::kernel::{Call, Kernel, Row};
use crate::kernels::floats::canonical;
use crate::lower::{exactly, unified};
use crate::scope::{Purpose, Scope, Typed};

const ARRAY: Takes = Takes::Array;

pub(super) const FUNCTIONS: &[Function] = &[
    custom("array", &[Any], |scope, given| {
        let given = given.into_iter().map(|own| in_usual_type(scope, own)).collect::<Result<_>>()?;
        Ok(make_array::make_array_udf().call(exprs(unified(scope, given, Purpose::Choice)?)))
    })
    .optional(1)
    .repeating(),
    custom("size cardinality array_size", &[Any], |_, given| match given[0].kind {
        List(_) | Map(..) => SIZE.call(exprs(given), &Int32),
        _ => plan_err!("size takes an array or a map, and is given {}", name_of(&given[0].kind)),
    }),
    custom("element_at", &[Any, Any], |scope, given| element(scope, given, ELEMENT_AT)),
    custom("try_element_at", &[Any, Any], |scope, given| element(scope, given, TRY_ELEMENT_AT)),
    custom("get", &[ARRAY, Int], |scope, given| element(scope, given, GET)),
    custom("array_min", &[ARRAY], |_, given| MIN.call(vec![given[0].expr.clone()], &item_of(&given[0].kind))),
    custom("array_max", &[ARRAY], |_, given| MAX.call(vec![given[0].expr.clone()], &item_of(&given[0].kind))),
    custom("array_contains", &[ARRAY, Any], |scope, given| CONTAINS.call(searched(scope, given)?, &Boolean)),
    custom("array_position", &[ARRAY, Any], |scope, given| POSITION.call(searched(scope, given)?, &Int64)),
    custom("array_distinct", &[ARRAY], |_, given| reshaped(given, DISTINCT)),
    custom("sort_array", &[ARRAY, Takes::Boolean], |_, given| reshaped(given, SORT)).optional(1),
    custom("slice", &[ARRAY, Int, Int], |_, given| reshaped(given, SLICE)),
    simple("array_join", &[TextArray, Text, Text], Text, |call| {
        call.map(|row| texts(row, (call.arguments.len() == 3).then(|| row.text(2))).join(row.text(1)))
    })
    .optional(1),
    custom("sequence", &[Any, Any, Any], |scope, mut given| {
        let step = given.get(2).filter(|own| given[0].kind == Date32 && own.kind == DAYS).cloned();
        given.truncate(if step.is_some() { 2 } else { 3 });
        let given = unified(scope, given, Purpose::Choice)?;
        let kind = given[0].kind.clone();
        if !kind.is_signed_integer() && kind != Date32 {
            return plan_err!("sequence takes integers, or dates and an interval of days");
        }
        let step = step.map(|own| scope.coerce(own, &Int64)).transpose()?;
        SEQUENCE.call(exprs(given).into_iter().chain(step).collect(), &DataType::new_list(kind, true))
    })
    .optional(1),
    custom("map", &[Any, Any], map).repeating(),
    custom("map_keys", &[Any], |_, given| Ok(map_keys::map_keys_udf().call(exprs(given)))),
    custom("map_values", &[Any], |_, given| Ok(map_values::map_values_udf().call(exprs(given)))),
    custom("named_struct", &[Any, Any], |_, given| Ok(core::named_struct().call(exprs(given)))).repeating(),
];

const SIZE: Kernel = kernel("size", |call| call.map(|row| items(row, 0).len() as i64));
const SUBSCRIPT: Kernel = kernel("subscript", |call| pick(call, &mut |row| at(row, row.whole(1), true)));
const GET: Kernel = kernel("get", |call| pick(call, &mut |row| at(row, row.whole(1), false)));
const ELEMENT_AT: Kernel = kernel("element_at", |call| pick(call, &mut |row| at(row, from_either_end(row)?, true)));
const TRY_ELEMENT_AT: Kernel =
    kernel("try_element_at", |call| pick(call, &mut |row| at(row, from_either_end(row)?, false)));
const LOOK_UP: Kernel = kernel("look_up", |call| {
    let find = finder(call)?;
    pick(call, &mut |row| Ok(find(row)))
});
const MIN: Kernel = kernel("array_min", |call| extreme(call, Ordering::Less));
const MAX: Kernel = kernel("array_max", |call| extreme(call, Ordering::Greater));
const CONTAINS: Kernel = kernel("array_contains", |call| {
    let (find, nulls) = (finder(call)?, values(call)?.logical_nulls());
    let has_null = |row: Row| nulls.as_ref().is_some_and(|nulls| items(row, 0).any(|at| nulls.is_null(at)));
    call.try_map(|row| Ok(if find(row).is_some() { Some(true) } else { (!has_null(row)).then_some(false) }))
});
const POSITION: Kernel = kernel("array_position", |call| {
    let find = finder(call)?;
    call.map(|row| find(row).map_or(0, |at| (at - items(row, 0).start + 1) as i64))
});
const DISTINCT: Kernel = kernel("array_distinct", |call| {
    let compare = comparator(&values(call)?, &values(call)?)?;
    rearrange(call, &mut |row| {
        let mut kept = Vec::from_iter(items(row, 0));
        kept.sort_by(|a, b| compare(*a, *b));
        kept.dedup_by(|a, b| compare(*a, *b).is_eq());
        kept.sort_unstable();
        Ok(kept)
    })
});
const SORT: Kernel = kernel("sort_array", |call| {
    let compare = comparator(&values(call)?, &values(call)?)?;
    rearrange(call, &mut |row| {
        let mut sorted = Vec::from_iter(items(row, 0));
        sorted.sort_by(|a, b| if row.whole_or(1, 1) == 1 { compare(*a, *b) } else { compare(*b, *a) });
        Ok(sorted)
    })
});
const SLICE: Kernel = kernel("slice", |call| {
    rearrange(call, &mut |row| match (usize::try_from(from_either_end(row)?), usize::try_from(row.whole(2))) {
        (_, Err(_)) => exec_err!("the length of a slice cannot be negative"),
        (start, Ok(length)) => Ok(items(row, 0).skip(start.unwrap_or(usize::MAX)).take(length).collect()),
    })
});
pub(super) const REVERSE: Kernel =
    kernel("reverse_array", |call| rearrange(call, &mut |row| Ok(items(row, 0).rev().collect())));
/// For `concat_ws`, which leaves out an array without values.
pub(super) const JOIN_OR_NULL: Kernel = kernel("join_or_null", |call| {
    call.try_map(|row| Ok(Some(texts(row, None)).filter(|own| !own.is_empty()).map(|own| own.join(row.text(1)))))
});
const CONCAT: Kernel = kernel("concat_arrays", |call| {
    let all = (0..call.arguments.len()).map(|place| Ok(whole_argument(call, place)?.as_list::<i32>().values().clone()));
    let all = all.collect::<Result<Vec<_>>>()?;
    let lists = call.results(&mut |row| {
        Ok(Some(Vec::from_iter((0..all.len()).flat_map(|own| items(row, own).map(move |at| (own, at))))))
    })?;
    let picked = Vec::from_iter(lists.iter().flatten().flatten().copied());
    list_of(call, &lists, interleave(&Vec::from_iter(all.iter().map(AsRef::as_ref)), &picked)?)
});
const SEQUENCE: Kernel = kernel("sequence", |call| {
    call.try_map(|row| {
        let (first, last, step) = (i128::from(row.whole(0)), i128::from(row.whole(1)), i128::from(step(row)));
        match (last - first).checked_div(step).filter(|_| (last - first).signum() * step >= 0) {
            Some(steps) => Ok(Some(Vec::from_iter((0..=steps).map(|own| (first + own * step) as i64)))),
            None if first == last => Ok(Some(vec![first as i64])),
            None => exec_err!("a sequence from {first} by {step} never reaches {last}"),
        }
    })
})
.growing(
    |_, row| if step(row) == 0 { 0.0 } else { 24.0 * (row.whole(1) as f64 - row.whole(0) as f64) / step(row) as f64 },
);
/// Takes keys and values in turn.
const MAP: Kernel = kernel("map", |call| {
    let Map(entry, _) = call.returns else { return internal_err!("a map has no entries") };
    let Struct(pair) = entry.data_type() else { return internal_err!("a map has no entries") };
    let (all, size) = (
        (0..call.arguments.len()).map(|place| call.array(place)).collect::<Result<Vec<_>>>()?,
        call.arguments.len() / 2,
    );
    let side = |side: usize| {
        let picked = Vec::from_iter((0..call.rows).flat_map(|row| (0..size).map(move |own| (own, row))));
        interleave(&Vec::from_iter(all.iter().skip(side).step_by(2).map(AsRef::as_ref)), &picked)
    };
    let keys = side(0)?;
    let compare = comparator(&keys, &keys)?;
    let is_repeated = |at: usize| (at - at % size..at).any(|earlier| compare(earlier, at).is_eq());
    if keys.logical_null_count() > 0 || (0..keys.len()).any(is_repeated) {
        return exec_err!("the keys of a map must be distinct, and not null");
    }
    let entries = StructArray::try_new(pair.clone(), vec![keys, side(1)?], None)?;
    Ok(Arc::new(MapArray::try_new(
        entry.clone(),
        OffsetBuffer::from_repeated_length(size, call.rows),
        entries,
        None,
        false,
    )?))
});

pub(super) const KERNELS: &[Kernel] = &[
    SIZE,
    SUBSCRIPT,
    GET,
    ELEMENT_AT,
    TRY_ELEMENT_AT,
    LOOK_UP,
    MIN,
    MAX,
    CONTAINS,
    POSITION,
    DISTINCT,
    SORT,
    SLICE,
    REVERSE,
    JOIN_OR_NULL,
    CONCAT,
    SEQUENCE,
    MAP,
];

fn item_of(kind: &DataType) -> DataType {
    if let List(item) = kind { item.data_type().clone() } else { Null }
}

/// `a[0]`, `m['key']` or `s['field']`.
pub(super) fn subscript(scope: Scope, whole: Typed, key: Typed) -> Result<Expr> {
    let Struct(fields) = &whole.kind else { return element(scope, vec![whole, key], SUBSCRIPT) };
    let name = written_text(&key, "the name of a field")?;
    let exact = fields.iter().map(|own| own.name().as_str()).find(|own| own.eq_ignore_ascii_case(name));
    Ok(core::get_field().call(vec![whole.expr.clone(), lit(exact.unwrap_or(name))]))
}

fn element(scope: Scope, given: Vec<Typed>, kernel: Kernel) -> Result<Expr> {
    let [whole, key] = exactly(given)?;
    let whole = in_usual_type(scope, whole)?;
    match &whole.kind {
        List(item) if key.kind.is_integer() || key.kind.is_null() => {
            kernel.call(vec![whole.expr, key.expr], item.data_type())
        }
        Map(entry, _) if let Struct(pair) = entry.data_type() => {
            let (own, keys) = (usual(scope, &key.kind), usual(scope, pair[0].data_type()));
            if wider(scope, &own, &keys).is_none_or(|common| common != keys) {
                return plan_err!("the keys of this map are of type {}, and not {}", name_of(&keys), name_of(&own));
            }
            LOOK_UP.call(vec![whole.expr, scope.coerce(key, pair[0].data_type())?], pair[1].data_type())
        }
        _ => plan_err!("{} has no elements by {}", name_of(&whole.kind), name_of(&key.kind)),
    }
}

/// An array and a value, of one type.
fn searched(scope: Scope, given: Vec<Typed>) -> Result<Vec<Expr>> {
    let [array, value] = exactly(given)?;
    let (a, b) = (usual(scope, &item_of(&array.kind)), usual(scope, &value.kind));
    match wider(scope, &a, &b).filter(|_| a.is_string() == b.is_string() || a.is_null()).filter(|_| !b.is_null()) {
        Some(kind) => {
            Ok(vec![scope.coerce(array, &DataType::new_list(kind.clone(), true))?, scope.coerce(value, &kind)?])
        }
        None => plan_err!("an array of {} cannot be searched for {}", name_of(&a), name_of(&b)),
    }
}

fn reshaped(given: Vec<Typed>, kernel: Kernel) -> Result<Expr> {
    let kind = given[0].kind.clone();
    kernel.call(exprs(given), &kind)
}

pub(super) fn concat(scope: Scope, given: Vec<Typed>) -> Result<Expr> {
    reshaped(unified(scope, given, Purpose::Choice)?, CONCAT)
}

fn map(scope: Scope, given: Vec<Typed>) -> Result<Expr> {
    let side = |side| unified(scope, given.iter().skip(side).step_by(2).cloned().collect(), Purpose::Choice);
    let (keys, values) = (side(0)?, side(1)?);
    if keys.len() != values.len() {
        return plan_err!("map takes a value for each key");
    }
    let pair = vec![Field::new("key", keys[0].kind.clone(), false), Field::new("value", values[0].kind.clone(), true)];
    let arguments = keys.into_iter().zip(values).flat_map(|(key, value)| [key.expr, value.expr]).collect();
    MAP.call(arguments, &Map(Arc::new(Field::new_struct("entries", pair, false)), false))
}

/// A constant has one row.
fn whole_argument(call: &Call, place: usize) -> Result<ArrayRef> {
    call.arguments[place].to_array(1)
}

/// The items of all rows of the first argument, or the values of a map.
fn values(call: &Call) -> Result<ArrayRef> {
    let whole = whole_argument(call, 0)?;
    Ok(whole.as_map_opt().map_or_else(|| whole.as_list::<i32>().values(), MapArray::values).clone())
}

/// Where a row's items are among those.
fn items(row: Row, argument: usize) -> Range<usize> {
    let Some((whole, at)) = row.other(argument) else { return 0..0 };
    let offsets = whole.as_map_opt().map_or_else(|| whole.as_list::<i32>().offsets(), MapArray::offsets);
    offsets[at] as usize..offsets[at + 1] as usize
}

fn texts<'a>(row: Row<'a>, for_null: Option<&'a str>) -> Vec<&'a str> {
    let Some((whole, _)) = row.other(0) else { return Vec::new() };
    let all = whole.as_list::<i32>().values().as_string_view();
    items(row, 0).filter_map(|at| if all.is_valid(at) { Some(all.value(at)) } else { for_null }).collect()
}

/// Nulls are equal, and first.
fn comparator(left: &ArrayRef, right: &ArrayRef) -> Result<DynComparator> {
    Ok(make_comparator(&canonical(left)?, &canonical(right)?, SortOptions::default())?)
}

/// Gives the place of the first item, or key, that equals the second argument.
fn finder(call: &Call) -> Result<impl Fn(Row) -> Option<usize>> {
    let (whole, wanted) = (whole_argument(call, 0)?, whole_argument(call, 1)?);
    let compare = comparator(&whole.as_map_opt().map_or_else(|| values(call), |map| Ok(map.keys().clone()))?, &wanted)?;
    Ok(move |row: Row| items(row, 0).find(|&at| compare(at, row.at.min(wanted.len() - 1)).is_eq()))
}

/// The second argument counts from 1, or from -1 at the end. This counts from 0.
fn from_either_end(row: Row) -> Result<i64> {
    match row.whole(1) {
        0 => exec_err!("this place in an array counts from 1, or from -1 at the end, and cannot be 0"),
        place => Ok(if place < 0 { items(row, 0).len() as i64 + place } else { place - 1 }),
    }
}

fn at(row: Row, index: i64, must_exist: bool) -> Result<Option<usize>> {
    match usize::try_from(index).ok().and_then(|index| items(row, 0).nth(index)) {
        None if must_exist => {
            exec_err!(
                "an array of {} has no element {}; get and try_element_at give null for it",
                items(row, 0).len(),
                row.whole(1)
            )
        }
        found => Ok(found),
    }
}

fn step(row: Row) -> i64 {
    row.whole_or(2, if row.whole(0) <= row.whole(1) { 1 } else { -1 })
}

/// One item of each row.
fn pick(call: &Call, each: &mut dyn FnMut(Row) -> Result<Option<usize>>) -> Result<ArrayRef> {
    let places = UInt32Array::from_iter(call.results(each)?.into_iter().map(|own| own.map(|at| at as u32)));
    let all = values(call)?;
    Ok(if all.is_empty() { new_null_array(all.data_type(), places.len()) } else { take(&all, &places, None)? })
}

fn extreme(call: &Call, wanted: Ordering) -> Result<ArrayRef> {
    let all = values(call)?;
    let (compare, nulls) = (comparator(&all, &all)?, all.logical_nulls());
    let is_known = |at: &usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*at));
    pick(call, &mut |row| {
        Ok(items(row, 0).filter(is_known).reduce(|best, own| if compare(own, best) == wanted { own } else { best }))
    })
}

/// An array of some items of each row.
fn rearrange(call: &Call, each: &mut dyn FnMut(Row) -> Result<Vec<usize>>) -> Result<ArrayRef> {
    let lists = call.results(&mut |row| each(row).map(Some))?;
    let places = UInt32Array::from_iter_values(lists.iter().flatten().flatten().map(|&at| at as u32));
    list_of(call, &lists, take(&values(call)?, &places, None)?)
}

fn list_of<T>(call: &Call, lists: &[Option<Vec<T>>], items: ArrayRef) -> Result<ArrayRef> {
    let List(item) = call.returns else { return internal_err!("{} is no array", call.returns) };
    let offsets = OffsetBuffer::from_lengths(lists.iter().map(|own| own.as_ref().map_or(0, Vec::len)));
    Ok(Arc::new(ListArray::try_new(
        item.clone(),
        offsets,
        items,
        Some(NullBuffer::from_iter(lists.iter().map(Option::is_some))),
    )?))
}
