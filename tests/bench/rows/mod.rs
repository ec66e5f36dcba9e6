//! What is measured.

mod branching;
mod images;
mod large;
mod network;
mod python;
mod sandboxes;
mod sealing;
mod trials;

use anyhow::Result;

use crate::Bench;

pub struct Row {
    pub name: &'static str,
    /// Whether it runs when no row is named.
    pub is_quick: bool,
    pub rounds: usize,
    pub run: fn(&Bench, usize) -> Result<()>,
}

pub fn all() -> impl Iterator<Item = &'static Row> {
    [
        sandboxes::ROWS,
        network::ROWS,
        images::ROWS,
        sealing::ROWS,
        trials::ROWS,
        branching::ROWS,
        python::ROWS,
        large::ROWS,
    ]
    .into_iter()
    .flatten()
}
