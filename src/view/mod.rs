//! What to draw: lanes, aggregation, the close-up. Shared by the picture and the page.

mod blocks;
pub mod charts;
mod close_up;
mod fill;
pub mod heat_map;
mod lanes;
pub mod picture;
mod rank_lanes;
mod scene;
pub mod timeline;

pub use blocks::{Block, Class};
pub use scene::Scene;
