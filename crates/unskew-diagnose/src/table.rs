//! Finds the tables that a plan reads and writes, under the names that the user knows them by.

use itertools::Itertools;
use unskew_model::node::{NodeKind, Source};

use crate::index::ApplicationIndex;
use crate::plan::PlanNode;
use crate::plan_text::{enclosed, list, split};

impl<'a> PlanNode<'a> {
    /// The parts of a scanned table's name in its catalog.
    pub fn catalog_name(&self) -> Option<Vec<String>> {
        let name = match self.node().name.split(' ').collect_vec()[..] {
            [_, "ExistingRDD", ..] => return None,
            ["BatchScan", name] | [_, _, name] => name,
            // Before Spark 3.4 the table's name follows the columns in the node's text.
            ["BatchScan"] => self.node().text.split_once("] ")?.1.split(' ').next()?,
            _ => return None,
        };
        let is_name = self.kind.is_scan() && name.contains('.') && !name.contains(['/', ':', '(', '[', '@', '$']);
        is_name.then(|| name.split('.').map(|part| part.trim_matches('`').to_owned()).collect())
    }

    /// A field of a scan's metadata, such as `Location`. For a V2 source only the node's text has the field, cut to 100
    /// characters.
    pub fn scan_field(&self, name: &str) -> Option<&'a str> {
        let in_text = || {
            let rest = self.node().text.split_once(&format!(" {name}: "))?.1;
            Some(split(split(rest, ", ")[0], " RuntimeFilters: ")[0])
        };
        self.node().metadata.get(name).map(String::as_str).or_else(in_text)
    }

    /// The first path of a scan, without the folders of its partitions.
    pub fn table_folder(&self) -> Option<String> {
        let in_name = || {
            self.node()
                .name
                .split(' ')
                .nth(2)
                .filter(|path| path.contains('/'))
                .and_then(|paths| paths.split(',').next())
        };
        let path = list(self.scan_field("Location")?).first().copied().or_else(in_name)?;
        // A stream's scan lists the files of its batch, so the table is their folder.
        let folder = path.rsplit_once('/').filter(|(_, file)| file.starts_with("part-")).map(|(folder, _)| folder);
        Some(without_partitions(&without_credentials(folder.unwrap_or(path))).to_owned())
    }

    /// A scanned table's whole name, or else its folder.
    pub fn table_name(&self) -> Option<String> {
        let of_database = || {
            let source = enclosed(&self.name, '(').filter(|_| self.kind == NodeKind::Scan(Source::Database))?;
            // A JDBC source may be a query with values in it, which must not reach a report.
            Some(if source.contains([' ', '(']) { "a JDBC query".into() } else { source.replace(['"', '`'], "") })
        };
        let named = || Some(self.catalog_name()?.iter().skip_while(|part| *part == "spark_catalog").join("."));
        named().or_else(of_database).or_else(|| self.table_folder())
    }

    /// The whole names of the tables that are read at or below this node, from left to right.
    pub fn table_names(self) -> Vec<String> {
        let scans = self.subtree().filter(|node| node.kind.is_scan()).sorted_by_key(|scan| scan.id);
        scans.filter_map(|scan| scan.table_name()).unique().collect()
    }

    /// The short names of the tables that are read at or below this node: the last part of each table's name or path.
    pub fn tables(self) -> Vec<String> {
        short_names(&self.table_names())
    }

    /// The filters at the end of a scan's text. A Hive scan ends in its partition filters, and a V2 scan in its
    /// run-time filters.
    pub fn trailing_filters(&self) -> Vec<&'a str> {
        let text = &self.node().text;
        // The text before the filters may be cut short anywhere, which leaves its brackets open.
        match text.split_once(", HiveTableRelation") {
            Some((_, relation)) => relation.rfind("], [").map_or(Vec::new(), |at| list(&relation[at..])),
            None => text.rsplit_once(" RuntimeFilters: ").map_or(Vec::new(), |(_, filters)| list(filters)),
        }
    }

    /// The filters that an Iceberg scan applies itself, as Iceberg prints them.
    pub fn pushed_filters(&self) -> Vec<&'a str> {
        let text = &self.node().text;
        let rest = match text.split_once("IcebergScan(") {
            Some((_, scan)) => scan.split_once(", filters="),
            None => text.split_once("[filters="),
        };
        let Some((_, rest)) = rest else { return Vec::new() };
        let filters =
            [", runtimeFilters=", ", groupedBy=", "]"].iter().fold(rest, |remaining, end| split(remaining, end)[0]);
        split(filters, ", ").into_iter().filter(|filter| !filter.is_empty()).collect()
    }

    /// The branch of an Iceberg table that a scan reads, unless that is the main one.
    pub fn branch(&self) -> Option<&'a str> {
        let head = self.node().text.split("filters=").next()?;
        let (_, rest) = head.split_once("(branch=").or_else(|| head.split_once(", branch="))?;
        rest.split([')', ',']).next().filter(|name| !["null", "main"].contains(name))
    }

    /// How many buckets a scan reads its table in, with a task for each.
    pub fn buckets(&self) -> Option<usize> {
        let selected = self.scan_field("SelectedBucketsCount")?;
        selected.split_once(" out of ")?.1.split(' ').next()?.parse().ok()
    }

    /// The table or the folder that a command writes. `described` returns the description of the command's plan.
    pub fn written_table(&self, described: &dyn Fn() -> String) -> Option<String> {
        let is_any = |words: &[&str]| words.iter().any(|word| self.name.contains(word));
        let commands = ["Insert", "AsSelect", "MergeInto", "Save", "Append", "Overwrite", "ReplaceData", "WriteDelta"];
        if !is_any(&commands) || self.text.contains("NoopWrite") {
            return None;
        }
        // Some commands have their arguments only in the plan's description.
        let arguments = match self.node().text.split_once(", ") {
            Some(_) => self.text.clone(),
            None => described().lines().find(|line| line.starts_with("Arguments: "))?.to_owned(),
        };
        let arguments = split(&arguments, ", ");
        let last_word = |argument: &str| argument.rsplit(' ').next().unwrap_or_default().to_owned();
        let is_name = |(at, word): &(usize, String)| word.starts_with('`') && (*at == 0 || word.contains("`.`"));
        let quoted =
            arguments.iter().map(|argument| last_word(argument)).enumerate().find(is_name).map(|(_, word)| word);
        let of_connector = || Some(self.text.split_once("(table=")?.1.split([',', ')']).next()?.to_owned());
        let after_catalog = || arguments.get(1).filter(|_| is_any(&["TableAsSelect"])).map(|name| last_word(name));
        let folder = || {
            arguments.iter().map(|argument| last_word(argument)).find(|word| word.contains(":/") && !word.contains('['))
        };
        let name = quoted.or_else(of_connector).or_else(after_catalog).map(|name| name.replace('`', ""));
        let name = name.map(|name| name.trim_start_matches("spark_catalog.").to_owned());
        name.or_else(|| folder().map(|path| without_credentials(&path)))
    }
}

fn short_names(names: &[String]) -> Vec<String> {
    let last = |name: &String| {
        let separator = if is_path(name) { '/' } else { '.' };
        name.rsplit(separator).find(|step| !step.is_empty()).map(String::from)
    };
    names.iter().filter_map(last).unique().collect()
}

/// Whether a table is named by a path, rather than by a name in a catalog.
pub fn is_path(table: &str) -> bool {
    table.contains('/')
}

impl ApplicationIndex<'_> {
    /// Gives each table that is read by its path a numbered name, which a masked report uses in place of any part of
    /// that path.
    pub fn mask_paths(&mut self) {
        let plans = self.application.executions.values().flat_map(|execution| &execution.plans);
        let nodes = plans.flat_map(|plan| (0..plan.nodes.len()).map(move |id| PlanNode { plan, id }));
        let paths = nodes.filter(|node| node.kind.is_scan()).filter_map(|scan| scan.table_name());
        let numbered = paths.filter(|name| is_path(name)).unique().zip(1..);
        self.masked_paths = numbered.map(|(path, number)| (path, format!("table_{number}"))).collect();
    }

    /// As [`PlanNode::table_names`], but with the numbered names of masked paths.
    pub fn table_names(&self, node: PlanNode) -> Vec<String> {
        node.table_names().into_iter().map(|name| self.masked_paths.get(&name).cloned().unwrap_or(name)).collect()
    }

    /// As [`PlanNode::tables`], but with the numbered names of masked paths.
    pub fn short_table_names(&self, node: PlanNode) -> Vec<String> {
        short_names(&self.table_names(node))
    }
}

/// Returns a path without its trailing partition folders, such as `day=1`.
pub fn without_partitions(mut path: &str) -> &str {
    while let Some((parent, _)) = path.trim_end_matches('/').rsplit_once('/').filter(|(_, step)| step.contains('=')) {
        path = parent;
    }
    path
}

/// Returns a path without its password or its query string, which may hold a signature. Neither may reach a report.
pub fn without_credentials(path: &str) -> String {
    let path = path.split('?').next().unwrap_or(path);
    match path.split_once("://") {
        Some((scheme, rest))
            if let Some((user, host)) = rest.split_once('@')
                && user.contains(':') =>
        {
            format!("{scheme}://{host}")
        }
        _ => path.to_owned(),
    }
}
