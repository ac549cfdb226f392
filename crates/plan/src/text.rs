//! Text from users and kubelets: making it safe to store, show and run, and guessing what was meant.

const MESSAGE_BYTES: usize = 1024;

/// The start of a message, bounded and without control characters.
pub(crate) fn head(text: &str) -> String {
    let text = text.trim();
    match text.floor_char_boundary(MESSAGE_BYTES) {
        end if end < text.len() => printable(&text[..end]) + "…",
        _ => printable(text),
    }
}

/// The end of a log, where the error is, bounded and without control characters.
pub(crate) fn tail(text: &str) -> String {
    let text = text.trim();
    match text.ceil_char_boundary(text.len().saturating_sub(MESSAGE_BYTES)) {
        0 => printable(text),
        start => format!("…{}", printable(&text[start..])),
    }
}

fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}

/// One word for a POSIX shell.
pub(crate) fn shell_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The word that `typed` most likely stands for, if any is near.
pub fn closest<'a>(typed: &str, words: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Comparing takes time in proportion to the length, and no field's name comes near this one.
    if typed.len() > 100 {
        return None;
    }
    let fold = |word: &str| word.to_lowercase().replace(['_', '-'], "");
    let typed = fold(typed);
    words
        .into_iter()
        .map(|word| (strsim::osa_distance(&typed, &fold(word)), word))
        .filter(|(distance, word)| *distance <= (word.len() / 4).max(1))
        .min()
        .map(|(_, word)| word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_on_a_character_boundary() {
        let long = format!("start{}end", "é€".repeat(2000));
        assert!(head(&long).starts_with("start") && head(&long).len() <= MESSAGE_BYTES + 3);
        assert!(tail(&long).ends_with("end") && tail(&long).len() <= MESSAGE_BYTES + 3);
    }

    #[test]
    fn control_characters_become_spaces() {
        assert_eq!(tail("a\x1b[2Jb\nc\0d\n"), "a [2Jb\nc d");
    }

    #[test]
    fn a_quoted_word_stays_one_word() {
        assert_eq!(shell_quoted("a'; $(b)"), r"'a'\''; $(b)'");
    }
}
