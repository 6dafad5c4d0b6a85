//! Draws how late each rank is in each training step.

use super::pen::{ALARM, Area, BAND, INK, Pen};
use crate::view::heat_map::HeatMap;
use crate::view::plots::{Axis, Scale};
use anyhow::Result;
use plotters::prelude::{DrawingBackend, RGBColor};

/// The least distance between the labels of two rows, in pixels.
const LABELS_APART: i32 = 25;
/// Cells of at least this many pixels are set apart by a sliver of white.
const MIN_SPACED_CELL: i32 = 8;

fn shade(lateness: f64) -> RGBColor {
    let mix = |pale: u8, dark: u8| (f64::from(pale) + lateness * (f64::from(dark) - f64::from(pale))) as u8;
    RGBColor(mix(BAND.0 - 8, ALARM.0), mix(BAND.1 - 8, ALARM.1), mix(BAND.2 - 8, ALARM.2))
}

impl<B: DrawingBackend> Pen<'_, B> {
    pub fn heat_map(&self, map: &HeatMap, area: Area) -> Result<()> {
        let plot = self.begin(&map.heading, area)?;
        let [first, last] = map.steps.map(|step| step as f64);
        self.axes(plot, &Axis(Scale::Number(""), first - 0.5..last + 0.5), None)?;
        let edge = |row: usize| plot.y(1.0 - row as f64 / map.rows.len() as f64);
        for (place, row) in map.rows.iter().enumerate() {
            let x = |column: usize| plot.x(column as f64 / row.cells.len() as f64);
            for (column, lateness) in row.cells.iter().enumerate() {
                let mut cell =
                    Area { left: x(column), right: x(column + 1), top: edge(place), bottom: edge(place + 1) };
                cell.right -= i32::from(cell.width() >= MIN_SPACED_CELL);
                cell.bottom -= 2 * i32::from(cell.bottom - cell.top >= MIN_SPACED_CELL);
                self.fill(cell, shade(*lateness))?;
            }
        }
        let mut order: Vec<usize> = (0..map.rows.len()).collect();
        order.sort_by_key(|place| !map.rows[*place].is_slow);
        let mut labelled: Vec<i32> = Vec::new();
        for place in order {
            let row = &map.rows[place];
            // The label of a thin first row would touch the heading.
            let y = edge(place).midpoint(edge(place + 1)).max(plot.top + LABELS_APART / 2);
            if labelled.iter().all(|other| (other - y).abs() >= LABELS_APART) {
                self.in_gutter(&row.label, plot, y, if row.is_slow { ALARM } else { INK })?;
                labelled.push(y);
            }
        }
        Ok(())
    }
}
