//! What users stored with a release opens whole in every later one. See `README.md`.

mod check;
mod digests;
mod fixture;
mod protocol;
mod runs;
mod state;
