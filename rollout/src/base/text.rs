//! Text for status and Events, which must fit whatever users and servers have written.

use objectset_openapi::is_layout_mark;

/// At most `limit` characters, with control and direction characters escaped.
pub fn bounded(text: &str, limit: usize) -> String {
    let mut escaped = String::new();
    for character in text.chars().take(limit + 1) {
        match character.is_control() || is_layout_mark(character) {
            true => escaped.extend(character.escape_default()),
            false => escaped.push(character),
        }
    }
    match escaped.chars().nth(limit) {
        Some(_) => escaped.chars().take(limit - 1).chain(['…']).collect(),
        None => escaped,
    }
}

/// The first `shown` of the entries, each of at most `limit` characters, and a count of the rest.
pub fn listed(entries: impl ExactSizeIterator<Item = String>, shown: usize, limit: usize) -> String {
    let left_out = entries.len().saturating_sub(shown);
    let list = entries.take(shown).map(|entry| bounded(&entry, limit)).collect::<Vec<_>>().join("; ");
    if left_out == 0 { list } else { format!("{list}; and {left_out} more") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_between_characters_and_stays_on_one_line() {
        assert_eq!(bounded("größe", 5), "größe");
        assert_eq!(bounded("größer", 5), "größ…");
        assert_eq!(bounded("a\n\u{1b}", 20), "a\\n\\u{1b}");
        assert_eq!(bounded("\u{9b}\u{202e}", 20), "\\u{9b}\\u{202e}");
        assert_eq!(bounded("\n\n\n", 4), "\\n\\…");
    }

    #[test]
    fn a_list_says_how_many_entries_it_leaves_out() {
        assert_eq!(listed((1..6).map(|n| n.to_string()), 2, 9), "1; 2; and 3 more");
    }
}
