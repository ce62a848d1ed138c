//! The real binary. The rest of its behaviour is tested in `sql-tests/interop`.

#[test]
fn the_demo_skips_most_rows_once_the_table_is_z_ordered() {
    let run = std::process::Command::new(env!("CARGO_BIN_EXE_icefold"))
        .args(["demo", "--scale", "0.002", "--format", "csv", "-q"])
        .output()
        .unwrap();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    let table = String::from_utf8(run.stdout).unwrap();
    let skipped: Vec<f64> = table
        .lines()
        .filter(|line| line.contains("ZORDER"))
        .map(|line| line.split(',').nth(6).unwrap().parse().unwrap())
        .collect();
    assert!(skipped.len() == 4 && skipped.iter().all(|&percent| percent > 80.0), "{table}");
}
