//! Drawing primitives over plotters, with text that is measured and made to fit.

use crate::base::words;
use crate::view::Class;
use anyhow::{Result, anyhow};
use plotters::coord::Shift;
use plotters::prelude::{
    Circle, Color, DrawingArea, DrawingBackend, FontDesc, FontFamily, FontStyle, Polygon, RGBColor, Rectangle,
    TextStyle, WHITE,
};
use plotters::style::text_anchor::{HPos, Pos, VPos};

pub const INK: RGBColor = RGBColor(0x1a, 0x1a, 0x1a);
pub const FAINT: RGBColor = RGBColor(0x55, 0x55, 0x55);
pub const GRID: RGBColor = RGBColor(0xdd, 0xdd, 0xdd);
pub const BAND: RGBColor = RGBColor(0xf5, 0xf5, 0xf5);
pub const ALARM: RGBColor = RGBColor(0xc0, 0x3a, 0x00);
const FAMILY: &str = "DejaVu Sans";
/// The width in pixels of the room left of a plot, for lane names and axis values.
pub const GUTTER: i32 = 215;
/// The height of a line of text, in pixels.
pub const LINE: i32 = 34;

pub fn colour(class: Class) -> RGBColor {
    let [red, green, blue] = class.colour();
    RGBColor(red, green, blue)
}

/// Makes the embedded font known, so that no system font is needed.
pub fn register_fonts() -> Result<()> {
    for (style, bytes) in [(FontStyle::Normal, dejavu::sans::regular()), (FontStyle::Bold, dejavu::sans::bold())] {
        plotters::style::register_font(FAMILY, style, bytes).map_err(|_| anyhow!("the embedded font is damaged"))?;
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub struct Font {
    pub size: i32,
    pub bold: bool,
    pub colour: RGBColor,
}

/// The font of ordinary text, which is still legible at the half size that a forum shows.
pub const BODY: Font = Font { size: 26, bold: false, colour: INK };
pub const HEADING: Font = Font { bold: true, ..BODY };
pub const SMALL: Font = Font { size: 24, bold: false, colour: FAINT };

impl Font {
    fn description(self) -> FontDesc<'static> {
        let style = if self.bold { FontStyle::Bold } else { FontStyle::Normal };
        FontDesc::new(FontFamily::Name(FAMILY), self.size.into(), style)
    }

    pub fn style(self) -> TextStyle<'static> {
        self.description().color(&self.colour)
    }

    pub fn width(self, text: &str) -> i32 {
        self.description().box_size(text).map_or(0, |(width, _)| width as i32)
    }

    /// `text`, cut to fit `width`.
    pub fn fit(self, text: &str, width: i32) -> String {
        let lengths: Vec<usize> = (1..=text.chars().count().min(200)).collect();
        // An ellipsis is wider than the last letter that it stands for.
        if lengths.len() == text.chars().count() && self.width(text) <= width {
            return text.to_owned();
        }
        match lengths.partition_point(|length| self.width(&words::cut(text, *length)) <= width) {
            0 | 1 if text.chars().count() > 1 => String::new(),
            length => words::cut(text, length),
        }
    }
}

/// A rectangle in pixels.
#[derive(Clone, Copy, Debug)]
pub struct Area {
    pub left: i32,
    pub top: i32,
    pub right: i32,
    pub bottom: i32,
}

impl Area {
    pub fn width(self) -> i32 {
        self.right - self.left
    }

    pub fn inset(self, by: i32) -> Self {
        Self { left: self.left + by, top: self.top + by, right: self.right - by, bottom: self.bottom - by }
    }

    /// The x coordinate that lies this share of the width from the left.
    pub fn x(self, share: f64) -> i32 {
        self.left + (share.clamp(0.0, 1.0) * f64::from(self.width())).round() as i32
    }

    /// The y coordinate that lies this share of the height above the bottom.
    pub fn y(self, share: f64) -> i32 {
        self.bottom - (share.clamp(0.0, 1.0) * f64::from(self.bottom - self.top)).round() as i32
    }
}

pub struct Pen<'a, B: DrawingBackend>(pub &'a DrawingArea<B, Shift>);

pub fn drawn<T, E: std::fmt::Display>(result: Result<T, E>) -> Result<T> {
    result.map_err(|error| anyhow!("the picture cannot be drawn: {error}"))
}

impl<B: DrawingBackend> Pen<'_, B> {
    pub fn fill(&self, area: Area, colour: RGBColor) -> Result<()> {
        let corners = [(area.left, area.top), (area.right.max(area.left + 1), area.bottom)];
        drawn(self.0.draw(&Rectangle::new(corners, colour.filled())))
    }

    pub fn outline(&self, Area { left, top, right, bottom }: Area, colour: RGBColor) -> Result<()> {
        self.fill(Area { left: left - 3, top: top - 3, right: right + 3, bottom: top }, colour)?;
        self.fill(Area { left: left - 3, top: bottom, right: right + 3, bottom: bottom + 3 }, colour)?;
        self.fill(Area { left: left - 3, top, right: left, bottom }, colour)?;
        self.fill(Area { left: right, top, right: right + 3, bottom }, colour)
    }

    /// Writes a heading, and returns the room under it and to the right of the gutter, less a line for the axis.
    pub fn begin(&self, heading: &str, area: Area) -> Result<Area> {
        self.text(&HEADING.fit(heading, area.width()), (area.left, area.top + LINE / 2), HEADING)?;
        Ok(Area { left: area.left + GUTTER, top: area.top + LINE + 2, bottom: area.bottom - LINE, ..area })
    }

    /// Draws one entry of a legend, and returns the x at which the next may start.
    pub fn key(&self, label: &str, colour: RGBColor, (x, y): (i32, i32)) -> Result<i32> {
        self.fill(Area { left: x, right: x + 22, top: y - 11, bottom: y + 11 }, colour)?;
        self.text(label, (x + 28, y), SMALL)?;
        Ok(x + 28 + SMALL.width(label) + 22)
    }

    /// Draws a vertical arrow between the y coordinates `from` and `to`.
    pub fn arrow(&self, x: i32, from: i32, to: i32) -> Result<()> {
        let neck = to - 14 * (to - from).signum();
        for (colour, margin) in [(WHITE, 2), (INK, 0)] {
            let shaft =
                Area { left: x - 2 - margin, right: x + 2 + margin, top: from.min(neck), bottom: from.max(neck) };
            self.fill(shaft, colour)?;
            let head = [(x, to), (x - 10 - margin, neck), (x + 10 + margin, neck)];
            drawn(self.0.draw(&Polygon::new(head, colour.filled())))?;
        }
        drawn(self.0.draw(&Circle::new((x, from), 5, INK.filled())))
    }

    /// Writes `text` from `x`, with its middle at `y`.
    pub fn text(&self, text: &str, (x, y): (i32, i32), style: Font) -> Result<()> {
        let font = style.style().pos(Pos::new(HPos::Left, VPos::Center));
        if text.is_empty() { Ok(()) } else { drawn(self.0.draw_text(text, &font, (x, y))) }
    }
}
