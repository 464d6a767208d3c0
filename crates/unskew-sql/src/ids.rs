//! The ids of a plan's nodes and columns.

/// The id of a node. A node's inputs have smaller ids than the node, and all the nodes of a join's left input have
/// smaller ids than those of its right input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ColumnId(pub(crate) usize);

impl NodeId {
    pub fn index(self) -> usize {
        self.0
    }
}

impl ColumnId {
    /// Makes an id for a column that is not in a [`crate::Plan`], such as an attribute of Spark's own plan.
    pub fn numbered(index: usize) -> Self {
        Self(index)
    }

    pub fn index(self) -> usize {
        self.0
    }

    /// A name that no other column of the plan has, for an engine to use.
    pub fn unique_name(self) -> String {
        format!("_c{}", self.0)
    }
}
