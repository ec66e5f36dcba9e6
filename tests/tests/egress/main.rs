//! What a sandbox can and cannot reach. Every test of the gate runs in a closed network of its own.

mod cargo;
mod downloads;
mod holds;
mod model;
mod packages;
mod policies;
mod support;
mod trust;
