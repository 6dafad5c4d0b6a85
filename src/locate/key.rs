//! The one frame of a stack that the user should look at, and what it called.

use super::stack_times::StackTime;
use crate::base::Duration;
use crate::catalog::{CUDA, Owner, bare, is_gpu_framework};
use crate::trace::{Frame, FrameKind, Name, TableEntry, Trace};
use rustc_hash::FxHashSet;

/// What identifies a place in the program. The most informative variants come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LocationKey {
    /// A function, with its file and line if it is Python's.
    Code(Frame),
    Operator(Name),
    Range(Name),
    Library(Name),
    Interpreter,
    /// The program's own native code, with no symbols.
    Stripped,
    /// Code that is in no operator and no range.
    Outside,
}

/// The time at one place.
#[derive(Clone, Copy)]
pub struct LocatedTime {
    pub key: LocationKey,
    pub time: Duration,
    pub library: Option<Name>,
    /// The operator, or the library's function, that the time is in.
    pub callee: Option<Name>,
    pub range: Option<Name>,
}

/// The names of a run's kernels, without their template arguments, which symbol tables spell in other ways.
pub struct KernelNames(FxHashSet<String>);

impl KernelNames {
    pub fn new(trace: &Trace, gpu_work: &[TableEntry]) -> Self {
        Self(gpu_work.iter().map(|entry| bare(trace.recorded(entry.name))).collect())
    }

    /// Whether a native frame has no name, or is the host function of a kernel's name, which only launches it.
    pub fn is_stub(&self, trace: &Trace, frame: Frame) -> bool {
        frame.kind == FrameKind::Native && frame.function.is_none_or(|name| self.0.contains(&bare(trace.recorded(name))))
    }
}

/// Finds the place that one stack's time belongs to. `None` if the stack shows only CUDA, the C runtime or the OS.
pub fn place(trace: &Trace, kernels: &KernelNames, stack_time: &StackTime) -> Option<LocatedTime> {
    let mut frames: Vec<Frame> = stack_time.stack.into_iter().flat_map(|stack| trace.stacks.frames(stack)).collect();
    frames.reverse();
    let user_frame = find_user_frame(trace, kernels, &frames);
    let called = &frames[user_frame.map_or(0, |at| at + 1)..];
    // The frames that start a thread or the program, up to the interpreter's last, are not callees.
    let called = &called[called.iter().rposition(|frame| frame.owner == Owner::Interpreter).map_or(0, |at| at + 1)..];
    let library = library(called);
    let operator = operator(trace, called);
    let is_stripped = |frame: &Frame| frame.owner == Owner::Program && frame.function.is_none();
    let key = match (user_frame, operator, stack_time.range, library) {
        (Some(at), ..) => LocationKey::Code(frames[at]),
        (None, Some(operator), ..) => LocationKey::Operator(operator),
        (None, None, Some(range), _) => LocationKey::Range(range),
        (None, None, None, Some(library)) if trace.recorded(library) != CUDA => LocationKey::Library(library),
        _ if frames.iter().any(is_stripped) => LocationKey::Stripped,
        _ if frames.last().is_some_and(|frame| frame.owner == Owner::Interpreter) => LocationKey::Interpreter,
        _ if stack_time.stack.is_none() => LocationKey::Outside,
        _ => return None,
    };
    let callee = if user_frame.is_some() { callee(trace, called, library, operator) } else { None };
    Some(LocatedTime { key, time: stack_time.time, library, callee, range: stack_time.range })
}

/// The index of the innermost frame of the user's code, in `frames` listed outermost first. A program that is itself a
/// package, such as a server, has no such frame, and then the package that was entered first stands in.
fn find_user_frame(trace: &Trace, kernels: &KernelNames, frames: &[Frame]) -> Option<usize> {
    let is_user_code = |frame: &Frame| frame.owner == Owner::Program && !kernels.is_stub(trace, *frame);
    let mut in_python = frames.iter().rposition(|frame| is_user_code(frame) && frame.is_python());
    // A comprehension or a lambda on its caller's line is no place of its own.
    let line = |at: usize| (frames[at].file, frames[at].line);
    while let Some(at) = in_python.filter(|at| *at > 0 && line(at - 1) == line(*at)) {
        in_python = Some(at - 1);
    }
    in_python.or_else(|| frames.iter().rposition(is_user_code)).or_else(|| {
        let mut packages = frames.iter().filter(|frame| frame.is_python() && frame.owner == Owner::Library);
        // A framework's decorators and launchers wrap the packages that are built on it.
        let is_built_on_top =
            |frame: &&Frame| !frame.library.is_some_and(|name| is_gpu_framework(trace.recorded(name)));
        let first = packages.clone().find(is_built_on_top).or(packages.next())?.library;
        frames.iter().rposition(|frame| frame.is_python() && frame.library == first)
    })
}

/// The first library among some frames. The standard library and the driver count only where there is no other.
fn library(called: &[Frame]) -> Option<Name> {
    let first_of = |owner: Owner| called.iter().filter(|frame| frame.owner == owner).find_map(|frame| frame.library);
    first_of(Owner::Library).or_else(|| first_of(Owner::Runtime)).or_else(|| first_of(Owner::Driver))
}

/// The framework's stage that the frames are in, or else the operator that their code called.
fn operator(trace: &Trace, called: &[Frame]) -> Option<Name> {
    let stage = called.iter().find(|frame| frame.kind == FrameKind::Stage);
    stage.and_then(|frame| frame.function).or_else(|| called_operator(trace, called))
}

/// The operator that the program asked for. ATen and c10d operators call each other, so the outermost of them counts.
/// Other operators, such as a compiled region, only wrap those inside them, so the innermost counts.
pub fn called_operator(trace: &Trace, outermost_first: &[Frame]) -> Option<Name> {
    let mut operators =
        outermost_first.iter().filter(|frame| frame.kind == FrameKind::Operator).filter_map(|frame| frame.function);
    let is_asked_for = |name: &Name| ["aten::", "c10d::"].iter().any(|start| trace.recorded(*name).starts_with(start));
    operators.clone().find(is_asked_for).or_else(|| operators.next_back())
}

/// What the user's line calls, where that has a name which the user would know.
fn callee(trace: &Trace, called: &[Frame], library: Option<Name>, operator: Option<Name>) -> Option<Name> {
    if called.iter().any(|frame| frame.kind == FrameKind::Stage) {
        return operator;
    }
    let is_inside = |frame: &Frame| frame.library == library && (library.is_some() || frame.kind == FrameKind::Builtin);
    let function = called.iter().filter(|frame| is_inside(frame)).find_map(|frame| frame.function)?;
    let name = trace.recorded(function);
    let is_wrapper = ["wrap", "decorate", "inner", "THP"].iter().any(|word| name.contains(word));
    if is_wrapper || name.starts_with(['_', '<']) { operator } else { Some(function) }
}
