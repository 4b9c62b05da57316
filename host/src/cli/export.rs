//! `wasm-iterate state export`, which holds a few values at a time.

use std::io::{BufWriter, ErrorKind, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::sync::{mpsc, oneshot};

use crate::state::{FORMAT_VERSION, StateStore, StoredValue};

pub async fn execute(store: &dyn StateStore, loop_name: Option<&str>) -> anyhow::Result<u8> {
    let ((sender, values), (whole, is_whole)) = (mpsc::channel(32), oneshot::channel());
    let writer = tokio::task::spawn_blocking(|| write(BufWriter::new(std::io::stdout().lock()), values, is_whole));
    let exported = store.export(loop_name, sender).await;
    let _the_writer_says_why = whole.send(exported.is_ok());
    let written = writer.await?;
    exported?;
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write the export"))
        }
        _ => Ok(0),
    }
}

/// An export that has broken off is left unclosed, so that it can never be imported as if it were whole.
fn write(
    mut out: impl Write,
    mut values: mpsc::Receiver<StoredValue>,
    is_whole: oneshot::Receiver<bool>,
) -> std::io::Result<()> {
    let (mut next, mut current) = (values.blocking_recv(), None);
    write!(out, "{{\n  \"format\": {FORMAT_VERSION},\n  \"loops\": {{")?;
    while let Some(StoredValue { loop_name, key, value }) = next {
        if current.as_ref() == Some(&loop_name) {
            write!(out, ",")?;
        } else {
            let before = if current.is_some() { "\n    }," } else { "" };
            write!(out, "{before}\n    {}: {{", serde_json::to_string(&loop_name)?)?;
            current = Some(loop_name);
        }
        write!(out, "\n      {}: ", serde_json::to_string(&key)?)?;
        match str::from_utf8(&value) {
            Ok(text) => serde_json::to_writer(&mut out, text)?,
            Err(_) => write!(out, "{{\n        \"base64\": \"{}\"\n      }}", BASE64_STANDARD.encode(&value))?,
        }
        next = values.blocking_recv();
    }
    if is_whole.blocking_recv() == Ok(true) {
        writeln!(out, "{}}}\n}}", if current.is_some() { "\n    }\n  " } else { "" })?;
    }
    out.flush()
}
