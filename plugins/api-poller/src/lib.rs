//! Follows a paginated JSON API, and prints each item as a line of JSON, at least once.
//!
//! | variable | default | meaning |
//! |---|---|---|
//! | `URL` | required | the first page |
//! | `TOKEN` | none | sent as a bearer token |
//! | `ITEMS` | `/items` | JSON pointer to a page's list |
//! | `NEXT` | `/next_cursor` | JSON pointer to the next page's cursor, which the last page lacks |
//! | `CURSOR_PARAM` | `cursor` | the query parameter that takes a cursor |
//!
//! Its place is kept in state, so a restart carries on. It stays on the last page, which may grow.

use std::env;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use wasm_iterate_sdk::http::{Client, Request};
use wasm_iterate_sdk::{Context, Failure, Next, Result, handler, metrics, state};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

async fn run(context: Context) -> Result {
    let mut url = env::var("URL")
        .map_err(|_| Failure::fatal("set URL to the first page, and grant its origin with --allow-http"))?;
    if let Some(cursor) = state::get_json::<String>("cursor")? {
        url = format!(
            "{url}{}{}={}",
            if url.contains('?') { '&' } else { '?' },
            setting("CURSOR_PARAM", "cursor"),
            utf8_percent_encode(&cursor, RESERVED)
        );
    }
    let mut request =
        Request::get(url).header("accept", "application/json").header("user-agent", "wasm-iterate api-poller");
    if let Ok(token) = env::var("TOKEN") {
        request = request.header("authorization", format!("Bearer {token}"));
    }
    let mut response = Client::new().send(request.body(())?).await?;
    let wait = response
        .headers()
        .get("retry-after")
        .and_then(|value| retry_after(value.to_str().ok()?, jiff::Timestamp::now()));
    match (response.status(), wait) {
        (status, _) if status == 204 || status == 304 => Ok(Next::Wait),
        (status, _) if status.is_success() => take_page(&response.body_mut().json().await?),
        // Being told to slow down is no failure, and must not make the loop give up.
        (status, Some(wait)) if status == 429 => Ok(Next::After(wait.max(Duration::from_secs(1)))),
        (status, wait) => {
            context.retry_after(wait.unwrap_or_default());
            Err(Failure::retry(format!("the API answered {status}")))
        }
    }
}
handler!(run);

fn take_page(page: &Value) -> Result {
    let pointer = setting("ITEMS", "/items");
    let items = page
        .pointer(&pointer)
        .and_then(Value::as_array)
        .ok_or(format!("the page has no list at {pointer}; set ITEMS"))?;
    let seen = state::get_json("seen")?.unwrap_or(0);
    for item in items.iter().skip(seen) {
        println!("{item}");
        metrics::count("polled_items", &[], 1);
    }
    let next = match page.pointer(&setting("NEXT", "/next_cursor")) {
        Some(Value::String(cursor)) if !cursor.is_empty() => Some(cursor.clone()),
        Some(Value::Number(cursor)) => Some(cursor.to_string()),
        _ => None,
    };
    if next.is_some() && next != state::get_json("cursor")? {
        state::set_json("cursor", &next)?;
        state::delete("seen")?;
        return Ok(if items.is_empty() { Next::Wait } else { Next::Now });
    }
    if items.len() != seen {
        state::set_json("seen", &items.len())?;
    }
    Ok(Next::Wait)
}

/// `Retry-After` is a number of seconds, or a date.
fn retry_after(value: &str, now: jiff::Timestamp) -> Option<Duration> {
    let until = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok();
    value
        .trim()
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(|| Some(until()?.duration_since(now).try_into().unwrap_or_default()))
}

fn setting(name: &str, default: &str) -> String {
    env::var(name).unwrap_or(default.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use wasm_iterate_sdk::testing::TestHost;

    use super::*;

    #[test]
    fn takes_only_the_new_items_of_a_page_that_grows() {
        let mut host = TestHost::new();
        let pages = [json!({ "items": [1] }), json!({ "items": [1] }), json!({ "items": [1, 2], "next_cursor": 7 })];
        assert_eq!(
            pages.map(|page| host.iterate(|_| take_page(&page))),
            [Ok(Next::Wait), Ok(Next::Wait), Ok(Next::Now)]
        );
        assert_eq!((host.metrics["polled_items"], &host.state["cursor"][..]), (2.0, &b"\"7\""[..]));
    }

    #[test]
    fn reads_both_forms_of_retry_after() {
        let now = "2027-01-02T00:00:00Z".parse().unwrap();
        let waits = ["90", "Sat, 02 Jan 2027 00:01:30 GMT", "soon"]
            .map(|value| retry_after(value, now).map(|wait| wait.as_secs()));
        assert_eq!(waits, [Some(90), Some(90), None]);
    }
}
