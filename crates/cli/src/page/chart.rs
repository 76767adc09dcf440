//! Charts, as SVG. Colours are the classes `c0` to `c5` of the style sheet.

use std::fmt::Write;

use super::{escape, units};

const WIDTH: f64 = 500.0;
const ROW: f64 = 24.0;
const COLORS: usize = 6;
/// The sides of the area in which lines and columns are drawn.
const LEFT: f64 = 56.0;
const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 180.0;
/// A line with no more points than this also gets a dot on each.
const MOST_DOTS: usize = 24;

pub(crate) struct Bar {
    pub label: String,
    pub value: f64,
    /// The value in words.
    pub text: String,
    pub color: usize,
}

pub(crate) struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

pub(crate) enum Chart {
    /// A row for each bar.
    Bars { bars: Vec<Bar>, is_logarithmic: bool },
    /// The parts of a whole, end to end.
    Stack(Vec<Bar>),
    /// `y` writes the ticks. The axis covers at least 0 to `top`.
    Lines { series: Vec<Series>, x_label: &'static str, y: fn(f64) -> String, top: f64 },
    /// Counts in bins of equal width, which together run from 0 to `end`.
    Histogram { counts: Vec<u64>, end: f64, x_label: &'static str },
}

impl Chart {
    pub(super) fn svg(&self, title: &str) -> String {
        let mut svg = Svg::default();
        let height = match self {
            Self::Bars { bars, is_logarithmic } => svg.bars(bars, *is_logarithmic),
            Self::Stack(parts) => svg.stack(parts),
            Self::Lines { series, x_label, y, top } => svg.lines(series, x_label, *y, *top),
            Self::Histogram { counts, end, x_label } => svg.histogram(counts, *end, x_label),
        };
        let (title, body) = (escape(title), svg.0);
        format!("<svg viewBox='0 0 {WIDTH} {height}' role='img' aria-label='{title}'>{body}</svg>")
    }
}

/// Maps values from `low` to `high` onto positions from `from` to `to`.
#[derive(Clone, Copy)]
struct Axis {
    low: f64,
    high: f64,
    from: f64,
    to: f64,
}

impl Axis {
    fn over(values: impl Iterator<Item = f64> + Clone, from: f64, to: f64) -> Self {
        let low = values.clone().reduce(f64::min).unwrap_or(0.0);
        let high = values.reduce(f64::max).unwrap_or(0.0);
        let is_flat = high - low <= 1e-9 * high.abs();
        match (is_flat, low) {
            (false, _) => Self { low, high, from, to },
            (true, 0.0) => Self { low, high: 1.0, from, to },
            (true, _) => Self { low: low - low.abs(), high: low + low.abs(), from, to },
        }
    }

    fn at(self, value: f64) -> f64 {
        self.from + (value - self.low) / (self.high - self.low) * (self.to - self.from)
    }

    /// 1, 2 or 5 times a power of ten, such that there are at most six ticks.
    fn stride(self) -> f64 {
        let least = (self.high - self.low) / 5.0;
        let power = 10_f64.powf(least.log10().floor());
        power * [1.0, 2.0, 5.0].into_iter().find(|n| n * power >= least * 0.999).unwrap_or(10.0)
    }

    /// Widened so that it starts and ends on a tick.
    fn rounded(self) -> Self {
        let stride = self.stride();
        let (low, high) = ((self.low / stride).floor(), (self.high / stride - 1e-9).ceil());
        Self { low: low * stride, high: high * stride, ..self }
    }

    fn ticks(self) -> impl Iterator<Item = f64> {
        let stride = self.stride();
        let first = (self.low / stride - 1e-9).ceil();
        let ticks = (0..7).map(move |n| (first + f64::from(n)) * stride);
        ticks.take_while(move |tick| *tick <= self.high + 1e-9 * stride)
    }
}

/// Each chart's method draws it, and gives its height.
#[derive(Default)]
struct Svg(String);

impl Svg {
    fn text(&mut self, (x, y): (f64, f64), anchor: &str, class: &str, text: &str) {
        let place = format!("x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'");
        let _ = write!(self.0, "<text {place} class='{class}'>{}</text>", escape(text));
    }

    fn rect(&mut self, (x, y): (f64, f64), (width, height): (f64, f64), color: usize) {
        let place = format!("x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}'");
        let _ = write!(self.0, "<rect {place} class='c{}'/>", color % COLORS);
    }

    fn rule(&mut self, (x1, y1): (f64, f64), (x2, y2): (f64, f64)) {
        let _ = write!(self.0, "<line x1='{x1:.1}' y1='{y1:.1}' x2='{x2:.1}' y2='{y2:.1}'/>");
    }

    fn key(&mut self, (x, y): (f64, f64), color: usize, text: &str) {
        self.rect((x, y - 6.0), (12.0, 12.0), color);
        self.text((x + 18.0, y), "start", "", text);
    }

    fn bars(&mut self, bars: &[Bar], is_logarithmic: bool) -> f64 {
        let longest = bars.iter().map(|bar| bar.label.chars().count()).max().unwrap_or(0);
        let (left, mut height) = (20.0 + 7.2 * longest as f64, ROW * bars.len() as f64);
        let scaled =
            |bar: &Bar| if is_logarithmic { bar.value.max(1e-9).log10() } else { bar.value };
        let least = bars.iter().map(scaled).fold(f64::MAX, f64::min);
        let origin = if is_logarithmic { (least - 0.3).floor() } else { 0.0 };
        let x = Axis::over(bars.iter().map(scaled).chain([origin]), left, WIDTH - 64.0);
        if is_logarithmic {
            for power in (0..12).map(|n| origin + f64::from(n)).take_while(|&n| n <= x.high) {
                self.rule((x.at(power), 0.0), (x.at(power), height));
                let label = units::count(10_f64.powf(power));
                self.text((x.at(power), height + 10.0), "middle", "axis", &label);
            }
            height += 20.0;
        }
        for (row, bar) in bars.iter().enumerate() {
            let (y, end) = (ROW * (row as f64 + 0.5), x.at(scaled(bar)).max(left + 1.0));
            self.text((left - 8.0, y), "end", "", &bar.label);
            self.rect((left, y - 8.0), (end - left, 16.0), bar.color);
            self.text((end + 6.0, y), "start", "", &bar.text);
        }
        height
    }

    fn stack(&mut self, parts: &[Bar]) -> f64 {
        let (total, mut x) = (parts.iter().map(|part| part.value).sum::<f64>(), 0.0);
        for (row, part) in parts.iter().enumerate() {
            let (width, y) = (WIDTH * part.value / total, 62.0 + ROW * row as f64);
            self.rect((x, 0.0), (width, 40.0), part.color);
            self.key((0.0, y), part.color, &part.label);
            self.text((WIDTH, y), "end", "", &part.text);
            x += width;
        }
        52.0 + ROW * parts.len() as f64
    }

    fn frame(&mut self, x: Axis, x_label: &str, y: Axis, y_text: fn(f64) -> String) -> f64 {
        for tick in y.ticks() {
            self.rule((LEFT, y.at(tick)), (RIGHT, y.at(tick)));
            self.text((LEFT - 8.0, y.at(tick)), "end", "axis", &y_text(tick));
        }
        for tick in x.ticks() {
            self.text((x.at(tick), BOTTOM + 13.0), "middle", "axis", &units::number(tick));
        }
        self.text(((LEFT + RIGHT) / 2.0, BOTTOM + 30.0), "middle", "axis", x_label);
        BOTTOM + 40.0
    }

    fn lines(
        &mut self,
        series: &[Series],
        x_label: &str,
        y_text: fn(f64) -> String,
        top: f64,
    ) -> f64 {
        let points = series.iter().flat_map(|series| &series.points);
        let x = Axis::over(points.clone().map(|point| point.0), LEFT, RIGHT);
        let y = Axis::over(points.map(|point| point.1).chain([0.0, top]), BOTTOM, TOP).rounded();
        let mut height = self.frame(x, x_label, y, y_text);
        for (color, Series { name, points }) in series.iter().enumerate() {
            let places = points.iter().map(|point| (x.at(point.0), y.at(point.1)));
            let path: String = places.clone().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
            let _ = write!(self.0, "<g class='c{}'><polyline points='{path}'/>", color % COLORS);
            for (x, y) in places.filter(|_| points.len() <= MOST_DOTS) {
                let _ = write!(self.0, "<circle cx='{x:.1}' cy='{y:.1}' r='3'/>");
            }
            self.0 += "</g>";
            if !name.is_empty() {
                self.key((LEFT, height + 8.0), color, name);
                height += 20.0;
            }
        }
        height
    }

    fn histogram(&mut self, counts: &[u64], end: f64, x_label: &str) -> f64 {
        let x = Axis::over([0.0, end].into_iter(), LEFT, RIGHT);
        let y = Axis::over(counts.iter().map(|&n| n as f64).chain([0.0]), BOTTOM, TOP).rounded();
        let (height, width) = (self.frame(x, x_label, y, units::count), RIGHT - LEFT);
        let width = width / counts.len() as f64;
        for (bin, &count) in counts.iter().enumerate().filter(|bin| *bin.1 > 0) {
            let top = y.at(count as f64).min(BOTTOM - 1.0);
            self.rect((LEFT + width * bin as f64, top), (width - 1.0, BOTTOM - top), 0);
        }
        height
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_cover_the_values() {
        let ticks = |values: &[f64]| {
            let axis = Axis::over(values.iter().copied(), 0.0, 1.0).rounded();
            axis.ticks().map(units::number).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(ticks(&[0.0, 1.0]), "0 0.2 0.4 0.6 0.8 1");
        assert_eq!(ticks(&[4.02, 11.4]), "4 6 8 10 12");
        assert_eq!(ticks(&[0.001, 0.001]), "0 5e-4 0.001 0.0015 0.002");
        assert_eq!(ticks(&[]), "0 0.2 0.4 0.6 0.8 1");
    }
}
