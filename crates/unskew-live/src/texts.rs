//! Collects values from Spark to the driver as text.

use unskew_model::value::timestamp_text;
use unskew_model::{DataType, KeyValues};
use unskew_remedy::expression::sql;
use unskew_remedy::recipe::Item;

/// The types of the columns `c0`, `c1` and so on. It brings their values to the driver in unskew's text form, whatever
/// the session's time zone.
pub struct TextColumns(pub Vec<DataType>);

impl TextColumns {
    pub fn items(&self) -> impl Iterator<Item = Item> {
        self.0.iter().enumerate().map(|(at, data_type)| {
            let text = match data_type {
                DataType::Timestamp => format!("CAST(unix_micros(c{at}) AS STRING)"),
                DataType::Binary => format!("lower(hex(c{at}))"),
                _ => format!("CAST(c{at} AS STRING)"),
            };
            Item::named(sql(text), &format!("text{at}"))
        })
    }

    pub fn read(&self, row: &[Option<String>]) -> KeyValues {
        let value = |(text, data_type): (&Option<String>, &DataType)| match data_type {
            DataType::Timestamp => text.as_ref().and_then(|text| text.parse().ok()).map(timestamp_text),
            // Without ANSI mode, Spark writes a decimal below a millionth as 1.5E-9.
            DataType::Decimal(_, scale)
                if let Some((digits, _)) = text.as_ref().and_then(|text| text.split_once("E-")) =>
            {
                let (sign, width) = (if digits.starts_with('-') { "-" } else { "" }, usize::from(*scale));
                Some(format!("{sign}0.{:0>width$}", digits.replace(['-', '.'], "")))
            }
            _ => text.clone(),
        };
        row.iter().zip(&self.0).map(value).collect()
    }

    /// Parses a row of counts, reading NULL as zero.
    pub fn numbers<const N: usize>(row: &[Option<String>]) -> [i64; N] {
        std::array::from_fn(|at| row.get(at).and_then(|text| text.as_ref()?.parse().ok()).unwrap_or(0))
    }
}
