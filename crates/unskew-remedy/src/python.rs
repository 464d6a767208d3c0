//! Values as Python source, for the calls that we hand to PySpark users.

use itertools::Itertools;
use unskew_model::text::is_unprintable;
use unskew_model::{KeyValues, OperatorKind, Side};

use crate::{HotKey, HotSide, Remedy};

const KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else except finally \
    for from global if import in is lambda nonlocal not or pass raise return try while with yield";

pub fn string(text: &str) -> String {
    let escaped = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        _ if is_unprintable(character) => format!("\\u{:04x}", character as u32),
        _ => character.into(),
    };
    format!("\"{}\"", text.chars().map(escaped).join(""))
}

/// A Python string literal for a single text, or a list of string literals for any other number.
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
    pub kind: OperatorKind,
    /// The call's arguments, as Python source.
    pub arguments: Vec<String>,
    /// The position of the argument that is simply the previous call's result, if there is one.
    pub previous: Option<usize>,
    /// Whether this call has the same hot keys as the first call of its chain.
    pub shares_key: bool,
    /// Columns that are computed only for the sake of other results, and are dropped after the call.
    pub helpers: Vec<String>,
    /// For a join: the side that was small enough to broadcast when the job ran.
    pub small_side: Option<Side>,
    /// Whether the call is a join that AQE will split. Such a call names no remedy, so the drop-in cures the join only
    /// if the data shows that AQE would not.
    pub is_left_to_aqe: bool,
    /// Whether the call joins by column names, and the job later also reads the key column that the merged key hides.
    pub needs_both_keys: bool,
}

/// The drop-in calls for operators that run in one task, in the order that they run.
#[derive(Debug, Clone)]
pub struct DropIns(pub Vec<DropIn>);

impl DropIn {
    pub fn new(kind: OperatorKind, arguments: Vec<String>) -> Self {
        let helpers = Vec::new();
        Self {
            kind,
            arguments,
            previous: None,
            shares_key: true,
            helpers,
            small_side: None,
            is_left_to_aqe: false,
            needs_both_keys: false,
        }
    }

    fn source(&self, previous: Option<String>, remedy: Remedy, hot: Option<&[HotKey]>) -> String {
        let mut call_arguments = self.arguments.clone();
        if let Some((at, previous)) = self.previous.zip(previous) {
            call_arguments[at] = previous;
        }
        // The drop-in has only Spark's estimate of the side's size, which may be the size of the whole table before a
        // filter. The hint makes it broadcast the side regardless.
        if let Some(side) = self.small_side.filter(|_| remedy == Remedy::Broadcast) {
            call_arguments[side as usize] += r#".hint("broadcast")"#;
        }
        let function = if self.kind == OperatorKind::Repartition { "rebalance".into() } else { self.kind.to_string() };
        if !self.is_left_to_aqe {
            call_arguments.push(arguments(remedy, hot.filter(|_| self.shares_key)));
        }
        let call = format!("unskew.{function}({})", call_arguments.join(", "));
        match &self.helpers[..] {
            [] => call,
            helpers => format!("{call}.drop({})", helpers.iter().map(|name| string(name)).join(", ")),
        }
    }
}

impl DropIns {
    /// The Python source of the calls: one line, unless the job has other steps between them. `remedy` applies to the
    /// first call of its operator's kind.
    pub fn using(&self, remedy: Remedy, hot: Option<&[HotKey]>) -> String {
        let mut lines: Vec<String> = Vec::new();
        for (at, call) in self.0.iter().enumerate() {
            let call_remedy = match call.kind {
                OperatorKind::Join if at == 0 && remedy.operator() == call.kind => remedy,
                OperatorKind::Join => Remedy::ahead_of_follower(call.small_side),
                kind => Remedy::for_operator(kind).next().unwrap_or(remedy),
            };
            let previous = call.previous.and_then(|_| lines.pop());
            lines.push(call.source(previous, call_remedy, hot));
        }
        lines.join("\n")
    }

    /// How many queries the calls run to look at the data. A window samples its order even when it knows its keys.
    pub fn samples(&self, has_hot_keys: bool) -> usize {
        let of_call = |call: &DropIn| {
            let knows_keys = has_hot_keys && call.shares_key && call.kind != OperatorKind::Sort && !call.is_left_to_aqe;
            usize::from(!knows_keys) + usize::from(call.kind == OperatorKind::Window)
        };
        self.0.iter().map(of_call).sum()
    }
}

/// The keyword arguments that make a drop-in use `remedy`, and the `hot` keys if any are given.
pub fn arguments(remedy: Remedy, hot: Option<&[HotKey]>) -> String {
    let side = |key: &HotKey| match key.side {
        HotSide::Left => "left".to_owned(),
        HotSide::Right => "right".into(),
        HotSide::Both => "both".into(),
    };
    let mut arguments = vec![format!("remedy=\"{remedy}\"")];
    let hot = hot.filter(|_| remedy != Remedy::BreakTies);
    arguments.extend(hot.map(|hot| format!("hot_keys=[{}]", hot.iter().map(|hot| key(&hot.values)).join(", "))));
    let sides = hot.into_iter().flatten().map(side).collect_vec();
    if remedy.operator() == OperatorKind::Join && !sides.is_empty() {
        arguments.push(format!("hot_side={}", strings(if sides.iter().all_equal() { &sides[..1] } else { &sides })));
    }
    arguments.join(", ")
}
