//! Changes to a text, by position. Whatever no change covers is copied byte for byte, and so is every comment.

use unskew_sql::expr::append;
use unskew_sql::{Span, Statement};

#[derive(Default)]
pub struct Edits(Vec<Edit>);

struct Edit {
    span: Span,
    text: String,
    /// The rank that orders insertions at the same offset.
    order: isize,
}

/// A recorded call of [`Edits::replace`], [`Edits::open`] or [`Edits::close`].
#[derive(Debug, Clone)]
pub enum Change {
    Replace(Span, String),
    Open(usize, String),
    Close(usize, String),
}

impl Edits {
    pub fn make(&mut self, change: &Change) {
        match change {
            Change::Replace(span, text) => self.replace(*span, text),
            Change::Open(offset, text) => self.open(*offset, text),
            Change::Close(offset, text) => self.close(*offset, text),
        }
    }

    /// Replaces a span with `text`. A change that lies inside another change's span is dropped.
    pub fn replace(&mut self, span: Span, text: impl Into<String>) {
        self.0.push(Edit { span, text: text.into(), order: self.0.len() as isize });
    }

    /// Inserts opening text. Text that a later call opens at the same offset goes before it, and so around it.
    pub fn open(&mut self, offset: usize, text: impl Into<String>) {
        self.0.push(Edit { span: Span::at(offset), text: text.into(), order: -1 - self.0.len() as isize });
    }

    /// Inserts closing text. Text that a later call closes at the same offset goes after it, and so around it.
    pub fn close(&mut self, offset: usize, text: impl Into<String>) {
        self.replace(Span::at(offset), text);
    }

    pub fn apply(self, statement: &Statement) -> String {
        self.apply_to(&statement.text, &statement.comments)
    }

    pub fn apply_to(mut self, original: &str, comments: &[Span]) -> String {
        let is_insertion = |edit: &Edit| edit.span.start == edit.span.end;
        self.0.sort_by_key(|edit| (edit.span.start, !is_insertion(edit), std::cmp::Reverse(edit.span.end), edit.order));
        let (mut text, mut copied) = (String::new(), 0);
        for edit in self.0 {
            if edit.span.start < copied {
                continue;
            }
            append(&mut text, &original[copied..edit.span.start]);
            let first = comments.partition_point(|comment| comment.start < edit.span.start);
            for comment in comments[first..].iter().take_while(|comment| edit.span.contains(**comment)) {
                let comment = comment.of(original);
                text += &format!(" {comment}{}", if comment.starts_with("--") { "\n" } else { " " });
            }
            append(&mut text, &edit.text);
            copied = edit.span.end;
        }
        append(&mut text, &original[copied..]);
        text.trim_end().to_owned()
    }
}

/// A line break, and the indentation of the line that an offset is on.
pub fn new_line(text: &str, offset: usize) -> String {
    let line = &text[text[..offset].rfind('\n').map_or(0, |at| at + 1)..offset];
    format!("\n{}", &line[..line.len() - line.trim_start_matches([' ', '\t']).len()])
}
