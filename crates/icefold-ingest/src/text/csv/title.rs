//! Finds a title above the header, where the file can be read in no other way.

use super::fields::Fields;

/// How many rows are looked at.
const SAMPLE_ROWS: usize = 50;

/// What tells a title, a header and data apart.
struct Shape {
    fields: usize,
    /// The places of those that are not blank.
    filled: Vec<usize>,
    /// The places of those that are numbers or dates.
    figures: Vec<usize>,
    /// Whether the first has a comma or a semicolon, and so might be a header with another separator.
    has_separator: bool,
    follows_a_gap: bool,
}

/// How many rows of `sample` are a title.
///
/// A title's rows have words in their first field alone. Below them comes a row of names, and then rows of its width
/// that have figures under some names. Either a gap sets the title off, or there are two such columns. With less,
/// the title might be a header that leaves columns unnamed, or the file one column of text.
pub(super) fn rows(mut sample: Fields) -> usize {
    let (mut shapes, mut last_line) = (Vec::new(), sample.line);
    // The reading proper reports any error.
    while shapes.len() < SAMPLE_ROWS && sample.advance().unwrap_or(false) {
        let places = |test: fn(&str) -> bool| Vec::from_iter((0..sample.len()).filter(|&at| test(sample.get(at))));
        shapes.push(Shape {
            fields: sample.len(),
            filled: places(|text| !text.trim().is_empty()),
            figures: places(is_figure),
            has_separator: sample.len() == 1 && sample.get(0).contains([',', ';', '\t', '|']),
            follows_a_gap: sample.line > last_line + 1,
        });
        last_line = sample.line;
    }
    let is_title = |row: &&Shape| row.filled == [0] && row.figures.is_empty() && !row.has_separator;
    let titles = shapes.iter().take_while(is_title).count();
    let Some((header, data)) = shapes[titles..].split_first() else { return 0 };
    let is_of_figures = |column: &&usize| {
        let count = |of: fn(&Shape) -> &Vec<usize>| data.iter().filter(|row| of(row).contains(column)).count();
        let figures = count(|row| &row.figures);
        figures == count(|row| &row.filled) && 2 * figures > data.len()
    };
    let is_table = header.filled.len() > 1
        && header.figures.is_empty()
        && data.len() >= titles
        && data[..titles].iter().all(|row| row.fields == header.fields);
    let evidence = header.filled.iter().filter(is_of_figures).count();
    if is_table && evidence >= if header.follows_a_gap { 1 } else { 2 } { titles } else { 0 }
}

pub(super) fn is_figure(text: &str) -> bool {
    text.chars().find(|c| c.is_alphanumeric()).is_some_and(char::is_numeric)
}
