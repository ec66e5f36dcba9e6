//! Shows runs in a browser. One page serves for both uses: it asks a server for its data, or finds it
//! inside itself. The script builds every node from text, and never from markup.

mod data;
mod files;
mod page;
mod server;

pub use page::write_page;
pub use server::Server;
