//! A process's stack, as `supervisor agent stacks` prints it for the command line.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Stack {
    pub pid: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<i32>,
    /// The name of its program.
    pub name: String,
    /// The letter that `ps` shows.
    pub state: char,
    /// Of Python's main thread, outermost first, and then those of a DataLoader's worker that it waits for.
    /// Empty if it is no Python, or its memory may not be read.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Frame {
    pub function: String,
    pub file: String,
    pub line: u32,
}

impl Stack {
    pub fn is_stopped(&self) -> bool {
        matches!(self.state, 'T' | 't')
    }

    /// What can be said of a process that shows no frames. It follows "is".
    pub fn condition(&self) -> String {
        match self.state {
            _ if self.is_stopped() => "stopped by a signal".into(),
            'D' => "held in the kernel, as by a disk or a driver that does not answer".into(),
            _ => format!("in {}, which shows no Python stack", self.name),
        }
    }
}
