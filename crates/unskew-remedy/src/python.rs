//! Values as Python source, for the calls that we hand to PySpark users.

use itertools::Itertools;
use unskew_model::{KeyValues, OperatorKind};

use crate::{HotKey, HotSide, Remedy};

const KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else except finally \
    for from global if import in is lambda nonlocal not or pass raise return try while with yield";

pub fn string(text: &str) -> String {
    let escaped = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        _ if character.is_control() => format!("\\u{:04x}", character as u32),
        _ => character.into(),
    };
    format!("\"{}\"", text.chars().map(escaped).join(""))
}

/// One string, or a list of them.
pub fn strings(texts: &[String]) -> String {
    match texts {
        [only] => string(only),
        _ => format!("[{}]", texts.iter().map(|text| string(text)).join(", ")),
    }
}

pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !KEYWORDS.split_whitespace().any(|keyword| keyword == name)
}

fn key(values: &KeyValues) -> String {
    let value = |value: &Option<String>| value.as_deref().map_or("None".into(), string);
    match &values[..] {
        [only] => value(only),
        _ => format!("({})", values.iter().map(value).join(", ")),
    }
}

/// A call of one of the package's drop-ins.
#[derive(Debug, Clone)]
pub struct DropIn {
    pub function: &'static str,
    /// As Python source.
    pub arguments: Vec<String>,
}

impl DropIn {
    /// With hot keys, the call samples nothing.
    pub fn using(&self, remedy: Remedy, hot: Option<&[HotKey]>) -> String {
        format!("unskew.{}({}, {})", self.function, self.arguments.join(", "), arguments(remedy, hot))
    }
}

/// The arguments that make a call use this remedy, on these keys if there are any.
pub fn arguments(remedy: Remedy, hot: Option<&[HotKey]>) -> String {
    let side = |key: &HotKey| match key.side {
        HotSide::Left => "left".to_owned(),
        HotSide::Right => "right".into(),
        HotSide::Both => "both".into(),
    };
    let mut arguments = vec![format!("remedy=\"{remedy}\"")];
    arguments.extend(hot.map(|hot| format!("hot_keys=[{}]", hot.iter().map(|hot| key(&hot.values)).join(", "))));
    let sides = hot.into_iter().flatten().map(side).collect_vec();
    if remedy.operator() == OperatorKind::Join && !sides.is_empty() {
        arguments.push(format!("hot_side={}", strings(if sides.iter().all_equal() { &sides[..1] } else { &sides })));
    }
    arguments.join(", ")
}
