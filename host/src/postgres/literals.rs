//! The shape of a statement, without the values in it.

#[derive(Clone, Copy)]
enum Piece {
    String,
    Number,
    Comment,
    Other,
}

/// Strings and numbers become `?`, and comments go.
pub fn without_literals(sql: &str) -> String {
    let shape = pieces(sql).map(|(piece, text)| match piece {
        Piece::String | Piece::Number => "?",
        Piece::Comment => " ",
        Piece::Other => text,
    });
    shape.collect()
}

/// Strings become `?`.
pub fn without_strings(sql: &str) -> String {
    pieces(sql).map(|(piece, text)| if matches!(piece, Piece::String) { "?" } else { text }).collect()
}

/// The word that says what kind of statement it is, past any comments and parentheses.
pub fn first_word(sql: &str) -> &str {
    let is_code = |(piece, text): &(Piece, &str)| !matches!((piece, text.trim()), (Piece::Comment, _) | (_, "" | "("));
    let first = pieces(sql).find(is_code).map(|(_, text)| text);
    first.filter(|text| text.bytes().all(|byte| byte.is_ascii_alphabetic())).unwrap_or_default()
}

/// Divides it as Postgres does. A string or a comment that never ends takes the rest with it.
fn pieces(mut sql: &str) -> impl Iterator<Item = (Piece, &str)> {
    fn after<'a>(text: &'a str, end: &str) -> &'a str {
        text.split_once(end).map_or("", |(_, rest)| rest)
    }
    let is_letter = |c: char| c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii();
    std::iter::from_fn(move || {
        let first = sql.chars().next()?;
        let rest = &sql[first.len_utf8()..];
        let (piece, next) = match first {
            '\'' => (Piece::String, after_string(rest, false)),
            'e' | 'E' if rest.starts_with('\'') => (Piece::String, after_string(&rest[1..], true)),
            '-' if rest.starts_with('-') => (Piece::Comment, after_line(rest)),
            '/' if rest.starts_with('*') => (Piece::Comment, after_comment(&rest[1..])),
            '"' => (Piece::Other, after(rest, "\"")),
            '$' => match rest.trim_start_matches(is_letter) {
                end if let Some(body) = end.strip_prefix('$') => {
                    (Piece::String, after(body, &sql[..sql.len() - body.len()]))
                }
                end => (Piece::Other, end),
            },
            '0'..='9' => (Piece::Number, rest.trim_start_matches(|c| is_letter(c) || c == '.')),
            _ if is_letter(first) => (Piece::Other, rest.trim_start_matches(|c| is_letter(c) || c == '$')),
            _ => (Piece::Other, rest),
        };
        let text = &sql[..sql.len() - next.len()];
        sql = next;
        Some((piece, text))
    })
}

fn after_line(text: &str) -> &str {
    text.trim_start_matches(|c| c != '\n' && c != '\r')
}

fn after_comment(mut text: &str) -> &str {
    let mut depth = 1;
    while depth > 0 && !text.is_empty() {
        (text, depth) = match (text.strip_prefix("/*"), text.strip_prefix("*/")) {
            (Some(rest), _) => (rest, depth + 1),
            (_, Some(rest)) => (rest, depth - 1),
            _ => (&text[text.ceil_char_boundary(1)..], depth),
        };
    }
    text
}

/// A string goes on, under the same escapes, if only space and line comments lie before the next quote.
fn after_string(text: &str, has_escapes: bool) -> &str {
    let mut rest = text.chars();
    while let Some(character) = rest.next() {
        if character == '\\' && has_escapes {
            rest.next();
        } else if character == '\'' {
            let mut next = rest.as_str().trim_ascii_start();
            while next.starts_with("--") {
                next = after_line(next).trim_ascii_start();
            }
            let Some(more) = next.strip_prefix('\'') else { break };
            rest = more.chars();
        }
    }
    rest.as_str()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_the_shape_of_a_statement_is_left() {
        let sql = r#"update t1 set "it's" = 'a''b', b = e'\'c', c = $x$ d $x$ /* e */ where n = 4.5 and m = $1 -- f"#;
        assert_eq!(without_literals(sql), r#"update t1 set "it's" = ?, b = ?, c = ?   where n = ? and m = $1  "#);
        assert_eq!(without_strings("select 'a', 4.5 /* b */"), "select ?, 4.5 /* b */");
    }

    #[test]
    fn a_quote_is_a_quote_only_where_postgres_takes_it_for_one() {
        for sql in [
            "select /* a /* b */ don't */ 'private'",
            "select E'a' -- b\n'c\\' private'",
            "select 1 as a$x$, '$x$ private'",
            "select 1 -- c\r, 'x\nprivate'",
            "select $€$ private $€$, 'private",
        ] {
            assert!(!without_literals(sql).contains("private") && !without_strings(sql).contains("private"), "{sql}");
        }
    }

    #[test]
    fn the_first_word_comes_after_comments_which_may_nest() {
        assert_eq!(first_word(" -- a\n /* b /* c */ vacuum */ ((Select* from t))"), "Select");
        assert_eq!([first_word(""), first_word("'select'"), first_word("select_1")], [""; 3]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_text_causes_a_panic_or_grows(sql in r#"[ae1é$'"\\/* -]{0,16}"#) {
            prop_assert!(without_literals(&sql).len() <= sql.len());
        }
    }
}
