//! Sizes in bytes, as people write and read them.

const UNITS: [&str; 5] = ["B", "KB", "MB", "GB", "TB"];

/// Reads `1048576`, `128MB`, `1.5 GiB` or `512m`. Units are powers of 1024, as in Spark.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_uppercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let power = match unit.trim() {
        "" | "B" => return number.parse().ok(),
        "K" | "KB" | "KIB" => 1,
        "M" | "MB" | "MIB" => 2,
        "G" | "GB" | "GIB" => 3,
        "T" | "TB" | "TIB" => 4,
        _ => return None,
    };
    let bytes = number.parse::<f64>().ok()? * 1024f64.powi(power);
    (bytes < u64::MAX as f64).then_some(bytes as u64)
}

/// Writes a size with one decimal, such as `1.5 MB`.
pub fn format_size(bytes: u64) -> String {
    match (bytes.max(1).ilog(1024) as usize).min(UNITS.len() - 1) {
        0 => format!("{bytes} B"),
        power => format!("{:.1} {}", bytes as f64 / 1024f64.powi(power as i32), UNITS[power]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sizes_as_people_write_them() {
        for (text, bytes) in [("7", 7), ("128MB", 128 << 20), (" 1.5 gib", 3 << 29), ("512m", 512 << 20)] {
            assert_eq!(parse_size(text), Some(bytes));
        }
        for text in ["", "MB", "-1", "1.5", "12 parsecs", "99999999999TB"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
        assert_eq!(format_size(3 << 19), "1.5 MB");
    }
}
