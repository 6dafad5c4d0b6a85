//! What to draw: lanes, aggregation, the close-up. Shared by the picture and the page.

mod blocks;
pub mod charts;
mod lanes;
pub mod picture;
pub mod timeline;

pub use blocks::{Block, Class};
pub use lanes::Scene;
