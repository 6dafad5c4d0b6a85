//! Call stacks, interned by prefix: a million samples share a few thousand rows.

use super::ids::{Registry, id};
use super::names::Name;

id! { FrameId }
id! {
    /// A frame together with all that called it.
    StackId
}

/// Whose code a frame is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    /// The program, or a library that it chose.
    Program,
    /// The C and C++ runtimes, and the profiler's hooks into them.
    Runtime,
    /// NVIDIA's driver.
    Driver,
    /// Python, or one of its packages.
    Python,
    /// The operating system's kernel.
    System,
}

impl Owner {
    /// By the path of the library or program that holds the code.
    pub fn of_module(path: &str) -> Self {
        let is_any = |marks: &[&str]| marks.iter().any(|mark| path.contains(mark));
        if is_any(&["libcuda.so", "libcupti", "libnvidia-", "libnvrm", "libnvcudla"]) {
            Self::Driver
        } else if is_any(&[
            "libc.so",
            "libc-",
            "libstdc++",
            "libm.so",
            "libm-",
            "libpthread",
            "libToolsInjection",
            "[vdso]",
        ]) {
            Self::Runtime
        } else if is_any(&["python"]) {
            Self::Python
        } else {
            Self::Program
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// `None` where the profiler found no symbol.
    pub function: Option<Name>,
    pub owner: Owner,
}

#[derive(Debug, Default)]
pub struct Stacks {
    frames: Registry<FrameId, Frame>,
    /// Each stack's caller and innermost frame. A caller comes before what it calls.
    stacks: Registry<StackId, (Option<StackId>, FrameId)>,
}

impl Stacks {
    pub fn add_frame(&mut self, frame: Frame) -> FrameId {
        self.frames.intern(frame)
    }

    /// The stack of `frame` called from `caller`.
    pub fn add_call(&mut self, caller: Option<StackId>, frame: FrameId) -> StackId {
        self.stacks.intern((caller, frame))
    }

    /// Every stack's caller and innermost frame, by id.
    pub fn iter(&self) -> impl Iterator<Item = (Option<StackId>, Frame)> {
        self.stacks.iter().map(|(caller, frame)| (*caller, self.frames[*frame]))
    }

    /// The innermost first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = Frame> {
        let outwards = std::iter::successors(Some(stack), |stack| self.stacks[*stack].0);
        outwards.map(|stack| self.frames[self.stacks[stack].1])
    }

    /// The innermost function that has a name, passing over the runtime's if there is another.
    pub fn function(&self, stack: StackId) -> Option<Name> {
        let mut in_runtime = None;
        for frame in self.frames(stack) {
            match (frame.owner, frame.function) {
                (Owner::System, _) | (_, None) => {}
                (Owner::Runtime, function) => in_runtime = in_runtime.or(function),
                (_, function) => return function,
            }
        }
        in_runtime
    }
}
