//! JSON Lines: one object on each line.

pub(crate) mod columns;
pub(crate) mod lines;
pub mod scalar;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt};
use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType};
use icefold_base::resources::spawn;
use icefold_base::{Result, bail};
use icefold_storage::{Input, Storage};
use icefold_table::schema::shape::{Clash, Shape, same_name};
use serde_json::value::RawValue;

use self::columns::{Columns, Hint};
use self::lines::{Lines, Object, parse};
use super::{BATCH_BYTES, Batches, MAX_COLUMNS, at_line, declared_types, inputs_at, streamed};

const MAX_DEPTH: usize = 32;

/// Some files whose columns are known.
#[derive(Debug)]
pub struct JsonFiles {
    storage: Storage,
    inputs: Vec<Input>,
    fields: Vec<NestedFieldRef>,
}

impl JsonFiles {
    /// Reads the files at `path` once, to learn their columns. Each of `types` must be one, and those `wanted` may be.
    pub async fn open(storage: &Storage, path: &str, types: &[NestedFieldRef], wanted: &super::Wanted) -> Result<Self> {
        let mut this = Self { storage: storage.clone(), inputs: inputs_at(storage, path).await?, fields: Vec::new() };
        let (mut merged, mut chunks) = (Shape::Struct(Vec::new()), this.chunks());
        while let Some(lines) = chunks.try_next().await? {
            for (line, text) in lines.iter()? {
                let wrong = |cause: String| at_line(&lines.input, line, cause);
                let mut object = Object::of_line(text).map_err(wrong)?;
                for (key, value) in &mut object.0 {
                    if types.iter().chain(&wanted.fields).any(|field| same_name(&field.name, key)) {
                        *value = RawValue::NULL;
                    }
                }
                merged.merge(of_object(object, 0).map_err(wrong)?, widen).map_err(|Clash(column, first, second)| {
                    wrong(format!(
                        "{} is a {second} here, and a {first} before; keep it as text with types",
                        column.join(".")
                    ))
                })?;
            }
            if count(&merged) > MAX_COLUMNS {
                bail!(
                    Invalid,
                    "{path} has more than {MAX_COLUMNS} different keys, which is the limit; declare a map in types"
                );
            }
        }
        as_longs(&mut merged);
        let found = merged.into_fields(&mut 0);
        if found.is_empty() {
            bail!(Invalid, "{path} is empty, and so has no columns");
        }
        let names = Vec::from_iter(found.iter().map(|field| field.name.as_str()));
        let as_declared = |(field, own): (&NestedFieldRef, Option<&NestedFieldRef>)| {
            Arc::new(NestedField::optional(field.id, &field.name, (*own.unwrap_or(field).field_type).clone()))
        };
        this.fields =
            found.iter().zip(declared_types(&this.inputs[0], &names, types, wanted)?).map(as_declared).collect();
        Ok(this)
    }

    fn chunks(&self) -> futures::stream::BoxStream<'static, Result<Lines>> {
        let inputs = self.inputs.clone();
        streamed(&self.storage, move |downloads, emit| {
            for input in &inputs {
                let (mut text, mut line) = (super::open(downloads, input, None)?, 1);
                while let Some(lines) = Lines::read(&mut text, input, &mut line, usize::MAX, BATCH_BYTES)? {
                    if !emit(lines) {
                        return Ok(());
                    }
                }
            }
            Ok(())
        })
    }

    /// The columns.
    pub fn fields(&self) -> Vec<NestedFieldRef> {
        self.fields.clone()
    }

    /// The rows, with the `schema` of [`Self::fields`].
    pub fn read(self: &Arc<Self>, schema: SchemaRef, threads: usize) -> Batches {
        let this = self.clone();
        let decode = move |lines: Lines| {
            let (this, schema) = (this.clone(), schema.clone());
            spawn(async move {
                let (numbers, texts): (Vec<u64>, Vec<&str>) = lines.iter()?.unzip();
                let wrong = |(row, cause): (usize, String)| at_line(&lines.input, numbers[row], cause);
                let parse = |(row, text)| Object::of_line(text).map(Some).map_err(|cause| wrong((row, cause)));
                let rows = texts.into_iter().enumerate().map(parse).collect::<Result<Vec<_>>>()?;
                let columns = Columns { fields: &this.fields, types: schema.fields(), ignores: |_| false };
                Ok(RecordBatch::try_new(schema.clone(), columns.build(&rows, &Hint::default()).map_err(wrong)?)?)
            })
        };
        self.chunks().map_ok(decode).try_buffered(threads).boxed()
    }
}

fn count(shape: &Shape) -> usize {
    match shape {
        Shape::Struct(fields) => fields.iter().map(|field| 1 + count(&field.1)).sum(),
        Shape::List(element) => count(element),
        _ => 0,
    }
}

fn of_object(object: Object<'_>, depth: usize) -> Result<Shape, String> {
    let fields = object.0.into_iter().map(|(key, value)| Ok((key.into_owned(), of_value(value, depth + 1)?)));
    fields.collect::<Result<_, _>>().map(Shape::Struct)
}

fn of_value(value: &RawValue, depth: usize) -> Result<Shape, String> {
    let text = value.get();
    Ok(match text.as_bytes().first() {
        Some(b'{' | b'[') if depth > MAX_DEPTH => {
            return Err(format!("it nests more than {MAX_DEPTH} deep, which is the limit"));
        }
        Some(b'{') => of_object(parse(text)?, depth)?,
        Some(b'[') => {
            let mut element = Shape::Unknown;
            for value in parse::<Vec<&RawValue>>(text)? {
                let merged = element.merge(of_value(value, depth + 1)?, widen);
                merged.map_err(|Clash(_, first, second)| format!("an array has both a {first} and a {second}"))?;
            }
            Shape::List(element.into())
        }
        Some(b'n') => Shape::Unknown,
        Some(b't' | b'f') => Shape::Primitive(PrimitiveType::Boolean),
        Some(b'"') => Shape::Primitive(PrimitiveType::String),
        _ if text.contains(['.', 'e', 'E']) => Shape::Primitive(PrimitiveType::Double),
        _ => Shape::Primitive(match text.parse::<i64>() {
            // Until all lines are seen, an int is any whole number that a double holds exactly.
            Ok(whole) if whole.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS => PrimitiveType::Int,
            Ok(_) => PrimitiveType::Long,
            // No number holds it exactly.
            Err(_) => PrimitiveType::String,
        }),
    })
}

fn as_longs(shape: &mut Shape) {
    match shape {
        Shape::Primitive(kind) if *kind == PrimitiveType::Int => *kind = PrimitiveType::Long,
        Shape::Struct(fields) => fields.iter_mut().for_each(|field| as_longs(&mut field.1)),
        Shape::List(element) => as_longs(element),
        _ => {}
    }
}

fn widen(a: &PrimitiveType, b: &PrimitiveType) -> Option<PrimitiveType> {
    use PrimitiveType::{Double, Int, Long};
    Some(match (a, b) {
        (Int, wide @ (Long | Double)) | (wide @ (Long | Double), Int) => wide.clone(),
        _ => PrimitiveType::String,
    })
}
