//! Adds a caller's `PARTITION BY` and `ORDER BY` to the window functions in the text of an expression.

use crate::ast::{Expr, ExprKind, OverClause};
use crate::functions;
use crate::{Dialect, Result};

/// The window clauses that several expressions share. Each clause is SQL with its keywords, or is empty.
pub struct SharedWindow {
    pub partition_by: String,
    pub order_by: String,
}

pub struct WindowedExpression {
    pub text: String,
    /// The first part of each name that the expression reads.
    pub names: Vec<String>,
}

impl SharedWindow {
    /// Adds the shared clauses to `text`, so `id - lag(id)` becomes `id - lag(id) OVER (PARTITION BY .. ORDER BY ..)`.
    /// A call keeps any frame or order that its own `OVER` gives.
    pub fn complete(&self, text: &str, dialect: &Dialect) -> Result<WindowedExpression> {
        let root = super::expression(text, dialect)?;
        let (mut pending, mut names, mut insertions) = (vec![&root], Vec::new(), Vec::new());
        while let Some(part) = pending.pop() {
            pending.extend(&part.operands);
            match &part.kind {
                ExprKind::Name(parts) => names.push(parts[0].name.clone()),
                _ => insertions.extend(self.insertion(part)),
            }
        }
        // If the whole expression is a call of an unknown function, it may be a user's aggregate, so it gets the
        // window.
        if let (ExprKind::Call(call), []) = (&root.kind, &insertions[..])
            && call.over.is_none()
            && call.op.function().is_none()
        {
            insertions.push((call.span.end, self.over()));
        }
        insertions.sort();
        let mut text = text.to_owned();
        insertions.into_iter().rev().for_each(|(offset, clauses)| text.insert_str(offset, &clauses));
        Ok(WindowedExpression { text, names })
    }

    fn over(&self) -> String {
        format!(" OVER ({} {})", self.partition_by, self.order_by)
    }

    fn insertion(&self, part: &Expr) -> Option<(usize, String)> {
        let ExprKind::Call(call) = &part.kind else { return None };
        match &call.over {
            None if call.op.is(functions::Kind::Window) || call.op.is(functions::Kind::Aggregate) => {
                Some((call.span.end, self.over()))
            }
            Some(OverClause::Spec(spec)) if spec.partition_by.is_empty() => {
                let order = if spec.order_by.is_empty() { &*self.order_by } else { "" };
                Some((spec.start, format!("{} {order} ", self.partition_by)))
            }
            _ => None,
        }
    }
}
