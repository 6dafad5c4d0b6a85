//! Where in the program some time went: from stretches of threads to stacks, and from stacks to places.

mod hits;
mod operators;
mod place;
mod sites;
mod table;
mod tree;

pub use hits::{Hit, hits};
pub use operators::{Launcher, OperatorTables};
pub use place::Spot;
pub use sites::{Site, Sites};
pub use table::{Place, table};
pub use tree::{Branch, tree};
