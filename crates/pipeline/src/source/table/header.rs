//! Finds a table's delimiter and header, by looking for the names that the task reads.

use super::super::detect::{Head, Kind, Layout};
use super::super::frame::without_line_end;
use super::super::{At, Format, Options, Place, Quotes, Surveyed, Wanted};
use super::super::{count_newlines, listed};
use super::{Dialect, Table, names, quotes, row, wrong_width};
use crate::{Error, Result};

/// How many lines are searched for a header.
const LINES: usize = 50;

/// How many lines a title may have, where they could also be rows.
const TITLE_LINES: usize = 5;

/// One line of the head, or several that a quoted cell spans, cut at one delimiter.
struct Line<'a> {
    number: u64,
    text: &'a [u8],
    start: usize,
    end: usize,
    /// Without the empty cells at the end.
    cells: Vec<String>,
    /// The number of cells with those.
    width: usize,
    dialect: Dialect,
}

impl Line<'_> {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn fits(&self, width: usize) -> bool {
        (self.cells.len()..=self.width).contains(&width)
    }

    fn could_be_names(&self) -> bool {
        let is_name = |cell: &String| {
            let plain = cell.chars().all(|c| c.is_alphanumeric() || " _-./#()".contains(c));
            plain
                && !cell.ends_with('.')
                && cell.split(' ').count() <= 3
                && cell.parse::<f64>().is_err()
        };
        self.cells.iter().all(is_name)
    }

    /// How many of its cells are common names for a column.
    fn column_words(&self) -> usize {
        self.cells.iter().filter(|cell| names::is_common(cell)).count()
    }
}

/// The first lines that are not blank.
fn lines(head: &Head, delimiter: u8, quotes: Option<Quotes>) -> Vec<Line<'_>> {
    let (mut end, mut next_number) = (0, 1);
    let all = std::iter::from_fn(|| {
        let (start, number, rest) = (end, next_number, &head.bytes[end..]);
        let mut text = rest.split_inclusive(|&byte| byte == b'\n').next()?;
        let mut after = text.split(|&byte| byte == delimiter).skip(1).peekable();
        let spaced = after.peek().is_some() && after.all(|cell| cell.starts_with(b" "));
        let mut dialect = Dialect { delimiter, quoted: true, spaced: spaced && delimiter != b'\t' };
        if quotes != Some(Quotes::Literal) {
            let mut width = 0;
            let whole = row(rest, dialect, true, |_| width += 1).filter(|row| !row.broken);
            // In a TSV, two quotes that happen to enclose whole rows are more likely text.
            if let Some(whole) = whole.filter(|_| delimiter != b'\t' || width > 1) {
                text = &rest[..whole.length];
            }
        }
        (end, next_number) = (start + text.len(), number + count_newlines(text));
        let text = without_line_end(text);
        let mut cells = Vec::new();
        if row(text, dialect, true, |cell| cells.push(cell)).is_some_and(|row| row.broken) {
            cells.clear();
            row(text, Dialect { quoted: false, ..dialect }, true, |cell| cells.push(cell));
        }
        dialect.quoted = cells.iter().any(|cell| cell.quoted);
        let width = cells.len();
        let filled = cells.iter().rposition(|cell| !cell.is_blank()).map_or(0, |last| last + 1);
        let cells = cells[..filled].iter().map(|cell| cell.lossy().trim().to_owned()).collect();
        Some(Line { number, text, start, end, cells, width, dialect })
    });
    all.filter(|line| !line.cells.is_empty()).take(LINES).collect()
}

/// The lines as each delimiter cuts them, but for those that any of them finds within a cell.
fn readings<'a>(head: &'a Head, delimiters: &[u8], quotes: Option<Quotes>) -> Vec<Vec<Line<'a>>> {
    let mut readings: Vec<_> = delimiters.iter().map(|&byte| lines(head, byte, quotes)).collect();
    let rows: Vec<_> = readings.iter().flatten().map(|line| line.start + 1..line.end).collect();
    for lines in &mut readings {
        lines.retain(|line| !rows.iter().any(|row| row.contains(&line.start)));
    }
    readings
}

/// What the top of a table turned out to be.
struct Top<'a> {
    /// The header, or else the first row.
    line: &'a Line<'a>,
    is_header: bool,
    names: &'a [String],
    doubt: Option<String>,
}

pub(in super::super) fn layout(
    file: &Surveyed,
    head: &Head,
    is_csv: bool,
    wanted: &Wanted,
    options: &Options,
) -> Result<Layout> {
    let delimiters: &[u8] = match (options.delimiter, options.format) {
        (Some(delimiter), _) => &[delimiter as u8],
        (_, Some(Format::Tsv)) => b"\t",
        (_, Some(Format::Csv)) => b",;|",
        _ if is_csv => b",;\t|",
        _ => b"\t,;|",
    };
    let readings = readings(head, delimiters, options.quotes);
    let name = &file.blob.name;
    let top = find_top(&readings, name, wanted, options.header)?;
    let Top { line, is_header, names, .. } = top;
    let place = Place { file: name, at: At::Line(line.number) };
    let bound = wanted.bind(names).map_err(|error| match wanted.columns.len() {
        0 => error.at(place).with_hint(
            "name the columns to read in --inputs-template and --targets-template; if the file \
             has no header, list its columns with --columns",
        ),
        _ => error.at(place),
    })?;
    let (skip, width) = (if is_header { line.end } else { line.start }, names.len());
    let mut dialect = Dialect { spaced: line.dialect.spaced && is_header, ..line.dialect };
    dialect.quoted = match options.quotes {
        Some(quotes) => quotes == Quotes::Spreadsheet,
        None if dialect.delimiter != b'\t' || (is_header && dialect.quoted) => true,
        None if !file.may_hold_quotes(head.wrapping) => false,
        None => {
            let start = head.start.after(&head.bytes[..skip], 0);
            quotes::are_a_spreadsheets(&file.blob, head.wrapping, start, dialect, width)?
        }
    };

    let mut summary = dialect.separated();
    if dialect.delimiter == b'\t' && dialect.quoted {
        summary += ", quoted by a spreadsheet";
    }
    summary += &match (is_header, line.number) {
        (false, _) => ", no header".into(),
        (true, 1) => ", with a header".into(),
        (true, number) => format!(", header on line {number} (the lines above it are skipped)"),
    };
    let mut doubt = top.doubt;
    if is_header && names != line.cells {
        doubt = Some(format!(
            "the columns {} are taken by position, as {}; to go by their names, use those in \
             --inputs-template and --targets-template",
            listed(&line.cells),
            listed(names)
        ));
    }
    summary += &format!(", {}", wanted.describe(|slot| bound[slot].is_some()));
    let slots_of = |column| (0..bound.len()).filter(|&slot| bound[slot] == Some(column)).collect();
    let slots: Vec<Vec<usize>> = (0..width).map(slots_of).collect();
    let unread = names.iter().zip(&slots).filter(|(_, slots)| slots.is_empty());
    let unread: Vec<_> = unread.map(|(name, _)| name.clone()).filter(|n| !n.is_empty()).collect();
    // In a table of one column, a row may well be the same word as the header.
    let header = (is_header && width > 1).then(|| line.text.to_vec());
    let layout = head.layout(Kind::Table(Table { dialect, width, slots, header }), skip, summary);
    Ok(Layout { doubt, ..layout }.leaving(&unread))
}

impl<'a> Top<'a> {
    fn header(line: &'a Line<'a>, names: &'a [String]) -> Self {
        Self { line, is_header: true, names, doubt: None }
    }
}

/// The line that has the names which the task reads. If `rows_above` is given, a line that could be
/// a row of that many cells is never skipped to reach it.
fn named_header<'a>(
    lines: &'a [Line<'a>],
    wanted: &Wanted,
    rows_above: Option<usize>,
) -> Option<&'a Line<'a>> {
    let is_header = |&(at, line): &(usize, &Line<'_>)| {
        let above = &lines[..at];
        // A title may have commas in it, or be set off by a blank line.
        let is_separated = line.dialect.delimiter != b'\t' && line.cells.len() > 1
            || above.last().is_some_and(|last| last.end < line.start && line.cells.len() > 1);
        let skips_rows = rows_above.is_some_and(|width| {
            let is_row =
                |row: &Line<'_>| row.filled() >= width.min(2) && row.width >= line.cells.len();
            above.iter().any(is_row) && !(is_separated && at <= TITLE_LINES)
        });
        let splits_prose = line.dialect.delimiter != b'\t' && line.text.contains(&b'\t');
        !skips_rows && !splits_prose && wanted.is_met_by(&line.cells)
    };
    let mut found = lines.iter().enumerate().filter(is_header).map(|(_, line)| line);
    // A title may happen to be the name of the one column that the task reads.
    let is_wide = lines.iter().filter(|line| line.cells.len() > 1).count() * 2 > lines.len();
    found.clone().find(|line| is_wide && line.cells.len() > 1).or_else(|| found.next())
}

/// How many lines have `width` cells, or more than one if the width is not known.
fn fitting(lines: &[Line<'_>], width: Option<usize>) -> usize {
    lines.iter().filter(|line| width.map_or(line.width > 1, |width| line.fits(width))).count()
}

/// The reading that the lines agree on. Prose has commas, so tabs win whenever most lines have one.
fn agreed<'a>(readings: &'a [Vec<Line<'a>>], width: Option<usize>) -> &'a [Line<'a>] {
    let is_tabbed = |lines: &&Vec<Line<'_>>| {
        let tabbed = lines.iter().filter(|line| line.dialect.delimiter == b'\t' && line.width > 1);
        tabbed.count() * 2 >= lines.len().max(1)
    };
    let all_fit = |lines: &[Line<'_>]| fitting(lines, width) == lines.len();
    let is_better = |lines: &&Vec<Line<'_>>| match &lines[..] {
        [] | [_] => false,
        // One column fits any delimiter that the file lacks, so here it is more columns that count.
        [first, rest @ ..] if width == Some(1) => {
            let is_table = first.width > 1 && rest.iter().all(|line| line.width == first.width);
            is_table && (first.dialect.delimiter != b',' || first.could_be_names())
        }
        _ => all_fit(lines) && !all_fit(&readings[0]),
    };
    let found = readings.iter().find(is_tabbed).or_else(|| readings.iter().find(is_better));
    found.unwrap_or(&readings[0])
}

fn find_top<'a>(
    readings: &'a [Vec<Line<'a>>],
    file: &str,
    wanted: &'a Wanted,
    header: Option<bool>,
) -> Result<Top<'a>> {
    // The width of a row, if the task can read rows that have no header.
    let width = Some(wanted.columns.len()).filter(|_| wanted.is_met_by(&wanted.columns));
    let rows_above = width.filter(|_| header.is_none());
    let named = readings.iter().filter_map(|lines| named_header(lines, wanted, rows_above));
    let named = named.min_by_key(|line| (line.cells.len() == 1, line.number));
    if let Some(line) = named.filter(|_| header != Some(false)) {
        return Ok(Top::header(line, &line.cells));
    }
    let lines = agreed(readings, width);
    let Some(first) = lines.first() else {
        return Err(Error::new(format!("{file}: the table is empty"))
            .with_hint("name a file that holds at least one example"));
    };
    let top = lines.iter().find(|line| line.filled() > 1).filter(|_| width != Some(1));
    let top = top.unwrap_or(first);
    match (width, header) {
        (Some(_), _) => by_position(lines, top, file, wanted, header),
        (None, Some(false)) => Err(Error::usage("without a header, the columns have no names")
            .at(file)
            .with_hint("list them with --columns, using the names in the task's templates")),
        (None, _) => Ok(Top::header(top, &top.cells)),
    }
}

/// Settles a table in which no line has the task's names. `top` is the line that may be a header.
fn by_position<'a>(
    lines: &'a [Line<'a>],
    top: &'a Line<'a>,
    file: &str,
    wanted: &'a Wanted,
    header: Option<bool>,
) -> Result<Top<'a>> {
    let (columns, first) = (&wanted.columns[..], &lines[0]);
    let (width, is_tabbed) = (columns.len(), top.dialect.delimiter == b'\t');
    let place = |line: &Line<'_>| Place { file, at: At::Line(line.number) };
    let none_fit = fitting(lines, Some(width)) == 0;
    let has_names =
        header == Some(true) || top.could_be_names() && (!is_tabbed || top.column_words() > 0);
    let rows = Top { line: first, is_header: false, names: columns, doubt: None };
    match header {
        Some(false) => Ok(rows),
        Some(true) if top.fits(width) => Ok(Top::header(top, columns)),
        // Its own names, so that the error lists them.
        _ if has_names && (header.is_some() || none_fit && top.cells.len() > width) => {
            Ok(Top::header(top, &top.cells))
        }
        _ if top.cells.len() == width && top.column_words() == width => {
            // Going by position would read `label, sentence` backwards.
            let crossed = names::are_crossed(&top.cells, wanted);
            Ok(Top::header(top, if crossed { &top.cells } else { columns }))
        }
        _ if none_fit && lines.len() > 1 => {
            let error = wrong_width(first.dialect, width, first.width).at(place(first));
            Err(error.with_hint(if first.width == 1 {
                ONE_COLUMN.into()
            } else {
                more_columns(columns)
            }))
        }
        // gpt-2-simple's one-column CSV has a header of any name.
        _ if !is_tabbed && has_names && top.fits(width) && wanted.verbatim => {
            Ok(Top::header(top, columns))
        }
        // T5's TSV has no header, but a CSV usually does.
        _ if !is_tabbed && has_names && top.fits(width) => {
            Err(Error::new(format!("cannot tell whether {} is a header", listed(&top.cells)))
                .at(place(top))
                .with_hint("pass --header yes to skip the line, or --header no to train on it"))
        }
        _ => {
            let mut names = lines.iter().filter(|line| line.fits(width) && line.could_be_names());
            let others = names.clone().filter(|line| line.number != top.number).count();
            let is_unlike = others * 2 < lines.len() - 1 || top.column_words() > 0;
            let suspect = names.find(|line| {
                wanted.is_met_by(&line.cells) || is_unlike && line.number == top.number
            });
            let doubt = suspect.map(|line| {
                let (number, cells) = (line.number, listed(&line.cells));
                format!("line {number} ({cells}) is read as an example; {IF_HEADER}")
            });
            Ok(Top { doubt, ..rows })
        }
    }
}

const IF_HEADER: &str = "pass --header yes if it is a header";

const ONE_COLUMN: &str = "for running text pass --task span-corruption or --task lm, and for two \
                          files whose lines correspond, --parallel";

fn more_columns(columns: &[String]) -> String {
    format!(
        "name every column in order, as in --columns id,{}; or if the file has a header, use its \
         names in --inputs-template and --targets-template",
        columns.join(",")
    )
}
