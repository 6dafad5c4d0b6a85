//! Draws each kind of panel into the room that it is given.

use super::pen::{ALARM, Area, BAND, BODY, FAINT, GRID, HEADING, INK, Pen, SMALL, Type};
use crate::trace::{Instant, Span, ratio, words};
use crate::view::charts::{Bars, Plot, Scale};
use crate::view::picture::{Lanes, Overview, Pointer};
use crate::view::{Block, Class};
use anyhow::Result;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::{DrawingBackend, RGBColor, Ranged, WHITE};

/// The room for lane names and axis values.
const GUTTER: i32 = 215;
pub const LINE: i32 = 34;
const SERIES: [Class; 4] = [Class::Kernel, Class::Heavy, Class::Host, Class::Dla];

pub fn colour(class: Class) -> RGBColor {
    let [red, green, blue] = class.colour();
    RGBColor(red, green, blue)
}

/// A tick's label, exact to `step`, with no more digits than it needs.
fn tick(scale: Scale, value: f64, step: f64) -> String {
    let text = match scale {
        Scale::Seconds if value.abs() >= 1.0 && step < value.abs() / 100.0 => format!("{value:.6} s"),
        Scale::Seconds if step < value.abs() / 100.0 => format!("{:.6} ms", value * 1e3),
        _ => scale.words(value),
    };
    match text.split_once(' ') {
        Some((number, unit)) if number.contains('.') => {
            format!("{} {unit}", number.trim_end_matches('0').trim_end_matches('.'))
        }
        _ => text,
    }
}

impl<B: DrawingBackend> Pen<'_, B> {
    /// Writes a heading, and returns the room under it and to the right of the gutter, less a line for the axis.
    fn begin(&self, heading: &str, area: Area) -> Result<Area> {
        self.text(&HEADING.fit(heading, area.width()), (area.left, area.top + LINE / 2), HEADING)?;
        Ok(Area { left: area.left + GUTTER, top: area.top + LINE + 2, bottom: area.bottom - LINE, ..area })
    }

    fn axis(&self, area: Area, scale: Scale, from: f64, to: f64) -> Result<()> {
        self.fill(Area { top: area.bottom, bottom: area.bottom + 2, ..area }, FAINT)?;
        let mut free_from = i32::MIN;
        let is_usable = to > from && (to - from).is_finite();
        for value in if is_usable { RangedCoordf64::from(from..to).key_points(8) } else { Vec::new() } {
            let (x, label) = (area.x((value - from) / (to - from)), tick(scale, value, (to - from) / 10.0));
            let left = (x - SMALL.width(&label) / 2).min(area.right - SMALL.width(&label));
            if left >= free_from && (scale == Scale::Seconds || value.fract() == 0.0) {
                self.fill(Area { left: x - 1, right: x + 1, top: area.bottom, bottom: area.bottom + 7 }, FAINT)?;
                self.text(&label, (left, area.bottom + 21), SMALL)?;
                free_from = left + SMALL.width(&label) + 16;
            }
        }
        Ok(())
    }

    fn in_gutter(&self, text: &str, area: Area, y: i32) -> Result<()> {
        let style = Type { colour: INK, ..SMALL };
        let text = style.fit(text, GUTTER - 10);
        self.text(&text, (area.left - 10 - style.width(&text), y), style)
    }

    pub fn overview(&self, panel: &Overview, area: Area) -> Result<()> {
        let plot = self.begin(&panel.heading, area)?;
        let x = |time: Instant| plot.x(ratio(time - panel.axis.start, panel.axis.len()));
        let stretch = |span: Span| Area { left: x(span.start), right: x(span.end), ..plot };
        self.fill(stretch(panel.run), BAND)?;
        self.fill(stretch(panel.start_up), GRID)?;
        if stretch(panel.start_up).width() > SMALL.width("start-up") + 16 {
            self.text("start-up", (plot.left + 8, plot.top + 16), SMALL)?;
        }
        let whole = stretch(panel.run);
        for (share, slice) in panel.busy.iter().zip(0..).filter(|(share, _)| **share > 0.0) {
            let edge = |slice: i32| whole.x(f64::from(slice) / panel.busy.len() as f64);
            self.fill(
                Area { left: edge(slice), right: edge(slice + 1), top: plot.y(*share).min(plot.bottom - 2), ..plot },
                colour(Class::Kernel),
            )?;
        }
        panel.close_up.into_iter().try_for_each(|window| self.outline(stretch(window), ALARM))?;
        self.in_gutter("0 to 100%", plot, plot.y(0.5))?;
        self.axis(plot, Scale::Seconds, panel.axis.start.seconds(), panel.axis.end.seconds())
    }

    pub fn lanes(&self, panel: &Lanes, area: Area) -> Result<()> {
        let mut plot = self.begin(&panel.heading, area)?;
        let captions = plot.top + LINE / 2 - 4;
        plot.top += if panel.has_captions() { LINE } else { 0 };
        let height = (plot.bottom - plot.top) / panel.lanes.len().max(1) as i32;
        let x = |time: Instant| plot.x(ratio(time - panel.window.start, panel.window.len()));
        let cell = |lane: usize, span: Span| Area {
            left: x(span.start),
            right: x(span.end),
            top: plot.top + height * lane as i32 + 3,
            bottom: plot.top + height * (lane as i32 + 1) - 3,
        };
        for (lane, (label, blocks)) in panel.lanes.iter().enumerate() {
            let whole = cell(lane, panel.window);
            self.fill(whole, BAND)?;
            self.in_gutter(label, plot, whole.y(0.5))?;
            blocks.iter().try_for_each(|(block, _)| self.block(block, cell(lane, block.span)))?;
            for (block, name) in blocks.iter().filter(|(_, name)| !name.is_empty() && height >= 30) {
                let is_covered = || {
                    blocks.iter().any(|(other, name)| {
                        !name.is_empty() && other.fill < block.fill && other.span.overlap(block.span).is_positive()
                    })
                };
                if block.class != Class::Range || !is_covered() {
                    let mut room = cell(lane, block.span);
                    // A name keeps to the wider side of the line that crosses its block.
                    match panel
                        .done
                        .as_ref()
                        .map(|(time, _)| x(*time))
                        .filter(|at| (room.left..room.right).contains(at))
                    {
                        Some(at) if at < room.x(0.5) => room.left = at + 2,
                        Some(at) => room.right = at,
                        None => {}
                    }
                    self.name(block, name, room)?;
                }
            }
        }
        let marked = |pointer: &Pointer| cell(pointer.lane, pointer.span);
        let mut labels = Vec::new();
        for (pointer, colour) in [(&panel.blocker, INK), (&panel.stall, ALARM)] {
            if let Some(pointer) = pointer {
                self.outline(marked(pointer), colour)?;
                labels.push((
                    marked(pointer).x(0.5),
                    format!("{}: {}", panel.lanes[pointer.lane].0, pointer.label),
                    colour,
                ));
            }
        }
        if let (Some(from), Some(to)) = (panel.blocker.as_ref().map(marked), panel.stall.as_ref().map(marked)) {
            let at = (from.right.min(to.right) - 14)
                .max(from.left.max(to.left).midpoint(from.right.min(to.right)))
                .clamp(from.left, from.right.max(from.left));
            if from.top != to.top {
                self.arrow(at, from.y(0.5), if to.top > from.top { to.top + 4 } else { to.bottom - 4 })?;
            }
        }
        if let Some((time, label)) = &panel.done {
            self.fill(Area { left: x(*time) - 2, right: x(*time) + 2, top: plot.top - 6, ..plot }, INK)?;
            labels.push((x(*time), label.clone(), INK));
        }
        self.captions(labels, Area { top: captions, ..area })?;
        self.axis(plot, Scale::Seconds, 0.0, panel.window.len().seconds())
    }

    fn block(&self, block: &Block, cell: Area) -> Result<()> {
        // A sliver of white keeps back-to-back events apart.
        let right = cell.right - i32::from(block.count == 1 && cell.width() > 5 && block.class != Class::Load);
        let top = cell.y(f64::from(block.fill)).min(cell.bottom - 4);
        if block.class == Class::Range && block.fill < 1.0 && block.count == 1 {
            self.fill(Area { top: top - 2, bottom: top, ..cell }, WHITE)?;
        }
        let least = if block.class == Class::Stall { 3 } else { 2 };
        self.fill(Area { top, right: right.max(cell.left + least), ..cell }, colour(block.class))
    }

    fn name(&self, block: &Block, name: &str, cell: Area) -> Result<()> {
        let is_dark = matches!(block.class, Class::Kernel | Class::Launch | Class::Stall);
        let style = Type { size: 22, bold: false, colour: if is_dark { WHITE } else { INK } };
        let text = style.fit(name, cell.width() - 30);
        if text != name && text.chars().count() < 9 {
            return Ok(());
        }
        if block.class == Class::Range {
            // Hides the edges of nested ranges, which would strike the name through.
            self.fill(
                Area { left: cell.left + 4, right: cell.left + 12 + style.width(&text), ..cell },
                colour(block.class),
            )?;
        }
        self.text(&text, (cell.left + 8, cell.y(0.5)), style)
    }

    /// Sets one or two labels on a line, each as near to its place as the other allows.
    fn captions(&self, labels: Vec<(i32, String, RGBColor)>, line: Area) -> Result<()> {
        const APART: i32 = 36;
        let plain = Type { size: 24, ..BODY };
        let is_crowded = labels.iter().map(|(_, text, _)| plain.width(text) + APART).sum::<i32>() > line.width();
        let room = if is_crowded { line.width() / labels.len() as i32 - APART / 2 } else { line.width() };
        let texts: Vec<String> = labels.iter().map(|(_, text, _)| plain.fit(text, room)).collect();
        let total = texts.iter().map(|text| plain.width(text) + APART).sum::<i32>() - APART;
        let mut x = (labels.last().map_or(0, |label| label.0) - total / 2)
            .min(line.right - total)
            .max(if total < line.width() - GUTTER { line.left + GUTTER } else { line.left });
        for (text, (_, _, colour)) in texts.iter().zip(labels) {
            self.text(text, (x, line.top), Type { colour, ..plain })?;
            x += plain.width(text) + APART;
        }
        Ok(())
    }

    pub fn plot(&self, panel: &Plot, area: Area) -> Result<()> {
        let plot = self.begin(&panel.heading, area)?;
        let (from, to, top) = panel.bounds();
        let x = |value: f64| plot.x((value - from) / (to - from));
        self.fill(plot, BAND)?;
        let mut key = area.left + HEADING.width(&panel.heading) + 30;
        for (series, class) in panel.series.iter().zip(SERIES).filter(|(series, _)| !series.label.is_empty()) {
            key = self.key(&series.label, colour(class), (key, area.top + LINE / 2))?;
        }
        if let Some((start, end, label)) = &panel.marked {
            self.outline(Area { left: x(*start), right: x(*end), ..plot }, ALARM)?;
            let label = SMALL.fit(label, area.right - key);
            self.text(
                &label,
                (area.right - SMALL.width(&label), area.top + LINE / 2),
                Type { colour: ALARM, ..SMALL },
            )?;
        }
        for (series, class) in panel.series.iter().zip(SERIES).rev() {
            for known in series.points.split(|(_, value)| value.is_none()) {
                let points: Vec<(i32, i32)> =
                    known.iter().map(|(at, value)| (x(*at), plot.y(0.96 * value.unwrap_or(0.0) / top))).collect();
                points
                    .iter()
                    .filter(|_| series.points.len() <= 60)
                    .try_for_each(|point| self.dot(*point, colour(class)))?;
                self.line(points, colour(class), if series.points.len() <= 200 { 3 } else { 2 })?;
            }
        }
        self.in_gutter(&tick(panel.y, top, top), plot, plot.top + 14)?;
        self.in_gutter("0", plot, plot.bottom - 10)?;
        self.axis(plot, panel.x, from, to)
    }

    /// One entry of a legend. Returns where the next may start.
    pub fn key(&self, label: &str, colour: RGBColor, (x, y): (i32, i32)) -> Result<i32> {
        self.fill(Area { left: x, right: x + 22, top: y - 11, bottom: y + 11 }, colour)?;
        self.text(label, (x + 28, y), SMALL)?;
        Ok(x + 28 + SMALL.width(label) + 22)
    }

    pub fn bars(&self, panel: &Bars, area: Area) -> Result<()> {
        let plot = Area {
            left: area.left + area.width() * 9 / 20,
            right: area.right - 130,
            ..self.begin(&panel.heading, area)?
        };
        let height = ((area.bottom - plot.top) / panel.rows.len().max(1) as i32).min(48);
        let longest = panel.rows.iter().map(|(_, time)| time.abs()).fold(f64::MIN_POSITIVE, f64::max);
        for ((label, time), row) in panel.rows.iter().zip(0..) {
            let bar = Area {
                right: plot.x(time.abs() / longest),
                top: plot.top + height * row + 4,
                bottom: plot.top + height * (row + 1) - 4,
                ..plot
            };
            let style = Type { colour: INK, ..SMALL };
            self.text(&style.fit(label, plot.left - area.left - 12), (area.left, bar.y(0.5)), style)?;
            self.fill(bar, colour(if *time < 0.0 { Class::Host } else { Class::Kernel }))?;
            self.text(&words::time_s(*time), (bar.right + 10, bar.y(0.5)), style)?;
        }
        Ok(())
    }
}

impl Lanes {
    pub fn has_captions(&self) -> bool {
        self.stall.is_some() || self.done.is_some()
    }
}
