//! Rewrites a regular expression from RE2's syntax, which CEL uses, into that of the `regex` crates.

/// The pattern, with all that the two syntaxes read differently spelled out. A fault is left for the parser to find.
pub(crate) fn translate(pattern: &str) -> String {
    let (mut out, mut rest, mut is_in_class) = (String::new(), pattern, false);
    while let Some(first) = rest.chars().next() {
        let verbatim = |length: usize| (length, rest[..length].to_owned());
        let (length, text) = match first {
            '\\' => escape(rest),
            '[' if is_in_class => named_class(rest).map_or((1, literal('[')), verbatim),
            '[' => {
                is_in_class = true;
                let opening =
                    ["[^]", "[]", "[^"].into_iter().find(|each| rest.starts_with(each)).unwrap_or("[");
                (opening.len(), opening.replace(']', r"\]"))
            }
            ']' => {
                is_in_class = false;
                verbatim(1)
            }
            // Doubled, these are operations on classes.
            '&' | '~' if is_in_class => (1, literal(first)),
            '-' if is_in_class && rest.starts_with("--") => (2, format!("-{}", literal('-'))),
            '{' if !is_in_class => repetition(rest).map_or((1, literal('{')), verbatim),
            other => verbatim(other.len_utf8()),
        };
        out += &text;
        rest = &rest[length..];
    }
    out
}

fn literal(character: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(character))
}

/// The length of the `[:alpha:]` that `text` starts with.
fn named_class(text: &str) -> Option<usize> {
    let name = text.strip_prefix("[:")?;
    let rest = name.trim_start_matches(|each: char| each == '^' || each.is_ascii_lowercase());
    Some(text.len() - rest.strip_prefix(":]")?.len())
}

/// The length of the `{2}`, `{2,}` or `{2,5}` that `text` starts with.
fn repetition(text: &str) -> Option<usize> {
    let is_digit = |each: char| each.is_ascii_digit();
    let rest = text[1..].strip_prefix(is_digit)?.trim_start_matches(is_digit);
    let rest = rest.strip_prefix(',').map_or(rest, |rest| rest.trim_start_matches(is_digit));
    Some(text.len() - rest.strip_prefix('}')?.len())
}

/// The length of the escape that `text` starts with, and its translation.
fn escape(text: &str) -> (usize, String) {
    let Some(letter) = text[1..].chars().next() else { return (1, text.into()) };
    let (length, rest) = (1 + letter.len_utf8(), &text[1 + letter.len_utf8()..]);
    // RE2's classes and word boundaries know ASCII only.
    let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
    let class = |members: &str| (2, format!("[{negation}{members}]"));
    let is_octal = |each: &u8| (b'0'..=b'7').contains(each);
    match letter {
        'd' | 'D' => class("0-9"),
        'w' | 'W' => class("0-9A-Za-z_"),
        's' | 'S' => class(r"\t\n\f\r "),
        'b' | 'B' => (2, format!(r"(?-u:\{letter})")),
        '<' | '>' => (2, literal(letter)),
        'Q' => {
            let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
            (text.len() - after.len(), quoted.chars().map(literal).collect())
        }
        '0'..='7' if letter == '0' || rest.as_bytes().first().is_some_and(is_octal) => {
            let digits = Vec::from_iter(text[1..].bytes().take(3).take_while(is_octal));
            let code = digits.iter().fold(0, |code, digit| code * 8 + u32::from(digit - b'0'));
            (1 + digits.len(), format!(r"\x{{{code:x}}}"))
        }
        'p' | 'P' | 'x' if rest.starts_with('{') => {
            let whole = text.split_inclusive('}').next().unwrap_or(text);
            (whole.len(), whole.replace("p{^", "P{").replace("P{^", "p{"))
        }
        _ => (length, text[..length].into()),
    }
}
