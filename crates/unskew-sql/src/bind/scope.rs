//! The columns that a `FROM` clause offers, and the names under which it offers them.

use std::collections::HashMap;

use crate::{ColumnId, Dialect, Plan};

#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// The columns that `*` expands to, in order.
    pub visible: Vec<ColumnId>,
    /// The duplicate key columns that a `USING` dropped, which only a qualified name can reach.
    pub hidden: Vec<ColumnId>,
    /// The visible and hidden columns, by folded name.
    by_name: HashMap<String, Vec<ScopeColumn>>,
}

#[derive(Debug, Clone, Copy)]
pub struct ScopeColumn {
    pub column: ColumnId,
    pub is_hidden: bool,
}

impl Scope {
    pub fn of(columns: &[ColumnId], plan: &Plan, dialect: &Dialect) -> Self {
        let mut scope = Self { visible: columns.to_vec(), ..Self::default() };
        for &column in columns.iter().filter(|column| plan[**column].has_exact_name) {
            let entry = ScopeColumn { column, is_hidden: false };
            scope.by_name.entry(dialect.folded(&plan[column].name)).or_default().push(entry);
        }
        scope
    }

    pub fn extend(&mut self, right: Self) {
        self.visible.extend(right.visible);
        self.hidden.extend(right.hidden);
        for (name, entries) in right.by_name {
            self.by_name.entry(name).or_default().extend(entries);
        }
    }

    pub fn named(&self, folded_name: &str) -> impl Iterator<Item = ScopeColumn> {
        self.by_name.get(folded_name).into_iter().flatten().copied()
    }

    pub fn visible_named(&self, folded_name: &str) -> impl Iterator<Item = ColumnId> {
        self.named(folded_name).filter(|entry| !entry.is_hidden).map(|entry| entry.column)
    }

    /// Moves `keys` to the front and hides their `partners` from the other side, as `USING` does.
    pub fn put_keys_first(&mut self, keys: &[ColumnId], partners: &[ColumnId], plan: &Plan, dialect: &Dialect) {
        self.visible.retain(|column| !keys.contains(column) && !partners.contains(column));
        self.visible.splice(0..0, keys.iter().copied());
        self.hidden.splice(0..0, partners.iter().copied());
        for partner in partners {
            let entries = self.by_name.get_mut(&dialect.folded(&plan[*partner].name)).into_iter().flatten();
            entries.filter(|entry| entry.column == *partner).for_each(|entry| entry.is_hidden = true);
        }
    }
}
