//! A kernel's arguments, as whole arrays or row by row.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::*;
use datafusion::common::{Result, exec_datafusion_err, internal_err};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF};

/// Arrow's cast, where what does not fit is an error.
pub(crate) fn narrowed(values: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// The numbers that integers, booleans, dates, times and spans are stored as.
pub(crate) fn wholes(values: &dyn Array) -> Result<Int64Array> {
    let stored = match values.data_type() {
        DataType::Interval(IntervalUnit::YearMonth) => {
            &values.as_primitive::<IntervalYearMonthType>().reinterpret_cast::<Int32Type>()
        }
        _ => values,
    };
    Ok(narrowed(stored, &DataType::Int64)?.as_primitive().clone())
}

pub(crate) struct Call<'a> {
    whole: &'a ScalarFunctionArgs,
    pub(crate) arguments: &'a [ColumnarValue],
    pub(crate) returns: &'a DataType,
    /// How many results are wanted, which for constants is one.
    pub(crate) rows: usize,
    pub(crate) batch_limit: usize,
}

enum Values {
    Whole(ScalarBuffer<i64>),
    Real(ScalarBuffer<f64>),
    Decimal(ScalarBuffer<i128>),
    Text(StringViewArray),
    Other(ArrayRef),
}

struct Column {
    values: Values,
    nulls: Option<NullBuffer>,
    /// Zero for a constant, which has one value for all rows.
    step: usize,
}

/// One row of arguments, none of them null. The plan has given each the type that its kernel asks for.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    columns: &'a [Column],
    pub(crate) at: usize,
}

impl<'a> Row<'a> {
    fn get(self, argument: usize) -> Option<(&'a Values, usize)> {
        self.columns.get(argument).map(|column| (&column.values, self.at * column.step))
    }

    /// For an argument that may be left out.
    pub(crate) fn whole_or(self, argument: usize, default: i64) -> i64 {
        if let Some((Values::Whole(values), at)) = self.get(argument) { values[at] } else { default }
    }

    pub(crate) fn whole(self, argument: usize) -> i64 {
        self.whole_or(argument, 0)
    }

    pub(crate) fn real(self, argument: usize) -> f64 {
        if let Some((Values::Real(values), at)) = self.get(argument) { values[at] } else { 0.0 }
    }

    /// Without its scale.
    pub(crate) fn decimal(self, argument: usize) -> i128 {
        match self.get(argument) {
            Some((Values::Decimal(values), at)) => values[at],
            _ => self.whole(argument).into(),
        }
    }

    pub(crate) fn text_or(self, argument: usize, default: &'a str) -> &'a str {
        if let Some((Values::Text(values), at)) = self.get(argument) { values.value(at) } else { default }
    }

    pub(crate) fn text(self, argument: usize) -> &'a str {
        self.text_or(argument, "")
    }

    /// An argument of any other type, and this row's place in it.
    pub(crate) fn other(self, argument: usize) -> Option<(&'a ArrayRef, usize)> {
        if let Some((Values::Other(values), at)) = self.get(argument) { Some((values, at)) } else { None }
    }

    /// The months, days and nanoseconds of an interval or a duration in microseconds.
    pub(crate) fn span(self, argument: usize, kind: &DataType) -> (i64, i64, i128) {
        match (self.other(argument), kind) {
            (Some((values, at)), DataType::Interval(IntervalUnit::MonthDayNano)) => {
                let span = values.as_primitive::<IntervalMonthDayNanoType>().value(at);
                (span.months.into(), span.days.into(), span.nanoseconds.into())
            }
            (Some((values, at)), DataType::Interval(IntervalUnit::DayTime)) => {
                let span = values.as_primitive::<IntervalDayTimeType>().value(at);
                (0, span.days.into(), i128::from(span.milliseconds) * 1_000_000)
            }
            (_, DataType::Interval(_)) => (self.whole(argument), 0, 0),
            _ => (0, 0, i128::from(self.whole(argument)) * 1000),
        }
    }
}

impl<'a> Call<'a> {
    pub(super) fn new(whole: &'a ScalarFunctionArgs, batch_limit: usize) -> Self {
        let arguments = &whole.args[..whole.args.len().saturating_sub(1)];
        let call = Self { whole, arguments, returns: whole.return_type(), rows: 1, batch_limit };
        Self { rows: if call.is_constant() { 1 } else { whole.number_rows }, ..call }
    }

    pub(crate) fn is_constant(&self) -> bool {
        self.arguments.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)))
    }

    /// The rows of the batch, even if the arguments are constants.
    pub(crate) fn batch_rows(&self) -> usize {
        self.whole.number_rows
    }

    pub(crate) fn kind(&self, argument: usize) -> &'a DataType {
        self.whole.arg_fields.get(argument).map_or(&DataType::Null, |field| field.data_type())
    }

    /// With a value for every row.
    pub(crate) fn array(&self, argument: usize) -> Result<ArrayRef> {
        match self.arguments.get(argument) {
            Some(values) => values.to_array(self.rows),
            None => internal_err!("a kernel lacks argument {argument}"),
        }
    }

    /// For Arrow's kernels, which take a constant as it is.
    pub(crate) fn datum(&self, argument: usize) -> Result<Box<dyn Datum>> {
        Ok(match self.arguments.get(argument) {
            Some(ColumnarValue::Scalar(value)) => Box::new(value.to_scalar()?),
            _ => Box::new(self.array(argument)?),
        })
    }

    pub(crate) fn constant_text(&self, argument: usize) -> Option<&'a str> {
        if let Some(ColumnarValue::Scalar(value)) = self.arguments.get(argument) { value.try_as_str()? } else { None }
    }

    /// Gives `visit` each row, or `None` if it has a null.
    pub(crate) fn for_each(&self, visit: &mut dyn FnMut(Option<Row>) -> Result<()>) -> Result<()> {
        let column = |argument: &ColumnarValue| {
            let array = argument.to_array(1)?;
            let values = match array.data_type() {
                kind if kind.is_string() => Values::Text(cast(&array, &DataType::Utf8View)?.as_string_view().clone()),
                kind if kind.is_floating() => {
                    Values::Real(cast(&array, &DataType::Float64)?.as_primitive::<Float64Type>().values().clone())
                }
                DataType::Decimal128(..) => Values::Decimal(array.as_primitive::<Decimal128Type>().values().clone()),
                DataType::Interval(IntervalUnit::DayTime | IntervalUnit::MonthDayNano) => Values::Other(array.clone()),
                kind if kind.is_integer() || kind.is_temporal() || *kind == DataType::Boolean => {
                    Values::Whole(wholes(&array)?.values().clone())
                }
                _ => Values::Other(array.clone()),
            };
            let step = usize::from(matches!(argument, ColumnarValue::Array(_)));
            Ok(Column { values, nulls: array.logical_nulls(), step })
        };
        let columns = self.arguments.iter().map(column).collect::<Result<Vec<_>>>()?;
        (0..self.rows).try_for_each(|at| {
            let is_null = |own: &Column| own.nulls.as_ref().is_some_and(|nulls| nulls.is_null(at * own.step));
            visit((!columns.iter().any(is_null)).then_some(Row { columns: &columns, at }))
        })
    }

    /// Each row's result. A row with a null gives null.
    pub(crate) fn results<T>(&self, each: &mut dyn FnMut(Row) -> Result<Option<T>>) -> Result<Vec<Option<T>>> {
        let mut results = Vec::with_capacity(self.rows);
        self.for_each(&mut |row| {
            results.push(row.map(&mut *each).transpose()?.flatten());
            Ok(())
        })?;
        Ok(results)
    }

    pub(crate) fn try_map<T: Output>(&self, mut each: impl FnMut(Row) -> Result<Option<T>>) -> Result<ArrayRef> {
        T::array(self.results(&mut each)?, self.returns)
    }

    pub(crate) fn map<T: Output>(&self, mut each: impl FnMut(Row) -> T) -> Result<ArrayRef> {
        self.try_map(|row| Ok(Some(each(row))))
    }

    /// Has another library's function do the work.
    pub(crate) fn through(&self, function: &ScalarUDF) -> Result<ArrayRef> {
        let arg_fields = fields_with_udf(&self.whole.arg_fields[..self.arguments.len()], function)?;
        let fit = |(value, field): (&ColumnarValue, &FieldRef)| value.cast_to(field.data_type(), None);
        let args = self.arguments.iter().zip(&arg_fields).map(fit).collect::<Result<Vec<_>>>()?;
        let scalar_arguments = &Vec::from_iter(args.iter().map(|value| match value {
            ColumnarValue::Scalar(value) => Some(value),
            ColumnarValue::Array(_) => None,
        }));
        let return_field =
            function.return_field_from_args(ReturnFieldArgs { arg_fields: &arg_fields, scalar_arguments })?;
        let (number_rows, config_options) = (self.rows, self.whole.config_options.clone());
        let call = ScalarFunctionArgs { args, arg_fields, number_rows, return_field, config_options };
        narrowed(&function.invoke_with_args(call)?.into_array(self.rows)?, self.returns)
    }
}

/// What a kernel can give for a row.
pub(crate) trait Output: Sized {
    fn array(values: Vec<Option<Self>>, kind: &DataType) -> Result<ArrayRef>;
}

impl Output for i64 {
    fn array(values: Vec<Option<Self>>, kind: &DataType) -> Result<ArrayRef> {
        let stored = if kind.is_temporal() && kind.primitive_width() == Some(4) { &DataType::Int32 } else { kind };
        let fitted = narrowed(&Int64Array::from(values), stored);
        narrowed(&fitted.map_err(|_| exec_datafusion_err!("overflow: a result does not fit in {kind}"))?, kind)
    }
}

impl Output for i128 {
    fn array(values: Vec<Option<Self>>, kind: &DataType) -> Result<ArrayRef> {
        let DataType::Decimal128(precision, _) = kind else { return internal_err!("{kind} is no decimal") };
        let array = Decimal128Array::from(values).with_data_type(kind.clone());
        let fits = array.validate_decimal_precision(*precision);
        fits.map_err(|_| exec_datafusion_err!("overflow: a result does not fit in {kind}"))?;
        Ok(Arc::new(array))
    }
}

macro_rules! output {
    ($($value:ty => $array:ty,)*) => {
        $(impl Output for $value {
            fn array(values: Vec<Option<Self>>, kind: &DataType) -> Result<ArrayRef> {
                narrowed(&<$array>::from_iter(values), kind)
            }
        })*
    };
}

output! {
    f64 => Float64Array,
    bool => BooleanArray,
    String => StringViewArray,
    IntervalMonthDayNano => IntervalMonthDayNanoArray,
}

impl<T: Output> Output for Vec<T> {
    fn array(values: Vec<Option<Self>>, kind: &DataType) -> Result<ArrayRef> {
        let DataType::List(item) = kind else { return internal_err!("{kind} is no array") };
        let offsets = OffsetBuffer::from_lengths(values.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
        let nulls = NullBuffer::from_iter(values.iter().map(Option::is_some));
        let items = T::array(values.into_iter().flatten().flatten().map(Some).collect(), item.data_type())?;
        Ok(Arc::new(ListArray::try_new(item.clone(), offsets, items, Some(nulls))?))
    }
}
