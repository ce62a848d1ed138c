//! The kernels of a rewrite: `benches/run kernels`.
#![allow(clippy::unwrap_used, missing_docs, reason = "a benchmark may stop on a fault")]

use std::hint::black_box;
use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, Int64Array, StringArray, UInt32Array};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use icefold_curve::{Curve, RangeIds, sort_by_key};
use icefold_data::write::kernels;
use rand::prelude::*;

const ROWS: usize = 1 << 18;

fn all(criterion: &mut Criterion) {
    let (mut rng, mut group) = (StdRng::seed_from_u64(0), criterion.benchmark_group("kernels"));
    group.throughput(Throughput::Elements(ROWS as u64));
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values((0..ROWS).map(|_| rng.random())));
    let texts: ArrayRef =
        Arc::new(StringArray::from_iter_values((0..ROWS).map(|_| format!("{:x}", rng.random::<u128>()))));
    let codes = UInt32Array::from_iter_values((0..ROWS).map(|_| rng.random_range(0..250)));
    let coded: ArrayRef = Arc::new(DictionaryArray::new(codes, texts.slice(0, 250)));
    let mut rows = Vec::from_iter(0..ROWS as u32);
    rows.shuffle(&mut rng);
    let buckets: Vec<Vec<u32>> =
        (0..8).map(|bucket| (0..ROWS as u32).filter(|&row| rows[row as usize] % 8 == bucket).collect()).collect();

    let mut ids = Vec::new();
    for (name, column) in [("numbers", numbers), ("texts", texts), ("coded", coded)] {
        let ranges = RangeIds::from_sample(&column.slice(0, 65_536), 4096).unwrap();
        group.bench_function(format!("range_id/{name}"), |run| run.iter(|| ranges.ids(&column).unwrap()));
        group
            .bench_function(format!("scatter/{name}"), |run| run.iter(|| kernels::scatter(&column, &buckets).unwrap()));
        group.bench_function(format!("encode/{name}"), |run| run.iter(|| kernels::encode(&column, &rows).unwrap()));
        ids.push(ranges.ids(&column).unwrap());
    }
    let keys: Vec<&[u32]> = ids.iter().map(Vec::as_slice).collect();
    for curve in [Curve::Z, Curve::Hilbert] {
        group.bench_function(format!("curve/{curve:?}"), |run| run.iter(|| curve.positions(black_box(&keys))));
    }
    let pairs: Vec<(u64, u32)> = Curve::Z.positions(&keys).into_iter().zip(0..).collect();
    group.bench_function("sort", |run| run.iter(|| sort_by_key(&mut pairs.clone())));
    group.finish();
}

criterion_group!(benches, all);
criterion_main!(benches);
