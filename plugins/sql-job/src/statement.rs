//! What kind of statement some SQL is.

/// Whether its main verb is one whose count says how many rows it changed.
pub fn changes_rows(sql: &str) -> bool {
    let sql = sql.to_ascii_lowercase();
    let is_change = |word: &str| matches!(word, "insert" | "update" | "delete" | "merge");
    match &outer_words(&sql)[..] {
        ["with", rest @ ..] => {
            let verb = rest.iter().find(|word| is_change(word) || matches!(**word, "select" | "values" | "table"));
            verb.is_some_and(|verb| is_change(verb))
        }
        words => words.first().is_some_and(|verb| is_change(verb)),
    }
}

/// The words that are outside parentheses, comments and quotes.
fn outer_words(mut sql: &str) -> Vec<&str> {
    let is_letter = |c: char| c.is_alphanumeric() || c == '_';
    let (mut words, mut depth) = (Vec::new(), 0);
    while let Some(first) = sql.chars().next() {
        let rest = &sql[first.len_utf8()..];
        let dollar_tag = rest.find('$').filter(|end| first == '$' && rest[..*end].chars().all(is_letter));
        sql = match (first, dollar_tag) {
            ('-', _) if rest.starts_with('-') => after(rest, "\n"),
            ('/', _) if rest.starts_with('*') => after(rest, "*/"),
            ('\'', _) => after(rest, "'"),
            ('"', _) => after(rest, "\""),
            (_, Some(end)) => after(&rest[end + 1..], &sql[..end + 2]),
            _ if is_letter(first) => {
                let (word, rest) = sql.split_at(sql.find(|c| !is_letter(c)).unwrap_or(sql.len()));
                words.extend((depth == 0).then_some(word));
                rest
            }
            _ => {
                depth += i32::from(first == '(') - i32::from(first == ')');
                rest
            }
        };
    }
    words
}

fn after<'a>(text: &'a str, end: &str) -> &'a str {
    text.split_once(end).map_or("", |(_, rest)| rest)
}

#[cfg(test)]
mod tests {
    use super::changes_rows;

    #[test]
    fn only_the_main_verb_counts() {
        for sql in [
            " DELETE from t",
            "-- select\n/* it's old */ update t set a = 1",
            "with old as (select id from t where note = ')' or note = $x$)$x$) delete from t using old",
        ] {
            assert!(changes_rows(sql), "{sql}");
        }
        for sql in [
            "select nightly()",
            "select id from t for update",
            "call tidy('delete')",
            "with gone as (delete from t returning 1) select count(*) from gone",
            "",
        ] {
            assert!(!changes_rows(sql), "{sql}");
        }
    }
}
