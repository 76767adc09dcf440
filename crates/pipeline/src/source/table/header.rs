//! Finds a table's delimiter and header, by looking for the names that the task reads.

use super::super::detect::{Head, Kind, Layout};
use super::super::frame::without_line_end;
use super::super::{At, Format, Options, Place, Quotes, Surveyed, Wanted};
use super::super::{listed, same_name};
use super::{Dialect, Table, quotes, row, wrong_width};
use crate::{Error, Result};

/// How many lines are searched for a header.
const LINES: usize = 50;

/// How many lines a title may have, where they could also be rows.
const TITLE_LINES: usize = 5;

/// Words that make a first row a header when every cell is one, though the task reads none of them.
const COLUMN_WORDS: &str = "input inputs output outputs source target targets src tgt trg \
    question answer answers query prompt completion response reply instruction text sentence \
    content label labels class category article document summary title headline highlights \
    original translation reference en de fr es it ro ru zh ja english german french spanish \
    italian romanian russian chinese japanese";

/// One line of the head, cut at one delimiter.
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
        let is_word = |word: &str| COLUMN_WORDS.split(' ').any(|known| same_name(known, word));
        self.cells.iter().filter(|cell| cell.split([' ', '_', '-']).all(is_word)).count()
    }
}

/// The first lines that are not blank.
fn lines(head: &Head, delimiter: u8) -> Vec<Line<'_>> {
    let mut end = 0;
    let all = head.bytes.split_inclusive(|&byte| byte == b'\n').zip(1..).map(|(text, number)| {
        let start = end;
        end += text.len();
        let text = without_line_end(text);
        let mut after = text.split(|&byte| byte == delimiter).skip(1).peekable();
        let spaced = after.peek().is_some() && after.all(|cell| cell.starts_with(b" "));
        let mut dialect = Dialect { delimiter, quoted: true, spaced: spaced && delimiter != b'\t' };
        let mut cells = Vec::new();
        if row(text, dialect, true, |cell| cells.push(cell)).is_some_and(|row| row.broken) {
            cells.clear();
            row(text, Dialect { quoted: false, ..dialect }, true, |cell| cells.push(cell));
        }
        dialect.quoted = cells.iter().any(|cell| cell.quoted);
        let width = cells.len();
        let filled = cells.iter().rposition(|cell| !cell.is_blank()).map_or(0, |last| last + 1);
        let cells = cells[..filled].iter().map(|cell| cell.lossy().trim().to_owned()).collect();
        Line { number, text, start, end, cells, width, dialect }
    });
    all.filter(|line| !line.cells.is_empty()).take(LINES).collect()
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
    let readings: Vec<_> = delimiters.iter().map(|&delimiter| lines(head, delimiter)).collect();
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
    if is_header && names != line.cells {
        summary += &format!(" ({}, taken by position)", listed(&line.cells));
    }
    summary += &format!(", {}", wanted.describe(|slot| bound[slot].is_some()));
    let slots_of = |column| (0..bound.len()).filter(|&slot| bound[slot] == Some(column)).collect();
    let slots: Vec<Vec<usize>> = (0..width).map(slots_of).collect();
    let unread = names.iter().zip(&slots).filter(|(_, slots)| slots.is_empty());
    let unread: Vec<_> = unread.map(|(name, _)| name).filter(|name| !name.is_empty()).collect();
    if !unread.is_empty() {
        summary += &format!(" and not {}", listed(unread));
    }
    // In a table of one column, a row may well be the same word as the header.
    let header = (is_header && width > 1).then(|| line.text.to_vec());
    let layout = head.layout(Kind::Table(Table { dialect, width, slots, header }), skip, summary);
    Ok(Layout { doubt: top.doubt, ..layout })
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
            || above
                .last()
                .is_some_and(|last| last.number + 1 < line.number && line.cells.len() > 1);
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
    let is_better =
        |lines: &&Vec<Line<'_>>| lines.len() > 1 && all_fit(lines) && !all_fit(&readings[0]);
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
            let crossed = top.cells.iter().zip(columns).any(|(a, b)| wanted.tells_apart(a, b));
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
        // T5's TSV has no header, but a CSV usually does.
        _ if !is_tabbed && has_names && top.fits(width) => {
            Err(Error::new(format!("cannot tell whether {} is a header", listed(&top.cells)))
                .at(place(top))
                .with_hint("pass --header yes to skip the line, or --header no to train on it"))
        }
        _ => {
            let mut names = lines.iter().filter(|line| line.fits(width) && line.could_be_names());
            let is_unlike = lines.len() > 5 && names.clone().count() == 1;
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

const ONE_COLUMN: &str = "for running text pass --task span-corruption, and for two files whose \
                          lines correspond, --parallel";

fn more_columns(columns: &[String]) -> String {
    format!(
        "name every column in order, as in --columns id,{}; or if the file has a header, use its \
         names in --inputs-template and --targets-template",
        columns.join(",")
    )
}
