//! Draws the files' bounding boxes on two keys.

use std::io::Write;

use arrow::array::AsArray;
use arrow::datatypes::Float64Type;
use icefold_base::plural::counted;
use icefold_sql::quote_text;

use crate::failure::Failure;
use crate::runner::Runner;

const WIDTH: usize = 72;
const HEIGHT: usize = 24;
const UP: usize = 1;
const DOWN: usize = 2;
const LEFT: usize = 4;
const RIGHT: usize = 8;
/// By the directions in which lines leave a cell.
const GLYPHS: [char; 16] = [' ', '╵', '╷', '│', '╴', '┘', '┐', '┤', '╶', '└', '┌', '├', '─', '┴', '┬', '┼'];

/// `argument` is a table, and optionally two of its columns.
pub async fn draw(runner: &Runner, argument: &str) -> Result<(), Failure> {
    let arguments: Vec<String> = argument.splitn(2, char::is_whitespace).map(quote_text).collect();
    let batches = runner
        .query(&format!("SELECT key, start_share, end_share FROM clustering_boxes({})", arguments.join(", ")))
        .await?;
    let mut sides: Vec<(&str, f64, f64)> = Vec::new();
    for batch in &batches {
        let shares = |column: usize, row| batch.column(column).as_primitive::<Float64Type>().value(row);
        sides.extend(
            (0..batch.num_rows())
                .map(|row| (batch.column(0).as_string::<i32>().value(row), shares(1, row), shares(2, row))),
        );
    }
    let keys = (1..sides.len()).find(|&at| sides[at].0 == sides[0].0).unwrap_or(sides.len());
    if keys < 2 {
        return Err(Failure::new("write \\boxes TABLE A, B for a table that has files"));
    }
    let mut cells = [[0; WIDTH + 1]; HEIGHT + 1];
    for file in sides.chunks(keys) {
        let place = |share: f64, size: usize| ((share * size as f64).round() as usize).min(size);
        let (left, right) = (place(file[0].1, WIDTH), place(file[0].2, WIDTH));
        let (top, bottom) = (HEIGHT - place(file[1].2, HEIGHT), HEIGHT - place(file[1].1, HEIGHT));
        for (x, y) in (left..right).flat_map(|x| [(x, top), (x, bottom)]) {
            cells[y][x] |= RIGHT;
            cells[y][x + 1] |= LEFT;
        }
        for (x, y) in (top..bottom).flat_map(|y| [(left, y), (right, y)]) {
            cells[y][x] |= DOWN;
            cells[y + 1][x] |= UP;
        }
    }
    let picture: Vec<String> = cells.iter().map(|row| row.iter().map(|&cell| GLYPHS[cell]).collect()).collect();
    let (files, across, up) = (sides.len() / keys, sides[0].0, sides[1].0);
    Ok(writeln!(
        std::io::stdout(),
        "{}\n{}; {across} across and {up} up, each scaled by its share of the rows",
        picture.join("\n"),
        counted(files, "file")
    )?)
}
