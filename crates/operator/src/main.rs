//! The one binary: the operator, the agent in job pods, and the command line.

mod endpoints;
mod log;
mod process;
mod settings;

use std::ffi::{OsStr, OsString};
use std::io::{IsTerminal, Write, stderr, stdin, stdout};
use std::path::Path;
use std::process::ExitCode;

use training_flags::{self as flags, Request};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const USAGE_ERROR: u8 = 2;

fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().collect();
    let program = args.first().and_then(|path| Path::new(path).file_name()).and_then(OsStr::to_str);
    let words: Vec<String> = args.iter().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let borrowed: Vec<&str> = words.iter().map(String::as_str).collect();
    match (program, borrowed.first()) {
        (Some("kubectl"), _) | (_, Some(&"agent")) => training_agent::main(args),
        (Some("kubectl-train" | training_cli::KUBECTL_COMPLETER), _) => training_cli::main(args),
        _ if training_cli::handles(&borrowed)
            || settings::variable(training_cli::COMPLETION_VARIABLE).is_some() =>
        {
            training_cli::main(args)
        }
        // Somebody who only tries the command must not start a second operator on their cluster.
        (_, None) if (stdin().is_terminal() || stdout().is_terminal()) && !settings::is_in_pod() => {
            operator(&["--help".into()])
        }
        _ => operator(&words),
    }
}

fn operator(args: &[String]) -> ExitCode {
    let request = flags::parse(args).and_then(|request| match &request {
        Request::Run(options) => {
            settings::default_run_policy(options).and(settings::fault_signs(options)).map(|_| request)
        }
        _ => Ok(request),
    });
    // Unlike `print!`, these writes do not panic when the reader has gone.
    let printed = match request {
        Ok(Request::Run(options)) => return process::run(&options),
        Ok(Request::Help) => write!(stdout(), "{}", flags::help()),
        Ok(Request::Version) => writeln!(stdout(), "training-operator {VERSION}"),
        Err(message) => {
            let _ =
                writeln!(stderr(), "{message}\nRun `training-operator --help` for the commands and flags.");
            return ExitCode::from(USAGE_ERROR);
        }
    };
    printed.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_commands_in_the_help_exist() {
        let help = training_flags::help();
        let commands = help.lines().skip_while(|line| *line != "Commands:").nth(1).unwrap();
        for command in commands.split(',').map(str::trim) {
            assert!(training_cli::handles(&[command]), "{command}");
        }
    }
}
