//! The recipe of a mixture: its tasks, and how often each is drawn.

use serde::Deserialize;

use crate::store::Location;
use crate::{Error, Result};

/// Tasks and their rates.
///
/// A task's share of the examples is proportional to its weight, times its size to the power of one
/// over the temperature if rates go by size.
#[derive(Clone, Debug, PartialEq)]
pub struct Mixture {
    name: Option<String>,
    tasks: Vec<String>,
    weights: Vec<f64>,
    by_size: bool,
    temperature: f64,
    size_limit: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: Option<String>,
    rates: Option<Rates>,
    temperature: Option<f64>,
    size_limit: Option<u64>,
    member: Vec<Entry>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Rates {
    Weight,
    Size,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    task: String,
    weight: Option<f64>,
}

impl Mixture {
    /// What the values of `--task` mean: the mixture that a file describes, or else those tasks
    /// drawn in proportion to their sizes. A single task is a mixture of one.
    pub fn select(specs: &[impl AsRef<str>]) -> Result<Self> {
        let mixture = match specs {
            [spec] => Self::read(spec.as_ref())?.unwrap_or_else(|| Self::of(specs)),
            _ => Self::of(specs),
        };
        for task in &mixture.tasks {
            if Self::read(task)?.is_some() {
                return Err(Error::usage(format!("{task} is a mixture, so it cannot be in one"))
                    .with_hint("list all the tasks in one mixture's file"));
            }
        }
        Ok(mixture)
    }

    pub(super) fn of(tasks: &[impl AsRef<str>]) -> Self {
        let tasks: Vec<String> = tasks.iter().map(|task| task.as_ref().into()).collect();
        let weights = vec![1.0; tasks.len()];
        Self { name: None, tasks, weights, by_size: true, temperature: 1.0, size_limit: None }
    }

    /// Gives `None` unless `spec` names a mixture's file.
    fn read(spec: &str) -> Result<Option<Self>> {
        let Some(stem) = spec.strip_suffix(".toml") else { return Ok(None) };
        let Some(bytes) = Location::parse(spec)?.try_read()? else { return Ok(None) };
        let text = String::from_utf8_lossy(&bytes);
        // Whoever reads it as a task reports a file that is not TOML at all.
        if !text.parse::<toml::Table>().is_ok_and(|table| table.contains_key("member")) {
            return Ok(None);
        }
        let name = stem.rsplit('/').next().unwrap_or(stem);
        let folder = &stem[..stem.len() - name.len()];
        Self::parse(&text, name, folder).map(Some).map_err(|error| error.at(spec))
    }

    fn parse(text: &str, name: &str, folder: &str) -> Result<Self> {
        let file: File = toml::from_str(text).map_err(|error| {
            let line = error.span().map_or(1, |span| 1 + text[..span.start].matches('\n').count());
            Error::usage(format!("line {line}: {}", error.message())).with_hint(
                "a mixture has a [[member]] table with `task` and `weight` for each task",
            )
        })?;
        let weighted = file.member.iter().any(|entry| entry.weight.is_some());
        let tunes_size = file.temperature.is_some() || file.size_limit.is_some();
        let default = if weighted && !tunes_size { Rates::Weight } else { Rates::Size };
        let by_size = file.rates.unwrap_or(default) == Rates::Size;
        let beside_the_file = |task: &str| {
            let is_relative =
                task.ends_with(".toml") && !task.starts_with('/') && !task.contains("://");
            format!("{}{task}", if is_relative { folder } else { "" })
        };
        let name = file.name.as_deref().unwrap_or(name);
        let mixture = Self {
            name: Some(name.into()),
            tasks: file.member.iter().map(|entry| beside_the_file(&entry.task)).collect(),
            weights: file.member.iter().map(|entry| entry.weight.unwrap_or(1.0)).collect(),
            by_size,
            temperature: file.temperature.unwrap_or(1.0),
            size_limit: file.size_limit,
        };
        let is_positive = |value: &f64| value.is_finite() && *value > 0.0;
        let (fault, hint) = if mixture.tasks.is_empty() {
            ("the mixture has no members", "add a [[member]] table for each task")
        } else if !mixture.weights.iter().all(is_positive) {
            ("a weight must be a number above 0", "to leave a task out, remove its [[member]]")
        } else if !is_positive(&mixture.temperature) || mixture.size_limit == Some(0) {
            ("`temperature` and `size_limit` must be above 0", "remove them to mix by size alone")
        } else if tunes_size && !by_size {
            ("`temperature` and `size_limit` act on sizes", "remove them, or set rates = \"size\"")
        } else if name.is_empty() || name.starts_with('.') || name.contains('/') {
            ("the mixture's name cannot name a run's folder", "use letters, digits and dashes")
        } else {
            return Ok(mixture);
        };
        Err(Error::usage(fault).with_hint(hint))
    }

    /// The name that its file gives it.
    pub(super) fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Its tasks, each as `--task` would name it.
    pub fn tasks(&self) -> &[String] {
        &self.tasks
    }

    /// All that the rates depend on, for a fingerprint.
    pub(super) fn settings(&self) -> String {
        let Self { weights, by_size, temperature, size_limit, .. } = self;
        serde_json::json!([weights, by_size, temperature, size_limit]).to_string()
    }

    /// Each task's rate, in no particular unit, given how many examples each has.
    pub(super) fn rates(&self, sizes: &[u64]) -> Result<Vec<f64>> {
        let limited = |size: u64| size.min(self.size_limit.unwrap_or(u64::MAX)) as f64;
        let largest = sizes.iter().copied().map(limited).fold(1.0, f64::max);
        let heaviest = self.weights.iter().copied().fold(0.0, f64::max);
        let rate = |((task, weight), &size): ((&String, &f64), &u64)| {
            // Platforms differ in the last bit of a power, and hosts must agree. Rounding to single
            // precision hides that bit.
            let power = (limited(size) / largest).powf(1.0 / self.temperature) as f32;
            let rate = weight / heaviest * if self.by_size { power.into() } else { 1.0 };
            (rate > 1e-15).then_some(rate).ok_or_else(|| {
                Error::usage(format!("{task} would never be drawn from the mixture"))
                    .with_hint("raise its weight or the temperature, or leave it out")
            })
        };
        self.tasks.iter().zip(&self.weights).zip(sizes).map(rate).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(top: &str, first: &str) -> Result<Mixture> {
        let text = format!("{top}\n[[member]]\ntask = 'a'\n{first}\n[[member]]\ntask = 'b.toml'");
        Mixture::parse(&text, "mix", "tasks/")
    }

    #[test]
    fn rates_follow_weights_sizes_and_temperature() {
        for (top, first, ratio) in [
            ("", "", 16.0),
            ("", "weight = 3", 3.0),
            ("rates = 'weight'", "", 1.0),
            ("rates = 'size'", "weight = 0.5", 8.0),
            ("temperature = 2", "", 4.0),
            ("temperature = 2.0\nsize_limit = 400", "weight = 3", 6.0),
        ] {
            let rates = parse(top, first).unwrap().rates(&[1600, 100]).unwrap();
            assert!((rates[0] / rates[1] - ratio).abs() < 1e-6, "{top} {first}: {rates:?}");
        }
        assert_eq!(parse("", "").unwrap().tasks(), ["a", "tasks/b.toml"]);
    }

    #[test]
    fn mistakes_are_named() {
        for (top, first, words) in [
            ("", "wieght = 2", "line 4: unknown field `wieght`"),
            ("", "weight = 0", "weight"),
            ("", "weight = nan", "weight"),
            ("temperature = -1", "", "temperature"),
            ("rates = 'weight'\ntemperature = 2", "", "act on sizes"),
            ("name = '../up'", "", "name"),
        ] {
            let error = parse(top, first).unwrap_err();
            assert!(error.is_usage() && error.to_string().contains(words), "{error}");
        }
        let error = parse("temperature = 0.01", "").unwrap().rates(&[1600, 100]).unwrap_err();
        assert!(error.to_string().contains("b.toml would never be drawn"), "{error}");
    }
}
