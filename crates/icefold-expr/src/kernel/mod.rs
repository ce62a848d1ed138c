//! Functions that a plan calls and no user can name.
//!
//! A call holds all that its kernel needs, with a null of the result's type as its last argument. So a plan means
//! the same on an executor, which finds the kernel by its name.

mod call;

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
pub(crate) use call::{Call, Row, narrowed, wholes};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err, internal_err, resources_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

/// The most that one computed value may hold.
pub(crate) const MAX_VALUE_BYTES: usize = 256 << 20;
/// The most for the values of one batch, whatever the memory limit. Arrow's offsets reach no further.
pub(crate) const MAX_BATCH_BYTES: usize = i32::MAX as usize;

pub(crate) type Run = fn(&Call) -> Result<ArrayRef>;
/// The bytes that a row's result will take, at most.
pub(crate) type Estimate = fn(&Call, Row) -> f64;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Kernel {
    family: &'static str,
    pub(crate) name: &'static str,
    run: Run,
    is_strict: bool,
    keeps_order: bool,
    is_for_each_row: bool,
    estimate: Option<Estimate>,
}

impl Kernel {
    pub(crate) const fn new(name: &'static str, run: Run) -> Self {
        Self { family: "", name, run, is_strict: false, keeps_order: false, is_for_each_row: false, estimate: None }
    }

    /// Its name begins with `family`, which sets it apart from DataFusion's function of the same name.
    pub(crate) const fn in_family(self, family: &'static str) -> Self {
        Self { family, ..self }
    }

    /// Its result is null only where an argument is.
    pub(crate) const fn strict(self) -> Self {
        Self { is_strict: true, ..self }
    }

    /// Its result never falls as its first argument rises and the others stay, unless clocks are set back.
    pub(crate) const fn keeping_order(self) -> Self {
        Self { keeps_order: true, ..self }
    }

    /// Its result is never one value for the whole batch.
    pub(crate) const fn for_each_row(self) -> Self {
        Self { is_for_each_row: true, ..self }
    }

    /// Its result can be far larger than its arguments.
    pub(crate) const fn growing(self, estimate: Estimate) -> Self {
        Self { estimate: Some(estimate), ..self }
    }

    pub(crate) fn udf(self, batch_limit: usize) -> ScalarUDF {
        let (name, signature) = ([self.family, self.name].concat(), Signature::variadic_any(Volatility::Immutable));
        Udf { kernel: self, name, signature, batch_limit }.into()
    }

    pub(crate) fn call(self, arguments: Vec<Expr>, returns: &DataType) -> Result<Expr> {
        self.call_within(MAX_BATCH_BYTES, arguments, returns)
    }

    pub(crate) fn call_within(self, batch_limit: usize, mut arguments: Vec<Expr>, returns: &DataType) -> Result<Expr> {
        arguments.push(lit(ScalarValue::try_new_null(returns)?));
        Ok(self.udf(batch_limit).call(arguments))
    }

    /// The kernel that `expr` calls, with its arguments.
    pub(crate) fn of(expr: &Expr) -> Option<(Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        let udf = (call.func.inner().as_ref() as &dyn Any).downcast_ref::<Udf>()?;
        Some((udf.kernel, call.args.split_last()?.1))
    }

    /// The arguments, if `expr` calls this kernel.
    pub(crate) fn arguments(self, expr: &Expr) -> Option<&[Expr]> {
        Self::of(expr).filter(|(own, _)| (own.family, own.name) == (self.family, self.name)).map(|found| found.1)
    }

    pub(crate) fn can_grow(self) -> bool {
        self.estimate.is_some()
    }
}

/// If `expr` calls a kernel that keeps the order of one operand: that operand, and the constants beside it.
pub fn order_keeping_operand(expr: &Expr) -> Option<(&Expr, Vec<&ScalarValue>)> {
    let (operand, others) = Kernel::of(expr).filter(|found| found.0.keeps_order)?.1.split_first()?;
    Some((operand, others.iter().map(Expr::as_literal).collect::<Option<_>>()?))
}

/// Refuses values before they are made.
pub(crate) fn check_size(what: &str, largest: f64, total: f64, batch_limit: usize) -> Result<()> {
    let megabytes = |bytes: f64| (bytes / f64::from(1 << 20)).ceil();
    if largest > MAX_VALUE_BYTES as f64 {
        let limit = MAX_VALUE_BYTES >> 20;
        return datafusion::common::exec_err!(
            "{what} would make a value of {} MB, and a value may hold {limit} MB at most",
            megabytes(largest)
        );
    }
    if total > batch_limit as f64 {
        return resources_err!(
            "{what} would make {} MB at once, and may take {} MB; a lower datafusion.execution.batch_size helps too",
            megabytes(total),
            batch_limit >> 20
        );
    }
    Ok(())
}

#[derive(Debug)]
struct Udf {
    kernel: Kernel,
    name: String,
    signature: Signature,
    batch_limit: usize,
}

impl PartialEq for Udf {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Udf {}

impl Hash for Udf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Udf {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        arguments.last().cloned().ok_or_else(|| internal_datafusion_err!("{} has no type", self.name))
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let Some((result, arguments)) = call.arg_fields.split_last() else {
            return internal_err!("a call has no type");
        };
        let is_nullable = !self.kernel.is_strict || arguments.iter().any(|argument| argument.is_nullable());
        Ok(Arc::new(Field::new(&self.name, result.data_type().clone(), is_nullable)))
    }

    fn invoke_with_args(&self, whole: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let mut call = Call::new(&whole, self.batch_limit);
        if self.kernel.is_for_each_row {
            call.rows = whole.number_rows;
        }
        if let Some(estimate) = self.kernel.estimate {
            let (mut largest, mut total) = (0f64, 0.0);
            call.for_each(&mut |row| {
                let bytes = row.map_or(0.0, |row| estimate(&call, row).max(0.0));
                (largest, total) = (largest.max(bytes), total + bytes);
                Ok(())
            })?;
            check_size(self.kernel.name, largest, total, self.batch_limit)?;
        }
        let result = (self.kernel.run)(&call)?;
        Ok(match call.is_constant() && !self.kernel.is_for_each_row {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
            false => ColumnarValue::Array(result),
        })
    }
}
