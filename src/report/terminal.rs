//! The diagnosis on a terminal: one screen, wrapped to its width, in colour only where that is wanted.

use crate::base::words::printable;
use crate::causes::{Code, Confidence};
use crate::diagnosis::json::{FindingJson, Report};
use crate::diagnosis::{Note, NoteKind, Verdict};
use anstyle::{AnsiColor, Style};
use std::io::IsTerminal;
use std::os::fd::AsFd;

pub struct Screen {
    pub(super) width: usize,
    height: usize,
    colour: bool,
}

/// How much a paragraph matters. When the screen is full, the paragraphs of the last variant are left out first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    /// A paragraph that is never left out.
    Essential,
    High,
    Medium,
    /// The fix of a finding that does not lead.
    OtherFix,
    /// The first sentence of evidence of a finding that does not lead.
    OtherFirst,
    Low,
    Spacing,
    /// The second sentence of evidence or advice of a finding that does not lead.
    OtherSecond,
    /// The later sentences of a finding that does not lead.
    OtherRest,
    Aside,
}

/// The priorities of the first, second and later sentences of the leading finding's evidence, and of its advice.
const OF_LEAD: [Priority; 3] = [Priority::Essential, Priority::High, Priority::Low];
/// The priorities of the first, second and later sentences of any other finding.
const OF_OTHERS: [Priority; 3] = [Priority::OtherFirst, Priority::OtherSecond, Priority::OtherRest];
/// The lines left for the blank line above the footer, and for the shell's prompt.
const LINES_KEPT_FREE: usize = 2;
/// The fewest spaces between a title and the price beside it.
const MIN_GAP: usize = 2;

pub(super) struct Paragraph {
    pub(super) priority: Priority,
    pub(super) lines: Vec<String>,
}

impl Paragraph {
    pub(super) fn blank(priority: Priority) -> Self {
        Self { priority, lines: vec![String::new()] }
    }
}

impl Screen {
    pub fn of_stdout() -> Self {
        Self::of(std::io::stdout())
    }

    pub fn of_stderr() -> Self {
        Self::of(std::io::stderr())
    }

    fn of(stream: impl IsTerminal + AsFd) -> Self {
        let is_terminal = stream.is_terminal();
        let size = terminal_size::terminal_size_of(stream);
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let figure = |name, measured: Option<u16>, otherwise| {
            variable(name).and_then(|value| value.parse().ok()).or(measured.map(usize::from)).unwrap_or(otherwise)
        };
        Self {
            width: figure("COLUMNS", size.map(|size| size.0.0), 80).clamp(30, 120),
            height: figure("LINES", size.map(|size| size.1.0), 40).clamp(20, 50),
            colour: is_terminal && variable("NO_COLOR").is_none() && variable("TERM").is_none_or(|term| term != "dumb"),
        }
    }

    pub fn wrap(&self, text: &str, first: &str, rest: &str) -> Vec<String> {
        let options = textwrap::Options::new(self.width).initial_indent(first).subsequent_indent(rest);
        let options = options.word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::wrap(&printable(text), options).into_iter().map(String::from).collect()
    }

    /// A list of codes, each with its description in a second column.
    pub fn listing(&self, rows: &[(&str, &str)]) -> String {
        let width = rows.iter().map(|(code, _)| code.len() + 2).max().unwrap_or(0);
        let lines = |(code, about): &(&str, &str)| self.wrap(about, &format!("{code:width$}"), &" ".repeat(width));
        rows.iter().flat_map(lines).collect::<Vec<_>>().join("\n")
    }

    /// A command that still runs when its lines are pasted.
    fn command(&self, command: &str) -> Vec<String> {
        let lines = Self { width: self.width - 2, ..*self }.wrap(command, "  ", "    ");
        lines.join(" \\\n").lines().map(String::from).collect()
    }

    fn styled(&self, text: &str, style: Style) -> String {
        if self.colour { format!("{style}{text}{style:#}") } else { text.to_owned() }
    }

    pub fn bold(&self, text: &str) -> String {
        self.styled(text, Style::new().bold())
    }

    pub(super) fn paragraph(&self, priority: Priority, text: &str, indent: &str, style: Style) -> Paragraph {
        let lines = self.wrap(text, indent, if indent.is_empty() { "" } else { "  " });
        Paragraph { priority, lines: lines.iter().map(|line| self.styled(line, style)).collect() }
    }

    /// Leaves out the least important paragraphs until the rest fit above `footer` and the prompt.
    pub(super) fn fill(&self, mut paragraphs: Vec<Paragraph>, footer: &str) -> String {
        let footer: Vec<String> = footer.split('\n').flat_map(|part| self.wrap(part, "", "")).collect();
        let room = self.height.saturating_sub(footer.len() + LINES_KEPT_FREE);
        while paragraphs.iter().map(|paragraph| paragraph.lines.len()).sum::<usize>() > room
            && let Some(least) = (0..paragraphs.len()).max_by_key(|at| paragraphs[*at].priority)
            && paragraphs[least].priority != Priority::Essential
        {
            paragraphs.remove(least);
        }
        let mut lines: Vec<String> = paragraphs.into_iter().flat_map(|paragraph| paragraph.lines).collect();
        lines.push(String::new());
        lines.extend(footer);
        lines.dedup_by(|a, b| a.is_empty() && b.is_empty());
        lines.join("\n").trim_end().to_owned() + "\n"
    }

    /// One screen of a report. The headline's finding gets the most room.
    pub fn diagnosis(&self, report: &Report, footer: &str) -> String {
        let (word, colour) = match report.verdict {
            Verdict::Stalled => ("stalled", AnsiColor::Red),
            Verdict::GpuBound => ("gpu-bound", AnsiColor::Green),
            Verdict::Inconclusive => ("inconclusive", AnsiColor::Yellow),
        };
        let headline = format!("{word}: {}", report.headline);
        let mut paragraphs = vec![self.paragraph(Priority::Essential, &headline, "", colour.on_default().bold())];
        let can_give_way = report.lead.is_some() && report.unprofiled.is_none();
        let priority = if can_give_way { Priority::Low } else { Priority::High };
        for line in &report.summary {
            paragraphs.push(self.paragraph(priority, line, "", Style::new()));
        }
        for (place, finding) in report.in_order() {
            paragraphs.extend(self.finding(report, finding, Some(place) == report.lead_place()));
        }
        paragraphs.push(Paragraph::blank(Priority::Spacing));
        paragraphs.extend(report.notes.iter().map(|note| self.note(note)));
        if let Some(command) = &report.record_next {
            let mut lines = vec!["For a fuller answer, record this:".to_owned()];
            lines.extend(self.command(command));
            paragraphs.push(Paragraph { priority: Priority::Essential, lines });
        }
        self.fill(paragraphs, footer)
    }

    fn finding(&self, report: &Report, finding: &FindingJson, is_lead: bool) -> Vec<Paragraph> {
        let space = if is_lead { Priority::Essential } else { Priority::Spacing };
        let title = if is_lead { Priority::Essential } else { Priority::Medium };
        let sentences = if is_lead { OF_LEAD } else { OF_OTHERS };
        let mut paragraphs = vec![Paragraph::blank(space)];
        paragraphs.push(Paragraph { priority: title, lines: self.title(report, finding) });
        let is_minor = !is_lead && report.is_minor(finding);
        if let Some(places) = report.whereabouts(finding) {
            let priority = if is_minor { Priority::Low } else { title };
            paragraphs.push(self.paragraph(priority, &places, "  Where: ", Style::new()));
        }
        if is_minor {
            return paragraphs;
        }
        let priority = |place: usize| sentences[place.min(sentences.len() - 1)];
        for (place, line) in finding.evidence.iter().enumerate() {
            paragraphs.push(self.paragraph(priority(place), line, "  ", Style::new()));
        }
        for (place, line) in finding.advice.iter().enumerate() {
            let indent = if place == 0 { "  Fix: " } else { "  " };
            let priority = if place == 0 { priority(0).min(Priority::OtherFix) } else { priority(place) };
            paragraphs.push(self.paragraph(priority, line, indent, Style::new()));
        }
        paragraphs
    }

    /// The title, with the code and the saving beside it or under it.
    fn title(&self, report: &Report, finding: &FindingJson) -> Vec<String> {
        let doubt = match finding.confidence {
            Confidence::High => "",
            Confidence::Medium => " · inferred",
            Confidence::Low => " · low confidence",
        };
        let title = report.title(finding);
        let price = format!("{} · {}{doubt}", finding.code, report.worth(finding));
        let gap = self.width.saturating_sub(title.chars().count() + price.chars().count());
        if gap >= MIN_GAP {
            return vec![format!("{}{}{price}", self.bold(&title), " ".repeat(gap))];
        }
        let mut lines: Vec<String> = self.wrap(&title, "", "").iter().map(|line| self.bold(line)).collect();
        lines.extend(self.wrap(&price, "  ", "  "));
        lines
    }

    fn note(&self, note: &Note) -> Paragraph {
        let (priority, label) = match note.kind {
            NoteKind::Warning => (Priority::High, "Warning: "),
            NoteKind::Suspect if note.cause == Some(Code::SlowRank) => (Priority::High, ""),
            NoteKind::Suspect => (Priority::OtherFirst, ""),
            NoteKind::RareStall | NoteKind::Distortion | NoteKind::Observation => (Priority::Low, "Note: "),
            NoteKind::NotChecked | NoteKind::Reading => (Priority::Aside, "Note: "),
        };
        let style = if priority == Priority::Aside { Style::new().dimmed() } else { Style::new() };
        self.paragraph(priority, &format!("{label}{}", note.text), "- ", style)
    }
}
