//! Finds a table's delimiter and header, by looking for the names that the task reads.

use super::super::detect::{Head, Kind, Layout};
use super::super::frame::without_line_end;
use super::super::{At, Format, Options, Place, Quotes, Surveyed, Wanted};
use super::super::{listed, same_name};
use super::{Dialect, Table, quotes, row, wrong_width};
use crate::{Error, Result};

/// How many lines are searched for a header.
const LINES: usize = 50;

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

    fn has_only_column_words(&self) -> bool {
        let is_word = |word: &str| COLUMN_WORDS.split(' ').any(|known| same_name(known, word));
        let is_name = |cell: &String| cell.split([' ', '_', '-']).all(is_word);
        self.cells.iter().all(is_name)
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
    let top = find_top(&readings, name, wanted, options)?;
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

fn find_top<'a>(
    readings: &'a [Vec<Line<'a>>],
    file: &str,
    wanted: &'a Wanted,
    options: &Options,
) -> Result<Top<'a>> {
    let columns = &wanted.columns[..];
    let positional = !columns.is_empty() && wanted.is_met_by(columns);
    let header = |line: &'a Line<'a>, names| Top { line, is_header: true, names, doubt: None };
    // Where rows need no header, nothing that could be a row may be skipped as a title.
    let may_be_header = |lines: &'a [Line<'a>]| {
        let is_title = |line: &&Line<'_>| !positional || line.filled() < columns.len().min(2);
        &lines[..lines.len().min(lines.iter().take_while(is_title).count() + 1)]
    };
    if options.header != Some(false) {
        let named = readings.iter().filter_map(|lines| {
            // A title may happen to be the name of the one column that the task reads.
            let widest = lines.iter().filter(|line| line.cells.len() > 1).count() * 2 > lines.len();
            let is_header = |line: &&Line<'_>| wanted.is_met_by(&line.cells);
            let mut found = may_be_header(lines).iter().filter(is_header);
            found.clone().find(|line| widest && line.cells.len() > 1).or_else(|| found.next())
        });
        if let Some(line) = named.min_by_key(|line| (line.cells.len() == 1, line.number)) {
            return Ok(header(line, &line.cells));
        }
    }

    // The delimiter that most lines agree on. Prose has commas, so a tab wins whenever it fits.
    let fitting = |lines: &[Line<'_>]| match positional {
        true => lines.iter().filter(|line| line.fits(columns.len())).count(),
        false => lines.iter().filter(|line| line.width > 1).count(),
    };
    let is_tabbed = |lines: &[Line<'_>]| {
        let tabbed = lines.iter().filter(|line| line.dialect.delimiter == b'\t' && line.width > 1);
        tabbed.count() * 2 >= lines.len().max(1)
    };
    let agreed = readings.iter().find(|lines| is_tabbed(lines));
    let agreed = agreed.or_else(|| {
        let (first, others) = readings.split_first()?;
        let better =
            |lines: &&Vec<Line<'_>>| fitting(lines) == lines.len() && fitting(first) < first.len();
        others.iter().filter(|lines| lines.len() > 1).find(better)
    });
    let lines = &agreed.unwrap_or(&readings[0])[..];
    let Some(first) = lines.first() else {
        return Err(Error::new(format!("{file}: the table is empty"))
            .with_hint("name a file that holds at least one example"));
    };
    let place = |line: &Line<'_>| Place { file, at: At::Line(line.number) };
    let top = lines.iter().find(|line| line.filled() > 1).filter(|_| columns.len() != 1);
    let top = top.unwrap_or(first);
    if !positional {
        if options.header == Some(false) {
            return Err(Error::usage(format!(
                "{file}: without a header, the columns have no names"
            ))
            .with_hint("list them with --columns, using the names in the task's templates"));
        }
        return Ok(header(top, &top.cells));
    }

    let width = columns.len();
    let rows = Top { line: first, is_header: false, names: columns, doubt: None };
    match options.header {
        Some(false) => Ok(rows),
        Some(true) if top.fits(width) => Ok(header(top, columns)),
        _ if top.cells.len() > width && top.could_be_names() && fitting(lines) == 0 => {
            Ok(header(top, &top.cells))
        }
        Some(true) => Err(wrong_width(top.dialect, width, top.width)
            .at(place(top))
            .with_hint("name every column with --columns")),
        None if top.cells.len() == width && top.has_only_column_words() => {
            // Going by position would read `label, sentence` backwards.
            let crossed =
                top.cells.iter().zip(columns).any(|(cell, own)| wanted.tells_apart(cell, own));
            Ok(header(top, if crossed { &top.cells } else { columns }))
        }
        None if fitting(lines) == 0 && lines.len() > 1 => {
            let hint = match first.width {
    1 => "for running text pass --task span-corruption, and for two files whose lines correspond, --parallel".into(),
    _ => format!("name every column in order, as in --columns id,{}", columns.join(",")),
};
            Err(wrong_width(first.dialect, width, first.width).at(place(first)).with_hint(hint))
        }
        None if !top.fits(width) || !top.could_be_names() => Ok(rows),
        // T5's TSV has no header, but a CSV usually does.
        None if top.dialect.delimiter != b'\t' => {
            Err(Error::new(format!("cannot tell whether {} is a header", listed(&top.cells)))
                .at(place(top))
                .with_hint("pass --header yes to skip the line, or --header no to train on it"))
        }
        None => {
            let unlike =
                lines.len() > 5 && lines.iter().filter(|line| line.could_be_names()).count() == 1;
            let doubt = format!(
                "line {} ({}) is read as an example; pass --header yes if it is a header",
                top.number,
                listed(&top.cells)
            );
            Ok(Top { doubt: unlike.then_some(doubt), ..rows })
        }
    }
}
