//! Web pages that stand alone: inline style and SVG, and no script. All text is escaped on its way in.

mod chart;
pub(crate) mod units;

use std::fmt::Write;

pub(crate) use self::chart::{Bar, Chart, Series};

const STYLE: &str = include_str!("style.css");

/// Makes `text` safe between tags and in a quoted attribute.
fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.iter().fold(text.into(), |text: String, (from, to)| text.replace(*from, to))
}

/// A headline figure.
pub(crate) struct Tile {
    pub label: String,
    pub value: String,
    pub note: String,
}

pub(crate) struct Page {
    title: String,
    body: String,
}

impl Page {
    pub(crate) fn new(title: &str, subtitle: &str) -> Self {
        let (title, subtitle) = (escape(title), escape(subtitle));
        Self { body: format!("<header><h1>{title}</h1><p>{subtitle}</p></header>\n"), title }
    }

    /// A box across the page, which stands out if `is_alarm`.
    pub(crate) fn notice(&mut self, heading: &str, lines: &[String], is_alarm: bool) {
        let class = if is_alarm { "notice alarm" } else { "notice" };
        let lines: String = lines.iter().map(|line| format!("<p>{}</p>", escape(line))).collect();
        let heading = escape(heading);
        let _ = writeln!(self.body, "<section class='{class}'><h2>{heading}</h2>{lines}</section>");
    }

    pub(crate) fn tiles(&mut self, tiles: &[Tile]) {
        self.body += "<dl>";
        for tile in tiles {
            let [label, value, note] = [&tile.label, &tile.value, &tile.note].map(|t| escape(t));
            let _ = write!(self.body, "<div><dt>{label}</dt><dd>{value}</dd><dd>{note}</dd></div>");
        }
        self.body += "</dl>\n";
    }

    pub(crate) fn chart(&mut self, title: &str, caption: &str, chart: &Chart) {
        self.card(title, caption, &chart.svg(title));
    }

    pub(crate) fn table(&mut self, title: &str, caption: &str, rows: &[Vec<String>]) {
        let cell = |text: &String| format!("<td>{}</td>", escape(text));
        let row = |row: &Vec<_>| format!("<tr>{}</tr>", row.iter().map(cell).collect::<String>());
        let table = format!("<table>{}</table>", rows.iter().map(row).collect::<String>());
        self.card(title, caption, &table);
    }

    fn card(&mut self, title: &str, caption: &str, markup: &str) {
        let (title, caption) = (escape(title), escape(caption));
        let _ = writeln!(self.body, "<section><h2>{title}</h2><p>{caption}</p>{markup}</section>");
    }

    pub(crate) fn html(&self) -> String {
        let Self { title, body } = self;
        format!(
            "<!doctype html>\n<html lang='en'>\n<meta charset='utf-8'>\n\
             <meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; \
             style-src 'unsafe-inline'\">\n\
             <meta name='viewport' content='width=device-width, initial-scale=1'>\n\
             <title>{title}</title>\n<style>\n{STYLE}</style>\n<main>\n{body}</main>\n</html>\n"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_never_becomes_markup() {
        let text = "<x a='1' b=\"2\">&";
        let mut page = Page::new(text, text);
        page.notice(text, &[text.into()], true);
        page.tiles(&[Tile { label: text.into(), value: text.into(), note: text.into() }]);
        page.table(text, text, &[vec![text.into()]]);
        let bars = || vec![Bar { label: text.into(), value: 1.0, text: text.into(), color: 0 }];
        let series = vec![Series { name: text.into(), points: vec![(0.0, 1.0)] }];
        for chart in [
            Chart::Bars { bars: bars(), is_logarithmic: true },
            Chart::Stack(bars()),
            Chart::Lines { series, x_label: "step", y: units::number, top: 0.0 },
        ] {
            page.chart(text, text, &chart);
        }
        let html = page.html();
        assert!(!html.contains("<x") && !html.contains("a='1'") && !html.contains("NaN"), "{html}");
        assert!(html.contains("<td>&lt;x a=&#39;1&#39; b=&quot;2&quot;&gt;&amp;</td>"));
    }
}
