//! Tables for a terminal, and the sizes and names that go in them.

use unicode_width::UnicodeWidthStr;

/// A cell wider than this sticks out, rather than push its whole column away.
const MAX_COLUMN_WIDTH: usize = 100;

#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
}

/// Lines up `rows` under a line of headings.
pub fn table<const N: usize>(columns: [(&str, Align); N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let headings = columns.map(|(heading, _)| heading.to_owned());
    let rows: Vec<_> = [headings].into_iter().chain(rows).map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].width()).filter(|&width| width <= MAX_COLUMN_WIDTH).max().unwrap_or(0)
    });
    let mut text = String::new();
    for row in &rows {
        let cells = row.iter().zip(columns).zip(widths).map(|((cell, (_, align)), width)| {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            match align {
                Align::Left => format!("{cell}{padding}"),
                Align::Right => format!("{padding}{cell}"),
            }
        });
        text += Vec::from_iter(cells).join("  ").trim_end();
        text += "\n";
    }
    text
}

/// `text` with an escape for each character that would move the cursor, change colours or reorder the line.
pub fn printable(text: &str) -> String {
    let escape = |character| if disturbs(character) { character.escape_default().collect() } else { character.into() };
    text.chars().map::<String, _>(escape).collect()
}

pub fn disturbs(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// A number of bytes in decimal units, as in `269.0 MB`.
pub fn size(bytes: u128) -> String {
    let in_units =
        (1..).zip(["kB", "MB", "GB", "TB", "PB"]).map(|(power, unit)| (bytes as f64 / 1e3f64.powi(power), unit));
    // From 999.95 on, a number would be rounded to 1000.0.
    match in_units.filter(|&(number, _)| bytes >= 1000 && number >= 0.99995).last() {
        Some((number, unit)) => format!("{number:.1} {unit}"),
        None => format!("{bytes} B"),
    }
}

/// A count with its thousands set apart, as in `134,515,008`.
pub fn grouped(count: u128) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_readable() {
        let sizes = [0, 999, 1000, 999_949, 999_950, 269_060_552].map(size);
        assert_eq!(sizes, ["0 B", "999 B", "1.0 kB", "999.9 kB", "1.0 MB", "269.1 MB"]);
        assert_eq!([0, 999, 1000, 134_005_008].map(grouped), ["0", "999", "1,000", "134,005,008"]);
    }

    #[test]
    fn columns_line_up_whatever_the_script() {
        let rows = [["你好", "1"], ["a\n", "22"]].map(|row| row.map(String::from));
        assert_eq!(table([("k", Align::Left), ("n", Align::Right)], rows), "k      n\n你好   1\na\\n   22\n");
    }
}
