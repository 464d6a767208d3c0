//! Fresh names for steps and columns, which clash with none of the user's.

use std::collections::HashSet;

#[derive(Debug, Clone, Default)]
pub struct Names(HashSet<String>);

impl Names {
    pub fn avoiding<S: AsRef<str>>(taken: impl IntoIterator<Item = S>) -> Self {
        let mut names = Self::default();
        names.avoid(taken);
        names
    }

    pub fn avoid<S: AsRef<str>>(&mut self, taken: impl IntoIterator<Item = S>) {
        self.0.extend(taken.into_iter().map(|name| name.as_ref().to_lowercase()));
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    /// Reserves `name`, and returns whether it was free. Names are compared without case, as Spark compares them.
    pub fn claim(&mut self, name: &str) -> bool {
        self.0.insert(name.to_lowercase())
    }

    /// Reserves and returns an unused name that resembles `wish` and never needs quotes.
    pub fn fresh(&mut self, wish: &str) -> String {
        let words = wish.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut stem = words.collect::<Vec<_>>().join("_");
        if !crate::quote::is_plain(&stem) {
            stem = format!("c_{stem}");
        }
        let (mut name, mut number) = (stem.clone(), 1);
        while !self.claim(&name) {
            number += 1;
            name = format!("{stem}_{number}");
        }
        name
    }
}
