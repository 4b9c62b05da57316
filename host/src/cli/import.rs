//! `wasm-iterate state import`, which holds a few megabytes at a time.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, Visitor};
use tokio::sync::mpsc;

use crate::state::{FORMAT_VERSION, ImportPart, StateStore, check_entry};
use crate::text::{Escaped, counted};

const PART_BYTES: usize = 2 << 20;
/// Above the largest value with every byte escaped.
const MAX_ENTRY_BYTES: usize = 8 << 20;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a value that is text, or {\"base64\": \"…\"}")]
enum Value {
    Text(String),
    Binary { base64: String },
}

struct Importer<'a> {
    parts: mpsc::Sender<ImportPart>,
    counts: BTreeMap<String, usize>,
    /// The input that has been read since the last entry.
    entry_bytes: &'a Cell<usize>,
}

/// One of the objects of an export, which is read as it comes.
struct Object<'a, 'b>(&'a mut Importer<'b>, Depth);

enum Depth {
    Export,
    Loops,
    Loop(String),
}

struct Counted<'a, R>(R, &'a Cell<usize>);

pub async fn execute(store: &dyn StateStore, file: Option<&Path>) -> anyhow::Result<u8> {
    let input: Box<dyn Read + Send> = match file.filter(|path| *path != Path::new("-")) {
        Some(path) => Box::new(std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?),
        None => Box::new(std::io::stdin()),
    };
    let (sender, parts) = mpsc::channel(2);
    let reader = tokio::task::spawn_blocking(|| read(input, sender));
    store.import(parts).await?;
    let counts =
        reader.await?.context("nothing was imported: the input is not what `wasm-iterate state export` prints")?;
    super::print(
        counts
            .iter()
            .map(|(name, count)| format!("{}: imported {}\n", Escaped(name), counted(*count, "key")))
            .collect::<String>(),
    )
}

fn read(input: impl Read, parts: mpsc::Sender<ImportPart>) -> anyhow::Result<BTreeMap<String, usize>> {
    let entry_bytes = Cell::new(0);
    let mut input = BufReader::new(Counted(input, &entry_bytes));
    if input.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
        input.consume('\u{feff}'.len_utf8());
    }
    let mut importer = Importer { parts, counts: BTreeMap::new(), entry_bytes: &entry_bytes };
    let mut json = serde_json::Deserializer::from_reader(input);
    Object(&mut importer, Depth::Export).deserialize(&mut json)?;
    json.end()?;
    importer.parts.blocking_send(ImportPart::End).ok().context("the store has failed")?;
    Ok(importer.counts)
}

impl Importer<'_> {
    fn read_export<'de, A: MapAccess<'de>>(&mut self, mut map: A) -> Result<(), A::Error> {
        const FIELDS: &[&str] = &["format", "loops"];
        let mut missing = FIELDS.to_vec();
        while let Some(field) = map.next_key::<String>()? {
            missing.retain(|name| *name != field);
            match field.as_str() {
                "loops" => map.next_value_seed(Object(self, Depth::Loops))?,
                "format" => check_format(map.next_value()?).map_err(A::Error::custom)?,
                _ => return Err(A::Error::unknown_field(&field, FIELDS)),
            }
        }
        missing.first().map_or(Ok(()), |field| Err(A::Error::missing_field(field)))
    }

    fn read_loop<'de, A: MapAccess<'de>>(&mut self, name: &str, mut map: A) -> Result<(), A::Error> {
        let (mut values, mut bytes) = (BTreeMap::new(), 0);
        while let Some((key, value)) = map.next_entry::<String, Value>()? {
            self.entry_bytes.set(0);
            let value = match value {
                Value::Text(text) => text.into_bytes(),
                Value::Binary { base64 } => BASE64_STANDARD
                    .decode(base64)
                    .map_err(|_| A::Error::custom(format!("the value of {key:?} is not base64")))?,
            };
            check_entry(&key, Some(&value)).map_err(A::Error::custom)?;
            bytes += key.len() + value.len() + size_of::<(String, Vec<u8>)>();
            values.insert(key, value);
            if bytes >= PART_BYTES {
                self.send(name, std::mem::take(&mut values))?;
                bytes = 0;
            }
        }
        self.send(name, values)
    }

    fn send<E: Error>(&mut self, name: &str, values: BTreeMap<String, Vec<u8>>) -> Result<(), E> {
        *self.counts.entry(name.to_owned()).or_default() += values.len();
        let part = ImportPart::Values { loop_name: name.to_owned(), values };
        self.parts.blocking_send(part).map_err(|_| E::custom("the store has failed"))
    }
}

fn check_format(found: u32) -> anyhow::Result<()> {
    anyhow::ensure!(
        found <= FORMAT_VERSION,
        "the export has format {found}, and this wasm-iterate reads up to {FORMAT_VERSION}; upgrade wasm-iterate"
    );
    Ok(())
}

impl<'de> DeserializeSeed<'de> for Object<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Object<'_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        match self.1 {
            Depth::Export => self.0.read_export(map),
            Depth::Loop(name) => self.0.read_loop(&name, map),
            Depth::Loops => {
                while let Some(name) = map.next_key()? {
                    map.next_value_seed(Object(self.0, Depth::Loop(name)))?;
                }
                Ok(())
            }
        }
    }
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.1.get() > MAX_ENTRY_BYTES {
            return Err(std::io::Error::other("an entry is far larger than the limit of 1MiB for a value"));
        }
        self.0.read(buffer).inspect(|count| self.1.set(self.1.get() + count))
    }
}
