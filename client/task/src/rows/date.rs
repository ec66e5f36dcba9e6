//! Dates as datasets, pandas and spreadsheets write them.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;
use jiff::tz::Offset;
use serde_json::Value;

use crate::regex;

const SECONDS_PER_DAY: i64 = 86_400;
/// The Unix epoch as a spreadsheet's serial day number.
const EPOCH_SERIAL_DAY: i64 = 25_569;
/// The timestamps from 1980 to 2100. No two readings of one number are both in this range.
const PLAUSIBLE_SECONDS: std::ops::Range<i64> = 315_532_800..4_102_444_800;
/// A spreadsheet that shows a timestamp with fewer digits has rounded it by more than a second.
const MIN_SIGNIFICANT_DIGITS: usize = 10;

/// Returns seconds since the Unix epoch, or the reason that `value` has no single reading. A time
/// with no zone is in UTC.
pub fn parse_timestamp(value: &Value) -> Result<i64, String> {
    let text = match value {
        Value::String(text) => text.split_whitespace().collect::<Vec<_>>().join(" "),
        // Without an exponent, which `Value` prints for a large float.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    };
    let timestamp = match regex!(r"^(\d+)(?:[.,](\d+))?(?:[eE]\+?(\d\d?))?$").captures(&text) {
        Some(parts) => {
            let part = |index| parts.get(index).map_or("", |part| part.as_str());
            parse_number(part(1), part(2), part(3).parse().ok())
        }
        None => parse_text(&text),
    };
    timestamp.map_err(|reason| format!("is `{}`, which {reason}", crate::excerpt(&text)))
}

fn parse_number(whole: &str, fraction: &str, exponent: Option<usize>) -> Result<i64, &'static str> {
    if let Some(exponent) = exponent {
        if whole.len() + fraction.len() < MIN_SIGNIFICANT_DIGITS {
            return Err("a spreadsheet has rounded");
        }
        return parse_number(&format!("{whole}{fraction:0<exponent$.exponent$}"), "", None);
    }
    let count: Option<i64> = whole.parse().ok();
    let serial_day = count.and_then(|day| {
        let millionths: i64 = format!("{fraction:0<6.6}").parse().ok()?;
        let seconds = (millionths * SECONDS_PER_DAY + 500_000) / 1_000_000;
        (day - EPOCH_SERIAL_DAY).checked_mul(SECONDS_PER_DAY)?.checked_add(seconds)
    });
    let compact = matches!(whole.len(), 8 | 12 | 14)
        .then(|| DateTime::strptime("%Y%m%d%H%M%S", format!("{whole:0<14}")).ok())
        .flatten()
        .and_then(|datetime| Offset::UTC.to_timestamp(datetime).ok())
        .map(Timestamp::as_second);
    let epoch_counts = (0..4).filter_map(|power| Some(count? / 1000_i64.pow(power)));
    let mut readings = compact.into_iter().chain(serial_day).chain(epoch_counts);
    readings
        .find(|seconds| PLAUSIBLE_SECONDS.contains(seconds))
        .ok_or("is no date from 1980 to 2099 as YYYYMMDD, a spreadsheet's day number or Unix time")
}

fn parse_text(text: &str) -> Result<i64, &'static str> {
    let text = regex!(r"(?i) ?(UTC|GMT)$").replace(text, "");
    let text = regex!(r" ([+-]\d\d:?\d\d)$").replace(&text, "$1");
    let timestamp = match text.parse::<Timestamp>() {
        Ok(timestamp) => timestamp,
        Err(_) => {
            let datetime = text.parse().or_else(|_| parse_localized(&text))?;
            Offset::UTC.to_timestamp(datetime).map_err(|_| "is out of range")?
        }
    };
    match timestamp.as_second() < 365 * SECONDS_PER_DAY {
        true => Err("is before 1971, as when a number is converted in the wrong unit"),
        false => Ok(timestamp.as_second()),
    }
}

fn parse_localized(text: &str) -> Result<DateTime, &'static str> {
    let pattern = regex!(
        r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?<date>.*?)(?:,? (?<time>\d\d?:.*))?$"
    );
    let parts = pattern.captures(text).ok_or("is not a date")?;
    let time = match parts.name("time") {
        None => Time::midnight(),
        Some(time) => ["%H:%M", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S %p"]
            .iter()
            .find_map(|format| Time::strptime(format, time.as_str()).ok())
            .ok_or("has an unknown format of time")?,
    };
    Ok(parse_date(&parts["date"])?.to_datetime(time))
}

fn parse_date(text: &str) -> Result<Date, &'static str> {
    let fields: Vec<_> = text.split(['/', '-', '.', ',', ' ']).filter(|f| !f.is_empty()).collect();
    let formats: &[&str] = match fields[..] {
        [year, _, _] if year.len() == 4 && year.parse::<u16>().is_ok() => &["%Y %m %d", "%Y %b %d"],
        // Every locale that separates with dots and puts the year last puts the day first.
        [_, _, _] if regex!(r"^\d+\. ?\d+\. ?\d+$").is_match(text) => &["%d %m %Y"],
        [_, _, _] => &["%m %d %Y", "%d %m %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"],
        _ => return Err("is not a date"),
    };
    let year_format = if fields.iter().any(|field| is_full_year(field)) { "%Y" } else { "%y" };
    let mut dates = formats.iter().filter_map(|format| {
        strtime::parse(format.replace("%Y", year_format), fields.join(" ")).ok()?.to_date().ok()
    });
    let date = dates.next().ok_or("is not a date")?;
    match dates.all(|other| other == date) {
        true => Ok(date),
        false => Err("is ambiguous, as either the day or the month may come first"),
    }
}

fn is_full_year(field: &str) -> bool {
    field.len() == 4 && field.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_format_gives_the_instant_that_it_encodes() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let seconds = random.i64(631_152_000..3_000_000_000);
            let format = |format| Timestamp::from_second(seconds).unwrap().strftime(format);
            let text = |pattern| json!(format(pattern).to_string());
            let serial_day = seconds as f64 / SECONDS_PER_DAY as f64 + EPOCH_SERIAL_DAY as f64;
            for value in [
                json!(seconds),
                json!(seconds as f64 + 0.25),
                json!(seconds * 1000),
                json!(seconds * 1_000_000_000),
                json!(seconds as f64 * 1e9 + 1e6),
                json!(format!("{:E}", seconds as f64 * 1000.0 + 1.0)),
                json!(serial_day),
                json!(serial_day.to_string().replace('.', ",")),
                text("%Y%m%d%H%M%S"),
                text("%FT%T.000"),
                text("%F %T UTC"),
                text("%F %T +0000"),
                text("%Y/%-m/%-d %-H:%M:%S"),
                text("%d.%m.%Y %T"),
                text("%a, %d %b %Y %T GMT"),
                text("%A, %B %-d, %Y %-I:%M:%S\u{202f}%p"),
            ] {
                assert_eq!(parse_timestamp(&value), Ok(seconds), "{value}");
            }
            let midnight = seconds - seconds % SECONDS_PER_DAY;
            for value in [json!(serial_day.floor()), text("%Y%m%d"), text("%-d-%b-%y")] {
                assert_eq!(parse_timestamp(&value), Ok(midnight), "{value}");
            }
            for value in [text("%-m/%-d/%Y"), text("%d/%m/%y")] {
                match parse_timestamp(&value) {
                    Ok(actual) => assert_eq!(actual, midnight, "{value}"),
                    Err(reason) => assert!(reason.contains("ambiguous"), "{reason}"),
                }
            }
        }
    }

    #[test]
    fn value_with_no_single_reading_is_an_error_that_names_the_cause() {
        for (value, cause) in [
            (json!("01/02/2024"), "is `01/02/2024`, which is ambiguous"),
            (json!("1.6093E+12"), "a spreadsheet has rounded"),
            (json!("1970-01-01 00:26:49.298073"), "wrong unit"),
            (json!(0), "no date from 1980"),
            (json!(2023), "no date from 1980"),
            (json!(20_231_345), "no date from 1980"),
            (json!(-5), "is not a date"),
            (json!("########"), "is not a date"),
            (json!("31/02/2024"), "is not a date"),
            (json!(true), "is not a date"),
        ] {
            let reason = parse_timestamp(&value).unwrap_err();
            assert!(reason.contains(cause), "{reason}");
        }
    }
}
