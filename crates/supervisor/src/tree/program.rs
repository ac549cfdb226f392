//! What a process's command line says about it.

use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Program {
    Shell,
    /// It starts ranks, and fails when one of them has failed for good. It comes with the slow imports that are worth
    /// preloading.
    Launcher(&'static [&'static str]),
    /// A launcher whose ranks may be in other pods, and which passes signals on to them.
    RemoteLauncher,
    /// A process such as `multiprocessing`'s resource tracker, which removes others' shared memory after they have
    /// gone.
    Janitor,
    /// A child of `multiprocessing`, which goes on with its parent's script.
    PythonWorker,
    /// `python -c`.
    PythonSnippet,
    /// A script whose name ends in `.py`, or a module.
    PythonScript,
    /// A command that was installed with a package, such as `pip`.
    PythonTool,
    /// The `timeout` command, so an end of its child is what the user meant.
    Timeout,
    Other,
}

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ash", "zsh"];
const REMOTE_LAUNCHERS: [&str; 6] =
    ["mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun", "horovodrun"];
const INSTALLERS: [&str; 3] = ["pip", "venv", "ensurepip"];

// The module that `-m` runs is not among these, since Python warns if that one is imported already.
const TORCHRUN: Program = Program::Launcher(&["torch.distributed.launcher.api"]);
const ACCELERATE: Program =
    Program::Launcher(&["accelerate.commands.config", "torch.distributed.launcher.api"]);
const DEEPSPEED: Program = Program::Launcher(&["deepspeed"]);

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(crate) fn is_shell(path: &str) -> bool {
    SHELLS.contains(&file_name(path))
}

impl Program {
    /// Also returns the script, module or file, by which a second run of the same program is recognised.
    pub(crate) fn of(words: &[String]) -> (Program, Arc<str>) {
        let Some((first, arguments)) = words.split_first() else { return (Program::Other, "".into()) };
        let program = match file_name(first) {
            name if name.starts_with("python") => return Program::of_python(arguments),
            _ if is_shell(first) => {
                let script = arguments.iter().find(|word| !word.starts_with('-')).unwrap_or(first);
                return (Program::Shell, script.as_str().into());
            }
            name if REMOTE_LAUNCHERS.contains(&name) => Program::RemoteLauncher,
            "torch_shm_manager" => Program::Janitor,
            "timeout" => Program::Timeout,
            _ => Program::Other,
        };
        (program, first.as_str().into())
    }

    fn of_python(arguments: &[String]) -> (Program, Arc<str>) {
        let mut words = arguments.iter().map(String::as_str);
        let (flag, target) = loop {
            let Some(word) = words.next() else { return (Program::PythonSnippet, "".into()) };
            let Some(letters) = word.strip_prefix('-') else { break (' ', word) };
            // Python's flags `-c`, `-m`, `-W` and `-X` take a value, in the same word or the next.
            let valued = letters.char_indices().find(|(_, letter)| "cmWX".contains(*letter));
            if let Some((at, flag)) = valued.filter(|_| !letters.starts_with('-')) {
                let value = Some(&letters[at + 1..]).filter(|rest| !rest.is_empty()).or_else(|| words.next());
                if "cm".contains(flag) {
                    break (flag, value.unwrap_or_default());
                }
            }
        };
        let program = match (flag, file_name(target)) {
            ('c', _) if target.contains("resource_tracker import main") => Program::Janitor,
            ('c', _) if target.contains("from multiprocessing.") => Program::PythonWorker,
            ('c', _) => Program::PythonSnippet,
            (_, "torchrun" | "torch.distributed.run" | "torch.distributed.launch") => TORCHRUN,
            (_, "accelerate" | "accelerate.commands.accelerate_cli") if words.next() == Some("launch") => {
                ACCELERATE
            }
            (_, "accelerate-launch" | "accelerate.commands.launch") => ACCELERATE,
            (_, "deepspeed" | "ds" | "deepspeed.launcher.runner" | "deepspeed.launcher.launch") => DEEPSPEED,
            (_, "paddle.distributed.launch" | "fleetrun") => Program::Launcher(&[]),
            (_, "horovodrun") => Program::RemoteLauncher,
            ('m', name) if !INSTALLERS.contains(&name) => Program::PythonScript,
            (_, name) if name.ends_with(".py") => Program::PythonScript,
            _ => Program::PythonTool,
        };
        // Lightning starts its script again by its full path.
        (program, if flag == 'c' { target } else { file_name(target) }.into())
    }

    /// Whether it may be the user's own Python program.
    pub(crate) fn is_python(&self) -> bool {
        use Program::*;
        matches!(self, PythonWorker | PythonSnippet | PythonScript | PythonTool)
    }
}

#[cfg(test)]
mod tests {
    use super::Program::*;
    use super::*;

    #[test]
    fn command_lines_are_classified() {
        for (line, program, script) in [
            ("/env/bin/python3.12 /env/bin/torchrun a.py", TORCHRUN, "torchrun"),
            ("python -u -X dev -Wignore -m torch.distributed.run", TORCHRUN, "torch.distributed.run"),
            ("python -um deepspeed.launcher.launch", DEEPSPEED, "deepspeed.launcher.launch"),
            ("python /bin/accelerate launch a.py", ACCELERATE, "accelerate"),
            ("python /bin/accelerate env", PythonTool, "accelerate"),
            ("python -u /code/a.py -m torchrun", PythonScript, "a.py"),
            ("python -m owl.train", PythonScript, "owl.train"),
            ("python -m pip install a", PythonTool, "pip"),
            ("python -c 1/0", PythonSnippet, "1/0"),
            ("python", PythonSnippet, ""),
            ("/bin/bash -e run.sh", Shell, "run.sh"),
            ("/usr/bin/mpirun python a.py", RemoteLauncher, "/usr/bin/mpirun"),
            ("./train", Other, "./train"),
        ] {
            let words = Vec::from_iter(line.split(' ').map(String::from));
            assert_eq!(Program::of(&words), (program, script.into()), "{line}");
        }
    }
}
