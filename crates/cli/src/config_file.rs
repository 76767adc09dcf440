//! `--config FILE.toml`: flags kept in a file.
//!
//! Each entry is turned into its flag and parsed with the rest, so a file and a command line accept
//! exactly the same settings.

use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, Parser};
use toml::{Table, Value};
use tpuft_pipeline::store::Location;
use tpuft_pipeline::{Error, Result};

/// Parses a command line, with the flags of the subcommand's `--config` file behind them.
pub(crate) fn parse<T: Parser>(mut words: Vec<OsString>) -> Result<T> {
    let mut command = T::command();
    let matches = command.clone().get_matches_from(&words);
    let Some((name, given)) = matches.subcommand() else { return Ok(T::parse_from(words)) };
    let Ok(Some(file)) = given.try_get_one::<String>("config") else {
        return Ok(T::parse_from(words));
    };

    let bytes = Location::parse(file)?.read()?;
    let table: Table = toml::from_slice(&bytes).map_err(|error| {
        Error::usage(format!("{file} is not valid TOML: {}", error.to_string().trim_end()))
            .with_hint("write a line for each flag, as in `batch_size = 64`")
    })?;
    command.build();
    let subcommand = command.find_subcommand(name).expect("it was just matched");
    for (key, value) in &table {
        words.extend(flags(subcommand, given, key, value).map_err(|error| error.at(file))?);
    }
    T::try_parse_from(words).map_err(|error| {
        let text = error.render().to_string();
        let reason = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        Error::usage(format!("{file}: {reason}"))
            .with_hint(format!("`tpuft {name} --help` describes each setting"))
    })
}

/// The words for one entry, or none if the command line settles it.
fn flags(command: &Command, given: &ArgMatches, key: &str, value: &Value) -> Result<Vec<OsString>> {
    let long = key.replace('_', "-");
    let wrong = |message: String| {
        Error::usage(message).with_hint(format!(
            "entries are the flags of `tpuft {} --help`, as in `batch_size = 64`",
            command.get_name()
        ))
    };
    let flag =
        command.get_arguments().find(|flag| flag.get_long() == Some(&long) && long != "config");
    let flag = flag.ok_or_else(|| wrong(format!("there is no setting `{key}`")))?;

    let conflicts = |a: &Arg, b: &Arg| command.get_arg_conflicts_with(a).contains(&b);
    let settles = |other: &Arg| {
        (other == flag || conflicts(flag, other) || conflicts(other, flag))
            && given.value_source(other.get_id().as_str()) == Some(ValueSource::CommandLine)
    };
    if command.get_arguments().any(settles) {
        return Ok(Vec::new());
    }
    let word = |value: &Value| match value {
        Value::Boolean(on) if !flag.get_action().takes_values() => {
            Ok(on.then(|| format!("--{long}")))
        }
        Value::String(text) => Ok(Some(format!("--{long}={text}"))),
        Value::Integer(_) | Value::Float(_) => Ok(Some(format!("--{long}={value}"))),
        _ => Err(wrong(format!("`{key}` cannot be a {}", value.type_str()))),
    };
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let words = values.iter().map(word).collect::<Result<Vec<_>>>()?;
    Ok(words.into_iter().flatten().map(OsString::from).collect())
}
