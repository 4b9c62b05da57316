//! A row of a result.

use std::fmt::Debug;
use std::rc::Rc;

use super::{Error, FromValue, ToValue, Value};

/// One row of a result.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub(crate) columns: Rc<[String]>,
    pub(crate) cells: Vec<Value>,
}

/// A column's name, or its position from 0.
pub trait Column: Debug {
    #[doc(hidden)]
    fn position(&self, columns: &[String]) -> Option<usize>;
}

impl Row {
    /// A row for a test to answer a query with.
    pub fn new(cells: &[(&str, &dyn ToValue)]) -> Self {
        Self {
            columns: cells.iter().map(|(name, _)| (*name).to_owned()).collect(),
            cells: cells.iter().map(|(_, cell)| cell.to_value()).collect(),
        }
    }

    /// The names of the columns.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// A cell as a Rust value. Ask for an `Option` where it may be NULL, or for a [`Value`] to take any type.
    pub fn get<T: FromValue>(&self, column: impl Column) -> Result<T, Error> {
        let cell = column.position(&self.columns).and_then(|position| self.cells.get(position));
        let cell =
            cell.ok_or_else(|| Error::Other(format!("there is no column {column:?} among {:?}", self.columns)))?;
        let found = if *cell == Value::Null { "is NULL, which" } else { "holds a value that" };
        T::from_value(cell).ok_or_else(|| {
            Error::Other(format!("the column {column:?} {found} does not fit {}", std::any::type_name::<T>()))
        })
    }
}

impl Column for usize {
    fn position(&self, _: &[String]) -> Option<usize> {
        Some(*self)
    }
}

impl Column for &str {
    fn position(&self, columns: &[String]) -> Option<usize> {
        columns.iter().position(|name| name == self)
    }
}
