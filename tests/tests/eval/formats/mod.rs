//! Each benchmark's format: reading its files and its logs, and sealing and grading its tasks.

mod colours;
mod files;
mod harbor;
mod hub;
mod parsers;
mod pro_v2;
mod python_output;
mod rebench_v2_1;
mod rows;

pub use self::rows::only_task;
