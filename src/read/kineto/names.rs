//! What the name of an operator, an annotation or a Python function says.

use crate::catalog::{BATCH_WAIT, PROFILER_STEP, WaitKind, is_inline_loader, is_pytorch_stage};

/// The operator around each node of the backward pass.
const BACKWARD_NODE: &str = "autograd::engine::evaluate_function: ";
const LOADER: &str = "enumerate(DataLoader)";

/// A `python_function` event.
#[derive(Debug, PartialEq)]
pub enum PythonEvent<'a> {
    Function {
        path: &'a str,
        line: u32,
        function: &'a str,
    },
    /// An `nn.Module`, named by its class without the number of the instance.
    Module(&'a str),
    /// `class` is that of the object whose method it is.
    Builtin {
        class: Option<&'a str>,
        function: &'a str,
    },
}

impl<'a> PythonEvent<'a> {
    pub fn of(name: &'a str) -> Self {
        if let Some(instance) = name.strip_prefix("nn.Module: ") {
            let numbered = instance.rsplit_once('_').filter(|(_, number)| number.parse::<u32>().is_ok());
            return Self::Module(numbered.map_or(instance, |(class, _)| class));
        }
        if let Some((place, function)) = name.rsplit_once("): ")
            && let Some((path, line)) = place.rsplit_once('(')
        {
            return Self::Function { path, line: line.parse().unwrap_or(0), function };
        }
        // "<built-in method cpu of Tensor object at 0x7f2a>", or "<built-in function sleep>".
        let words: Vec<&str> = name.trim_matches(['<', '>']).split(' ').collect();
        match words[..] {
            ["built-in", _, function, "of", class, ..] if is_class(class) => {
                Self::Builtin { class: Some(class), function }
            }
            ["built-in", _, function, ..] => Self::Builtin { class: None, function },
            _ => Self::Builtin { class: None, function: name },
        }
    }

    /// The name of the event that reads as this, with no address in it.
    pub fn to_name(&self) -> String {
        match self {
            Self::Function { path, line, function } => format!("{path}({line}): {function}"),
            Self::Module(class) => format!("nn.Module: {class}_0"),
            Self::Builtin { class: Some(class), function } => format!("<built-in method {function} of {class} object>"),
            Self::Builtin { class: None, function } => format!("<built-in function {function}>"),
        }
    }

    /// Whether the function is Triton's compiler.
    pub fn compiles(&self) -> bool {
        matches!(self, Self::Function { path, function: "compile", .. } if path.ends_with("triton/compiler/compiler.py"))
    }

    /// The name and kind of the wait, if the function is one that blocks.
    pub fn wait(&self) -> Option<(&'a str, WaitKind)> {
        match *self {
            Self::Builtin { class: None, function: function @ "sleep" } => Some((function, WaitKind::Sleep)),
            Self::Builtin { class: None, function: function @ "select" }
            | Self::Builtin {
                class: Some("select.poll" | "select.epoll" | "socket" | "_socket.socket"),
                function: function @ ("poll" | "recv" | "recv_into" | "recvfrom" | "_accept"),
            } => Some((function, WaitKind::Input)),
            // Queues, events and conditions all wait on a lock, so only who ends the wait says what it was for.
            Self::Builtin { class: Some("_thread.lock" | "_thread.RLock"), function: "acquire" } => {
                Some(("lock.acquire", WaitKind::Signal))
            }
            _ => None,
        }
    }
}

/// Whether `class` is a real class. Functions of C extensions pose as methods of `type`, `PyCapsule` and the like.
fn is_class(class: &str) -> bool {
    !["type", "PyCapsule", "module"].contains(&class) && !class.starts_with("pybind11")
}

/// An operator or annotation. In 2021 PyTorch's own annotations were filed among the operators.
#[derive(Debug, PartialEq)]
pub enum Marked<'a> {
    Step,
    Stage(&'a str),
    BackwardNode(&'a str),
    Other(&'a str),
}

impl<'a> Marked<'a> {
    pub fn of(name: &'a str) -> Self {
        if name.strip_prefix(PROFILER_STEP).is_some_and(|number| number.starts_with(['#', '*'])) {
            Self::Step
        } else if is_pytorch_stage(name) {
            Self::Stage(name)
        } else {
            name.strip_prefix(BACKWARD_NODE).map_or(Self::Other(name), Self::BackwardNode)
        }
    }

    /// Whether the event is torch.compile at work on a function.
    pub fn compiles(&self) -> bool {
        matches!(self, Self::Other(name) if name.ends_with("compile_inner (dynamo_timed)"))
    }

    /// The name and kind of the wait, if the event is a DataLoader with workers, which only waits for them.
    pub fn wait(&self) -> Option<(&'a str, WaitKind)> {
        match self {
            Self::Stage(name) if name.starts_with(LOADER) && !is_inline_loader(name) => {
                Some((BATCH_WAIT, WaitKind::Input))
            }
            _ => None,
        }
    }

    /// The name of the event that reads as this, with the user's words in it changed by `rename`.
    pub fn to_name(&self, label: &str, mut rename: impl FnMut(&str) -> String) -> String {
        match self {
            Self::Step => {
                format!("{PROFILER_STEP}#{}", label.chars().filter(char::is_ascii_digit).collect::<String>())
            }
            Self::Stage(name) => match name.split_once('#') {
                _ if is_inline_loader(name) => format!("{LOADER}#_SingleProcessDataLoaderIter.__next__"),
                _ if name.starts_with(LOADER) => format!("{LOADER}#_MultiProcessingDataLoaderIter.__next__"),
                Some((stage, class)) => format!("{stage}#{}", rename(class)),
                None => rename(name),
            },
            Self::BackwardNode(node) => format!("{BACKWARD_NODE}{}", rename(node)),
            Self::Other(_) if self.compiles() => "compile_inner (dynamo_timed)".to_owned(),
            Self::Other(name) => rename(name),
        }
    }
}

/// A stage as people say it: "DataLoader.__next__" or "AdamW.step".
pub fn stage_in_words(name: &str) -> &str {
    if name.starts_with(LOADER) { BATCH_WAIT } else { name.split_once('#').map_or(name, |(_, method)| method) }
}

/// "pt_autograd_0" in "thread 780 (pt_autograd_0)".
pub fn thread_name(label: &str) -> Option<&str> {
    label.strip_prefix("thread ")?.split_once(" (")?.1.strip_suffix(')')
}
