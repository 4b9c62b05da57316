//! Small helpers for text that people read.

use std::fmt::{self, Write};
use std::sync::LazyLock;
use std::time::Duration;

/// The longest message or line of output, in bytes.
pub const MAX_LINE: usize = 16 * 1024;

/// What a request says of its sender, unless a plugin says otherwise.
pub const USER_AGENT: &str = concat!("wasm-iterate/", env!("CARGO_PKG_VERSION"));

/// The machine's name and the process's id, by which people tell the hosts of a fleet apart.
pub fn host_name() -> &'static str {
    static NAME: LazyLock<String> =
        LazyLock::new(|| format!("{}/{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id()));
    &NAME
}

/// Cuts a plugin's text to [`MAX_LINE`].
pub fn shorten(mut text: String) -> String {
    if text.len() > MAX_LINE {
        text.truncate(text.floor_char_boundary(MAX_LINE));
        text.push('…');
        text.shrink_to_fit();
    }
    text
}

/// As in "1 key" and "2 keys".
pub fn counted(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The candidate that `typo` most likely meant.
pub fn nearest<'a>(typo: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro(typo, candidate), candidate))
        .filter(|(likeness, _)| *likeness > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Shows text so that it cannot move a terminal's cursor, reorder a line or forge another.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unsafe_char =
            |c: char| (c.is_control() && c != '\t') || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if !self.0.contains(unsafe_char) {
            return f.write_str(self.0);
        }
        self.0.chars().try_for_each(|c| match unsafe_char(c) {
            true => write!(f, "{}", c.escape_default()),
            false => f.write_char(c),
        })
    }
}

/// Shows a duration exactly, as a setting spells it: `1m30s`.
pub struct Exact(pub Duration);

impl fmt::Display for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use jiff::fmt::friendly::{Spacing, SpanPrinter};
        const PRINTER: SpanPrinter = SpanPrinter::new().spacing(Spacing::None);
        f.write_str(&PRINTER.unsigned_duration_to_string(&self.0))
    }
}

/// Shows a measured duration to a few digits: `12.3ms`.
pub struct Rounded(pub Duration);

impl fmt::Display for Rounded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_secs() {
            0..60 => write!(f, "{:.1?}", self.0),
            seconds => Exact(Duration::from_secs(seconds)).fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_a_terminal_would_obey() {
        let shown = Escaped("a\u{1b}[2J\r\n\u{9b}\u{202e}é\tb").to_string();
        assert_eq!(shown, "a\\u{1b}[2J\\r\\n\\u{9b}\\u{202e}é\tb");
    }

    #[test]
    fn shortens_on_a_character_boundary() {
        let short = shorten("€".repeat(MAX_LINE));
        assert!(short.len() <= MAX_LINE + 3 && short.ends_with("€…"));
    }
}
