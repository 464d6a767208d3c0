//! Makes a `SELECT` read the aggregates and windows that a cure has computed, under the names that they had.

use itertools::Itertools;
use unskew_remedy::{Decline, Result};
use unskew_sql::block::{Block, Mention, Naming};
use unskew_sql::plan::Operation;
use unskew_sql::{ColumnId, Span, quote};

use super::Editor;
use crate::cure::Pipeline;

#[derive(Default)]
pub struct Picked {
    /// The spans of the keys and calls that were replaced by their results.
    pub spans: Vec<Span>,
    /// The result columns that are read in place of those spans.
    pub columns: Vec<ColumnId>,
}

impl Editor<'_> {
    pub(super) fn pick_up_results(&mut self, block: &Block, pipeline: &Pipeline) -> Result<Picked> {
        let (plan, text) = (&self.analysis.bound.plan, &self.analysis.statement.text);
        let mut mentions: Vec<&Mention> = Vec::new();
        let computed = block.mentions.iter().filter(|mention| pipeline.columns.contains(&mention.column));
        for mention in computed.sorted_by_key(|mention| (mention.span.start, std::cmp::Reverse(mention.span.end))) {
            if !mentions.last().is_some_and(|outer| outer.span.contains(mention.span)) {
                mentions.push(mention);
            }
        }
        let keys = block.aggregate.map(|node| match &plan[node].operation {
            Operation::Aggregate(aggregate) => aggregate.keys.iter().map(|key| key.column).collect(),
            _ => Vec::new(),
        });
        for Mention { span, column } in &mentions {
            let name = self.naming.flat(*column);
            // After the cure each group has one row, so `first` returns that row's result.
            let is_grouped = keys.as_ref().is_some_and(|keys| !keys.contains(column));
            self.edits.replace(*span, if is_grouped { format!("first({name})") } else { name.to_owned() });
        }

        let unnamed = |span: Span| Decline::Unnamed(span.of(text).split_whitespace().join(" "));
        let is_inside_mention =
            |span: Span| mentions.iter().any(|mention| mention.span.contains(span) && mention.span != span);
        for field in block.fields.iter().filter(|field| !is_inside_mention(field.span)).unique_by(|field| field.span) {
            if mentions.iter().any(|mention| mention.span == field.span) {
                let name = field.name.as_ref().ok_or_else(|| unnamed(field.span))?;
                self.edits.close(field.span.end, format!(" AS {}", quote::name(name)));
            }
        }
        for item in block.items.iter().filter(|item| mentions.iter().any(|mention| item.span.contains(mention.span))) {
            if let Naming::FromText(name) = &item.naming {
                let name = name.as_ref().filter(|name| !name.contains("${")).ok_or_else(|| unnamed(item.span))?;
                self.edits.close(item.span.end, format!(" AS {}", quote::name(name)));
            }
        }
        // Spark names an unaliased window that stays after its definition, even one written outside the select list.
        // Editing that definition would rename the column.
        let is_in_item = |mention: &&Mention| block.items.iter().any(|item| item.span.contains(mention.span));
        if !mentions.iter().all(is_in_item) {
            let stays = block.mentions.iter().filter(|mention| !pipeline.columns.contains(&mention.column));
            let mut items = stays.filter_map(|window| block.items.iter().find(|item| item.span.contains(window.span)));
            if let Some(item) = items.find(|item| matches!(item.naming, Naming::FromText(None))) {
                return Err(unnamed(item.span));
            }
        }
        Ok(Picked {
            spans: mentions.iter().map(|mention| mention.span).collect(),
            columns: mentions.iter().map(|mention| mention.column).collect(),
        })
    }
}
