//! Puts blanks into a finding's code, where the log cannot prove what the code should be.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::Finding;
use crate::trace::doubt::Doubt;

impl Finding {
    /// Puts a blank for each doubt at the start of the finding's code. Call this once, when the code is final.
    pub fn add_blanks(&mut self) {
        let add = |code: &mut Option<String>, doubts: &BTreeSet<Doubt>| {
            let questions = doubts.iter().map(|doubt| doubt.question()).dedup();
            let blanks = questions
                .map(|question| format!("<The log does not show {question}. Then delete this line.>\n"))
                .join("");
            code.iter_mut().for_each(|code| code.insert_str(0, &blanks));
        };
        add(&mut self.operator_query, &self.doubts.of_sql);
        for advice in &mut self.remedies {
            add(&mut advice.code, &self.doubts.of_sql);
            add(&mut advice.python, &self.doubts.of_python);
        }
    }
}
