//! The status page's files, which are built into the binary.

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use super::AdminState;

macro_rules! files {
    ($($script:literal),+) => {
        &[
            ("/", "text/html; charset=utf-8", include_str!("../../page/index.html")),
            ("/style.css", "text/css; charset=utf-8", include_str!("../../page/style.css")),
            $((concat!("/", $script), "text/javascript; charset=utf-8", include_str!(concat!("../../page/", $script))),)+
        ]
    };
}

const FILES: &[(&str, &str, &str)] = files![
    "address.js",
    "api.js",
    "app.js",
    "badges.js",
    "banner.js",
    "charts.js",
    "commands.js",
    "dom.js",
    "format.js",
    "history.js",
    "loop.js",
    "overview.js"
];

pub fn routes() -> Router<Arc<AdminState>> {
    FILES.iter().copied().fold(Router::new(), |routes, (path, kind, text)| {
        routes.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
    })
}
