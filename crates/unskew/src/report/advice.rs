//! Lays out remedies as report blocks: what each does, its price, and settings or code to paste.

use itertools::Itertools;
use unskew_diagnose::Advice;

use super::Block;
use super::block::Code;

/// Numbered remedies with their settings, and the code of the first remedy that has any. `remark` may return a sentence
/// to add after a remedy's price.
pub fn remedies<'a>(
    advice: impl IntoIterator<Item = &'a Advice>,
    remark: impl Fn(&Advice) -> Option<&'static str>,
) -> Vec<Block> {
    let (mut blocks, mut has_code) = (Vec::new(), false);
    for (at, advice) in advice.into_iter().enumerate() {
        let title = format!("{}. {}: {}", at + 1, advice.name, advice.description);
        blocks.push(Block::Field(if at == 0 { "Fix" } else { "" }, title));
        if let Some(price) = &advice.price {
            let remark = remark(advice).map_or(String::new(), |remark| format!(" {remark}"));
            let line = format!("It {} (estimated): {}.{remark}", price.verdict(), price.figures());
            blocks.push(Block::Field("", line));
        }
        blocks.extend(settings(advice));
        if !has_code {
            blocks.extend(code(advice));
            has_code = advice.python.is_some() || advice.code.is_some();
        }
    }
    blocks
}

fn settings(advice: &Advice) -> impl Iterator<Item = Block> {
    let (of_queries, of_application): (Vec<_>, Vec<_>) =
        advice.conf.iter().partition(|(name, _)| name.starts_with("spark.sql."));
    let sets = of_queries.iter().map(|(name, value)| format!("SET {name}={value};")).join("\n");
    let flags = of_application.iter().map(|(name, value)| format!("--conf {name}={value}")).join("\n");
    let all = [("Run before the query", sets), ("Add to spark-submit", flags)];
    let given = all.into_iter().filter(|(_, text)| !text.is_empty());
    given.map(|(caption, text)| Block::Code(Code { caption, language: "text", text }))
}

fn code(advice: &Advice) -> impl Iterator<Item = Block> {
    let (for_python, for_sql) = match (&advice.python, &advice.code) {
        (Some(_), Some(_)) => ("Either in Python, in place of the slow call", "Or the same in SQL"),
        _ => ("In Python, in place of the slow call", "In SQL"),
    };
    let python = advice.python.clone().map(|text| Block::Code(Code { caption: for_python, language: "python", text }));
    python.into_iter().chain(advice.code.clone().map(|text| Block::sql(for_sql, text)))
}
