//! Kernels for Spark's string functions.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, ListBuilder, StringArray, StringBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType as Arrow;
use itertools::Itertools;
use unskew_data::{Error, Result};

/// Applies a function to each string that is not NULL.
pub fn each(texts: &ArrayRef, function: impl Fn(&str) -> Result<Option<String>>) -> Result<ArrayRef> {
    let texts = cast(texts, &Arrow::Utf8)?;
    let results = texts.as_string::<i32>().iter().map(|text| text.map_or(Ok(None), &function));
    Ok(Arc::new(results.collect::<Result<StringArray>>()?))
}

/// Applies a function that returns a list of parts to each string that is not NULL.
pub fn each_in_parts(texts: &ArrayRef, function: impl Fn(&str) -> Result<Vec<&str>>) -> Result<ArrayRef> {
    let (texts, mut lists) = (cast(texts, &Arrow::Utf8)?, ListBuilder::new(StringBuilder::new()));
    for text in texts.as_string::<i32>() {
        lists.append_option(text.map(&function).transpose()?.map(|parts| parts.into_iter().map(Some)));
    }
    Ok(Arc::new(lists.finish()))
}

/// Evaluates `initcap`. In Spark, only a space ends a word.
pub fn initcap(texts: &ArrayRef) -> Result<ArrayRef> {
    let capitalised = |word: &str| {
        let mut letters = word.chars();
        let Some(first) = letters.next() else { return Ok(String::new()) };
        // Spark's releases differ on letters such as ß, whose capital is two letters, and ǆ, which has two capitals.
        match first.to_uppercase().exactly_one() {
            Ok(capital) if !('Ǆ'..='ǳ').contains(&first) => Ok(format!("{capital}{}", letters.as_str())),
            _ => Err(Error::Declined(format!("the embedded engine cannot capitalise {first} as Spark does"))),
        }
    };
    each(texts, |text| {
        text.to_lowercase().split(' ').map(capitalised).process_results(|mut words| Some(words.join(" ")))
    })
}

/// Breaks Base64 text into lines of 76 characters, as Spark's `base64` does.
pub fn in_mime_lines(encoded: &ArrayRef) -> ArrayRef {
    let broken = |text: &str| text.as_bytes().chunks(76).map(String::from_utf8_lossy).join("\r\n");
    Arc::new(encoded.as_string::<i32>().iter().map(|text| text.map(broken)).collect::<StringArray>())
}
