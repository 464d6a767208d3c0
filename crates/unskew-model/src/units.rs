//! Parses and formats sizes, times and counts for people to read.

/// Parses a size as Spark spells it, such as `1048576`, `64m` or `64MB`. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Option<i64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let power = ["", "k", "m", "g", "t", "p"].iter().position(|prefix| {
        unit.strip_prefix(prefix).is_some_and(|rest| matches!(rest, "" | "b") || (rest == "ib" && !prefix.is_empty()))
    })?;
    number.trim().parse::<i64>().ok()?.checked_mul(1 << (10 * power))
}

/// Formats a size as the value of a Spark setting, rounded down to a whole unit.
pub fn size_setting(bytes: u64) -> String {
    match bytes {
        0..0x1000 => format!("{}b", bytes.max(1)),
        0x1000..0x40_0000 => format!("{}k", bytes >> 10),
        _ => format!("{}m", bytes >> 20),
    }
}

pub fn bytes(size: u64) -> String {
    let power = (size.max(1).ilog2() / 10) as usize;
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power];
    if power == 0 { format!("{size} B") } else { format!("{:.1} {unit}", size as f64 / (1_u64 << (10 * power)) as f64) }
}

pub fn duration(milliseconds: u64) -> String {
    let seconds = milliseconds / 1000;
    match seconds {
        0 => format!("{milliseconds} ms"),
        1..60 => format!("{:.1} s", milliseconds as f64 / 1000.0),
        60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        _ => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
    }
}

pub fn count(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", count(number / 1000), number % 1000) }
}

/// Formats a count with its noun, such as `1 task` or `1,200 tasks`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn ratio(ratio: f64) -> String {
    if ratio < 99.95 { format!("{ratio:.1}x") } else { format!("{}x", count(ratio.round() as u64)) }
}

pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.001 { "<0.1%".into() } else { format!("{:.1}%", share * 100.0) }
}

/// Divides `value` by `base`. A zero base counts as one, so that a median of zero gives a large but finite ratio.
pub fn over(value: u64, base: u64) -> f64 {
    value as f64 / base.max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_spark_reads_them() {
        let sizes = ["64MB", "1k", "10485760b", "-1", "2GiB", "1.5g", "12 parsecs"].map(parse_size);
        assert_eq!(sizes, [Some(64 << 20), Some(1024), Some(10 << 20), Some(-1), Some(2 << 30), None, None]);
    }

    #[test]
    fn figures_are_short() {
        assert_eq!([bytes(1536), duration(5_820_000), count(1_002_003)], ["1.5 KiB", "1 h 37 min", "1,002,003"]);
    }
}
