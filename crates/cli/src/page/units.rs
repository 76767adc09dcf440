//! Numbers as people read them, to three digits.

/// Without an exponent where that is short, and without trailing zeros.
pub(crate) fn number(value: f64) -> String {
    if value != 0.0 && !(1e-3..1e15).contains(&value.abs()) {
        return format!("{value:.1e}").replace(".0e", "e");
    }
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 5.0) as usize;
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').into() }
}

/// With a prefix, as in `12.3 M`.
pub(crate) fn count(value: f64) -> String {
    let power = (value.abs().log10() / 3.0).floor().clamp(0.0, 5.0);
    let prefix = ["", " k", " M", " G", " T", " P"][power as usize];
    format!("{}{prefix}", number(value / 1000_f64.powf(power)))
}

pub(crate) fn seconds(value: f64) -> String {
    match value {
        ..1e-3 => format!("{} µs", number((value * 1e8).round() / 100.0)),
        ..1.0 => format!("{} ms", number(value * 1e3)),
        _ => format!("{} s", number(value)),
    }
}

pub(crate) fn percent(share: f64) -> String {
    format!("{}%", number((share * 1e3).round() / 10.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits() {
        let numbers = [0.0, 100.0, 0.22114, -2.5, 1234.5, 0.0001].map(number);
        assert_eq!(numbers, ["0", "100", "0.221", "-2.5", "1234", "1e-4"]);
        assert_eq!([0.0, 0.5, 1500.0, 4.651e8].map(count), ["0", "0.5", "1.5 k", "465 M"]);
        assert_eq!([1e-12, 1.66e-5, 0.005, 7.0].map(seconds), ["0 µs", "16.6 µs", "5 ms", "7 s"]);
        assert_eq!([1e-7, 0.068, 1.0].map(percent), ["0%", "6.8%", "100%"]);
    }
}
