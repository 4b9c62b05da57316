//! The cells of a result in text form, all in one buffer.

use std::ops::Range;

use bytes::Bytes;

#[derive(Default)]
pub struct Rows {
    text: Vec<u8>,
    /// `None` is NULL.
    cells: Vec<Option<Range<usize>>>,
    /// For each row, where its cells end.
    ends: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    text: &'a [u8],
    cells: &'a [Option<Range<usize>>],
}

impl Rows {
    pub fn push_cell(&mut self, cell: Option<&[u8]>) {
        let start = self.text.len();
        self.text.extend_from_slice(cell.unwrap_or_default());
        self.cells.push(cell.map(|_| start..self.text.len()));
    }

    pub fn end_row(&mut self) {
        self.ends.push(self.cells.len());
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn get(&self, row: usize) -> Option<Row<'_>> {
        (row < self.len()).then(|| self.row(row))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        (0..self.len()).map(|row| self.row(row))
    }

    /// The cells share one copy of the text.
    pub fn to_cells<T>(&self, cell: impl Fn(Option<Bytes>) -> T) -> Vec<Vec<T>> {
        let text = Bytes::copy_from_slice(&self.text);
        let cell = |place: &Option<Range<usize>>| cell(place.clone().map(|place| text.slice(place)));
        self.iter().map(|row| row.cells.iter().map(cell).collect()).collect()
    }

    fn row(&self, row: usize) -> Row<'_> {
        let start = row.checked_sub(1).map_or(0, |before| self.ends[before]);
        Row { text: &self.text, cells: &self.cells[start..self.ends[row]] }
    }
}

impl<'a> Row<'a> {
    /// A cell that is there, and is not NULL.
    pub fn get(self, column: usize) -> Option<&'a [u8]> {
        Some(&self.text[self.cells.get(column)?.clone()?])
    }

    pub fn cells(self) -> impl ExactSizeIterator<Item = Option<&'a [u8]>> {
        self.cells.iter().map(move |place| Some(&self.text[place.clone()?]))
    }
}
