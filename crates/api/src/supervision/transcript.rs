//! A replica's output as its supervisor keeps it in files. Each line is `ATTEMPT RANK TEXT`, with `-` for the rank of
//! a line that is no one rank's. This layout is stored data.

/// In the supervisor's own folder, for a job that names no other.
pub const OWN_FOLDER: &str = "logs";
/// What a replica's files are named after there.
pub const OWN_NAME: &str = "replica";

/// The file that was full last, and the one that is being written.
pub fn file_names(replica: &str) -> [String; 2] {
    [format!("{replica}.old.log"), format!("{replica}.log")]
}

#[derive(Debug, PartialEq)]
pub struct Line<'a> {
    pub attempt: i32,
    pub rank: Option<i32>,
    pub text: &'a str,
}

impl Line<'_> {
    pub fn start(attempt: i32, rank: Option<i32>) -> String {
        format!("{attempt} {} ", rank.map_or("-".into(), |rank| rank.to_string()))
    }

    pub fn read(line: &str) -> Option<Line<'_>> {
        let (attempt, rest) = line.split_once(' ')?;
        let (rank, text) = rest.split_once(' ')?;
        Some(Line { attempt: attempt.parse().ok()?, rank: rank.parse().ok(), text })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_read() {
        for (stored, attempt, rank, text) in [("2 17  loss 3", 2, Some(17), " loss 3"), ("0 - ", 0, None, "")]
        {
            assert_eq!(Line::start(attempt, rank) + text, stored);
            assert_eq!(Line::read(stored), Some(Line { attempt, rank, text }));
        }
    }
}
